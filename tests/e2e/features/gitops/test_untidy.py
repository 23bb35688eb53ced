"""Several clusters, parts that cannot be read, and files that only look like a deployer's."""

import pytest

from tests.support.builders import widget
from tests.support.charts import when, write_chart
from tests.support.gitops import (
    NARROWER,
    URL,
    blocks,
    crd_for,
    flux_kustomization,
    git_source,
    local_application,
    local_release,
    manifest,
    note,
)

REMOTE_BASE = "https://git.example.com/other/base?ref=v1"
UNREADABLE = "release-unreadable"


def test_a_move_to_another_cluster_is_a_removal_and_a_renamed_cluster_is_not(repo):
    repo.write("crds/crd.yaml", crd_for("widget"))
    repo.write("clusters/prod/crds.yaml", flux_kustomization("crds", "crds"))
    for name in "prod", "staging":
        repo.write(f"clusters/{name}/note.yaml", note())
    repo.commit()

    repo.git("mv", "clusters/prod/crds.yaml", "clusters/staging")
    assert [finding.rule.id for finding in repo.judge_offline(".").blockers] == ["crd-pruned"]

    repo.git("reset", "--hard")
    repo.git("mv", "clusters/prod", "clusters/production")
    assert blocks(repo.judge_offline(".")) == {}


def test_what_lies_below_or_behind_something_unreadable_is_still_checked(repo):
    repo.write("cluster/root/kustomization.yaml", {"resources": [REMOTE_BASE, "child.yaml"]})
    repo.write("cluster/root/child.yaml", flux_kustomization("below", "below"))
    repo.write(
        "cluster/others.yaml",
        flux_kustomization("pushed", "pushed", sourceRef={"kind": "OCIRepository", "name": "pushed"}),
        flux_kustomization("mirrored", "mirrored", sourceRef={"kind": "GitRepository", "name": "mirror"}),
        git_source("mirror", url="https://mirror.example.com/copies/fleet"),
    )
    template = local_application("each", {"path": "envs/{{name}}"})
    spec = {"generators": [{"clusters": {}}], "template": template}
    repo.write(
        "cluster/set.yaml", manifest("argoproj.io/v1alpha1", "ApplicationSet", "set", "argocd", spec=spec)
    )
    repo.write("envs/prod/kustomization.yaml", {"resources": ["../../base"]})
    repo.write("base/kustomization.yaml", {"resources": ["crd.yaml"]})
    names = "below", "pushed", "mirrored", "base"
    for name in names:
        repo.write(f"{name}/crd.yaml", crd_for(name))
    repo.commit()
    repo.write("envs/prod/script.py", "print()")
    assert repo.judge_offline().releases == ()

    for name in names:
        repo.write(f"{name}/crd.yaml", crd_for(name, NARROWER))
    assert blocks(repo.judge_offline()) == dict.fromkeys((*names[:3], "each-prod"), "field-removed")


def test_a_patch_goes_by_its_target_and_a_renamed_file_removes_nothing(repo):
    def patch(value):
        return {"apiVersion": "v1", "kind": "any", "metadata": {"name": "any"}, "spec": {"values": value}}

    for name, kind in ("release", "HelmRelease"), ("workload", "Deployment"):
        patches = [{"path": "patch.yaml", "target": {"kind": kind}}]
        repo.write(f"{name}/kustomization.yaml", {"resources": [REMOTE_BASE], "patches": patches})
        repo.write(f"{name}/patch.yaml", patch(True))
    repo.write("renamed/kustomization.yaml", {"resources": [REMOTE_BASE, "a.yaml"]})
    repo.write("renamed/a.yaml", note())
    repo.write("cluster/all.yaml", *(flux_kustomization(n, n) for n in ("release", "workload", "renamed")))
    repo.commit()
    for name in "release", "workload":
        repo.write(f"{name}/patch.yaml", patch(False))
    repo.git("mv", "renamed/a.yaml", "renamed/b.yaml")
    repo.write("renamed/kustomization.yaml", {"resources": [REMOTE_BASE, "b.yaml"]})

    assert blocks(repo.judge_offline()) == {"release": UNREADABLE}


def test_a_file_counts_by_its_use_and_not_by_its_name(repo):
    def write(version, crds):
        write_chart(repo.folder / ".helm", templates=[crd_for("hidden", version)])
        write_chart(repo.folder / "charts/licensed")
        repo.write("charts/licensed/templates/license-crd.yaml", crd_for("licensed", version))
        repo.write("config/prod.yaml", {"crds": crds, "extraObjects": [note()]})
        repo.write("roles/ntp/vars/default_values.yml", {"enabled": crds})
        repo.write("tasks/helmfile/Taskfile.yaml", {"version": version})

    write_chart(repo.folder / "charts/shop", templates=[when(".Values.crds", crd_for("shop"))])
    release = local_release("shop")
    release["spec"]["chart"]["spec"]["valuesFiles"] = ["config/prod.yaml"]
    repo.write("cluster/shop.yaml", release)
    write("1.0.0", True)
    repo.commit()
    write(NARROWER, False)

    expected = {"shop": "helm-deletes-crd", ".helm": "field-removed", "charts/licensed": "field-removed"}
    assert blocks(repo.judge_offline()) == expected


def test_a_link_that_is_pointed_at_another_file_is_a_change(repo):
    repo.write("versions/old.yaml", crd_for("widget"))
    repo.write("versions/new.yaml", crd_for("widget", NARROWER))
    link = repo.write("cluster/note.yaml", note()).with_name("crd.yaml")
    link.symlink_to("../versions/old.yaml")
    repo.commit()
    link.unlink()
    link.symlink_to("../versions/new.yaml")

    assert blocks(repo.judge_offline()) == {"cluster/crd.yaml": "field-removed"}


def test_an_application_beside_the_kustomization_that_installs_argo_cd_is_followed(repo):
    repo.write("cluster/argocd/kustomization.yaml", {"resources": ["note.yaml"]})
    repo.write("cluster/argocd/note.yaml", note())
    repo.write("cluster/argocd/root.yaml", local_application("shop"))
    repo.write("shop/crd.yaml", crd_for("widget"))
    repo.commit()
    repo.write("shop/crd.yaml", crd_for("widget", NARROWER))

    assert blocks(repo.judge_offline()) == {"shop": "field-removed"}


@pytest.mark.parametrize(("stays", "expected"), [(True, {"spaces": "deletion-cascades"}), (False, {})])
def test_with_no_cluster_a_namespace_blocks_if_the_checkout_still_has_objects_in_it(repo, stays, expected):
    repo.write("cluster/all.yaml", *(flux_kustomization(name, name) for name in ("spaces", "carts")))
    repo.write("spaces/all.yaml", note(), manifest("v1", "Namespace", "shop", ""))
    repo.write("carts/all.yaml", note("other"), widget(namespace="shop"))
    repo.commit()
    repo.write("spaces/all.yaml", note())
    repo.write("carts/all.yaml", note("other"), *[widget(namespace="shop")] * stays)

    assert blocks(repo.judge_offline()) == expected


def test_malformed_releases_that_are_not_touched_are_left_alone(repo):
    odd = {"resources": [local_release("inner") | {"metadata": "text"}]}
    repo.write(
        "cluster/all.yaml",
        local_application("shop") | {"spec": [URL]},
        manifest("fluxcd.controlplane.io/v1", "ResourceSet", "set", "default", spec=odd),
        note(),
    )
    repo.commit()
    repo.write("README.md", "A fleet.")

    assert repo.judge_offline().releases == ()


def test_a_long_plain_list_gives_what_kustomize_gives(repo):
    files = {f"{number}.yaml": note(f"note-{number}") for number in range(120)} | {
        "crd.yaml": crd_for("widget")
    }
    for name, more in ("plain", {}), ("built", {"namespace": "default"}):
        repo.write(f"{name}/kustomization.yaml", {"resources": [f"../files/{file}" for file in files]} | more)
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name))
    for file, content in files.items():
        repo.write(f"files/{file}", content)
    repo.commit()
    repo.write("files/crd.yaml", crd_for("widget", NARROWER))

    report = repo.gate("--from", "main", "--debug", start="cluster", expect=3)

    assert [(f["rule"], f["file"]) for f in report.json()["findings"]] == [
        ("field-removed", "files/crd.yaml")
    ] * 2
    assert ("/built " in report.err, "/plain " in report.err) == (True, False)
