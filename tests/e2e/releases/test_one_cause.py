"""A renamed field is one finding, and the rewrite that is offered for it clears every version and copy."""

import json
import re
import shlex

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import hook
from tests.support.conversion import ConversionWebhook, renaming

GRAMS = INTEGER | {"description": "How many grams the jar holds."}
OLD, NEW = obj(oldSize=GRAMS), obj(size=GRAMS)


def at_both(shop, spec, at_v1=None, **options):
    return shop.crd(versions=[version("v1", at_v1 or spec, storage=False), version("v2", spec)], **options)


def upgrade_as_offered(shop, old, new, once_installed=lambda: None):
    shop.helm("install", old)
    once_installed()
    shop.create(spec={"oldSize": 3}, version="v2")
    blocked = shop.guarded("upgrade", new, expect=3).err
    offered = re.search(r"with no loss, run:\n.*? (--rewrite .*)", blocked)

    assert "Blocked by 1 finding" in blocked, blocked
    assert offered, blocked
    shop.guarded("upgrade", new, *shlex.split(offered[1]))
    assert shop.get(version="v2")["spec"] == {"size": 3}


@pytest.mark.parametrize("change", ["nothing", "address"])
def test_behind_a_webhook(shop, change):
    with ConversionWebhook() as first, ConversionWebhook() as second:
        conversion = (second if change == "address" else first).conversion
        old, new = at_both(shop, OLD, conversion=first.conversion), at_both(shop, NEW, conversion=conversion)
        upgrade_as_offered(shop, shop.chart(templates=[old]), shop.chart(templates=[new]))


def test_where_the_live_ca_is_not_the_charts(shop):
    with ConversionWebhook() as webhook:
        bare, injected = webhook.conversion, json.dumps({"spec": {"conversion": webhook.conversion}})
        del bare["webhook"]["clientConfig"]["caBundle"]
        old, new = (shop.chart(templates=[at_both(shop, spec, conversion=bare)]) for spec in (OLD, NEW))

        def inject():
            shop.sh.kubectl("patch", "crd", shop.name, "--type=merge", "--field-manager=ca", "-p", injected)

        upgrade_as_offered(shop, old, new, inject)


def test_where_the_webhook_shows_the_field_under_another_name(shop):
    def convert(manifest, source, target):
        for at_v1, at_v2 in ("oldMass", "oldSize"), ("mass", "size"):
            renaming({"v1": at_v1, "v2": at_v2})(manifest, source, target)

    with ConversionWebhook(convert) as webhook:
        old = at_both(shop, OLD, obj(oldMass=INTEGER), conversion=webhook.conversion)
        new = at_both(shop, NEW, obj(mass=INTEGER), conversion=webhook.conversion)
        upgrade_as_offered(shop, shop.chart(crds=[old]), shop.chart(crds=[new]))
        assert shop.get(version="v1")["spec"] == {"mass": 3}


def test_where_only_one_version_names_the_successor(shop):
    old, new = at_both(shop, OLD, obj(oldSize=INTEGER)), at_both(shop, NEW, obj(size=INTEGER))
    upgrade_as_offered(shop, shop.chart(crds=[old]), shop.chart(crds=[new]))


def test_where_storage_moves_as_well(shop):
    old = shop.crd(versions=[version("v2", OLD)])
    new = shop.crd(versions=[version("v2", NEW, storage=False), version("v3", NEW)])
    upgrade_as_offered(shop, shop.chart(crds=[old]), shop.chart(crds=[new]))


@pytest.mark.parametrize("event", ["pre-upgrade", "post-upgrade", "duplicate"])
def test_with_a_further_copy_that_helm_writes(shop, event):
    copy = at_both(shop, obj(size=GRAMS, colour=STRING))
    copy = copy if event == "duplicate" else hook(copy, event)
    old, new = shop.chart(templates=[at_both(shop, OLD)]), shop.chart(templates=[copy, at_both(shop, NEW)])
    upgrade_as_offered(shop, old, new)


def test_a_copy_with_no_place_for_the_carried_value_still_blocks(shop):
    shop.helm("install", shop.chart(templates=[at_both(shop, OLD)]))
    shop.create(spec={"oldSize": 3}, version="v2")
    chart = shop.chart(templates=[hook(at_both(shop, OLD), "post-upgrade"), at_both(shop, NEW)])
    move = f"{shop.name}=.spec.size = .spec.oldSize | del(.spec.oldSize)"

    blocked = shop.guarded("upgrade", chart, "--rewrite", move, expect=3).err

    assert re.search(r"templates/0.yaml.*, .spec.size is gone, and 1 object would lose a value", blocked)
