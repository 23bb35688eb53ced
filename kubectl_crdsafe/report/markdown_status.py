"""`status` and `unstick` as Markdown."""

from collections.abc import Sequence

from kubectl_crdsafe.model.findings import Finding
from kubectl_crdsafe.model.status import Status
from kubectl_crdsafe.model.unstick import UnstickOutcome
from kubectl_crdsafe.model.words import counted, some_of
from kubectl_crdsafe.report.markdown import Page, code, paragraph, preformatted, prose, table
from kubectl_crdsafe.report.markdown_plan import (
    ending_block,
    finding_blocks,
    heading_block,
    steps_block,
    unchecked_block,
    worst_first_blocks,
)
from kubectl_crdsafe.report.status import COLUMNS, alike_risks, cells, status_summary
from kubectl_crdsafe.report.stuck import assessment_text, unstick_verdict
from kubectl_crdsafe.report.style import Style


def status_page(status: Status, style: Style) -> Page:
    risks = [_risk(alike, style) for alike in alike_risks(status)]
    rows = (tuple(map(code, cells(crd))) for crd in sorted(status.crds, key=lambda crd: not crd.risks))
    return Page(
        status_summary(status),
        [
            heading_block(status.heading),
            *worst_first_blocks(risks, "more risk"),
            unchecked_block(status.unchecked),
            table([title.capitalize() for title in COLUMNS], rows, counted(len(status.crds), "CRD")),
        ],
    )


def _risk(alike: Sequence[Finding], style: Style) -> str:
    first = alike[0]
    names = some_of([risk.crd for risk in alike], limit=len(alike) if style.verbose else 2)
    return f"{code(first.rule.id)} in {prose(names)}: {prose(first.message)}<br>{code(first.remedy)}"


def unstick_page(ended: UnstickOutcome, next_command: str, style: Style) -> Page:
    outcome = ended.outcome
    before = assessment_text(ended.first, None, style).partition("\n")[2]
    after = assessment_text(ended.last, None, style).partition("\n")[2] if outcome.done else ""
    due = outcome.plan.steps and not outcome.executed
    return Page(
        prose(unstick_verdict(ended)),
        [
            heading_block(outcome.plan.heading),
            ending_block(outcome),
            *finding_blocks(outcome.plan, style),
            unchecked_block(outcome.plan.unchecked),
            preformatted(before, "What held the deletion" if outcome.done else "What holds the deletion"),
            preformatted(after, "What remains"),
            steps_block(outcome.plan.steps, outcome.done),
            paragraph(f"Next: {code(next_command)}" if due else ""),
        ],
    )
