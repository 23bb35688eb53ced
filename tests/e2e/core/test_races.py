"""Someone else acts on a CRD while `apply` is under way."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.builders import STRING, obj
from tests.support.conversion import ConversionWebhook
from tests.support.faults import Running, hanging, in_turn, passing, rarely, reply_lost
from tests.support.plane import CRDS
from tests.support.proxy import Hang, Proxy
from tests.support.shop import WIDE
from tests.support.stored import MERGE, two_versions

THEIRS = obj(theirs=STRING)


def writes(request):
    return request.writes


def applying(shop, manifest):
    return Running(
        shop.sh, ("kubectl", "crdsafe", "apply", "-f", shop.sh.write("new.json", manifest), "--yes")
    )


def patch(shop, body):
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}?fieldManager=other", body, MERGE)


def delete(shop):
    shop.sh.plane.api("DELETE", f"{CRDS}/{shop.name}")
    shop.wait_deleted()


EDITS = {
    "spec": lambda shop: patch(shop, {"spec": {"versions": shop.crd(THEIRS)["spec"]["versions"]}}),
    "guard": lambda shop: patch(
        shop, {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}}
    ),
    "deleted": delete,
    "replaced": lambda shop: (delete(shop), shop.sh.apply(shop.crd())),
}


@pytest.mark.parametrize("earlier_writes", [rarely(0), 1], ids=["before the fold", "before the apply"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_since_the_plan_is_never_overwritten(shop, edit, earlier_writes):
    shop.sh.kubectl("create", "-f", shop.sh.write("old.json", shop.crd()))
    left = []

    def edit_first(request, forward):
        EDITS[edit](shop)
        left.append(shop.live)
        return forward()

    hook = in_turn(*[passing] * earlier_writes, edit_first, where=writes)
    result = applying(shop, shop.crd(WIDE)).through(hook)

    assert (result.code, [shop.live]) == (1, left)
    assert "changed by someone else" in result.err


def test_a_ca_that_a_controller_injects_meanwhile_is_no_edit_and_stays(shop):
    with ConversionWebhook() as webhook:
        without_ca = webhook.conversion
        ca = {"caBundle": without_ca["webhook"]["clientConfig"].pop("caBundle")}
        shop.sh.apply(shop.crd(conversion=without_ca))

        def inject_first(request, forward):
            patch(shop, {"spec": {"conversion": {"webhook": {"clientConfig": ca}}}})
            return forward()

        result = applying(shop, shop.crd(WIDE, conversion=without_ca)).through(
            in_turn(inject_first, where=writes)
        )

    assert (result.code, shop.live["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]) == (
        0,
        ca["caBundle"],
    )


def test_a_lost_reply_is_not_taken_for_an_edit_after_a_client_side_apply(shop):
    shop.sh.kubectl("apply", "-f", shop.sh.write("old.json", shop.crd(metadata={"labels": {"old": "yes"}})))

    result = applying(shop, shop.crd(WIDE)).through(in_turn(passing, reply_lost, where=writes))

    assert (result.code, shop.fields) == (0, {"size", "colour"}), result.err


@pytest.mark.parametrize("exists", [True, False], ids=["update", "create"])
@pytest.mark.parametrize(("other", "codes"), [(WIDE, [0, 0]), (THEIRS, [0, 1])], ids=["same", "different"])
def test_two_applies_at_once(shop, exists, other, codes):
    if exists:
        shop.sh.apply(shop.crd())
    both_have_planned = threading.Barrier(2, timeout=240)

    def meet(request, forward):
        both_have_planned.wait()
        return forward()

    def apply(number, spec):
        source = shop.sh.write(f"{number}.json", shop.crd(spec))
        return shop.sh.crdsafe("apply", "-f", source, "--yes", env=env, expect=None)

    with Proxy(shop.sh.plane, in_turn(meet, meet, where=writes)) as proxy, ThreadPoolExecutor() as pool:
        env = proxy.env(shop.sh.home)
        first, second = pool.map(apply, (1, 2), (WIDE, other))

    assert sorted([first.code, second.code]) == codes, (first, second)
    assert shop.fields == set((other if first.code else WIDE)["properties"])
    assert ("changed by someone else" in first.err + second.err) == any(codes)


def test_a_kill_after_the_fold_keeps_a_converter_whose_writer_is_not_recorded(shop):
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    shop.sh.apply(shop.crd(conversion=conversion))
    patch(shop, {"metadata": {"managedFields": [{}]}})
    running = applying(shop, shop.crd(WIDE))

    def kill(request, forward):
        running.signal_group(signal.SIGKILL)
        raise Hang

    assert running.through(in_turn(passing, kill, where=writes)).code == -signal.SIGKILL
    shop.crdsafe("apply", shop.crd(WIDE))

    assert (shop.fields, shop.live["spec"]["conversion"]) == ({"size", "colour"}, conversion)


def test_a_webhook_on_trial_is_taken_off_even_if_ctrl_c_comes_before_the_reply(shop):
    shop.sh.apply(two_versions(shop.group, "v1"))
    shop.create()
    before = shop.live["spec"]

    def interrupt(request, forward):
        forward()
        running.signal_group(signal.SIGINT)
        raise Hang

    with ConversionWebhook() as webhook:
        running = applying(shop, two_versions(shop.group, "v2", conversion=webhook.conversion))
        result = running.through(in_turn(interrupt, where=lambda r: r.writes and b'"Webhook"' in r.body))

    assert (result.code, shop.live["spec"]) == (1, before)
    assert "is back as it was" in result.err


def test_ctrl_c_does_not_wait_for_requests_that_hang_in_other_threads(shop):
    command = (
        "kubectl",
        "crdsafe",
        "diff",
        "-f",
        shop.sh.write("new.json", shop.crd()),
        "--request-timeout=1h",
    )
    running = Running(shop.sh, command)

    def interrupt(request, forward):
        running.signal_group(signal.SIGINT)
        return hanging(request, forward)

    result = running.through(in_turn(interrupt, where=lambda request: shop.name in request.path))

    assert (result.code, result.err.strip()) == (1, "error: interrupted")
