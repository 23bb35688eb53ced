"""Other Helm releases that use a version which a CRD stops serving.

Helm looks up every object of a stored manifest at the version that it names, and fails if that is not served.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, in_current_context
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.rules import rule
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.kube.crd import instances
from kubectl_crdsafe.kube.objects import ObjectName, group_version_of
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.releases.wedged import repair_command
from kubectl_crdsafe.words import counted, some_of


@dataclass(frozen=True)
class VersionUsers:
    """The other Helm releases whose stored manifests use a version that is going."""

    # By (CRD, version).
    releases: dict[tuple[str, str], list[ObjectName]] = field(default_factory=dict)
    # Why some releases could not be read.
    unreadable: tuple[str, ...] = ()
    # Spells the command that mends one of them.
    suggest: Suggest = in_current_context


def version_users(
    invocation: Invocation, comparisons: Sequence[Comparison], own: ObjectName | None
) -> VersionUsers:
    retiring = [comparison for comparison in comparisons if comparison.retiring]
    if not retiring:
        return VersionUsers()
    store = ReleaseStore(invocation.cluster)
    try:
        histories = store.histories()
    except ClusterError as error:
        return VersionUsers(unreadable=(error.problem,))

    def uses(record: Release | ClusterError) -> set[tuple[str, str]] | str:
        if isinstance(record, ClusterError):
            return record.problem
        if not any(comparison.desired.group in record.manifest for comparison in retiring):
            return set()
        try:
            documents = manifests_of(record)
        except CrdsafeError as error:
            return error.problem
        found = ((c, d) for c in retiring for d in instances(documents, c.desired))
        return {(comparison.name, group_version_of(document.manifest)[1]) for comparison, document in found}

    revisions = [
        found for name, history in sorted(histories.items()) if name != own and (found := in_effect(history))
    ]
    releases, unreadable = defaultdict(list), []
    found_in = {revision: uses(record) for revision, record in store.read_each(revisions)}
    for revision in revisions:
        if isinstance(used := found_in[revision], str):
            unreadable.append(used)
        else:
            for key in used:
                releases[key].append(revision.release)
    return VersionUsers(dict(releases), tuple(unreadable), invocation.suggest)


RELEASE_USES_VERSION = rule(
    "release-uses-version",
    Severity.BLOCK,
    "Another Helm release's stored manifest uses a version that stops being served",
    """Helm could no longer upgrade, roll back or uninstall that release. Releases that cannot be read only
    warn.""",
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


def _with_repairs(
    found: Finding, comparison: Comparison, releases: list[ObjectName], suggest: Suggest
) -> Finding:
    def repairs(*flags: str) -> str:
        return " && ".join(repair_command(release, suggest, *flags) for release in releases)

    desired, live = comparison.desired, comparison.live
    if live and set(live.served_versions) & set(desired.served_versions):
        how = "Upgrade those releases to a version that stays first, or point their stored manifests at one"
        flags = (f"--away-from={desired.group}/{version}" for version in comparison.retiring)
        return found.mended_by(how, repairs(*flags))
    advice = "No version that stays is served yet. If you accept this, mend them afterwards"
    return replace(found, remedy=f"{advice}: {repairs()}\n")
