"""Losses that neither the chart's manifest nor its dry run shows."""

import json

from tests.support.builders import version
from tests.support.charts import config_map, hook, when
from tests.support.conversion import ConversionWebhook, scaling
from tests.support.shop import SMALL, WIDE, on_both_helms

BROKEN = config_map("Not_A_Name")


def policy(value):
    return {"annotations": {"helm.sh/resource-policy": value}}


def listed(*items, **metadata):
    return {"apiVersion": "v1", "kind": "List", "metadata": {"name": "all", **metadata}, "items": items}


def test_a_crd_that_is_rendered_only_while_out_of_date_survives_its_update(shop):
    def chart(edition, schema):
        live = f'(lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "{shop.name}")'
        outdated = f'ne (dig "metadata" "labels" "edition" "" {live}) "{edition}"'
        return shop.chart(
            templates=[when(outdated, shop.crd(schema, metadata={"labels": {"edition": edition}}))]
        )

    shop.helm("install", chart("first", SMALL))
    cart = shop.create()

    shop.guarded("upgrade", chart("second", WIDE))

    assert shop.still_has(cart)
    assert shop.fields == {"size", "colour"}


def test_another_resource_policy_does_not_defeat_the_guard(shop):
    crd = shop.crd(WIDE, metadata=policy("delete"))
    shop.helm("install", shop.chart(templates=[shop.crd(metadata=policy("delete"))]))
    cart = shop.create()

    shop.guarded("upgrade", shop.chart(crds=[crd]))
    failing = shop.chart(templates=[crd, hook(BROKEN, "post-upgrade")])

    assert "has been rolled back" in shop.guarded("upgrade", failing, "--atomic", expect=1).err
    assert shop.still_has(cart)


def test_a_hook_that_is_a_list_would_be_deleted_with_its_crds(shop):
    chart = shop.chart(templates=[hook(listed(shop.crd()), "pre-install,pre-upgrade")])
    shop.helm("install", chart)
    cart = shop.create()

    assert (
        f"a hook that is a List before it creates it again: {shop.namespace}/cart"
        in shop.guarded("upgrade", chart, expect=3).err
    )
    assert shop.still_has(cart)


def test_a_rollback_checks_the_crds_among_its_hooks(shop):
    for verb, schema in ("install", SMALL), ("upgrade", WIDE):
        shop.helm(
            verb, shop.chart(templates=[hook(shop.crd(schema), "pre-install,pre-upgrade,pre-rollback")])
        )
    shop.create(spec={"colour": "red"})

    assert "field-removed" in shop.guarded("rollback", expect=3).err


def test_an_automatic_rollback_to_a_crd_that_objects_have_outgrown_blocks(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    chart = shop.chart(templates=[shop.crd(WIDE)])
    shop.sh.crdsafe("apply", chart, "--release", "shop", "-n", shop.namespace, "--yes")
    shop.create(spec={"colour": "red"})

    blocked = shop.guarded("upgrade", chart, "--atomic", expect=3)

    assert "rollback-hurts-objects" in blocked.err
    assert ".spec.colour is gone" in blocked.err


def test_an_excluded_crd_outlives_an_automatic_rollback(shop):
    shop.helm("install", shop.chart())
    chart = shop.chart(templates=[shop.crd(), hook(BROKEN, "post-upgrade")])
    shop.helm("upgrade", chart, expect=1)
    cart = shop.create()

    shop.guarded("upgrade", chart, "--atomic", "--exclude", "*", expect=1)

    assert shop.still_has(cart)


def test_force_would_wipe_the_conversion_that_a_controller_wrote(shop):
    chart = shop.chart(templates=[shop.crd(versions=[version("v1"), version("v2", storage=False)])])
    shop.helm("install", chart)
    shop.create()
    with ConversionWebhook(scaling({"v1": 1, "v2": 1000})) as webhook:
        patch = json.dumps({"spec": {"conversion": webhook.conversion}})
        shop.sh.kubectl("patch", "crd", shop.name, "--type=merge", "--field-manager=operator", "-p", patch)

        blocked = shop.guarded("upgrade", chart, "--force-replace", "--server-side=false", expect=3)
        shop.helm("upgrade", chart, "--force-replace", "--server-side=false")

    assert "conversion-disabled" in blocked.err
    assert shop.live["spec"]["conversion"] == {"strategy": "None"}, "which is what plain Helm does"


def test_uninstall_deletes_no_object_that_plain_helm_leaves(shop):
    spared = [shop.widget("spelled", **policy("Keep")), listed(shop.widget("listed"), **policy("keep"))]
    shop.helm("install", shop.chart(crds=[shop.crd()], templates=[*spared, shop.widget("plain")]))

    shop.guarded("uninstall")

    assert [name for name in ("spelled", "listed", "plain") if shop.get(name)] == ["spelled", "listed"]


def test_the_items_of_a_typed_list_are_crds(helm_shop):
    shop = helm_shop

    def chart(schema):
        item = {key: value for key, value in shop.crd(schema).items() if key not in ("apiVersion", "kind")}
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinitionList"}
        return shop.chart(templates=[{**kind, "items": [item]}])

    shop.helm("install", chart(WIDE))
    cart = shop.create(spec={"colour": "red"})

    assert "field-removed" in shop.guarded("upgrade", chart(SMALL), expect=3).err
    shop.guarded("uninstall", "--keep-crds")
    assert shop.still_has(cart)


def test_a_hook_that_is_a_narrower_copy_of_a_template_is_checked_too(shop):
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE), hook(shop.crd(SMALL), "pre-delete")]))
    shop.create(spec={"colour": "red"})
    chart = shop.chart(templates=[shop.crd(WIDE), hook(shop.crd(SMALL), "post-upgrade")])

    assert ".spec.colour is gone" in shop.guarded("upgrade", chart, expect=3).err
    assert ".spec.colour is gone" in shop.guarded("uninstall", "--keep-crds", expect=3).err


@on_both_helms
def test_the_ca_that_a_controller_wrote_outlives_the_charts(helm_shop):
    shop = helm_shop
    with ConversionWebhook() as packaged, ConversionWebhook() as rotated:
        shipped, bundle = packaged.conversion, rotated.conversion["webhook"]["clientConfig"]["caBundle"]
    chart = shop.chart(templates=[shop.crd(conversion=shipped)])
    shop.helm("install", chart)
    patch = json.dumps({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}})
    shop.sh.kubectl("patch", "crd", shop.name, "--type=merge", "--field-manager=operator", "-p", patch)
    flags = ["--force"] if shop.sh.helm_version.startswith("3") else []

    shop.guarded("upgrade", chart, *flags)
    blocked = shop.guarded("rollback", "1", *flags, expect=3)

    assert "ca-overwritten" in blocked.err
    assert bundle != shipped["webhook"]["clientConfig"]["caBundle"]
    assert shop.live["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] == bundle


def test_all_of_crds_is_judged_before_an_install_writes(shop):
    kustomization = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}

    blocked = shop.guarded("install", shop.chart(crds=[shop.crd(), BROKEN]), expect=3)
    assert ("crds-entry-refused" in blocked.err, "crds/1.yaml" in blocked.err, shop.live) == (
        True,
        True,
        None,
    )

    done = shop.guarded("install", shop.chart(crds=[shop.crd(), kustomization]))
    assert "crds/1.yaml is for Kustomize" in done.err
