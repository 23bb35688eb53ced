"""Versions that go away: what is stored in them, and who still uses them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, Unchecked
from kubectl_crdsafe.core.listing import missing_version, missing_version_advice, missing_version_harm
from kubectl_crdsafe.core.rules import rule
from kubectl_crdsafe.crds.assessment import Assessment
from kubectl_crdsafe.crds.dependents import dependent_findings
from kubectl_crdsafe.words import some_of

STORED_VERSION_REMOVED = rule(
    "stored-version-removed",
    Severity.BLOCK,
    "A version that etcd may still hold is removed",
    """The server refuses this while `status.storedVersions` lists it, and trimming that list by hand can
    make every object unreadable. With `--migrate`, crdsafe rewrites the objects first, and only warns that
    this cannot be undone.""",
    waivable=False,
)
MIGRATION_PLANNED = rule(
    "migration-planned",
    Severity.WARN,
    "Every object will be rewritten at the new storage version",
    "That cannot be undone by going back to the old CRD. The objects are saved first.",
)
NO_VERSION_SERVED = rule(
    "no-version-served",
    Severity.BLOCK,
    "The CRD has objects and would serve no version",
    "Nothing could read, back up or delete them, and their namespaces could not finish terminating.",
)


def retirement_findings(assessment: Assessment, *, migrate: bool) -> Iterator[Finding]:
    comparison, name = assessment.comparison, assessment.comparison.name
    for version in comparison.dropped_stored:
        if migrate:
            message = (
                f"objects move from {version} to {comparison.desired.storage_version}, which cannot be undone"
            )
            yield Finding(MIGRATION_PLANNED, Severity.WARN, name, message, version=version)
        else:
            message = f"{version} is removed, but status.storedVersions lists it, so the server would refuse"
            remedy = "Add --migrate to rewrite the objects first."
            found = Finding(STORED_VERSION_REMOVED, Severity.BLOCK, name, message, remedy, version)
            yield replace(found, go_on_with="--migrate", needs_apply=True)
    if comparison.retiring and not comparison.desired.served_versions and assessment.may_have_objects:
        message = "no version would be served, so its objects would be out of reach"
        yield Finding(NO_VERSION_SERVED, Severity.BLOCK, name, message, "Delete the objects first.")
    for version in comparison.retiring:
        yield from _managers(assessment, version, migrate)
        yield from dependent_findings(assessment, version)


MANAGER_USES_VERSION = rule(
    "manager-uses-version",
    Severity.WARN,
    "Objects were last written at a version that stops being served",
    """The writers named in `managedFields` may still use it. Once the version is removed, those entries
    also make server-side apply fail; `--migrate` mends them.""",
)


def _managers(assessment: Assessment, version: str, migrate: bool) -> Iterator[Finding]:
    name = assessment.comparison.name
    written = assessment.evidence.managers if assessment.evidence else {}
    if managers := sorted(manager for at, manager in written if at == version):
        message = f"objects were last written at {version} by {some_of(managers, limit=6)}"
        remedy = "Move those writers to a version that stays."
        remedy += "" if migrate else " Add --migrate to keep server-side apply working on the objects."
        yield Finding(
            MANAGER_USES_VERSION, Severity.WARN, name, message, remedy, version, needs_apply=not migrate
        )


STORED_VERSION_MISSING = rule(
    "stored-version-missing",
    Severity.BLOCK,
    "etcd holds objects at a version that the CRD lacks",
    """`status.storedVersions` was trimmed by hand, or the objects outlived a forced deletion of their CRD.
    Lists fail, and with them garbage collection and the deletion of namespaces, until the version is put
    back. It blocks `migrate` and `unstick`, and elsewhere warns.""",
    waivable=False,
)


def missing_version_findings(
    gaps: Iterable[Unchecked], suggest: Suggest, severity: Severity = Severity.WARN
) -> Iterator[Finding]:
    """Explains each failed list that the server puts down to a version which the CRD lacks."""
    for crd, version in dict.fromkeys((gap.crd, missing_version(gap.reason)) for gap in gaps):
        if version:
            harm, advice = missing_version_harm(version), missing_version_advice(crd, version, suggest)
            yield Finding(STORED_VERSION_MISSING, severity, crd, harm, advice, version)
