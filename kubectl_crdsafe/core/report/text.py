"""A plan and its outcome for a terminal, within a screen.

What needs a decision comes first, then what touches objects, then counts of the rest and a verdict. A blocked
report ends with the one command that goes on.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report.causes import SharedCause, is_minor, never_folded, shared_causes
from kubectl_crdsafe.core.report.closing import closing_lines, deeds_text, leftover_lines, said_in_closing
from kubectl_crdsafe.core.report.data import waiver_lines
from kubectl_crdsafe.core.report.style import Style, aligned, printable, printable_lines
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.words import counted, some_of

MAX_ALIKE = 3
MAX_FINDINGS = 12

_MARKS = {
    Action.DELETE: ("-", "red"),
    Action.SKIP: ("!", "cyan"),
    Action.UPDATE: ("~", "yellow"),
    Action.CREATE: ("+", "green"),
    Action.UNCHANGED: ("=", "dim"),
}
_LABEL_COLOURS = {"BLOCK": "red", "allow": "cyan", "warn": "yellow", "info": "dim"}
_INDENT = " " * 11
# Past this many, a blocking cause is shown only if it is the first of its rule.
_MOST_BLOCKS = 10
Sections = Sequence[tuple[CrdEntry, list[Finding]]]
_MAX_LINES = 12
# A screen has 25 lines, of which the backup, the verdict and the next command take three.
_PLAN_LINES = 22
_SHORT_LISTING = 2
_STEP_LINES = 6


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
    lines = [": ".join(filter(None, (some_of(crds, limit=limit), reason))) for reason, crds in kinds.items()]
    return ["Not checked:", *limited(lines, MAX_FINDINGS, style)] if lines else []


def _findings_lines(
    sections: Sections, style: Style, room: int, said_later: Collection[str] = ()
) -> list[str]:
    """At most `room` lines, unless grave findings need more. The report ends with `said_later`."""
    found = shared_causes(sections, verbose=style.verbose)
    firsts = [cause.alike[0].first for cause in found]
    needed = never_folded(firsts) | {n for n, first in enumerate(firsts[:_MOST_BLOCKS]) if first.blocks}
    optional = [n for n, first in enumerate(firsts) if not (first.blocks or n in needed)][:room]
    if style.verbose:
        needed, optional = set(range(len(found))), []
    while True:
        shown = [found[position] for position in sorted({*needed, *optional})]
        named = {entry.name for cause in shown for entry in cause.entries}
        lines = [
            *_causes(shown, style, said_later),
            *_other_crds([entry for entry, _ in sections if entry.name not in named], style),
            *_counts(sections, [cause for cause in found if cause not in shown], named, style),
        ]
        if len(lines) <= room or not optional:
            return lines
        optional.pop()


def _causes(shown: list[SharedCause], style: Style, said_later: Collection[str]) -> Iterator[str]:
    by_crds: defaultdict[tuple[CrdEntry, ...], list[SharedCause]] = defaultdict(list)
    for cause in shown:
        by_crds[tuple(dict.fromkeys(cause.entries))].append(cause)
    given: set[str] = set()
    for entries, group in by_crds.items():
        if any(entry.name for entry in entries):
            yield _title(entries, style)
        wholes = [cause.whole for cause in group]
        rows = (((f"{c.label:<5}", _LABEL_COLOURS[c.label]), c.title, c.sentence) for c in wholes)
        for cause, line in zip(group, aligned(rows, style, gap=2), strict=True):
            yield f"    {line}"
            advice = _advice(cause, said_later).splitlines()
            # Numbered steps make sense only together.
            is_whole = style.verbose or any(line.startswith("1. ") for line in advice)
            yield from (_INDENT + printable(line) for line in advice if is_whole or line not in given)
            given.update(advice)


def _advice(cause: SharedCause, said_later: Collection[str]) -> str:
    first, *others = dict.fromkeys(each.first.advice_without(said_later) for each in cause.alike)
    return first + (f"\nThe same goes for {counted(len(others), 'other CRD')}." if first and others else "")


def _other_crds(entries: list[CrdEntry], style: Style) -> Iterator[str]:
    """One line for each thing that is done to them."""
    groups: defaultdict[object, list[CrdEntry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: list(_MARKS).index(entry.action)):
        is_written = entry.action not in (Action.UNCHANGED, Action.SKIP)
        if entry.name and (style.verbose or entry.note or is_written):
            groups[entry.name if style.verbose else entry.action].append(entry)
    yield from (_title(group, style) for group in groups.values())


def _title(entries: Sequence[CrdEntry], style: Style) -> str:
    mark, colour = _MARKS[min((entry.action for entry in entries), key=list(_MARKS).index)]
    title = style.paint(f"{mark} {some_of([entry.name for entry in entries if entry.name])}", colour)
    counts = [entry.objects_checked for entry in entries if entry.objects_checked is not None]
    commonest = Counter(entry.note for entry in entries if entry.note).most_common(3)
    notes = [note if len(entries) == count else f"{note} ({count:,})" for note, count in commonest]
    remark = ", ".join([*notes, *([f"{counted(sum(counts), 'object')} checked"] if counts else [])])
    return f"{title}    {style.paint(remark, 'dim')}" if remark else title


def _counts(sections: Sections, hidden: list[SharedCause], named: set[str], style: Style) -> Iterator[str]:
    minor = {(f.crd, f.rule.id, f.message, f.severity) for _, found in sections for f in found if is_minor(f)}
    cleared = sum(severity is Severity.WARN for *_, severity in minor)
    added = sum(rule == "field-added" and severity is Severity.INFO for _, rule, _, severity in minor)
    labels = Counter(cause.alike[0].label for cause in hidden)
    listed_by_verbose = [
        (labels["BLOCK"], "more block", ""),
        (labels["allow"], "more accepted finding", ""),
        (labels["warn"], "more warning", ""),
        (cleared, "stricter check that affects no object", "stricter checks that affect no object"),
        (added, "field added", "fields added"),
        (len(minor) - cleared - added, "harmless change", ""),
    ]
    quiet = (e for e, _ in sections if e.action is Action.UNCHANGED and not (e.note or e.name in named))
    descriptions = sum(entry.descriptions_changed for entry, _ in sections)
    rest = [
        (descriptions, "description changed", "descriptions changed"),
        (0 if style.verbose else sum(1 for _ in quiet), "CRD unchanged", "CRDs unchanged"),
    ]
    folded = [] if style.verbose else [part for part in listed_by_verbose if part[0]]
    if parts := [counted(*part) for part in (*folded, *rest) if part[0]]:
        yield style.paint(", ".join(parts) + (" (-v lists them)" if folded else ""), "dim")


def heading_text(heading: Heading) -> str:
    parts = [
        heading.context and f"Context {heading.context} (Kubernetes {heading.kubernetes})",
        heading.release and f"release {heading.release}",
        " -> ".join(filter(None, (heading.before, heading.after))),
    ]
    return "  ".join(filter(None, parts))


def sections(plan: Plan) -> list[tuple[CrdEntry, list[Finding]]]:
    """Each CRD with its findings, worst first. A finding about no listed CRD gets a section of its own."""
    findings = defaultdict(list)
    for finding in plan.findings:
        findings[finding.crd].append(finding)
    entries = {name: CrdEntry(name, Action.SKIP) for name in findings} | {e.name: e for e in plan.crds}
    # A plan's first block is the one to act on now.
    leading = [finding.crd for finding in plan.blockers[:1]]

    def worst_first(entry: CrdEntry) -> tuple[bool, int, str]:
        ranks = (f.severity.rank + f.waived for f in findings[entry.name])
        return entry.name not in leading, min(ranks, default=Severity.INFO.rank), entry.name

    return [(entry, findings[entry.name]) for entry in sorted(entries.values(), key=worst_first)]


def plan_text(plan: Plan, style: Style, *, before_outcome: bool = False, title: str = "") -> str:
    """With `before_outcome`, it leaves out the advice that `outcome_text` ends with."""
    heading = [style.paint(title or f"{heading_text(plan.heading)}  plan {plan.digest}".lstrip(), "bold")]
    waivers = _listing("Waivers:", waiver_lines(plan, verbose=style.verbose), style, _SHORT_LISTING)
    rest = [*_unchecked(plan, style), *waivers, *_steps(plan, style)]
    room = _PLAN_LINES - len(paragraphs([heading, [""], rest]).splitlines()) + 1
    said_later = said_in_closing(plan, verbose=style.verbose) if before_outcome else ()
    return paragraphs([heading, _findings_lines(sections(plan), style, room, said_later), rest])


def _unchecked(plan: Plan, style: Style) -> list[str]:
    places = defaultdict(list)
    for gap in dict.fromkeys(plan.unchecked):
        places[gap.reason].append(": ".join(filter(None, (gap.crd, gap.path))))
    lines = []
    for reason, where in places.items():
        names = some_of(list(dict.fromkeys(where)), limit=len(where) if style.verbose else 3)
        lines.append(": ".join(filter(None, (names, reason))))
    return _listing("Not checked:", lines, style, _SHORT_LISTING)


def _steps(plan: Plan, style: Style) -> list[str]:
    """The marks above already say what a plain apply does, so steps are listed only where there is more."""
    if plan.blockers or not (style.verbose or any(not step.routine for step in plan.steps)):
        return []
    if style.verbose or len(plan.steps) <= _STEP_LINES:
        return _listing("Steps:", list(map(step_text, plan.steps)), style, _STEP_LINES)
    kinds = defaultdict(list)
    for step in plan.steps:
        if not step.minor:
            kinds[step.action, step.routine].append(step)
    # Where some must go unlisted, it is never those that cannot be undone.
    ranked = sorted(kinds.values(), key=lambda alike: (not alike[0].irreversible, alike[0].routine))
    shown = [alike for alike in kinds.values() if alike in ranked[:_STEP_LINES]]
    lines = [step_text(step) + (f", and {len(rest):,} more like it" if rest else "") for step, *rest in shown]
    title = f"Steps, in short (-v lists all {len(plan.steps):,}):"
    return [title, *(f"  {printable(line)}" for line in lines)]


def step_text(step: Step) -> str:
    return step.describe() + (" (cannot be undone)" if step.irreversible else "")


def _listing(title: str, lines: list[str], style: Style, limit: int) -> list[str]:
    shown = lines if style.verbose or len(lines) == limit + 1 else lines[:limit]
    rest = [f"and {len(lines) - len(shown):,} more (-v lists them)"] if len(shown) < len(lines) else []
    return [title, *(f"  {printable(line)}" for line in (*shown, *rest))] if lines else []


def verdict_text(outcome: Outcome, *, untouched: str = " Nothing was changed.") -> str:
    plan = outcome.plan
    if plan.conclusion:
        return plan.conclusion
    if plan.verdict is Verdict.BLOCKED:
        blockers = [(entry, [f for f in found if f.blocks]) for entry, found in sections(plan)]
        blocking = len(shared_causes(blockers, verbose=False))
        changed = f" Stopped after {counted(outcome.done, 'step')}." if outcome.done else untouched
        return f"Blocked by {counted(blocking, 'finding')}.{changed}"
    if outcome.error and outcome.count and outcome.done == len(plan.steps):
        # Otherwise it is a later plan of the same command that did not start.
        stopped = f"Stopped after {counted(outcome.done, 'step')}."
        return "Every step ran, but the count afterwards failed." if outcome.count.failed else stopped
    if outcome.error:
        return f"Stopped after {outcome.done} of {counted(len(plan.steps), 'step')}."
    if plan.verdict is Verdict.UNCHANGED:
        return "Nothing to change."
    if not outcome.executed:
        return f"Safe: {deeds_text(outcome)}.{untouched}"
    if outcome.leftovers:
        left = f"{counted(len(outcome.leftovers), 'deletion')} still under way"
        return f"{'Not finished' if outcome.is_held else 'Nearly done'}: {deeds_text(outcome)}, {left}."
    return f"Done: {deeds_text(outcome)}."


def count_text(outcome: Outcome) -> str:
    if (count := outcome.count) is None:
        return ""
    text = f"Counted {counted(count.objects, 'object')}"
    if count.objects and count.changed_by_others:
        text += f", of which others changed {count.changed_by_others:,} meanwhile"
    elif count.objects:
        text += ", and others changed none meanwhile"
    unread = f" {count.not_counted:,} could not be counted." if count.not_counted else ""
    return f"{text}.{unread}"


def outcome_text(outcome: Outcome, style: Style, command_line: str = "") -> str:
    failed = outcome.error or outcome.plan.blockers
    count = count_text(outcome)
    verdict = verdict_text(outcome) + (f" {count}" if count and not failed else "")
    late = [finding for finding in outcome.findings if finding.severity is Severity.BLOCK]
    # Their remedies are the undo and the error's next step, which follow.
    said = [finding.remedy for finding in late]
    lines = _findings_lines(sections(Plan(Heading(), findings=tuple(late))), style, _PLAN_LINES, said)
    lines.append(style.paint(verdict, "red" if failed else "yellow" if outcome.is_held else "green"))
    if outcome.error and outcome.done < len(outcome.plan.steps):
        steps = [step.describe() for step in outcome.plan.steps]
        begun = outcome.done + outcome.unfinished
        lines += _listing("Done:", steps[: outcome.done], style, _MAX_LINES)
        lines += _listing("Not finished:", steps[outcome.done : begun], style, _MAX_LINES)
        lines += _listing("Not started:", steps[begun:], style, _MAX_LINES)
    purpose = "restore it" if {type(step) for step in outcome.plan.steps} == {SaveBackup} else "undo"
    lines += [printable(saved.announcement(purpose)) for saved in outcome.backups]
    lines += [count] if count and failed else []
    lines += [*leftover_lines(outcome), *closing_lines(outcome.plan, command_line)]
    if outcome.next_command and not outcome.executed and outcome.plan.verdict is Verdict.SAFE:
        lines.append(printable(f"Next: {outcome.next_command}"))
    return "\n".join(lines) + "\n"


def error_text(error: CrdsafeError) -> str:
    return printable_lines("\n".join(filter(None, (f"error: {error.problem}", error.next_step)))) + "\n"
