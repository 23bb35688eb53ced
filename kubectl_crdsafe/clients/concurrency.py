"""Many requests at once, without asking too much of a busy API server.

Writes to many objects are held to a rate. A guarded write can lose a race with another writer, and is then
repeated from a fresh read.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.errors import ApiError

# Requests in flight. The server queues what it cannot take yet, or says when to come back.
AT_ONCE = 32
# Fewer where each holds several copies of an object, which may be large.
OBJECTS_AT_ONCE = 8
_BATCH = 100
_ATTEMPTS = 20

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def concurrently(
    request: Callable[[Item], Answer], items: Iterable[Item], workers: int = AT_ONCE
) -> list[Answer]:
    """The answers, in order. The first failure, or an interrupt, drops what has not started."""
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_advance(request: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """Like `concurrently`, for answers that are too large to hold all at once."""
    started: deque[Future[Answer]] = deque()
    for item in items:
        started.append(in_background(partial(request, item)))
        if len(started) >= AT_ONCE:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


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


def retry_on_conflict(
    write: Callable[[], Answer],
    *,
    statuses: Collection[int] = (409,),
    before_retry: Callable[[ApiError], object] = lambda _: None,
) -> Answer:
    """`write` or `before_retry` must read afresh. Either may raise to stop; the last conflict is raised."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return write()
        except ApiError as error:
            if error.status not in statuses:
                raise
            before_retry(error)
    return write()
