"""`status` as a table with the risks under it, and as JSON."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_crdsafe.model.findings import Finding
from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.model.status import CrdStatus, Status
from kubectl_crdsafe.model.words import counted, some_of
from kubectl_crdsafe.report.data import API_VERSION, finding_data
from kubectl_crdsafe.report.stuck import paragraphs, unchecked_lines
from kubectl_crdsafe.report.style import Style, printable
from kubectl_crdsafe.report.text import heading_text

COLUMNS = ("NAME", "OWNER", "SERVED", "STORED", "OBJECTS", "RISKS")


def cells(crd: CrdStatus) -> tuple[str, ...]:
    count = "?" if crd.objects is None else f"{crd.objects:,}"
    risks = ",".join(dict.fromkeys(risk.rule.id for risk in crd.risks))
    texts = crd.name, crd.owner, ",".join(crd.served), ",".join(crd.stored), count, risks
    return tuple(text or "-" for text in texts)


def status_text(status: Status, style: Style) -> str:
    blocks = [
        [style.paint(heading_text(status.heading), "bold")],
        list(_table(status, style)) if status.crds else [],
        list(_risks(status, style)),
        unchecked_lines(status.unchecked, style),
    ]
    colour = "yellow" if any(crd.risks for crd in status.crds) else "green"
    return paragraphs(blocks) + style.paint(status_summary(status), colour) + "\n"


def status_summary(status: Status) -> str:
    at_risk = sum(bool(crd.risks) for crd in status.crds)
    none = "no risk among what could be checked" if status.unchecked else "none at risk"
    return f"{counted(len(status.crds), 'CRD')}, {f'{at_risk} at risk' if at_risk else none}."


def _table(status: Status, style: Style) -> Iterator[str]:
    rows = [COLUMNS, *(tuple(map(printable, cells(crd))) for crd in status.crds)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *plain, risks in rows:
        padded = "".join(f"{text:<{width}}   " for text, width in zip(plain, widths, strict=False))
        yield padded + (risks if risks in ("-", COLUMNS[-1]) else style.paint(risks, "yellow"))


def alike_risks(status: Status) -> list[list[Finding]]:
    """A risk that one command mends for many CRDs is stated once."""
    alike: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    for crd in status.crds:
        for risk in crd.risks:
            alike[risk.rule.id, risk.message, risk.remedy].append(risk)
    return list(alike.values())


def _risks(status: Status, style: Style) -> Iterator[str]:
    for risks in alike_risks(status):
        rule_id, message, command = risks[0].rule.id, risks[0].message, risks[0].remedy
        names = some_of([risk.crd for risk in risks], limit=len(risks) if style.verbose else 2)
        yield f"{style.paint(rule_id, 'yellow')}  {printable(names)}"
        yield printable(f"    {message[0].upper()}{message[1:]}")
        yield printable(f"    $ {command}")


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
        "findings": [finding_data(risk) for crd in status.crds for risk in crd.risks],
        "unchecked": [vars(unchecked) for unchecked in status.unchecked],
    }
