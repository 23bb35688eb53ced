"""`status` as text, JSON or Markdown, alone or as one of several clusters. The worst comes first."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.fleet import ClusterReport
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.data import API_VERSION, finding_data
from kubectl_crdsafe.core.report.markdown import Page, code, prose
from kubectl_crdsafe.core.report.style import Cell, Style, aligned, printable
from kubectl_crdsafe.core.report.text import heading_text, paragraphs, unchecked_lines
from kubectl_crdsafe.features.audit.state import CrdStatus, RiskEntry, Status
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted, some_of

_COLUMNS = ("NAME", "OWNER", "SERVED", "STORED", "OBJECTS", "RISKS")
_MAX_ROWS = 20
# Of one rule. Every rule is shown, however many there are.
_MAX_ENTRIES = 3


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
    for entries in _by_rule(status):
        lines = [f"{style.paint(entries[0].rule.id, 'yellow')}  {printable(_title(entries, style))}"]
        shown = entries if style.verbose else entries[:_MAX_ENTRIES]
        for entry in shown:
            sentences = _sentences(entry, style, named=len(entries) > 1)
            lines += (
                printable(f"    {line}")
                for line in (*sentences, entry.command and f"$ {entry.command}")
                if line
            )
        if hidden := len(entries) - len(shown):
            lines.append(style.paint(f"    {counted(hidden, 'more command')} (-v lists them)", "dim"))
        yield lines


def _table(status: Status, style: Style) -> list[str]:
    def row(crd: CrdStatus) -> tuple[Cell, ...]:
        *plain, risks = _cells(crd)
        return *plain, (risks, "yellow") if crd.risks else risks

    shown: Sequence[CrdStatus] = status.crds
    if len(shown) > _MAX_ROWS and not style.verbose:
        shown = _worst_first(status)[: min(_MAX_ROWS, sum(bool(crd.risks) for crd in shown))]
    lines = aligned(map(row, shown), style, titles=_COLUMNS) if shown else []
    if hidden := len(status.crds) - len(shown):
        lines.append(style.paint(f"{counted(hidden, 'CRD')} not shown (-v lists them)", "dim"))
    return lines


def status_page(status: Status, style: Style) -> Page:
    rows = (tuple(map(code, _cells(crd))) for crd in _worst_first(status))
    rest = (entry for entries in _by_rule(status) for entry in entries[_MAX_ENTRIES:])
    further = [_bullet([entry], style) for entry in rest]
    titles = [title.capitalize() for title in _COLUMNS]
    blocks = [
        markdown.heading_block(status.heading),
        markdown.bullets(_bullet(entries, style) for entries in _by_rule(status)),
        markdown.bullets(further, counted(len(further), "more command")),
        markdown.unchecked_block(status.unchecked),
        markdown.paragraph(prose(_guard_sentence(status))),
        markdown.table(titles, rows, counted(len(status.crds), "CRD")),
    ]
    return Page(_status_summary(status), blocks)


def _bullet(entries: Sequence[RiskEntry], style: Style) -> str:
    lines = [f"{code(entries[0].rule.id)} in {prose(_title(entries, style))}"]
    for entry in entries[:_MAX_ENTRIES]:
        lines += (*map(prose, _sentences(entry, style, named=len(entries) > 1)), code(entry.command))
    return "<br>".join(lines)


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


def _worst_first(status: Status) -> list[CrdStatus]:
    order = {name: place for place, name in enumerate(dict.fromkeys(risk.crd for risk in status.risks))}
    return sorted(status.crds, key=lambda crd: order.get(crd.name, len(order)))


def _by_rule(status: Status) -> list[list[RiskEntry]]:
    return [list(entries) for _, entries in groupby(status.entries, lambda entry: entry.rule.id)]


def _title(entries: Sequence[RiskEntry], style: Style) -> str:
    return _subjects([risk for entry in entries for risk in entry.subjects], style)


def _sentences(entry: RiskEntry, style: Style, *, named: bool) -> list[str]:
    """With `named`, the entry says which of its rule's subjects it is about. `-v` adds what differs."""
    message = entry.message[:1].upper() + entry.message[1:]
    first = f"{_subjects(entry.subjects, style)}: {entry.message}" if named else message
    differing = (risk for risk in entry.subjects if style.verbose and risk.message != entry.message)
    return [first, *(f"  {_subjects([risk], style)}: {risk.message}" for risk in differing)]


def _subjects(risks: Sequence[Finding], style: Style) -> str:
    """The CRDs that alike risks are about, their releases, and then their objects."""

    def listed(names: Sequence[object], total: int | None = None) -> str:
        return some_of(names, total, len(names) if style.verbose else 2)

    crds = list(dict.fromkeys(risk.crd for risk in risks if risk.crd))
    releases = list(dict.fromkeys(risk.release for risk in risks if risk.release))
    names = [found.name for risk in risks for found in risk.objects]
    count = sum(risk.object_count for risk in risks)
    release = f"{'releases' if releases[1:] else 'release'} {listed(releases)}" if releases else ""
    places = " of ".join(filter(None, (listed(crds), release)))
    return f"{places}, {counted(count, 'object')}: {listed(names, count)}" if names else places
