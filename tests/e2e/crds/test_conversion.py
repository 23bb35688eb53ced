import json

import pytest

from tests.support.binaries import HELM_VERSIONS
from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.conversion import ConversionWebhook, behind_service, renaming, scaling, service
from tests.support.releases import follow
from tests.support.shell import Shell
from tests.support.shop import SMALL, Shop, on_both_helms

RENAME = renaming({"v1": "size", "v2": "replicas"})


def converted(shop, conversion):
    versions = [version("v1", SMALL, storage=False), version("v2", obj(replicas=INTEGER))]
    return shop.crd(versions=versions, conversion=conversion)


@pytest.fixture
def webhook():
    with ConversionWebhook(RENAME) as running:
        yield running


def test_a_webhook_that_answers_is_switched_on_and_cannot_be_switched_off(shop, webhook):
    shop.sh.apply(shop.crd())
    shop.create()

    report = shop.crdsafe("apply", converted(shop, webhook.conversion))

    assert shop.get(version="v2")["spec"] == {"replicas": 1}
    assert "could not be predicted" in report.json()["unchecked"][0]["reason"]
    assert "conversion-disabled" in shop.crdsafe(
        "apply", converted(shop, {"strategy": "None"}), expect=3
    ).findings("block")
    shop.sh.plane.api("DELETE", shop.path("cart"))


def test_what_the_webhook_does_decides_whether_it_can_go_where_the_schemas_agree(shop, webhook):
    versions = [version("v1"), version("v2", storage=False)]
    shop.sh.apply(shop.crd(versions=versions, conversion=webhook.conversion))
    webhook.convert = scaling({"v1": 1, "v2": 1000})
    cart = shop.create()
    without = shop.crd(versions=versions, conversion={"strategy": "None"})

    blocked = shop.crdsafe("apply", without, expect=3).findings("block")
    webhook.convert = scaling({"v1": 1, "v2": 1})
    shop.sh.kubectl("label", f"widgets.v1.{shop.group}", "cart", "read=afresh", "-n", shop.namespace)
    done = shop.crdsafe("apply", without)

    assert "need it at v2: the webhook sets .spec.size of" in blocked["conversion-disabled"]["message"]
    assert not done.json()["unchecked"]
    assert shop.get(version="v2")["spec"] == cart["spec"]


def test_a_dead_webhook_can_go_where_the_objects_fit(shop):
    versions = [version("v1"), version("v2", storage=False)]
    shop.sh.apply(shop.crd(versions=versions, conversion=behind_service(shop.namespace)))
    cart = shop.create()

    done = shop.crdsafe("apply", shop.crd(versions=versions, conversion={"strategy": "None"}))

    assert "did not show the objects at v2" in done.json()["unchecked"][0]["reason"]
    assert shop.get(version="v2")["spec"] == cart["spec"]


def test_the_printed_migration_lets_the_webhook_go(shop, webhook):
    shop.sh.apply(shop.crd())
    shop.create()
    shop.crdsafe("apply", converted(shop, webhook.conversion))
    versions = [version("v1", SMALL, served=False, storage=False), version("v2", obj(replicas=INTEGER))]
    source = shop.sh.write("off.yaml", shop.crd(versions=versions, conversion={"strategy": "None"}))

    blocked = shop.sh.crdsafe("apply", "-f", source, "--yes", expect=3)
    follow(shop.sh, blocked.out, "migrate")
    shop.sh.crdsafe("apply", "-f", source, "--yes")

    assert "Blocked by 1 finding" in blocked.out
    assert shop.get(version="v2")["spec"] == {"replicas": 1}


def test_with_the_webhook_off_objects_are_replayed_as_they_are_stored(shop, webhook):
    shop.sh.apply(shop.crd(conversion=webhook.conversion))
    shop.create(spec={"size": 100})
    strict = obj(size={**INTEGER, "maximum": 60})
    incoming = shop.crd(versions=[version("v1", strict, served=False, storage=False), version("v2", strict)])

    report = shop.crdsafe("diff", incoming, flags=["--allow", "conversion-disabled"], expect=3)

    hurt = report.findings("block")["bound-tightened"]
    assert (hurt["version"], hurt["objects"][0]["effect"]) == ("v2", "invalid")


def test_a_webhook_that_is_not_there_blocks_only_if_there_are_objects(shop):
    shop.sh.apply(shop.crd())
    incoming = converted(shop, behind_service(shop.namespace))
    shop.crdsafe("diff", incoming)
    shop.create()

    report = shop.crdsafe("apply", incoming, expect=3)

    assert "converter does not exist" in report.findings("block")["conversion-webhook-missing"]["message"]


def test_the_switch_waits_for_helm_and_is_undone_if_the_webhook_does_not_convert(helm_shop, webhook):
    shop, revisions = helm_shop, []
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    cart = shop.create()
    chart = shop.chart(crds=[converted(shop, webhook.conversion)])

    def old_controller(*_):
        records = shop.sh.plane.api(
            "GET", f"/api/v1/namespaces/{shop.namespace}/secrets?labelSelector=status=deployed"
        )
        revisions.append(records["items"][0]["metadata"]["labels"]["version"])
        raise ValueError("no such version")

    webhook.convert = old_controller
    failed = shop.guarded("upgrade", chart, "--timeout", "2s", expect=1)
    assert set(revisions) == {"2"}, "no conversion was needed before Helm had finished"
    assert "Kind=Widget failed: (withheld" in failed.err
    assert "no such version" not in failed.err
    assert (shop.live["spec"]["conversion"], shop.live["status"]["storedVersions"]) == (
        {"strategy": "None"},
        ["v1"],
    )

    webhook.convert = RENAME
    shop.guarded("upgrade", chart)
    assert shop.still_has(cart, "v2")
    assert shop.live["status"]["storedVersions"] == ["v1", "v2"]
    shop.sh.plane.api("DELETE", shop.path("cart"))


def test_what_cannot_be_held_back_blocks_and_says_why(shop):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    shop.create()
    here, elsewhere = (converted(shop, behind_service(name)) for name in (shop.namespace, "kube-system"))

    held = shop.guarded("diff", shop.chart(crds=[here], templates=[service()]), "-o", "json")
    misplaced = shop.guarded(
        "upgrade", shop.chart(crds=[elsewhere], templates=[service("dashboard")]), expect=3
    )
    chart = shop.chart(templates=[here, service()])
    shop.guarded("diff", chart)
    older = Shop(Shell(shop.sh.plane, shop.sh.home / "older", HELM_VERSIONS[0]), shop.group, shop.namespace)
    templated = older.guarded("upgrade", chart, "--post-renderer=cat", expect=3)

    assert "versions and conversion as before" in held.json()["steps"][1]["description"]
    assert "the chart does not create it" in misplaced.err
    assert "Helm applies a templated CRD before the controller" in templated.err


@on_both_helms
def test_a_ca_from_a_throwaway_render_is_never_applied(helm_shop):
    shop = helm_shop
    conversion = behind_service(shop.namespace)
    conversion["webhook"]["clientConfig"]["caBundle"] = "CA"
    crd = json.dumps(shop.crd(conversion=conversion), indent=1).replace('"CA"', "{{ $ca | quote }}")
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: ca}\ndata: {ca: {{ $ca }} }"
    chart = shop.chart(templates=[f'{{{{ $ca := (genCA "x" 1).Cert | b64enc }}}}\n{crd}\n---\n{secret}'])

    def bundle():
        return shop.live["spec"]["conversion"]["webhook"]["clientConfig"].get("caBundle")

    shop.sh.crdsafe("apply", chart, "--release", "shop", "-n", shop.namespace, "--yes")
    assert bundle() is None
    for _ in range(2):
        shop.guarded("upgrade", chart, "--install")
        assert (
            bundle()
            == shop.sh.plane.api("GET", f"/api/v1/namespaces/{shop.namespace}/secrets/ca")["data"]["ca"]
        )


def test_the_printed_undo_crosses_a_first_webhook(shop, widgets):
    shop.sh.apply(shop.crd(versions=[version("v1", obj(note=STRING))]))
    widgets.apply("cart", {"note": "precious"})

    with ConversionWebhook(renaming({"v1": "note", "v2": "remark"})) as webhook:
        new = shop.crd(versions=[version("v2", obj(remark=STRING))], conversion=webhook.conversion)
        done = shop.crdsafe("apply", new, flags=["--migrate"])
        assert widgets.in_etcd()["cart"]["spec"] == {"remark": "precious"}
        follow(shop.sh, done.json()["backups"][0]["undo"], "restore")

    assert shop.live["spec"]["conversion"] == {"strategy": "None"}
    assert widgets.get("cart")["spec"] == {"note": "precious"}
