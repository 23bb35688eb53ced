"""The steps that take a release of Flux or Argo CD to a newer chart."""

import re

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.charts import KEEP, config_map, own, when
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.deployers import (
    by_argo,
    by_flux,
    declare,
    deploy,
    follow_as_flux,
    helm_release,
    source_of,
)
from tests.support.outlook import outlook
from tests.support.plane import wait_for
from tests.support.routes import paste, serving
from tests.support.shop import SMALL, WIDE, WIDER


def test_a_helmrelease_gives_its_own_source_and_its_crds_are_applied_before_it_moves(shop, charts):
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": {"crds": [shop.crd(WIDER)]}})
    shop.create()
    shop.sh.kubectl("label", "crd", shop.name, "helm.toolkit.fluxcd.io/name=shop")

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])

    assert (entry["deployer"], entry["verdict"], entry["newest"]) == ("flux", "safe", "2.0.0")
    assert (
        f".spec.chart.spec.version of HelmRelease {shop.namespace}/shop to 2.0.0"
        in entry["steps"][1]["advice"]
    )
    assert shop.fields == {"size", "colour", "weight"}


def test_an_applications_route_migrates_with_apply(shop, charts):
    crds = serving(shop, "v1"), serving(shop, "v1", "v2"), serving(shop, "v2")
    charts.fill({f"{n}.0.0": {"crds": [each]} for n, each in enumerate(crds, 1)})
    sync = "apply", "--field-manager=argocd-controller", "-f"
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[0]))
    cart = shop.create()
    by_argo(shop, {"repoURL": charts.url, "chart": "shop", "targetRevision": "1.0.0"})

    first, apply, last = outlook(shop)["steps"]
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[1]))
    paste(shop.sh, apply["command"])
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[2]))

    assert ("to 2.0.0" in first["advice"], "to 3.0.0" in last["advice"]) == (True, True)
    assert shop.still_has(cart, "v2")


def test_an_applications_apply_is_printed_with_what_gives_the_same_crds(shop, charts):
    owner = {"annotations": {"owner": "{{ .Values.owner | default .Release.Name }}"}}
    history = {"1.0.0": ["v1", "v2"], "2.0.0": ["v2"]}
    charts.fill({n: {"templates": [serving(shop, *v, metadata=owner)]} for n, v in history.items()})
    shop.sh.apply(serving(shop, "v1"))
    cart = shop.create()
    shop.sh.apply(serving(shop, "v1", "v2"))

    by_argo(shop, source_of(charts, valuesObject={"replicas": 2}))
    (command,) = outlook(shop)["commands"]
    by_argo(shop, source_of(charts, valuesObject={"owner": "us"}))
    entry = outlook(shop)
    paste(shop.sh, entry["steps"][0]["advice"], FILE=shop.sh.write("values.yaml", "owner: us"))

    assert (command.endswith(f"--migrate --release shop -n {shop.namespace}"), entry["commands"]) == (
        True,
        [],
    )
    live = shop.sh.kubectl("get", "crd", shop.name, "-o", "json").json()
    assert (live["metadata"]["annotations"]["owner"], shop.still_has(cart, "v2")) == ("us", True)


def test_crds_that_flux_has_left_behind_are_brought_up_by_apply(shop, charts):
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "1.1.0": {"crds": [shop.crd(WIDER)]}})
    shop.sh.kubectl("label", "crd", shop.name, "helm.toolkit.fluxcd.io/name=shop")
    shop.helm("upgrade", "shop", "--repo", charts.url)

    (step,) = outlook(shop)["steps"]
    paste(shop.sh, step["command"])

    assert (outlook(shop)["verdict"], "weight" in shop.fields) == ("current", True)


def test_a_loss_that_a_sync_would_cause_goes_through_apply(shop, charts):
    charts.fill({"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(SMALL)]}})
    shop.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    by_argo(shop, source_of(charts), "https://kubernetes.default.svc:443")

    apply, pin = outlook(shop)["steps"]
    table = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
    done = paste(shop.sh, apply["command"])

    assert ("--allow field-removed" in apply["command"], "to 2.0.0" in pin["advice"]) == (True, True)
    assert (shop.fields, "restore" in done.out) == ({"size"}, True)
    assert table.splitlines()[3].split()[1:4] == ["1.0.0", "2.0.0", "-"]


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_crd_that_a_stop_exposes_is_kept_before_flux_drops_it(shop, charts, place):
    first = {"templates": [serving(shop, "v1")]}
    first.setdefault(place, []).append(shop.crd(kind="Gadget", metadata=KEEP if place == "templates" else {}))
    last = shop.crd(versions=[version(served=False, storage=False), version("v2")])
    between = [serving(shop, "v1", "v2"), shop.crd(kind="Gadget")]
    history = {"1.0.0": first, "2.0.0": {"templates": between}, "3.0.0": {"templates": [last]}}
    by_flux(shop, charts, history, "--server-side=false")
    shop.create()
    shop.sh.apply(shop.widget("spare", kind="Gadget"))

    follow_as_flux(shop, charts, outlook(shop)["steps"])

    assert not shop.sh.crd(f"gadgets.{shop.group}")["metadata"].get("deletionTimestamp")
    assert "spare" in shop.sh.kubectl("get", f"gadgets.{shop.group}", "-n", shop.namespace).out


def test_a_stop_that_only_a_converter_can_foretell_is_checked_before_flux_takes_it(shop, charts):
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        both = [version("v1", WIDE, storage=False), version("v2", obj(replicas=INTEGER, colour=STRING))]
        crds = (
            shop.crd(WIDE),
            shop.crd(versions=both, conversion=webhook.conversion),
            shop.crd(versions=[version("v2", obj(replicas=INTEGER))]),
        )
        history = {f"{n}.0.0": {"templates": [each]} for n, each in enumerate(crds, 1)}
        by_flux(shop, charts, history, "--server-side=false")
        shop.create(spec={"size": 7, "colour": "red"})
        entry = outlook(shop)

        with pytest.raises(AssertionError, match=r"(?s)exited 3.*field-removed"):
            follow_as_flux(shop, charts, entry["steps"])

        assert "once a converter" in entry["unchecked"][-1]["reason"]
        assert shop.get(version="v2")["spec"] == {"replicas": 7, "colour": "red"}


def test_flux_gets_an_apply_for_a_new_crd_and_none_for_that_of_another_release(shop, charts):
    charts.fill({"1.0.0": {"templates": [shop.crd(WIDER)]}}, name="shop-crd")
    shop.sh.helm("install", "shop-crd", "shop-crd", "--repo", charts.url, "-n", shop.namespace)
    history = {
        "1.0.0": {"crds": [shop.crd(SMALL)]},
        "2.0.0": {"crds": [shop.crd(WIDE), shop.crd(kind="Gadget")]},
    }
    by_flux(shop, charts, history, "--skip-crds")

    paste(shop.sh, *outlook(shop)["commands"])

    assert ("weight" in shop.fields, bool(shop.sh.crd(f"gadgets.{shop.group}"))) == (True, True)


def test_a_deployer_that_undoes_drift_is_paused_for_an_apply(shop, charts):
    by_flux(
        shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(SMALL)]}}
    )
    shop.create(spec={"colour": "red"})
    helm_release(shop, charts, driftDetection={"mode": "enabled"})
    pause, apply, pin = outlook(shop)["steps"]
    assert (pause["advice"].split()[0], bool(apply["command"]), "resume it" in pin["advice"]) == (
        "Suspend",
        True,
        True,
    )
    shop.sh.kubectl("delete", "helmrelease", "shop", "-n", shop.namespace)
    spec = {"source": source_of(charts), "destination": {"name": "in-cluster", "namespace": shop.namespace}}
    declare(shop, "Application", spec | {"syncPolicy": {"automated": {"selfHeal": True}}})

    assert outlook(shop)["steps"][0]["advice"].startswith("Switch off the automated sync")


def test_a_route_is_not_followed_behind_the_back_of_flux(shop, charts):
    labels = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": shop.namespace}
    history = {"1.0.0": ["v1"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2"]}
    marked = config_map(labels=labels)
    charts.fill({n: {"crds": [serving(shop, *names)], "templates": [marked]} for n, names in history.items()})
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0")
    shop.create()
    charts.add()
    assert "is not on this cluster" in outlook(shop)["unchecked"][-1]["reason"]
    helm_release(shop, charts)

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3)
    assert ("Suspend HelmRelease" in halted.err, len(shop.live["spec"]["versions"])) == (True, 1)
    helm_release(shop, charts, suspend=True)
    shop.guarded("upgrade", "local/shop", "--follow-route")

    assert shop.live["status"]["storedVersions"] == ["v2"]


def test_a_migration_is_not_run_behind_the_back_of_flux(shop, charts):
    labels = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": shop.namespace}
    history = {"1.0.0": ["v2", "v1"], "2.0.0": ["v2"]}
    marked = config_map(labels=labels)
    by_flux(shop, charts, {n: {"templates": [serving(shop, *names), marked]} for n, names in history.items()})
    charts.add()
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", "--migrate", expect=3)

    assert ("Suspend HelmRelease" in halted.err, shop.live["status"]["storedVersions"]) == (True, ["v1"])


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_rewrite_of_the_policy_is_run_before_flux_upgrades(shop, charts, place):
    renamed = shop.crd(obj(size=INTEGER, color=STRING))
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(WIDE)]}, "2.0.0": {place: [renamed]}})
    shop.create(spec={"size": 1, "colour": "red"})
    rewrite = {"crd": shop.name, "jq": ".spec.color = .spec.colour | del(.spec.colour)"}

    entry = outlook(shop, "--policy", shop.sh.write("policy.json", {"rewrites": [rewrite]}))
    follow_as_flux(shop, charts, entry["steps"])

    assert (entry["verdict"], entry["safeUpTo"]) == ("blocked", "1.0.0")
    assert shop.get()["spec"] == {"size": 1, "color": "red"}


def test_a_converter_is_tried_before_flux_stores_through_it(shop, charts):
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        versions = [version("v1", WIDE, storage=False), version("v2", obj(replicas=INTEGER))]
        lossy = shop.crd(versions=versions, conversion=webhook.conversion)
        by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [lossy]}})
        cart = shop.create(spec={"size": 1, "colour": "red"})

        entry = outlook(shop)
        with pytest.raises(AssertionError, match="conversion-loses-values"):
            follow_as_flux(shop, charts, entry["steps"])

        assert (entry["verdict"], shop.still_has(cart)) == ("blocked", True)
        table = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
        assert "only crdsafe can try the converter" in table


def test_flux_is_not_sent_to_a_version_that_deletes_what_the_target_keeps(shop, charts):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    history = {"1.0.0": ["v1"], "1.5.0": ["v1", "v2"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2"]}
    content = {n: {"crds": [serving(shop, *names)], "templates": [secret]} for n, names in history.items()}
    content["2.0.0"]["templates"] = [when(".Values.renamed", secret)]
    by_flux(shop, charts, content)
    shop.create()

    entry = outlook(shop)

    assert (entry["stops"], entry["safeUpTo"]) == (["1.5.0", "3.0.0"], "1.5.0")


@pytest.mark.parametrize("policy", ["Skip", "CreateReplace"])
def test_a_version_stays_until_flux_has_moved_its_own_objects(shop, charts, policy):
    def content(*names):
        return {"crds": [serving(shop, *names)], "templates": [own(shop.widget("own", version=names[0]))]}

    by_flux(shop, charts, {"1.0.0": content("v1", "v2"), "2.0.0": content("v2")})
    helm_release(shop, charts, upgrade={"crds": policy})

    entry = outlook(shop)
    follow_as_flux(shop, charts, entry["steps"])

    assert (entry["verdict"], "to Skip" in entry["steps"][0]["advice"]) == (
        "blocked",
        policy == "CreateReplace",
    )
    assert outlook(shop)["verdict"] == "current"


def test_the_move_of_an_application_asks_for_its_values(shop, charts):
    old, new = shop.crd(), crd(f"new.{shop.group}")
    charts.fill({n: {"templates": [when(".Values.crds", c)]} for n, c in (("1.0.0", old), ("2.0.0", new))})
    shop.sh.apply(old)
    shop.create()
    by_argo(shop, source_of(charts, valuesObject={"crds": True}))

    (move,) = (command for command in outlook(shop)["commands"] if " move " in command)
    paste(shop.sh, move, FILE=shop.sh.write("values.json", {"crds": True}))

    assert move.startswith("kubectl ")
    assert "cart" in shop.sh.kubectl("get", new["metadata"]["name"], "-n", shop.namespace).out


def test_the_apply_for_an_application_gets_past_the_charts_own_objects(shop, charts):
    def gadgets(*names):
        return crd(shop.group, kind="Gadget", versions=[version(n, storage=n == names[-1]) for n in names])

    old = shop.widget("own", {"size": 1, "colour": "red"})
    charts.fill(
        {
            "1.0.0": {"crds": [shop.crd(WIDE), gadgets("v2", "v1")], "templates": [old]},
            "2.0.0": {
                "crds": [shop.crd(SMALL), gadgets("v2")],
                "templates": [shop.widget("own", {"size": 1})],
            },
        }
    )
    shop.sh.apply(shop.crd(WIDE), gadgets("v2", "v1"))
    shop.sh.apply(widget(shop.group, kind="Gadget", namespace=shop.namespace))
    shop.sh.kubectl("apply", "--field-manager=argocd-controller", "-f", shop.sh.write("own.json", old))
    by_argo(shop, source_of(charts))

    paste(shop.sh, *(command for command in outlook(shop)["commands"] if " apply " in command))

    assert shop.sh.crd(f"gadgets.{shop.group}")["status"]["storedVersions"] == ["v2"]


def test_flux_does_not_roll_back_over_a_rewrite(shop, charts):
    renamed = shop.crd(obj(size=INTEGER, color=STRING))
    by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [renamed]}})
    helm_release(shop, charts, upgrade={"remediation": {"retries": 3}})
    shop.create(spec={"size": 1, "colour": "red"})
    rewrite = {"crd": shop.name, "jq": ".spec.color = .spec.colour | del(.spec.colour)"}

    off, applying, _, on = outlook(shop, "--policy", shop.sh.write("p.json", {"rewrites": [rewrite]}))[
        "steps"
    ]

    assert off["advice"].startswith("Take out .spec.upgrade.remediation")
    assert " apply " in applying["command"]
    assert on["advice"].startswith("Put back .spec.upgrade.remediation")


@pytest.mark.parametrize("deployer", ["flux", "argo"])
def test_a_controller_is_stopped_for_a_rewrite(shop, charts, deployer):
    renamed = shop.crd(obj(size=INTEGER, color=STRING))
    deploy(
        shop, charts, deployer, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [renamed]}}
    )
    shop.create(spec={"size": 1, "colour": "red"})
    shop.sh.kubectl("annotate", shop.name, "cart", "-n", shop.namespace, "seen=yes", "--field-manager=keeper")
    rewrite = {"crd": shop.name, "jq": ".spec.color = .spec.colour | del(.spec.colour)"}

    policy = shop.sh.write("policy.json", {"rewrites": [rewrite]})
    stop, applying, _, start = outlook(shop, "--policy", policy)["steps"]
    paste(shop.sh, applying["command"])

    assert re.fullmatch("Stop the controller.* keeper.", stop["advice"])
    assert (start["advice"].split()[0], shop.get()["spec"]) == ("Start", {"size": 1, "color": "red"})


@pytest.mark.parametrize("policy", ["Create", "CreateReplace"])
def test_each_stop_starts_from_the_objects_of_the_stop_before(shop, charts, policy):
    served = {"1.0.0": ["v1"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2", "v3"], "4.0.0": ["v3"]}
    used = {"1.0.0": "v1", "2.0.0": "v2", "3.0.0": "v2", "4.0.0": "v3"}
    history = {
        n: {"crds": [serving(shop, *names)], "templates": [own(shop.widget("own", version=used[n]))]}
        for n, names in served.items()
    }
    by_flux(shop, charts, history, "--server-side=false")
    helm_release(shop, charts, upgrade={"crds": policy})
    cart = shop.create()

    for step in outlook(shop)["steps"]:
        if found := re.search(r"upgrade\.crds .* to (\w+)", step["advice"]):
            policy = found[1]
        elif (found := re.search(r" to (\d\S+), and", step["advice"])) and policy == "CreateReplace":
            shop.sh.apply(*history[found[1]]["crds"])
            wait_for(
                lambda at=used[found[1]]: shop.sh.plane.request("GET", shop.path("cart", at)).status == 200,
                "it",
            )
        follow_as_flux(shop, charts, [step])

    assert (outlook(shop)["verdict"], shop.still_has(cart, "v3")) == ("current", True)


def test_a_version_is_served_before_helm_builds_the_charts_own_objects(shop, charts):
    def content(*names):
        mine = when(".Values.own", own(shop.widget("own", version=names[-1])))
        return {"templates": [serving(shop, *names), mine]}

    by_flux(shop, charts, {"1.0.0": content("v1"), "2.0.0": content("v1", "v2")}, "--server-side=false")
    shop.create()
    shop.helm("upgrade", "shop", "--repo", charts.url, "--version", "1.0.0", "--set=own=true")
    helm_release(shop, charts, values={"own": True})

    follow_as_flux(shop, charts, outlook(shop)["steps"])

    assert outlook(shop)["verdict"] == "current"


def test_the_copies_of_a_move_outlast_the_rollback_of_flux(shop, charts):
    new = crd(f"new.{shop.group}")
    by_flux(
        shop, charts, {"1.0.0": {"crds": [shop.crd()]}, "2.0.0": {"templates": [new]}}, "--server-side=false"
    )
    helm_release(shop, charts, upgrade={"remediation": {"retries": 3}})
    shop.create()

    follow_as_flux(shop, charts, outlook(shop)["steps"])
    shop.helm("rollback", "1")

    assert not shop.sh.crd(new["metadata"]["name"])["metadata"].get("deletionTimestamp")
    assert "cart" in shop.sh.kubectl("get", new["metadata"]["name"], "-n", shop.namespace).out


def test_the_record_from_before_an_application_does_not_block_its_apply(shop, charts):
    def content(*names):
        return {"crds": [serving(shop, *names)], "templates": [own(shop.widget("own", version=names[-1]))]}

    charts.fill({"1.0.0": content("v1"), "2.0.0": content("v1", "v2"), "3.0.0": content("v2")})
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0", "--server-side=false")
    cart = shop.create()
    shop.sh.apply(serving(shop, "v1", "v2"))
    by_argo(shop, source_of(charts, "2.0.0"))

    paste(shop.sh, *(command for command in outlook(shop)["commands"] if " apply " in command))

    assert (shop.live["status"]["storedVersions"], shop.still_has(cart, "v2")) == (["v2"], True)


def test_a_later_stop_fixes_the_entries_that_an_earlier_stops_controller_left(shop, charts):
    served = ["v1"], ["v1", "v2"], ["v2", "v3"], ["v3"]
    deploy(
        shop,
        charts,
        "flux",
        {f"{n}.0.0": {"templates": [serving(shop, *v)]} for n, v in enumerate(served, 1)},
    )
    shop.create()

    for step in outlook(shop)["steps"]:
        follow_as_flux(shop, charts, [step])
        if "to 3.0.0" in step["advice"]:
            shop.sh.kubectl("label", f"widgets.v2.{shop.group}", "cart", "-n", shop.namespace, "seen=yes")

    entries = shop.get(version="v3")["metadata"]["managedFields"]
    assert {each["apiVersion"] for each in entries} == {f"{shop.group}/v3"}
