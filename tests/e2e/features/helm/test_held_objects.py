"""A custom resource that the chart states and that someone else writes too."""

import pytest

from tests.support.admission import mutating
from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import hook, own
from tests.support.company import ENDLESS_JOB, owning, specs
from tests.support.releases import deployed_chart, follow
from tests.support.rewrite_cases import NEW, OLD, RENAME
from tests.support.shop import on_both_helms

USERS = {
    "type": "array",
    "items": obj(name=STRING, role=STRING) | {"required": ["name"]},
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name"],
}
SPEC = obj(
    size=INTEGER,
    debug=STRING,
    hosts={"type": "array", "items": STRING},
    tls=obj(mode=STRING, secret=STRING),
    users=USERS,
    selector=obj(app=STRING, tier=STRING) | {"x-kubernetes-map-type": "atomic"},
    endpoints={"type": "array", "items": obj(interval=STRING, tls=obj(mode=STRING))},
)
HOTFIX = {"size": 5, "hosts": ["a", "hotfix"], "debug": "on"}


def forcing(shop):
    return ["--force-conflicts"] if shop.sh.helm_version.startswith("4") else []


def client_side(shop):
    return ["--server-side=false"] if shop.sh.helm_version.startswith("4") else []


def test_a_value_that_the_chart_drops_is_not_lost_because_another_has_been_edited(shop, widgets):
    shop.helm("install", owning(shop, SPEC, {"size": 1, "debug": "on"}), "--server-side=false")
    widgets.patch("cart", {"spec": {"size": 5}})

    done = shop.guarded("upgrade", owning(shop, SPEC, {"size": 1}))

    assert (specs(widgets), "others changed none" in done.err) == ({"cart": {"size": 5}}, True)


@on_both_helms
def test_the_undo_returns_what_was_set_by_hand_before_the_upgrade(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, SPEC, {"size": 1, "hosts": ["a"]}))
    widgets.patch("cart", {"spec": HOTFIX})
    stated = {"size": 2, "hosts": ["a", "b"], "debug": "on"}
    done = shop.guarded("upgrade", owning(shop, SPEC, stated), *forcing(shop))
    assert specs(widgets) == {"cart": stated}

    undone = follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": HOTFIX})
    assert "edits-kept" not in undone.out + undone.err


def test_the_undo_returns_what_an_automatic_rollback_overwrote(shop, widgets):
    shop.helm("install", owning(shop, SPEC, {"size": 1, "hosts": ["a"]}), "--server-side=false")
    widgets.patch("cart", {"spec": HOTFIX})
    chart = owning(shop, SPEC, {"size": 1, "hosts": ["a", "b"]}, hook(ENDLESS_JOB, "post-upgrade"))
    failed = shop.guarded("upgrade", chart, "--rollback-on-failure", "--timeout=2s", expect=1)
    assert specs(widgets)["cart"]["hosts"] == ["a"]
    assert "Helm overwrites what someone else has set in .spec.hosts" in failed.err
    assert "others changed none" in failed.err

    follow(shop.sh, failed.err, "restore")

    assert specs(widgets) == {"cart": HOTFIX}


def test_what_forced_conflicts_reset_is_saved_though_its_manifest_is_unchanged(shop, widgets):
    stated = {"size": 1, "hosts": ["a"]}
    shop.helm("install", owning(shop, SPEC, stated))
    widgets.patch("cart", {"spec": HOTFIX})
    done = shop.guarded("upgrade", owning(shop, SPEC, stated), "--force-conflicts")
    assert specs(widgets) == {"cart": HOTFIX | stated}

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": HOTFIX}


def test_an_upgrade_that_failed_on_a_conflict_is_undone_without_a_waiver(shop, widgets):
    shop.helm("install", owning(shop, SPEC, {"size": 1, "debug": "1"}))
    widgets.patch("cart", {"spec": {"size": 5}})
    failed = shop.guarded("upgrade", owning(shop, SPEC, {"size": 1, "debug": "2"}), expect=1)

    follow(shop.sh, failed.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": {"size": 5, "debug": "1"}})


def test_a_conflict_over_an_unchanged_manifest_is_undone_without_a_waiver(shop, widgets):
    gadgets = shop.crd(kind="Gadget")
    cart = own(shop.widget(spec={"size": 1}))
    shop.helm("install", shop.chart(crds=[shop.crd(SPEC)], templates=[cart]))
    shop.sh.apply(gadgets)
    widgets.patch("cart", {"spec": {"size": 5}})
    wider = shop.crd(SPEC, kind="Gadget")
    failed = shop.guarded("upgrade", shop.chart(crds=[shop.crd(SPEC), wider], templates=[cart]), expect=1)

    follow(shop.sh, failed.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": {"size": 5}})


def renamed_beside_an_edit(shop, widgets, port):
    shop.helm("install", owning(shop, OLD, {"legacyPort": 80}))
    widgets.patch("cart", {"spec": {"legacyPort": 8080}})
    return owning(shop, NEW, {"port": port}), f"--rewrite={shop.name}={RENAME}"


@on_both_helms
def test_a_rename_does_not_put_the_charts_value_in_place_of_an_edit(helm_shop, widgets):
    shop = helm_shop
    chart, rewrite = renamed_beside_an_edit(shop, widgets, 80)

    blocked = shop.guarded("upgrade", chart, expect=3).err
    assert ("Give it the live value first" in blocked, "with no loss" in blocked) == (True, False)
    assert "the chart states another" in shop.guarded("upgrade", chart, rewrite, expect=3).err

    done = shop.guarded("upgrade", chart, rewrite, "--allow=helm-overwrites-edit", *forcing(shop))
    assert specs(widgets) == {"cart": {"port": 80}}
    undone = follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": {"legacyPort": 8080}}
    assert "helm-overwrites-edit" not in undone.out + undone.err


@on_both_helms
def test_a_rename_goes_through_once_the_chart_has_the_edited_value(helm_shop, widgets):
    done = helm_shop.guarded("upgrade", *renamed_beside_an_edit(helm_shop, widgets, 8080))

    assert (specs(widgets), "helm-overwrites-edit" in done.err) == ({"cart": {"port": 8080}}, False)


def test_an_edit_that_the_chart_leaves_or_takes_up_is_not_named(shop, widgets):
    shop.helm("install", owning(shop, SPEC, {"size": 1, "hosts": ["a"]}), "--server-side=false")
    widgets.patch("cart", {"spec": HOTFIX})

    done = shop.guarded(
        "upgrade", owning(shop, SPEC, {"size": 1, "hosts": ["a", "b", "hotfix"], "debug": "on"})
    )

    assert "helm-overwrites-edit" not in done.err


@pytest.mark.parametrize("verb", ["uninstall", "upgrade"])
def test_an_edited_object_that_helm_deleted_comes_back_as_it_was(shop, widgets, verb):
    shop.helm("install", owning(shop, SPEC, {"size": 1}))
    widgets.patch("cart", {"spec": HOTFIX})
    done = shop.guarded(verb, *([shop.chart(crds=[shop.crd(SPEC)])] if verb == "upgrade" else []))
    assert specs(widgets) == {}

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": HOTFIX})


@on_both_helms
def test_an_upgrade_that_was_undone_runs_again_with_no_flag(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, obj(legacyPort=INTEGER), {"legacyPort": 80}))
    chart = owning(shop, obj(port=INTEGER), {"port": 80})
    follow(shop.sh, shop.guarded("upgrade", chart).err, "restore")

    shop.guarded("upgrade", chart)

    assert specs(widgets) == {"cart": {"port": 80}}


def test_the_item_of_another_manager_is_no_later_edit(shop, widgets):
    ours, theirs = {"name": "a", "role": "reader"}, {"name": "x", "role": "owner"}
    shop.helm("install", owning(shop, SPEC, {"users": [ours]}))
    widgets.apply("cart", {"users": [theirs]}, manager="team")
    done = shop.guarded("upgrade", owning(shop, SPEC, {"users": [ours | {"role": "writer"}]}))

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"users": [ours, theirs]}}


@pytest.mark.parametrize(
    ("old", "new", "earlier", "later"),
    [
        pytest.param({}, {"tls": {"mode": "a"}}, {}, {"tls": {"secret": "s"}}, id="in a map that goes"),
        pytest.param({"debug": "old"}, {}, {}, {"debug": "later"}, id="in a field that comes back"),
        pytest.param({"size": 1}, {"size": 2}, {"size": 5}, {"size": 1}, id="back to the old chart's value"),
    ],
)
def test_a_later_edit_that_the_undo_would_lose_blocks_it(shop, widgets, old, new, earlier, later):
    shop.helm("install", owning(shop, SPEC, old), "--server-side=false")
    widgets.patch("cart", {"spec": earlier})
    done = shop.guarded("upgrade", owning(shop, SPEC, new))
    widgets.patch("cart", {"spec": later})
    edited = specs(widgets)

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert ("would overwrite later edits" in blocked.out, specs(widgets)) == (True, edited)


def test_a_later_edit_that_a_server_side_rollback_leaves_does_not_block(shop, widgets):
    shop.helm("install", owning(shop, SPEC, {"size": 1}))
    done = shop.guarded("upgrade", owning(shop, SPEC, {"size": 1, "tls": {"mode": "a"}}))
    widgets.patch("cart", {"spec": {"tls": {"secret": "s"}}})

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "tls": {"secret": "s"}}}


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_an_object_goes_to_a_new_version_with_a_new_field_and_back(shop, widgets, place):
    def chart(name, field):
        parts = {"crds": [], "templates": []}
        parts[place].append(shop.crd(versions=[version(name, obj(size=INTEGER, **{field: STRING}))]))
        parts["templates"].append(own(shop.widget(spec={"size": 1, field: "set"}, version=name)))
        return shop.chart(**parts)

    shop.guarded("install", chart("v1beta1", "old"))

    done = shop.guarded("upgrade", chart("v1", "new"), "--migrate")
    assert specs(widgets) == {"cart": {"size": 1, "new": "set"}}

    follow(shop.sh, done.err, "restore")
    assert specs(widgets.at("v1beta1")) == {"cart": {"size": 1, "old": "set"}}


@pytest.mark.parametrize(
    ("new", "program"),
    [
        (obj(host=obj(name=STRING, path=STRING)), ".spec = {host: {name: .spec.host, path: .spec.path}}"),
        (
            obj(routes={"type": "array", "items": obj(host=STRING, path=STRING)}),
            ".spec = {routes: [{host: .spec.host, path: .spec.path}]}",
        ),
    ],
    ids=["map", "list"],
)
def test_a_rewrite_that_read_an_absent_field_is_undone(shop, widgets, new, program):
    shop.helm("install", shop.chart(crds=[shop.crd(obj(host=STRING, path=STRING))]))
    widgets.apply("cart", {"host": "a.example"})
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(new)]), f"--rewrite={shop.name}={program}")

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"host": "a.example"}}


def annotated(shop, spec, **annotations):
    return shop.chart(crds=[shop.crd(SPEC)], templates=[own(shop.widget(spec=spec, annotations=annotations))])


def annotation(widgets, name):
    return widgets.get("cart")["metadata"]["annotations"].get(name)


@on_both_helms
def test_an_annotation_that_a_forced_upgrade_erases_blocks_and_is_undone(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, SPEC, {"size": 1}), *client_side(shop))
    widgets.patch("cart", {"metadata": {"annotations": {"external-name": "db-123"}}})
    upgrade = ("upgrade", owning(shop, SPEC, {"size": 2}), "--force-replace" if forcing(shop) else "--force")

    assert ".metadata.annotations.external-name" in shop.guarded(*upgrade, expect=3).err
    done = shop.guarded(*upgrade, "--allow=force-erases-values")
    assert (annotation(widgets, "external-name"), "others changed none" in done.err) == (None, True)

    follow(shop.sh, done.err, "restore")
    assert annotation(widgets, "external-name") == "db-123"


def test_an_annotation_that_was_set_by_hand_returns_and_a_later_one_blocks(shop, widgets):
    shop.helm("install", annotated(shop, {"size": 1}, paused="no"))
    widgets.patch("cart", {"metadata": {"annotations": {"paused": "before"}}})
    done = shop.guarded("upgrade", annotated(shop, {"size": 2}, paused="no"), "--force-conflicts")
    follow(shop.sh, done.err, "restore")
    assert annotation(widgets, "paused") == "before"

    done = shop.guarded("upgrade", annotated(shop, {"size": 3}, paused="no"), "--force-conflicts")
    widgets.patch("cart", {"metadata": {"annotations": {"paused": "later"}}})
    assert "would overwrite later edits" in follow(shop.sh, done.err, "restore", expect=3).out


def test_the_last_annotation_that_a_chart_drops_is_nobody_elses_change(shop, widgets):
    shop.helm("install", annotated(shop, {"size": 1}, paused="no"), "--server-side=false")

    assert "others changed none" in shop.guarded("upgrade", owning(shop, SPEC, {"size": 1})).err


def test_a_key_in_an_atomic_map_returns_and_a_later_one_blocks(shop, widgets):
    stated, edit = {"selector": {"app": "a"}}, {"spec": {"selector": {"tier": "prod"}}}
    shop.helm("install", owning(shop, SPEC, stated))
    widgets.patch("cart", edit)
    done = shop.guarded("upgrade", owning(shop, SPEC, stated | {"size": 2}), "--force-conflicts")
    follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": {"selector": {"app": "a", "tier": "prod"}}}

    done = shop.guarded("upgrade", owning(shop, SPEC, stated | {"size": 3}), "--force-conflicts")
    widgets.patch("cart", {"spec": {"selector": {"tier": "test"}}})
    assert "would overwrite later edits" in follow(shop.sh, done.err, "restore", expect=3).out


@on_both_helms
def test_what_a_failed_revision_had_applied_returns(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, SPEC, {"size": 1}))
    failing = owning(shop, SPEC, {"size": 2, "hosts": ["x"]}, hook(ENDLESS_JOB, "post-upgrade"))
    shop.helm("upgrade", failing, "--timeout=1s", expect=1)
    done = shop.guarded("upgrade", owning(shop, SPEC, {"size": 1, "debug": "on"}))

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"size": 2, "hosts": ["x"]}}


def test_a_value_that_admission_respells_does_not_make_a_dropped_one_a_loss(shop, widgets):
    shop.sh.apply(shop.crd(SPEC))
    widgets.apply("first")
    stated = {"tls": {"mode": "strict"}}

    with mutating(widgets, lambda spec: spec | {"tls": {"mode": "STRICT"}}):
        shop.helm("install", owning(shop, SPEC, stated | {"debug": "on"}))
        done = shop.guarded("upgrade", owning(shop, SPEC, stated))

    assert (specs(widgets)["cart"], "others changed none" in done.err) == ({"tls": {"mode": "STRICT"}}, True)


@pytest.mark.parametrize("helm_shop", ["3.19"], indirect=True)
def test_a_key_that_was_always_pruned_does_not_make_a_dropped_value_a_loss(helm_shop, widgets):
    shop, item = helm_shop, {"interval": "30s", "misspelt": True}
    shop.helm("install", owning(shop, SPEC, {"debug": "on", "endpoints": [item]}))

    done = shop.guarded("upgrade", owning(shop, SPEC, {"endpoints": [item | {"interval": "60s"}]}))

    assert "others changed none" in done.err


@on_both_helms
def test_an_empty_value_that_a_controller_writes_back_is_no_later_edit(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, SPEC, {"endpoints": [{"interval": "30s"}]}))
    done = shop.guarded("upgrade", owning(shop, SPEC, {"endpoints": [{"interval": "60s"}]}))
    widgets.patch("cart", {"spec": {"endpoints": [{"interval": "60s", "tls": {}}]}})

    follow(shop.sh, done.err, "restore")

    assert specs(widgets)["cart"]["endpoints"][0]["interval"] == "30s"


@on_both_helms
def test_an_object_that_is_a_hook_is_undone(helm_shop, widgets):
    def chart(size):
        cart = hook(own(shop.widget(spec={"size": size})), "post-install,post-upgrade")
        return shop.chart(crds=[shop.crd(SPEC)], templates=[cart])

    shop = helm_shop
    shop.helm("install", chart(1))
    widgets.patch("cart", {"spec": {"debug": "precious"}})
    done = shop.guarded("upgrade", chart(2))
    widgets.patch("cart", {"spec": {"hosts": ["later"]}})

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "debug": "precious", "hosts": ["later"]}}


@pytest.mark.parametrize("fails", [False, True])
def test_a_list_whose_items_moved_comes_back_once(shop, widgets, fails):
    a, b, c = ({"name": name, "role": name} for name in "abc")
    old, new = {"hosts": ["a", "b", "c"], "users": [a, b]}, {"hosts": ["b", "c", "d"], "users": [c, a]}
    shop.helm("install", owning(shop, SPEC, old))
    chart = owning(shop, SPEC, new, *([hook(ENDLESS_JOB, "pre-upgrade")] if fails else []))
    done = shop.guarded("upgrade", chart, "--timeout=2s", expect=int(fails))

    for _ in range(2):
        follow(shop.sh, done.err, "restore")
        assert specs(widgets) == {"cart": old}


def test_an_object_that_someone_wrote_at_the_version_that_the_undo_removes_is_rolled_back(shop, widgets):
    def chart(size, *more):
        versions = [version("v1", SPEC), *more]
        return shop.chart(
            crds=[shop.crd(versions=versions)], templates=[own(shop.widget(spec={"size": size}))]
        )

    shop.helm("install", chart(1))
    done = shop.guarded("upgrade", chart(1, version("v2", SPEC, storage=False)))
    widgets.at("v2").patch("cart", {"spec": {"debug": "on"}})

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "debug": "on"}}
