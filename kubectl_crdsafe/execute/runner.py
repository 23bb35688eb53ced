"""Carries out a plan's steps in order, and gives a true account of how far it got."""

from kubectl_crdsafe.execute import backup, conversion, crds, dependents, helm, migrate, restore_objects  # noqa: F401 (each module registers its steps)
from kubectl_crdsafe.execute.run import Run, perform, recover
from kubectl_crdsafe.model.errors import CrdsafeError
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.model.steps import Step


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


def _recover(steps: tuple[Step, ...], run: Run) -> None:
    for step in steps:
        try:
            recover(step, run)
        except CrdsafeError as error:
            run.console.note(f"Could not {step.describe()}: {error.problem}")
