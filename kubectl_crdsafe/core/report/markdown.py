"""Markdown in which foreign text stays text, and a page that always fits a pull-request comment."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from kubectl_crdsafe.core.report.style import printable

# In bytes. GitHub takes 65,536 characters, and a pipeline may add a few lines of its own.
PAGE_LIMIT = 60_000
_LONGEST_TEXT = 1000
# Outside code there are only words and numbers, which no host takes for markup, a link, a mention or a
# reference. A run of hex digits could be a commit, and `GH-1` an issue.
_PLAIN_WORD = re.compile(
    r"\(?(?!.*[0-9A-Fa-f]{7}|www)([A-Za-z]+(['-][A-Za-z]+)*|[0-9]+(,[0-9]{3})*)\)?[.,:;]?"
)
# A word, or a phrase that a message has put in backticks itself.
_TOKEN = re.compile(r"`(?P<phrase>[^`]+)`(?P<mark>[.,:;]?)(?!\S)|\S+")
_ENDING = re.compile(r"(.+?)([.,:;]?)$")


def code(text: str) -> str:
    return _span(_clipped(text))


def prose(text: str) -> str:
    """Plain words stay as they are, and each stretch of anything else is set as code."""
    tokens = _TOKEN.finditer(_clipped(text))
    parts = []
    for plain, stretch in groupby(tokens, lambda token: bool(_PLAIN_WORD.fullmatch(token[0]))):
        words = " ".join(t["phrase"] + t["mark"] if t["phrase"] else t[0] for t in stretch)
        parts.append(words if plain else _ENDING.sub(lambda found: _span(found[1]) + found[2], words))
    return " ".join(parts)


def _clipped(text: str) -> str:
    """Measured in bytes once escaped, so that no text grows until its finding has no room."""
    escaped = printable(text[: _LONGEST_TEXT + 1]).encode()
    return escaped[:_LONGEST_TEXT].decode(errors="ignore") + ("…" if len(escaped) > _LONGEST_TEXT else "")


def _span(text: str) -> str:
    """Renderers differ on long runs of backticks, so none gets into a span."""
    return "`" + text.strip().replace("`", r"\x60") + "`" if text.strip() else ""


@dataclass(frozen=True)
class Block:
    """Items, the most important first. Those that do not fit the page are counted instead."""

    items: Sequence[str]
    # Folds the block under this line, which is HTML and so must hold no foreign text.
    folded_under: str = ""
    opening: str = ""
    closing: str = ""

    def render(self, limit: int) -> str:
        room = limit - _size(self._framed([], len(self.items))) - 1
        kept = []
        for item in self.items:
            if _size(item) < room:
                kept.append(item)
                room -= _size(item) + 1
        return self._framed(kept, len(self.items) - len(kept))

    def _framed(self, items: list[str], left_out: int) -> str:
        body = "\n".join(filter(None, (self.opening, *items, self.closing))).rstrip("\n") + "\n\n"
        if left_out:
            body += f"{left_out:,} more did not fit. `-o json` has them all.\n\n"
        if self.folded_under:
            return f"<details><summary>{self.folded_under}</summary>\n\n{body}</details>\n\n"
        return body


def paragraph(*texts: str) -> Block:
    return Block([f"{text}\n" for text in texts if text])


def bullets(texts: Iterable[str], folded_under: str = "") -> Block:
    return Block([f"- {text}" for text in texts], folded_under)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], folded_under: str = "") -> Block:
    def line(cells: Sequence[str]) -> str:
        # Even in a code span, a bare pipe ends the cell.
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return Block([line(row) for row in rows], folded_under, f"{line(titles)}\n{'|---' * len(titles)}|")


def preformatted(text: str, folded_under: str = "") -> Block:
    lines = [_clipped(line).replace("```", r"\x60" * 3) or " " for line in text.strip("\n").split("\n")]
    return Block(lines if text.strip() else [], folded_under, "```text", "```")


@dataclass(frozen=True)
class Page:
    title: str
    blocks: Sequence[Block]

    def render(self, limit: int = PAGE_LIMIT, prefix: str = "### crdsafe: ") -> str:
        """Small blocks stay whole, and the large ones share the room that is left."""
        title = f"{prefix}{self.title}\n\n"
        blocks = [block for block in self.blocks if block.items]
        room, texts = limit - _size(title), {}
        by_size = sorted(range(len(blocks)), key=lambda position: sum(map(len, blocks[position].items)))
        for done, position in enumerate(by_size):
            texts[position] = blocks[position].render(room // (len(blocks) - done))
            room -= _size(texts[position])
        return (title + "".join(texts[position] for position in sorted(texts))).rstrip("\n") + "\n"


def _size(text: str) -> int:
    return len(text.encode())
