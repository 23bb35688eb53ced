"""Versions that go away: what is stored in them, and who still uses them."""

from collections.abc import Iterator

from kubectl_crdsafe.model.assessment import Assessment
from kubectl_crdsafe.model.evidence import VersionUsers
from kubectl_crdsafe.model.findings import Finding, Severity
from kubectl_crdsafe.model.words import counted, some_of
from kubectl_crdsafe.plan.rules.registry import rule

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
RELEASE_USES_VERSION = rule(
    "release-uses-version",
    Severity.BLOCK,
    "Another Helm release's stored manifest uses a version that stops being served",
    """Helm could no longer upgrade, roll back or uninstall that release. Releases that cannot be read only
    warn.""",
)
VERSION_KEPT = rule(
    "version-kept",
    Severity.WARN,
    "A version stays served until Helm has upgraded the release",
    """The release's stored manifest uses it, and Helm cannot upgrade from a manifest that the server no
    longer understands. Run the same command again after Helm to finish.""",
)
MANAGER_USES_VERSION = rule(
    "manager-uses-version",
    Severity.WARN,
    "Objects were last written at a version that stops being served",
    """The writers named in `managedFields` may still use it. Once the version is removed, those entries
    also make server-side apply fail; `--migrate` mends them.""",
)


def retirement_findings(assessment: Assessment, users: VersionUsers, *, migrate: bool) -> Iterator[Finding]:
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
            yield Finding(STORED_VERSION_REMOVED, Severity.BLOCK, name, message, remedy, version)
    if comparison.retiring and not comparison.desired.served_versions and assessment.may_have_objects:
        message = "no version would be served, so its objects would be out of reach"
        yield Finding(NO_VERSION_SERVED, Severity.BLOCK, name, message, "Delete the objects first.")
    for version in comparison.retiring:
        yield from _users(assessment, users, version, migrate)


def _users(assessment: Assessment, users: VersionUsers, version: str, migrate: bool) -> Iterator[Finding]:
    name = assessment.comparison.name
    if releases := users.releases.get((name, version)):
        message = (
            f"{counted(len(releases), 'Helm release')} with {version} objects could no longer be upgraded: "
        )
        remedy = "Upgrade them to a version that stays first."
        yield Finding(
            RELEASE_USES_VERSION, Severity.BLOCK, name, message + some_of(releases, limit=10), remedy, version
        )
    if users.unreadable:
        message = f"other Helm releases may use {version}: {some_of(users.unreadable, limit=2)}"
        yield Finding(RELEASE_USES_VERSION, Severity.WARN, name, message, version=version)
    written = assessment.evidence.managers if assessment.evidence else {}
    if managers := sorted(manager for at, manager in written if at == version):
        message = f"objects were last written at {version} by {some_of(managers, limit=6)}"
        remedy = "Move those writers to a version that stays."
        remedy += "" if migrate else " Add --migrate to keep server-side apply working on the objects."
        yield Finding(MANAGER_USES_VERSION, Severity.WARN, name, message, remedy, version)
