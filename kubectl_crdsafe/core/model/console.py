"""How a workflow talks to the user."""

from typing import Protocol

from kubectl_crdsafe.core.model.plan import Outcome, Plan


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
