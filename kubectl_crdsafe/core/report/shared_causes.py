"""Folds the causes of a plan across its CRDs, and puts them in the order in which a reader needs them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.plan import CrdEntry
from kubectl_crdsafe.core.report.causes import Cause, causes
from kubectl_crdsafe.words import counted


@dataclass(frozen=True, eq=False)
class SharedCause:
    """One cause, with each CRD that has it."""

    entries: tuple[CrdEntry, ...]
    alike: tuple[Cause, ...]

    @property
    def whole(self) -> Cause:
        """As if one CRD had all the objects."""
        first, *rest = (cause.first for cause in self.alike)
        total = first.object_count + sum(finding.object_count for finding in rest)
        joined = replace(
            first,
            message=_for_objects(first, counted(total, "object")),
            object_count=total,
            objects=tuple(found for finding in (first, *rest) for found in finding.objects),
        )
        return Cause(
            (joined, *(f for cause in self.alike for f in cause.findings if f.message != cause.first.message))
        )

    @property
    def urgency(self) -> tuple[int, bool, bool]:
        """What needs a decision, then what was accepted, then what touches objects."""
        first = self.alike[0].first
        return first.severity.rank, first.waived, not first.object_count


def shared_causes(sections: Sequence[tuple[CrdEntry, list[Finding]]], *, verbose: bool) -> list[SharedCause]:
    groups: defaultdict[object, list[tuple[CrdEntry, Cause]]] = defaultdict(list)
    for entry, findings in sections:
        for cause in causes((f for f in findings if verbose or not is_minor(f)), verbose=verbose):
            key = cause if verbose else (cause.label, cause.title, _for_objects(cause.first, ""))
            groups[key].append((entry, cause))
    shared = (
        SharedCause(tuple(e for e, _ in group), tuple(c for _, c in group)) for group in groups.values()
    )
    # A plan puts first the block that must be settled before any other can be.
    leading = [
        found
        for _, findings in sections[:1]
        for found in findings[:1]
        if found.blocks and not found.rule.waivable
    ]
    return sorted(shared, key=lambda cause: (cause.alike[0].first not in leading, cause.urgency))


def is_minor(finding: Finding) -> bool:
    return finding.severity is Severity.INFO or (finding.cleared and finding.severity is Severity.WARN)


def _for_objects(finding: Finding, objects: str) -> str:
    """Its message with this in place of its count of objects, which is all that differs between CRDs."""
    count = f" {counted(finding.object_count, 'object')}"
    return (
        f" {finding.message}".replace(count, f" {objects}")[1:] if finding.object_count else finding.message
    )
