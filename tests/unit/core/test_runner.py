import os
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from kubectl_crdsafe.core import runner
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.report.data import outcome_data
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.core.turns import give_up_turn
from kubectl_crdsafe.errors import ClusterError, UnreachableError
from kubectl_crdsafe.frozen import frozen


@frozen
class Act(Step):
    action = "act"
    name: str
    work: object = lambda: None
    together: object = "all"

    @property
    def target(self):
        return self.name

    @property
    def batch(self):
        return self.together

    def describe(self):
        return self.name


perform.register(Act, lambda step, _: step.work())


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(runner.tries, "begin", lambda *_: None)
    notes = []
    console = SimpleNamespace(progress=lambda _: None, note=notes.append, notes=notes)
    return Run(None, None, console, "kubectl crdsafe", "apply", (), None)


def account(run, *steps):
    outcome = runner.execute(Plan(Heading(), steps=steps), run)
    return [(step["target"], step["status"]) for step in outcome_data(outcome)["steps"]], outcome.error


def meeting(barrier, error=None):
    def work():
        barrier.wait(20)
        if error:
            raise error

    return work


def test_the_account_is_true_when_some_of_a_batch_fail(run):
    all_begun = threading.Barrier(3)
    steps, error = account(
        run,
        Act("a", meeting(all_begun, ClusterError("a failed"))),
        Act("b", meeting(all_begun)),
        Act("c", meeting(all_begun, OSError("c failed"))),
        Act("later", together=None),
    )
    assert steps == [("b", "done"), ("a", "failed"), ("c", "failed"), ("later", "planned")]
    assert error.problem == "a failed"
    assert run.console.notes == ["1 other step failed too, such as: cannot go on: c failed"]


def test_steps_on_one_target_and_in_different_batches_keep_their_order(run):
    order, second_target = [], threading.Event()

    def first():
        assert second_target.wait(20)
        order.append(1)

    steps = Act("a", first), Act("a", lambda: order.append(2)), Act("b", second_target.set)
    account(run, *steps, Act("c", lambda: order.append(3), "next"))
    assert order == [1, 2, 3]


def test_no_step_begins_after_a_failure(run, monkeypatch):
    monkeypatch.setattr(runner, "AT_ONCE", 1)
    failing = Act("a", meeting(threading.Barrier(1), ClusterError("no")))
    assert account(run, failing, Act("b"))[0] == [("a", "failed"), ("b", "planned")]


def test_a_step_that_only_waits_lets_one_other_begin(run, monkeypatch):
    monkeypatch.setattr(runner, "AT_ONCE", 1)
    all_wait, working = threading.Barrier(3), threading.Lock()

    def work():
        assert working.acquire(blocking=False)
        # Long enough for a step that began out of turn to meet it.
        time.sleep(0.05)
        working.release()
        give_up_turn()
        give_up_turn()
        all_wait.wait(20)

    assert account(run, *(Act(name, work) for name in "abc")) == ([(name, "done") for name in "abc"], None)


def test_an_interrupt_reports_what_it_cut_short(run, monkeypatch):
    monkeypatch.setattr(runner, "_GRACE", 0.5)
    monkeypatch.setattr(runner, "AT_ONCE", 2)
    release, both = threading.Event(), threading.Barrier(2)

    def hang():
        if both.wait(20) == 0:
            os.kill(os.getpid(), signal.SIGUSR1)
        release.wait(20)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        steps, error = account(run, Act("a"), Act("b", hang), Act("c", hang), Act("d"))
    finally:
        signal.signal(signal.SIGUSR1, before)
        release.set()
    assert steps == [("a", "done"), ("b", "failed"), ("c", "failed"), ("d", "planned")]
    assert error.problem == "interrupted"


def test_a_lost_cluster_ends_independent_steps_only_after_all_are_accounted_for(run):
    both, seen = threading.Barrier(2), {}
    steps = [
        Act("a", meeting(both, UnreachableError("gone"))),
        Act("b", meeting(both)),
        Act("c", together=None),
    ]
    with pytest.raises(UnreachableError):
        seen.update((step.name, error is None) for step, error in runner.execute_each(steps, run))
    assert seen == {"a": False, "b": True}
