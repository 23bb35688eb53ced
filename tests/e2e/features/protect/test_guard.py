import json
import shlex
import signal
from itertools import count

import pytest

from tests.e2e.cli.test_rbac import account
from tests.support.charts import config_map
from tests.support.faults import Running, Storm, answering
from tests.support.plane import CRDS, ControlPlane, wait_for
from tests.support.proxy import Hang, Proxy
from tests.support.shell import Shell
from tests.support.shop import WIDE, on_both_helms
from tests.support.terraform import Terraform

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
POLICY = f"{ADMISSION}/validatingadmissionpolicies/crdsafe-guard"
BINDING = f"{ADMISSION}/validatingadmissionpolicybindings/crdsafe-guard"
MERGE = "application/merge-patch+json"


@pytest.fixture(scope="module")
def plane():
    """Not the shared one: the guard covers the whole cluster."""
    with ControlPlane() as running:
        yield running


@pytest.fixture(autouse=True)
def _guard_removed(plane, group):
    yield
    for path in BINDING, POLICY:
        plane.request("DELETE", path)
    wait_for(lambda: not refused(plane, f"widgets.{group}"), "the guard to go")


def refused(plane, name):
    return plane.request("DELETE", f"{CRDS}/{name}?dryRun=All").status == 403


def guard(shop, *arguments, **options):
    return shop.sh.crdsafe("guard", *arguments, "--yes", **options)


def status(shop):
    return shop.sh.crdsafe("guard", "status", "-o", "json").json()


def command_in(text, program):
    return shlex.split(program + text.partition(program)[2].splitlines()[0])


def pasted(shop, text, program="kubectl crdsafe guard allow"):
    return shop.sh.run(*command_in(text, program), "--yes")


def test_it_refuses_a_deletion_until_that_very_crd_is_released_and_off_leaves_nothing(shop):
    sh, rights = shop.sh, account(shop, "read", "guard")
    sh.apply(shop.crd())
    cart = shop.create()
    guard(shop, "on", *rights)

    said = sh.kubectl("delete", "crd", shop.name, expect=1).err
    assert sh.plane.request("DELETE", f"{CRDS}?fieldSelector=metadata.name={shop.name}").status == 403
    assert shop.still_has(cart)
    assert f"guard allow {shop.name}" in sh.crdsafe("unstick", f"crd/{shop.name}", "--yes").out
    assert "Nothing to change" in sh.helm_crdsafe("guard", "on").out

    undo = pasted(shop, said).out
    assert status(shop)["released"] == [shop.name]
    sh.kubectl("delete", "crd", shop.name)
    marked = {"annotations": {"crdsafe/deletion-allowed": cart["metadata"]["uid"]}}
    pasted(shop, undo, "kubectl crdsafe restore")
    assert shop.get()["spec"] == cart["spec"]
    sh.plane.api("PATCH", f"{CRDS}/{shop.name}", {"metadata": marked}, MERGE)
    assert refused(sh.plane, shop.name)

    undo = guard(shop, "off", *rights).out
    assert not refused(sh.plane, shop.name)
    assert [sh.plane.request("GET", path).status for path in (POLICY, BINDING)] == [404, 404]
    assert (shop.annotations, status(shop)["mode"]) == ({}, "off")
    pasted(shop, undo, "kubectl crdsafe restore")
    assert status(shop)["mode"] == "on"


def test_restore_undoes_a_release_and_a_change_of_settings(shop):
    shop.sh.apply(shop.crd())
    guard(shop, "on")
    for words in ["allow", shop.name], ["on", "--exclude=*"], ["on", "--warn"]:
        undo = guard(shop, *words).out
        assert shop.name not in status(shop)["guarded"]
        pasted(shop, undo, "kubectl crdsafe restore")
        assert shop.name in status(shop)["guarded"]


def test_settings_are_in_force_when_the_command_ends(shop):
    sh, gadgets = shop.sh, f"gadgets.{shop.group}"
    sh.apply(shop.crd(), shop.crd(kind="Gadget"))
    guard(shop, "on", "--exclude", "gadget?.*")
    assert (refused(sh.plane, shop.name), refused(sh.plane, gadgets)) == (True, False)
    assert {shop.name, gadgets} & set(status(shop)["guarded"]) == {shop.name}

    guard(shop, "on", "--exclude", shop.name)
    assert (refused(sh.plane, shop.name), refused(sh.plane, gadgets)) == (False, True)

    guard(shop, "on", "--warn")
    assert f"guard allow {gadgets}" in sh.kubectl("delete", "crd", gadgets).err
    assert status(shop)["guarded"] == []
    assert "not a pattern" in guard(shop, "on", "--exclude", "a') || true || ('", expect=1).err


def test_the_printed_guard_counts_as_on_and_an_edited_one_does_not(shop):
    sh = shop.sh
    sh.apply(shop.crd())
    sh.kubectl("apply", "-f", "-", stdin=sh.crdsafe("guard", "print", "--exclude", "*.test").out)
    assert "The guard is on, except for *.test." in sh.crdsafe("guard", "status").out

    narrowed = {"matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}
    sh.plane.api("PATCH", BINDING, {"spec": narrowed}, MERGE)
    assert status(shop)["mode"] == "altered"
    guard(shop, "on")
    assert (status(shop)["mode"], refused(sh.plane, shop.name)) == ("on", True)


@on_both_helms
def test_plain_helm_leaves_every_object_and_the_wrapper_finishes_its_uninstall(helm_shop):
    shop = helm_shop
    shop.helm("install", with_crd := shop.chart(templates=[shop.crd()]))
    cart = shop.create()
    guard(shop, "on")

    shop.helm("upgrade", shop.chart(), expect=0 if shop.sh.helm_version.startswith("3") else 1)
    assert shop.still_has(cart)
    shop.helm("upgrade", with_crd)
    shop.helm("uninstall", expect=1)
    assert shop.helm("status", "-o", "json").json()["info"]["status"] == "uninstalling"

    said = shop.sh.crdsafe("unstick", "--release", "shop", "-n", shop.namespace, "--yes").out
    shop.sh.install_helm_plugin()
    shop.sh.run(*command_in(said, "helm crdsafe uninstall"))
    shop.helm("status", expect=1)
    assert shop.still_has(cart)


def test_the_wrapper_deletes_an_empty_crd_and_a_waived_one(shop):
    gadgets = f"gadgets.{shop.group}"
    shop.helm("install", shop.chart(templates=[shop.crd(), shop.crd(kind="Gadget")]))
    shop.create()
    guard(shop, "on")

    shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(kind="Gadget")]), f"--allow=helm-deletes-crd:{shop.name}"
    )
    shop.wait_deleted()
    assert refused(shop.sh.plane, gadgets)
    shop.guarded("uninstall")
    wait_for(lambda: shop.sh.crd(gadgets) is None, "the empty CRD to go")


def test_a_waiver_in_the_crd_stage_lets_plain_helm_delete_the_crd(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    guard(shop, "on")
    release = "--release", "shop", "-n", shop.namespace
    shop.sh.crdsafe(
        "apply", chart := shop.chart(), *release, f"--allow=helm-deletes-crd:{shop.name}", "--yes"
    )
    shop.helm("upgrade", chart)
    shop.wait_deleted()


def owned_by_a_role(shop):
    """A release with a ClusterRole that owns a CRD. Returns the role's path and the CRD's one object."""
    role = {**config_map(shop.namespace), "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    shop.helm("install", shop.chart(templates=[role]))
    path = f"/apis/{role['apiVersion']}/clusterroles/{shop.namespace}"
    uid = shop.sh.plane.api("GET", path)["metadata"]["uid"]
    owner = {"apiVersion": role["apiVersion"], "kind": "ClusterRole", "name": shop.namespace, "uid": uid}
    shop.sh.apply(shop.crd(metadata={"ownerReferences": [{**owner, "blockOwnerDeletion": True}]}))
    return path, shop.create()


def test_the_garbage_collector_is_refused_and_unstick_names_the_guard(shop):
    sh, (path, cart) = shop.sh, owned_by_a_role(shop)
    guard(shop, "on")
    sh.plane.api("DELETE", path, {"propagationPolicy": "Foreground"})
    log = sh.plane.folder / "kube-controller-manager.log"
    wait_for(lambda: f"guard allow {shop.name}" in log.read_text(), "the collector to be refused")

    flags = "--yes", "--min-age=0s", "--timeout=1s", "-o", "json"
    stuck = sh.crdsafe("unstick", f"clusterrole/{shop.namespace}", *flags, expect=3)
    assert shop.still_has(cart)
    pasted(shop, stuck.findings()["write-refused"]["remedy"])
    shop.wait_deleted()


def test_a_waived_cascade_takes_its_crd(shop):
    owned_by_a_role(shop)
    guard(shop, "on")
    shop.guarded("uninstall", expect=3)
    assert refused(shop.sh.plane, shop.name)
    shop.guarded("uninstall", f"--allow=deletion-cascades:{shop.name}")
    shop.wait_deleted()


def test_terraform_destroy_leaves_every_object(shop):
    gadgets, terraform = shop.crd(kind="Gadget"), Terraform(shop.sh)
    terraform.write(f"""
        resource "helm_release" "shop" {{
          name      = "shop"
          namespace = "{shop.namespace}"
          chart     = "{shop.chart(templates=[shop.crd()])}"
        }}
        resource "kubernetes_manifest" "gadgets" {{
          manifest = {json.dumps(gadgets)}
        }}""")
    terraform.apply()
    cart = shop.create()
    guard(shop, "on")

    assert "crdsafe-guard" in terraform.destroy(expect=1).err
    assert shop.helm("status", "-o", "json").json()["info"]["status"] == "uninstalling"
    assert shop.still_has(cart)
    assert "deletionTimestamp" not in shop.sh.crd(gadgets["metadata"]["name"])["metadata"]


@pytest.mark.parametrize("position", [1, 2])
def test_a_run_that_is_killed_after_a_write_is_finished_by_the_next(shop, position):
    shop.sh.apply(shop.crd())
    for words, refusing in (["on"], True), (["on", "--exclude=*"], False), (["on"], True), (["off"], False):
        running, writes = Running(shop.sh, ["kubectl", "crdsafe", "guard", *words, "--yes"]), count(1)

        def strike(request, forward, running=running, writes=writes):
            response = forward()
            if request.writes and next(writes) == position:
                running.signal_group(signal.SIGKILL)
                raise Hang
            return response

        assert running.through(strike).code == -signal.SIGKILL
        guard(shop, *words)
        wait_for(lambda refusing=refusing: refused(shop.sh.plane, shop.name) == refusing, "the server")
        assert status(shop)["mode"] == words[0]


def test_every_reply_may_be_lost(shop):
    shop.sh.apply(shop.crd())
    for words, refusing in (["on", "--exclude=*"], False), (["on"], True), (["off"], False):
        result = Running(shop.sh, ["kubectl", "crdsafe", "guard", *words, "--yes"]).through(Storm())
        assert (result.code, refused(shop.sh.plane, shop.name)) == (0, refusing), result


def test_a_server_without_policies_says_so(old_plane, tmp_path):
    sh = Shell(old_plane, tmp_path)
    assert "needs 1.30" in sh.crdsafe("guard", "on", "--yes", expect=1).err
    assert sh.crdsafe("guard", "status", "-o", "json").json()["mode"] == "off"


def test_a_crd_whose_objects_cannot_be_saved_is_not_released(shop):
    shop.sh.apply(shop.crd())
    shop.create()
    guard(shop, "on")

    def forbidding(request, forward):
        return answering(403, "forbidden")(request, forward) if "/widgets?" in request.path else forward()

    with Proxy(shop.sh.plane, forbidding) as proxy:
        blocked = guard(shop, "allow", shop.name, "-o", "json", env=proxy.env(shop.sh.home), expect=3)

    assert list(blocked.findings("block")) == ["objects-not-saved"]
    assert refused(shop.sh.plane, shop.name)


def test_the_undo_of_a_release_guards_a_crd_that_has_changed_since(shop):
    shop.sh.apply(shop.crd())
    shop.create()
    guard(shop, "on")
    undo = guard(shop, "allow", shop.name).out
    shop.sh.apply(shop.crd(WIDE))

    pasted(shop, undo, "kubectl crdsafe restore")

    assert (refused(shop.sh.plane, shop.name), shop.fields) == (True, {"size", "colour"})
