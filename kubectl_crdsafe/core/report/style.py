"""Colour and tables on a terminal, where text from charts and clusters must be made safe to print."""

import re
from collections.abc import Iterable, Sequence

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.log_commands import defused

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# Control characters, and those that reorder or hide text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A text, or a text and its colour.
Cell = str | tuple[str, str]


def printable(text: str) -> str:
    """One line in which nothing can move the cursor, change colour or command a CI runner.

    It is as long as it will be printed, which columns and the size of a comment depend on.
    """
    line = _UNPRINTABLE.sub(lambda match: " " if match[0] in "\n\t\r" else ascii(match[0])[1:-1], text)
    return defused(line)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@frozen
class Style:
    colour: bool = False
    verbose: bool = False

    def paint(self, text: str, colour: str) -> str:
        text = printable(text)
        return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if self.colour and text else text


def aligned(
    rows: Iterable[Sequence[Cell]], style: Style, *, titles: Sequence[str] = (), gap: int = 3
) -> list[str]:
    """One line for each row. Every column is as wide as its widest cell, and no line ends in padding."""
    table = [[_text_and_colour(cell) for cell in row] for row in rows]
    if titles:
        table.insert(0, [(title, "bold") for title in titles])
    widths = [max(len(text) for text, _ in column) + gap for column in zip(*table, strict=True)]
    return [
        "".join(
            (style.paint(text, colour) if colour else text) + " " * (width - len(text))
            for (text, colour), width in zip(row, widths, strict=True)
        ).rstrip(" ")
        for row in table
    ]


def _text_and_colour(cell: Cell) -> tuple[str, str]:
    text, colour = (cell, "") if isinstance(cell, str) else cell
    return printable(text), colour
