"""Who still uses a version that goes."""

import pytest

from tests.support.builders import version
from tests.support.charts import write_chart
from tests.support.outlook import install, outlook, summary
from tests.support.routes import paste, serving, two_hops


def test_it_names_who_uses_a_version_that_goes_and_its_commands_arrive(shop, charts):
    install(shop, charts, two_hops(shop))
    charts.add()
    app = write_chart(shop.sh.home / "app", name="app", templates=[shop.widget()])
    shop.sh.helm("install", "app", app, "-n", shop.namespace)
    shop.sh.write("gitops/all.yaml", "# Ours.\napiVersion: v1\nkind: List\nitems: []", shop.widget("search"))
    shop.sh.kubectl("apply", "-f", "gitops")

    entry = outlook(shop, "--objects", "gitops")
    text = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop", "--objects", "gitops").out
    for command in entry["commands"]:
        paste(shop.sh, command)

    assert (summary(entry), entry["stops"]) == (
        ("blocked", "0.9.0", "2.9.0", "0.16.2"),
        ["0.16.2", "1.3.0", "2.9.0"],
    )
    (users,) = entry["users"]
    assert (users["releases"], users["writers"]) == (
        [f"{shop.namespace}/app"],
        {"kubectl-client-side-apply": 1},
    )
    assert users["files"] == [{"file": "gitops/all.yaml", "line": 6}]
    assert "3 stops; 1 manifest and 1 release must leave v1" in text
    assert "gitops/all.yaml:6" in text
    assert outlook(shop)["verdict"] == "current"


def test_a_deprecated_version_is_named_and_blocks_nothing(shop, charts):
    coming = shop.crd(versions=[version(deprecated=True), version("v2", storage=False)])
    install(shop, charts, {"1.0.0": {"crds": [shop.crd()]}, "1.1.0": {"crds": [coming]}})
    shop.create()

    entry = outlook(shop, "--source", f"shop={charts.url}")

    assert (entry["verdict"], [each["dropped"] for each in entry["users"]]) == ("safe", [False])


def test_a_manifest_that_a_current_release_has_left_behind_is_named(shop, charts):
    install(shop, charts, {"1.0.0": {"crds": [serving(shop, "v2")]}})
    charts.add()
    shop.sh.write("old/cart.json", shop.widget(version="v1"))
    shop.sh.write("new/cart.json", shop.widget(version="v2"))
    command = "outdated", "--release", f"{shop.namespace}/shop", "--fail-on=warn", "--objects"

    assert "old/cart.json:1" in shop.sh.crdsafe(*command, "old", expect=3).out
    assert "cart.json" not in shop.sh.crdsafe(*command, "new").out


def test_an_unread_manifest_is_named_beside_a_current_release(shop, charts):
    install(shop, charts, {"1.0.0": {"crds": [serving(shop, "v2")]}})
    charts.add()
    shop.sh.write(
        "m/cart.yaml", f"apiVersion: {shop.group}/v1\nkind: Widget\nspec:\n  {{{{- .Values.a }}}}\n  a: 1\n"
    )
    flags = "--release", f"{shop.namespace}/shop", "--fail-on=warn", "--objects", "m"

    assert "m/cart.yaml" in shop.sh.crdsafe("outdated", *flags, expect=3).out


def test_a_newer_crd_that_stays_drops_no_version(shop, charts):
    def bundle(number, *names):
        marks = {"annotations": {"gateway.networking.k8s.io/bundle-version": number}}
        return serving(shop, *names, metadata=marks)

    install(shop, charts, {"1.0.0": {"crds": [bundle("v0.8.0", "v1beta1")]}})
    charts.add()
    newer = shop.sh.write("crd.json", bundle("v1.3.0", "v1beta1", "v1"))
    shop.sh.kubectl("apply", "--server-side", "--force-conflicts", "-f", newer)
    shop.create()

    assert outlook(shop, "--fail-on=warn")["verdict"] == "current"


@pytest.mark.parametrize("is_served", [True, False])
def test_its_commands_leave_server_side_apply_working_when_a_version_goes(shop, charts, is_served):
    last = shop.crd(versions=[version("v1", storage=False, served=is_served), version("v2")])
    shop.sh.apply(serving(shop, "v1", "v2"))
    sync = "apply", "--server-side", "--field-manager=kustomize-controller", "-f"
    shop.sh.kubectl(*sync, shop.sh.write("cart.json", shop.widget(version="v2")))
    shop.sh.kubectl(
        "label", f"widgets.v1.{shop.group}", "cart", "-n", shop.namespace, "a=b", "--field-manager=keeper"
    )
    shop.sh.apply(last)
    install(shop, charts, {"1.0.0": {"crds": [last]}, "2.0.0": {"crds": [serving(shop, "v2")]}})
    charts.add()

    entry = outlook(shop)
    paste(shop.sh, *entry["commands"])
    shop.sh.kubectl(*sync, shop.sh.write("cart.json", shop.widget(version="v2", spec={"size": 2})))

    entries = shop.get(version="v2")["metadata"]["managedFields"]
    assert (entry["verdict"], {each["apiVersion"] for each in entries}) == ("blocked", {f"{shop.group}/v2"})
