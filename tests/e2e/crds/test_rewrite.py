import shlex

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.rewrite_cases import NEW, OLD, RENAME, REWRITE_CASES, ListToMap, Rename
from tests.support.shop import on_both_helms
from tests.support.stuck import dead_admission

# `make test` has each kind and each place, and `make long` the other pairs.
PLACED = [
    pytest.param(kind, place, marks=() if (kind is Rename) == (place == "crds") else pytest.mark.long)
    for kind in REWRITE_CASES
    for place in ("templates", "crds")
]


def undo_of(result):
    return shlex.split(result.err.rpartition("To undo: ")[2].splitlines()[0])


@pytest.mark.parametrize(("kind", "place"), PLACED)
@on_both_helms
def test_one_command_upgrades_and_restore_undoes_it(helm_shop, kind, place):
    case = kind(helm_shop, place)

    upgraded = case.sh.run(*case.command)

    case.check_safe()
    case.check_finished()
    case.sh.run(*undo_of(upgraded), "--yes")
    assert {name: found["spec"] for name, found in case.objects.all().items()} == {
        name: found["spec"] for name, found in case.before.items()
    }


def test_the_offered_rewrite_works_when_pasted_and_a_second_run_does_nothing(shop, widgets):
    shop.sh.apply(shop.crd(OLD))
    flux = {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"}
    widgets.apply("cart", {"legacyPort": 80}, labels=flux)
    untouched = widgets.apply("plain", {"size": 1})

    blocked = shop.crdsafe("apply", shop.crd(NEW), expect=3).findings()["field-removed"]
    flags = shlex.split(blocked["remedy"].partition("add: ")[2])[:2]
    done = shop.crdsafe("apply", shop.crd(NEW), flags=flags).findings()
    cart = widgets.get("cart")

    assert (blocked["rewrite"], cart["spec"]) == (RENAME, {"port": 80})
    assert [found["name"] for found in done["rewrite-planned"]["objects"]] == ["cart"]
    assert "Flux Kustomization flux/apps" in done["source-outdated"]["message"]
    assert shop.crdsafe("apply", shop.crd(NEW), flags=flags).json()["verdict"] == "unchanged"
    assert widgets.all() == {"cart": cart, "plain": untouched}


def test_a_result_that_is_still_hurt_blocks_before_any_write_until_that_is_waived(shop, widgets):
    shop.sh.apply(shop.crd(obj(legacyPort=INTEGER, colour=STRING)))
    before = widgets.apply("cart", {"legacyPort": 80, "colour": "red"}), shop.live
    flags = ["--rewrite", f"{shop.name}={RENAME}"]

    blocked = shop.crdsafe("apply", shop.crd(NEW), flags=flags, expect=3).findings("block")

    assert {rule: found["path"] for rule, found in blocked.items()} == {"field-removed": ".spec.colour"}
    assert (widgets.get("cart"), shop.live) == before
    shop.crdsafe("apply", shop.crd(NEW), flags=[*flags, "--allow", "field-removed"])
    assert widgets.get("cart")["spec"] == {"port": 80}


def test_admission_that_would_refuse_the_writes_blocks(shop, widgets):
    shop.sh.apply(shop.crd(OLD))
    widgets.apply("cart", {"legacyPort": 80})
    webhook, before = dead_admission(shop.sh, widgets, "UPDATE", name=widgets.crd), shop.live

    result = shop.crdsafe("apply", shop.crd(NEW), flags=["--rewrite", f"{shop.name}={RENAME}"], expect=3)

    shop.sh.plane.api("DELETE", webhook)
    assert (list(result.findings("block")), shop.live) == (["rewrite-refused"], before)


def test_an_automatic_rollback_is_no_obstacle_as_the_old_shape_outlasts_helm(shop):
    case = ListToMap(shop)

    case.sh.run(*case.command, "--rollback-on-failure")

    case.check_finished()


def test_a_rollback_takes_a_rewrite_of_its_own(shop):
    case = Rename(shop)
    case.sh.run(*case.command)
    back = f"{case.objects.crd}=.spec.legacyPort = .spec.port | del(.spec.port)"

    assert shlex.quote(back) in case.sh.run(*case.guarded("rollback"), expect=3).err
    case.sh.run(*case.guarded("rollback", "--rewrite", back))

    assert case.objects.get("theirs")["spec"] == case.before["theirs"]["spec"]


def test_a_field_that_shares_only_its_type_is_not_offered(shop, widgets):
    shop.sh.apply(shop.crd(obj(keep={"type": "boolean"})))
    widgets.apply("cart", {"keep": True})

    found = shop.crdsafe("apply", shop.crd(obj(wipe={"type": "boolean"})), expect=3).findings()[
        "field-removed"
    ]

    assert not found.get("rewrite")
    assert ".spec.wipe" in found["remedy"]


def test_the_offer_for_a_narrowed_enum_leaves_other_items_alone(shop, widgets):
    def taking(*actions):
        return shop.crd(obj(rules={"type": "array", "items": obj(action=STRING | {"enum": actions})}))

    shop.sh.apply(taking("Permit", "Allow", "Deny"))
    widgets.apply("cart", {"rules": [{"action": "Permit"}, {"action": "Deny"}, {}]})

    remedy = shop.crdsafe("apply", taking("Allow", "Deny"), expect=3).findings()["enum-narrowed"]["remedy"]
    flags = shlex.split(remedy.partition("add: ")[2].replace("NEW_VALUE", '"Allow"'))[:2]
    shop.crdsafe("apply", taking("Allow", "Deny"), flags=flags)

    assert widgets.get("cart")["spec"] == {"rules": [{"action": "Allow"}, {"action": "Deny"}, {}]}
