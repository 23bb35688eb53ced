"""Carries out a plan's steps in order, and gives a true account of how far it got."""

from collections.abc import Iterator, Sequence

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
from kubectl_crdsafe.model.errors import CrdsafeError, UnreachableError
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.model.steps import SaveBackup, Step


def execute(plan: Plan, run: Run) -> Outcome:
    for done, step in enumerate(plan.steps):
        run.console.progress(f"[{done + 1}/{len(plan.steps)}] {step.describe()}")
        try:
            perform(step, run)
        except (CrdsafeError, KeyboardInterrupt) as stopped:
            _recover(plan.steps[done + 1 :], run)
            interrupted = CrdsafeError("interrupted", "Run the same command again to finish.")
            error = stopped if isinstance(stopped, CrdsafeError) else interrupted
            return Outcome(plan, executed=True, done=done, backups=tuple(run.backups), error=error)
    return Outcome(plan, executed=True, done=len(plan.steps), backups=tuple(run.backups))


def execute_each(steps: Sequence[Step], run: Run) -> Iterator[tuple[Step, CrdsafeError | None]]:
    """For steps that do not depend on each other: only a failed backup or a lost cluster stops the rest."""
    for position, step in enumerate(steps, 1):
        run.console.progress(f"[{position}/{len(steps)}] {step.describe()}")
        try:
            perform(step, run)
        except NeedlessStepError:
            continue
        except CrdsafeError as error:
            if isinstance(step, SaveBackup) or isinstance(error, UnreachableError):
                raise
            yield step, error
        else:
            yield step, None


def _recover(steps: tuple[Step, ...], run: Run) -> None:
    for step in steps:
        try:
            recover(step, run)
        except CrdsafeError as error:
            run.console.note(f"Could not {step.describe()}: {error.problem}")
