"""Blocks of text that stay within a screen."""

from collections.abc import Iterable, Iterator, Sequence

from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.core.report.style import Style, printable
from kubectl_crdsafe.words import some_of

MAX_ALIKE = 3
MAX_FINDINGS = 12


def paragraphs(blocks: Iterable[list[str]]) -> str:
    return "".join("\n".join(block) + "\n\n" for block in blocks if block)


def limited(lines: Sequence[str], limit: int, style: Style) -> Iterator[str]:
    shown = lines if style.verbose else lines[:limit]
    yield from (f"    {printable(line)}" for line in shown)
    if len(shown) < len(lines):
        yield style.paint(f"    and {len(lines) - len(shown):,} more (-v lists them)", "dim")


def unchecked_lines(unchecked: Sequence[Unchecked], style: Style) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for entry in unchecked:
        kinds.setdefault(entry.reason, []).append(entry.crd)
    limit = len(unchecked) if style.verbose else MAX_ALIKE
    lines = [
        ": ".join(filter(None, (some_of(names, limit=limit), reason))) for reason, names in kinds.items()
    ]
    return ["Not checked:", *limited(lines, MAX_FINDINGS, style)] if lines else []
