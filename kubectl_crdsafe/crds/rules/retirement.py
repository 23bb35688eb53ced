"""Versions that go away: what is stored in them, and who still uses them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.core.model.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.model.list_failures import (
    missing_version,
    missing_version_advice,
    missing_version_harm,
)
from kubectl_crdsafe.core.model.suggestions import Suggest
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.model.assessment import Assessment, Comparison
from kubectl_crdsafe.crds.model.dependents import names_owner_at
from kubectl_crdsafe.crds.model.evidence import VersionUsers
from kubectl_crdsafe.crds.rules.release_state import repair_command
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.words import counted, some_of

STORED_VERSION_REMOVED = rule(
    "stored-version-removed",
    Severity.BLOCK,
    "A version that etcd may still hold is removed",
    """The server refuses this while `status.storedVersions` lists it, and trimming that list by hand can
    make every object unreadable. With `--migrate`, crdsafe rewrites the objects first, and only warns that
    this cannot be undone.""",
    waivable=False,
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
OWNER_USES_VERSION = rule(
    "owner-uses-version",
    Severity.BLOCK,
    "Objects name their owner at a version that stops being served",
    """The garbage collector looks an owner up at the version in `ownerReferences`. Until it next reads
    discovery, within half a minute, it can take that owner for gone and delete the dependent. After that it
    never collects the dependent at all. crdsafe saves the dependents and repoints them first, and then only
    warns. It blocks where this account may not patch them.""",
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
            yield Finding(
                STORED_VERSION_REMOVED, Severity.BLOCK, name, message, remedy, version, go_on_with="--migrate"
            )
    if comparison.retiring and not comparison.desired.served_versions and assessment.may_have_objects:
        message = "no version would be served, so its objects would be out of reach"
        yield Finding(NO_VERSION_SERVED, Severity.BLOCK, name, message, "Delete the objects first.")
    for version in comparison.retiring:
        yield from _managers(assessment, version, migrate)
        yield from _dependents(assessment, version)


def _dependents(assessment: Assessment, version: str) -> Iterator[Finding]:
    crd = assessment.comparison.desired
    names = sorted(
        str(found)
        for found in assessment.dependents
        if any(names_owner_at(reference, crd, [version]) for reference in found.owners)
    )
    if names:
        message = f"{version} is in the ownerReferences of {counted(len(names), 'object')}: {some_of(names)}"
        found = Finding(OWNER_USES_VERSION, Severity.WARN, crd.name, message, version=version)
        if kinds := assessment.fixed_dependents:
            remedy = (
                f"Kubernetes may delete them, and this account may not repoint them. Get permission to patch "
                f"{some_of(kinds)}, or have the references changed to {crd.preferred_version}."
            )
            found = replace(found, severity=Severity.BLOCK, remedy=remedy)
        yield found


def unseen_dependents(assessments: Iterable[Assessment]) -> Iterator[Unchecked]:
    for kinds in {assessment.unlisted_dependents for assessment in assessments} - {()}:
        unlisted = f"{counted(len(kinds), 'kind')} that cannot be listed"
        yield Unchecked(
            "", f"the ownerReferences of {unlisted} may name a version that goes: {some_of(kinds)}"
        )


def user_findings(comparison: Comparison, users: VersionUsers) -> Iterator[Finding]:
    name = comparison.name
    for version in comparison.retiring:
        if releases := users.releases.get((name, version)):
            many, which = counted(len(releases), "Helm release"), some_of(releases, limit=10)
            message = f"{many} with {version} objects could no longer be upgraded: {which}"
            found = Finding(RELEASE_USES_VERSION, Severity.BLOCK, name, message, version=version)
            yield _with_repairs(found, comparison, releases, users.suggest)
        if users.unreadable:
            message = f"other Helm releases may use {version}: {some_of(users.unreadable, limit=2)}"
            yield Finding(RELEASE_USES_VERSION, Severity.WARN, name, message, version=version)


def _managers(assessment: Assessment, version: str, migrate: bool) -> Iterator[Finding]:
    name = assessment.comparison.name
    written = assessment.evidence.managers if assessment.evidence else {}
    if managers := sorted(manager for at, manager in written if at == version):
        message = f"objects were last written at {version} by {some_of(managers, limit=6)}"
        remedy = "Move those writers to a version that stays."
        remedy += "" if migrate else " Add --migrate to keep server-side apply working on the objects."
        yield Finding(MANAGER_USES_VERSION, Severity.WARN, name, message, remedy, version)


def _with_repairs(
    found: Finding, comparison: Comparison, releases: list[ObjectName], suggest: Suggest
) -> Finding:
    def repairs(*flags: str) -> str:
        return " && ".join(repair_command(release, suggest, *flags) for release in releases)

    desired, live = comparison.desired, comparison.live
    if live and set(live.served_versions) & set(desired.served_versions):
        advice = (
            "Upgrade those releases to a version that stays first, or point their stored manifests at one"
        )
        return found.mended_by(
            advice, repairs(*(f"--away-from={desired.group}/{v}" for v in comparison.retiring))
        )
    advice = "No version that stays is served yet. If you accept this, mend them afterwards"
    return replace(found, remedy=f"{advice}: {repairs()}\n")


def missing_version_findings(
    gaps: Iterable[Unchecked], suggest: Suggest, severity: Severity = Severity.WARN
) -> Iterator[Finding]:
    """Explains each failed list that the server puts down to a version which the CRD lacks."""
    for crd, version in dict.fromkeys((gap.crd, missing_version(gap.reason)) for gap in gaps):
        if version:
            harm, advice = missing_version_harm(version), missing_version_advice(crd, version, suggest)
            yield Finding(STORED_VERSION_MISSING, severity, crd, harm, advice, version)
