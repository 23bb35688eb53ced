"""What `migrate` must know before it rewrites anything."""

from collections.abc import Iterator

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import Finding, Severity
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
