"""Changes that take something away without touching the release that held it."""

import pytest

from tests.support.builders import crd, widget
from tests.support.charts import write_chart
from tests.support.gitops import URL, application, flux_kustomization, helm_release, helm_repository, manifest

BASE = "--base", "main"


@pytest.fixture
def definition(sh, group, namespace):
    sh.apply(crd(group))
    sh.apply(widget(group, namespace=namespace))
    return crd(group)


def git_repository(url=URL, **spec):
    spec["url"] = url
    return manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system", spec=spec)


@pytest.mark.parametrize("key", ["tag", "branch"])
def test_a_new_revision_of_another_repository_is_named(repo, namespace, key):
    source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    repo.write("users.yaml", flux_kustomization("crds", "crds"), helm_release(namespace, "", source=source))
    repo.write("source.yaml", git_repository("https://git.example.com/other/operator", ref={key: "one"}))
    repo.commit()
    repo.gate(*BASE)

    repo.write("source.yaml", git_repository("https://git.example.com/other/operator", ref={key: "two"}))

    findings = repo.gate(*BASE, expect=3).json()["findings"]
    assert {f["crd"] for f in findings} == {"kustomization/flux-system/crds", f"helmrelease/{namespace}/shop"}
    assert all("another repository" in f["message"] for f in findings)


@pytest.mark.parametrize(
    ("file", "patterns", "is_pruned"),
    [
        (".sourceignore", "vendor/", True),
        ("apps/.sourceignore", "# Not ours.\r\n/vendor/*.yaml\r\n", True),
        (".sourceignore", "/vendor", False),
        (None, "/*\n!/cluster", True),
        (None, "/*\n!/apps", False),
    ],
)
def test_what_flux_is_told_to_ignore_is_pruned(repo, definition, file, patterns, is_pruned):
    repo.write("cluster/apps.yaml", flux_kustomization("apps", "apps"))
    repo.write("cluster/source.yaml", git_repository())
    repo.write("apps/vendor/widgets.yaml", definition)
    repo.commit()

    repo.write(*((file, patterns) if file else ("cluster/source.yaml", git_repository(ignore=patterns))))

    report = repo.gate(*BASE, start="cluster", expect=3 * is_pruned)
    assert list(report.findings("block")) == ["crd-pruned"] * is_pruned


def test_a_namespace_that_leaves_an_applications_chart_blocks(repo, charts, definition, namespace):
    charts.create("1.0.0", templates=[manifest("v1", "Namespace", namespace, "")])
    charts.create("2.0.0")

    def pin(version):
        source = {"repoURL": charts.url, "chart": "shop", "targetRevision": version}
        repo.write("shop.yaml", application(namespace, source, syncPolicy={"automated": {"prune": True}}))

    pin("0.0.1")
    repo.commit()
    pin("1.0.0")
    assert "what leaves it is unknown" in repo.gate(*BASE, output="text").out

    repo.commit()
    pin("2.0.0")
    assert list(repo.gate(*BASE, expect=3).findings("block")) == ["deletion-cascades"]


def test_files_that_nothing_points_to_may_be_pruned(repo, definition, namespace):
    repo.write("widgets.yaml", definition, manifest("v1", "Namespace", namespace, ""))
    repo.write("settings.yaml", manifest("v1", "ConfigMap", "settings", namespace))
    repo.commit()

    (repo.folder / "widgets.yaml").rename(repo.folder / "moved.yaml")
    moved = repo.gate(*BASE).json()
    assert (moved["findings"], moved["unchecked"]) == ([], [])

    (repo.folder / "moved.yaml").unlink()
    report = repo.gate(*BASE)
    assert list(report.findings("warn")) == ["crd-dropped"]
    assert f"Namespace {namespace} leaves" in str(report.json()["unchecked"])


def test_a_chart_of_applications_is_followed_whether_or_not_something_deploys_it(repo, definition, namespace):
    repo.write("crds/widgets.yaml", definition)
    inner = application(namespace, {"repoURL": URL, "path": "crds"}, name="crds")
    write_chart(repo.folder / "cluster/apps", templates=[inner])
    write_chart(repo.folder / "cluster/spare", templates=[definition])

    def releases():
        return {release["name"] for release in repo.gate(start="cluster").json()["releases"]}

    assert releases() == {"cluster/apps", "cluster/spare", "argocd/crds"}

    repo.write("cluster/root.yaml", application("argocd", {"repoURL": URL, "path": "cluster/apps"}))
    assert releases() == {"cluster/root.yaml", "cluster/spare", "argocd/shop", "argocd/crds"}


@pytest.mark.parametrize(
    ("strategy", "policy", "marked"),
    [
        ("rollback", "delete", "the CRD"),
        ("uninstall", "keep", "its List"),
        ("uninstall", "delete", "its List"),
    ],
)
def test_a_remediation_goes_by_the_policy_that_helm_sees(
    sh, repo, charts, definition, namespace, strategy, policy, marked
):
    definition["metadata"]["annotations"] = {"helm.sh/resource-policy": policy}
    listed = {"apiVersion": "v1", "kind": "List", "items": [definition]}
    sh.helm("install", "shop", charts.create("1.0.0"), "-n", namespace)
    charts.create("2.0.0", templates=[listed if marked == "its List" else definition])
    sh.crdsafe("protect", definition["metadata"]["name"], "--yes")
    repo.write("source.yaml", helm_repository(charts.url, namespace))
    remediation = {"retries": 1, "strategy": strategy}
    repo.write("shop.yaml", helm_release(namespace, "2.0.0", upgrade={"remediation": remediation}))

    found = repo.gate(expect=3).findings("block")["helm-deletes-crd"]

    assert f"have the chart give {marked} `helm.sh/resource-policy: keep`" in found["remedy"]
