"""The one layout of a table on a terminal."""

from collections.abc import Iterable, Sequence

from kubectl_crdsafe.core.report.style import Style, printable

# A text, or a text and its colour.
Cell = str | tuple[str, str]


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
