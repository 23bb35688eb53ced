"""What the count finds, and which findings explain a loss."""

import re
from collections.abc import Iterable, Iterator

from kubectl_crdsafe.core.model.count_sheet import CountSheet
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.paths import ObjectPath, format_path
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted

VALUE_LOST = rule(
    "value-lost",
    Severity.BLOCK,
    "A saved object or value is gone, and nothing explains it",
    """Every command that writes compares the cluster with its backup afterwards, also when it has failed. No
    finding that was shown names this loss, no manifest asks for it, and it is nobody's edit. The command
    exits 1, and its undo brings the values back.""",
    waivable=False,
)


def loss_findings(sheet: CountSheet, undo: str) -> Iterator[Finding]:
    for (kind, path), losers in sheet.losses.items():
        objects = counted(losers.count, "object")
        verb = "is" if losers.count == 1 else "are"
        message = f"{path} is gone from {objects}" if path else f"{objects} {verb} gone"
        yield Finding(
            VALUE_LOST,
            Severity.BLOCK,
            kind,
            message,
            f"To bring it back: {undo}\n",
            path=path,
            object_count=losers.count,
            objects=tuple(losers.objects),
        )


class Announcements:
    """The losses of one kind that the user was told of."""

    def __init__(self, findings: Iterable[Finding], kind: str) -> None:
        self._findings = [_Announcement(finding) for finding in findings if finding.crd == kind]

    def name_object(self, name: ObjectName) -> bool:
        return any(each.is_whole and each.names(name) for each in self._findings)

    def name_value(self, name: ObjectName, path: ObjectPath) -> bool:
        spelled = format_path(path)
        return any(each.place.match(spelled) and each.names(name) for each in self._findings if each.place)

    def name_place(self, path: ObjectPath) -> bool:
        return any(each.place.match(format_path(path)) for each in self._findings if each.place)


class _Announcement:
    def __init__(self, finding: Finding) -> None:
        self._names = {found.name for found in finding.objects if found.effect is Effect.LOSES_DATA}
        # A list that was cut short stands for the objects that it leaves out too.
        self._of_all = finding.loses_all or bool(self._names and finding.count_beyond(finding.objects) > 0)
        self.is_whole = not finding.path
        pattern = re.escape("" if finding.path == "." else finding.path)
        pattern = pattern.replace(r"\[\*\]", r"\[\d+\]").replace(r"\.\*", r'(\.[\w$-]+|\[".*?"\])')
        self.place = re.compile(pattern + r"(?=[.\[]|$)") if finding.path else None

    def names(self, name: ObjectName) -> bool:
        return self._of_all or name in self._names
