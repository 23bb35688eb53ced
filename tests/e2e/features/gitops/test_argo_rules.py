"""What Argo CD reads in a folder, and what it deletes."""

from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.charts import write_chart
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
from tests.support.plane import CRDS

FINALIZERS = ["resources-finalizer.argocd.argoproj.io"]
PRUNES = {"automated": {"prune": True}}


def test_the_tool_is_the_one_that_argo_cd_picks(repo):
    """Each folder is a chart, and only the file that is named here loses a field."""
    cases = {
        "idle-block": ({"directory": {"recurse": False}}, "templates/0.yaml"),
        "directory": ({"directory": {"include": "crd.yaml"}}, "crd.yaml"),
        "directory-unread": ({"directory": {"include": "crd.yaml"}}, "templates/0.yaml"),
        "both": ({}, "crd.yaml"),
        "both-unread": ({}, "templates/0.yaml"),
        "both-helm": ({"helm": {"releaseName": "shop"}}, "templates/0.yaml"),
        "both-overridden": ({}, "templates/0.yaml"),
    }
    for name, (source, _) in cases.items():
        repo.write(f"cluster/{name}.yaml", local_application(name, source))
        write_chart(repo.folder / name, templates=[crd_for(name)])
        repo.write(f"{name}/crd.yaml", crd_for(name))
        if name.startswith("both"):
            repo.write(f"{name}/kustomization.yaml", {"resources": ["crd.yaml"]})
    repo.write("both-overridden/.argocd-source.yaml", {"helm": {"releaseName": "shop"}})
    repo.commit()
    for name, (_, file) in cases.items():
        repo.write(f"{name}/{file}", crd_for(name, NARROWER))

    read = (name for name in cases if not name.endswith("unread"))
    assert blocks(repo.judge_offline()) == dict.fromkeys(read, "field-removed")


def test_a_directorys_patterns_are_matched_against_the_whole_path(repo):
    read = {
        "star": {"recurse": True, "include": "*.yaml"},
        "braces": {"recurse": True, "include": "{note.yaml,deep/*}"},
        "other-excluded": {"recurse": True, "exclude": "crd.yaml"},
    }
    unread = {
        "flat": {"include": "*.yaml"},
        "by-name": {"recurse": True, "include": "{note.yaml,crd.yaml}"},
        "excluded": {"recurse": True, "exclude": "deep/*"},
    }
    for name, directory in (read | unread).items():
        repo.write(f"cluster/{name}.yaml", local_application(name, {"directory": directory}))
        repo.write(f"{name}/note.yaml", note())
        repo.write(f"{name}/deep/er/crd.yaml", crd_for(name))
    repo.commit()
    for name in read | unread:
        repo.write(f"{name}/deep/er/crd.yaml", crd_for(name, NARROWER))

    assert blocks(repo.judge_offline()) == dict.fromkeys(read, "field-removed")


def test_a_crd_is_pruned_only_if_it_is_tracked_and_never_with_its_application(sh, repo, group, namespace):
    options = {"tracked": [], "untracked": [], "spared": ["Prune=false"], "removed": []}
    marks = {name: {"app.kubernetes.io/instance": name} for name in options} | {"untracked": {}}
    crds = {name: crd_for(name, group=group, labels=marks[name]) for name in options}
    put_in_use(sh, namespace, *crds.values())
    for name, own in options.items():
        content = local_application(name, syncPolicy=PRUNES | {"syncOptions": own})
        repo.write(f"cluster/{name}.yaml", with_metadata(content, finalizers=FINALIZERS))
        repo.write(f"{name}/crd.yaml", crds[name])
        repo.write(f"{name}/note.yaml", note())
    repo.commit()
    repo.remove("tracked/crd.yaml", "untracked/crd.yaml", "spared/crd.yaml", "cluster/removed.yaml")

    plan = repo.judge()

    assert blocks(plan) == {"tracked": "crd-pruned"}
    assert {f.crd for f in plan.findings if f.rule.id == "crd-dropped"} == {
        f"{name}s.{group}" for name in ("untracked", "spared", "removed")
    }


def test_a_removed_application_deletes_its_namespace_unless_something_spares_it(repo):
    """The parent of each is the Application that deploys its manifest."""
    cases = {
        "cascading": (PRUNES, [], FINALIZERS),
        "delete-false": (PRUNES, ["Delete=false"], FINALIZERS),
        "prune-false": (PRUNES, ["Prune=false"], FINALIZERS),
        "no-finalizer": (PRUNES, [], []),
        "surviving": ({"automated": {"prune": False}}, [], FINALIZERS),
    }
    for name, (parents, options, finalizers) in cases.items():
        child = local_application(name, syncPolicy=PRUNES | {"syncOptions": options})
        repo.write(f"cluster/{name}.yaml", local_application(f"{name}-parent", syncPolicy=parents))
        repo.write(f"{name}-parent/child.yaml", with_metadata(child, finalizers=finalizers))
        repo.write(f"{name}-parent/note.yaml", note())
        repo.write(f"{name}/namespace.yaml", manifest("v1", "Namespace", name, ""))
    repo.commit()
    repo.remove(*(f"{name}-parent/child.yaml" for name in cases))

    said = not_checked(repo.judge_offline())

    assert {name for name in cases if f"Namespace {name} is deleted" in said} == {"cascading", "prune-false"}


def test_an_application_that_outlives_its_manifest_still_syncs_its_folder(repo):
    for name, prunes in ("surviving", False), ("pruned", True):
        parent = local_application(f"{name}-parent", syncPolicy={"automated": {"prune": prunes}})
        repo.write(f"cluster/{name}.yaml", parent)
        repo.write(f"{name}-parent/child.yaml", local_application(name, syncPolicy=PRUNES))
        repo.write(f"{name}-parent/note.yaml", note())
        repo.write(f"{name}/crd.yaml", crd_for(name))
    repo.commit()
    for name in "surviving", "pruned":
        repo.remove(f"{name}-parent/child.yaml")
        repo.write(f"{name}/crd.yaml", crd_for(name, NARROWER))

    assert blocks(repo.judge_offline()) == {"surviving": "field-removed"}


def test_a_hook_is_deleted_at_each_sync(sh, repo, group, namespace):
    by_argo, by_helm = {"argocd.argoproj.io/hook": "PreSync"}, {"helm.sh/hook": "pre-install,pre-upgrade"}
    hooks = {"argo": by_argo, "helm": by_helm, "plain": {}, "unused": by_argo}
    crds = {name: crd_for(name, group=group, annotations=marks) for name, marks in hooks.items()}
    put_in_use(sh, namespace, crds["argo"], crds["helm"], crds["plain"])
    sh.apply(crds["unused"])
    space = manifest("v1", "Namespace", namespace, "")
    contents = crds | {"space": with_metadata(space, annotations=by_argo), "plain-space": space}

    def write(text):
        for name in contents.keys() - {"helm"}:
            repo.write(f"{name}/all.yaml", contents[name], note(text=text))
        write_chart(repo.folder / "helm", templates=[crds["helm"], note(text=text)])

    repo.write("cluster/all.yaml", *map(local_application, contents))
    write("one")
    repo.commit()
    write("two")

    plan = repo.judge()

    assert blocks(plan) == {"argo": "crd-recreated", "helm": "crd-recreated", "space": "deletion-cascades"}
    assert [(f.rule.id, f.severity) for f in plans(plan)["unused"].findings] == [("crd-recreated", "warn")]


def test_a_forced_update_blocks_until_the_server_has_accepted_it(sh, repo, group, namespace):
    force = {"argocd.argoproj.io/sync-options": "Force=true"}
    marks = {
        **dict.fromkeys(("argo", "refused", "same", "server-side"), force),
        "flux": {},
        "flux-mark": {"kustomize.toolkit.fluxcd.io/force": "enabled"},
        "unforced": {},
    }

    def write(name, version):
        repo.write(f"{name}/all.yaml", crd_for(name, version, group, annotations=marks[name]))

    put_in_use(sh, namespace, *(crd_for(name, OLD, group, annotations=marks[name]) for name in marks))
    repo.write(
        "cluster/all.yaml",
        *map(local_application, ("argo", "refused", "same")),
        local_application("server-side", syncPolicy={"syncOptions": ["ServerSideApply=true"]}),
        *(flux_kustomization(name, name, force=name == "flux") for name in ("flux", "flux-mark", "unforced")),
    )
    for name in marks:
        write(name, OLD)
    repo.commit()
    for name in marks.keys() - {"same"}:
        write(name, WIDER)
    repo.write("same/note.yaml", note())
    broken = obj(
        size=INTEGER, legacy=STRING, lid=STRING | {"x-kubernetes-validations": [{"rule": "self.no"}]}
    )
    repo.write("refused/all.yaml", crd(group, broken, kind="Refused", metadata={"annotations": force}))

    unasked, asked = blocks(repo.judge()), blocks(repo.judge(ask_server=True))

    assert unasked.keys() == {"argo", "refused", "flux", "flux-mark"}
    assert all("crd-recreated" in rules for rules in unasked.values())
    assert asked.keys() == {"refused"}
    assert "crd-recreated" in asked["refused"]
    assert "colour" not in str(sh.crd(f"argos.{group}")["spec"])


def test_an_unknown_schema_key_blocks_once_the_sync_is_server_side(sh, repo, group):
    def write(name, option):
        repo.write(f"cluster/{name}.yaml", local_application(name, syncPolicy={"syncOptions": [option]}))

    for name in "strict", "lax":
        content = crd(group, obj(size=INTEGER | {"lagged": True}, legacy=STRING), kind=name.capitalize())
        sh.plane.api("POST", CRDS, content)
        sh.wait_established(content["metadata"]["name"])
        repo.write(f"{name}/crd.yaml", content)
        write(name, "ServerSideApply=false")
    repo.commit()
    write("strict", "ServerSideApply=true")
    write("lax", "Replace=true")

    plan = repo.judge()

    assert blocks(plan).keys() == {"strict"}
    (found,) = plan.blockers
    assert "lagged" in found.message + found.path
