"""Folds findings so that a report states one cause once, however many versions, paths and CRDs repeat it.

The causes come in the order in which a reader needs them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Action, CrdEntry
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, some_of

# Up to this many changes that affect no object are still spelled out.
_FEW = 4


@dataclass(frozen=True, eq=False)
class Cause:
    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def label(self) -> str:
        return "allow" if self.first.waived else "BLOCK" if self.first.blocks else self.first.severity.value

    @property
    def _rules(self) -> Counter[str]:
        return Counter(rule for rule, _ in dict.fromkeys((f.rule.id, f.message) for f in self.findings))

    @property
    def count(self) -> int:
        """How many different things it says."""
        return self._rules.total()

    @property
    def title(self) -> str:
        return self.first.rule.id if len(self._rules) == 1 else "narrowed"

    @property
    def sentence(self) -> str:
        """The message, with the objects that it is about and how often it repeats."""
        if len(rules := self._rules) > 1:
            kinds = ", ".join(f"{count} {rule}" for rule, count in rules.most_common())
            return f"{rules.total()} changes that affect no object: {kinds}"
        first = self.first
        names = list(dict.fromkeys(found.origin or str(found.name) for found in first.objects))
        hidden = first.count_beyond(first.objects)
        sentence = first.message + (f": {some_of(names, len(names) + hidden)}" if names else "")
        others = self.count - 1
        return sentence + (f" (and {others} more like it)" if others else "")


def causes(findings: Iterable[Finding], *, verbose: bool) -> list[Cause]:
    """Findings that name objects stay apart by path. Those that name none fold by rule, unless verbose."""
    groups = defaultdict(list)
    for finding in findings if verbose else _once_for_each_field(list(findings)):
        if verbose or finding.severity is not Severity.INFO:
            hurts = finding.object_count and finding.severity is Severity.BLOCK
            apart = verbose or not finding.path or hurts
            detail = finding.message if apart else bool(finding.object_count)
            groups[finding.rule.id, finding.severity, finding.waived, detail].append(finding)
    found = [Cause(tuple(group)) for group in groups.values()]
    cleared = [cause for cause in found if cause.first.cleared and cause.first.severity is Severity.WARN]
    if verbose or sum(cause.count for cause in cleared) <= _FEW:
        return found
    folded = Cause(tuple(finding for cause in cleared for finding in cause.findings))
    return [*(cause for cause in found if cause not in cleared), folded]


def _once_for_each_field(findings: Sequence[Finding]) -> Iterator[Finding]:
    """A field that is lost at several versions is one block. A block needs no warning of the same change."""
    losses = defaultdict(list)
    for finding in filter(_only_loses_values, findings):
        losses[finding.rule, finding.crd, finding.path, finding.waived].append(finding)
    blocked = {place for finding in findings if finding.blocks for place in _places(finding)}
    for finding in findings:
        if _only_loses_values(finding):
            if (alike := losses[finding.rule, finding.crd, finding.path, finding.waived])[0] is finding:
                yield from _joined(alike)
        elif not (finding.severity is Severity.WARN and finding.objects and _places(finding) <= blocked):
            yield finding


def _places(finding: Finding) -> set[object]:
    return {
        (finding.rule, finding.crd, finding.version, finding.path, found.name) for found in finding.objects
    }


def _only_loses_values(finding: Finding) -> bool:
    effects = {found.effect for found in finding.objects}
    return finding.severity is Severity.BLOCK and bool(finding.path) and effects == {Effect.LOSES_DATA}


def _joined(alike: Sequence[Finding]) -> Sequence[Finding]:
    widest = max(alike, key=lambda finding: finding.object_count)
    others = sorted({finding.version for finding in alike} - {widest.version, ""})
    if not others or all(finding.message == widest.message for finding in alike):
        return alike
    objects = {(found.name, found.origin): found for f in (widest, *alike) for found in f.objects}
    total = max(len(objects), widest.object_count)
    message = f"{_for_objects(widest, counted(total, 'object'))} (also in {some_of(others)})"
    return [replace(widest, message=message, object_count=total, objects=tuple(objects.values()))]


def minor_changes(entry: CrdEntry, findings: Iterable[Finding]) -> str:
    """`14 fields added, 96 descriptions changed`."""
    distinct = {(f.rule.id, f.message) for f in findings if f.severity is Severity.INFO}
    counts = Counter(rule for rule, _ in distinct)
    added = counts.pop("field-added", 0)
    parts = [
        added and f"{counted(added, 'field')} added",
        counts and counted(counts.total(), "harmless change"),
        entry.descriptions_changed and f"{counted(entry.descriptions_changed, 'description')} changed",
    ]
    return ", ".join(str(part) for part in parts if part)


@dataclass(frozen=True, eq=False)
class SharedCause:
    """One cause, with each CRD that has it."""

    entries: tuple[CrdEntry, ...]
    alike: tuple[Cause, ...]

    @property
    def whole(self) -> Cause:
        """As if one CRD had all the objects."""
        firsts = [cause.first for cause in self.alike]
        total = sum(finding.object_count for finding in firsts)
        message = _for_objects(firsts[0], counted(total, "object"))
        objects = tuple(found for finding in firsts for found in finding.objects)
        joined = replace(firsts[0], message=message, object_count=total, objects=objects)
        others = (f for cause in self.alike for f in cause.findings if f.message != cause.first.message)
        return Cause((joined, *others))


def shared_causes(sections: Sequence[tuple[CrdEntry, list[Finding]]], *, verbose: bool) -> list[SharedCause]:
    groups: defaultdict[object, list[tuple[CrdEntry, Cause]]] = defaultdict(list)
    for entry, findings in sections:
        for cause in causes((f for f in findings if verbose or not is_minor(f)), verbose=verbose):
            key = cause if verbose else (cause.label, cause.title, _for_objects(cause.first, ""))
            groups[key].append((entry, cause))
    shared = (SharedCause(tuple(e for e, _ in g), tuple(c for _, c in g)) for g in groups.values())
    # A plan puts first the block that must be settled before any other can be.
    leading = [f for _, findings in sections[:1] for f in findings[:1] if f.blocks and not f.rule.waivable]
    return sorted(
        shared, key=lambda cause: (cause.alike[0].first not in leading, cause.alike[0].first.urgency)
    )


def never_folded(findings: Sequence[Finding]) -> set[int]:
    """The positions of the first finding of each grave rule."""
    firsts: dict[tuple[str, bool], int] = {}
    for position, finding in enumerate(findings):
        if finding.is_grave:
            firsts.setdefault((finding.rule.id, finding.blocks), position)
    return set(firsts.values())


def is_minor(finding: Finding) -> bool:
    return finding.severity is Severity.INFO or (finding.cleared and finding.severity is Severity.WARN)


def _for_objects(finding: Finding, objects: str) -> str:
    """Its message with this in place of its count of objects, which is all that differs between CRDs."""
    if not finding.object_count:
        return finding.message
    count = f" {counted(finding.object_count, 'object')}"
    return f" {finding.message}".replace(count, f" {objects}")[1:]


def cause_lines(findings: Iterable[Finding]) -> list[str]:
    """A line for each cause, for findings that are shown apart from their plan."""
    by_crd = defaultdict(list)
    for finding in findings:
        by_crd[finding.crd].append(finding)
    lines = []
    for cause in shared_causes(
        [(CrdEntry(n, Action.SKIP), found) for n, found in by_crd.items()], verbose=False
    ):
        crds = some_of(list(dict.fromkeys(entry.name for entry in cause.entries if entry.name)), limit=2)
        lines.append("  ".join(filter(None, (cause.whole.title, crds, cause.whole.sentence))))
    return lines
