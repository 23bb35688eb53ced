"""Charts and manifests that a checkout only names."""

import json

from tests.support.charts import when, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    helm_release,
    helm_repository,
    local_application,
    note,
    plans,
    publish_widgets,
)


def test_a_bump_is_judged_in_helm_charts_in_a_dependency_and_in_a_url(sh, repo, charts):
    def pin(version):
        chart = {"name": "shop", "version": version}
        inflated = chart | {"repo": charts.url, "releaseName": "shop", "includeCRDs": True}
        repo.write("inflated/kustomization.yaml", {"helmCharts": [inflated]})
        repo.write("url/kustomization.yaml", {"resources": [f"{charts.url}/{version}/crds.yaml"]})
        for name in "umbrella", "stray":
            write_chart(repo.folder / name, name=name, dependencies=[chart | {"repository": charts.url}])

    publish_widgets(charts, "example.com", "crds", OLD, WIDER, NARROWER)
    for version in OLD, WIDER, NARROWER:
        sh.write(f"repository/{version}/crds.yaml", json.dumps(crd_for("linked", version)))
    applications = map(local_application, ("inflated", "umbrella"))
    repo.write("cluster/all.yaml", flux_kustomization("url", "url"), *applications)
    pin(OLD)
    repo.commit()
    names = "inflated", "url", "umbrella", "stray"

    pin(NARROWER)
    assert blocks(repo.judge_offline()) == dict.fromkeys(names, "field-removed")
    pin(WIDER)
    assert {n: own.verdict for n, own in plans(repo.judge_offline()).items()} == dict.fromkeys(names, "safe")


def test_the_values_file_and_the_vendored_chart_of_helm_charts_count(repo):
    def write(name, version=OLD, **values):
        templates = [
            when(".Values.legacy", crd_for(name, version)),
            when("not .Values.legacy", crd_for(name, NARROWER)),
        ]
        write_chart(repo.folder / name / "charts/shop", templates=templates)
        repo.write(f"{name}/values.yaml", {"legacy": True, **values})

    for name in "values", "vendored", "harmless":
        chart = {"name": "shop", "releaseName": "shop", "valuesFile": "values.yaml"}
        repo.write(f"cluster/{name}.yaml", local_application(name))
        repo.write(f"{name}/kustomization.yaml", {"helmCharts": [chart]})
        write(name)
    repo.commit()
    write("values", legacy=False)
    write("vendored", NARROWER)
    write("harmless", replicas=2)

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("values", "vendored"), "field-removed")
    assert "harmless" in plans(plan)


def test_a_new_release_finds_its_source_in_a_folder_that_the_change_does_not_touch(repo, charts):
    charts.create(OLD, templates=[crd_for("widget")])
    repo.write(
        "cluster/all.yaml", flux_kustomization("sources", "sources"), flux_kustomization("apps", "apps")
    )
    repo.write("sources/charts.yaml", helm_repository(charts.url, "default"))
    repo.write("apps/note.yaml", note())
    repo.commit()
    nowhere = {"kind": "HelmRepository", "name": "nowhere"}
    repo.write("apps/new.yaml", helm_release("default"), helm_release("default", name="lost", source=nowhere))

    plan = repo.judge_offline()

    assert blocks(plan) == {"lost": "release-unreadable"}
    assert [(entry.name, entry.action) for entry in plan.crds] == [("widgets.example.com", "create")]
    assert "sources" not in plans(plan)


def test_a_remote_base_and_jsonnet_are_not_read_and_block_when_they_change(repo, charts):
    def write(name, version):
        base = f"{charts.url}/team/operator.git//crds?ref={version}"
        repo.write(f"base-{name}/kustomization.yaml", {"resources": [base]})
        repo.write(f"jsonnet-{name}/main.jsonnet", f"import '../lib/{name}.libsonnet'")
        repo.write(f"lib/{name}.libsonnet", f"{{kind: 'CustomResourceDefinition', version: '{version}'}}")

    for name in "edited", "untouched":
        repo.write(f"cluster/{name}.yaml", *(local_application(f"{t}-{name}") for t in ("base", "jsonnet")))
        write(name, OLD)
    repo.commit()
    write("edited", NARROWER)

    assert blocks(repo.judge_offline()) == dict.fromkeys(
        ("base-edited", "jsonnet-edited"), "release-unreadable"
    )
    assert charts.requests == []
