"""`status` as one of several clusters in a report."""

from kubectl_crdsafe.core.report.fleet import ClusterReport
from kubectl_crdsafe.features.audit.model.state import Status
from kubectl_crdsafe.features.audit.report.markdown import status_page
from kubectl_crdsafe.features.audit.report.text import status_data, status_summary, status_text


def status_report(status: Status) -> ClusterReport:
    return ClusterReport(
        "at-risk" if status.risks else "incomplete" if status.unchecked else "healthy",
        status_summary(status),
        lambda style: status_text(status, style) + "\n",
        lambda: status_data(status),
        lambda style: status_page(status, style),
    )
