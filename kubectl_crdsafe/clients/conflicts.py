"""Repeats a guarded write that lost a race with another writer."""

from collections.abc import Callable, Collection
from typing import TypeVar

from kubectl_crdsafe.errors import ApiError

Result = TypeVar("Result")

_ATTEMPTS = 20


def retry_on_conflict(
    write: Callable[[], Result],
    *,
    statuses: Collection[int] = (409,),
    before_retry: Callable[[ApiError], object] = lambda _: None,
) -> Result:
    """`write` or `before_retry` must read afresh. Either may raise to stop; the last conflict is raised."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return write()
        except ApiError as error:
            if error.status not in statuses:
                raise
            before_retry(error)
    return write()
