"""Steps that run side by side take turns, so that a busy server gets only so many requests at once."""

import threading
from collections.abc import Callable

_this_thread = threading.local()


def work_in_turn(turns: threading.Semaphore, task: Callable[[], None]) -> None:
    """The caller has taken one of the `turns` for it."""
    _this_thread.turns = turns
    try:
        task()
    finally:
        give_up_turn()


def give_up_turn() -> None:
    """For a step that mostly waits from here on. It never queues again, as it may have a write to undo."""
    if turns := vars(_this_thread).pop("turns", None):
        turns.release()
