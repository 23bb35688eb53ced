import pytest

from tests.support.charts import config_map, hook, when
from tests.support.shop import SMALL, WIDE


def moved_to_crds(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    return "upgrade", shop.chart(crds=[shop.crd()])


def made_a_hook(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    return "upgrade", shop.chart(templates=[hook(shop.crd(), "pre-install")])


def flag_turned_off(shop):
    chart = shop.chart(templates=[when(".Values.crds", shop.crd())], values={"crds": True})
    shop.helm("install", chart)
    return "upgrade", chart, "--set", "crds=false"


def lookup_guard(shop):
    absent = f'not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "{shop.name}")'
    chart = shop.chart(templates=[when(absent, shop.crd())])
    shop.helm("install", chart)
    return "upgrade", chart


def rollback(shop):
    shop.helm("install", shop.chart())
    shop.helm("upgrade", shop.chart(templates=[shop.crd()]))
    return "rollback", "1"


def automatic_rollback(shop):
    shop.helm("install", shop.chart())
    owner = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": shop.namespace}
    shop.sh.apply(
        shop.crd(metadata={"annotations": owner, "labels": {"app.kubernetes.io/managed-by": "Helm"}})
    )
    return "upgrade", shop.chart(templates=[shop.crd(), config_map("Not_A_Name")]), "--atomic"


WAYS = [moved_to_crds, made_a_hook, flag_turned_off, lookup_guard, rollback, automatic_rollback]


@pytest.mark.parametrize("way", WAYS)
def test_a_crd_that_leaves_the_release_keeps_its_objects(helm_shop, way):
    command = way(helm_shop)
    cart = helm_shop.create()

    done = helm_shop.guarded(*command, expect=1 if way is automatic_rollback else 0)

    assert helm_shop.still_has(cart)
    assert "tell Helm to keep" in done.err
    assert helm_shop.revision() > 1
    helm_shop.helm("upgrade", helm_shop.chart(templates=[helm_shop.crd(WIDE)]))
    assert helm_shop.fields == {"size", "colour"}
    helm_shop.helm("rollback")
    assert helm_shop.still_has(cart)


@pytest.mark.parametrize("way", WAYS)
def test_plain_helm_deletes_it(helm_shop, way):
    helm_shop.helm(*way(helm_shop), expect=1 if way is automatic_rollback else 0)

    helm_shop.wait_deleted()


def test_only_the_waiver_lets_it_go_and_the_backup_brings_it_back(helm_shop):
    shop = helm_shop
    command = flag_turned_off(shop)
    shop.create(spec={"size": 7})
    shop.sh.kubectl("annotate", "crd", shop.name, "helm.sh/resource-policy=keep")

    done = shop.guarded(*command, "--allow", f"helm-deletes-crd:{shop.name}")
    shop.wait_deleted()

    undo = done.err.rpartition("To undo: helm crdsafe ")[2].split()
    shop.sh.helm_crdsafe(*undo, "--yes")
    assert shop.get()["spec"] == {"size": 7}


def test_an_atomic_first_install_that_adopts_objects_blocks(helm_shop):
    shop = helm_shop
    shop.sh.apply(shop.crd())
    cart = shop.create()
    chart = shop.chart(templates=[shop.crd(), config_map("Not_A_Name")])

    assert "helm-deletes-crd" in shop.guarded("install", chart, "--atomic", expect=3).err
    shop.helm("install", shop.chart())
    assert "--force wipes" in shop.guarded("upgrade", chart, "--atomic", "--force", expect=3).err

    assert shop.still_has(cart)


def test_cleanup_on_fail_spares_a_new_crd(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart())

    shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(), config_map("Not_A_Name")]), "--cleanup-on-fail", expect=1
    )

    assert "deletionTimestamp" not in shop.live["metadata"]


def test_evidence_decides_a_rollback(helm_shop):
    shop = helm_shop
    for verb, schema, number in ("install", SMALL, "1.0.0"), ("upgrade", WIDE, "2.0.0"):
        marker = {"labels": {"app.kubernetes.io/version": number}}
        parts = {"templates": [shop.crd(schema, metadata=marker)], "crds": [shop.crd(schema, kind="Gadget")]}
        shop.guarded(verb, shop.chart(**parts))
    gadgets = shop.sh.crd(f"gadgets.{shop.group}")
    shop.create(spec={"colour": "red"})

    assert "field-removed" in shop.guarded("rollback", expect=3).err
    shop.sh.plane.api("DELETE", shop.path("cart"))
    shop.guarded("rollback")

    assert (shop.fields, shop.revision()) == ({"size"}, 3)
    assert shop.sh.crd(f"gadgets.{shop.group}") == gadgets


def test_a_rollback_takes_a_kept_crd_back(helm_shop):
    shop = helm_shop
    shop.guarded(*flag_turned_off(shop))
    cart = shop.create()

    shop.guarded("rollback", "1")

    assert shop.name in shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out
    assert shop.still_has(cart)
