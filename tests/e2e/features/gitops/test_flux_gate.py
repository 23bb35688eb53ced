import re
import shlex

import pytest

import kubectl_crdsafe
from tests.support.builders import crd, widget
from tests.support.charts import KEEP, when, write_chart
from tests.support.gitops import (
    SCHEMAS,
    flux_kustomization,
    helm_release,
    helm_repository,
    manifest,
    publish_widgets,
)

BASE = "--base", "main"


@pytest.fixture
def install(sh, group, namespace):
    def run(chart):
        sh.helm("install", "shop", chart, "-n", namespace)
        sh.wait_established(f"widgets.{group}")
        sh.apply(widget(group, spec={"size": 1, "legacy": "x"}, namespace=namespace))

    return run


def test_a_bump_in_an_overlay_is_judged_in_every_format(sh, repo, charts, install, group, namespace):
    install(publish_widgets(charts, group, "templates", "1.0.0", "2.0.0"))
    repo.write("base/all.yaml", helm_repository(charts.url, namespace), helm_release(namespace))
    repo.write("base/kustomization.yaml", {"resources": ["all.yaml"]})
    repo.write("prod/kustomization.yaml", {"resources": ["../base"], "patches": [{"path": "pin.yaml"}]})
    repo.write("prod/pin.yaml", helm_release(namespace))
    repo.write("clusters/apps.yaml", flux_kustomization("apps", "./prod"))
    repo.commit()
    assert repo.gate(*BASE).json()["releases"] == []
    assert charts.requests == []

    repo.write("prod/pin.yaml", helm_release(namespace, ">=2.0.0"))

    for arguments in BASE, ():
        report = repo.gate(*arguments, expect=3)
        (found,) = report.findings("block").values()
        assert (found["rule"], found["objects"][0]["name"]) == ("field-removed", "cart")
        assert (found["file"], repo.line(found)) == ("prod/pin.yaml", "version: '>=2.0.0'")
        assert [r["name"] for r in report.json()["releases"] if r["kind"] == "HelmRelease"] == [
            f"{namespace}/shop"
        ]
    place = f"prod/pin.yaml:{found['line']}"
    assert (
        f"HelmRelease {namespace}/shop  1.0.0 -> 2.0.0  {place}"
        in repo.gate(*BASE, output="text", expect=3).out
    )
    assert f"`{place}`" in repo.gate(*BASE, output="markdown", expect=3).out
    annotation = f"::error file=prod/pin.yaml,line={found['line']},title=field-removed widgets.{group}::"
    assert repo.gate(*BASE, output="github", expect=3).out.startswith(annotation)
    repo.gate(*BASE, "--allow", f"field-removed:widgets.{group}", "--detailed-exitcode", expect=2)


def test_crds_folder_goes_stale_until_the_line_is_added(repo, charts, install, group, namespace):
    install(publish_widgets(charts, group, "crds", "1.0.0", "2.0.0"))
    repo.write("source.yaml", helm_repository(charts.url, namespace))
    repo.write("shop.yaml", helm_release(namespace, "2.0.0", upgrade={"serverSideApply": "disabled"}))

    assert "upgrade: {crds: CreateReplace}" in repo.gate().findings("warn")["stale-crd"]["remedy"]

    repo.write("shop.yaml", helm_release(namespace, "2.0.0", upgrade={"crds": "CreateReplace"}))
    assert list(repo.gate(expect=3).findings("block")) == ["field-removed"]


def test_a_crd_that_leaves_the_templates_blocks_until_it_is_protected(sh, repo, install, group, namespace):
    templates = [when(".Values.crds", crd(group, SCHEMAS["1.0.0"]))]
    install(write_chart(repo.folder / "charts/shop", templates=templates, values={"crds": True}))
    source, values = (
        {"kind": "GitRepository", "name": "flux-system"},
        [{"kind": "ConfigMap", "name": "settings"}],
    )
    repo.write(
        "apps/shop/release.yaml",
        helm_release(namespace, "", chart="./charts/shop", source=source, valuesFrom=values),
    )
    settings = manifest("v1", "ConfigMap", "settings", namespace, data={"values.yaml": "crds: true"})
    repo.write("apps/settings/map.yaml", settings)
    repo.write(
        "cluster/all.yaml", *(flux_kustomization(name, f"apps/{name}") for name in ("shop", "settings"))
    )
    repo.commit()
    repo.write("apps/settings/map.yaml", settings | {"data": {"values.yaml": "crds: false"}})

    found = repo.gate(*BASE, start="cluster", expect=3).findings("block")["helm-deletes-crd"]

    assert (found["file"], repo.line(found)) == ("apps/settings/map.yaml", "values.yaml: 'crds: false'")
    sh.run(*shlex.split(re.search(r"run: (.*)", found["remedy"])[1]), "--yes")
    repo.gate(*BASE, start="cluster")


@pytest.mark.parametrize("change", ["removed", "renamed", "moved", "remediated"])
def test_what_makes_flux_uninstall_blocks(sh, repo, charts, install, group, namespace, change):
    install(publish_widgets(charts, group, "templates", "1.0.0"))
    sh.crdsafe("protect", f"widgets.{group}", "--yes")
    repo.write("cluster.yaml", flux_kustomization("a", "a"), flux_kustomization("b", "b"))
    repo.write("a/source.yaml", helm_repository(charts.url, namespace))
    repo.write("b/README.md", "Empty so far.")
    release = repo.write("a/shop.yaml", helm_release(namespace))
    repo.commit()
    spec = {
        "renamed": {"releaseName": "store"},
        "remediated": {"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}},
    }
    release.unlink()
    if change != "removed":
        repo.write(
            "b/shop.yaml" if change == "moved" else "a/shop.yaml",
            helm_release(namespace, **spec.get(change, {})),
        )

    assert list(repo.gate(*BASE, expect=3).findings("block")) == ["helm-deletes-crd"]

    if change == "removed":
        repo.write("cluster.yaml", flux_kustomization("a", "a", prune=False), flux_kustomization("b", "b"))
        repo.gate(*BASE)


def test_post_renderers_and_secrets_from_the_cluster_count(sh, repo, charts, install, group, namespace):
    named = widget(group, "{{ .Values.token }}", {"size": "large"}, namespace=namespace)
    install(charts.create("1.0.0", templates=[crd(group, SCHEMAS["1.0.0"], metadata=KEEP)]))
    charts.create("1.1.0", templates=[crd(group, SCHEMAS["1.1.0"]), named])
    sh.kubectl(
        "create", "secret", "generic", "login", "--from-literal=token=hunter2-hunter2", "-n", namespace
    )
    patch = "- {op: remove, path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/legacy}"
    spec = {
        "valuesFrom": [{"kind": "Secret", "name": "login", "valuesKey": "token", "targetPath": "token"}],
        "postRenderers": [
            {"kustomize": {"patches": [{"patch": patch, "target": {"name": f"widgets.{group}"}}]}}
        ],
    }
    repo.write("shop.yaml", helm_repository(charts.url, namespace), helm_release(namespace, "1.1.0", **spec))

    report = repo.gate(expect=3)

    assert set(report.findings("block")) == {"field-removed", "manifest-invalid"}, report.out
    assert "hunter2" not in report.out + report.err


def test_plain_crds_and_their_objects_are_judged_together(sh, repo, group, namespace):
    marks = {
        "kustomize.toolkit.fluxcd.io/name": "crds",
        "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
    }
    cart = widget(group, spec={"size": 1, "legacy": "x"}, namespace=namespace)
    sh.apply(crd(group, SCHEMAS["1.0.0"], metadata={"labels": marks}))
    sh.apply(cart)
    variables = {"substitute": {"size": "1"}}
    repo.write(
        "cluster.yaml",
        flux_kustomization("crds", "crds"),
        flux_kustomization("carts", "carts", postBuild=variables),
    )
    repo.write("crds/widgets.yaml", crd(group, SCHEMAS["1.0.0"]))
    repo.write("carts/cart.yaml", cart)
    repo.commit()
    definition = repo.write("crds/widgets.yaml", crd(group, SCHEMAS["2.0.0"]))

    (found,) = repo.gate(*BASE, expect=3).findings("block").values()
    assert (found["rule"], found["file"]) == ("field-removed", "crds/widgets.yaml")
    offline = kubectl_crdsafe.diff(gitops=repo.folder, baseline="main", kubeconfig=sh.home / "none")
    assert [(f.rule.id, f.objects[0].origin) for f in offline.blockers] == [
        ("field-removed", "carts/cart.yaml")
    ]

    repo.write("carts/cart.yaml", cart | {"spec": {"size": "${size}"}})
    assert "this change replaces it" in repo.gate(*BASE).findings("warn")["field-removed"]["message"]

    repo.write("carts/cart.yaml", cart | {"spec": {"size": "large"}})
    found = repo.gate(*BASE, expect=3).findings()["manifest-invalid"]
    assert (found["file"], repo.line(found)) == ("carts/cart.yaml", "size: large")

    definition.unlink()
    for arguments in BASE, ():
        assert "crd-pruned" in repo.gate(*arguments, expect=3).findings("block")
    sh.crdsafe("protect", f"widgets.{group}", "--yes")
    assert "crd-pruned" not in repo.gate(*BASE, expect=None).findings()


def test_a_release_that_cannot_be_read_blocks_by_name_and_a_chart_is_pulled_once(repo, charts, namespace):
    charts.create("1.0.0", templates=[when(".Values.crds", crd())])
    encrypted = manifest("v1", "Secret", "login", namespace, data={"values.yaml": "ENC[AES256_GCM]"}, sops={})
    releases = (
        *(helm_release(namespace, name=name) for name in ("one", "two")),
        helm_release(namespace, "9.9.9", name="missing"),
        helm_release(namespace, name="sealed", valuesFrom=[{"kind": "Secret", "name": "login"}]),
    )
    repo.write("all.yaml", helm_repository(charts.url, namespace), encrypted, *releases)

    findings = repo.gate(expect=3).json()["findings"]

    subjects = [f"helmrelease/{namespace}/{name}" for name in ("missing", "sealed")]
    assert [(f["rule"], f["crd"]) for f in findings] == [("release-unreadable", name) for name in subjects]
    assert charts.requests.count("/shop-1.0.0.tgz") == 1
    waived = repo.gate(*(f"--allow=release-unreadable:{name}" for name in subjects), output="text")
    assert "2 not fully checked" in waived.out


def test_base_builds_and_renders_only_what_changed(sh, repo, charts, namespace):
    charts.create("1.0.0")
    charts.create("1.1.0")
    names = [f"app-{number}" for number in range(12)]
    repo.write(
        "cluster/all.yaml", helm_repository(charts.url, namespace), *(flux_kustomization(n, n) for n in names)
    )
    for name in names:
        repo.write(f"{name}/kustomization.yaml", {"resources": ["release.yaml"]})
        repo.write(f"{name}/release.yaml", helm_release(namespace, name=name))
    repo.commit()
    repo.write("app-1/release.yaml", helm_release(namespace, "1.1.0", name="app-1"))

    log = repo.gate(*BASE, "--debug").err

    assert re.findall(r"running kubectl kustomize \S+/(\S+)", log) == ["app-1"] * 2
    assert [path for path in charts.requests if path.endswith(".tgz")] == ["/shop-1.1.0.tgz"]


def test_a_deleted_optional_config_map_no_longer_gives_values(sh, repo, charts, install, group, namespace):
    templates = [when(".Values.crds", crd(group, SCHEMAS["1.0.0"]))]
    install(write_chart(sh.home / "installed", templates=templates, values={"crds": True}))
    charts.create("1.0.0", templates=templates, values={"crds": False})
    settings = manifest("v1", "ConfigMap", "settings", namespace, data={"values.yaml": "crds: true"})
    sh.apply(settings)
    release = helm_release(
        namespace, valuesFrom=[{"kind": "ConfigMap", "name": "settings", "optional": True}]
    )
    repo.write("apps/shop.yaml", helm_repository(charts.url, namespace), release)

    for prunes in True, False:
        repo.write("cluster.yaml", flux_kustomization("apps", "apps", prune=prunes))
        file = repo.write("apps/settings.yaml", settings)
        repo.commit()
        file.unlink()
        report = repo.gate(*BASE, expect=3 * prunes)
        assert list(report.findings("block")) == ["helm-deletes-crd"] * prunes


def test_a_secret_that_is_no_yaml_is_not_quoted(repo, charts, namespace):
    charts.create("1.0.0")
    secret = manifest("v1", "Secret", "login", namespace, stringData={"values.yaml": "password: *hunter2"})
    release = helm_release(namespace, valuesFrom=[{"kind": "Secret", "name": "login"}])
    repo.write("all.yaml", helm_repository(charts.url, namespace), secret, release)

    report = repo.gate(expect=3)

    assert "needs quotes" in report.findings("block")["release-unreadable"]["message"]
    assert "hunter2" not in report.out + report.err
