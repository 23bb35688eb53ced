"""The undo of a stop that takes a converter away."""

import re
import shlex

from tests.support.conversion import behind_service, service
from tests.support.routes import (
    serving,
)


def test_the_undo_of_a_stop_that_dropped_the_converter_needs_no_waiver(shop):
    converted = serving(shop, "v1", "v2", conversion=behind_service(shop.namespace))
    shop.helm("install", shop.chart(crds=[converted], templates=[service()]))
    shop.sh.wait_established(shop.name)
    cart = shop.create(version="v2")
    done = shop.guarded("upgrade", shop.chart(crds=[serving(shop, "v2")]), "--follow-route")

    shop.sh.helm_crdsafe(*shlex.split(re.search("To undo: helm crdsafe (.*)", done.err)[1]), "--yes")

    assert (shop.live["spec"]["conversion"]["strategy"], shop.still_has(cart, "v2")) == ("Webhook", True)


def test_an_undo_does_not_wait_for_a_converter_that_helm_will_not_bring(shop):
    converted = serving(shop, "v1", "v2", conversion=behind_service(shop.namespace))
    shop.helm("install", shop.chart(crds=[converted]))
    shop.sh.wait_established(shop.name)
    shop.create(version="v2")
    done = shop.guarded("upgrade", shop.chart(crds=[serving(shop, "v2")]), "--follow-route")
    undo = shlex.split(re.search("To undo: helm crdsafe (.*)", done.err)[1])

    refused = shop.sh.helm_crdsafe(*undo, "--yes", expect=3)

    assert "conversion-webhook-missing" in refused.out + refused.err
    assert shop.live["spec"]["conversion"]["strategy"] == "None"
