"""The chart moves its conversion webhook, and the new one is slow to come."""

import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.kube.crd import Crd, is_crd
from tests.support.charts import hook
from tests.support.conversion import ConversionWebhook
from tests.support.shop import on_both_helms
from tests.support.stored import two_versions

NEVER_DONE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "check"},
    "spec": {"containers": [{"name": "check", "image": "none"}], "restartPolicy": "Never"},
}


def chart_on(shop, port, place="templates", more=()):
    config = {"service": {"namespace": shop.namespace, "name": "converter", "port": port}}
    conversion = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config},
    }
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "converter"}}
    parts = {
        "crds": [],
        "templates": [service | {"spec": {"ports": [{"name": f"p{port}", "port": port}]}}, *more],
    }
    parts[place].append(two_versions(shop.group, "v1", conversion=conversion))
    return shop.chart(**parts)


def port_of(manifest):
    return Crd(manifest).conversion_webhook["service"]["port"]


@on_both_helms
@pytest.mark.parametrize("helm_fails", [False, True])
def test_the_crd_and_the_record_follow_a_port_that_helm_has_moved(helm_shop, widgets, helm_fails):
    shop = helm_shop
    shop.helm("install", chart_on(shop, 7443))
    widgets.apply("cart")
    chart = chart_on(shop, 7501, more=[hook(NEVER_DONE, "post-upgrade")] * helm_fails)

    said = shop.guarded("upgrade", chart, "--timeout=2s", expect=1).err

    stored = shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out
    recorded = next(filter(is_crd, load_documents(stored, "the release")))
    assert (port_of(shop.live), port_of(recorded)) == (7501, 7501), said
    shop.helm("rollback", "1")
    assert port_of(shop.live) == 7443


def test_the_crd_stays_where_helm_fails_before_it_moves_the_port(shop, widgets):
    shop.helm("install", chart_on(shop, 7443, "crds"))
    widgets.apply("cart")
    chart = chart_on(shop, 7501, "crds", [hook(NEVER_DONE, "pre-upgrade")])

    shop.guarded("upgrade", chart, "--timeout=2s", expect=1)

    assert port_of(shop.live) == 7443


def test_it_goes_back_only_while_the_old_webhook_answers_and_finishes_later(shop, widgets):
    def not_ready(*_):
        raise ValueError("not ready")

    def state():
        live = Crd(shop.live)
        return live.conversion_webhook["url"], live.storage_version

    with ConversionWebhook() as old, ConversionWebhook(not_ready) as new:
        shop.helm("install", shop.chart(crds=[two_versions(shop.group, "v1", conversion=old.conversion)]))
        widgets.apply("cart")
        chart = shop.chart(crds=[two_versions(shop.group, "v2", conversion=new.conversion)])

        shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
        assert state() == (old.client_config["url"], "v1")

        working, old.convert = old.convert, not_ready
        shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
        assert state() == (new.client_config["url"], "v1")

        new.convert = working
        shop.guarded("upgrade", chart)
        assert state() == (new.client_config["url"], "v2")
