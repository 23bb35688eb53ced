"""`status` as Markdown."""

from collections.abc import Sequence

from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.report.markdown import Page, code, paragraph, prose, table
from kubectl_crdsafe.core.report.markdown_plan import heading_block, unchecked_block, worst_first_blocks
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.features.audit.model.state import Status
from kubectl_crdsafe.features.audit.report.text import (
    COLUMNS,
    alike_risks,
    cells,
    guard_sentence,
    status_summary,
    subjects,
)
from kubectl_crdsafe.words import counted


def status_page(status: Status, style: Style) -> Page:
    risks = [_risk(alike, style) for alike in alike_risks(status)]
    rows = (tuple(map(code, cells(crd))) for crd in sorted(status.crds, key=lambda crd: not crd.risks))
    return Page(
        status_summary(status),
        [
            heading_block(status.heading),
            *worst_first_blocks(risks, "more risk"),
            unchecked_block(status.unchecked),
            paragraph(prose(guard_sentence(status))),
            table([title.capitalize() for title in COLUMNS], rows, counted(len(status.crds), "CRD")),
        ],
    )


def _risk(alike: Sequence[Finding], style: Style) -> str:
    first = alike[0]
    names = ": ".join(filter(None, (first.release and f"release {first.release}", subjects(alike, style))))
    return f"{code(first.rule.id)} in {prose(names)}: {prose(first.message)}<br>{code(first.remedy)}"
