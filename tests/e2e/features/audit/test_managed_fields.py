"""`status` reports `managedFields` exactly where the server refuses an apply, and `migrate` cures that."""

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.conversion import ConversionWebhook
from tests.support.plane import wait_for
from tests.support.proxy import Proxy
from tests.support.releases import follow
from tests.support.shell import Shell
from tests.support.stored import Objects, with_status

SHUT = {**STRING, "default": "shut"}
PLAIN, LATCHED = obj(size=INTEGER), obj(size=INTEGER, latch=SHUT)
OPEN = {"x-kubernetes-preserve-unknown-fields": True}


def door(schema, **more):
    return obj(size=INTEGER, door=schema) | more


def items(schema):
    return {"type": "array", "items": schema}


# By kind: whether an apply at v1 is refused, the `.spec` of v1beta1 and of v1, and what is special.
CASES = {
    "Same": (False, PLAIN, PLAIN, {}),
    "Unset": (False, PLAIN, obj(size=INTEGER, latch=STRING), {}),
    "Default": (True, PLAIN, LATCHED, {}),
    "Olddefault": (False, LATCHED, PLAIN, {}),
    "Oldstorage": (False, PLAIN, LATCHED, {"storage": "v1beta1"}),
    "Noparent": (False, PLAIN, door(LATCHED), {}),
    "Item": (True, door(items(PLAIN)), door(items(LATCHED)), {"door": [{"size": 1}]}),
    "Noitem": (False, door(items(PLAIN)), door(items(LATCHED)), {"door": []}),
    "Openabove": (False, door(PLAIN, **OPEN), door(LATCHED), {"door": {}}),
    "Nofield": (False, door({"type": "object"}), door(LATCHED), {"door": {}}),
    "Retyped": (True, door(INTEGER), door(SHUT), {}),
    "Fraction": (False, door(INTEGER), door({"type": "number", "default": 1.5}), {}),
    "Formatted": (False, door({**STRING, "format": "date"}), door({**INTEGER, "default": 1}), {}),
    "Enum": (False, door({**STRING, "enum": ["open"]}), door(SHUT), {}),
    "Unserved": (False, PLAIN, PLAIN, {"then": "unserved"}),
    "Unserveddefault": (True, PLAIN, LATCHED, {"then": "unserved"}),
    "Gone": (True, PLAIN, PLAIN, {"then": "gone"}),
}


def is_refused(objects, spec):
    path = f"{objects.path}/cart?fieldManager=deployer&dryRun=All"
    answer = objects.plane.request(
        "PATCH", path, objects.manifest("cart", spec), "application/apply-patch+yaml"
    )
    assert answer.status in (200, 500), answer.data
    return answer.status == 500


def owned(objects):
    found = objects.get("cart")
    entries = found["metadata"]["managedFields"]
    return (
        found["spec"],
        found.get("status"),
        {(e["manager"], e["operation"]): e["fieldsV1"] for e in entries},
    )


@pytest.mark.parametrize("server", ["plane", pytest.param("old_plane", marks=pytest.mark.long)])
def test_status_agrees_with_the_server_and_migrate_keeps_values_and_owners(request, tmp_path, server):
    plane, group = request.getfixturevalue(server), "doors.example.com"
    sh = Shell(plane, tmp_path)

    def definition(kind, *, finally_):
        _, old, new, special = CASES[kind]
        then, is_old = finally_ and special.get("then"), special.get("storage") == "v1beta1"
        versions = [version("v1", new, storage=not is_old)]
        versions += [] if then == "gone" else [version("v1beta1", old, storage=is_old, served=not then)]
        return crd(group, kind=kind, versions=versions)

    kinds = {kind: Objects(plane, group, kind=kind) for kind in CASES}
    specs = {
        kind: {"size": 1} | {k: v for k, v in case[3].items() if k == "door"} for kind, case in CASES.items()
    }
    sh.apply(*(definition(kind, finally_=False) for kind in CASES))
    for kind, objects in kinds.items():
        objects.at("v1beta1").apply("cart", specs[kind])
    sh.apply(*(definition(kind, finally_=True) for kind in CASES))
    wait_for(lambda: is_refused(kinds["Gone"], specs["Gone"]), "v1beta1 to go")
    expected = {kinds[kind].crd for kind, case in CASES.items() if case[0]}
    assert {each.crd for kind, each in kinds.items() if is_refused(each, specs[kind])} == expected
    before = {kind: owned(objects) for kind, objects in kinds.items()}
    status = ("status", *(objects.crd for objects in kinds.values()))

    findings = sh.crdsafe(*status, "-o", "json").json()["findings"]
    assert {(f["rule"], f["crd"]) for f in findings} == {("managed-fields-stale", name) for name in expected}
    follow(sh, sh.crdsafe(*status).out, "migrate")

    assert not [kind for kind, objects in kinds.items() if is_refused(objects, specs[kind])]
    assert {kind: owned(objects) for kind, objects in kinds.items()} == before
    sh.crdsafe(*status, "--fail-on=warn")


def test_an_entry_at_the_newest_version_counts_only_for_those_who_apply_at_the_stored_one(shop, widgets):
    shop.sh.apply(shop.crd(versions=[version("v1beta1", LATCHED), version("v1", PLAIN, storage=False)]))
    widgets.apply("ahead")
    widgets.at("v1beta1").apply("cart")
    widgets.patch("cart", {"metadata": {"labels": {"seen": "yes"}}})
    widgets.apply("ahead", {"size": 2})
    assert is_refused(widgets.at("v1beta1"), {"size": 1})

    found = shop.sh.crdsafe("status", shop.name, "-o", "json").findings()["managed-fields-stale"]
    follow(shop.sh, found["remedy"], "migrate")

    assert [each["name"] for each in found["objects"]] == ["cart"]
    assert not is_refused(widgets.at("v1beta1"), {"size": 1})
    assert widgets.apply("ahead", {"size": 3})["spec"] == {"size": 3}


def test_it_says_where_the_cure_would_break_an_apply_at_the_old_version(shop, widgets):
    old, stated = version("v1", obj(size=INTEGER, legacy=STRING), storage=False), {"size": 1, "legacy": "x"}
    shop.sh.apply(shop.crd(versions=[old, version("v2", LATCHED)]))
    widgets.apply("cart", stated)
    warning = f"First take .spec.legacy out of what deployer applies to {shop.namespace}/cart"

    assert warning in shop.sh.crdsafe("status", shop.name).out
    assert warning in shop.sh.crdsafe("migrate", shop.name, "--yes").out
    assert (is_refused(widgets, stated), is_refused(widgets, {"size": 1})) == (True, False)


def test_an_edit_during_the_migration_costs_no_owner(shop, widgets):
    shop.sh.apply(shop.crd(versions=[with_status("v1", PLAIN, storage=False), with_status("v2", LATCHED)]))
    widgets.apply("cart")
    edits = []

    def edit_first(request, forward):
        if request.writes and "/widgets/cart" in request.path and "dryRun" not in request.path and not edits:
            edits.append(widgets.set_status("cart", phase="Ready"))
        return forward()

    with Proxy(shop.sh.plane, edit_first) as proxy:
        shop.sh.crdsafe("migrate", shop.name, "--yes", env=proxy.env(shop.sh.home))

    assert owned(widgets.at("v2"))[2].keys() == {("deployer", "Apply"), ("controller", "Update")}
    assert not is_refused(widgets.at("v2"), {"size": 2})


def test_a_migration_keeps_the_owners_that_a_converter_would_cost(shop, widgets):
    with ConversionWebhook() as webhook:
        versions = [version("v1", PLAIN, storage=False), version("v2", LATCHED)]
        shop.sh.apply(shop.crd(versions=versions, conversion=webhook.conversion))
        widgets.apply("cart")
        before = owned(widgets.at("v2"))

        shop.sh.crdsafe("migrate", shop.name, "--always", "--yes")

        assert owned(widgets.at("v2")) == before
        assert not is_refused(widgets.at("v2"), {"size": 2})


def test_migrating_always_lets_an_apply_add_a_field_of_the_new_version(shop, widgets):
    wider = version("v2", obj(size=INTEGER, latch=STRING))
    shop.sh.apply(shop.crd(versions=[version("v1", PLAIN, storage=False), wider]))
    widgets.apply("cart")
    assert is_refused(widgets.at("v2"), {"latch": "open"})

    shop.sh.crdsafe("migrate", shop.name, "--always", "--yes")

    assert not is_refused(widgets.at("v2"), {"latch": "open"})
