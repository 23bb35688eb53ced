"""`guard status` as text, JSON and Markdown."""

from kubectl_crdsafe.core.report.data import API_VERSION
from kubectl_crdsafe.core.report.markdown import Page, paragraph, prose
from kubectl_crdsafe.core.report.markdown_plan import heading_block
from kubectl_crdsafe.core.report.style import Style, printable
from kubectl_crdsafe.core.report.text import heading_text
from kubectl_crdsafe.features.protect.model.guard import GuardStatus
from kubectl_crdsafe.kube.admission_guard import GuardMode
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted


def guard_text(status: GuardStatus, turn_on: str, style: Style) -> str:
    lines = map(printable, _sentences(status, turn_on))
    return "\n".join([style.paint(heading_text(status.heading), "bold"), "", *lines, ""])


def guard_page(status: GuardStatus, turn_on: str) -> Page:
    blocks = [heading_block(status.heading), paragraph(*map(prose, _sentences(status, turn_on)))]
    return Page("The guard", blocks)


def guard_data(status: GuardStatus) -> Json:
    return {
        "apiVersion": API_VERSION,
        "context": status.heading.context,
        "kubernetes": status.heading.kubernetes,
        "mode": status.guard.mode,
        "exclude": status.guard.exclude,
        "guarded": status.guarded,
        "released": status.released,
    }


def _sentences(status: GuardStatus, turn_on: str) -> list[str]:
    refusing = f"It refuses the deletion of {counted(len(status.guarded), 'CRD')}."
    return [
        f"The guard is {status.guard}.",
        refusing if status.guard.mode is GuardMode.ON else f"To have it refuse deletions: {turn_on}",
        *(f"Released, so that it may be deleted: {name}" for name in status.released),
    ]
