"""The ways in which an Application gives a chart its values. Each one switches a field in use off."""

import pytest

from tests.support.builders import STRING, crd, obj, widget
from tests.support.charts import when, write_chart
from tests.support.gitops import SCHEMAS, URL, application, manifest

OFF = {"legacy": False}


@pytest.fixture
def content(sh, group, namespace):
    sh.apply(crd(group, SCHEMAS["1.0.0"]))
    sh.apply(widget(group, spec={"size": 1, "legacy": "x"}, namespace=namespace))
    keeps = 'and .Values.legacy (ne .Release.Name "lean")'
    templates = [
        when(keeps, crd(group, SCHEMAS["1.0.0"])),
        when(f"not ({keeps})", crd(group, SCHEMAS["2.0.0"])),
    ]
    return {"templates": templates, "values": {"legacy": True}}


def blocked(report):
    return {release["name"] for release in report.json()["releases"] if release["verdict"] == "blocked"}


def test_each_source_of_values_counts_and_the_later_one_wins(repo, charts, content, namespace):
    charts.create("1.0.0", **content)
    write_chart(repo.folder / "charts/shop", **content)
    repo.write("charts/shop/off.yaml", OFF)
    repo.write("values/off.yaml", OFF)
    remote = {"repoURL": charts.url, "chart": "shop", "targetRevision": "1.x"}
    local, lender = {"repoURL": URL, "path": "charts/shop"}, {"repoURL": URL, "ref": "own"}
    harmful = {
        "text": [remote | {"helm": {"values": "legacy: false"}}],
        "object": [remote | {"helm": {"values": "legacy: true", "valuesObject": OFF}}],
        "parameter": [remote | {"helm": {"parameters": [{"name": "legacy", "value": "false"}]}}],
        "named": [remote | {"helm": {"releaseName": "lean"}}],
        "lent": [remote | {"helm": {"valueFiles": ["$own/values/off.yaml"]}}, lender],
        "beside": [local | {"helm": {"valueFiles": ["off.yaml"]}}],
    }
    as_string = {"name": "legacy", "value": "false", "forceString": True}
    harmless = {
        "plain": [local],
        "string": [remote | {"helm": {"parameters": [as_string]}}],
        "overridden": [local | {"helm": {"valueFiles": ["off.yaml"], "valuesObject": {"legacy": True}}}],
        "lenient": [local | {"helm": {"valueFiles": ["none.yaml"], "ignoreMissingValueFiles": True}}],
    }
    for name, sources in (harmful | harmless).items():
        repo.write(f"apps/{name}.yaml", application(namespace, *sources, name=name))

    report = repo.gate(start="apps", expect=3)

    assert blocked(report) == {f"argocd/{name}" for name in harmful}
    assert set(report.findings("block")) == {"field-removed"}


@pytest.mark.parametrize("go_template", [False, True])
def test_an_application_set_is_expanded(repo, content, namespace, go_template):
    for name, legacy in ("kept", True), ("dropped", False), ("excluded", False):
        write_chart(repo.folder / "charts" / name, **content | {"values": {"legacy": legacy}})
    directories = [{"path": "charts/*"}, {"path": "charts/excluded", "exclude": True}]
    path, last = (
        ("{{.path.path}}", "{{.path.basename}}") if go_template else ("{{path}}", "{{path.basename}}")
    )
    folder = "{{.folder}}" if go_template else "{{folder}}"
    sets = {
        f"git-{last}": (path, {"git": {"repoURL": URL, "revision": "HEAD", "directories": directories}}),
        f"list-{folder}": (
            f"charts/{folder}",
            {"list": {"elements": [{"folder": "kept"}, {"folder": "dropped"}]}},
        ),
        "everywhere": ("charts/kept", {"clusters": {}}),
    }
    for name, (source, generator) in sets.items():
        template = application(namespace, {"repoURL": URL, "path": source}, name=name)
        spec = {"goTemplate": go_template, "generators": [generator], "template": template}
        (kind,) = generator
        repo.write(
            f"sets/{kind}.yaml", manifest("argoproj.io/v1alpha1", "ApplicationSet", kind, "argocd", spec=spec)
        )

    report = repo.gate(start="sets", expect=3)

    assert blocked(report) == {"argocd/git-dropped", "argocd/list-dropped", "argocd/clusters"}
    assert "not supported" in report.findings("block")["release-unreadable"]["message"]


def test_a_crd_that_is_too_large_for_a_client_side_sync_blocks(repo, group, namespace):
    large = crd(group, obj(note=STRING | {"description": "long " * 60_000}))
    write_chart(repo.folder / "charts/shop", crds=[large])

    def gate(*options, expect):
        source = {"repoURL": URL, "path": "charts/shop"}
        repo.write("apps/shop.yaml", application(namespace, source, syncPolicy={"syncOptions": [*options]}))
        return repo.gate(start="apps", expect=expect).findings("block")

    assert "ServerSideApply=true" in gate(expect=3)["too-large-to-apply"]["remedy"]
    assert gate("ServerSideApply=true", expect=0) == {}
    assert "Too long" in repo.sh.kubectl("apply", "-f", repo.sh.write("crd.json", large), expect=1).err
