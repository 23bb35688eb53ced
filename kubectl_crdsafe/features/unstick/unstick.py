"""`unstick`: diagnose, ask, clear and look again, until the target is gone or waiting is pointless.

Clearing one cause can uncover the next, so it works in rounds and not from one plan. However the rounds end,
the run tries to undo every bypass that it made.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.core import tries
from kubectl_crdsafe.core.count import counted_outcome
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Outcome, Plan
from kubectl_crdsafe.core.runner import execute_each
from kubectl_crdsafe.core.steps import Step, require_permissions
from kubectl_crdsafe.errors import ClusterError, CrdsafeError, InputError, InterruptError, UnreachableError
from kubectl_crdsafe.features.unstick import assess
from kubectl_crdsafe.features.unstick.bypass import Bypass, UndoBypass, find_bypasses
from kubectl_crdsafe.features.unstick.decisions import Consent, Decision, Decisions, UnstickOutcome
from kubectl_crdsafe.features.unstick.diagnose import Examiner
from kubectl_crdsafe.features.unstick.obstacles import decide_on_leftover, failed_step
from kubectl_crdsafe.features.unstick.steps import DeleteObject, ObjectStep, RemoveFinalizer
from kubectl_crdsafe.features.unstick.stuck import Diagnosis, Scope
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Attempt
from kubectl_crdsafe.kube.live_object import NEVER_FORCED, LiveObject
from kubectl_crdsafe.words import some_of

_POLL = 0.5


@frozen
class Request:
    scope: Scope
    consent: Consent
    timeout: float


def check_request(targets: Sequence[str], finalizers: Sequence[str]) -> None:
    for target in targets:
        if target.count("/") != 1 or not all(target.split("/")):
            hint = "Write it like namespace/shop or widget/cart -n shop."
            raise InputError(f"{target!r} is not TYPE/NAME", hint)
    for finalizer in set(finalizers).intersection(NEVER_FORCED):
        raise InputError(
            f"{finalizer} is never removed: that would leave objects in etcd, to come back later",
            "Run unstick without it, to clear the objects that it waits for.",
        )


def unstick(request: Request, invocation: Invocation, show: Callable[[Decisions], None]) -> UnstickOutcome:
    """`show` gets the first assessment, and each later one that brings something new to decide."""
    return _Rounds(request, invocation, show).run()


class _Rounds:
    def __init__(self, request: Request, invocation: Invocation, show: Callable[[Decisions], None]) -> None:
        self._request = request
        self._invocation = invocation
        self._show = show
        self._examiner = Examiner(invocation.cluster, request.scope, invocation.suggest)
        self._run = invocation.start_run()
        # Read now, since the report may have to be written without the cluster.
        scope = request.scope
        self._heading = invocation.heading(scope.release and f"{scope.namespace}/{scope.release}")
        self._first = self._last = Decisions(Diagnosis(0))
        self._approved: set[Step] = set()
        self._declined: set[Step] = set()
        self._shown: set[Step] = set()
        self._tried: set[Step] = set()
        self._done: list[Step] = []
        self._failures: dict[Step, str] = {}
        self._accepted: list[Finding] = []
        self._bypassed: set[LiveObject] = set()
        self._changed_at: float | None = None
        self._look_took = 0.0

    def run(self) -> UnstickOutcome:
        leftovers = [decide_on_leftover(found) for found in find_bypasses(self._invocation.cluster)]
        self._look()
        self._first = replace(self._last, decisions=(*leftovers, *self._last.decisions))
        self._shown.update(step for decision in self._first.decisions for step in decision.steps)
        self._show(self._first)
        if self._invocation.dry_run:
            undone = [step for decision in leftovers for step in decision.steps]
            self._accepted = [f for decision in leftovers for f in decision.findings]
            return self._outcome(planned=[*undone, *self._whole_plan()])
        error = None
        try:
            roots = tuple(root.uid for root in self._last.diagnosis.roots)
            # The undo is printed with the first round, and must also cover what a later one lets go.
            tries.begin(Attempt(roots, restore_flags=("--revive",)), self._run)
            self._undo_leftovers(leftovers)
            self._clear()
        except CrdsafeError as stopped:
            error = stopped
        except KeyboardInterrupt:
            error = InterruptError("interrupted", "Run the same command again to finish.")
        finally:
            left = self._undo(self._bypassed)
        if self._declined and not self._approved and self._last.diagnosis.waits_for:
            error = error or CrdsafeError("declined, so nothing was changed")
        ended = self._outcome(error=left or error)
        outcome = counted_outcome(ended.outcome, self._run)
        if not (outcome.error or ended.stuck):
            tries.finish(outcome.backups)
        return replace(ended, outcome=outcome)

    def _look(self) -> None:
        self._invocation.console.progress("Looking for what holds the deletion")
        began = time.monotonic()
        self._last = assess.assess(self._examiner.diagnose(), self._request.consent, self._invocation.suggest)
        self._look_took = time.monotonic() - began

    def _whole_plan(self) -> list[Step]:
        steps = [step for decision in self._last.decisions for step in decision.steps]
        undoing = dict.fromkeys(UndoBypass(step.subject) for step in steps if isinstance(step, Bypass))
        return [*assess.in_order(steps, self._last.diagnosis), *undoing]

    def _undo_leftovers(self, leftovers: Sequence[Decision]) -> None:
        self._accepted += (finding for decision in leftovers for finding in decision.findings)
        self._ask(leftovers)
        if agreed := [step.subject for d in leftovers for step in d.steps if step in self._approved]:
            if error := self._undo(agreed):
                raise error
            self._look()

    def _clear(self) -> None:
        deadline: float | None = None
        while self._last.diagnosis.waits_for:
            expired = deadline is not None and time.monotonic() >= deadline
            if expired and self._changed_at:
                return
            if due := self._due():
                self._show_if_new(due)
                if self._ask(due):
                    # The answer may have been long in coming, and a controller may be back by now.
                    deadline = None
                    self._look()
                    continue
                self._carry_out(due)
            elif expired or not self._may_clear(deadline):
                return
            else:
                self._pause()
            deadline = deadline or time.monotonic() + self._request.timeout
            self._look()

    def _show_if_new(self, decisions: Iterable[Decision]) -> None:
        if steps := {step for decision in decisions for step in decision.steps} - self._shown:
            self._shown |= steps
            self._show(self._last)

    def _due(self) -> list[Decision]:
        """What can be done now. An object behind an obstacle waits for the round in which that has gone."""
        obstructed = self._last.obstructed

        def is_due(step: ObjectStep) -> bool:
            waits = isinstance(step, RemoveFinalizer | DeleteObject) and step.subject in obstructed
            return not (waits or step in self._tried or step in self._declined)

        narrowed = (replace(d, steps=tuple(filter(is_due, d.steps))) for d in self._last.decisions)
        return [decision for decision in narrowed if decision.steps]

    def _ask(self, decisions: Iterable[Decision]) -> bool:
        """Settle each decision that is still open, and say whether that took a person."""
        asked = False
        for decision in decisions:
            if self._invocation.yes or self._approved.issuperset(decision.steps):
                self._approved.update(decision.steps)
            else:
                asked, agreed = True, self._invocation.ask(decision.question)
                (self._approved if agreed else self._declined).update(decision.steps)
        return asked

    def _carry_out(self, decisions: Iterable[Decision]) -> None:
        steps: list[ObjectStep] = []
        for decision in decisions:
            self._tried.update(decision.steps)
            try:
                require_permissions(self._invocation.cluster, decision.steps)
            except UnreachableError:
                raise
            except ClusterError as error:
                self._failures |= dict.fromkeys(decision.steps, " ".join(error.problem.split()))
            else:
                steps += decision.steps
                self._accepted += (finding for finding in decision.findings if not finding.blocks)
        # Noted before the write, whose reply may be lost.
        self._bypassed.update(step.subject for step in steps if isinstance(step, Bypass))
        began = time.monotonic()
        self._execute(assess.in_order(steps, self._last.diagnosis))
        self._changed_at = self._last.diagnosis.now + time.monotonic() - began

    def _execute(self, steps: Sequence[Step]) -> None:
        for step, error in execute_each(steps, self._run):
            if error:
                self._failures[step] = error.problem
            else:
                self._done.append(step)

    def _may_clear(self, deadline: float | None) -> bool:
        consent = self._request.consent
        # What was too young from the start is reported at once, unless the user named its finalizer.
        reported = set() if consent.finalizers else {f for f in self._first.diagnosis.waits_for if f.deleting}
        within = self._request.timeout if deadline is None else deadline - time.monotonic()
        among = self._last.diagnosis.waits_for.keys() - reported
        if assess.comes_of_age(self._last, among=among, min_age=consent.min_age, within=within):
            return True
        given_up = {*self._declined, *self._failures}
        return assess.worth_waiting(self._last, given_up=given_up, changed_at=self._changed_at)

    def _pause(self) -> None:
        diagnosis = self._last.diagnosis
        if self._invocation.yes:
            nudges = [nudge for nudge in assess.idle_nudges(diagnosis) if nudge not in self._tried]
            self._tried.update(nudges)
            self._execute(nudges)
        self._invocation.console.progress(f"Waiting for {some_of(diagnosis.roots)} to go")
        # On a large cluster a look is much work, so it gets half the time at most.
        time.sleep(max(_POLL, self._look_took))

    def _undo(self, bypassed: Iterable[LiveObject]) -> CrdsafeError | None:
        steps = [UndoBypass(found) for found in bypassed]
        for step in steps:
            # Either is recorded as the step's failure.
            with suppress(ClusterError, KeyboardInterrupt):
                self._execute([step])
        if left := [step.subject.type_and_name for step in steps if step in self._failures]:
            # Without a target, it would also clear whatever is stuck in the current namespace.
            again = self._invocation.command("unstick", *left)
            return ClusterError(f"the bypass on {some_of(left)} is still there", f"To undo it: {again}")
        return None

    def _outcome(self, planned: Sequence[Step] = (), error: CrdsafeError | None = None) -> UnstickOutcome:
        dry_run, diagnosis = self._invocation.dry_run, self._last.diagnosis
        findings = [*self._accepted, *(f for f in self._last.findings if f.blocks or not self._done)]
        if diagnosis.waits_for or error:
            findings += (failed_step(step, problem) for step, problem in self._failures.items())
        if not planned:
            findings += assess.unexplained(diagnosis, held=any(finding.blocks for finding in findings))
        ranked = tuple(sorted(dict.fromkeys(findings), key=lambda f: (f.severity.rank, f.waived)))
        steps = (*self._done, *self._failures, *planned)
        plan = Plan(self._heading, (), ranked, diagnosis.unchecked, steps=steps, is_account=True)
        outcome = Outcome(plan, not dry_run, len(self._done), tuple(self._run.backups), error)
        return UnstickOutcome(outcome, self._first, self._last, self._failures)
