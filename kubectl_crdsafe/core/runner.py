"""Carries out a plan's steps in order, and gives a true account of how far it got.

Neighbouring steps whose order does not matter run at the same time, so a failure or an interrupt can leave
several unfinished.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.cluster import AT_ONCE
from kubectl_crdsafe.core import tries
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.console import Progress
from kubectl_crdsafe.core.plan import Outcome, Plan
from kubectl_crdsafe.core.run import NeedlessStepError, Run, perform, recover
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.core.turns import work_in_turn
from kubectl_crdsafe.errors import ApiError, CrdsafeError, InterruptError, UnreachableError
from kubectl_crdsafe.words import counted

# How long an interrupt waits for the writes under way, so that the report can say how they ended.
_GRACE = 2.0
# With those that only wait. Each may hold a watch open, and macOS allows a process 256 files.
_UNDER_WAY = 128
Stop = CrdsafeError | OSError | KeyboardInterrupt


@dataclass
class StepResult:
    step: Step
    begun: bool = False
    done: bool = False
    error: Stop | None = None


def execute(plan: Plan, run: Run) -> Outcome:
    results: list[StepResult] = []
    stops: list[Stop] = []
    try:
        _begin(plan, run)
        performing = _with_progress(plan.steps, run)
        for batch in batches(plan.steps):
            # An interrupt that was passed on to Helm raised nothing, and Helm may have finished regardless.
            if interrupts.received():
                raise KeyboardInterrupt
            results += _perform_batch(batch, performing)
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
    performing = _with_progress(steps, run)
    for batch in batches(steps):
        results = _perform_batch(batch, performing, _is_fatal)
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


def _with_progress(steps: Sequence[Step], run: Run) -> Callable[[Step], None]:
    begun = count()

    def show_and_perform(step: Step) -> None:
        run.console.progress(Progress(step.describe(), next(begun), len(steps)))
        run.edits_begun |= step.may_edit
        perform(step, run)

    return show_and_perform


def batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    for _, alike in groupby(steps, lambda step: step.batch or object()):
        yield list(alike)


def _perform_batch(
    steps: Sequence[Step], perform: Callable[[Step], None], is_fatal: Callable[[Stop], bool] = lambda _: True
) -> list[StepResult]:
    """Steps on one target keep their order. After a fatal error or an interrupt, no further step begins."""
    results, stopped = [StepResult(step) for step in steps], threading.Event()
    by_target = defaultdict(list)
    for result in results:
        by_target[result.step.target].append(result)

    def work(in_order: list[StepResult]) -> None:
        for result in in_order:
            if stopped.is_set():
                return
            result.begun = True
            try:
                perform(result.step)
                result.done = True
            except (CrdsafeError, OSError, KeyboardInterrupt) as error:
                result.error = error
                if isinstance(error, KeyboardInterrupt) or is_fatal(error):
                    stopped.set()
            except BaseException:
                stopped.set()
                raise

    if len(by_target) == 1:
        # On the caller's thread, which is the one that signals reach.
        work(results)
        return results
    try:
        _side_by_side([partial(work, in_order) for in_order in by_target.values()], stopped)
    except KeyboardInterrupt as interrupt:
        return _interrupted(results, interrupt)
    return results


def _side_by_side(tasks: list[Callable[[], None]], stopped: threading.Event) -> None:
    pool, turns, running = ThreadPoolExecutor(_UNDER_WAY), threading.Semaphore(AT_ONCE), []
    try:
        # Each wait has a timeout, since a signal that comes just before one does not end it.
        for task in tasks:
            while not turns.acquire(timeout=0.1):
                pass
            running.append(pool.submit(work_in_turn, turns, task))
        while wait(running, 0.1).not_done:
            pass
        for future in running:
            future.result()
    finally:
        stopped.set()
        wait(running, _GRACE)
        pool.shutdown(wait=False)


def _interrupted(results: list[StepResult], interrupt: KeyboardInterrupt) -> list[StepResult]:
    """Copies, since a thread may still be at work. The interrupt falls to each step that it cut short."""
    seen = [StepResult(**vars(result)) for result in results]
    cut_short = [result for result in seen if result.begun and not (result.done or result.error)]
    for result in cut_short or [result for result in seen if not result.done][:1] or seen[-1:]:
        result.error = interrupt
    return seen


def _stop(stops: list[Stop], plan: Plan, done: int, unfinished: int, run: Run) -> CrdsafeError:
    failures = [_as_failure(stop) for stop in stops if not isinstance(stop, KeyboardInterrupt)]
    if len(failures) < len(stops):
        failures.insert(0, InterruptError("interrupted", f"To finish, {_again(plan, run)}"))
        unfinished = 0
    error, *others = failures
    error.next_step = error.next_step or f"Fix the cause, then {_again(plan, run)}"
    if others:
        run.console.note(f"{counted(len(others), 'other step')} failed too, such as: {others[0].problem}")
    _recover(plan.steps[done + unfinished :], run)
    return error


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


def _is_fatal(error: Stop) -> bool:
    return isinstance(error, KeyboardInterrupt | OSError | UnreachableError) or _is_outage(error)


def _as_failure(error: CrdsafeError | OSError) -> CrdsafeError:
    return error if isinstance(error, CrdsafeError) else CrdsafeError(f"cannot go on: {error}")


def _is_outage(error: Stop | None) -> bool:
    return isinstance(error, ApiError) and error.is_outage
