"""Work that is done once for each key, however many threads ask for it."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from kubectl_crdsafe.errors import CrdsafeError

_Result = TypeVar("_Result")


class Once(Generic[_Result]):
    def __init__(self) -> None:
        self._locks: dict[Hashable, Lock] = {}
        self._results: dict[Hashable, _Result | CrdsafeError] = {}

    def get(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """A failure is remembered too."""
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                try:
                    self._results[key] = work()
                except CrdsafeError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], CrdsafeError):
            raise result
        return result
