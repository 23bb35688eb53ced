"""A plan and its outcome for a terminal: the cluster, the worst first, then a verdict and what to run."""

from collections import defaultdict

from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report.causes import shared_causes
from kubectl_crdsafe.core.report.data import waiver_lines
from kubectl_crdsafe.core.report.findings_text import findings_lines, paragraphs, way_on
from kubectl_crdsafe.core.report.style import Style, printable, printable_lines
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.words import counted, some_of

_MAX_LINES = 12
# A screen has 25 lines, of which the backup, the verdict and the next command take three.
_PLAN_LINES = 22
_SHORT_LISTING = 2
_STEP_LINES = 6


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
    said_later = way_on(plan.blockers, "")[1] if before_outcome else ()
    return paragraphs([heading, findings_lines(sections(plan), style, room, said_later), rest])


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
    lines = [
        step_text(first) + (f", and {len(rest):,} more like it" if rest else "") for first, *rest in shown
    ]
    return [
        f"Steps, in short (-v lists all {len(plan.steps):,}):",
        *(f"  {printable(line)}" for line in lines),
    ]


def step_text(step: Step) -> str:
    return step.describe() + (" (cannot be undone)" if step.irreversible else "")


def _listing(title: str, lines: list[str], style: Style, limit: int) -> list[str]:
    shown = lines if style.verbose or len(lines) == limit + 1 else lines[:limit]
    rest = [f"and {len(lines) - len(shown):,} more (-v lists them)"] if len(shown) < len(lines) else []
    return [title, *(f"  {printable(line)}" for line in (*shown, *rest))] if lines else []


def verdict_text(outcome: Outcome, *, untouched: str = " Nothing was changed.") -> str:
    plan = outcome.plan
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
    actions = [entry.action for entry in plan.crds]
    counts = actions.count(Action.CREATE), actions.count(Action.UPDATE)
    verbs = ("created", "updated") if outcome.executed else ("to create", "to update")
    crds = ", ".join(f"{counted(n, 'CRD')} {verb}" for n, verb in zip(counts, verbs, strict=True) if n)
    if outcome.executed:
        return f"Done: {crds}." if crds else "Done."
    return f"Safe: {crds or counted(len(plan.steps), 'step')}.{untouched}"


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
    lines = findings_lines(sections(Plan(Heading(), findings=tuple(late))), style, _PLAN_LINES, said)
    lines.append(style.paint(verdict, "red" if failed else "green"))
    if outcome.error and outcome.done < len(outcome.plan.steps):
        steps = [step.describe() for step in outcome.plan.steps]
        begun = outcome.done + outcome.unfinished
        lines += _listing("Done:", steps[: outcome.done], style, _MAX_LINES)
        lines += _listing("Not finished:", steps[outcome.done : begun], style, _MAX_LINES)
        lines += _listing("Not started:", steps[begun:], style, _MAX_LINES)
    purpose = "restore it" if {type(step) for step in outcome.plan.steps} == {SaveBackup} else "undo"
    lines += [printable(saved.announcement(purpose)) for saved in outcome.backups]
    lines += [count] if count and failed else []
    lines += way_on(outcome.plan.blockers, command_line)[0]
    if outcome.next_command and outcome.plan.verdict is Verdict.SAFE:
        lines.append(printable(f"Next: {outcome.next_command}"))
    return "\n".join(lines) + "\n"


def error_text(error: CrdsafeError) -> str:
    return printable_lines("\n".join(filter(None, (f"error: {error.problem}", error.next_step)))) + "\n"
