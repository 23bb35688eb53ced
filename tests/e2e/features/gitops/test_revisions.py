"""Which files a branch, a tag and `--base` stand for."""

import pytest

from kubectl_crdsafe import InputError
from tests.support.charts import write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    git_source,
    local_application,
    manifest,
    plans,
)


def test_another_branch_is_read_from_git_and_one_that_was_not_fetched_blocks(repo):
    def point(**revisions):
        for name, revision in revisions.items():
            repo.write(f"cluster/{name}.yaml", local_application(name, {"targetRevision": revision}))

    def write(version, *names):
        for name in names:
            repo.write(f"{name}/crd.yaml", crd_for(name, version))

    write(OLD, "narrowed", "widened", "unfetched", "following", "head", "apart")
    point(narrowed="main", widened="main", unfetched="main", following="main", head="HEAD", apart="next")
    repo.commit()
    repo.git("checkout", "-b", "next")
    write(NARROWER, "narrowed")
    write(WIDER, "widened")
    repo.commit()
    repo.git("checkout", "-b", "change", "main")
    point(narrowed="next", widened="next", unfetched="elsewhere")
    write(NARROWER, "following", "head", "apart")

    plan = repo.judge_offline()

    assert blocks(plan) == {
        **dict.fromkeys(("narrowed", "following", "head"), "field-removed"),
        "unfetched": "release-unreadable",
    }
    assert plans(plan)["widened"].verdict == "safe"
    assert "Fetch it first" in plans(plan)["unfetched"].blockers[0].remedy


def test_a_helm_charts_source_is_in_its_own_namespace(repo):
    def point(tag):
        chart = {"chart": "chart", "sourceRef": {"kind": "GitRepository", "name": "home"}}
        release = {"chartRef": {"kind": "HelmChart", "name": "shop", "namespace": "sources"}}
        repo.write(
            "cluster/all.yaml",
            git_source("home", "sources", ref={"tag": tag}),
            git_source("home", "default", ref={"tag": OLD}),
            manifest("source.toolkit.fluxcd.io/v1", "HelmChart", "shop", "sources", spec=chart),
            manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop", "default", spec=release),
        )

    point(OLD)
    for version in NARROWER, WIDER, OLD:
        write_chart(repo.folder / "chart", version, templates=[crd_for("widget", version)])
        repo.commit()
        repo.git("tag", version)

    point(NARROWER)
    assert blocks(repo.judge_offline()) == {"shop": "field-removed"}
    point(WIDER)
    assert plans(repo.judge_offline())["shop"].verdict == "safe"


def test_a_folder_that_the_change_adds_does_not_stand_in_for_the_base(sh, repo):
    def write(top, version):
        repo.write(f"{top}/cluster/crds.yaml", flux_kustomization("crds", "crds"))
        repo.write(f"{top}/crds/crd.yaml", crd_for("widget", version))

    def from_the_top(base, expect):
        command = "kubectl", "crdsafe", "diff", "--gitops", "cluster", "--from", base, "-o", "json"
        return sh.run("env", "-C", repo.folder, *command, expect=expect)

    write(".", OLD)
    repo.commit()
    repo.git("checkout", "-b", "change")
    for top in ".", "main", "origin/main":
        write(top, NARROWER)
    repo.commit()

    assert list(from_the_top("main", 3).findings("block")) == ["field-removed"]
    assert "Fetch it first" in from_the_top("origin/main", 1).err


def test_the_base_may_be_a_copy_and_must_exist(sh, repo):
    repo.write("cluster/crd.yaml", crd_for("widget", NARROWER))
    repo.commit()
    sh.write("earlier/cluster/crd.yaml", crd_for("widget"))

    assert blocks(repo.judge_offline(baseline=sh.home / "earlier")) == {"cluster/crd.yaml": "field-removed"}
    with pytest.raises(InputError, match="nowhere"):
        repo.judge_offline(baseline="nowhere")
