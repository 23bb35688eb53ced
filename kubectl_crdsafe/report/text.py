"""A plan and its outcome for a terminal: the cluster, the worst first, then a verdict and what to run."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from kubectl_crdsafe.model.errors import CrdsafeError
from kubectl_crdsafe.model.findings import Finding, Severity
from kubectl_crdsafe.model.plan import Action, CrdEntry, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.model.steps import ApplyCrd, CrdStep, SaveBackup, Step
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.report.causes import Cause, causes, minor_changes
from kubectl_crdsafe.report.style import Style, printable, printable_lines

_MARKS = {
    Action.CREATE: ("+", "green"),
    Action.UPDATE: ("~", "yellow"),
    Action.SKIP: ("!", "cyan"),
    Action.DELETE: ("-", "red"),
    Action.UNCHANGED: ("=", "dim"),
}
_LABEL_COLOURS = {"BLOCK": "red", "allow": "cyan", "warn": "yellow", "info": "dim"}
_INDENT = " " * 11
_MAX_LINES = 12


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

    def worst_first(entry: CrdEntry) -> tuple[int, str]:
        ranks = (f.severity.rank + f.waived for f in findings[entry.name])
        return min(ranks, default=Severity.INFO.rank), entry.name

    return [(entry, findings[entry.name]) for entry in sorted(entries.values(), key=worst_first)]


def plan_text(plan: Plan, style: Style) -> str:
    body: list[str] = []
    quiet = 0
    for entry, findings in sections(plan):
        if entry.action is Action.UNCHANGED and not (findings or entry.note or style.verbose):
            quiet += 1
        else:
            body += _section(entry, findings, style)
    if quiet:
        body.append(style.paint(f"= {quiet} unchanged", "dim"))
    blocks = [
        [style.paint(heading_text(plan.heading), "bold")],
        body,
        _unchecked(plan, style),
        _steps(plan, style),
    ]
    return "".join("\n".join(block) + "\n\n" for block in blocks if any(block))


def _section(entry: CrdEntry, findings: list[Finding], style: Style) -> Iterator[str]:
    mark, colour = _MARKS[entry.action]
    checked = "" if entry.objects_checked is None else f"{counted(entry.objects_checked, 'object')} checked"
    remark = ", ".join(filter(None, (entry.note, checked)))
    title = style.paint(f"{mark} {entry.name}", colour)
    if entry.name:
        yield f"{title}    {style.paint(remark, 'dim')}" if remark else title
    found = causes(findings, verbose=style.verbose)
    shown = found if style.verbose else _one_of_each_rule_at_least(found)
    width = max((len(cause.title) for cause in shown), default=0)
    for cause, following in zip(shown, [*shown[1:], None], strict=False):
        label = style.paint(f"{cause.label:<5}", _LABEL_COLOURS[cause.label])
        yield f"    {label}  {cause.title:<{width}}  {printable(cause.sentence)}"
        if cause.first.advice and not (following and following.first.advice == cause.first.advice):
            yield _INDENT + printable(cause.first.advice)
    if len(found) > len(shown):
        yield _INDENT + style.paint(
            f"{counted(len(found) - len(shown), 'more finding')} (-v lists them)", "dim"
        )
    if minor := minor_changes(entry, findings):
        listed = not style.verbose and any(finding.severity is Severity.INFO for finding in findings)
        yield _INDENT + style.paint(minor + (" (-v lists them)" if listed else ""), "dim")


def _one_of_each_rule_at_least(found: list[Cause]) -> list[Cause]:
    seen, shown = set(), []
    for position, cause in enumerate(found):
        if position < _MAX_LINES or (cause.first.rule.id, cause.label) not in seen:
            shown.append(cause)
        seen.add((cause.first.rule.id, cause.label))
    return shown


def _unchecked(plan: Plan, style: Style) -> list[str]:
    lines = list(dict.fromkeys(": ".join(filter(None, (u.crd, u.path, u.reason))) for u in plan.unchecked))
    return _listing("Not checked:", lines, style, limit=_MAX_LINES)


def _steps(plan: Plan, style: Style) -> list[str]:
    """The marks above already say what a plain apply does, so steps are listed only where there is more."""
    if plan.blockers or not (style.verbose or any(map(_is_notable, plan.steps))):
        return []
    return _listing("Steps:", _folded(plan.steps, style), style, limit=4 * _MAX_LINES)


def _folded(steps: tuple[Step, ...], style: Style) -> list[str]:
    """A run of steps that differ only in their CRD takes one line."""
    lines = []
    for pattern, run in groupby(steps, lambda step: step_text(step).replace(step.target, "{}", 1)):
        alike = list(run)
        if len(alike) > 3 and isinstance(alike[0], CrdStep) and not style.verbose:
            lines.append(pattern.replace("{}", counted(len(alike), "CRD"), 1))
        else:
            lines += map(step_text, alike)
    return lines


def _is_notable(step: Step) -> bool:
    return bool(step.note) if isinstance(step, ApplyCrd) else not step.routine


def step_text(step: Step) -> str:
    return step.describe() + (" (cannot be undone)" if step.irreversible else "")


def _listing(title: str, lines: list[str], style: Style, limit: int) -> list[str]:
    shown = lines if style.verbose else lines[:limit]
    rest = [f"and {len(lines) - len(shown):,} more (-v lists them)"] if len(shown) < len(lines) else []
    return [title, *(f"  {printable(line)}" for line in (*shown, *rest))] if lines else []


def verdict_text(outcome: Outcome) -> str:
    plan = outcome.plan
    if plan.verdict is Verdict.BLOCKED:
        blocking = sum(
            len(causes([f for f in found if f.blocks], verbose=False)) for _, found in sections(plan)
        )
        return f"Blocked by {counted(blocking, 'finding')}. Nothing was changed."
    if outcome.error:
        return f"Stopped after {outcome.done} of {counted(len(plan.steps), 'step')}."
    if plan.verdict is Verdict.UNCHANGED:
        return "Nothing to change."
    actions = [entry.action for entry in plan.crds]
    created, updated = actions.count(Action.CREATE), actions.count(Action.UPDATE)
    if outcome.executed:
        done = [
            f"{counted(n, 'CRD')} {verb}" for n, verb in ((created, "created"), (updated, "updated")) if n
        ]
        return f"Done: {', '.join(done)}." if done else "Done."
    due = [f"{counted(n, 'CRD')} to {verb}" for n, verb in ((created, "create"), (updated, "update")) if n]
    return f"Safe: {', '.join(due) or counted(len(plan.steps), 'step')}. Nothing was changed."


def outcome_text(outcome: Outcome, style: Style) -> str:
    failed = outcome.error or outcome.plan.blockers
    lines = [style.paint(verdict_text(outcome), "red" if failed else "green")]
    if outcome.error:
        steps = [step.describe() for step in outcome.plan.steps]
        lines += _listing("Done:", steps[: outcome.done], style, _MAX_LINES)
        lines += _listing("Not finished:", steps[outcome.done : outcome.done + 1], style, 1)
        lines += _listing("Not started:", steps[outcome.done + 1 :], style, _MAX_LINES)
    purpose = "restore it" if all(isinstance(step, SaveBackup) for step in outcome.plan.steps) else "undo"
    lines += [
        printable(f"Backup {saved.id}. To {purpose}: {saved.undo_command}") for saved in outcome.backups
    ]
    if outcome.next_command and outcome.plan.verdict is Verdict.SAFE:
        lines.append(printable(f"Next: {outcome.next_command}"))
    return "\n".join(lines) + "\n"


def error_text(error: CrdsafeError) -> str:
    return printable_lines("\n".join(filter(None, (f"error: {error.problem}", error.next_step)))) + "\n"
