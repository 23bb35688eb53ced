import itertools
import json
import re
import shlex
import signal

import pytest

from kubectl_crdsafe.kube.markers import LAST_APPLIED
from tests.support.admission import mutating, without
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.conversion import ConversionWebhook
from tests.support.faults import Running
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Hang, Proxy
from tests.support.releases import follow
from tests.support.rewrite_cases import HUGE, NEW, OLD
from tests.support.stored import Objects, owned_by, with_status


@pytest.fixture
def twins(plane, group, namespace):
    """The same kind in another group."""
    objects = Objects(plane, f"new.{group}", namespace)
    yield objects
    for plural in "widgets", "gadgets":
        plane.request("DELETE", f"{CRDS}/{plural}.new.{group}")


def move(sh, *words, **options):
    return sh.crdsafe("move", *words, "--yes", "-o", "json", **options)


def family(shop, twins):
    """A Widget that owns a Gadget, and the CRDs of both kinds in the new group."""
    shop.sh.apply(crd(shop.group), crd(shop.group, kind="Gadget"))
    widgets, gadgets = (Objects(shop.sh.plane, shop.group, shop.namespace, k) for k in ("Widget", "Gadget"))
    owner = widgets.apply("cart", {"size": HUGE}, labels={"tier": "web"}, annotations={"note": "kept"})
    gadgets.apply("part", ownerReferences=[owned_by(owner)])
    return widgets, gadgets, [crd(twins.group), crd(twins.group, kind="Gadget")]


def check_family(twins):
    cart = twins.get("cart")
    part = Objects(twins.plane, twins.group, twins.namespace, "Gadget").get("part")
    marks = cart["metadata"]["labels"], cart["metadata"]["annotations"]
    assert (cart["spec"], marks) == ({"size": HUGE}, ({"tier": "web"}, {"note": "kept"}))
    assert part["metadata"]["ownerReferences"] == [owned_by(cart)]


def test_an_upgrade_that_would_strand_objects_prints_the_move_that_gets_past_it(shop, twins):
    old_crds = [crd(shop.group), crd(shop.group, kind="Gadget"), crd(shop.group, kind="Relic")]
    shop.helm("install", shop.chart(crds=old_crds))
    widgets, _, new_crds = family(shop, twins)
    Objects(shop.sh.plane, shop.group, shop.namespace, "Relic").apply("old")
    chart = shop.chart(crds=new_crds)

    blocked = shop.guarded("upgrade", chart, expect=3).err
    follow(shop.sh, blocked, "move")
    upgraded = shop.guarded("upgrade", chart).err

    assert re.findall(r"BLOCK +(\S+)", blocked) == ["objects-stranded"] * 2
    assert re.findall(r"warn +(\S+)", upgraded) == ["crd-dropped"]
    check_family(twins)
    assert list(widgets.all()) == ["cart"]
    # Its owner can go on applying it.
    twins.apply("cart", {"size": 2})


def test_skip_crds_does_not_hide_that_a_template_strands_objects(shop, widgets, twins):
    shop.helm("install", shop.chart(templates=[crd(shop.group)]))
    shop.sh.wait_established(shop.name)
    widgets.apply("cart")

    blocked = shop.guarded("upgrade", shop.chart(templates=[crd(twins.group)]), "--skip-crds", expect=3)

    assert "objects-stranded" in re.findall(r"BLOCK +(\S+)", blocked.err)


def test_nothing_is_copied_until_every_object_fits_and_a_different_twin_is_never_touched(
    shop, widgets, twins
):
    shop.sh.apply(shop.crd(OLD), crd(twins.group, NEW | {"required": ["size"]}))
    widgets.apply("cart", {"size": 1, "legacyPort": 80})
    widgets.apply("bare", {})
    widgets.apply("both", {"size": 1})
    theirs = twins.apply("both", {"size": 2})

    blocked = move(shop.sh, widgets.crd, twins.crd, expect=3).findings("block")

    assert (set(blocked), list(twins.all())) == ({"field-removed", "copy-refused", "twin-differs"}, ["both"])
    offer = shlex.split(blocked["field-removed"]["remedy"].partition("add: ")[2])[:2]
    flags = *offer, "--rewrite", ".spec.size //= 0", "--allow", "twin-differs", "--delete-source"
    undo = move(shop.sh, widgets.crd, twins.crd, *flags).json()["backups"][0]["undo"]
    specs = {name: found["spec"] for name, found in twins.all().items()}
    assert specs == {"cart": {"size": 1, "port": 80}, "bare": {"size": 0}, "both": {"size": 2}}
    assert (twins.get("both"), list(widgets.all())) == (theirs, ["both"])
    shop.sh.run(*shlex.split(undo), "--yes")
    assert widgets.get("cart")["spec"] == {"size": 1, "legacyPort": 80}


def test_deleting_an_original_takes_nothing_else_with_it(shop, widgets, twins):
    shop.sh.apply(shop.crd(), crd(twins.group))
    owner = widgets.apply("cart", finalizers=["example.com/cleanup"])
    maps = f"/api/v1/namespaces/{shop.namespace}/configmaps"
    shop.sh.plane.api("POST", maps, {"metadata": {"name": "made", "ownerReferences": [owned_by(owner)]}})

    found = move(shop.sh, widgets.crd, twins.crd, "--delete-source", expect=3).findings()
    widgets.patch("cart", {"metadata": {"finalizers": None}})
    move(shop.sh, widgets.crd, twins.crd, "--delete-source")

    assert {"original-has-finalizers", "ownership-split"} <= set(found)
    # The garbage collector finds a new kind at once only when it starts.
    shop.sh.plane.restart_controllers()
    wait_for(lambda: not widgets.all(), "the original to go")
    assert "ownerReferences" not in shop.sh.plane.api("GET", f"{maps}/made")["metadata"]


def test_a_move_that_is_killed_after_any_write_is_finished_by_the_same_command(shop, twins):
    for position in itertools.count(1):
        widgets, gadgets, new_crds = family(shop, twins)
        shop.sh.apply(*new_crds)
        command = "kubectl", "crdsafe", "move", shop.group, twins.group, "--delete-source", "--yes"
        running, writes = Running(shop.sh, command), itertools.count(1)

        def strike(request, forward, running=running, writes=writes, position=position):
            response = forward()
            if request.writes and next(writes) == position:
                running.signal_group(signal.SIGKILL)
                raise Hang
            return response

        killed = running.through(strike).code
        shop.sh.run(*command)
        check_family(twins)
        assert widgets.all() | gadgets.all() == {}
        if not killed:
            break
        shop.sh.kubectl("delete", f"gadgets.{twins.group},{twins.crd}", "--all", "-n", shop.namespace)
    assert position > 6


@pytest.mark.parametrize(
    "change",
    [
        {"scope": "Cluster"},
        {"names": {"kind": "Gizmo", "plural": "widgets"}},
        {"names": {"kind": "Widget", "plural": "widgetz"}},
    ],
    ids=["scope", "kind", "plural"],
)
def test_a_crd_that_must_be_replaced_gets_the_exact_commands(shop, widgets, change):
    old = shop.crd(versions=[with_status(spec=obj(size=INTEGER, colour=STRING))])
    spec = old["spec"] | change
    new = old | {"spec": spec, "metadata": {"name": f"{spec['names']['plural']}.{shop.group}"}}
    shop.sh.apply(old)
    assert "has no objects" in str(shop.crdsafe("diff", new, expect=3).findings("block"))
    widgets.apply("cart", {"colour": "red"})
    widgets.set_status("cart", phase="Ready")

    (blocked,) = shop.crdsafe("apply", new, expect=3).findings("block").values()
    for step in re.findall(r"^\d\. (.*)", blocked["remedy"], re.MULTILINE):
        if step.startswith("kubectl"):
            shop.sh.run(*shlex.split(step), *(["--yes"] if "restore" in step else []))
        else:
            shop.crdsafe("apply", new)

    (cart,) = shop.sh.kubectl("get", new["metadata"]["name"], "-A", "-o", "json").json()["items"]
    assert (blocked["objectCount"], cart["spec"], cart["status"]) == (
        1,
        {"colour": "red"},
        {"phase": "Ready"},
    )


def test_deleting_an_original_announces_its_status_and_the_undo_relinks_what_it_owned(shop, widgets, twins):
    shop.sh.apply(*(crd(group, versions=[with_status()]) for group in (shop.group, twins.group)))
    owners = [owned_by(widgets.apply("cart"))]
    widgets.set_status("cart", phase="Ready")
    maps = f"/api/v1/namespaces/{shop.namespace}/configmaps"
    shop.sh.plane.api("POST", maps, {"metadata": {"name": "child", "ownerReferences": owners}})

    done = move(shop.sh, widgets.crd, twins.crd, "--delete-source")
    wait_for(lambda: not widgets.all(), "the original to go")
    follow(shop.sh, done.json()["backups"][0]["undo"], "restore")

    assert "status-dropped" in done.findings("warn")
    assert (cart := widgets.get("cart"))["status"] == {"phase": "Ready"}
    assert shop.sh.plane.api("GET", f"{maps}/child")["metadata"]["ownerReferences"] == [owned_by(cart)]


def test_an_original_stays_if_its_twin_has_another_annotation(shop, widgets, twins):
    shop.sh.apply(crd(shop.group), crd(twins.group))
    widgets.apply("cart", annotations={"note": "precious"})
    twins.apply("cart", annotations={"note": "other"})

    move(shop.sh, widgets.crd, twins.crd, "--delete-source", expect=3)

    assert widgets.get("cart")["metadata"]["annotations"] == {"note": "precious"}


def converting(group, webhook, storage, names=("v1", "v2")):
    versions = [version(name, obj(size=INTEGER, note=STRING), storage=name == storage) for name in names]
    return crd(group, versions=versions, conversion=webhook.conversion)


def forget_the_note(manifest, source, target):
    manifest["spec"].pop("note", None)


def test_a_move_reads_the_stored_version_and_not_a_converters_view(shop, widgets, twins):
    with ConversionWebhook(forget_the_note) as webhook:
        shop.sh.apply(converting(shop.group, webhook, "v2"), converting(twins.group, webhook, "v2"))
        widgets.at("v2").apply("cart", {"size": 1, "note": "precious"})

        move(shop.sh, widgets.crd, twins.crd, "--delete-source")

        assert twins.at("v2").get("cart")["spec"] == {"size": 1, "note": "precious"}


@pytest.mark.parametrize("storage", ["v1", "v2"])
def test_a_value_that_the_old_converter_hides_blocks_a_move(shop, widgets, twins, storage):
    with ConversionWebhook() as webhook:
        shop.sh.apply(converting(shop.group, webhook, "v1"), converting(twins.group, webhook, "v2", ["v2"]))
        widgets.apply("cart", {"size": 1, "note": "precious"})
        shop.sh.apply(converting(shop.group, webhook, storage))
        assert not move(shop.sh, widgets.crd, twins.crd, "--dry-run").findings("block")
        webhook.convert = forget_the_note

        blocked = move(shop.sh, widgets.crd, twins.crd, "--delete-source", expect=3).findings("block")

    assert blocked["conversion-loses-values"]["path"] == ".spec.note"


def test_a_value_that_the_new_group_drops_blocks_a_move(shop, widgets, twins):
    schema = obj(size=INTEGER, note=STRING)
    shop.sh.apply(shop.crd(schema), crd(twins.group, schema))
    widgets.apply("cart", {"size": 1, "note": "precious"})

    with mutating(twins, without("note")):
        blocked = move(shop.sh, widgets.crd, twins.crd, expect=3).findings("block")

    assert "a webhook drops .spec.note" in blocked["copy-refused"]["message"]


def test_a_twin_with_its_own_last_applied_annotation_is_no_loss(shop, widgets, twins):
    shop.sh.apply(shop.crd(), crd(twins.group))
    for objects in widgets, twins:
        objects.apply("cart", annotations={LAST_APPLIED: json.dumps(objects.manifest("cart"))})

    move(shop.sh, widgets.crd, twins.crd, "--delete-source")

    assert (list(widgets.all()), list(twins.all())) == ([], ["cart"])


def test_the_undo_of_a_move_has_the_last_edit_to_an_original(shop, widgets, twins):
    shop.sh.apply(shop.crd(), crd(twins.group))
    widgets.apply("cart")
    due = [widgets, twins]

    def edit_both(request, forward):
        while request.method == "GET" and request.path.endswith(f"{widgets.path}/cart") and due:
            due.pop().patch("cart", {"spec": {"size": 2}})
        return forward()

    with Proxy(shop.sh.plane, edit_both) as proxy:
        move(shop.sh, widgets.crd, twins.crd, "--delete-source", env=proxy.env(shop.sh.home))
    shop.sh.crdsafe("restore", "latest", "--yes")

    assert widgets.get("cart")["spec"] == {"size": 2}


def test_a_twin_that_a_go_webhook_spells_anew_holds_its_original(shop, widgets, twins):
    schema = obj(size=INTEGER, interval=STRING, paused={"type": "boolean"})
    shop.sh.apply(shop.crd(schema), crd(twins.group, schema))
    widgets.apply("cart", {"size": 1, "interval": "5m", "paused": False})

    with mutating(twins, lambda spec: without("paused")(spec) | {"interval": "5m0s"}):
        move(shop.sh, widgets.crd, twins.crd, "--delete-source")

    assert (widgets.all(), twins.get("cart")["spec"]) == ({}, {"size": 1, "interval": "5m0s"})


def test_a_value_removed_from_an_original_after_its_copy_goes_from_the_twin(shop, widgets, twins):
    schema = obj(size=INTEGER, note=STRING)
    shop.sh.apply(shop.crd(schema), crd(twins.group, schema))
    widgets.apply("cart", {"size": 1, "note": "outdated"})

    def remove(request, forward):
        if request.method == "GET" and request.path.endswith(f"{widgets.path}/cart"):
            widgets.patch("cart", {"spec": {"note": None}})
        return forward()

    with Proxy(shop.sh.plane, remove) as proxy:
        move(shop.sh, widgets.crd, twins.crd, "--delete-source", env=proxy.env(shop.sh.home))

    assert (widgets.all(), twins.get("cart")["spec"]) == ({}, {"size": 1})
