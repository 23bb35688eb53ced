"""Colour, and making text from charts and clusters safe to print."""

import re
from dataclasses import dataclass

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# Control characters, and those that reorder or hide text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line in which nothing can move the cursor or change colour."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0] in "\n\t\r" else ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@dataclass(frozen=True)
class Style:
    colour: bool = False
    verbose: bool = False

    def paint(self, text: str, colour: str) -> str:
        text = printable(text)
        return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if self.colour and text else text
