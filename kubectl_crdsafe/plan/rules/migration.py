"""What `migrate` must know before it rewrites anything."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity
from kubectl_crdsafe.model.hits import Hit
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.paths import format_path
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.plan.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.plan.rules.registry import rule

CANNOT_MIGRATE = rule(
    "cannot-migrate",
    Severity.BLOCK,
    "A CRD's objects cannot be rewritten at its storage version",
    """Migration reads each object and writes it back at the storage version. That version must be served,
    since a write through another one would drop whatever that other schema lacks. A CRD that is being
    deleted is not migrated either: its objects are about to go.""",
    waivable=False,
)


def migration_obstacles(crd: Crd) -> Iterator[Finding]:
    if crd.terminating:
        remedy = "`unstick` shows what holds it."
        yield Finding(CANNOT_MIGRATE, Severity.BLOCK, crd.name, "the CRD is being deleted", remedy)
    elif (storage := crd.storage_version) not in crd.served_versions:
        message = f"the storage version {storage} is not served"
        yield Finding(CANNOT_MIGRATE, Severity.BLOCK, crd.name, message, "Serve it first.", storage)


def stranded_findings(crd: Crd, losses: Iterable[tuple[ObjectName, Hit]]) -> Iterator[Finding]:
    by_field: dict[tuple[str, bool], dict[ObjectName, Hit]] = defaultdict(dict)
    for name, hit in losses:
        by_field[format_path(hit.schema_path), hit.expendable].setdefault(name, hit)
    for (path, expendable), hits in by_field.items():
        holders = counted(len(hits), "object")
        listed = list(hits.items())[:MAX_LISTED_OBJECTS]
        yield Finding(
            FIELD_REMOVED,
            Severity.WARN if expendable else Severity.BLOCK,
            crd.name,
            f"{path} is not in {crd.storage_version}, so migrating erases it from {holders}",
            "" if expendable else "Move the value first: the older version still shows it.",
            crd.storage_version,
            path,
            len(hits),
            tuple(AffectedObject(name, format_path(hit.path), hit.effect) for name, hit in listed),
        )
