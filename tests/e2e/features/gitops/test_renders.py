"""`diff --rendered`: another tool's output, judged by each deployer's rules."""

import json

import pytest
import yaml

from tests.support import binaries
from tests.support.builders import widget
from tests.support.charts import KEEP, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    diff_here,
    helm_release,
    note,
    plans,
    put_in_use,
)


def from_helm(place, content):
    return f"---\n# Source: shop/{place}/crd.yaml\n{json.dumps(content)}\n"


def test_argo_cd_prunes_a_tracked_crd_and_recreates_a_hook(sh, group, namespace):
    tracked = {"labels": {"app.kubernetes.io/instance": "shop"}}
    marks = {
        **{name: {} for name in ("narrowed", "widened", "same", "untracked")},
        "tracked": tracked,
        "removed": tracked,
        "hook": {"annotations": {"argocd.argoproj.io/hook": "Sync"}},
    }
    put_in_use(sh, namespace, *(crd_for(name, OLD, group, **own) for name, own in marks.items()))
    after = {"narrowed": NARROWER, "widened": WIDER, "same": OLD, "hook": WIDER}
    for name, own in marks.items():
        sh.write(f"base/{name}", note(), crd_for(name, OLD, group, **own))
        if name != "removed":
            crds = [crd_for(name, after[name], group, **own)] if name in after else []
            sh.write(f"target/{name}", note(), *crds)

    plan = diff_here(sh, rendered="target", base="base", deployer="argocd")

    assert blocks(plan) == {"narrowed": "field-removed", "tracked": "crd-pruned", "hook": "crd-recreated"}
    assert plans(plan).keys() == marks.keys() - {"same"}
    assert plans(plan)["narrowed"].blockers[0].file == "target/narrowed"


def test_flux_takes_a_file_with_helms_comments_for_a_helm_release(sh):
    spared = {"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}
    plain, templated = note(), from_helm("templates", note())
    renders = {
        "ks_pruned": ([plain, crd_for("pruned")], [plain]),
        "ks_spared": ([plain, crd_for("spared", **spared)], [plain]),
        "ks_removed": ([crd_for("removed")], None),
        "hr_deleted": ([templated, from_helm("templates", crd_for("deleted", **spared))], [templated]),
        "hr_kept": ([templated, from_helm("templates", crd_for("kept", **KEEP))], [templated]),
        "hr_folder": (
            [from_helm("crds", crd_for("folder"))],
            [from_helm("crds", crd_for("folder", NARROWER))],
        ),
        "hr_broken": ([templated], ["Error: the chart was not found"]),
    }
    for name, (before, after) in renders.items():
        sh.write(f"old/{name}.yaml", *before)
        if after:
            sh.write(f"new/{name}.yaml", *after)

    assert blocks(diff_here(sh, rendered="new", baseline="old", deployer="flux")) == {
        "ks_pruned": "crd-pruned",
        "ks_removed": "crd-pruned",
        "hr_deleted": "helm-deletes-crd",
        "hr_folder": "field-removed",
        "hr_broken": "release-unreadable",
    }


@pytest.fixture
def helmfile():
    return binaries.from_conda_forge("helmfile", "1.5", "helmfile")


def test_what_helmfile_writes_in_two_checkouts_is_compared_by_release(sh, helmfile):
    def render(side, **charts):
        for name, content in charts.items():
            write_chart(sh.home / f"{side}-checkout" / name, **content)
        releases = [{"name": name, "namespace": "default", "chart": f"./{name}"} for name in charts]
        file = sh.write(f"{side}-checkout/helmfile.yaml", yaml.safe_dump({"releases": releases}))
        sh.run(helmfile, "-f", file, "template", "--include-crds", "--output-dir", sh.home / side)

    def charts(version):
        return {
            "templated": {"templates": [crd_for("templated", version)]},
            "folder": {"crds": [crd_for("folder", version)]},
            "same": {"templates": [crd_for("same")]},
        }

    render("old", **charts(OLD), removed={"templates": [crd_for("removed")]})
    render("new", **charts(NARROWER))

    arguments = "--rendered", "new", "--from", "old", "--deployer", "helm", "-o", "json"
    releases = sh.crdsafe("diff", *arguments, expect=3).json()["releases"]

    assert {r["name"]: [finding["rule"] for finding in r["report"]["findings"]] for r in releases} == {
        "templated": ["field-removed"],
        "folder": ["stale-crd"],
        "removed": ["helm-deletes-crd"],
    }


def test_the_objects_of_a_render_that_does_not_change_are_evidence(sh):
    for side, version in ("old", OLD), ("new", NARROWER):
        sh.write(f"{side}/operator.prod", crd_for("widget", version), widget(name="own", spec={"size": 1}))
        sh.write(f"{side}/shop.yaml", widget(spec={"legacy": "x"}))
    sh.write("new/build.log", "Built.")

    plan = diff_here(sh, rendered="new", baseline="old", deployer="argocd")

    assert blocks(plan) == {"operator.prod": "field-removed"}


def test_a_release_in_a_render_needs_a_render_of_its_own(sh):
    for side, version in ("old", "1.0.0"), ("new", "2.0.0"):
        for name in "shop", "mail":
            sh.write(f"{side}/ks_default_{name}.yaml", helm_release("default", version, name))
        sh.write(f"{side}/hr_default_mail.yaml", from_helm("templates", note()))

    plan = diff_here(sh, rendered="new", baseline="old", deployer="flux")

    assert blocks(plan) == {"ks_default_shop": "release-unreadable"}
