"""Releases that Helm can no longer work on, and the commands that crdsafe prints for them."""

import shutil

import pytest

from tests.support.builders import version
from tests.support.charts import hook, own
from tests.support.plane import CRDS
from tests.support.releases import edit_record, follow, serving, wait_unserved
from tests.support.shop import on_both_helms
from tests.support.stored import Objects, two_versions


def on_old_version(shop, *more):
    """A release with a Widget at v1beta1, and a chart that has it at v1."""
    shop.sh.apply(serving(shop, v1beta1=True))
    Objects(shop.sh.plane, shop.group, shop.namespace).apply("other")
    shop.helm("install", shop.chart(templates=[own(shop.widget(version="v1beta1")), *more]))
    return shop.chart(templates=[own(shop.widget(spec={"size": 2}))])


def retire(shop, *, remove=False):
    shop.sh.apply(shop.crd(versions=[version()]) if remove else serving(shop, v1beta1=False))
    wait_unserved(shop, "v1beta1")


@on_both_helms
def test_an_upgrade_names_the_repair_which_lets_plain_helm_through(helm_shop):
    shop = helm_shop
    newer, cart = on_old_version(shop), shop.get()
    retire(shop, remove=True)

    refused = shop.guarded("upgrade", newer, expect=1).err
    assert f"Widget objects as {shop.group}/v1beta1" in refused
    follow(shop.sh, refused, "repair")

    shop.helm("upgrade", newer)
    assert shop.still_has(cart)
    assert shop.get()["spec"] == {"size": 2}


def test_an_uninstall_blocks_before_helm_and_the_repair_can_be_undone(shop):
    on_old_version(shop, hook(own(shop.widget("farewell", version="v1beta1")), "post-delete"))
    retire(shop)
    before = shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out

    blocked = shop.guarded("uninstall", expect=3).err
    assert "release-wedged" in blocked
    assert shop.helm("status", "-o", "json").json()["info"]["status"] == "deployed"
    follow(shop.sh, follow(shop.sh, blocked, "repair").out, "restore")
    assert shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out == before

    follow(shop.sh, blocked, "repair")
    shop.guarded("uninstall")
    assert shop.get() is None


def test_a_release_that_a_plain_uninstall_left_uninstalling_can_be_kept(helm_shop):
    shop = helm_shop
    newer, cart = on_old_version(shop), shop.get()
    retire(shop)
    # Until its cache of discovery runs out, Helm takes the version to be served.
    shutil.rmtree(shop.sh.home / ".kube" / "cache")
    shop.helm("uninstall", expect=1)

    shop.guarded("repair", "--mark-failed", "--yes")

    shop.helm("upgrade", newer)
    assert shop.still_has(cart)


def test_a_kind_that_is_gone_is_dropped_but_not_one_that_serves_no_version(shop):
    on_old_version(shop)
    repair = ("repair", "shop", "-n", shop.namespace, "--yes", "-o", "json")
    shop.sh.apply(shop.crd(versions=[version("v1beta1", served=False, storage=False), version(served=False)]))
    wait_unserved(shop, "v1")

    blocked = shop.sh.crdsafe(*repair, expect=3).findings("block")["release-wedged"]
    follow(shop.sh, blocked["remedy"], "patch")
    shop.sh.plane.api("DELETE", f"{CRDS}/{shop.name}")
    shop.wait_deleted()
    wait_unserved(shop, "v1")

    assert "dropped" in shop.sh.crdsafe(*repair).findings()["release-wedged"]["message"]
    assert shop.sh.crdsafe(*repair).json()["verdict"] == "unchanged"
    shop.helm("uninstall")


def test_a_built_in_kind_follows_kubernetes_to_its_new_group(shop):
    backend = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
    ingress = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": "web"},
        "spec": backend,
    }
    shop.helm("install", shop.chart(templates=[{"apiVersion": "v1", "kind": "List", "items": [ingress]}]))
    edit_record(
        shop,
        1,
        lambda r: r.update(manifest=r["manifest"].replace("networking.k8s.io/v1", "extensions/v1beta1")),
    )

    follow(shop.sh, shop.guarded("uninstall", expect=3).err, "repair")
    shop.helm("uninstall")

    assert shop.sh.kubectl("get", "ingress", "-n", shop.namespace, "-o", "name").out == ""


def test_a_rollback_names_the_revision_to_repair(shop):
    shop.helm("upgrade", on_old_version(shop))
    retire(shop)

    follow(shop.sh, shop.guarded("rollback", expect=3).err, "repair")
    shop.guarded("rollback")

    assert shop.get()["spec"] == {"size": 1}


def test_a_pending_revision_is_marked_failed_only_on_request(shop):
    chart = shop.chart()
    shop.helm("install", chart)
    edit_record(shop, 1, lambda record: record["info"].update(status="pending-install"))

    unasked = shop.sh.crdsafe("repair", "shop", "-n", shop.namespace, "--yes", "-o", "json", expect=3)
    assert list(unasked.findings("block")) == ["release-unfinished"]
    follow(shop.sh, shop.guarded("upgrade", chart, expect=1).err, "repair")

    shop.helm("upgrade", chart)


def test_the_repair_that_another_releases_block_offers_gets_past_it(shop):
    newer = on_old_version(shop)
    retiring = serving(shop, v1beta1=False)

    blocked = shop.crdsafe("apply", retiring, expect=3).findings("block")["release-uses-version"]
    follow(shop.sh, blocked["remedy"], "repair")

    shop.crdsafe("apply", retiring)
    shop.helm("upgrade", newer)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["nobody"], "there is no release"), (["shop", "--away-from", "v1"], "is not GROUP/VERSION")],
)
def test_bad_arguments_get_one_error(sh, arguments, said):
    assert said in sh.crdsafe("repair", *arguments, expect=1).err


def test_migrate_takes_a_release_or_every_crd(shop, widgets, gadgets):
    def both(storage):
        return [two_versions(shop.group, storage, kind=kind) for kind in ("Widget", "Gadget")]

    shop.helm("install", shop.chart(crds=both("v1")[:1]))
    shop.sh.apply(*both("v1"))
    for objects in widgets, gadgets:
        objects.apply("one")
    shop.sh.apply(*both("v2"))

    shop.sh.crdsafe("migrate", "--release", "shop", "-n", shop.namespace, "--yes")
    assert (widgets.stored_versions(), gadgets.stored_versions()) == ({"v2": 1}, {"v1": 1})
    others = [
        f"--exclude={name.partition('/')[2]}"
        for name in shop.sh.kubectl("get", "crd", "-o", "name").out.split()
        if shop.group not in name
    ]
    shop.sh.crdsafe("migrate", "--all", *others, "--yes")
    assert gadgets.stored_versions() == {"v2": 1}
