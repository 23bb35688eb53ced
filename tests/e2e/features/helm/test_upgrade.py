import json

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import config_map, hook, own, when, write_chart
from tests.support.shop import SMALL, WIDE, WIDER, on_both_helms


def plain_helm_still_works(shop):
    """A further schema change and a rollback, with no conflict."""
    shop.helm("upgrade", shop.chart(templates=[shop.crd(obj(size=INTEGER, colour=STRING, note=STRING))]))
    assert "note" in shop.fields
    shop.helm("rollback")
    assert "note" not in shop.fields


@on_both_helms
def test_a_changed_and_a_new_crd_in_crds_arrive_on_upgrade(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))

    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDE), shop.crd(kind="Gadget")]), "-o", "json")

    assert shop.fields == {"size", "colour"}
    assert shop.sh.crd(f"gadgets.{shop.group}")
    assert done.json()["version"] == 2, "stdout is Helm's alone"
    assert f"~ {shop.name}" in done.err


@on_both_helms
def test_crds_that_move_to_templates_are_adopted_and_outlive_a_rollback(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))
    cart = shop.create()
    templated = shop.chart(templates=[shop.crd(WIDE)])
    assert "invalid ownership metadata" in shop.helm("upgrade", templated, expect=1).err

    shop.guarded("upgrade", templated)
    assert shop.fields == {"size", "colour"}
    plain_helm_still_works(shop)
    shop.helm("rollback", "1")

    assert shop.still_has(cart)


@on_both_helms
def test_kubectl_apply_with_release_prepares_for_plain_helm(helm_shop):
    shop = helm_shop
    shop.sh.kubectl("apply", "-f", shop.sh.write("crd.json", shop.crd(SMALL)))
    shop.helm("install", shop.chart())
    chart = shop.chart(templates=[shop.crd(WIDE)])

    shop.sh.crdsafe("apply", chart, "--release", "shop", "-n", shop.namespace, "--yes")
    assert shop.revision() == 1
    shop.helm("upgrade", chart)

    plain_helm_still_works(shop)
    shop.helm("rollback", "1")
    assert shop.live, "a rollback past the adoption keeps it"


@on_both_helms
def test_a_templated_crd_and_its_objects_install_in_one_command(helm_shop):
    shop = helm_shop
    objects = [own(shop.widget("cart")), hook(own(shop.widget("welcome")), "post-install")]
    chart = shop.chart(templates=[shop.crd(SMALL), *objects])
    assert "no matches for kind" in shop.helm("install", chart, expect=1).err

    shop.guarded("install", chart)

    assert shop.get("cart")
    assert shop.get("welcome")
    plain_helm_still_works(shop)


def test_an_upgrade_that_would_erase_a_field_in_use_changes_nothing(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE)]))
    shop.create(spec={"colour": "secret-red"})
    before = shop.live
    narrower = shop.chart(templates=[shop.crd(SMALL)])

    blocked = shop.guarded("upgrade", narrower, expect=3)
    report = shop.guarded("diff", narrower, "-o", "json", expect=3)

    assert blocked.out == ""
    assert f"{shop.namespace}/cart" in blocked.err
    assert "secret-red" not in blocked.err + report.out
    assert report.findings("block")["field-removed"]["objectCount"] == 1
    assert (shop.live, shop.revision()) == (before, 1)


@on_both_helms
def test_a_chart_that_changes_a_crd_together_with_its_own_object_only_warns(helm_shop):
    shop = helm_shop
    shop.guarded("install", shop.chart(templates=[shop.crd(WIDE), own(shop.widget(spec={"colour": "red"}))]))

    forgetful = shop.chart(templates=[shop.crd(SMALL), own(shop.widget(spec={"colour": "red"}))])
    shop.guarded("upgrade", forgetful, expect=3)
    done = shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(SMALL), own(shop.widget(spec={"size": 2}))])
    )

    assert "this Helm upgrade replaces it" in done.err
    assert shop.get()["spec"] == {"size": 2}


@on_both_helms
def test_a_type_change_of_the_charts_own_object_blocks_only_where_helms_write_would_fail(helm_shop):
    shop = helm_shop
    shop.guarded("install", shop.chart(crds=[shop.crd(SMALL)], templates=[own(shop.widget())]))
    retyped = shop.chart(crds=[shop.crd(obj(size=STRING))], templates=[own(shop.widget(spec={"size": "L"}))])

    if shop.sh.helm_version.startswith("3"):
        shop.guarded("upgrade", retyped)
        assert shop.get()["spec"] == {"size": "L"}
    else:
        shop.guarded("upgrade", retyped, expect=3)
        assert "helm upgrade failed" in shop.guarded("upgrade", retyped, "--allow=type-changed", expect=1).err


@on_both_helms
def test_a_keep_annotation_survives_upgrades_even_when_the_chart_drops_its_own(helm_shop):
    shop = helm_shop
    kept = shop.crd(SMALL, metadata={"annotations": {"helm.sh/resource-policy": "keep"}})
    shop.helm("install", shop.chart(templates=[kept]))

    for schema in WIDE, WIDER:
        shop.guarded("upgrade", shop.chart(templates=[shop.crd(schema)]))
        assert shop.annotations["helm.sh/resource-policy"] == "keep"

    plain_helm_still_works(shop)
    assert shop.annotations["helm.sh/resource-policy"] == "keep"


@on_both_helms
def test_a_crd_of_another_release_blocks_as_a_template_and_is_skipped_in_crds(helm_shop):
    shop = helm_shop
    shop.sh.helm("install", "other", shop.chart(templates=[shop.crd(WIDE)]), "-n", shop.namespace)
    before = shop.live

    blocked = shop.guarded("install", shop.chart(templates=[shop.crd(WIDE)]), expect=3)
    done = shop.guarded("install", shop.chart(crds=[shop.crd(WIDER), config_map("from-crds")]))

    assert f"Helm release {shop.namespace}/other owns it" in blocked.err
    assert "the live copy lacks .spec.weight" in done.err
    assert shop.live == before
    shop.sh.kubectl("get", "configmap", "from-crds", "-n", shop.namespace)


@on_both_helms
def test_an_install_does_not_overwrite_a_newer_or_an_excluded_crd(helm_shop):
    shop = helm_shop

    def marked(spec, number, **options):
        return shop.crd(spec, metadata={"labels": {"app.kubernetes.io/version": number}}, **options)

    shop.sh.apply(marked(WIDE, "2.0.0"))
    before = shop.live
    chart = shop.chart(crds=[marked(SMALL, "1.10.0"), shop.crd(kind="Gadget")])

    done = shop.guarded("upgrade", chart, "--install", "--exclude", "gadgets.*")

    assert "downgrade" in done.err
    assert shop.live == before
    assert shop.sh.crd(f"gadgets.{shop.group}") is None
    templated = shop.chart(templates=[shop.crd(kind="Gadget")])
    assert "exclude-impossible" in shop.guarded("upgrade", templated, "--exclude=gadgets.*", expect=3).err


@on_both_helms
def test_a_crd_that_is_a_hook_is_left_for_helm_3_to_create(helm_shop):
    shop = helm_shop
    shop.guarded("install", shop.chart(templates=[hook(shop.crd(SMALL), "pre-install")]))

    shop.guarded("upgrade", shop.chart(templates=[hook(shop.crd(WIDE), "pre-install")]))
    assert shop.fields == {"size", "colour"}

    always = shop.chart(templates=[hook(shop.crd(WIDE), "pre-install,pre-upgrade")])
    on_helm_3 = shop.sh.helm_version.startswith("3")
    upgraded = shop.guarded("upgrade", always, expect=3 if on_helm_3 else 0)
    assert ("hook-crd-exists" in upgraded.err) == on_helm_3
    shop.helm("upgrade", always, expect=1 if on_helm_3 else 0)


def test_moving_storage_warns_that_an_automatic_rollback_would_fail(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    moved = shop.chart(templates=[shop.crd(versions=[version("v1", storage=False), version("v2")])])

    assert "rollback-would-fail" in shop.guarded("upgrade", moved, "--atomic").err
    assert "storedVersions" in shop.helm("rollback", expect=1).err


@on_both_helms
def test_only_enabled_subcharts_give_their_crds(helm_shop):
    shop = helm_shop
    dependencies = [
        {"name": name, "version": "1.0.0", "condition": f"{name}.enabled"} for name in ("on1", "off1")
    ]
    values = {"on1": {"enabled": True}, "off1": {"enabled": False}}
    two_in_one = "\n---\n".join(json.dumps(shop.crd(kind=kind)) for kind in ("Widget", "Bolt"))
    chart = shop.chart(crds=[two_in_one], dependencies=dependencies, values=values)
    (chart / "templates" / "crds").mkdir()
    (chart / "templates" / "crds" / "a.yaml").write_text(json.dumps(shop.crd(kind="Gadget"), indent=1))
    write_chart(chart / "charts" / "off1", name="off1", crds=[shop.crd(kind="Nut")])
    packed = write_chart(shop.sh.home / "on1", name="on1", crds=[shop.crd(kind="Screw")])
    shop.sh.helm("package", packed, "--destination", chart / "charts")

    def plurals(result):
        return {entry["name"].split(".")[0] for entry in result.json()["crds"]}

    enabled = {"widgets", "bolts", "gadgets", "screws"}
    assert plurals(shop.sh.crdsafe("diff", chart, "-o", "json")) == enabled
    assert plurals(shop.guarded("diff", chart, "-o", "json")) == enabled
    assert plurals(shop.guarded("diff", chart, "-o", "json", "--skip-crds")) == {"gadgets"}
    shop.guarded("install", chart, "--set", "off1.enabled=true,on1.enabled=false")
    assert plurals(shop.guarded("diff", chart, "-o", "json")) == enabled - {"screws"} | {"nuts"}


@on_both_helms
def test_a_version_that_the_release_uses_stays_served_until_helm_is_done(helm_shop):
    shop = helm_shop
    both = [version("v1alpha1", storage=False), version("v1")]
    old_object = own(shop.widget(version="v1alpha1"))
    for place in "crds", "templates":
        parts = {"templates": [old_object]}
        parts[place] = [*parts.get(place, []), shop.crd(versions=both)]
        shop.guarded("upgrade", shop.chart(**parts), "--install")
        cart = shop.get()
        parts = {"templates": [own(shop.widget())]}
        parts[place] = [*parts.get(place, []), shop.crd()]

        shop.guarded("upgrade", shop.chart(**parts), "--migrate")

        assert [served["name"] for served in shop.live["spec"]["versions"]] == ["v1"]
        assert shop.still_has(cart)


def test_when_helm_fails_its_code_is_kept_and_the_state_of_the_crds_is_told(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[config_map("Not_A_Name")])

    failed = shop.guarded("upgrade", chart, expect=1)

    assert f"1 CRD at the new version: {shop.name}" in failed.err
    assert "helm crdsafe rollback shop" in failed.err


def test_crds_from_a_hook_job_are_pointed_out_and_can_be_supplied(shop):
    container = {"name": "apply", "image": "kubectl", "command": ["kubectl", "apply", "-f", "/crds/"]}
    pod = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "setup"}, "spec": {"template": pod}}
    chart = shop.chart(templates=[hook(job, "pre-install,pre-upgrade")])

    blind = shop.guarded("diff", chart, "-o", "json")
    supplied = shop.guarded("diff", chart, "-o", "json", "--crds", shop.sh.write("crds.yaml", shop.crd()))

    assert "--crds" in blind.findings("warn")["crds-from-job"]["remedy"]
    assert supplied.json()["findings"] == []
    assert [entry["action"] for entry in supplied.json()["crds"]] == ["create"]


@on_both_helms
def test_a_crd_that_renders_only_once_another_is_served_is_checked_before_helm_writes_it(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE)]))
    shop.create(spec={"colour": "red"})
    late = when(f'.Capabilities.APIVersions.Has "{shop.group}/v1/Gadget"', shop.crd(SMALL))
    chart = shop.chart(crds=[shop.crd(kind="Gadget")], templates=[late])

    stopped = shop.guarded("upgrade", chart, expect=1)
    again = shop.guarded("upgrade", chart, expect=3)

    assert f"would also change {shop.name}" in stopped.err
    assert "field-removed" in again.err
    assert (shop.get()["spec"], shop.revision()) == ({"colour": "red"}, 1)


def test_such_a_crd_is_no_obstacle_if_it_is_new(shop):
    late = when(f'.Capabilities.APIVersions.Has "{shop.group}/v1/Gadget"', shop.crd())

    shop.guarded("install", shop.chart(crds=[shop.crd(kind="Gadget")], templates=[late]))

    assert shop.fields == {"size"}
