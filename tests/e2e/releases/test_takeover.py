"""A release adopts a CRD that another release still templates."""

import pytest

from tests.support.charts import write_chart
from tests.support.releases import edit_record
from tests.support.shop import WIDE, on_both_helms


def heir(shop):
    return write_chart(shop.sh.home / "heir", name="heir", templates=[shop.crd(WIDE)])


def take_over(shop, *flags, **options):
    command = ("install", "heir", heir(shop), "-n", shop.namespace, "--allow", "foreign-owner")
    return shop.sh.helm_crdsafe(*command, *flags, **options)


@on_both_helms
@pytest.mark.parametrize("first", ["nothing", "upgrade", "rollback"])
def test_plain_helm_on_the_old_release_leaves_the_crd(helm_shop, widgets, first):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.helm("upgrade", shop.chart(templates=[shop.crd()]))
    cart = widgets.apply("cart")

    assert f"stored manifest of release {shop.namespace}/shop" in take_over(shop).err

    if first != "nothing":
        shop.helm(first, shop.chart() if first == "upgrade" else "1")
    shop.helm("uninstall")
    assert shop.still_has(cart)


def test_apply_marks_the_old_record_too(shop, widgets):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    cart = widgets.apply("cart")

    shop.sh.crdsafe(
        "apply", heir(shop), "--release=heir", "-n", shop.namespace, "--allow=foreign-owner", "--yes"
    )

    shop.helm("uninstall")
    assert shop.still_has(cart)


def test_a_record_that_cannot_be_marked_blocks(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    edit_record(shop, 1, lambda record: record["info"].update(status="pending-upgrade"))

    assert "takeover-unprotected" in take_over(shop, expect=3).err
    assert shop.annotations["meta.helm.sh/release-name"] == "shop"


@pytest.mark.parametrize(("flags", "owner"), [(["--rollback"], "shop"), ([], "heir")])
def test_the_undo_gives_the_crd_back_once_the_heir_has_gone_and_leaves_it_kept(shop, widgets, flags, owner):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    cart = widgets.apply("cart")
    take_over(shop)

    shop.sh.crdsafe("restore", "latest", *flags, "--yes")

    assert shop.annotations["meta.helm.sh/release-name"] == owner
    shop.helm("uninstall")
    assert shop.still_has(cart)
