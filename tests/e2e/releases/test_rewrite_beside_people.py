"""People edit objects while a rewrite holds both shapes, and afterwards."""

import time

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import config_map, hook
from tests.support.company import ENDLESS_JOB, owning, specs, upgrading
from tests.support.conversion import ConversionWebhook
from tests.support.proxy import Proxy
from tests.support.releases import follow
from tests.support.rewrite_cases import NEW, OLD, PORT, RENAME
from tests.support.shop import on_both_helms

WIDE = obj(size=INTEGER, note=STRING)
NOTED = {"size": 1, "note": "precious"}
# As the new controller writes an object back.
ERASURE = {"spec": {"legacyPort": None}, "metadata": {"labels": {"seen": "yes"}}}


def renaming(shop, widgets, meanwhile, *others):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    for name in "cart", *others:
        widgets.apply(name, {"size": 1, "legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[config_map("late")])
    return upgrading(shop, chart, meanwhile, f"--rewrite={shop.name}={RENAME}")


TWO_OLD, TWO_NEW = obj(legacyPort=INTEGER, legacyHost=STRING), obj(port=INTEGER, host=STRING)
RENAME_TWO = (
    '.spec |= with_entries(.key |= ({"legacyPort": "port", "legacyHost": "host"}[.] // .))',
    ".spec.port = .spec.legacyPort | .spec.host = .spec.legacyHost | del(.spec.legacyPort, .spec.legacyHost)",
)


def test_an_object_created_during_a_rewrite_is_undone_too(shop, widgets):
    done = renaming(shop, widgets, lambda: widgets.apply("fresh", {"legacyPort": 81}))
    assert specs(widgets)["fresh"] == {"port": 81}

    follow(shop.sh, done.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "legacyPort": 80}, "fresh": {"legacyPort": 81}}


def test_a_value_is_removed_with_both_its_shapes_and_otherwise_kept_and_named(shop, widgets):
    def remove():
        widgets.patch("cart", {"spec": {"legacyPort": None}})
        widgets.patch("other", {"spec": {"legacyPort": None, "port": None}})

    done = renaming(shop, widgets, remove, "other")

    assert specs(widgets) == {"cart": {"size": 1, "port": 80}, "other": {"size": 1}}
    assert f"warning: {shop.namespace}/cart lost the old shape meanwhile" in done.err


def test_a_value_whose_two_shapes_are_erased_in_turn_is_carried(shop, widgets):
    def write_and_erase():
        widgets.patch("cart", {"spec": {"legacyPort": 90}})
        widgets.apply("fresh", {"legacyPort": 91})
        for name, field in ("cart", "port"), ("cart", "legacyPort"), ("fresh", "legacyPort"):
            widgets.patch(name, {"spec": {field: None}, "metadata": {"annotations": {"seen": field}}})
        # An edit to another field withdraws nothing.
        widgets.patch("cart", {"spec": {"size": 2}})

    done = renaming(shop, widgets, write_and_erase)

    assert specs(widgets) == {"cart": {"size": 2, "port": 90}, "fresh": {"port": 91}}
    follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": {"size": 2, "legacyPort": 90}, "fresh": {"legacyPort": 91}}


def test_a_retry_finds_a_value_that_lost_both_shapes_in_the_first_backup(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    command = ("upgrade", chart, f"--rewrite={shop.name}={RENAME}")
    shop.guarded(*command, "--timeout=1s", expect=1)
    widgets.patch("cart", {"spec": {"legacyPort": None, "port": None}})

    elsewhere = shop.guarded(*command, "--no-hooks", "--backup-dir=elsewhere", expect=1)
    shop.guarded(*command, "--no-hooks")

    assert "it has lost both shapes" in elsewhere.err
    assert specs(widgets) == {"cart": {"size": 1, "port": 80}}


def test_an_undo_does_not_silently_drop_an_edit_to_the_new_shape(shop, widgets):
    done = renaming(shop, widgets, lambda: widgets.patch("cart", {"spec": {"port": 9090}}))
    assert specs(widgets) == {"cart": {"size": 1, "port": 9090}}

    assert "field-removed" in follow(shop.sh, done.err, "restore", expect=3).out
    assert specs(widgets) == {"cart": {"size": 1, "port": 9090}}


def test_a_rewritten_list_is_undone_after_an_item_was_added(shop, widgets):
    def listing(field):
        return obj(routes={"type": "array", "items": obj(name=STRING, **{field: INTEGER})})

    shop.sh.apply(shop.crd(listing("legacyPort")))
    widgets.apply("cart", {"routes": [{"name": "a", "legacyPort": 80}]})
    program = ".spec.routes[] |= (.port = .legacyPort | del(.legacyPort))"
    source = shop.sh.write("new.yaml", shop.crd(listing("port")))
    done = shop.sh.crdsafe("apply", "-f", source, "--yes", f"--rewrite={shop.name}={program}")
    widgets.patch("cart", {"spec": {"routes": [{"name": "a", "port": 80}, {"name": "b"}]}})

    follow(shop.sh, done.err + done.out, "restore")

    assert specs(widgets) == {"cart": {"routes": [{"name": "a", "legacyPort": 80}, {"name": "b"}]}}


def test_an_undo_keeps_a_later_removal_of_a_value_that_a_rewrite_changed(shop, widgets):
    shop.sh.apply(shop.crd(WIDE))
    widgets.apply("cart", NOTED)
    source = shop.sh.write("new.yaml", shop.crd(obj(size=INTEGER, note=STRING | {"enum": ["PRECIOUS"]})))
    done = shop.sh.crdsafe(
        "apply", "-f", source, "--yes", f"--rewrite={shop.name}=.spec.note |= ascii_upcase"
    )
    widgets.patch("cart", {"spec": {"note": None}})

    follow(shop.sh, done.err + done.out, "restore")

    assert specs(widgets) == {"cart": {"size": 1}}


def test_a_field_that_someone_moves_during_a_rewrite_keeps_its_value(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(TWO_OLD)]))
    widgets.apply("cart", {"legacyPort": 80, "legacyHost": "shop"})
    chart = shop.chart(crds=[shop.crd(TWO_NEW)], templates=[config_map("late")])

    def move_the_port():
        widgets.patch("cart", {"spec": {"legacyPort": None, "port": 80}})

    done = upgrading(shop, chart, move_the_port, f"--rewrite={shop.name}={RENAME_TWO[0]}")

    assert specs(widgets) == {"cart": {"port": 80, "host": "shop"}}, done.err


def test_the_undo_of_an_unfinished_rewrite_keeps_a_value_that_someone_moved(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    failed = shop.guarded("upgrade", chart, f"--rewrite={shop.name}={RENAME}", "--timeout=1s", expect=1)
    widgets.apply("cart", {"size": 1, "port": 80})

    follow(shop.sh, failed.err, "restore")

    assert specs(widgets) == {"cart": {"size": 1, "legacyPort": 80}}


def test_an_edit_to_a_list_item_that_has_shifted_during_a_rewrite_is_carried(shop, widgets):
    def chart(field, *templates):
        routes = {"type": "array", "items": obj(name=STRING, **{field: INTEGER})}
        return shop.chart(crds=[shop.crd(obj(routes=routes))], templates=templates)

    shop.helm("install", chart("legacyPort"))
    widgets.apply("cart", {"routes": [{"name": "a", "legacyPort": 80}, {"name": "b", "legacyPort": 81}]})
    program = ".spec.routes[] |= (.port = .legacyPort | del(.legacyPort))"

    def edit():
        second = widgets.get("cart")["spec"]["routes"][1]
        widgets.patch("cart", {"spec": {"routes": [second | {"legacyPort": 90}]}})

    done = upgrading(shop, chart("port", config_map("late")), edit, f"--rewrite={shop.name}={program}")

    assert specs(widgets) == {"cart": {"routes": [{"name": "b", "port": 90}]}}, done.err


@on_both_helms
def test_a_rewrite_carries_the_charts_field_and_the_users(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", owning(shop, TWO_OLD, {"legacyPort": 80}))
    widgets.patch("cart", {"spec": {"legacyHost": "shop"}})

    done = shop.guarded(
        "upgrade", owning(shop, TWO_NEW, {"port": 80}), f"--rewrite={shop.name}={RENAME_TWO[1]}"
    )

    assert specs(widgets) == {"cart": {"port": 80, "host": "shop"}}, done.err
    follow(shop.sh, done.err, "restore")
    assert specs(widgets) == {"cart": {"legacyPort": 80, "legacyHost": "shop"}}


def test_a_retry_does_not_take_its_own_annotation_for_a_controllers(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart")
    widgets.patch("cart", {"spec": {"legacyPort": 80}})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    command = ("upgrade", chart, f"--rewrite={shop.name}={RENAME}")
    shop.guarded(*command, "--timeout=1s", expect=1)

    shop.guarded(*command, "--no-hooks")

    assert specs(widgets) == {"cart": {"size": 1, "port": 80}}


def test_a_failed_try_leaves_both_shapes_on_late_objects_and_names_those_in_the_new_one(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])

    def write():
        widgets.apply("old", {"legacyPort": 81})
        widgets.apply("new", {"port": 82})

    failed = upgrading(shop, chart, write, f"--rewrite={shop.name}={RENAME}", "--timeout=1s", expect=1)

    assert specs(widgets)["old"] == {"legacyPort": 81, "port": 81}
    assert f"warning: {shop.namespace}/new got a value in the new shape" in failed.err
    assert any(b'"port":82' in file.read_bytes() for file in shop.sh.home.glob(".local/**/objects/*"))


def test_a_failed_atomic_rewrite_keeps_the_old_values(shop, widgets):
    shop.helm("install", shop.chart(templates=[shop.crd(OLD)]))
    widgets.apply("cart", {"size": 1, "legacyPort": 8443})
    chart = shop.chart(templates=[shop.crd(NEW), hook(ENDLESS_JOB, "post-upgrade")])
    flags = "--atomic", "--timeout=3s", f"--rewrite={shop.name}={RENAME}"

    failed = shop.guarded("upgrade", chart, *flags, expect=1)

    assert "value-lost" not in failed.err
    assert widgets.get("cart")["spec"]["legacyPort"] == 8443
    (follow(shop.sh, failed.err, "restore"))
    assert specs(widgets) == {"cart": {"size": 1, "legacyPort": 8443}}
    assert "annotations" not in widgets.get("cart")["metadata"]


def test_the_undo_of_a_rewrite_in_a_list_that_grew_since_and_whose_items_are_alike(shop, widgets):
    def schema(field):
        return obj(size=INTEGER, routes={"type": "array", "items": obj(host=STRING, **{field: PORT})})

    shop.sh.apply(shop.crd(schema("legacyPort")))
    routes = [{"host": host, "legacyPort": port} for port, host in enumerate("aa", 1)]
    widgets.apply("cart", {"routes": routes})
    program = f"{shop.name}=.spec.routes |= map(.port = .legacyPort | del(.legacyPort))"
    source = shop.sh.write("new.yaml", shop.crd(schema("port")))
    done = shop.sh.crdsafe("apply", "-f", source, "--rewrite", program, "--yes")
    widgets.patch("cart", {"spec": {"routes": [{"host": "b"}, *widgets.get("cart")["spec"]["routes"]]}})

    undone = follow(shop.sh, done.out + done.err, "restore")

    assert (undone.code, specs(widgets)) == (0, {"cart": {"routes": [{"host": "b"}, *routes]}})


def test_a_failed_try_gives_the_old_controller_back_what_the_new_one_erased(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])

    def erase():
        widgets.patch("cart", ERASURE)

    upgrading(shop, chart, erase, f"--rewrite={shop.name}={RENAME}", "--timeout=1s", expect=1)

    assert specs(widgets) == {"cart": {"legacyPort": 80, "port": 80}}


def test_a_new_shape_that_someone_writes_first_wins(shop, widgets):
    def write():
        for name in "both", "erased":
            widgets.apply(name, {"legacyPort": 81})
            widgets.patch(name, {"spec": {"port": 82}})
        widgets.patch("erased", {"spec": {"legacyPort": None}, "metadata": {"labels": {"seen": "yes"}}})

    done = renaming(shop, widgets, write)

    assert [specs(widgets)[name] for name in ("both", "erased")] == [{"port": 82}] * 2
    assert "could not be counted" not in done.err


@pytest.mark.parametrize("conflicts", [False, True])
def test_an_old_shape_that_is_written_just_after_the_last_rewrite_is_carried(shop, widgets, conflicts):
    shop.sh.apply(shop.crd(OLD))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    due = [{"legacyPort": 90}, *[{"size": 2}] * conflicts]

    def intercept(request, forward):
        spec = widgets.get("cart")["spec"]
        is_listed_as_finished = "/widgets?limit" in request.path and spec == {"size": 1, "port": 80}
        if due and (is_listed_as_finished or (request.writes and spec.get("legacyPort") == 90)):
            widgets.patch("cart", {"spec": due.pop(0)})
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        flags = [f"--rewrite={shop.name}={RENAME}"]
        shop.crdsafe("apply", shop.crd(NEW), flags=flags, env=proxy.env(shop.sh.home))

    assert (due, specs(widgets)) == ([], {"cart": {"size": 1 + conflicts, "port": 90}})


@pytest.mark.parametrize(
    ("old", "new", "program", "result"),
    [
        (
            TWO_OLD,
            TWO_NEW,
            '.spec |= {port: .legacyPort, host: (.legacyHost // "localhost")}',
            {"port": 90, "host": "kept"},
        ),
        (
            TWO_OLD,
            obj(to=TWO_NEW),
            ".spec |= {to: {port: .legacyPort, host: .legacyHost}}",
            {"to": {"port": 90, "host": "kept"}},
        ),
        (
            obj(to=TWO_OLD),
            TWO_NEW,
            '.spec |= {port: .to.legacyPort, host: (.to.legacyHost // "localhost")}',
            {"port": 90, "host": "kept"},
        ),
    ],
    ids=["a default", "a nested result", "a nested source"],
)
def test_an_old_field_that_is_written_after_the_last_rewrite_keeps_its_sibling(
    shop, widgets, old, new, program, result
):
    def shaped(**values):
        return values if old is TWO_OLD else {"to": values}

    shop.sh.apply(shop.crd(old))
    widgets.apply("cart", shaped(legacyPort=80, legacyHost="kept"))
    due = [shaped(legacyPort=90)]

    def intercept(request, forward):
        if due and "/widgets?limit" in request.path and "legacy" not in str(specs(widgets)):
            widgets.patch("cart", {"spec": due.pop()})
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        flags = [f"--rewrite={shop.name}={program}"]
        shop.crdsafe("apply", shop.crd(new), flags=flags, env=proxy.env(shop.sh.home))

    assert (due, specs(widgets)) == ([], {"cart": result})


def failing_atomically(shop, widgets, before_rollback, after_rollback):
    shop.helm("install", shop.chart(templates=[shop.crd(OLD)]))
    for name in "early", "late", "removed":
        widgets.apply(name, {"size": 1, "legacyPort": 80})
    chart = shop.chart(templates=[shop.crd(NEW), hook(ENDLESS_JOB, "post-upgrade")])
    due = [before_rollback, after_rollback]

    def intercept(request, forward):
        if request.writes and not request.by_crdsafe:
            if len(due) == 2 and b'"late"' in request.body:
                due.pop(0)()
            elif len(due) == 1 and "port" not in shop.fields:
                # By now the server has ended every watch on the kind.
                time.sleep(3)
                due.pop()()
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        flags = "--atomic", "--timeout=8s", f"--rewrite={shop.name}={RENAME}"
        failed = shop.guarded("upgrade", chart, *flags, env=proxy.env(shop.sh.home), expect=1)
    assert not due
    return failed


def test_a_failed_atomic_rewrite_gives_back_what_the_new_controller_erased(shop, widgets):
    def after_rollback():
        widgets.patch("early", {"spec": {"size": 2}})
        widgets.patch("late", ERASURE)
        widgets.patch("removed", {"spec": {"legacyPort": None}})

    failed = failing_atomically(shop, widgets, lambda: widgets.patch("early", ERASURE), after_rollback)

    assert "value-lost" not in failed.err, failed.err
    assert specs(widgets) == {
        "early": {"size": 2, "legacyPort": 80},
        "late": {"size": 1, "legacyPort": 80},
        "removed": {"size": 1},
    }


def test_a_removal_between_a_failed_try_and_its_count_is_no_loss(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)]))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    lists = []

    def intercept(request, forward):
        if b'"late"' in request.body:
            lists.append("Helm has begun")
        elif lists and "/widgets?" in request.path and "watch" not in request.path:
            lists.append(request.path)
            # The last is the count's.
            if len(lists) == 5:
                widgets.patch("cart", {"spec": {"legacyPort": None, "port": None}})
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        flags = "--timeout=1s", f"--rewrite={shop.name}={RENAME}"
        failed = shop.guarded("upgrade", chart, *flags, env=proxy.env(shop.sh.home), expect=1)

    assert (len(lists), specs(widgets)) == (5, {"cart": {"size": 1}})
    assert "value-lost" not in failed.err


def test_one_program_renames_a_field_in_both_versions_behind_a_webhook(shop, widgets):
    def chart(schema):
        versions = [version("v1", schema), version("v2", schema, storage=False)]
        return shop.chart(crds=[shop.crd(versions=versions, conversion=webhook.conversion)])

    with ConversionWebhook() as webhook:
        shop.helm("install", chart(OLD))
        widgets.apply("cart", {"size": 1, "legacyPort": 80})

        shop.guarded("upgrade", chart(NEW), f"--rewrite={shop.name}={RENAME}")

        assert specs(widgets) == specs(widgets.at("v2")) == {"cart": {"size": 1, "port": 80}}


def test_an_item_that_cannot_go_back_into_an_edited_list_stays_where_the_rewrite_put_it(shop, widgets):
    def rules(action):
        return {"type": "array", "items": obj(action=action, cidr=STRING)}

    allow, deny = {"action": "Allow", "cidr": "1"}, {"action": "Deny", "cidr": "2"}
    shop.sh.apply(shop.crd(obj(rules=rules(STRING))))
    widgets.apply("cart", {"rules": [allow, deny]})
    new = shop.crd(obj(rules=rules(STRING | {"enum": ["Allow"]}), deny=rules(STRING)))
    program = '.spec |= (.deny = [.rules[] | select(.action == "Deny")] | .rules -= .deny)'
    done = shop.crdsafe("apply", new, flags=[f"--rewrite={shop.name}={program}"])
    widgets.patch("cart", {"spec": {"rules": [allow | {"cidr": "9"}]}})

    blocked = follow(shop.sh, done.json()["backups"][0]["undo"], "restore", expect=3)

    assert (".spec.deny" in blocked.out, specs(widgets)["cart"]["deny"]) == (True, [deny])
