"""`unstick` as Markdown."""

from kubectl_crdsafe.core.report.markdown import Page, code, paragraph, preformatted, prose
from kubectl_crdsafe.core.report.markdown_plan import (
    ending_block,
    finding_blocks,
    heading_block,
    steps_block,
    unchecked_block,
)
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.features.unstick.model.decisions import UnstickOutcome
from kubectl_crdsafe.features.unstick.report.text import assessment_text, unstick_verdict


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
