"""Keys, marks, clusters and plugins that the gate does not know block only where CRDs are at stake."""

import shlex

from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    local_application,
    manifest,
    not_checked,
    note,
    plans,
    put_in_use,
    with_metadata,
)

UNREADABLE = "release-unreadable"


def paths(plan):
    return {name: [f.path for f in own.blockers] for name, own in plans(plan).items() if own.blockers}


def waiver(finding):
    return shlex.split(finding.accept_with)[1]


def test_an_unknown_key_blocks_if_it_changes_or_a_crd_or_namespace_is_at_stake(repo):
    names = "changed", "writing", "deleting", "quiet", "harmless"
    for name in names:
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name, novelty=1))
        repo.write(f"{name}/note.yaml", note())
    repo.write("cluster/harmless.yaml", flux_kustomization("harmless", "harmless"))
    for name in "writing", "quiet", "harmless":
        repo.write(f"{name}/crd.yaml", crd_for(name))
    repo.write("deleting/namespace.yaml", manifest("v1", "Namespace", "shop", ""))
    repo.commit()
    repo.write("cluster/changed.yaml", flux_kustomization("changed", "changed", novelty=2))
    repo.write("cluster/harmless.yaml", flux_kustomization("harmless", "harmless", wait=True, timeout="1m"))
    for name in "writing", "harmless":
        repo.write(f"{name}/crd.yaml", crd_for(name, WIDER))
    repo.remove("deleting/namespace.yaml")
    repo.write("quiet/note.yaml", note(text="two"))

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("changed", "writing", "deleting"), UNREADABLE)
    assert {finding.path for finding in plan.blockers} == {".spec.novelty"}
    assert plans(plan).keys() >= set(names)


def test_unknown_sync_options_and_marks_are_waived_one_by_one(repo):
    def write(version):
        for name, annotations in marks.items():
            repo.write(f"{name}/crd.yaml", crd_for(name, version, annotations=annotations))

    marks = {
        "options": {},
        "annotated": {},
        "argo-mark": {"argocd.argoproj.io/sync-options": "Shred=true"},
        "flux-mark": {"kustomize.toolkit.fluxcd.io/ssa": "Shred"},
        "known": {"argocd.argoproj.io/sync-wave": "1", "example.com/shred": "true"},
    }
    repo.write(
        "cluster/all.yaml",
        local_application("options", syncPolicy={"syncOptions": ["Shred=true", "Fold=true"]}),
        with_metadata(local_application("annotated"), annotations={"argocd.argoproj.io/shred": "true"}),
        local_application("argo-mark"),
        flux_kustomization("flux-mark", "flux-mark"),
        local_application("known", syncPolicy={"syncOptions": ["CreateNamespace=true"]}),
    )
    write(OLD)
    repo.commit()
    write(WIDER)

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(marks.keys() - {"known"}, UNREADABLE)
    fold, shred = ".spec.syncPolicy.syncOptions.Fold", ".spec.syncPolicy.syncOptions.Shred"
    assert paths(plan)["options"] == [fold, shred]
    waivers = [waiver(finding) for finding in plan.blockers if finding.path != shred]
    assert paths(repo.judge_offline(allow=waivers)) == {"options": [shred]}


def test_a_key_that_is_dropped_has_the_release_judged(sh, repo, group, namespace):
    put_in_use(sh, namespace, crd_for("dropped", group=group), crd_for("kept", group=group))
    ignore = [{"paths": ["/spec/versions"], "target": {"kind": "CustomResourceDefinition"}}]
    for name in "dropped", "kept":
        repo.write(f"{name}/crd.yaml", crd_for(name, NARROWER, group))
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name, ignore=ignore))
    repo.commit()
    repo.write("cluster/dropped.yaml", flux_kustomization("dropped", "dropped"))

    assert blocks(repo.judge()) == {"dropped": "field-removed"}


def test_another_cluster_blocks_a_crd_unless_the_context_is_that_cluster(sh, repo, group):
    destinations = {
        "spoke": {"name": "spoke"},
        "no-crd": {"name": "spoke"},
        "by-name": {"name": "test"},
        "by-address": {"server": sh.plane.url},
        "own": {"name": "in-cluster"},
    }
    for name, destination in destinations.items():
        content = local_application(name)
        content["spec"]["destination"] = destination
        repo.write(f"cluster/{name}.yaml", content)
    repo.write(
        "cluster/flux.yaml", flux_kustomization("flux", "flux", kubeConfig={"secretRef": {"name": "spoke"}})
    )

    def write(version):
        for name in *destinations, "flux":
            content = note(text=version) if name == "no-crd" else crd_for(name, version, group)
            repo.write(f"{name}/all.yaml", content)

    write(OLD)
    repo.commit()
    write(NARROWER)

    plan = repo.judge()

    assert paths(plan) == {"spoke": [".destination"], "flux": [".destination"]}
    assert plans(plan).keys() >= destinations.keys()


def test_a_plugins_folder_is_checked_without_it_and_blocks_where_it_could_matter(repo):
    names = "writing", "script", "quiet"
    repo.write("cluster/all.yaml", *(local_application(n, {"plugin": {"name": "stencil"}}) for n in names))
    for name in names:
        repo.write(f"{name}/kustomization.yaml", {"resources": ["crd.yaml", "note.yaml"]})
        repo.write(f"{name}/crd.yaml", crd_for(name))
        repo.write(f"{name}/note.yaml", note())
        repo.write(f"{name}/render.sh", "cat crd.yaml\n")
    repo.commit()
    repo.write("writing/crd.yaml", crd_for("writing", NARROWER))
    repo.write("script/render.sh", "true\n")
    repo.write("quiet/note.yaml", note(text="two"))

    plan = repo.judge_offline()

    assert blocks(plan) == {"writing": f"field-removed {UNREADABLE}", "script": UNREADABLE}
    assert "never run" in not_checked(plans(plan)["quiet"])


def test_a_source_that_is_not_known_blocks_once_a_release_is_pointed_there(repo):
    unknown = {"kind": "GitRepository", "name": "somewhere"}
    for name in "pointed", "was-there":
        repo.write(f"{name}/crd.yaml", crd_for(name))
    repo.write("cluster/pointed.yaml", flux_kustomization("pointed", "pointed"))
    repo.write("cluster/was-there.yaml", flux_kustomization("was-there", "was-there", sourceRef=unknown))
    repo.commit()
    repo.write("cluster/pointed.yaml", flux_kustomization("pointed", "pointed", sourceRef=unknown))
    repo.write("was-there/crd.yaml", crd_for("was-there", WIDER))

    plan = repo.judge_offline()

    assert blocks(plan) == {"pointed": UNREADABLE}
    assert "GitRepository flux-system/somewhere" in not_checked(plans(plan)["was-there"])
