import json
from pathlib import Path

import pytest

from tests.support.builders import INTEGER, crd, obj
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy, Response, run_until_write
from tests.support.stored import MERGE, Objects, two_versions, with_status

NAMES = ("a", "b", "c")


@pytest.fixture
def widgets(sh, group, widgets):
    """Three objects stored as v1, under a CRD that has since made v2 its storage version."""
    sh.apply(two_versions(group, "v1"))
    for name in NAMES:
        widgets.apply(name)
        widgets.set_status(name, phase="Ready")
    sh.apply(two_versions(group, "v2"))
    return widgets


def stored_versions(sh, widgets):
    return sh.crd(widgets.crd)["status"]["storedVersions"]


def essence(objects):
    return {name: (o["metadata"]["uid"], o["spec"], o["status"]) for name, o in objects.all().items()}


def migrate_through(sh, widgets, hook, expect=0):
    with Proxy(sh.plane, hook) as proxy:
        return sh.crdsafe("migrate", widgets.crd, "--yes", env=proxy.env(sh.home), expect=expect)


def before_first_write(action):
    due = [action]

    def hook(request, forward):
        if request.writes and "/a?" in request.path and due:
            due.pop()()
        return forward()

    return hook


def test_the_old_version_can_go_afterwards_and_server_side_apply_still_works(sh, group, widgets):
    widgets.at("v2").set_status("a", seen=1)
    before = essence(widgets)

    planned = sh.crdsafe("migrate", widgets.crd, "--dry-run")
    assert "(cannot be undone)" in planned.out
    assert widgets.stored_versions()["v1"] >= 2
    sh.helm_crdsafe("migrate", widgets.crd, "--yes")

    assert widgets.stored_versions() == {"v2": 3}
    assert stored_versions(sh, widgets) == ["v2"]
    sh.apply(crd(group, versions=[with_status("v2")]))
    assert essence(widgets.at("v2")) == before
    managers = widgets.at("v2").get("a")["metadata"]["managedFields"]
    [reported] = [entry["fieldsV1"]["f:status"] for entry in managers if entry["manager"] == "controller"]
    assert {"f:phase", "f:seen"} <= reported.keys()
    assert widgets.at("v2").apply("a", {"size": 2})["spec"] == {"size": 2}
    assert "Nothing to change" in sh.crdsafe("migrate", widgets.crd).out


def test_fixes_managed_fields_that_a_migration_by_hand_left(sh, plane, group, widgets):
    def rewritten():
        return [widgets.patch(name, {}) for name in NAMES] and widgets.stored_versions() == {"v2": 3}

    wait_for(rewritten, "the objects to be stored as v2")
    plane.api("PATCH", f"{CRDS}/{widgets.crd}/status", {"status": {"storedVersions": ["v2"]}}, MERGE)
    sh.apply(crd(group, versions=[with_status("v2")]))

    assert f"managedFields still name {group}/v1" in sh.crdsafe("migrate", widgets.crd, "--yes").out
    assert widgets.at("v2").apply("a", {"size": 2})["spec"] == {"size": 2}


def test_converts_through_a_real_webhook(sh, plane, group, namespace):
    widgets = Objects(plane, group, namespace)
    v2 = obj(replicas=INTEGER)
    sh.apply(crd(group, versions=[with_status("v1")]))
    uids = {name: widgets.apply(name, {"size": 7})["metadata"]["uid"] for name in NAMES}
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        versions = [with_status("v1", storage=False), with_status("v2", v2)]
        sh.apply(crd(group, versions=versions, conversion=webhook.conversion))
        wait_for(lambda: plane.request("GET", widgets.at("v2").path).status == 200, "v2 to be served")
        sh.crdsafe("migrate", widgets.crd, "--yes")
        sh.apply(crd(group, versions=[with_status("v2", v2)]))

    assert widgets.stored_versions() == {"v2": 3}
    found = {name: (o["metadata"]["uid"], o["spec"]) for name, o in widgets.at("v2").all().items()}
    assert found == {name: (uid, {"replicas": 7}) for name, uid in uids.items()}
    assert widgets.at("v2").apply("a", {"replicas": 8})["spec"] == {"replicas": 8}


def test_copes_with_objects_that_are_edited_deleted_and_created_as_it_runs(sh, widgets):
    def meddle():
        widgets.patch("a", {"spec": {"size": 9}})
        widgets.delete("b")
        widgets.apply("0-new")

    migrate_through(sh, widgets, before_first_write(meddle))

    left = widgets.at("v2").all()
    assert {name: item["spec"]["size"] for name, item in left.items()} == {"0-new": 1, "a": 9, "c": 1}
    assert widgets.stored_versions() == {"v2": 3}
    named = {entry["apiVersion"] for item in left.values() for entry in item["metadata"]["managedFields"]}
    assert named == {widgets.at("v2").api_version}


def test_a_write_that_a_second_api_server_left_at_the_old_version_is_made_again(sh, widgets):
    untouched, lagging = widgets.at("v2").get("b"), [True]
    untouched["metadata"]["managedFields"] = []

    def two_servers(request, forward):
        if "/leases" in request.path:
            return Response(200, json.dumps({"items": [{"metadata": {"name": n}} for n in "ab"]}).encode())
        if request.writes and "/b?" in request.path and lagging:
            lagging.clear()
            return Response(200, json.dumps(untouched).encode())
        return forward()

    migrate_through(sh, widgets, two_servers)

    assert not lagging
    assert widgets.stored_versions() == {"v2": 3}


def test_names_what_cannot_be_rewritten_and_trims_nothing(sh, widgets):
    def refuse_b(request, forward):
        denial = json.dumps({"message": "admission webhook denied the request"}).encode()
        return Response(400, denial) if request.writes and "/b?" in request.path else forward()

    result = migrate_through(sh, widgets, refuse_b, expect=1)

    assert f"{widgets.namespace}/b: admission webhook denied the request" in result.err
    assert widgets.stored_versions() == {"v1": 1, "v2": 2}
    assert stored_versions(sh, widgets) == ["v1", "v2"]


def test_an_object_whose_namesake_namespace_was_forced_away_is_not_taken_for_deleted(sh, plane, group):
    name = group.partition(".")[0]
    left, home = Objects(plane, group, name), f"/api/v1/namespaces/{name}"
    plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    sh.apply(two_versions(group, "v1"))
    left.apply(name, finalizers=["example.com/hold"])
    plane.api("DELETE", home)
    plane.api("PUT", f"{home}/finalize", {"metadata": {"name": name}})
    write = f"{left.path}/{name}?dryRun=All"
    wait_for(lambda: plane.request("PATCH", write, {}, MERGE).status == 404, "the namespace to go")
    sh.apply(two_versions(group, "v2"))

    result = sh.crdsafe("migrate", left.crd, "--yes", "-o", "json", expect=3)

    assert f'namespaces "{name}" not found' in result.findings("block")["rewrite-refused"]["message"]
    assert (left.stored_versions(), stored_versions(sh, left)) == ({"v1": 1}, ["v1", "v2"])
    plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    left.patch(name, {"metadata": {"finalizers": None}})


def test_trims_nothing_if_the_storage_version_changed_and_changed_back(sh, group, widgets):
    def flip():
        sh.apply(two_versions(group, "v1"))
        sh.apply(two_versions(group, "v2"))

    result = migrate_through(sh, widgets, before_first_write(flip), expect=1)

    assert "changed by someone else" in result.err
    assert stored_versions(sh, widgets) == ["v1", "v2"]


def test_a_value_that_only_the_old_version_shows_blocks_and_is_saved(sh, group, widgets):
    v2 = with_status("v2", obj(replicas=INTEGER))
    sh.apply(crd(group, versions=[with_status("v1", storage=False), v2]))
    final = sh.write("crd.json", crd(group, versions=[v2]))
    wait_for(lambda: widgets.at("v2").get("a")["spec"] == {}, "the new schema")

    for command in ("migrate", widgets.crd), ("apply", "-f", final, "--migrate"):
        finding = sh.crdsafe(*command, "--yes", "-o", "json", expect=3).findings("block")["field-removed"]
        assert (finding["path"], finding["objectCount"]) == (".spec.size", 3)
    assert widgets.get("a")["spec"] == {"size": 1}

    report = sh.crdsafe("migrate", widgets.crd, "--yes", "--allow", "field-removed", "-o", "json").json()
    assert widgets.get("a")["spec"] == {}
    [copies] = Path(report["backups"][0]["path"]).glob("older-versions/*")
    assert [json.loads(line)["spec"] for line in copies.read_text().splitlines()] == [{"size": 1}] * 3
    [left_out] = sh.crdsafe("restore", "latest", "--yes", "-o", "json").json()["unchecked"]
    assert str(copies) in left_out["reason"]


def test_values_that_only_an_unserved_version_could_show_block(sh, group, widgets):
    def planned(spec, *flags, expect=0):
        versions = [with_status("v1", storage=False, served=False), with_status("v2", spec)]
        sh.apply(crd(group, versions=versions))
        return sh.crdsafe("migrate", widgets.crd, "--dry-run", "-o", "json", *flags, expect=expect)

    blocked = planned(obj(replicas=INTEGER), expect=3)
    assert list(blocked.findings("block")) == ["migration-unchecked"]
    assert [(gap["version"], gap["path"]) for gap in blocked.json()["unchecked"]] == [("v1", ".spec.size")]
    assert planned(obj(replicas=INTEGER), "--allow", "migration-unchecked").json()["steps"]
    assert not planned(obj(size=INTEGER, replicas=INTEGER)).json()["unchecked"]


def test_refuses_to_write_through_another_version(sh, group, widgets):
    sh.apply(crd(group, versions=[with_status("v1", storage=False), with_status("v2", served=False)]))

    assert "cannot-migrate" in sh.crdsafe("migrate", widgets.crd, "--yes", "-o", "json", expect=3).findings()
    assert widgets.stored_versions() == {"v1": 3}


@pytest.mark.parametrize("writes", range(4))
def test_killed_at_each_write_and_run_again(sh, widgets, writes):
    before = essence(widgets)
    command = ("kubectl", "crdsafe", "migrate", widgets.crd, "--yes")

    assert run_until_write(sh, writes, *command)
    assert stored_versions(sh, widgets) == ["v1", "v2"]
    assert essence(widgets) == before
    sh.run(*command)

    assert stored_versions(sh, widgets) == ["v2"]
    assert widgets.stored_versions() == {"v2": 3}
    assert essence(widgets) == before
