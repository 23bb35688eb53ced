"""A plan and its outcome as a pull-request comment: the verdict, the worst findings, then folded details."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report.causes import Cause, causes, minor_changes
from kubectl_crdsafe.core.report.data import waiver_lines
from kubectl_crdsafe.core.report.markdown import Block, Page, bullets, code, paragraph, prose, table
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.core.report.text import count_text, sections, step_text, verdict_text
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.words import counted, some_of

_UNFOLDED_FINDINGS = 10
_OBJECTS_PER_FINDING = 20


def outcome_page(outcome: Outcome, style: Style) -> Page:
    late = (finding for finding in outcome.findings if finding.severity is Severity.BLOCK)
    plan = replace(outcome.plan, findings=(*late, *outcome.plan.findings))
    due = outcome.next_command if outcome.plan.verdict is Verdict.SAFE else ""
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
            paragraph(due and f"Next: {prose(due)}"),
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
    )


def error_line(error: CrdsafeError) -> str:
    return f"**Error:** {prose(error.problem)}" + (error.next_step and f"<br>{prose(error.next_step)}")


def finding_blocks(plan: Plan, style: Style) -> list[Block]:
    """What several CRDs have to say in the same words is said once."""
    found = [cause for _, findings in sections(plan) for cause in causes(findings, verbose=style.verbose)]
    alike = defaultdict(list)
    for cause in sorted(found, key=lambda cause: (cause.first.severity.rank, cause.first.waived)):
        alike[cause.label, cause.title, cause.sentence, cause.first.advice].append(cause)
    return worst_first_blocks([_cause(group) for group in alike.values()], "more finding")


def worst_first_blocks(lines: Sequence[str], more: str) -> list[Block]:
    rest = lines[_UNFOLDED_FINDINGS:]
    return [bullets(lines[:_UNFOLDED_FINDINGS]), bullets(rest, counted(len(rest), more))]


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
    lines = dict.fromkeys(
        ": ".join(filter(None, (code(entry.crd), code(entry.path), prose(entry.reason))))
        for entry in unchecked
    )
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
    return bullets(
        lines, counted(len(steps), "step") + (f", of which {final:,} cannot be undone" if final else "")
    )
