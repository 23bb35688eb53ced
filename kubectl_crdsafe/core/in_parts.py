"""Carries out several plans as one command, where each can be made only once the one before is done."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.console import Console
from kubectl_crdsafe.core.model.plan import Action, Outcome, Plan
from kubectl_crdsafe.errors import CrdsafeError


def carry_out_parts(
    first: Sequence[Callable[[], Plan]], last: Callable[[], Plan], invocation: Invocation
) -> Outcome:
    """Each plan is shown and agreed to by itself, unless it is empty. One report covers them all."""
    part = replace(invocation, console=_WithoutOutcome(invocation.console))
    done: Outcome | None = None
    try:
        for make in (*first, last):
            plan = make()
            if make is last or plan.steps or plan.blockers:
                outcome = carry_out(plan, part, plan_again=make)
                done = _joined(done, outcome) if done else outcome
                if outcome.exit_code() or invocation.dry_run:
                    break
    except CrdsafeError as error:
        if done is None:
            raise
        done = replace(done, error=error)
    assert done
    invocation.console.show_outcome(done)
    return done


def _joined(before: Outcome, after: Outcome) -> Outcome:
    entries = {entry.name: entry for entry in after.plan.crds}
    entries |= {e.name: e for e in before.plan.crds if e.action is not Action.UNCHANGED}
    plan = replace(
        after.plan,
        crds=tuple(entries.values()),
        findings=(*after.plan.findings, *before.plan.findings),
        steps=(*before.plan.steps, *after.plan.steps),
    )
    return replace(
        after,
        plan=plan,
        executed=before.executed or after.executed,
        done=before.done + after.done,
        backups=(*before.backups, *after.backups),
        findings=(*before.findings, *after.findings),
    )


class _WithoutOutcome:
    def __init__(self, console: Console) -> None:
        self._console = console

    @property
    def interactive(self) -> bool:
        return self._console.interactive

    def show_plan(self, plan: Plan) -> None:
        self._console.show_plan(plan)

    def show_outcome(self, outcome: Outcome) -> None:
        pass

    def ask(self, question: str) -> bool:
        return self._console.ask(question)

    def note(self, message: str) -> None:
        self._console.note(message)

    def progress(self, message: str) -> None:
        self._console.progress(message)
