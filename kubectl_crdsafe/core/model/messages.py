"""Messages that a terminal treats specially. Any other console can take them for plain text."""

from typing import Self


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
