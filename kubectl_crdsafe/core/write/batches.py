"""Performs neighbouring steps at the same time, where their order does not matter."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from kubectl_crdsafe.clients.cluster import AT_ONCE
from kubectl_crdsafe.core.model.steps import Step
from kubectl_crdsafe.errors import CrdsafeError

# How long an interrupt waits for the writes under way, so that the report can say how they ended.
_GRACE = 2.0

Stop = CrdsafeError | OSError | KeyboardInterrupt


@dataclass
class StepResult:
    step: Step
    begun: bool = False
    done: bool = False
    error: Stop | None = None


def batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    for _, alike in groupby(steps, lambda step: step.batch or object()):
        yield list(alike)


def perform_batch(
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
    pool, running = ThreadPoolExecutor(AT_ONCE), []
    try:
        for task in tasks:
            running.append(pool.submit(task))
        # With a timeout, since a signal that comes just before a wait does not end it.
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
