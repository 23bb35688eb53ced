import shlex
import signal
import subprocess

import pytest

from tests.support.builders import INTEGER, crd, obj, version
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.faults import reply_lost
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import HangUp, Proxy, Response
from tests.support.releases import follow
from tests.support.stored import Objects
from tests.support.stuck import (
    CLEANUP,
    NOW,
    actions,
    dead_admission,
    delete_namespace,
    exists,
    finalizers_of,
    manifest,
    refused_by_webhook,
    saved_in,
    stick,
)

ALLOW = ("--allow", "dead-webhook")
FIELDS = {"v1": "size", "v2": "replicas"}


def test_dead_webhooks_on_update_are_bypassed_for_the_stuck_object_alone(sh, widgets):
    widgets.apply("live")
    stick(widgets, "cart")
    paths = [
        dead_admission(
            sh, widgets, "UPDATE", kind=f"{kind}WebhookConfiguration", name=f"{kind[0].lower()}.acme.io"
        )
        for kind in ("Validating", "Mutating")
    ]
    before = [sh.plane.api("GET", path)["webhooks"] for path in paths]
    command = ("unstick", "-n", widgets.namespace, *NOW)
    assert "dead admission webhook check.m.acme.io" in sh.crdsafe(*command, expect=3).out
    assert finalizers_of(widgets)["cart"] == [CLEANUP]
    guarded = []

    def try_the_live_object(request, forward):
        if request.writes and "/widgets/cart" in request.path:
            guarded.append(refused_by_webhook(widgets, "live", "UPDATE"))
        return forward()

    with Proxy(sh.plane, try_the_live_object) as proxy:
        sh.crdsafe(*command, *ALLOW, env=proxy.env(sh.home))
    assert (list(widgets.all()), guarded) == (["live"], [True])
    assert [sh.plane.api("GET", path)["webhooks"] for path in paths] == before


def test_a_dead_webhook_on_delete_holds_objects_that_are_not_yet_deleted(sh, widgets):
    widgets.apply("cart", finalizers=[CLEANUP])
    webhook = dead_admission(sh, widgets, "DELETE", "UPDATE")
    before = sh.plane.api("GET", webhook)["webhooks"]
    path = delete_namespace(sh.plane, widgets.namespace)
    command = ("unstick", f"namespace/{widgets.namespace}", *NOW)

    named = sh.crdsafe(*command, expect=3).out
    assert "fails every DELETE" in named
    assert f"--allow dead-webhook:{widgets.group}" in named
    assert "deletionTimestamp" not in widgets.get("cart")["metadata"]

    sh.crdsafe(*command, "--allow", f"dead-webhook:{widgets.group}")
    assert (exists(sh.plane, path), widgets.in_etcd()) == (False, {})
    assert sh.plane.api("GET", webhook)["webhooks"] == before


def stopped_at(sh, path, stop, *target):
    """Run unstick with the waiver, and send it a signal as it first writes to `path`."""

    def stop_in_time(request, forward):
        if request.writes and path in request.path:
            process.send_signal(stop)
            process.wait()
            raise HangUp
        return forward()

    with Proxy(sh.plane, stop_in_time) as proxy:
        command = ["kubectl", "crdsafe", "unstick", *target, *NOW, *ALLOW]
        process = subprocess.Popen(command, env=sh.env | proxy.env(sh.home), stdin=subprocess.DEVNULL)
        return process.wait(300)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_bypass_is_undone_after_ctrl_c_and_by_the_run_after_a_kill(sh, widgets, stop):
    stick(widgets, "cart")
    webhook = dead_admission(sh, widgets, "UPDATE")
    before = sh.plane.api("GET", webhook)["webhooks"]

    code = stopped_at(sh, "/widgets/cart", stop, "-n", widgets.namespace)
    assert code == (1 if stop is signal.SIGINT else -stop)
    if stop is signal.SIGKILL:
        assert sh.plane.api("GET", webhook)["webhooks"] != before
        assert "bypass-left" in sh.crdsafe("unstick", "-n", "default", "--yes").out
    assert sh.plane.api("GET", webhook)["webhooks"] == before


def converted(group, webhook, storage):
    versions = [version(name, obj(**{FIELDS[name]: INTEGER}), storage=name == storage) for name in FIELDS]
    return crd(group, versions=versions, conversion=webhook.conversion)


def with_dead_converter(sh, group, *places, mixed):
    """A held `old` widget stored as v1 in each place, and if `mixed` a `new` one stored as v2 in one."""
    with ConversionWebhook(renaming(FIELDS)) as webhook:
        sh.apply(converted(group, webhook, "v1"))
        for objects in places:
            objects.apply("old", finalizers=[CLEANUP])
        if mixed:
            sh.apply(converted(group, webhook, "v2"))
            sizes = iter(range(10_000))

            def stored_anew():
                places[0].apply("new", {"size": next(sizes)})
                return places[0].stored_versions()["v2"]

            wait_for(stored_anew, "the new storage version")
    return converted(group, webhook, "v2" if mixed else "v1")


@pytest.mark.parametrize(
    ("mixed", "expected"),
    [
        (False, "delete-object remove-finalizer"),
        (True, "bypass-conversion delete-object remove-finalizer undo-bypass"),
    ],
)
def test_a_namespace_gets_past_a_dead_converter_and_objects_elsewhere_are_untouched(
    sh, group, namespace, mixed, expected
):
    doomed, elsewhere = Objects(sh.plane, group, namespace), Objects(sh.plane, group)
    source = with_dead_converter(sh, group, elsewhere, doomed, mixed=mixed)
    before, bystanders = sh.crd(doomed.crd), elsewhere.in_etcd()
    path = delete_namespace(sh.plane, namespace)
    command = ("unstick", f"namespace/{namespace}", *NOW)

    assert f"dead conversion webhook of crd/{doomed.crd}" in sh.crdsafe(*command, expect=3).out
    assert sh.crd(doomed.crd) == before

    cleared = sh.crdsafe(*command, *ALLOW, "-o", "json")
    assert [action.split()[0] for action in actions(cleared)] == expected.split()
    assert b'"size":1' in saved_in(cleared)
    assert (exists(sh.plane, path), doomed.in_etcd(), elsewhere.in_etcd()) == (False, {}, bystanders)
    after = sh.crd(doomed.crd)
    assert (after["spec"], after["metadata"].keys()) == (before["spec"], before["metadata"].keys())
    source["spec"]["versions"][1]["deprecated"] = True
    sh.kubectl("apply", "--server-side", "-f", sh.write("next.json", source))
    # Left dead, it would stall the garbage collector for the tests that follow.
    sh.apply(source | {"spec": source["spec"] | {"conversion": {"strategy": "None"}}})


def test_conversion_is_switched_off_only_once_every_object_is_being_deleted(own_sh):
    sh, group = own_sh, "acme.io"
    sh.apply(manifest("v1", "Namespace", "shop"))
    doomed, elsewhere = Objects(sh.plane, group, "shop"), Objects(sh.plane, group)
    with_dead_converter(sh, group, doomed, elsewhere, mixed=True)
    before, bystanders = sh.crd(doomed.crd), elsewhere.in_etcd()
    delete_namespace(sh.plane, "shop")

    refused = sh.crdsafe("unstick", "namespace/shop", *NOW, *ALLOW, expect=3).out
    assert "could corrupt objects that are not being deleted" in refused
    assert (sh.crd(doomed.crd), elsewhere.in_etcd()) == (before, bystanders)

    sh.plane.api("DELETE", f"{CRDS}/{doomed.crd}")
    named = sh.crdsafe("unstick", f"crd/{doomed.crd}", *NOW, expect=3).out
    assert f"--allow dead-webhook:{doomed.crd}" in named
    sh.crdsafe("unstick", f"crd/{doomed.crd}", *NOW, *ALLOW)
    assert (sh.crd(doomed.crd), doomed.in_etcd(), elsewhere.in_etcd()) == (None, {}, {})


def test_conversion_that_was_switched_off_comes_back_even_after_a_kill(sh, group, namespace):
    doomed = Objects(sh.plane, group, namespace)
    with_dead_converter(sh, group, doomed, mixed=True)
    before = sh.crd(doomed.crd)["spec"]
    sh.plane.api("DELETE", f"/api/v1/namespaces/{namespace}")
    target = f"namespace/{namespace}"
    assert stopped_at(sh, "/widgets/old", signal.SIGKILL, target) == -signal.SIGKILL
    assert sh.crd(doomed.crd)["spec"]["conversion"] == {"strategy": "None"}

    said = sh.crdsafe("unstick", target, *NOW, *ALLOW).out
    assert f"left a webhook bypass on crd/{doomed.crd}" in said
    assert (sh.crd(doomed.crd)["spec"], doomed.in_etcd()) == (before, {})


@pytest.mark.parametrize("switched_off", [False, True], ids=["storage moved", "conversion off"])
def test_a_conversion_bypass_is_undone_though_every_reply_is_lost(sh, group, namespace, switched_off):
    doomed = Objects(sh.plane, group, namespace)
    places = [doomed] if switched_off else [Objects(sh.plane, group), doomed]
    source = with_dead_converter(sh, group, *places, mixed=True)
    before, landed = sh.crd(doomed.crd), {}
    sh.plane.api("DELETE", f"/api/v1/namespaces/{namespace}")

    def lose_the_reply(request, forward):
        if request.writes and doomed.crd in request.path and request.body not in landed:
            try:
                reply_lost(request, forward)
            finally:
                landed[request.body] = sh.crd(doomed.crd)["spec"]
        return forward()

    with Proxy(sh.plane, lose_the_reply) as proxy:
        command = ("unstick", f"namespace/{namespace}", *NOW, *ALLOW, "-o", "json")
        result = sh.crdsafe(*command, env=proxy.env(sh.home))
    after = sh.crd(doomed.crd)
    # Left dead, it would stall the garbage collector for the tests that follow.
    sh.apply(source | {"spec": source["spec"] | {"conversion": {"strategy": "None"}}})

    bypassed, *undone = landed.values()
    assert bypassed != before["spec"]
    assert (bypassed["conversion"] == {"strategy": "None"}) is switched_off
    assert (undone, after["spec"], doomed.in_etcd()) == (2 * [before["spec"]], before["spec"], {})
    assert after["metadata"].keys() == before["metadata"].keys()
    assert [a.split()[0] for a in actions(result) if "bypass" in a] == ["bypass-conversion", "undo-bypass"]


def test_the_advice_on_a_bypass_that_is_left_undoes_it_and_nothing_else(sh, widgets):
    stick(widgets, "cart")
    webhook = dead_admission(sh, widgets, "UPDATE")
    before = sh.plane.api("GET", webhook)["webhooks"]

    def refuse_the_undoing(request, forward):
        undoes = request.writes and webhook in request.path and b"crdsafe-unstick-bypass" not in request.body
        return Response(400, b'{"message": "not now"}') if undoes else forward()

    with Proxy(sh.plane, refuse_the_undoing) as proxy:
        said = sh.crdsafe("unstick", "-n", widgets.namespace, *NOW, *ALLOW, env=proxy.env(sh.home), expect=1)
    bystanders = Objects(sh.plane, widgets.group)
    stick(bystanders, "unrelated")
    sh.run(*shlex.split(said.err.partition("To undo it: ")[2]), *NOW, *ALLOW)

    assert sh.plane.api("GET", webhook)["webhooks"] == before
    assert finalizers_of(bystanders) == {"unrelated": [CLEANUP]}
    sh.plane.api("DELETE", webhook)
    wait_for(lambda: not refused_by_webhook(bystanders, "unrelated", "UPDATE"), "the webhook to go")
    bystanders.patch("unrelated", {"metadata": {"finalizers": None}})


def test_what_a_bypass_lets_kubernetes_delete_is_saved_and_comes_back(sh, widgets):
    widgets.apply("cart", {"size": 7})
    webhook = dead_admission(sh, widgets, "DELETE")
    path = delete_namespace(sh.plane, widgets.namespace)

    done = sh.crdsafe("unstick", f"namespace/{widgets.namespace}", *NOW, *ALLOW)
    assert not exists(sh.plane, path)
    follow(sh, done.out + done.err, "restore")

    assert widgets.get("cart")["spec"] == {"size": 7}
    sh.plane.api("DELETE", webhook)


def test_a_webhook_that_holds_many_objects_is_not_named_under_each(sh, widgets):
    for name in "abcde":
        stick(widgets, name)
    webhook = dead_admission(sh, widgets, "UPDATE")

    said = sh.crdsafe("unstick", "-n", widgets.namespace, *NOW, *ALLOW).out

    trees, _, _ = said.partition("Dead admission webhook")
    assert trees.count("admission webhook") == 1
    assert f"5 of these are held by the dead admission webhook check.{widgets.group}" in trees
    sh.plane.api("DELETE", webhook)
