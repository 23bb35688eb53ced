"""The printed undo of a Helm command takes back the release, its CRDs and their objects."""

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import config_map, hook, own
from tests.support.company import ENDLESS_JOB, owning, specs
from tests.support.conversion import ConversionWebhook
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy
from tests.support.releases import deployed_chart, follow
from tests.support.rewrite_cases import NEW, OLD, RENAME
from tests.support.shop import on_both_helms
from tests.support.stored import MERGE, owned_by

WIDE, NARROW = obj(size=INTEGER, note=STRING), obj(size=INTEGER)
WIDER = obj(size=INTEGER, note=STRING, weight=INTEGER)
NOTED = {"size": 1, "note": "precious"}


@on_both_helms
@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_rewriting_upgrade_is_undone_and_later_edits_stay(helm_shop, widgets, place):
    shop = helm_shop
    shop.helm("install", shop.chart(**{place: [shop.crd(OLD)]}))
    widgets.apply("moved", {"size": 1, "legacyPort": 80})
    widgets.apply("edited", {"size": 1, "legacyPort": 81})
    widgets.apply("bystander")
    done = shop.guarded("upgrade", shop.chart(**{place: [shop.crd(NEW)]}), f"--rewrite={shop.name}={RENAME}")
    for name in "edited", "bystander":
        widgets.patch(name, {"spec": {"size": 2}})

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), shop.fields) == ("shop-1.0.0", {"size", "legacyPort"})
    assert specs(widgets) == {
        "bystander": {"size": 2},
        "edited": {"size": 2, "legacyPort": 81},
        "moved": {"size": 1, "legacyPort": 80},
    }


@on_both_helms
def test_an_uninstall_is_undone(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE), config_map()]))
    widgets.apply("cart", NOTED)
    done = shop.guarded("uninstall", "--allow", f"helm-deletes-crd:{shop.name}")
    shop.wait_deleted()

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": NOTED})
    shop.sh.kubectl("get", "configmap", "settings", "-n", shop.namespace)


def test_an_install_is_undone_and_its_crd_stays(helm_shop, widgets):
    shop = helm_shop
    shop.sh.apply(shop.crd(WIDE))
    widgets.apply("cart", NOTED)
    done = shop.guarded("install", shop.chart(templates=[shop.crd(NARROW)]), "--allow", "field-removed")

    follow(shop.sh, done.err, "restore")

    shop.helm("status", expect=1)
    wait_for(lambda: specs(widgets) == {"cart": NOTED}, "the value to show again")


@pytest.mark.parametrize("verb", ["install", "upgrade", "uninstall"])
def test_an_undo_prints_one_undo_of_its_own_and_that_takes_it_back(shop, widgets, verb):
    wide, narrow = (shop.chart(templates=[shop.crd(schema)]) for schema in (WIDE, NARROW))
    if verb == "install":
        shop.sh.apply(shop.crd(WIDE))
    else:
        shop.helm("install", wide)
    widgets.apply("cart", {"size": 1})
    done = shop.guarded(verb, f"--allow=helm-deletes-crd:{shop.name}" if verb == "uninstall" else narrow)
    if verb == "uninstall":
        shop.wait_deleted()
        # An undo that only creates things has nothing to save.
        shop.sh.apply(shop.crd(WIDER))

    undone = follow(shop.sh, done.err, "restore")

    said = undone.out + undone.err
    assert said.count("To undo:") == 1, said
    follow(shop.sh, said, "restore")
    if verb == "uninstall":
        shop.helm("status", expect=1)
    else:
        assert (deployed_chart(shop), shop.fields) == ("shop-2.0.0", {"size"})


@on_both_helms
def test_a_rollback_does_not_send_an_old_shape_to_a_new_crd(helm_shop, widgets):
    shop = helm_shop
    for verb, schema, field in ("install", OLD, "legacyPort"), ("upgrade", NEW, "port"):
        chart = shop.chart(crds=[shop.crd(schema)], templates=[own(shop.widget(spec={field: 8443}))])
        done = shop.guarded(verb, chart)

    assert "unknown-field" in shop.guarded("rollback", "1", expect=3).err
    assert specs(widgets) == {"cart": {"port": 8443}}
    follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": {"legacyPort": 8443}}


def test_a_retry_does_not_take_a_hooks_damage_for_an_edit(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[hook(ENDLESS_JOB, "pre-upgrade")])

    def play_the_job(request, forward):
        if request.writes and "/jobs" in request.path:
            widgets.patch("cart", {"spec": {"note": None}})
        return forward()

    with Proxy(shop.sh.plane, play_the_job) as proxy:
        first = shop.guarded("upgrade", chart, "--timeout=1s", env=proxy.env(shop.sh.home), expect=1)
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)

    follow(shop.sh, first.err.replace("--rollback", "--rollback --overwrite"), "restore")
    assert specs(widgets) == {"cart": NOTED}


@on_both_helms
def test_what_a_forced_upgrade_erases_is_named_and_undone(helm_shop, widgets):
    shop = helm_shop
    is_3 = shop.sh.helm_version.lstrip("v").startswith("3")
    client_side = () if is_3 else ("--server-side=false",)
    shop.helm("install", owning(shop, WIDE, {"size": 1}), *client_side)
    widgets.patch("cart", {"spec": {"note": "precious"}})

    force = "--force" if is_3 else "--force-replace"
    command = ("upgrade", owning(shop, WIDE, {"size": 2}), force, *client_side)
    assert "force-erases-values" in shop.guarded(*command, expect=3).err
    done = shop.guarded(*command, "--allow=force-erases-values")
    assert specs(widgets) == {"cart": {"size": 2}}
    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": NOTED}, done.err


@on_both_helms
def test_an_undo_names_a_later_edit_that_helm_would_overwrite(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, WIDE, {"size": 1}))
    done = shop.guarded("upgrade", owning(shop, WIDER, {"size": 2}))
    widgets.patch("cart", {"spec": {"size": 5}})

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert "Helm would overwrite later edits" in blocked.out
    assert (specs(widgets), "weight" in shop.fields) == ({"cart": {"size": 5}}, True)
    follow(shop.sh, blocked.out.partition("and go on, run:")[2], "restore")
    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": {"size": 1}})


def test_the_undo_of_an_uninstall_has_the_last_edit_before_the_deletion(shop, widgets):
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE)]))
    widgets.apply("cart")

    def edit(request, forward):
        if request.writes and request.method == "DELETE" and "/widgets/cart" in request.path:
            widgets.patch("cart", {"spec": NOTED})
        return forward()

    with Proxy(shop.sh.plane, edit) as proxy:
        done = shop.guarded("uninstall", f"--allow=helm-deletes-crd:{shop.name}", env=proxy.env(shop.sh.home))
    shop.wait_deleted()

    follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": NOTED}


def test_what_the_newer_controller_erases_from_a_recreated_object_comes_back(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)], templates=[hook(ENDLESS_JOB, "pre-rollback")]))
    widgets.apply("cart", NOTED)
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(NARROW)]), "--allow=field-removed")
    widgets.delete("cart")

    def erase(request, forward):
        if request.writes and not request.by_crdsafe:
            widgets.patch("cart", {"spec": {"note": None}})
        return forward()

    with Proxy(shop.sh.plane, erase) as proxy:
        undo = done.err.replace("--rollback", "--rollback --no-hooks")
        follow(shop.sh, undo, "restore", env=proxy.env(shop.sh.home))

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": NOTED})


def test_a_crd_that_is_a_rollback_hook_does_not_stop_the_undo(shop, widgets):
    shop.helm("install", shop.chart(templates=[hook(shop.crd(WIDE), "pre-install,pre-rollback")]))
    cart = widgets.apply("cart", NOTED)
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDER)]))

    undone = follow(shop.sh, done.err, "restore")

    assert "without hooks, as one is a CRD" in undone.out + undone.err
    assert (deployed_chart(shop), shop.still_has(cart)) == ("shop-1.0.0", True)


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_webhook_that_has_moved_goes_back_only_with_its_release(shop, widgets, place):
    def served_by(controller):
        def convert(manifest, source, target):
            path = f"/api/v1/namespaces/{shop.namespace}/configmaps/{controller}"
            if shop.sh.plane.request("GET", path).status != 200:
                raise ValueError("connection refused")

        return ConversionWebhook(convert)

    def chart(webhook, controller):
        versions = [version("v1", WIDE), version("v2", WIDE, storage=False)]
        crd = shop.crd(versions=versions, conversion=webhook.conversion)
        parts = {"crds": [], "templates": [config_map(controller)]}
        parts[place].append(crd)
        return shop.chart(**parts)

    with served_by("old") as old, served_by("new") as new:
        shop.helm("install", chart(old, "old"))
        widgets.apply("cart", NOTED)
        done = shop.guarded("upgrade", chart(new, "new"))

        follow(shop.sh, done.err, "restore")

        assert (deployed_chart(shop), shop.live["spec"]["conversion"]) == ("shop-1.0.0", old.conversion)
        assert specs(widgets.at("v2")) == {"cart": NOTED}


@pytest.mark.parametrize("by_crdsafe", [True, False])
def test_a_later_schema_stays_unless_the_new_controller_may_have_written_it(shop, widgets, by_crdsafe):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[hook(config_map("late"), "post-upgrade")])
    done = shop.guarded("upgrade", chart)
    if by_crdsafe:
        shop.crdsafe("apply", shop.crd(WIDER))
    else:
        shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}", {"spec": shop.crd(WIDER)["spec"]}, MERGE)

    follow(shop.sh, done.err, "restore")

    assert ("weight" in shop.fields) == by_crdsafe


def test_the_undo_does_not_bring_back_an_object_that_the_undone_chart_created(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    templates = [own(shop.widget("extra", {"port": 1})), hook(ENDLESS_JOB, "post-upgrade")]
    chart = shop.chart(crds=[shop.crd(NEW)], templates=templates)
    failed = shop.guarded("upgrade", chart, f"--rewrite={shop.name}={RENAME}", "--timeout=2s", expect=1)

    follow(shop.sh, failed.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "legacyPort": 80}}


def test_an_item_that_someone_removed_from_a_keyed_list_blocks_the_undo(shop, widgets):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    users = {"type": "array", "items": obj(name=STRING) | {"required": ["name"]}, **keyed}

    def naming(*names):
        return {"users": [{"name": name} for name in names]}

    shop.helm("install", owning(shop, obj(users=users), naming("a", "b")))
    done = shop.guarded("upgrade", owning(shop, obj(users=users, size=INTEGER), naming("a", "b", "c")))
    widgets.patch("cart", {"spec": naming("a", "c")})

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert "would overwrite later edits" in blocked.out + blocked.err


def test_an_object_that_goes_after_a_retry_comes_back_with_the_edits_between_the_tries(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(NARROW)], templates=[config_map(labels={"not a key": ""})])
    shop.guarded("upgrade", chart, "--allow=field-removed", expect=1)
    widgets.patch("cart", {"spec": {"size": 2}})
    done = shop.guarded(
        "upgrade", shop.chart(crds=[shop.crd(NARROW)], templates=[hook(config_map("late"), "post-upgrade")])
    )
    widgets.delete("cart")

    follow(shop.sh, done.err, "restore")

    assert ("also holds" in done.err, specs(widgets)) == (True, {"cart": NOTED | {"size": 2}})


def test_a_value_that_the_saved_crd_has_no_place_for_is_named(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    widgets.apply("cart")
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[hook(ENDLESS_JOB, "pre-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    widgets.apply("fresh", NOTED)
    failed = shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    widgets.delete("fresh")

    undone = follow(shop.sh, failed.err, "restore")

    assert "1 object cannot get .spec.note back" in undone.out + undone.err
    assert specs(widgets)["fresh"] == {"size": 1}


def test_a_recreated_object_is_fixed_also_where_no_crd_has_changed(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    done = shop.guarded(
        "upgrade", shop.chart(templates=[hook(config_map("late"), "post-upgrade")], crds=[shop.crd(WIDE)])
    )
    widgets.delete("cart")

    def erase(request, forward):
        if request.writes and not request.by_crdsafe:
            widgets.patch("cart", {"spec": {"note": None}})
        return forward()

    with Proxy(shop.sh.plane, erase) as proxy:
        follow(shop.sh, done.err, "restore", env=proxy.env(shop.sh.home))

    assert specs(widgets) == {"cart": NOTED}


def test_a_dependent_that_the_uninstall_has_begun_to_delete_comes_back(shop, widgets):
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE), config_map()]))
    owner = shop.sh.plane.api("GET", f"/api/v1/namespaces/{shop.namespace}/configmaps/settings")
    widgets.apply("cart", NOTED, ownerReferences=[owned_by(owner)], finalizers=["acme.io/cleanup"])

    def collect(request, forward):
        response = forward()
        if request.method == "DELETE" and "/configmaps/settings" in request.path:
            widgets.delete("cart")
        return response

    with Proxy(shop.sh.plane, collect) as proxy:
        done = shop.guarded("uninstall", f"--allow=helm-deletes-crd:{shop.name}", env=proxy.env(shop.sh.home))
    widgets.patch("cart", {"metadata": {"finalizers": None}})
    shop.wait_deleted()

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": NOTED}


def undo_beside_a_collector(shop, widgets, events, before_undo):
    """A hook owns a Widget with a finalizer, which is collected if the undo's rollback replaces that hook."""
    templates = [hook(own(shop.widget("owner")), f"pre-install,{events}")]
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)], templates=templates))
    widgets.apply(
        "cart", NOTED, ownerReferences=[owned_by(widgets.get("owner"))], finalizers=["acme.io/cleanup"]
    )
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDER)], templates=templates))
    before_undo()

    def collect(request, forward):
        is_due = request.method == "DELETE" and request.path.partition("?")[0].endswith("/widgets/owner")
        if is_due and widgets.get("cart")["metadata"].get("ownerReferences"):
            widgets.delete("cart")
        return forward()

    with Proxy(shop.sh.plane, collect) as proxy:
        return follow(shop.sh, done.err, "restore", env=proxy.env(shop.sh.home))


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_dependent_of_a_hook_is_linked_only_once_the_rollback_has_replaced_that(shop, widgets, is_gone):
    def let_go():
        if is_gone:
            widgets.patch("cart", {"metadata": {"finalizers": None}})
            widgets.delete("cart")

    with shop.sh.plane.controllers_paused():
        undo_beside_a_collector(shop, widgets, "pre-upgrade,pre-rollback", let_go)
        found = widgets.get("cart")["metadata"]

    assert (found.get("deletionTimestamp"), found.get("annotations")) == (None, None)
    assert found["ownerReferences"] == [owned_by(widgets.get("owner"))]


def test_an_undo_names_a_saved_object_that_began_to_go_while_helm_ran(shop, widgets):
    undone = undo_beside_a_collector(shop, widgets, "pre-rollback", lambda: None)

    assert "1 object being deleted now" in undone.out + undone.err


def test_a_kept_crd_goes_back_into_a_release_that_helm_4_applies_client_side(shop, widgets):
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE)]), "--server-side=false")
    widgets.apply("cart", NOTED)
    done = shop.guarded("upgrade", shop.chart(templates=[config_map()]), "--server-side=false")

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": NOTED})
