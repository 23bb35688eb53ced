"""Commands that are stopped just after a write has gone through, and before its reply has come.

`make faults` tries every command, every kind of stop and every write. Otherwise a few are sampled.
"""

import itertools
import signal
import threading
import time

import pytest

from tests.support.fault_cases import HELM_CASES, KUBECTL_CASES, Apply, Migrate, Restore, Unstick
from tests.support.faults import Running, exhaustive, rarely, unavailable
from tests.support.proxy import Hang, HangUp
from tests.support.releases import follow
from tests.support.rewrite_cases import REWRITE_CASES, RenameAndDropVersion

STOPS = {
    "ctrl-c": lambda running: running.signal_group(signal.SIGINT),
    "sigterm": lambda running: running.signal_leader(signal.SIGTERM),
    "sigkill": lambda running: running.signal_group(signal.SIGKILL),
    "outage": None,
}


def stop_and_run_again(case, stop, position):
    """False if the command has fewer writes than that."""
    running, writes, struck = Running(case.sh, case.command), itertools.count(1), threading.Event()

    def strike(request, forward):
        if stop == "outage" and not request.by_crdsafe:
            return forward()
        if stop == "outage" and struck.is_set():
            return unavailable(request, forward)
        if not (request.writes and next(writes) == position):
            return forward()
        response = forward()
        struck.set()
        if stop == "outage":
            raise HangUp
        STOPS[stop](running)
        if request.by_crdsafe:
            raise Hang
        # Helm may need this reply in order to stop. Either it or the signal may come first.
        time.sleep(0.3)
        return response

    result = running.through(strike)
    assert stop == "outage" or bool(result.code) == struck.is_set(), result
    case.check_safe()
    if stop != "sigkill":
        case.check_account(result)
    if "Stopped after" in result.err or (result.code and "\nDone" not in result.err):
        run_again(case)
    return struck.is_set()


def run_again(case):
    if "upgrade" in case.again and case.is_pending():
        # Only a kill leaves this, and a later run cannot tell it from a Helm that is still at work.
        refused = case.sh.run(*case.again, expect=1).err
        assert "one was killed" in refused
        follow(case.sh, refused, "repair")
    case.sh.run(*case.again)
    case.check_safe()
    case.check_finished()


@pytest.mark.parametrize(
    ("case", "stop", "position"),
    [
        (Apply, "sigkill", 1),
        (Apply, "ctrl-c", 2),
        rarely(Migrate, "sigterm", 1),
        (Restore, "outage", 1),
        (Unstick, "outage", 2),
        (RenameAndDropVersion, "sigkill", 6),
        # The next try rewrites at a version that the saved CRD lacks.
        (RenameAndDropVersion, "sigkill", 14),
    ],
)
def test_a_stop(shop, case, stop, position):
    assert stop_and_run_again(case(shop), stop, position)


def sweep(case, shop, stop):
    stopped = itertools.takewhile(lambda n: stop_and_run_again(case(shop), stop, n), itertools.count(1))
    assert list(stopped)


@exhaustive
@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("case", KUBECTL_CASES)
def test_every_stop(shop, case, stop):
    if stop == "sigkill" and case in (Migrate, Restore):
        pytest.skip("the tests of backups do this")
    sweep(case, shop, stop)


@exhaustive
@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("case", HELM_CASES)
def test_every_stop_under_helm(helm_shop, case, stop):
    sweep(case, helm_shop, stop)


@exhaustive
@pytest.mark.parametrize("case", REWRITE_CASES)
def test_a_rewrite_killed_at_every_write(helm_shop, case):
    sweep(case, helm_shop, "sigkill")
