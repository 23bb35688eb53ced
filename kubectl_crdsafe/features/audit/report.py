"""`status` as text, JSON or Markdown, alone or as one of several clusters. The worst comes first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.fleet import ClusterReport
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.data import API_VERSION, finding_data
from kubectl_crdsafe.core.report.markdown import Page, code, prose
from kubectl_crdsafe.core.report.style import Cell, Style, aligned, printable
from kubectl_crdsafe.core.report.text import heading_text, paragraphs, unchecked_lines
from kubectl_crdsafe.features.audit.state import CrdStatus, Status
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted, some_of

_COLUMNS = ("NAME", "OWNER", "SERVED", "STORED", "OBJECTS", "RISKS")
_MAX_ROWS = 20
_MAX_RISKS = 15


def status_report(status: Status) -> ClusterReport:
    return ClusterReport(
        "at-risk" if status.risks else "incomplete" if status.unchecked else "healthy",
        _status_summary(status),
        lambda style: status_text(status, style) + "\n",
        lambda: status_data(status),
        lambda style: status_page(status, style),
    )


def status_text(status: Status, style: Style) -> str:
    blocks = [
        [style.paint(heading_text(status.heading), "bold")],
        *_risk_blocks(status, style),
        _table(status, style),
        unchecked_lines(status.unchecked, style),
    ]
    summary = style.paint(_status_summary(status), "yellow" if status.risks else "green")
    return f"{paragraphs(blocks)}{printable(_guard_sentence(status))}\n{summary}\n"


def _risk_blocks(status: Status, style: Style) -> Iterator[list[str]]:
    alike = _alike_risks(status)
    shown = alike if style.verbose else alike[:_MAX_RISKS]
    for release, of_release in groupby(shown, lambda risks: risks[0].release):
        lines = [style.paint(f"Release {printable(release)}" if release else "Cluster", "bold")]
        for risks in of_release:
            first = risks[0]
            lines += (
                f"  {style.paint(first.rule.id, 'yellow')}  {printable(_subjects(risks, style))}".rstrip(),
                printable(f"    {first.message[0].upper()}{first.message[1:]}"),
                printable(f"    $ {first.remedy}"),
            )
        yield lines
    if hidden := len(alike) - len(shown):
        yield [style.paint(f"{counted(hidden, 'more risk')} (-v lists them)", "dim")]


def _table(status: Status, style: Style) -> list[str]:
    def row(crd: CrdStatus) -> tuple[Cell, ...]:
        *plain, risks = _cells(crd)
        return *plain, (risks, "yellow") if crd.risks else risks

    shown = status.crds
    if len(shown) > _MAX_ROWS and not style.verbose:
        shown = tuple(crd for crd in shown if crd.risks)[:_MAX_ROWS]
    lines = aligned(map(row, shown), style, titles=_COLUMNS) if shown else []
    if hidden := len(status.crds) - len(shown):
        lines.append(style.paint(f"{counted(hidden, 'CRD')} not shown (-v lists them)", "dim"))
    return lines


def status_page(status: Status, style: Style) -> Page:
    risks = [_risk(alike, style) for alike in _alike_risks(status)]
    rows = (tuple(map(code, _cells(crd))) for crd in sorted(status.crds, key=lambda crd: not crd.risks))
    titles = [title.capitalize() for title in _COLUMNS]
    blocks = [
        markdown.heading_block(status.heading),
        *markdown.worst_first_blocks(risks, "more risk"),
        markdown.unchecked_block(status.unchecked),
        markdown.paragraph(prose(_guard_sentence(status))),
        markdown.table(titles, rows, counted(len(status.crds), "CRD")),
    ]
    return Page(_status_summary(status), blocks)


def _risk(alike: Sequence[Finding], style: Style) -> str:
    first = alike[0]
    names = ": ".join(filter(None, (first.release and f"release {first.release}", _subjects(alike, style))))
    return f"{code(first.rule.id)} in {prose(names)}: {prose(first.message)}<br>{code(first.remedy)}"


def status_data(status: Status) -> Json:
    return {
        "apiVersion": API_VERSION,
        "context": status.heading.context,
        "kubernetes": status.heading.kubernetes,
        "crds": [
            {
                "name": crd.name,
                "owner": crd.owner or None,
                "servedVersions": crd.served,
                "storedVersions": crd.stored,
                "objectCount": crd.objects,
                "risks": [risk.rule.id for risk in crd.risks],
            }
            for crd in status.crds
        ],
        "findings": [finding_data(risk) | {"release": risk.release or None} for risk in status.risks],
        "guard": status.guard.mode,
        "unchecked": [vars(unchecked) for unchecked in status.unchecked],
    }


def _status_summary(status: Status) -> str:
    at_risk = sum(bool(crd.risks) for crd in status.crds)
    missing = {risk.crd for risk in status.other_risks} - {""}
    stuck = {risk.release for risk in status.other_risks if not risk.crd}
    none = "no risk among what could be checked" if status.unchecked else "none at risk"
    parts = [
        counted(len(status.crds), "CRD"),
        f"{at_risk} at risk" if at_risk else "" if status.risks else none,
        f"{len(missing)} missing" if missing else "",
        f"{counted(len(stuck), 'release')} to repair" if stuck else "",
        f"{counted(status.accepted, 'risk')} accepted" if status.accepted else "",
    ]
    return ", ".join(filter(None, parts)) + "."


def _guard_sentence(status: Status) -> str:
    return f"The guard against the deletion of CRDs is {status.guard}."


def _cells(crd: CrdStatus) -> tuple[str, ...]:
    count = "?" if crd.objects is None else f"{crd.objects:,}"
    risks = ",".join(dict.fromkeys(risk.rule.id for risk in crd.risks))
    texts = crd.name, crd.owner, ",".join(crd.served), ",".join(crd.stored), count, risks
    return tuple(text or "-" for text in texts)


def _alike_risks(status: Status) -> list[list[Finding]]:
    """A risk that one command mends for many CRDs is stated once. A release's follow its worst one."""
    alike: dict[str, dict[tuple[str, str, str], list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for risk in status.risks:
        alike[risk.release][risk.rule.id, risk.message, risk.remedy].append(risk)
    return [risks for of_release in alike.values() for risks in of_release.values()]


def _subjects(risks: Sequence[Finding], style: Style) -> str:
    """The CRDs that alike risks are about, then their objects."""
    crds = [risk.crd for risk in risks if risk.crd]
    names = [found.name for risk in risks for found in risk.objects]
    count = sum(risk.object_count for risk in risks)
    objects = f"{counted(count, 'object')}: {some_of(names, count, len(names) if style.verbose else 2)}"
    listed = some_of(crds, limit=len(crds) if style.verbose else 2)
    return ", ".join(filter(None, (listed, objects if names else "")))
