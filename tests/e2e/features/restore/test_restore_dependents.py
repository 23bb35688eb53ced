"""Live objects whose owner a restore creates anew."""

import json
from pathlib import Path

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.conversion import ConversionWebhook
from tests.support.faults import answering, unavailable
from tests.support.plane import wait_for
from tests.support.proxy import HangUp, Proxy
from tests.support.stored import Objects, owned_by, two_versions

RESTORE = ("kubectl", "crdsafe", "restore", "latest", "--yes")


@pytest.fixture
def survivors(plane, group, namespace):
    """Of a kind that is not in the backup."""
    return Objects(plane, group, namespace, "Survivor")


@pytest.fixture
def owner(sh, group, widgets):
    """Saved, and then lost with its CRD."""
    sh.apply(crd(group))
    saved = widgets.apply("owner")
    sh.crdsafe("backup", widgets.crd)
    sh.kubectl("delete", "crd", widgets.crd)
    return saved


def survive(survivors, owner, spec=None):
    """It refers to the owner at a version that never was, so the garbage collector cannot look that up."""
    reference = {**owned_by(owner), "apiVersion": f"{survivors.group}/v0"}
    return survivors.apply("survivor", spec, ownerReferences=[reference])


def is_linked(survivors, widgets):
    found = survivors.get("survivor")["metadata"]
    return (found.get("ownerReferences"), found.get("annotations")) == (
        [owned_by(widgets.get("owner"))],
        None,
    )


def restore_with(sh, fault, kind, *flags, expect=0):
    """Every list of `kind` meets the fault."""

    def hook(request, forward):
        return fault(request, forward) if f"/{kind.plural}?" in request.path else forward()

    with Proxy(sh.plane, hook) as proxy:
        return sh.run(*RESTORE, *flags, env=proxy.env(sh.home), expect=expect)


def dropped(request, forward):
    raise HangUp


def test_a_search_that_fails_for_now_stops_the_restore_before_any_write(sh, group, widgets, survivors, owner):
    sh.apply(crd(group, kind="Survivor"))
    before = survive(survivors, owner)

    for fault in answering(500, "etcdserver: leader changed", retry_after=0), dropped:
        assert f"--exclude {survivors.crd}" in restore_with(sh, fault, survivors, expect=1).err
        assert (sh.crd(widgets.crd), survivors.get("survivor")) == (None, before)

    sh.run(*RESTORE)
    assert is_linked(survivors, widgets)


def test_a_kind_that_is_forbidden_or_excluded_is_reported_and_stops_nothing(
    sh, group, widgets, survivors, owner
):
    sh.apply(crd(group, kind="Survivor"))

    lasting = (answering(403, "forbidden"), ()), (answering(404, "not found"), ())
    for fault, flags in *lasting, (unavailable, ("--exclude", survivors.crd)):
        report = restore_with(sh, fault, survivors, "-o", "json", *flags).json()
        assert survivors.crd in [gap["crd"] for gap in report["unchecked"]]
        widgets.delete("owner")


def test_a_kind_that_is_being_deleted_is_not_searched(sh, plane, group, widgets, survivors, owner):
    sh.apply(crd(group, kind="Survivor"))
    survivors.apply("held", finalizers=["example.com/hold"])
    sh.kubectl("delete", "crd", survivors.crd, "--wait=false")

    def verbs():
        return {r["name"]: r["verbs"] for r in plane.api("GET", f"/apis/{group}/v1")["resources"]}

    wait_for(lambda: "patch" not in verbs()[survivors.plural], "the deletion to begin")
    try:
        assert restore_with(sh, unavailable, survivors, "-o", "json").json()["unchecked"] == []
    finally:
        survivors.patch("held", {"metadata": {"finalizers": None}})


def test_a_dead_aggregated_api_is_reported_and_stops_nothing(sh, group, widgets, survivors, owner):
    sh.apply(crd(group, kind="Survivor"))

    # A real one would hold up every other test's namespaces.
    def dead(request, forward):
        if f"/{survivors.plural}?" in request.path:
            return unavailable(request, forward)
        response = forward()
        if request.path == "/apis":
            groups = json.loads(response.body)
            for served in (g["versions"][0] for g in groups["items"] if g["metadata"]["name"] == group):
                served["freshness"] = "Stale"
            response.body = json.dumps(groups).encode()
        return response

    with Proxy(sh.plane, dead) as proxy:
        report = sh.run(*RESTORE, "-o", "json", env=proxy.env(sh.home)).json()

    assert f"{group}/v1" in [gap["crd"] for gap in report["unchecked"]]
    assert list(widgets.all()) == ["owner"]


def test_a_dependent_is_found_behind_a_dead_conversion_webhook(sh, plane, group, widgets, survivors, owner):
    sh.apply(two_versions(group, "v1", kind="Survivor"))
    survive(survivors, owner)
    with ConversionWebhook() as dead:
        pass
    sh.apply(two_versions(group, "v1", kind="Survivor", conversion=dead.conversion))
    wait_for(lambda: plane.request("GET", survivors.at("v2").path).status >= 400, "the list to fail")

    sh.run(*RESTORE)
    assert is_linked(survivors, widgets)

    # With objects stored at both versions, no list works.
    sh.apply(two_versions(group, "v2", kind="Survivor", conversion=dead.conversion))
    newer = survivors.at("v2")
    wait_for(lambda: plane.request("POST", newer.path, newer.manifest("newer")).status == 201, "v2 storage")
    widgets.delete("owner")

    assert survivors.crd in [gap["crd"] for gap in sh.run(*RESTORE, "-o", "json").json()["unchecked"]]
    assert list(widgets.all()) == ["owner"]
    sh.apply(two_versions(group, "v1", kind="Survivor", conversion={"strategy": "None"}))


def test_a_dependent_keeps_the_values_that_its_preferred_version_lacks(sh, group, widgets, survivors, owner):
    versions = [version("v1", obj(size=INTEGER, legacy=STRING)), version("v2", storage=False)]
    sh.apply(crd(group, kind="Survivor", versions=versions))
    spec = survive(survivors, owner, {"size": 1, "legacy": "x"})["spec"]

    [backup] = sh.run(*RESTORE, "-o", "json").json()["backups"]

    assert is_linked(survivors, widgets)
    assert survivors.in_etcd()["survivor"]["spec"] == spec
    [saved] = Path(backup["path"]).glob("objects/*")
    assert json.loads(saved.read_text())["spec"] == spec


def test_a_dependent_is_linked_although_the_restore_removes_its_version(sh, group, widgets, survivors):
    sh.apply(crd(group), crd(group, kind="Survivor"))
    survive(survivors, widgets.apply("owner"))
    sh.crdsafe("backup", widgets.crd, survivors.crd)
    sh.apply(crd(group, kind="Survivor", versions=[version("v1", storage=False), version("v2")]))
    # Orphaned, or the garbage collector might take it.
    survivors.patch("survivor", {"metadata": {"ownerReferences": None}})
    widgets.delete("owner")

    sh.run(*RESTORE, "--migrate")

    assert is_linked(survivors, widgets)


def test_a_dependent_of_an_owner_that_was_restored_before_is_linked_too(sh, group, widgets, survivors, owner):
    sh.apply(crd(group, kind="Survivor"))
    sh.run(*RESTORE)
    survive(survivors, widgets.get("owner"))
    sh.kubectl("delete", "crd", widgets.crd)

    sh.run(*RESTORE)

    assert is_linked(survivors, widgets)


def test_a_saved_dependent_that_is_collected_before_its_shield_comes_back(sh, group, widgets, survivors):
    sh.apply(crd(group), crd(group, kind="Survivor"))
    survive(survivors, widgets.apply("owner"))
    sh.crdsafe("backup", widgets.crd, survivors.crd)
    sh.kubectl("delete", "crd", widgets.crd)
    due = ["survivor"]

    def collect(request, forward):
        if due and request.writes:
            survivors.delete(due.pop())
        return forward()

    with Proxy(sh.plane, collect) as proxy:
        sh.run(*RESTORE, env=proxy.env(sh.home))

    assert (due, is_linked(survivors, widgets)) == ([], True)
