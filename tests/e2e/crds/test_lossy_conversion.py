"""A converter that drops a value is found out before any object is stored as it gives it."""

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.plane import wait_for
from tests.support.proxy import Proxy
from tests.support.releases import follow
from tests.support.shop import on_both_helms
from tests.support.stored import MERGE

RULE = "conversion-loses-values"
OLD, NEW = obj(size=INTEGER, note=STRING), obj(size=INTEGER, remark=STRING)
FAITHFUL = renaming({"v1": "note", "v2": "remark"})
SPEC = {"size": 1, "note": "precious"}


@pytest.fixture
def webhook():
    """It only relabels, so the server prunes the field that it should have renamed."""
    with ConversionWebhook() as running:
        yield running


def stored_as(storage, shop, webhook, *, served=True):
    versions = [
        version("v1", OLD, storage=storage == "v1", served=served),
        version("v2", NEW, storage=storage == "v2"),
    ]
    return shop.crd(versions=versions, conversion=webhook.conversion)


def fill(widgets):
    widgets.apply("noted", SPEC)
    widgets.apply("plain")


def switch_by_hand(shop, webhook, widgets, **options):
    shop.sh.apply(stored_as("v1", shop, webhook))
    fill(widgets)
    shop.sh.apply(stored_as("v2", shop, webhook, **options))
    wait_for(lambda: widgets.at("v2").patch("plain", {}) and widgets.stored_versions()["v2"], "the switch")


def storage(shop):
    return next(found["name"] for found in shop.live["spec"]["versions"] if found["storage"])


def hurt(report):
    finding = report.findings("block")[RULE]
    assert "precious" not in report.out + report.err
    return finding["waived"], finding["path"], [(o["name"], o["effect"]) for o in finding["objects"]]


def test_migrate_blocks_until_the_webhook_keeps_the_value(shop, webhook, widgets):
    switch_by_hand(shop, webhook, widgets)
    migrate = ("migrate", shop.name, "--yes", "-o", "json")

    assert hurt(shop.sh.crdsafe(*migrate, expect=3)) == (False, ".spec.note", [("noted", "loses-data")])
    assert widgets.in_etcd()["noted"]["spec"] == SPEC

    webhook.convert = FAITHFUL
    shop.sh.crdsafe(*migrate)
    assert widgets.in_etcd()["noted"]["spec"] == {"size": 1, "remark": "precious"}


def test_a_stored_version_that_is_not_served_is_served_for_the_rehearsal(shop, webhook, widgets):
    switch_by_hand(shop, webhook, widgets, served=False)
    before = shop.live["spec"]

    assert ".spec.note" in shop.sh.crdsafe("migrate", shop.name, "--yes", expect=1).err
    assert (shop.live["spec"], widgets.in_etcd()["noted"]["spec"]) == (before, SPEC)

    webhook.convert = FAITHFUL
    shop.sh.crdsafe("migrate", shop.name, "--yes")
    assert (shop.live["spec"], widgets.stored_versions()) == (before, {"v2": 2})


@pytest.mark.parametrize("migrates", [False, True])
def test_a_switch_of_storage_is_taken_back_unless_the_loss_is_waived(shop, webhook, widgets, migrates):
    shop.sh.apply(stored_as("v1", shop, webhook))
    fill(widgets)
    alone = shop.crd(versions=[version("v2", NEW)], conversion=webhook.conversion)
    final, flags = (alone, ["--migrate"]) if migrates else (stored_as("v2", shop, webhook), [])

    stopped = shop.crdsafe("apply", final, flags=flags, expect=1)

    assert hurt(stopped) == (False, ".spec.note", [("noted", "loses-data")])
    widgets.patch("noted", {"metadata": {"labels": {"written": "since"}}})
    assert (storage(shop), widgets.in_etcd()["noted"]["spec"]) == ("v1", SPEC)

    waived = shop.crdsafe("apply", final, flags=[*flags, f"--allow={RULE}:{shop.name}:.spec.note"])
    assert (hurt(waived), storage(shop)) == ((True, ".spec.note", [("noted", "loses-data")]), "v2")


def switch_beside_a_write(shop, webhook, widgets, edit, **options):
    """It comes once storage has moved, and before anything has been rehearsed."""
    due = [edit]

    def intercept(request, forward):
        if due and request.method == "GET" and "/v1/widgets?" in request.path and storage(shop) == "v2":
            wait_for(
                lambda: widgets.at("v2").patch("plain", {}) and widgets.stored_versions()["v2"], "the switch"
            )
            widgets.patch("noted", due.pop())
        return forward()

    source = shop.sh.write("incoming.yaml", stored_as("v2", shop, webhook))
    with Proxy(shop.sh.plane, intercept) as proxy:
        done = shop.sh.crdsafe("apply", "-f", source, "--yes", env=proxy.env(shop.sh.home), **options)
    assert not due
    return done


@pytest.mark.parametrize("has_witness", [False, True])
def test_a_value_that_a_write_erases_before_the_rehearsal_is_lost_and_undone(
    shop, webhook, widgets, has_witness
):
    shop.sh.apply(stored_as("v1", shop, webhook))
    fill(widgets)
    if has_witness:
        widgets.apply("witness", SPEC)

    stopped = switch_beside_a_write(shop, webhook, widgets, {"spec": {"size": 2}}, expect=1)

    assert ".spec.note is gone from 1 object" in stopped.out + stopped.err
    assert (storage(shop), widgets.get("noted")["spec"]) == ("v1", {"size": 2})
    follow(shop.sh, stopped.out, "restore")
    assert widgets.get("noted")["spec"] == SPEC | {"size": 2}


def test_a_removal_before_the_rehearsal_of_a_faithful_webhook_is_an_edit(shop, webhook, widgets):
    webhook.convert = FAITHFUL
    shop.sh.apply(stored_as("v1", shop, webhook))
    fill(widgets)

    switch_beside_a_write(shop, webhook, widgets, {"spec": {"note": None}})

    assert (storage(shop), widgets.get("noted")["spec"]) == ("v2", {"size": 1})


@on_both_helms
def test_helm_does_not_switch_the_storage_of_a_templated_crd_unrehearsed(helm_shop, webhook, widgets):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[stored_as("v1", shop, webhook)]))
    fill(widgets)
    chart = shop.chart(templates=[stored_as("v2", shop, webhook)])

    said = shop.guarded("upgrade", chart, expect=1).err
    assert (f"{shop.namespace}/noted" in said, storage(shop)) == (True, "v1")

    webhook.convert = FAITHFUL
    shop.guarded("upgrade", chart)
    shop.helm("upgrade", chart)
    assert (storage(shop), widgets.get("noted")["spec"]) == ("v2", SPEC)


def test_a_rollback_that_switches_storage_is_rehearsed_after_helm(shop, webhook, widgets):
    shop.helm("install", shop.chart(templates=[stored_as("v2", shop, webhook)]))
    shop.guarded("upgrade", shop.chart(templates=[stored_as("v1", shop, webhook)]))
    fill(widgets)

    assert ".spec.note" in shop.guarded("rollback", "1", expect=1).err
    assert storage(shop) == "v1"


def test_no_object_is_rewritten_if_the_webhook_makes_one_invalid(shop, webhook, widgets):
    webhook.convert = FAITHFUL
    shop.sh.apply(shop.crd(OLD))
    fill(widgets)
    strict = {**obj(size=INTEGER, remark=STRING, tier={**STRING, "default": "a"}), "required": ["remark"]}
    final = shop.crd(versions=[version("v2", strict)], conversion=webhook.conversion)

    stopped = shop.crdsafe("apply", final, flags=["--migrate"], expect=1)

    assert "did not start" in stopped.out + stopped.err
    assert widgets.stored_versions() == {"v1": 2}


def test_an_object_that_is_invalid_before_the_webhook_converts_it_blocks(shop, webhook, widgets):
    shop.sh.apply(shop.crd(OLD))
    fill(widgets)
    shop.sh.apply(shop.crd({**OLD, "x-kubernetes-validations": [{"rule": "self.note == oldSelf.note"}]}))
    write = f"{widgets.path}/plain?dryRun=All"
    wait_for(lambda: shop.sh.plane.request("PATCH", write, {}, MERGE).status == 422, "the new schema")
    final = shop.crd(versions=[version("v2", NEW)], conversion=webhook.conversion)

    finding = shop.crdsafe("apply", final, flags=["--migrate"], expect=3).findings("block")[
        "migration-unchecked"
    ]

    assert [found["name"] for found in finding["objects"]] == ["plain"]
