"""Where a checkout may lead: to a registry, but to no program and no file outside it."""

from tests.support.builders import crd, widget
from tests.support.charts import write_chart
from tests.support.gitops import SCHEMAS, URL, application, flux_kustomization, helm_release, manifest


def test_charts_from_a_registry(sh, repo, registry, group, namespace):
    for version in "1.0.0", "2.0.0":
        chart = write_chart(sh.home / version, version, templates=[crd(group, SCHEMAS[version])])
        sh.helm("package", chart)
        sh.helm("push", f"shop-{version}.tgz", registry, "--plain-http")
    sh.helm("install", "shop", sh.home / "1.0.0", "-n", namespace)
    sh.wait_established(f"widgets.{group}")
    sh.apply(widget(group, spec={"size": 1, "legacy": "x"}, namespace=namespace))

    def source(kind, **spec):
        return manifest(
            "source.toolkit.fluxcd.io/v1", kind, "charts", namespace, spec=spec | {"insecure": True}
        )

    by_reference = helm_release(namespace, chartRef={"kind": "OCIRepository", "name": "charts"})
    del by_reference["spec"]["chart"]
    for manifests, blocks in (
        (
            (source("HelmRepository", type="oci", url=registry), helm_release(namespace, "2.x")),
            ["field-removed"],
        ),
        (
            (source("OCIRepository", url=f"{registry}/shop", ref={"tag": "2.0.0"}), by_reference),
            ["field-removed"],
        ),
        ((source("OCIRepository", url=f"{registry}/shop", ref={"semver": "<2"}), by_reference), []),
    ):
        repo.write("shop.yaml", *manifests)
        assert list(repo.gate(expect=3 if blocks else 0).findings("block")) == blocks


def test_no_program_is_run_and_nothing_outside_is_read(sh, repo, namespace):
    outside = sh.write("outside/cart.yaml", widget(name="not-for-reports", spec={"size": "x"}))
    program = repo.write("plugin/run.sh", f"#!/bin/sh\ntouch {sh.home}/ran\n")
    program.chmod(0o755)
    function = manifest("example.com/v1", "Generator", "run", "")
    function["metadata"]["annotations"] = {"config.kubernetes.io/function": "exec: {path: ./run.sh}"}
    repo.write("plugin/generator.yaml", function)
    repo.write("plugin/kustomization.yaml", {"generators": ["generator.yaml"]})
    repo.write("upward/kustomization.yaml", {"resources": ["../../outside/cart.yaml"]})
    repo.write("linked/kustomization.yaml", {"resources": ["cart.yaml"]})
    (repo.folder / "linked/cart.yaml").symlink_to(outside)
    repo.write("git/kustomization.yaml", {"configMapGenerator": [{"name": "c", "files": ["../.git/config"]}]})
    write_chart(repo.folder / "chart")
    own = {"repoURL": URL, "path": "chart"}
    repo.write(
        "cluster/all.yaml",
        *(flux_kustomization(name, name) for name in ("plugin", "upward", "linked", "git")),
        flux_kustomization("above", "../outside"),
        application(namespace, own | {"helm": {"valueFiles": ["../../outside/cart.yaml"]}}, name="values"),
        application(namespace, own | {"plugin": {"name": "run"}}, name="rendered"),
    )

    report = repo.gate(start="cluster", expect=3)

    messages = {f["crd"].rpartition("/")[2]: f["message"] for f in report.json()["findings"]}
    assert {name for name, text in messages.items() if "never run" in text} == {"plugin", "rendered"}
    refused = {name for name, text in messages.items() if "outside the checkout" in text}
    assert refused == {"upward", "linked", "git", "above", "values"}
    assert "not-for-reports" not in report.out
    assert not (sh.home / "ran").exists()
