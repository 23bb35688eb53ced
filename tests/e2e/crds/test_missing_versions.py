"""etcd holds objects at a version that `status.storedVersions` omits."""

import re
import shlex

import pytest

from tests.support.builders import INTEGER, obj, version
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.plane import CRDS, wait_for
from tests.support.stored import MERGE, Objects


@pytest.fixture
def widgets(plane, group, namespace):
    return Objects(plane, group, namespace)


def both(shop, storage="v2", **extra):
    return shop.crd(versions=[version(name, storage=name == storage) for name in ("v1", "v2")], **extra)


def only(shop, *names):
    return shop.crd(versions=[version(name, storage=name == names[-1]) for name in names])


def trim_by_hand(shop, widgets):
    """Leaves `a` at v2 and `z` at v1, so that a list of one object works whatever becomes of v1."""
    wait_for(lambda: widgets.patch("a", {}) and widgets.stored_versions()["v2"], "one to move")
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}/status", {"status": {"storedVersions": ["v2"]}}, MERGE)


@pytest.fixture
def trimmed(shop, widgets):
    shop.sh.apply(both(shop, "v1"))
    for name in "a", "z":
        widgets.apply(name)
    shop.sh.apply(both(shop))
    trim_by_hand(shop, widgets)


def lists(widgets):
    return widgets.plane.request("GET", f"{widgets.at('v2').path}?limit=500").status == 200


def paste(shop, text, opening, *more):
    shop.sh.run(*shlex.split(re.search(rf"{opening}.*", text)[0]), *more)


@pytest.mark.usefixtures("trimmed")
def test_apply_puts_the_crd_back_and_its_way_on_works(shop, widgets):
    # The new storage version cannot be taken away again.
    final = shop.sh.write("final.json", only(shop, "v2", "v3"))

    said = shop.sh.crdsafe("apply", "-f", final, "--yes", expect=1).err

    assert "objects at v1" in said
    assert "The previous CRD is back, except that it still has v3" in said
    assert lists(widgets)
    paste(shop, said, "kubectl crdsafe migrate", "--yes")
    assert (widgets.stored_versions(), shop.live["status"]["storedVersions"]) == ({"v2": 2}, ["v2"])
    shop.sh.crdsafe("apply", "-f", final, "--yes")
    assert widgets.at("v2").get("z")["spec"] == {"size": 1}


@pytest.mark.usefixtures("trimmed")
def test_a_value_that_only_the_omitted_version_shows_is_not_migrated_away(shop, widgets):
    v2 = version("v2", obj(replicas=INTEGER))
    shop.sh.apply(shop.crd(versions=[version("v1", storage=False), v2]))
    wait_for(lambda: widgets.at("v2").get("z")["spec"] == {}, "the new schema")

    applying = shop.crdsafe("apply", shop.crd(versions=[v2]), flags=["--migrate"], expect=3)
    migrating = shop.sh.crdsafe("migrate", shop.name, "--always", "--yes", "-o", "json", expect=3)

    for report in applying, migrating:
        assert [found["name"] for found in report.findings("block")["field-removed"]["objects"]] == ["z"]


@pytest.mark.parametrize("own_stored_at", [None, "v1", "v2"])
def test_under_helm_the_crd_is_put_back_too(shop, widgets, own_stored_at):
    """Helm fails on an object of its own that it cannot read, and otherwise notices nothing."""
    release_uses_it = own_stored_at is not None

    def chart(definition, at):
        return shop.chart(templates=[definition, *([shop.widget("own", version=at)] * release_uses_it)])

    shop.guarded("install", chart(both(shop, "v1"), "v1"))
    for name in "a", "z":
        widgets.apply(name)
    shop.guarded("upgrade", chart(both(shop), "v1"))
    trim_by_hand(shop, widgets)
    if own_stored_at == "v2":
        widgets.patch("own", {})

    # Without the waiver, the own object's managedFields would stop it before any write.
    said = shop.guarded(
        "upgrade", chart(only(shop, "v2"), "v2"), "--allow=manager-uses-version", expect=1
    ).err

    assert "The previous CRD is back." in said
    assert lists(widgets)
    # A version that the release uses can only go with Helm's own write. Otherwise Helm never runs.
    assert shop.revision() == (3 if release_uses_it else 2)


@pytest.mark.usefixtures("trimmed")
def test_each_command_says_how_to_fix_a_kind_that_no_longer_lists(shop, widgets):
    sh, plane = shop.sh, shop.sh.plane
    sh.apply(only(shop, "v2"))
    wait_for(lambda: not lists(widgets), "lists to fail")
    narrower = shop.crd(versions=[version("v2", obj(size={**INTEGER, "minimum": 0}))])

    planned = shop.crdsafe("apply", narrower, expect=3).findings()["stored-version-missing"]
    migrating = sh.crdsafe("migrate", shop.name, "--yes", "-o", "json", expect=3).findings("block")
    status = sh.crdsafe("status", shop.name).out
    wider = shop.crd(versions=[version("v2", obj(size=INTEGER, more=INTEGER))])
    assert planned["remedy"] in shop.crdsafe("apply", wider).err
    assert planned["remedy"] == migrating["stored-version-missing"]["remedy"]
    assert re.search("kubectl patch.*", planned["remedy"])[0] in status

    paste(shop, status, "kubectl patch")
    wait_for(lambda: lists(widgets), "lists to work")
    # The version came back with no schema, so it may hold anything until it is served.
    blocked = sh.crdsafe("migrate", shop.name, "--always", "--yes", "-o", "json", expect=3).findings("block")
    paste(shop, blocked["migration-unchecked"]["remedy"], "kubectl patch")
    wait_for(lambda: plane.request("GET", widgets.path).status == 200, "v1 to be served")
    sh.crdsafe("migrate", shop.name, "--always", "--yes")
    assert (widgets.stored_versions(), widgets.get("z")["spec"]) == ({"v2": 2}, {"size": 1})


def test_objects_that_outlived_their_crd_are_found_by_apply_and_by_unstick(shop, widgets):
    sh, plane, path = shop.sh, shop.sh.plane, f"{CRDS}/{shop.name}"
    sh.apply(shop.crd())
    widgets.apply("left", finalizers=["example.com/hold"])
    plane.api("DELETE", path)
    plane.api("PATCH", path, {"metadata": {"finalizers": None}}, MERGE)
    shop.wait_deleted()

    said = sh.crdsafe("apply", "-f", sh.write("new.json", only(shop, "v2")), "--yes", expect=1).err
    plane.api("DELETE", path)
    stuck = sh.crdsafe("unstick", f"crd/{shop.name}", "--dry-run", "-o", "json", expect=3).findings("block")

    assert stuck["stored-version-missing"]["remedy"].splitlines()[0] in said
    paste(shop, said, "kubectl patch")
    wait_for(lambda: lists(widgets), "lists to work")
    widgets.at("v2").patch("left", {"metadata": {"finalizers": None}})


def test_a_conversion_change_that_breaks_lists_is_put_back(shop, widgets):
    rename = renaming({"v1": "size", "v2": "size"})
    shop.sh.apply(both(shop, "v1"))
    widgets.apply("a")
    with ConversionWebhook(rename) as webhook, ConversionWebhook(rename) as other:
        shop.sh.apply(both(shop, conversion=webhook.conversion))
        wrong_ca = both(shop, conversion=webhook.conversion)
        wrong_ca["spec"]["conversion"] = {
            **webhook.conversion,
            "webhook": {
                **webhook.conversion["webhook"],
                "clientConfig": {**webhook.client_config, "caBundle": other.client_config["caBundle"]},
            },
        }
        before = shop.live["spec"]

        said = shop.sh.crdsafe("apply", "-f", shop.sh.write("new.json", wrong_ca), "--yes", expect=1).err

        assert "The previous CRD is back." in said
        assert shop.live["spec"] == before
        assert lists(widgets)
        widgets.delete("a")
