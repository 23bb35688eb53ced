"""Releases and sources that an ApplicationSet, a ResourceSet or an ArtifactGenerator makes."""

from tests.support.charts import write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    OWN_SOURCE,
    URL,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    local_application,
    local_release,
    manifest,
    note,
    plans,
)


def application_set(name, generator, template):
    spec = {"goTemplate": True, "generators": [generator], "template": template}
    return manifest("argoproj.io/v1alpha1", "ApplicationSet", name, "argocd", spec=spec)


def resource_set(name, **spec):
    return manifest("fluxcd.controlplane.io/v1", "ResourceSet", name, "default", spec=spec)


def artifact_generator(folder, **copy):
    artifacts = [{"name": "base", "copy": [{"from": f"@all/{folder}/**", "to": "@artifact/", **copy}]}]
    spec = {"sources": [{"alias": "all", **OWN_SOURCE}], "artifacts": artifacts}
    api_version = "source.extensions.fluxcd.io/v1beta1"
    return manifest(api_version, "ArtifactGenerator", "splitter", "flux-system", spec=spec)


def test_a_generators_file_changes_only_its_own_application(repo):
    files = {"git": {"repoURL": URL, "revision": "HEAD", "files": [{"path": "tenants/*/config.json"}]}}
    matrix = {"matrix": {"generators": [files, {"list": {"elements": [{"top": "crds"}]}}]}}
    template = local_application("{{.path.basename}}", {"path": "{{.top}}/{{.path.basename}}/{{.version}}"})
    repo.write("cluster/set.yaml", application_set("tenants", matrix, template))
    for name in "narrowed", "widened", "untouched":
        repo.write(f"tenants/{name}/config.json", f'{{"version": "{OLD}"}}')
        for version in OLD, WIDER, NARROWER:
            repo.write(f"crds/{name}/{version}/crd.yaml", crd_for(name, version))
    repo.commit()
    repo.write("tenants/narrowed/config.json", f'{{"version": "{NARROWER}"}}')
    repo.write("tenants/widened/config.json", f'{{"version": "{WIDER}"}}')

    plan = repo.judge_offline()

    assert blocks(plan) == {"narrowed": "field-removed"}
    assert plans(plan)["widened"].verdict == "safe"
    assert "untouched" not in plans(plan)


def test_a_folder_behind_an_unknown_generator_is_still_judged(repo):
    for name in "fixed", "plain":
        repo.write(f"cluster/{name}.yaml", application_set(name, {"clusters": {}}, local_application(name)))
    varying = local_application("varying", {"path": "varying/{{.name}}"})
    repo.write("cluster/varying.yaml", application_set("sets", {"clusters": {}}, varying))

    def write(version):
        repo.write("fixed/crd.yaml", crd_for("fixed", version))
        repo.write("varying/prod/crd.yaml", crd_for("varying", version))
        repo.write("plain/note.yaml", note(text=version))

    write(OLD)
    repo.commit()
    write(NARROWER)

    assert blocks(repo.judge_offline()) == {"fixed": "field-removed", "varying-prod": "field-removed"}


def test_a_resource_set_is_followed_where_its_inputs_are_plain(repo):
    def write(version):
        listed = local_release("listed", f"charts/listed-{version}")
        filled = local_release("<< inputs.name >>", "charts/<< inputs.name >>-<< inputs.version >>")
        inputs = [{"name": "filled", "version": version}, {"name": "steady", "version": OLD}]
        text = repo.write("template.txt", local_release("text", "charts/text-<< inputs.version >>"))
        clever = local_release("clever", "charts/<< inputs.version | lower >>")
        repo.write(
            "cluster/sets.yaml",
            resource_set("of-resources", resources=[listed]),
            resource_set("of-inputs", resources=[filled], inputs=inputs),
            resource_set("of-text", resourcesTemplate=text.read_text(), inputs=[{"version": version}]),
            resource_set("of-functions", resources=[clever], inputs=[{"version": version}]),
            resource_set("of-providers", resources=[listed], inputsFrom=[{"name": "tags"}]),
            resource_set("of-notes", resources=[note(text=version)]),
        )
        text.unlink()

    for name in "listed", "filled", "text", "steady":
        for version in OLD, NARROWER:
            write_chart(repo.folder / f"charts/{name}-{version}", version, templates=[crd_for(name, version)])
    write(OLD)
    repo.commit()
    write(NARROWER)

    plan = repo.judge_offline()

    assert blocks(plan) == {
        **dict.fromkeys(("listed", "filled", "text"), "field-removed"),
        **dict.fromkeys(("of-functions", "of-providers"), "change-unaccounted"),
    }
    assert "steady" not in plans(plan)


def test_each_cluster_follows_its_own_artifact_generator(repo):
    artifact = {"kind": "ExternalArtifact", "name": "base"}
    for name in "prod", "staging":
        repo.write(
            f"clusters/{name}/all.yaml",
            artifact_generator(f"base/{name}"),
            flux_kustomization("crds", "./crds", sourceRef=artifact),
        )
        repo.write(f"base/{name}/crds/crd.yaml", crd_for("widget"))
    repo.commit()
    repo.write("base/staging/crds/crd.yaml", crd_for("widget", NARROWER))

    assert repo.judge_offline("clusters/prod").releases == ()
    for start in "clusters/staging", ".":
        (found,) = repo.judge_offline(start).blockers
        assert (found.rule.id, found.file) == ("field-removed", "base/staging/crds/crd.yaml"), start


def test_what_an_artifact_no_longer_copies_is_pruned(repo):
    artifact = {"kind": "ExternalArtifact", "name": "base"}
    repo.write("cluster/crds.yaml", flux_kustomization("crds", "./", sourceRef=artifact))
    repo.write("cluster/generator.yaml", artifact_generator("base"))
    repo.write("base/crd.yaml", crd_for("widget"))
    repo.write("base/note.yaml", note())
    repo.commit()

    for excluded, expected in ("note.yaml", {}), ("crd.yaml", {"crds": "crd-pruned"}):
        repo.write("cluster/generator.yaml", artifact_generator("base", exclude=[excluded]))
        assert blocks(repo.judge_offline()) == expected
