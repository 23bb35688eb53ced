"""Carries out a plan's steps in order, and gives a true account of how far it got."""

from collections.abc import Iterator, Sequence

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.execute import (  # noqa: F401 (each module registers its steps)
    backup,
    bypass,
    conversion,
    crds,
    dependents,
    helm,
    migrate,
    restore_objects,
)
from kubectl_crdsafe.execute.run import Run, perform, recover
from kubectl_crdsafe.execute.unstick import NeedlessStepError
from kubectl_crdsafe.model.errors import ApiError, CrdsafeError, UnreachableError
from kubectl_crdsafe.model.helm_command import RunHelm
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.model.steps import SaveBackup, Step


def execute(plan: Plan, run: Run) -> Outcome:
    done, error = 0, None
    try:
        for step in plan.steps:
            # An interrupt that was passed on to Helm raised nothing, and Helm may have finished regardless.
            if interrupts.received():
                raise KeyboardInterrupt
            run.console.progress(f"[{done + 1}/{len(plan.steps)}] {step.describe()}")
            perform(step, run)
            done += 1
    except CrdsafeError as stopped:
        error = stopped
        error.next_step = error.next_step or f"Mend the cause, then {_again(plan, run)}"
        _recover(plan.steps[done + 1 :], run)
    except KeyboardInterrupt:
        error = CrdsafeError("interrupted", f"To finish, {_again(plan, run)}")
        _recover(plan.steps[done:], run)
    return Outcome(plan, executed=True, done=done, backups=tuple(run.backups), error=error)


def execute_each(steps: Sequence[Step], run: Run) -> Iterator[tuple[Step, CrdsafeError | None]]:
    """For steps that do not depend on each other: only a failed backup or a lost cluster stops the rest."""
    for position, step in enumerate(steps):
        run.console.progress(f"[{position + 1}/{len(steps)}] {step.describe()}")
        try:
            perform(step, run)
        except NeedlessStepError:
            continue
        except (CrdsafeError, KeyboardInterrupt) as stopped:
            if isinstance(step, SaveBackup):
                raise
            if isinstance(stopped, KeyboardInterrupt | UnreachableError) or _is_outage(stopped):
                yield step, CrdsafeError("it was cut short, and may or may not have gone through")
                raise
            yield step, stopped
        else:
            yield step, None


def _is_outage(error: CrdsafeError) -> bool:
    return isinstance(error, ApiError) and error.is_outage


def _again(plan: Plan, run: Run) -> str:
    begun = (step.again for step in plan.steps if isinstance(step, RunHelm) and run.helm.has_run)
    return next(begun, "run the same command again.")


def _recover(steps: tuple[Step, ...], run: Run) -> None:
    for step in steps:
        try:
            recover(step, run)
        except CrdsafeError as error:
            run.console.note(f"Could not {step.describe()}: {error.problem}")
        except KeyboardInterrupt:
            return
