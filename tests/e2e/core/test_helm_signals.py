"""Signals that come while Helm is at work."""

import signal

import pytest

from tests.support.fault_cases import Rollback, Upgrade
from tests.support.faults import Running, in_turn, rarely
from tests.support.proxy import Hang
from tests.support.shop import on_both_helms

ROUTES = {
    "ctrl-c": lambda running: running.signal_group(signal.SIGINT),
    "outer-helm": lambda running: running.signal_leader(signal.SIGTERM),
    "plugin": lambda running: running.signal_leader(signal.SIGINT),
    "hang-up": lambda running: running.signal_group(signal.SIGHUP),
}


def interrupted(case, route):
    # The stand-in for Helm is the plugin with no Helm above it.
    command = ("crdsafe-helm", *case.command[2:]) if route == "plugin" else case.command
    running = Running(case.sh, command)

    def strike(request, forward):
        assert case.is_pending()
        ROUTES[route](running)
        raise Hang

    return running.through(in_turn(strike, where=lambda r: r.writes and "/configmaps" in r.path))


@pytest.mark.parametrize(("case", "route"), [(Upgrade, "outer-helm"), (Rollback, "ctrl-c")])
@on_both_helms
def test_no_release_is_left_pending(helm_shop, case, route):
    case = case(helm_shop)

    result = interrupted(case, route)

    assert case.statuses() == [*case.began_with, "failed"]
    assert "was interrupted" in result.err
    assert "Not started:\n  verify" in result.err
    case.sh.run(*case.again)
    case.check_safe()
    case.check_finished()


@pytest.mark.parametrize(("route", "code"), [("plugin", 1), rarely("hang-up", -signal.SIGHUP)])
def test_other_signals_reach_helm_too(shop, route, code):
    case = Upgrade(shop)

    assert interrupted(case, route).code == code
    assert case.statuses() == ["deployed", "failed"]


def test_later_steps_are_left_even_if_helm_finishes_regardless(shop):
    case = Upgrade(shop)
    deaf = shop.sh.write(
        "deaf-helm",
        """#!/bin/sh
        case "$1 $*" in *--dry-run*) ;; upgrade*) trap '' TERM; helm "$@" && kill -INT "$PLUGIN"; exit;; esac
        exec helm "$@"
        """,
    )
    deaf.chmod(0o755)

    result = shop.sh.run(
        *("sh", "-c", 'export PLUGIN=$$; exec helm-crdsafe "$@"', "-"),
        *case.command[2:],
        env={"HELM_BIN": str(deaf), "HELM_NAMESPACE": shop.namespace},
        expect=1,
    )

    case.check_finished()
    assert "  run helm upgrade\nNot finished:\n  verify" in result.err
