"""Whether an upgrade is safe when Flux or Argo CD runs it."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, obj, widget
from tests.support.charts import KEEP, hook, when
from tests.support.deployers import (
    by_argo,
    by_flux,
    helm_release,
    source_of,
)
from tests.support.outlook import outlook, why_unknown
from tests.support.routes import paste, serving
from tests.support.shop import SMALL, WIDE, WIDER


def test_a_crd_that_flux_would_delete_is_never_safe(shop, charts):
    by_flux(
        shop,
        charts,
        {"1.0.0": {"templates": [shop.crd()]}, "1.1.0": {"templates": [shop.crd()]}, "2.0.0": {}},
    )
    cart = shop.create()

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])
    shop.helm("upgrade", "shop", "--repo", charts.url)

    assert (entry["verdict"], entry["safeUpTo"], shop.still_has(cart)) == ("blocked", "1.1.0", True)


def test_a_hook_crd_with_objects_blocks_an_application(shop, charts):
    marked = shop.crd(metadata={"annotations": {"argocd.argoproj.io/hook": "PreSync"}})
    crds = shop.crd(), marked, hook(shop.crd(), "pre-install,pre-upgrade")
    charts.fill({f"{n}.0.0": {"templates": [each]} for n, each in enumerate(crds, 1)})
    shop.sh.apply(shop.crd())
    by_argo(shop, source_of(charts))
    assert outlook(shop)["verdict"] == "safe"
    shop.create()

    # Argo CD does not list a hook among its resources.
    for revision, status in ("1.0.0", {}), ("3.0.0", {"resources": [{"kind": "ConfigMap", "name": "a"}]}):
        by_argo(shop, source_of(charts, revision), status=status)
        entry = outlook(shop)

        assert (entry["verdict"], entry["safeUpTo"], entry["steps"]) == ("blocked", revision, [])
        assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == ["crd-recreated"]


@pytest.mark.parametrize(
    "condition",
    [".Release.IsInstall", 'not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "NAME")'],
)
def test_a_crd_that_only_an_install_renders_is_kept_before_flux_upgrades(shop, charts, condition):
    content = {"templates": [when(condition.replace("NAME", shop.name), shop.crd())]}
    by_flux(shop, charts, {"1.0.0": content, "2.0.0": content})
    cart = shop.create()

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])
    kept = outlook(shop)
    shop.helm("upgrade", "shop", "--repo", charts.url)

    assert (entry["verdict"], kept["verdict"], shop.still_has(cart)) == ("blocked", "safe", True)


def test_a_webhook_that_its_controller_has_pointed_elsewhere_is_not_stale(shop, charts):
    def calling(namespace):
        config = {"clientConfig": {"service": {"namespace": namespace, "name": "converter"}}}
        return {"strategy": "Webhook", "webhook": config | {"conversionReviewVersions": ["v1"]}}

    charts.fill({"1.0.0": {"templates": [shop.crd(conversion=calling("system"))]}})
    shop.sh.apply(shop.crd(conversion=calling("system")))
    patch = json.dumps({"spec": {"conversion": calling(shop.namespace)}})
    shop.sh.kubectl("patch", "crd", shop.name, "--type=merge", "--field-manager=operator", "-p", patch)

    for files in [], ["$values/prod.yaml"]:
        by_argo(shop, source_of(charts, valueFiles=files))
        assert outlook(shop)["verdict"] == "current"


def test_a_newer_crd_is_at_stake_only_where_the_deployer_writes_over_it(shop, charts):
    def marked(spec, number):
        return shop.crd(spec, metadata={"annotations": {"gateway.networking.k8s.io/bundle-version": number}})

    by_flux(shop, charts, {f"{n}.0.0": {"crds": [marked(SMALL, f"v1.{n}.0")]} for n in (1, 2)})
    shop.sh.apply(marked(WIDE, "v1.3.0"))
    shop.create(spec={"colour": "red"})

    verdicts = [outlook(shop)["verdict"]]
    helm_release(shop, charts, upgrade={"crds": "CreateReplace"})
    verdicts.append(outlook(shop)["verdict"])
    shop.sh.kubectl("delete", "helmrelease", "shop", "-n", shop.namespace)
    by_argo(shop, source_of(charts))

    assert [*verdicts, outlook(shop)["verdict"]] == ["safe", "blocked", "blocked"]


def test_a_release_whose_next_sync_would_take_a_crd_back_is_not_current(shop, charts):
    def marked(spec, number):
        return shop.crd(spec, metadata={"annotations": {"gateway.networking.k8s.io/bundle-version": number}})

    charts.fill({"1.0.0": {"crds": [marked(SMALL, "v1.1.0")]}})
    shop.sh.apply(marked(WIDE, "v1.3.0"))
    by_argo(shop, source_of(charts))
    assert outlook(shop)["verdict"] == "current"

    shop.create(spec={"colour": "red"})

    assert "would put an older CRD over" in why_unknown(shop)


def test_a_version_that_flux_has_tried_and_rolled_back_is_not_safe(shop, charts):
    by_flux(shop, charts, {number: {"templates": [shop.crd()]} for number in ("1.0.0", "2.0.0")})
    status = {"lastAttemptedRevision": "2.0.0", "conditions": [{"type": "Released", "status": "False"}]}
    patch = json.dumps({"status": status})
    shop.sh.kubectl("patch", "helmrelease", "shop", "-n", shop.namespace, "--type=merge", "-p", patch)

    assert why_unknown(shop) == "its upgrade to 2.0.0 failed"


def test_a_skipped_crd_that_lacks_the_charts_version_blocks_flux(shop, charts):
    by_flux(
        shop, charts, {"1.0.0": {"crds": [serving(shop, "v1")]}, "2.0.0": {"crds": [serving(shop, "v2")]}}
    )
    helm_release(shop, charts, install={"crds": "Skip"})

    entry = outlook(shop)

    assert (entry["verdict"], [found["rule"] for found in entry["findings"]]) == ("blocked", ["stale-crd"])


@pytest.mark.parametrize(
    ("mark", "verdict"),
    [(KEEP["annotations"], "blocked"), ({"argocd.argoproj.io/sync-options": "Prune=false"}, "safe")],
)
def test_only_its_own_mark_keeps_a_namespace_from_argo(shop, charts, mark, verdict):
    name = f"{shop.namespace}-extra"
    extra = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": mark}}
    charts.fill({"1.0.0": {"templates": [shop.crd(), extra]}, "2.0.0": {"templates": [shop.crd()]}})
    shop.sh.apply(shop.crd(), extra)
    shop.sh.apply(widget(shop.group, namespace=name))
    by_argo(shop, source_of(charts))

    entry = outlook(shop)

    assert entry["verdict"] == verdict
    assert ("Prune=false" in str(entry["findings"])) == (verdict == "blocked")


def test_a_crd_that_argo_cannot_apply_client_side_is_not_safe(shop, charts):
    large = shop.crd(obj(size=INTEGER, note=STRING | {"description": "x " * 150_000}))
    charts.fill({"1.0.0": {"crds": [shop.crd()]}, "2.0.0": {"crds": [large]}})
    shop.sh.apply(shop.crd())
    by_argo(shop, source_of(charts))
    entry = outlook(shop)
    options = json.dumps({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}})
    shop.sh.kubectl("patch", "application", "shop", "-n", shop.namespace, "--type=merge", "-p", options)

    assert (entry["findings"][0]["rule"], entry["steps"]) == ("too-large-to-apply", [])
    assert outlook(shop)["verdict"] == "safe"


@pytest.mark.parametrize(
    ("place", "strategy", "verdict"),
    [
        ("templates", "uninstall", "blocked"),
        ("templates", "rollback", "safe"),
        ("crds", "rollback", "blocked"),
    ],
)
def test_a_remediation_that_would_delete_a_crd_is_not_safe(shop, charts, place, strategy, verdict):
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(WIDER)]}})
    shop.create()
    helm_release(shop, charts, upgrade={"remediation": {"retries": 3, "strategy": strategy}})

    entry = outlook(shop)

    assert entry["verdict"] == verdict
    assert "helm-deletes-crd" not in str(entry["commands"])


def test_no_keep_outlasts_a_forced_upgrade_that_flux_rolls_back(shop, charts):
    history = {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(WIDER)]}}
    by_flux(shop, charts, history, "--server-side=false")
    shop.create()
    shop.sh.crdsafe("protect", shop.name, "--yes")

    def verdict(**upgrade):
        helm_release(shop, charts, upgrade={"remediation": {"retries": 3}, **upgrade})
        return outlook(shop)["verdict"]

    verdicts = verdict(), verdict(force=True), verdict(force=True, serverSideApply="enabled")

    assert verdicts == ("safe", "blocked", "safe")


@pytest.mark.parametrize(("needed", "verdict"), [("v1", "safe"), ("v2", "blocked")])
def test_an_application_that_skips_its_crds_is_judged_by_what_it_needs(shop, charts, needed, verdict):
    charts.fill({"1.0.0": {"crds": [serving(shop, "v1")]}, "2.0.0": {"crds": [serving(shop, needed)]}})
    shop.sh.apply(serving(shop, "v1"))
    status = {"resources": [{"kind": "Deployment", "name": "shop"}], "operationState": {"phase": "Succeeded"}}
    by_argo(shop, source_of(charts, skipCrds=True), status=status)

    assert outlook(shop)["verdict"] == verdict
