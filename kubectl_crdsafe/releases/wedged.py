"""Releases that Helm can no longer work on, or could not after a change, and the command that fixes each.

Helm looks up every object of a stored manifest at the version that it names, and fails if that is not served.
It also stops at a revision that was left unfinished. `repair`, `status` and the Helm commands report these.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from functools import cached_property

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.core.backup import serve_command
from kubectl_crdsafe.core.findings import (
    MAX_LISTED_OBJECTS,
    AffectedObject,
    Command,
    Finding,
    Severity,
    Suggest,
    in_current_context,
    rule,
)
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.live import readable_crds, visible_crd_metadata
from kubectl_crdsafe.errors import ClusterError, CrdsafeError, HelmError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Document, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, Revision
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.words import counted, some_of


@frozen
class UnservedKind:
    api_version: str
    kind: str
    objects: tuple[ObjectName, ...]
    # Where the cluster serves the kind now, if it does.
    served_as: Resource | None
    crd: Crd | None

    @property
    def is_gone(self) -> bool:
        """A CRD that serves no version still has its objects."""
        return self.served_as is None and self.crd is None


class ServedKinds:
    """One look at discovery, for any number of releases."""

    def __init__(self, cluster: Cluster, retiring: Collection[str] = ()) -> None:
        """The apiVersions in `retiring` count as unserved for each kind that has another."""
        self._cluster, self._retiring = cluster, retiring

    def unserved(self, documents: Iterable[Document]) -> list[UnservedKind]:
        named = defaultdict(list)
        for manifest in (document.manifest for document in documents):
            if manifest.get("apiVersion") and manifest.get("kind"):
                named[str(manifest["apiVersion"]), str(manifest["kind"])].append(ObjectName.of(manifest))
        found = (self._examine(*key, tuple(objects)) for key, objects in sorted(named.items()))
        return list(filter(None, found))

    def _examine(self, api_version: str, kind: str, objects: tuple[ObjectName, ...]) -> UnservedKind | None:
        group, namesakes = api_version.rpartition("/")[0], self._by_kind.get(kind, [])
        is_served = any(resource.api_version == api_version for resource in namesakes)
        staying = [resource for resource in namesakes if resource.api_version not in self._retiring]
        served_as = next((resource for resource in staying if resource.group == group), None)
        if is_served and not (api_version in self._retiring and served_as):
            return None
        # A server that does not answer says nothing about its kinds.
        if any(stale.rpartition("/")[0] == group for stale in self._discovery.stale):
            return None
        if is_built_in(group):
            # Kubernetes has moved kinds between its own groups, objects and all, as it did Ingress.
            elsewhere = (resource for resource in staying if is_built_in(resource.group))
            return UnservedKind(api_version, kind, objects, served_as or next(elsewhere, None), None)
        crd = self._crd(group, kind)
        # Discovery lags a moment behind a new CRD.
        if crd and not is_served and api_version.rpartition("/")[2] in crd.served_versions:
            return None
        return UnservedKind(api_version, kind, objects, served_as, crd)

    def _crd(self, group: str, kind: str) -> Crd | None:
        served = [each.qualified_name for each in self._by_kind.get(kind, []) if each.group == group]
        names = served or (name for name in self._crd_names if name.partition(".")[2] == group)
        return next((crd for crd in readable_crds(self._cluster, names) if crd.kind == kind), None)

    @cached_property
    def _discovery(self) -> Discovery:
        return discover(self._cluster)

    @cached_property
    def _by_kind(self) -> dict[str, list[Resource]]:
        by_kind = defaultdict(list)
        for resource in self._discovery.resources:
            by_kind[resource.kind].append(resource)
        return by_kind

    @cached_property
    def _crd_names(self) -> list[str]:
        return list(visible_crd_metadata(self._cluster))


def _repair_command(release: ObjectName, suggest: Suggest, *flags: str) -> str:
    """`release` has the namespace of the records."""
    return suggest("crdsafe", "repair", release.name, "-n", release.namespace, *flags)


RELEASE_WEDGED = rule(
    "release-wedged",
    Severity.BLOCK,
    "A release's stored manifest names a version or kind that the cluster does not serve",
    """Helm looks up every object of that manifest first, so it can neither upgrade, roll back nor uninstall
    the release. `repair` points the manifest at a served version, and drops kinds that are gone.""",
    waivable=False,
)


def wedged(unserved: UnservedKind, release: ObjectName, suggest: Suggest, *flags: str) -> Finding:
    """The remedy is a bare command."""
    crd, remedy = unserved.crd, _repair_command(release, suggest, *flags)
    if unserved.served_as:
        cause = f"the cluster serves that kind as {unserved.served_as.api_version} instead"
    elif crd:
        cause, remedy = "its CRD serves no version", serve_command(crd, crd.storage_version, suggest)
    else:
        cause = "the cluster no longer has that kind"
    message = (
        f"Helm cannot read the stored manifest of release {release}: it has {unserved.kind} "
        f"objects as {unserved.api_version}, and {cause}"
    )
    version = unserved.api_version.rpartition("/")[2]
    finding = Finding(RELEASE_WEDGED, Severity.BLOCK, crd.name if crd else "", message, remedy, version)
    listed = tuple(map(AffectedObject, unserved.objects[:MAX_LISTED_OBJECTS]))
    return replace(finding, object_count=len(unserved.objects), objects=listed)


RELEASE_UNFINISHED = rule(
    "release-unfinished",
    Severity.BLOCK,
    "A release's last revision is pending or uninstalling",
    """Helm refuses to upgrade it. Unless a Helm is still at work on it, `repair --mark-failed` ends the
    revision as Helm ends one that fails.""",
    waivable=False,
)


def unfinished(revision: Revision, suggest: Suggest) -> Finding:
    """The remedy is a bare command."""
    message = (
        f"revision {revision.number} of release {revision.release} is {revision.status}; unless a Helm is "
        "still at work on it, it will stay so, and Helm will refuse to upgrade it"
    )
    remedy = _repair_command(revision.release, suggest, "--mark-failed")
    return Finding(RELEASE_UNFINISHED, Severity.BLOCK, "", message, remedy)


def wedge_findings(
    invocation: Invocation, release: ObjectName, documents: Iterable[Document], *repair_flags: str
) -> list[Finding]:
    """`documents` are the stored ones that Helm is about to look up."""
    unserved = ServedKinds(invocation.cluster).unserved(documents)
    found = (wedged(kind, release, invocation.suggest, *repair_flags) for kind in unserved)
    advice = "Make that manifest readable, then run the same command again"
    return [each.fixed_by(advice, each.remedy) for each in found]


@contextmanager
def naming_the_repair(invocation: Invocation, release: ObjectName) -> Iterator[None]:
    """Around Helm's dry run of an upgrade. The release is looked at only if that fails."""
    try:
        yield
    except HelmError as error:
        store = ReleaseStore(invocation.cluster)
        if "another operation (" in error.output and (history := store.history(release)):
            repair = _repair_command(history[-1].release, invocation.suggest, "--mark-failed")
            error.problem += f"\nRevision {history[-1].number} of release {release} is {history[-1].status}."
            error.next_step = f"If no Helm is at work on it, one was killed. First run: {repair}"
        elif "current release" in error.output and (current := store.current(release)):
            documents = manifests_of(current)
            if findings := wedge_findings(invocation, release, documents):
                error.problem = "\n".join(finding.message for finding in findings)
                error.next_step = "\n".join(dict.fromkeys(finding.remedy.rstrip() for finding in findings))
        raise


@frozen
class VersionUsers:
    """The other Helm releases whose stored manifests use a version that is going."""

    # By (CRD, version).
    releases: dict[tuple[str, str], list[ObjectName]] = field(default_factory=dict)
    # Why some releases could not be read.
    unreadable: tuple[str, ...] = ()
    # Spells the command that fixes one of them.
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

    others = (history for name, history in sorted(histories.items()) if name != own)
    revisions = [found for history in others if (found := in_effect(history))]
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
        return Command.chain([_repair_command(release, suggest, *flags) for release in releases])

    desired, live = comparison.desired, comparison.live
    if live and set(live.served_versions) & set(desired.served_versions):
        how = "Upgrade those releases to a version that stays first, or point their stored manifests at one"
        flags = (f"--away-from={desired.group}/{version}" for version in comparison.retiring)
        return found.fixed_by(how, repairs(*flags))
    advice = "No version that stays is served yet. If you accept this, fix them afterwards"
    return replace(found, remedy=f"{advice}: {repairs()}\n")
