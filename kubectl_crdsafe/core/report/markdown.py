"""A plan and its outcome as a pull-request comment: the verdict, the worst findings, then folded details.

Foreign text stays text, and a page always fits a comment.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report.causes import Cause, causes, minor_changes, never_folded
from kubectl_crdsafe.core.report.closing import leftover_lines
from kubectl_crdsafe.core.report.data import waiver_lines
from kubectl_crdsafe.core.report.style import Style, printable, printable_lines
from kubectl_crdsafe.core.report.text import count_text, sections, step_text, verdict_text
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.words import counted, some_of

# In bytes. GitHub takes 65,536 characters, and a pipeline may add a few lines of its own.
PAGE_LIMIT = 60_000
_LONGEST_TEXT = 1000
# Outside code there are only words and numbers, which no host takes for markup, a link, a mention or a
# reference. A run of hex digits could be a commit, and `GH-1` an issue.
_PLAIN_WORD = re.compile(
    r"\(?(?!.*[0-9A-Fa-f]{7}|www)([A-Za-z]+(['-][A-Za-z]+)*|[0-9]+(,[0-9]{3})*)\)?[.,:;]?"
)
# A space does not end a word inside a JSON string, a shell's quotes, or a JSON list or map of plain values.
_QUOTED = r""" "(?:\\.|[^"\\])*(?:"|…$) | (?<!\w)'[^']*(?:'|…$) | \[[^][]*\] | \{[^{}]*\} """
# A phrase that a message has put in backticks itself, or a word.
_TOKEN = re.compile(rf"`(?P<phrase>[^`]+)`(?P<mark>[.,:;]?)(?!\S) | (?:{_QUOTED}|\S)+", re.VERBOSE)
# Messages put a command after a colon, and end the line with it.
_COMMAND = re.compile(r"(?<=: )(kubectl|helm) [a-z-].*")
_ENDING = re.compile(r"(.+?)([.,:;]?)$")
_UNFOLDED_FINDINGS = 10
_OBJECTS_PER_FINDING = 20


def code(text: str) -> str:
    return _span(_clipped(text))


def prose(text: str) -> str:
    """Plain words stay as they are, and a command, or a stretch of anything else, is set as code."""
    return "<br>".join(filter(None, map(_line, _clipped(text, printable_lines).split("\n"))))


def _line(text: str) -> str:
    # One that begins within a token is part of someone's value.
    command = next(filter(None, (_COMMAND.match(text, t.start()) for t in _TOKEN.finditer(text))), None)
    tokens = _TOKEN.finditer(text[: command.start()] if command else text)
    parts = []
    for plain, stretch in groupby(tokens, lambda token: bool(_PLAIN_WORD.fullmatch(token[0]))):
        words = " ".join(t["phrase"] + t["mark"] if t["phrase"] else t[0] for t in stretch)
        parts.append(words if plain else _ENDING.sub(lambda found: _span(found[1]) + found[2], words))
    return " ".join([*parts, _span(command[0])] if command else parts)


def _clipped(text: str, escape: Callable[[str], str] = printable) -> str:
    """Measured in bytes once escaped, so that no text grows until its finding has no room."""
    escaped = escape(text[: _LONGEST_TEXT + 1]).encode()
    return escaped[:_LONGEST_TEXT].decode(errors="ignore") + ("…" if len(escaped) > _LONGEST_TEXT else "")


def _span(text: str) -> str:
    """Renderers differ on long runs of backticks, so only single ones get into a span as they are."""
    text = re.sub("``+", lambda run: r"\x60" * len(run[0]), text.strip())
    return f"`` {text} ``" if "`" in text else text and f"`{text}`"


@frozen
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


@frozen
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


def outcome_page(outcome: Outcome, style: Style) -> Page:
    late = (finding for finding in outcome.findings if finding.severity is Severity.BLOCK)
    plan = replace(outcome.plan, findings=(*late, *outcome.plan.findings))
    due = outcome.next_command if outcome.plan.verdict is Verdict.SAFE and not outcome.executed else ""
    return Page(
        verdict_text(outcome),
        [
            heading_block(plan.heading, plan.digest),
            ending_block(outcome),
            *finding_blocks(plan, style),
            unchecked_block(plan.unchecked),
            waivers_block(plan, style),
            _crds(plan, style),
            _objects(plan.findings),
            steps_block(() if outcome.plan.blockers else plan.steps, outcome.done),
            paragraph(due and prose(f"Next: {due}")),
        ],
    )


def heading_block(heading: Heading, digest: str = "") -> Block:
    parts = [
        heading.context and f"Context {code(heading.context)} (Kubernetes {code(heading.kubernetes)})",
        heading.release and f"release {code(heading.release)}",
        " → ".join(map(code, filter(None, (heading.before, heading.after)))),
        digest and f"plan {code(digest)}",
    ]
    return paragraph(" · ".join(filter(None, parts)))


def ending_block(outcome: Outcome) -> Block:
    return paragraph(
        error_line(outcome.error) if outcome.error else "",
        *(f"Backup {code(saved.id)}. To restore it: {code(saved.undo_command)}" for saved in outcome.backups),
        count_text(outcome),
        *map(prose, leftover_lines(outcome)),
    )


def error_line(error: CrdsafeError) -> str:
    return f"**Error:** {prose(error.problem)}" + (error.next_step and f"<br>{prose(error.next_step)}")


def finding_blocks(plan: Plan, style: Style) -> list[Block]:
    """What several CRDs have to say in the same words is said once."""
    found = [cause for _, findings in sections(plan) for cause in causes(findings, verbose=style.verbose)]
    alike = defaultdict(list)
    for cause in sorted(found, key=lambda cause: cause.first.urgency):
        alike[cause.label, cause.title, cause.sentence, cause.first.advice].append(cause)
    grave = never_folded([group[0].first for group in alike.values()])
    return worst_first_blocks([_cause(group) for group in alike.values()], "more finding", grave)


def worst_first_blocks(lines: Sequence[str], more: str, in_sight: Iterable[int] = ()) -> list[Block]:
    """The lines at the positions `in_sight` are not folded, however late they come."""
    unfolded = {*range(_UNFOLDED_FINDINGS), *in_sight}
    first = [line for position, line in enumerate(lines) if position in unfolded]
    rest = [line for position, line in enumerate(lines) if position not in unfolded]
    return [bullets(first), bullets(rest, counted(len(rest), more))]


def _cause(alike: Sequence[Cause]) -> str:
    cause, finding = alike[0], alike[0].first
    label = f"**{cause.label}**" if finding.blocks else cause.label
    crds = [each.first.crd for each in alike if each.first.crd]
    subject = f" in {prose(some_of(crds))}" if crds else ""
    advice = finding.advice and f"<br>{prose(finding.advice)}"
    return f"{label} {code(cause.title)}{subject}: {prose(cause.sentence)}{advice}"


def waivers_block(plan: Plan, style: Style) -> Block:
    return bullets(map(prose, waiver_lines(plan, verbose=style.verbose)), "Waivers")


def unchecked_block(unchecked: Iterable[Unchecked]) -> Block:
    parts = ((code(entry.crd), code(entry.path), prose(entry.reason)) for entry in unchecked)
    lines = dict.fromkeys(": ".join(filter(None, each)) for each in parts)
    return bullets((f"Not checked: {line}" for line in lines), f"{counted(len(lines), 'thing')} not checked")


def _crds(plan: Plan, style: Style) -> Block:
    def row(entry: CrdEntry, findings: list[Finding]) -> tuple[str, ...]:
        checked = "" if entry.objects_checked is None else f"{entry.objects_checked:,}"
        notes = ", ".join(filter(None, (entry.note, minor_changes(entry, findings))))
        return code(entry.name), entry.action, checked, prose(notes)

    names = {entry.name for entry in plan.crds}
    rows = [
        row(entry, findings)
        for entry, findings in sections(plan)
        if entry.name in names and (entry.action is not Action.UNCHANGED or entry.note or style.verbose)
    ]
    quiet = len(names) - len(rows)
    summary = counted(len(rows), "CRD") + (f", and {quiet:,} unchanged" if quiet else "")
    return table(("CRD", "Action", "Objects checked", "Notes"), rows, summary)


def _objects(findings: Iterable[Finding]) -> Block:
    rows = dict.fromkeys(row for finding in findings for row in _object_rows(finding))
    return table(("CRD", "Rule", "Object", "Path", "Effect"), rows, "Affected objects")


def _object_rows(finding: Finding) -> Iterator[tuple[str, ...]]:
    about = code(finding.crd), code(finding.rule.id)
    shown = finding.objects[:_OBJECTS_PER_FINDING]
    for found in shown:
        name = code(str(found.name)) + (found.origin and f" in {code(found.origin)}")
        yield *about, name, code(found.path), found.effect or ""
    if (more := finding.count_beyond(shown)) > 0:
        yield *about, f"and {more:,} more", code(finding.path), ""


def steps_block(steps: Sequence[Step], done: int) -> Block:
    lines = (
        f"{'Done' if position < done else 'Not done'}: {prose(step_text(step))}"
        for position, step in enumerate(steps)
    )
    final = sum(step.irreversible for step in steps)
    summary = counted(len(steps), "step") + (f", of which {final:,} cannot be undone" if final else "")
    return bullets(lines, summary)
