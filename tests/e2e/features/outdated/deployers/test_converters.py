"""A chart that brings its own converter, where Flux or Argo CD deploys it."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import own, when
from tests.support.conversion import ConversionWebhook, behind_service, renaming, service
from tests.support.deployers import by_flux, declare, deploy, follow_as_flux, helm_release, source_of
from tests.support.outlook import outlook
from tests.support.plane import wait_for
from tests.support.routes import paste
from tests.support.shop import SMALL, WIDE, WIDER

RENAMING = renaming({"v1": "size", "v2": "replicas"})


def converting(shop, namespace="", storage="v2"):
    """Its v2 has no place for `colour`."""
    versions = (
        version("v1", WIDE, storage=storage == "v1"),
        version("v2", obj(replicas=INTEGER), storage=storage == "v2"),
    )
    return shop.crd(versions=list(versions), conversion=behind_service(namespace or shop.namespace))


def with_its_own_converter(shop, charts, place, old=None):
    new = {"templates": [service()]}
    new.setdefault(place, []).append(converting(shop))
    history = {"1.0.0": {place: [old or shop.crd(WIDE)]}, "2.0.0": new}
    by_flux(shop, charts, history, "--server-side=false", "--take-ownership")
    return shop.create(spec={"size": 1, "colour": "red"})


def point_at(shop, webhook):
    """No pod runs here, so this stands in for the Service's."""
    patch = json.dumps([{"op": "add", "path": "/spec/conversion", "value": webhook.conversion}])
    shop.sh.kubectl("patch", "crd", shop.name, "--type=json", "--field-manager=operator", "-p", patch)

    def converts():
        reply = shop.sh.plane.request("GET", shop.path("cart", "v2"))
        return reply.status == 200 and b'"replicas"' in reply.data

    wait_for(converts, "the converter")


def with_an_alpha(shop):
    return shop.crd(versions=[version("v1alpha1", storage=False), version("v1", WIDE)])


@pytest.mark.parametrize("retires", [False, True])
def test_the_apply_waits_for_a_converter_that_flux_brings(shop, charts, retires):
    cart = with_its_own_converter(shop, charts, "crds", with_an_alpha(shop) if retires else None)

    move, applying = outlook(shop)["steps"]
    with pytest.raises(AssertionError, match=r"(?s)exited 3.*conversion-webhook-missing"):
        follow_as_flux(shop, charts, [move, applying])

    assert "until its webhook runs" in move["advice"]
    assert (shop.live["status"]["storedVersions"], shop.still_has(cart)) == (["v1"], True)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_converter_that_cannot_be_tried_first_gets_a_backup_and_checks(shop, charts, is_written):
    with_its_own_converter(shop, charts, "templates")

    *steps, so_far, to_come = outlook(shop)["steps"]
    follow_as_flux(shop, charts, steps)
    with ConversionWebhook(RENAMING) as webhook:
        point_at(shop, webhook)
        if is_written:
            shop.sh.kubectl("annotate", shop.name, "cart", "-n", shop.namespace, "reconciled=yes")
        rule = "value-lost" if is_written else "conversion-loses-values"
        with pytest.raises(AssertionError, match=rf"(?s)exited 3.*{rule}.*\.spec\.colour"):
            follow_as_flux(shop, charts, [so_far, to_come])

    assert [step["command"].split()[2:4] for step in steps] == [["backup", shop.name], []]


def test_a_stored_version_is_migrated_away_before_the_converter_comes(shop, charts):
    shop.sh.apply(shop.crd(versions=[version("v1alpha1")]))
    shop.create("early", version="v1alpha1")
    shop.sh.apply(with_an_alpha(shop))
    with_its_own_converter(shop, charts, "templates", with_an_alpha(shop))

    migrate, backup, deploying, *_ = outlook(shop)["steps"]
    follow_as_flux(shop, charts, [migrate, backup])
    listed = shop.sh.kubectl("get", shop.name, "-n", shop.namespace).out
    follow_as_flux(shop, charts, [deploying])

    assert ("early" in listed, shop.live["status"]["storedVersions"]) == (True, ["v1", "v2"])


def test_a_rewrite_that_must_precede_the_converter_has_no_route(shop, charts):
    with_its_own_converter(shop, charts, "templates", shop.crd(obj(size=INTEGER, colour=STRING, hue=STRING)))
    shop.create("old", {"hue": "red"})
    rewrite = {"crd": shop.name, "jq": ".spec.colour = .spec.hue | del(.spec.hue)"}

    entry = outlook(shop, "--policy", shop.sh.write("policy.json", {"rewrites": [rewrite]}))

    (found,) = (
        f for f in entry["findings"] if (f["rule"], f["severity"]) == ("conversion-webhook-missing", "block")
    )
    assert (entry["verdict"], entry["steps"], "helm crdsafe upgrade" in found["remedy"]) == (
        "blocked",
        [],
        True,
    )


@pytest.mark.parametrize("deployer", ["flux", "argo"])
@pytest.mark.parametrize("storage", ["v1", "v2"])
def test_a_converter_that_nobody_brings_blocks(shop, charts, deployer, storage):
    new = {"templates": [service(), converting(shop, "kube-system", storage)]}
    deploy(shop, charts, deployer, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": new})
    shop.create()

    entry = outlook(shop)

    assert (entry["verdict"], entry["steps"]) == ("blocked", [])
    assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == [
        "conversion-webhook-missing"
    ]


@pytest.mark.parametrize("deployer", ["flux", "argo"])
@pytest.mark.parametrize("place", ["templates", "crds"])
def test_replacing_a_crd_whole_would_wipe_a_controllers_converter(shop, charts, deployer, place):
    def both(spec):
        later = version("v2", obj(replicas=INTEGER, colour=STRING), storage=False)
        return {place: [shop.crd(versions=[version("v1", spec), later])]}

    deploy(shop, charts, deployer, {"1.0.0": both(WIDE), "2.0.0": both(WIDER)})
    shop.create(spec={"size": 7})
    with ConversionWebhook(RENAMING) as webhook:
        point_at(shop, webhook)
        merging = outlook(shop)["verdict"]
        if deployer == "flux":
            helm_release(
                shop, charts, upgrade={"crds": "CreateReplace"} if place == "crds" else {"force": True}
            )
        else:
            spec = {"source": source_of(charts), "syncPolicy": {"syncOptions": ["Replace=true"]}}
            declare(
                shop,
                "Application",
                spec | {"destination": {"name": "in-cluster", "namespace": shop.namespace}},
            )

        entry = outlook(shop)

    assert (merging, entry["verdict"]) == ("safe", "blocked")
    assert "conversion-disabled" in [found["rule"] for found in entry["findings"]]


def test_harm_that_no_step_could_ask_about_takes_a_waiver_first(shop, charts):
    with_its_own_converter(shop, charts, "templates", shop.crd(WIDER))
    shop.create("heavy", {"weight": 9})
    waiver = "--allow", f"field-removed:{shop.name}"

    report = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out

    assert (outlook(shop)["steps"], " ".join(waiver) in report) == ([], True)
    assert "to 2.0.0" in outlook(shop, *waiver)["steps"][1]["advice"]


@pytest.mark.parametrize(
    ("place", "spec", "has_route"),
    [("crds", {"size": 1}, True), ("crds", {"colour": "red"}, False), ("templates", {"size": 1}, False)],
)
def test_flux_is_not_sent_to_fail_on_the_charts_own_object(shop, charts, place, spec, has_route):
    new = {"templates": [service(), when(".Values.own", own(shop.widget("own", spec)))]}
    new.setdefault(place, []).append(converting(shop))
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(SMALL)]}, "2.0.0": new}, "--server-side=false")
    helm_release(shop, charts, values={"own": True})
    shop.create()

    assert bool(outlook(shop)["steps"]) == has_route


def test_there_is_no_route_where_the_saved_version_could_not_be_compared(shop, charts):
    old = shop.crd(versions=[version("v1"), version("v2", storage=False)])
    versions = [version("v1", storage=False, served=False), version("v2")]
    new = shop.crd(versions=versions, conversion=behind_service(shop.namespace))
    deploy(shop, charts, "argo", {"1.0.0": {"templates": [old]}, "2.0.0": {"templates": [service(), new]}})
    shop.create()

    entry = outlook(shop)

    assert (entry["verdict"], entry["steps"]) == ("blocked", [])


def test_a_static_webhook_is_pointed_at_the_release_unless_flux_writes_it(shop, charts):
    new = {"templates": [service()], "crds": [converting(shop, "kube-system")]}
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": new})
    shop.create()

    _, applying = outlook(shop)["steps"]
    with pytest.raises(AssertionError, match=f"Service {shop.namespace}/converter does not exist"):
        paste(shop.sh, applying["command"])
    helm_release(shop, charts, upgrade={"crds": "CreateReplace"})

    assert outlook(shop)["steps"] == []
