"""Restoring objects that are gone."""

import shlex

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.runner import execute
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import SECRETS
from tests.support.builders import INTEGER, crd, obj
from tests.support.plane import wait_for
from tests.support.proxy import Proxy, run_until_write
from tests.support.stored import MERGE, Objects, owned_by, with_status

RESTORE = ("kubectl", "crdsafe", "restore", "latest", "--yes")


def install(sh, group, *kinds):
    sh.apply(*(crd(group, kind=kind, versions=[with_status()]) for kind in kinds))


def config_map(plane, namespace, name, *owners):
    metadata = {"name": name, "ownerReferences": list(owners)}
    return plane.api("POST", f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": metadata})


def essence(*kinds):
    """What a restore brings back. Owners are named only where the reference has the owner's present uid."""
    objects = [item for kind in kinds for item in kind.all().values()]
    names = {item["metadata"]["uid"]: item["metadata"]["name"] for item in objects}
    return {
        item["metadata"]["name"]: (
            item["spec"],
            item.get("status"),
            [names.get(owner["uid"]) for owner in item["metadata"].get("ownerReferences", [])],
            {key: item["metadata"].get(key) for key in ("labels", "annotations", "finalizers")},
        )
        for item in objects
    }


def test_after_a_crd_is_deleted_everything_comes_back_and_stays(own_sh, own_plane):
    sh, plane = own_sh, own_plane
    widgets, gadgets = (Objects(plane, "example.com", kind=kind) for kind in ("Widget", "Gadget"))
    install(sh, "example.com", "Widget", "Gadget")
    parent = widgets.apply("parent", labels={"team": "a"})
    child = gadgets.apply("child", ownerReferences=[owned_by(parent, controller=True)])
    widgets.apply("grandchild", ownerReferences=[owned_by(child)])
    widgets.set_status("parent", phase="Ready")
    gadgets.set_status("child", seen=3)
    before = essence(widgets, gadgets)
    sh.crdsafe("backup", widgets.crd, gadgets.crd)
    sh.kubectl("delete", "crd", widgets.crd, gadgets.crd)
    # The garbage collector spares this for as long as it does not know the kind.
    plane.restart_controllers()
    config_map(plane, "default", "survivor", owned_by(parent))

    assert "shield 1 dependent" in sh.run(*RESTORE).out

    # Once the garbage collector has deleted this one, it knows both kinds and has looked at the others.
    plane.restart_controllers()
    gadgets.apply("canary", ownerReferences=[owned_by(parent)])
    wait_for(lambda: "canary" not in gadgets.all(), "the garbage collector")
    assert essence(widgets, gadgets) == before
    survivor = plane.api("GET", "/api/v1/namespaces/default/configmaps/survivor")["metadata"]
    assert (survivor["ownerReferences"], survivor.get("annotations")) == (
        [owned_by(widgets.get("parent"))],
        None,
    )
    assert widgets.apply("parent", {"size": 2})["spec"] == {"size": 2}


def test_owners_come_first_and_a_ring_is_closed(sh, group, widgets):
    install(sh, group, "Widget")
    widgets.apply("a-child", ownerReferences=[owned_by(widgets.apply("z-owner"))])
    second = widgets.apply("ring-2", ownerReferences=[owned_by(widgets.apply("ring-1"))])
    widgets.apply("ring-1", ownerReferences=[owned_by(second)])
    before, created = essence(widgets), []
    sh.crdsafe("backup", widgets.crd)
    sh.kubectl("delete", "crd", widgets.crd)

    def record(request, forward):
        if request.writes and request.method == "POST":
            created.append(request.body)
        return forward()

    with Proxy(sh.plane, record) as proxy:
        sh.run(*RESTORE, env=proxy.env(sh.home))

    assert essence(widgets) == before
    assert b'"z-owner"' in created[0]
    assert widgets.get("z-owner")["metadata"]["uid"].encode() in created[1]


def test_an_orphaned_dependent_is_linked_again_and_a_lost_owner_is_dropped(
    sh, plane, group, namespace, widgets
):
    install(sh, group, "Widget")
    kept, lost = (config_map(plane, namespace, name) for name in ("kept", "lost"))
    owner = widgets.apply("owner", ownerReferences=[owned_by(kept), owned_by(lost)])
    widgets.apply("child", ownerReferences=[owned_by(owner)])
    sh.crdsafe("backup", widgets.crd)
    widgets.patch("child", {"metadata": {"ownerReferences": None}})
    widgets.delete("owner")
    sh.kubectl("delete", "configmap", "kept", "lost", "-n", namespace)
    remade = config_map(plane, namespace, "kept")

    assert "owner-missing" in sh.run(*RESTORE).out

    assert widgets.get("owner")["metadata"]["ownerReferences"] == [owned_by(remade)]
    assert widgets.get("child")["metadata"]["ownerReferences"] == [owned_by(widgets.get("owner"))]


def test_what_was_being_deleted_comes_back_only_if_asked(sh, group, widgets):
    install(sh, group, "Widget")
    widgets.apply("going", finalizers=["example.com/hold"])
    widgets.delete("going")
    sh.crdsafe("backup", widgets.crd)
    widgets.patch("going", {"metadata": {"finalizers": None}})

    assert "--revive" in sh.run(*RESTORE).out
    assert not widgets.all()
    sh.run(*RESTORE, "--revive")

    revived = widgets.get("going")["metadata"]
    assert (revived["finalizers"], revived.get("deletionTimestamp")) == (["example.com/hold"], None)

    sh.kubectl("delete", "crd", widgets.crd, "--wait=false")
    assert "crd-terminating" in sh.run(*RESTORE, "--revive", expect=3).out
    widgets.patch("going", {"metadata": {"finalizers": None}})


def test_a_missing_namespace_blocks_and_an_invalid_object_stops_no_other(
    sh, plane, group, namespace, widgets
):
    gone = Objects(plane, group, f"{namespace}-gone")
    plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": gone.namespace}})
    sh.apply(crd(group, obj(size={"x-kubernetes-int-or-string": True})))
    gone.apply("homeless")
    # A wrong type is a fault that no restore can lift.
    for size in 1, "99":
        widgets.apply(f"size-{size}", {"size": size})
    sh.apply(crd(group, obj(size=INTEGER)))
    sh.crdsafe("backup", widgets.crd)
    for objects in widgets, gone:
        plane.api("DELETE", objects.path)
    plane.api("DELETE", f"/api/v1/namespaces/{gone.namespace}")

    findings = sh.run(*RESTORE, "-o", "json", expect=3).findings()
    assert findings["namespace-missing"]["objects"] == [{"namespace": gone.namespace, "name": "homeless"}]
    assert [found["name"] for found in findings["create-refused"]["objects"]] == ["size-99"]

    assert f"Widget {namespace}/size-99" in sh.run(*RESTORE, "--allow", "namespace-missing", expect=1).err
    assert list(widgets.all()) == ["size-1"]


def test_the_undo_command_revives_what_a_step_let_go_with_its_namespace_and_crd(sh, plane, group, widgets):
    install(sh, group, "Widget")
    held, let_go = {"finalizers": ["example.com/hold"]}, {"metadata": {"finalizers": None}}
    home = f"/api/v1/namespaces/{widgets.namespace}"
    plane.api("POST", f"{home}/secrets", {"metadata": {"name": "key", **held}, "data": {"k": "dg=="}})
    widgets.apply("cart", **held)
    going = {
        SECRETS: plane.api("DELETE", f"{home}/secrets/key"),
        Crd(sh.crd(widgets.crd)).resource("v1"): plane.api("DELETE", f"{widgets.path}/cart"),
    }
    sh.kubectl("delete", f"crd/{widgets.crd}", f"namespace/{widgets.namespace}", "--wait=false")
    connection = Connection(kubeconfig=str(plane.kubeconfig))
    invocation = Invocation(
        "kubectl crdsafe", "unstick", connection, Terminal(), backup_dir=sh.home / "saved"
    )
    plan = Plan(
        Heading(), steps=(SaveBackup(Scope(patched=tuple(LiveObject.of(*p) for p in going.items()))),)
    )
    [backup] = execute(plan, invocation.start_run()).backups
    plane.api("PATCH", f"{home}/secrets/key", let_go, MERGE)
    widgets.patch("cart", let_go)
    # Stands in for the namespace controller, which another test's broken API could hold up.
    plane.request("PUT", f"{home}/finalize", {"metadata": {"name": widgets.namespace}})
    wait_for(lambda: plane.request("GET", home).status == 404 and not sh.crd(widgets.crd), "both to go")

    sh.run(*shlex.split(backup.undo_command), "--yes", env={"KUBECONFIG": "/dev/null"})

    assert plane.api("GET", f"{home}/secrets/key")["data"] == {"k": "dg=="}
    assert widgets.get("cart")["spec"] == {"size": 1}
    widgets.patch("cart", let_go)


def test_killed_at_each_write_and_run_again(sh, group, widgets, gadgets):
    install(sh, group, "Widget", "Gadget")
    owner = widgets.apply("owner")
    widgets.apply("child", ownerReferences=[owned_by(owner)])
    # With a second owner it outlives the first, whether or not the garbage collector knows the kind.
    gadgets.apply("survivor", ownerReferences=[owned_by(gadgets.apply("anchor")), owned_by(owner)])
    for name in "owner", "child":
        widgets.set_status(name, phase=name)
    before = essence(widgets, gadgets)
    sh.crdsafe("backup", widgets.crd, gadgets.crd)
    sh.kubectl("delete", "crd", widgets.crd)

    kills = 0
    while run_until_write(sh, 1, *RESTORE):
        kills += 1
        assert kills < 20

    assert kills >= 7
    assert essence(widgets, gadgets) == before
