"""Carries out a plan's steps in order, and gives a true account of how far it got."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.core.loading import importing
from kubectl_crdsafe.core.model.messages import Progress
from kubectl_crdsafe.core.model.plan import Outcome, Plan
from kubectl_crdsafe.core.model.steps import SaveBackup, Step
from kubectl_crdsafe.core.write import tries
from kubectl_crdsafe.core.write.batches import StepResult, Stop, batches, perform_batch
from kubectl_crdsafe.core.write.run import NeedlessStepError, Run, perform, recover
from kubectl_crdsafe.errors import ApiError, CrdsafeError, InterruptError, UnreachableError
from kubectl_crdsafe.words import counted


def execute(plan: Plan, run: Run) -> Outcome:
    list(importing())
    results: list[StepResult] = []
    stops: list[Stop] = []
    try:
        _begin(plan, run)
        counting = _counting(plan.steps, run)
        for batch in batches(plan.steps):
            # An interrupt that was passed on to Helm raised nothing, and Helm may have finished regardless.
            if interrupts.received():
                raise KeyboardInterrupt
            results += perform_batch(batch, counting)
            if stops := [result.error for result in results[-len(batch) :] if result.error]:
                break
    except (CrdsafeError, OSError, KeyboardInterrupt) as stopped:
        stops = [stopped]
    # Within a batch any order is the plan's, so the account can put what is done first.
    results.sort(key=lambda result: (not result.done, result.done or not result.error))
    plan = replace(plan, steps=(*(result.step for result in results), *plan.steps[len(results) :]))
    done = sum(result.done for result in results)
    unfinished = max(1, sum(not result.done for result in results if result.error))
    error = _stop(stops, plan, done, unfinished, run) if stops else None
    return Outcome(plan, True, done, tuple(run.backups), error, unfinished=unfinished)


def execute_each(steps: Sequence[Step], run: Run) -> Iterator[tuple[Step, CrdsafeError | None]]:
    """For steps that do not depend on each other: only a failed backup or a lost cluster stops the rest."""
    list(importing())
    counting = _counting(steps, run)
    for batch in batches(steps):
        results = perform_batch(batch, counting, _is_fatal)
        for result in results:
            step, error = result.step, result.error
            if result.done:
                yield step, None
            elif error and isinstance(step, SaveBackup):
                raise error if isinstance(error, KeyboardInterrupt) else _as_failure(error)
            elif isinstance(error, KeyboardInterrupt | UnreachableError) or _is_outage(error):
                yield step, CrdsafeError("it was cut short, and may or may not have gone through")
            elif error and not isinstance(error, NeedlessStepError):
                yield step, _as_failure(error)
        if fatal := next((r.error for r in results if r.error and _is_fatal(r.error)), None):
            raise fatal if isinstance(fatal, KeyboardInterrupt) else _as_failure(fatal)


def _begin(plan: Plan, run: Run) -> None:
    run.shown += plan.findings
    # An earlier plan of the same command left these, and this one has looked afresh.
    run.crds.clear()
    run.watched.clear()
    run.stop_following()
    saves = [isinstance(step, SaveBackup) for step in plan.steps]
    if not all(saves):
        tries.begin(tries.attempt_at(plan), run)
    if (run.earlier or run.saved) and not any(saves):
        # A retry with nothing left to save still has the earlier tries to undo.
        perform(SaveBackup(plan.leads_to), run)


def _counting(steps: Sequence[Step], run: Run) -> Callable[[Step], None]:
    begun = count()

    def show_and_perform(step: Step) -> None:
        run.console.progress(Progress(step.describe(), next(begun), len(steps)))
        run.edits_begun |= step.may_edit
        perform(step, run)

    return show_and_perform


def _stop(stops: list[Stop], plan: Plan, done: int, unfinished: int, run: Run) -> CrdsafeError:
    failures = [_as_failure(stop) for stop in stops if not isinstance(stop, KeyboardInterrupt)]
    if len(failures) < len(stops):
        failures.insert(0, InterruptError("interrupted", f"To finish, {_again(plan, run)}"))
        unfinished = 0
    error, *others = failures
    error.next_step = error.next_step or f"Mend the cause, then {_again(plan, run)}"
    if others:
        run.console.note(f"{counted(len(others), 'other step')} failed too, such as: {others[0].problem}")
    _recover(plan.steps[done + unfinished :], run)
    return error


def _is_fatal(error: Stop) -> bool:
    return isinstance(error, KeyboardInterrupt | OSError | UnreachableError) or _is_outage(error)


def _as_failure(error: CrdsafeError | OSError) -> CrdsafeError:
    return error if isinstance(error, CrdsafeError) else CrdsafeError(f"cannot go on: {error}")


def _is_outage(error: Stop | None) -> bool:
    return isinstance(error, ApiError) and error.is_outage


def _again(plan: Plan, run: Run) -> str:
    begun = (step.again for step in plan.steps if step.again and run.helm.has_run)
    return next(begun, "run the same command again.")


def _recover(steps: tuple[Step, ...], run: Run) -> None:
    for step in steps:
        try:
            recover(step, run)
        except (CrdsafeError, OSError) as error:
            run.console.note(f"Could not {step.describe()}: {_as_failure(error).problem}")
        except KeyboardInterrupt:
            return
