"""Errors that reach the user as one message and an exit code, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any


class ExitCode(IntEnum):
    OK = 0
    ERROR = 1
    CHANGES = 2
    BLOCKED = 3


class CrdsafeError(Exception):
    """Says what failed and what to do next. The report adds what had already changed."""

    exit_code: int = ExitCode.ERROR
    # From the Python API, where a plan stopped partway: the `Outcome` that says how far it got.
    outcome: Any = None

    def __init__(self, problem: str, next_step: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.next_step = next_step


class InputError(CrdsafeError):
    """A file, chart or argument that cannot be used."""


class InterruptError(CrdsafeError):
    """The run was told to stop, and has cleaned up."""


class ClusterError(CrdsafeError):
    """A request to the cluster did not succeed."""


class UnreachableError(ClusterError):
    """No answer came, so a write may or may not have happened."""


class ApiError(ClusterError):
    """The API server said no. `message` keeps its own words, less any object's values."""

    # An earlier attempt at the same request got no clear answer, and so may have gone through.
    resent = False

    def __init__(self, doing: str, status: int, reason: str, message: str, next_step: str = "") -> None:
        super().__init__(f"cannot {doing}: {message}", next_step)
        self.status = status
        self.reason = reason
        self.message = message

    @property
    def is_outage(self) -> bool:
        """Nothing to do with the object asked about, so the next one would fare no better."""
        return self.status in (401, 429, 503)


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Goes on after the block if the server refuses with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class HelmError(CrdsafeError):
    """Helm failed. `output` is what it printed."""

    def __init__(self, problem: str, next_step: str = "", *, output: str = "", exit_code: int = 1) -> None:
        super().__init__(problem, next_step)
        self.output = output
        self.exit_code = exit_code


class HelmRefusalError(HelmError):
    """Helm failed at something that only reads, such as a render."""

    advice = "Fix what Helm reports, then run the command again."

    def __init__(self, doing: str, cause: str, *, output: str, exit_code: int) -> None:
        next_step = f"{self.advice} Nothing was changed."
        super().__init__(f"cannot {doing}: {cause}", next_step, output=output, exit_code=exit_code)
        self.doing = doing
