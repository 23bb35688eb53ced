import re

import pytest

from tests.support.binaries import HELM_VERSIONS
from tests.support.charts import config_map, hook, when
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, Shop, on_both_helms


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
@on_both_helms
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
@on_both_helms
def test_plain_helm_deletes_it(helm_shop, way):
    helm_shop.helm(*way(helm_shop), expect=1 if way is automatic_rollback else 0)

    helm_shop.wait_deleted()


@on_both_helms
def test_only_the_waiver_lets_it_go_and_the_backup_brings_it_back(helm_shop):
    shop = helm_shop
    command = flag_turned_off(shop)
    shop.create(spec={"size": 7})
    shop.sh.kubectl("annotate", "crd", shop.name, "helm.sh/resource-policy=keep")

    done = shop.guarded(*command, "--allow", f"helm-deletes-crd:{shop.name}")
    shop.wait_deleted()

    undo = done.err.rpartition("To undo: helm crdsafe ")[2].splitlines()[0].split()
    shop.sh.helm_crdsafe(*undo, "--yes")
    assert shop.get()["spec"] == {"size": 7}


@on_both_helms
def test_an_atomic_run_that_adopts_a_crd_and_fails_leaves_it(helm_shop):
    shop = helm_shop
    shop.sh.apply(shop.crd())
    cart = shop.create()
    chart = shop.chart(templates=[shop.crd(), hook(config_map("Not_A_Name"), "post-install,post-upgrade")])
    force = (
        ["--force"] if shop.sh.helm_version.startswith("3") else ["--force-replace", "--server-side=false"]
    )

    assert "has been uninstalled" in shop.guarded("install", chart, "--atomic", expect=1).err
    assert shop.still_has(cart)
    shop.helm("install", shop.chart())
    assert "has been rolled back" in shop.guarded("upgrade", chart, "--atomic", *force, expect=1).err
    assert shop.still_has(cart)


def test_beside_the_users_post_renderer_such_a_run_blocks(plane, tmp_path, group, namespace):
    shop = Shop(Shell(plane, tmp_path, "3.19"), group, namespace)
    shop.sh.apply(shop.crd())
    cart = shop.create()
    chart, flags = (
        shop.chart(templates=[shop.crd(), config_map("Not_A_Name")]),
        ("--atomic", "--post-renderer=cat"),
    )

    assert "helm-deletes-crd" in shop.guarded("install", chart, *flags, expect=3).err
    shop.helm("install", shop.chart())
    assert "--force wipes" in shop.guarded("upgrade", chart, *flags, "--force", expect=3).err

    assert shop.still_has(cart)


@on_both_helms
def test_an_atomic_install_that_works_stores_the_chart_as_it_is(helm_shop):
    shop = helm_shop
    shop.guarded("install", shop.chart(templates=[shop.crd()]), "--atomic")

    stored = shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out
    assert (shop.name in stored, "resource-policy" in stored, "crdsafe" in stored) == (True, False, False)


def test_every_run_marks_every_crd_and_the_next_writes_nothing(shop):
    chart = shop.chart(templates=[shop.crd()])
    shop.helm("install", chart)
    assert shop.guarded("diff", chart, "-o", "json").json()["verdict"] == "unchanged"

    shop.guarded("upgrade", chart)
    marked = shop.live
    again = shop.guarded("upgrade", chart)

    assert shop.annotations["helm.sh/resource-policy"] == "keep"
    assert (shop.live, "ackup" in again.err) == (marked, False)


def test_accepting_that_a_crd_is_kept_does_not_delete_it(shop):
    command = (*flag_turned_off(shop), "--fail-on", "warn")
    cart = shop.create()

    [waiver] = re.findall(r"--allow (\S+)", shop.guarded(*command, expect=3).err)
    shop.guarded(*command, "--allow", waiver)

    assert waiver == f"crd-kept:{shop.name}"
    assert shop.still_has(cart)


def test_atomic_goes_back_to_a_failed_revision_that_a_failed_rollback_superseded(
    plane, tmp_path, group, namespace
):
    shop = Shop(Shell(plane, tmp_path, "3.19"), group, namespace)
    broken = hook(config_map("Not_A_Name"), "pre-upgrade")
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    cart = shop.create()
    shop.helm("upgrade", shop.chart(templates=[broken]), "--atomic", expect=1)

    shop.guarded("upgrade", shop.chart(templates=[shop.crd(), broken]), "--atomic", expect=1)

    assert shop.still_has(cart)


@on_both_helms
def test_a_release_whose_records_are_in_another_namespace(helm_shop):
    shop, plane = helm_shop, helm_shop.sh.plane
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    cart, records = shop.create(), f"{shop.namespace}-gitops"
    plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": records}})
    path = f"/api/v1/namespaces/{shop.namespace}/secrets/sh.helm.release.v1.shop.v1"
    record = plane.api("GET", path)
    record["metadata"] = {key: record["metadata"][key] for key in ("name", "labels")}
    plane.api("POST", f"/api/v1/namespaces/{records}/secrets", record)
    plane.api("DELETE", path)
    bare, templated = shop.chart(), shop.chart(templates=[shop.crd(WIDE)])

    stranger = shop.sh.crdsafe("diff", templated, "--release", "other", "-o", "json", expect=3)
    by_objects = shop.sh.crdsafe("diff", bare, "--release", "shop", "-n", shop.namespace, "-o", "json")
    shop.sh.helm_crdsafe("upgrade", "shop", bare, "-n", records)
    assert shop.still_has(cart)
    shop.sh.helm_crdsafe("upgrade", "shop", templated, "-n", records)
    shop.sh.helm_crdsafe("uninstall", "shop", "-n", records, "--keep-crds")

    assert "foreign-owner" in stranger.findings("block")
    assert "helm-deletes-crd" in by_objects.findings("warn")
    assert shop.still_has(cart)


@on_both_helms
def test_cleanup_on_fail_spares_a_new_crd(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart())

    shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(), config_map("Not_A_Name")]), "--cleanup-on-fail", expect=1
    )

    assert "deletionTimestamp" not in shop.live["metadata"]


@on_both_helms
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


@on_both_helms
def test_a_rollback_takes_a_kept_crd_back(helm_shop):
    shop = helm_shop
    shop.guarded(*flag_turned_off(shop))
    cart = shop.create()

    shop.guarded("rollback", "1")

    assert shop.name in shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out
    assert shop.still_has(cart)


@pytest.mark.parametrize(
    ("live", "stated", "in_list"), [("Keep", None, False), (None, "keep", True), (None, "delete", True)]
)
def test_a_policy_that_an_atomic_uninstall_does_not_see_protects_nothing(
    plane, tmp_path, group, namespace, live, stated, in_list
):
    shop = Shop(Shell(plane, tmp_path, HELM_VERSIONS[0]), group, namespace)

    def with_policy(policy):
        return shop.crd(metadata={"annotations": {"helm.sh/resource-policy": policy} if policy else {}})

    shop.sh.apply(with_policy(live))
    cart, template = shop.create(), with_policy(stated)
    template = {"apiVersion": "v1", "kind": "List", "items": [template]} if in_list else template
    chart = shop.chart(templates=[template, config_map("Not_A_Name")])

    assert (
        "helm-deletes-crd" in shop.guarded("install", chart, "--atomic", "--post-renderer=cat", expect=3).err
    )
    assert shop.still_has(cart)
