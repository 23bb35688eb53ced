"""Many writes at once, but no more in a second than a busy API server should be asked for."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from kubectl_crdsafe.clients.cluster import OBJECTS_AT_ONCE, concurrently

_BATCH = 100

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def paced(
    write: Callable[[Item], Answer], items: Iterable[Item], rate: float
) -> Iterator[tuple[Item, Answer]]:
    """Each item with its answer, in order. Items are taken a batch at a time, so they can be a stream."""
    lock, next_turn = threading.Lock(), 0.0

    def in_turn(item: Item) -> Answer:
        nonlocal next_turn
        with lock:
            now = time.monotonic()
            turn = max(now, next_turn)
            next_turn = turn + 1 / rate
        time.sleep(turn - now)
        return write(item)

    stream = iter(items)
    while batch := list(islice(stream, _BATCH)):
        yield from zip(batch, concurrently(in_turn, batch, OBJECTS_AT_ONCE), strict=True)
