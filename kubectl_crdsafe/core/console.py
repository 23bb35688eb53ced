"""How a command talks to the user.

A terminal treats `Progress` and `EarlyResult` specially. Any other console can take them for plain text.
"""

from typing import Protocol, Self

from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.core.plan import Outcome, Plan


class Progress(str):
    """Knows how far the work has come, for a bar."""

    done: int
    total: int

    def __new__(cls, doing: str, done: int, total: int) -> Self:
        progress = super().__new__(cls, f"[{done:,}/{total:,}] {doing}")
        progress.done, progress.total = done, total
        return progress


class EarlyResult(str):
    """A line of the report that cannot wait for the end, and that the end need not repeat."""


class Console(Protocol):
    @property
    def interactive(self) -> bool: ...

    def show_plan(self, plan: Plan) -> None: ...

    def show_outcome(self, outcome: Outcome) -> None: ...

    def ask(self, question: str) -> bool: ...

    def note(self, message: str) -> None:
        """A line on stderr."""

    def progress(self, message: str) -> None:
        """A line that the next one replaces on a terminal. A log gets one now and then."""


class SilentConsole:
    """The result carries all that a terminal would be shown, but for the notes, which are logged."""

    interactive = False

    def show_plan(self, plan: Plan) -> None:
        pass

    def show_outcome(self, outcome: Outcome) -> None:
        pass

    def ask(self, question: str) -> bool:
        return False

    def note(self, message: str) -> None:
        log.info("%s", message)

    def progress(self, message: str) -> None:
        pass
