"""The line that closes a report names the main thing done, and what has not gone."""

import re
import threading

import pytest

from tests.support.builders import INTEGER, obj, version
from tests.support.charts import config_map
from tests.support.comments import Comment
from tests.support.plane import ControlPlane, wait_for
from tests.support.releases import follow
from tests.support.reports import check_json
from tests.support.shop import SMALL, WIDE
from tests.support.stored import MERGE
from tests.support.stuck import CLEANUP, exists, manifest


@pytest.fixture(scope="module")
def plane():
    """Not the shared one: the guard covers the cluster, and anything broken there holds every namespace."""
    with ControlPlane() as running:
        yield running


def closing(result):
    (line,) = re.findall(
        r"^(?:Done|Nearly done|Not finished|Safe)\b[^.]*\.", result.out + result.err, re.MULTILINE
    )
    return line


def test_each_command_of_kubectl_names_what_it_did(shop):
    sh = shop.sh

    def does(*words):
        return closing(sh.crdsafe(*words, "--yes"))

    def source(**parts):
        return "-f", sh.write("crd.yaml", shop.crd(**parts))

    assert does("apply", *source(spec=SMALL)) == "Done: 1 CRD created."
    for name in "ab":
        shop.create(name, {"size": 1})
    counted, rewrite = obj(count=INTEGER), f"--rewrite={shop.name}=.spec.count = .spec.size | del(.spec.size)"
    assert does("apply", *source(spec=counted), rewrite) == "Done: 2 objects rewritten, 1 CRD updated."
    both = [version("v1", counted, storage=False), version("v2", counted)]
    assert does("apply", *source(versions=both)) == "Done: 1 CRD updated, 1 storage version changed."
    assert does("migrate", shop.name) == "Done: 1 CRD migrated."
    assert closing(sh.crdsafe("backup", shop.name)) == "Done: 1 CRD backed up."
    sh.plane.api("DELETE", shop.path("a"))
    assert does("restore", "latest") == "Done: 1 object restored."
    assert does("protect", shop.name) == "Done: 1 CRD protected."
    move = (
        "move",
        shop.name,
        f"twins.{shop.group}",
        "--chart",
        shop.chart(crds=[shop.crd(counted, kind="Twin")]),
    )
    assert closing(sh.crdsafe(*move, "--dry-run")) == "Safe: 2 objects to copy, 1 CRD to create."
    page = sh.crdsafe(*move, "--delete-source", "--yes", "-o", "markdown").out
    assert Comment(page).title == "crdsafe: Done: 2 objects copied, 2 originals deleted, 1 CRD created."
    assert does("guard", "on") == "Done: the guard turned on."
    assert does("guard", "allow", shop.name) == "Done: 1 CRD released from the guard."
    assert does("guard", "off") == "Done: the guard turned off."


def test_each_command_of_helm_names_what_it_did(shop):
    small, wide = (shop.chart(templates=[shop.crd(spec)]) for spec in (SMALL, WIDE))

    assert closing(shop.guarded("upgrade", small, "--install")) == "Done: 1 release installed, 1 CRD created."
    assert closing(shop.guarded("upgrade", wide)) == "Done: 1 release upgraded, 1 CRD updated."
    assert closing(shop.guarded("rollback", "1")) == "Done: 1 release rolled back, 1 CRD updated."
    record = f"/api/v1/namespaces/{shop.namespace}/secrets/sh.helm.release.v1.shop.v3"
    shop.sh.plane.api("PATCH", record, {"metadata": {"labels": {"status": "pending-rollback"}}}, MERGE)
    assert closing(shop.guarded("repair", "--mark-failed", "--yes")) == "Done: 1 release repaired."
    assert closing(shop.guarded("uninstall")) == "Done: 1 release uninstalled, 1 CRD deleted."


@pytest.fixture
def home(shop):
    """The path of a namespace that belongs to the release."""
    name = f"{shop.namespace}-own"
    shop.helm("install", shop.chart(templates=[manifest("v1", "Namespace", name)]))
    return f"/api/v1/namespaces/{name}"


def test_an_uninstall_is_not_done_while_something_holds_its_namespace(shop, home):
    plane = shop.sh.plane
    plane.api("POST", f"{home}/configmaps", config_map("held", finalizers=[CLEANUP]))

    said = shop.guarded("uninstall")

    assert closing(said) == "Not finished: 1 release uninstalled, 1 deletion still under way."
    assert (
        f"Still terminating: namespace/{shop.namespace}-own (held by {CLEANUP} on configmap/held)\n"
        in said.err
    )
    follow(shop.sh, said.err.rstrip() + " --min-age 0 --yes", "unstick")
    assert not exists(plane, home)


def test_a_namespace_that_only_takes_its_time_raises_no_alarm(shop, home):
    plane, path = shop.sh.plane, f"{home}/configmaps/held"
    plane.api("POST", f"{home}/configmaps", config_map("held", finalizers=[CLEANUP]))

    def controller():
        wait_for(lambda: "deletionTimestamp" in plane.api("GET", path)["metadata"], "the deletion")
        plane.api("PATCH", path, {"metadata": {"finalizers": None}}, MERGE)

    (thread := threading.Thread(target=controller)).start()
    said = shop.guarded("uninstall")
    thread.join()

    assert "Still terminating" not in said.err
    is_slow = f"Kubernetes is still deleting namespace/{shop.namespace}-own" in said.err
    assert closing(said).startswith("Nearly done" if is_slow else "Done")
    assert is_slow or not exists(plane, home)


def test_what_kubernetes_itself_still_holds_is_named_without_alarm(shop):
    shop.helm(
        "install", shop.chart(templates=[config_map("kept", finalizers=["kubernetes.io/pvc-protection"])])
    )

    said = shop.guarded("uninstall").err

    assert f"Kubernetes is still deleting configmap/kept in {shop.namespace}, which can take a while." in said
    assert "If that lasts, run: helm crdsafe unstick --release shop" in said
    assert "Done" not in said


def test_the_undo_of_an_install_reports_what_it_leaves_as_json(shop):
    shop.sh.apply(shop.crd(SMALL))
    shop.guarded(
        "install", shop.chart(crds=[shop.crd(WIDE)], templates=[config_map("held", finalizers=[CLEANUP])])
    )

    report = shop.sh.helm_crdsafe("restore", "latest", "--rollback", "--yes", "-o", "json").json()

    check_json(report, closed=True)
    assert report["terminating"] == [{"object": f"configmap/held in {shop.namespace}", "heldBy": [CLEANUP]}]
