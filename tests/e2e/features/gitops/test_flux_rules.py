"""What Flux reads, writes and prunes, by its marks, its options and its version."""

import json

import pytest

from tests.support.builders import INTEGER, crd, obj, version, widget
from tests.support.charts import hook, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.gitops import (
    NARROWER,
    Repository,
    blocks,
    crd_for,
    flux_kustomization,
    git_source,
    local_application,
    local_release,
    manifest,
    not_checked,
    note,
    plans,
    put_in_use,
)
from tests.support.plane import CRDS
from tests.support.stored import MERGE, owned_by

FLUX = "kustomize.toolkit.fluxcd.io"


def flux_itself(label):
    labels = {"app.kubernetes.io/version": label} if label else {}
    return crd("helm.toolkit.fluxcd.io", kind="HelmRelease", metadata={"labels": labels})


def test_a_crd_with_a_mark_that_stops_the_apply_is_not_written(repo):
    marks = {
        "ignore": {f"{FLUX}/ssa": "Ignore"},
        "if-not-present": {f"{FLUX}/ssa": "IfNotPresent"},
        "disabled": {f"{FLUX}/reconcile": "disabled"},
        "merge": {f"{FLUX}/ssa": "Merge"},
        "override": {f"{FLUX}/ssa": "Override"},
    }
    for name, annotations in marks.items():
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name))
        repo.write(f"{name}/crd.yaml", crd_for(name, annotations=annotations))
    repo.commit()
    for name, annotations in marks.items():
        repo.write(f"{name}/crd.yaml", crd_for(name, NARROWER, annotations=annotations))

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("merge", "override"), "field-removed")
    assert [entry.action for entry in plans(plan)["ignore"].crds] == ["skip"]


def test_pruning_spares_what_is_marked_or_taken_over(sh, repo, group, namespace):
    labels = {
        "own": {},
        "taken-over": {f"{FLUX}/name": "other"},
        "prune-disabled": {f"{FLUX}/prune": "disabled"},
        "reconcile-disabled": {f"{FLUX}/reconcile": "disabled"},
        "if-not-present": {f"{FLUX}/ssa": "IfNotPresent"},
    }
    owner = {name: {f"{FLUX}/name": name, f"{FLUX}/namespace": "flux-system"} for name in labels}
    put_in_use(sh, namespace, *(crd_for(n, group=group, labels=owner[n] | labels[n]) for n in labels))
    for name in labels:
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name))
        repo.write(f"{name}/crd.yaml", crd_for(name, group=group))
        repo.write(f"{name}/note.yaml", note())
    repo.commit()
    repo.remove(*(f"{name}/crd.yaml" for name in labels))

    assert blocks(repo.judge()) == dict.fromkeys(("own", "if-not-present"), "crd-pruned")


def test_what_a_sparse_checkout_leaves_out_is_pruned(repo):
    for name in "narrow", "wide":
        source = {"kind": "GitRepository", "name": name}
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name, sourceRef=source))
        repo.write(f"{name}/crds/crd.yaml", crd_for(name))
        repo.write(f"{name}/notes/note.yaml", note())
    repo.write("cluster/sources.yaml", git_source("narrow"), git_source("wide"))
    repo.commit()
    repo.write(
        "cluster/sources.yaml",
        git_source("narrow", sparseCheckout=["narrow/notes"]),
        git_source("wide", sparseCheckout=["wide/crds"]),
    )

    assert blocks(repo.judge_offline()) == {"narrow": "crd-pruned"}


def test_variables_are_substituted_if_there_is_one_or_the_strategy_says_always(repo):
    after = {"always": {"substituteStrategy": "Always"}, "some": {"substitute": {"OTHER": "x"}}, "none": {}}
    for name in after:
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name))
        repo.write(f"{name}/crd.yaml", crd(spec=obj(**{"${FIELD:=size}": INTEGER}), kind=name.capitalize()))
        repo.write(f"{name}/note.yaml", note(text="on ${HOST}"))
    repo.commit()
    for name, post_build in after.items():
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name, postBuild=post_build, prune=False))

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("always", "some"), "field-removed")
    assert "nothing defines HOST" in not_checked(plans(plan)["some"])
    assert "FIELD" not in not_checked(plans(plan)["some"])
    assert "HOST" not in not_checked(plans(plan)["none"])


def test_post_renderers_reach_a_hook_as_the_strategy_says(repo):
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/legacy"
    patch = {
        "patch": json.dumps([{"op": "remove", "path": path}]),
        "target": {"group": "apiextensions.k8s.io"},
    }
    strategies = {name: {"postRenderStrategy": name} for name in ("combined", "nohooks")} | {"unstated": {}}
    for name in strategies:
        write_chart(repo.folder / "charts" / name, templates=[hook(crd_for(name), "pre-install,pre-upgrade")])
        repo.write(f"cluster/{name}.yaml", local_release(name))
    repo.commit()
    for name, strategy in strategies.items():
        renderers = [{"kustomize": {"patches": [patch]}}]
        repo.write(f"cluster/{name}.yaml", local_release(name, postRenderers=renderers, **strategy))

    found = blocks(repo.judge_offline())

    assert {name for name, rules in found.items() if "field-removed" in rules} == {"combined", "unstated"}
    assert {name for name, rules in found.items() if "release-unreadable" in rules} == {"unstated"}


@pytest.mark.parametrize(
    ("label", "overwrites"),
    [("v2.7.5", False), ("v2.8.8", True), ("v2.9.0", True), ("v2.10.0", False), ("", True)],
)
def test_some_versions_overwrite_the_crds_folder(repo, label, overwrites):
    repo.write("cluster/flux.yaml", flux_itself(label))
    repo.write("cluster/shop.yaml", local_release("shop"))
    write_chart(repo.folder / "charts/shop", crds=[crd_for("widget")])
    repo.commit()
    write_chart(repo.folder / "charts/shop", NARROWER, crds=[crd_for("widget", NARROWER)])

    rules = [finding.rule.id for finding in repo.judge_offline().findings]

    assert rules == ["field-removed" if overwrites else "stale-crd"]


def test_the_version_on_the_cluster_decides_what_is_overwritten_and_pruned(own_sh):
    sh, repo, flux = own_sh, Repository(own_sh), flux_itself("")
    ignored = crd_for("ignored", annotations={f"{FLUX}/ssa": "Ignore"})
    put_in_use(sh, "default", crd_for("widget"), ignored)
    sh.apply(flux)
    chart = write_chart(repo.folder / "charts/shop", crds=[crd_for("widget")])
    sh.helm("install", "shop", chart, "-n", "default", "--skip-crds")
    repo.write("cluster/all.yaml", local_release("shop"), flux_kustomization("crds", "crds"))
    repo.write("crds/all.yaml", note(), ignored)
    repo.commit()
    repo.write("crds/all.yaml", note())
    write_chart(chart, NARROWER, crds=[crd_for("widget", NARROWER)])

    for label, expected in (
        ("v2.7.5", {"crds": "crd-pruned"}),
        ("v2.8.8", {"shop": "field-removed"}),
        ("v2.10.0", {}),
    ):
        patch = {"metadata": flux_itself(label)["metadata"]}
        sh.plane.api("PATCH", f"{CRDS}/{flux['metadata']['name']}", patch, MERGE)
        assert blocks(repo.judge()) == expected, label


def test_a_flux_of_unknown_version_overwrites_the_crds_folder_of_its_other_cluster(
    sh, repo, group, namespace
):
    upgrades = {
        "server-side": {"serverSideApply": "enabled"},
        "client-side": {"serverSideApply": "disabled"},
        "skipping": {"serverSideApply": "enabled", "crds": "Skip"},
    }
    put_in_use(sh, namespace, crd_for("widget", group=group))
    chart = write_chart(repo.folder / "chart", crds=[crd_for("widget", group=group)])
    # The context has the Secret's name, so this is the cluster that they deploy to.
    remote = {"namespace": namespace, "kubeConfig": {"secretRef": {"name": "test"}}}
    for name, upgrade in upgrades.items():
        sh.helm("install", name, chart, "-n", namespace, "--skip-crds")
        repo.write(f"cluster/{name}.yaml", local_release(name, "chart", upgrade=upgrade, **remote))
    repo.commit()
    write_chart(chart, NARROWER, crds=[crd_for("widget", NARROWER, group)])

    assert blocks(repo.judge()) == {"server-side": "field-removed"}


def test_an_owner_reference_at_a_version_that_stops_being_served_blocks(sh, repo, group, namespace, widgets):
    def definition(kind, serves):
        versions = [version("v1"), version("v1beta1", served=serves, storage=False)]
        return crd(group, kind=kind, versions=versions)

    for kind in "Widget", "Gadget":
        sh.apply(definition(kind, True))
        repo.write(f"cluster/{kind}.yaml", flux_kustomization(kind.lower(), kind))
        repo.write(f"{kind}/crd.yaml", definition(kind, True))
    owner = owned_by(widgets.apply("cart")) | {"apiVersion": f"{group}/v1beta1"}
    dependent = manifest("v1", "Secret", "login", namespace)
    dependent["metadata"]["ownerReferences"] = [owner]
    sh.plane.api("POST", f"/api/v1/namespaces/{namespace}/secrets", dependent)
    repo.commit()
    for kind in "Widget", "Gadget":
        repo.write(f"{kind}/crd.yaml", definition(kind, False))

    assert blocks(repo.judge()) == {"widget": "owner-uses-version"}


def test_a_crd_that_is_replaced_whole_loses_its_controllers_converter(sh, repo, group, namespace):
    def definition(name, **added):
        versions = [
            version("v1", obj(size=INTEGER, **added)),
            version("v2", obj(replicas=INTEGER), storage=False),
        ]
        return crd(group, kind=name.capitalize(), versions=versions)

    def write_all(**added):
        for name, (place, _) in upgrades.items():
            write_chart(repo.folder / "charts" / name, **{place: [definition(name, **added)]})
        for name in options:
            repo.write(f"{name}/crd.yaml", definition(name, **added))

    upgrades = {
        "whole": ("crds", {"crds": "CreateReplace"}),
        "applied": ("crds", {"crds": "CreateReplace", "serverSideApply": "enabled"}),
        "forced": ("templates", {"force": True}),
        "patched": ("templates", {}),
    }
    options = {"replaced": ["Replace=true"], "synced": []}
    write_all()
    for name, (_, upgrade) in upgrades.items():
        sh.helm("install", name, repo.folder / "charts" / name, "-n", namespace, "--server-side=false")
        repo.write(f"cluster/{name}.yaml", local_release(name, namespace=namespace, upgrade=upgrade))
    for name, given in options.items():
        sh.apply(definition(name))
        repo.write(f"cluster/{name}.yaml", local_application(name, syncPolicy={"syncOptions": given}))
    repo.commit()
    write_all(more=INTEGER)
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        for name in *upgrades, *options:
            sh.apply(widget(group, kind=name.capitalize(), namespace=namespace, spec={"size": 1}))
            path = f"{CRDS}/{definition(name)['metadata']['name']}?fieldManager=operator"
            sh.plane.api("PATCH", path, {"spec": {"conversion": webhook.conversion}}, MERGE)

        blocked = blocks(repo.judge())

    assert blocked.keys() == {"whole", "forced", "replaced"}
    assert all("conversion-disabled" in rules for rules in blocked.values())
