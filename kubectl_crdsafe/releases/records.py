"""What Helm's records say: which releases exist, and which CRDs each of them ships.

Helm deletes by its records, whatever a CRD's ownership marks say, and the marks can outlive their release.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect, in_use
from kubectl_crdsafe.core.findings import Severity, Suggest, rule
from kubectl_crdsafe.crds.live import crd_metadata, visible_crd_metadata
from kubectl_crdsafe.errors import ClusterError, CrdsafeError, InputError, UnreachableError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, crd_names, is_crd
from kubectl_crdsafe.kube.markers import MANAGED_BY
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.kube.release import Release, Revision, owning_release
from kubectl_crdsafe.releases.deletions import uninstall_deletes
from kubectl_crdsafe.releases.render import chart_of, crds_folder_of, hooks_of, manifests_of
from kubectl_crdsafe.releases.source import ReleaseTarget


def release_crds(cluster: Cluster, name: ObjectName) -> list[Crd]:
    """Those in its manifest, hooks and `crds/`, and those marked as its own."""
    release = ReleaseStore(cluster).find(name)
    owner = release.name if release else name
    marked = [crd for crd, item in crd_metadata(cluster).items() if owning_release(item) == owner]
    if release is None and not marked:
        remedy = "Name its namespace with -n, or look with: helm list -A"
        raise InputError(f"there is no release {name}", remedy)
    return list(cluster.crds(sorted({*crd_names(shipped(release) if release else ()), *marked})).values())


def marked_names(cluster: Cluster, release: ObjectName) -> set[str]:
    """The CRDs that Helm would take for the release's own, as far as this account can see."""
    return {name for name, owner in marked_owners(cluster).items() if owner == release}


def marked_owners(cluster: Cluster) -> dict[str, ObjectName | None]:
    labelled = visible_crd_metadata(cluster, f"{MANAGED_BY}=Helm")
    return {name: owning_release(item) for name, item in labelled.items()}


def shipped(release: Release) -> tuple[Document, ...]:
    """Its manifest, its hooks and its chart's `crds/`."""
    return (*manifests_of(release), *hooks_of(release), *crds_folder_of(release))


def release_target(name: ObjectName, current: Release | None, rendered: Release | None) -> ReleaseTarget:
    """`current` is the revision that Helm starts from, and `rendered` the one that it would make."""
    release = ReleaseTarget(name)
    if current:
        manifests = manifests_of(current)
        release = ReleaseTarget(
            current.name, chart_of(current), manifests, stored_in=current.stored_in, record=current
        )
    return with_render(release, rendered) if rendered else release


def with_render(release: ReleaseTarget, rendered: Release) -> ReleaseTarget:
    return replace(release, rendered=True, server_side=rendered.server_side, coming=rendered)


def possibly_existing(cluster: Cluster, releases: Iterable[ObjectName]) -> frozenset[ObjectName]:
    """A release whose records cannot be read is not taken for gone."""

    def may_exist(release: ObjectName) -> bool:
        try:
            store = ReleaseStore(cluster)
            return bool(in_effect(store.history(release)) or store.find(release))
        except ClusterError:
            return True

    return frozenset(filter(may_exist, set(releases)))


def disowned(cluster: Cluster, crds: Iterable[Crd], releases: Collection[ObjectName]) -> frozenset[str]:
    """The CRDs that are marked for one of these releases, although it no longer ships them."""
    store = ReleaseStore(cluster)

    @cache
    def held_by(release: ObjectName) -> set[str] | None:
        try:
            name = store.stored_as(release)
            records = [store.read(name, revision.number) for revision in in_use(store.history(name))]
            return crd_names(document for record in records for document in shipped(record))
        except CrdsafeError:
            return None

    marked = ((crd, owner) for crd in crds if (owner := owning_release(crd.manifest)) in releases)
    holdings = ((crd.name, held_by(owner)) for crd, owner in marked)
    return frozenset(name for name, held in holdings if held is not None and name not in held)


@frozen
class InstalledRelease:
    history: tuple[Revision, ...]
    # The revision that an upgrade starts from, with its manifest.
    record: Release
    documents: tuple[Document, ...]
    # The manifest of the last revision, which an uninstall goes by.
    last_documents: tuple[Document, ...]


class Releases:
    """The installed releases, and which of them template which CRDs. Every release's record is read."""

    def __init__(self, cluster: Cluster, crds: Iterable[Crd], only: ObjectName | None = None) -> None:
        """`crds` say where to look, for an account that may not look everywhere. `only` must exist."""
        self._store = ReleaseStore(cluster)
        self.installed: list[InstalledRelease] = []
        self.templated: dict[str, list[Templated]] = defaultdict(list)
        self.unread: list[str] = []
        self._listed: set[str] = set()
        histories = [self._store.existing_history(only)] if only else self._everywhere(crds)
        self._existing = {history[0].release for history in histories}
        records = dict(self._store.read_each([revision for each in histories for revision in in_use(each)]))
        for history in histories:
            if isinstance(found := _installed(history, records), str):
                self.unread.append(found)
            else:
                self._add(found)

    def is_gone(self, crd: Crd) -> bool:
        if (owner := owning_release(crd.manifest)) is None or owner in self._existing:
            return False
        return bool({"", owner.namespace} & self._listed)

    def _add(self, found: InstalledRelease) -> None:
        record = found.record
        self.installed.append(found)
        # Flux may store a record outside the release's namespace.
        self._existing.add(record.name)
        current, last = (
            {ObjectName.of(d.manifest).name: d for d in documents if is_crd(d.manifest)}
            for documents in (found.documents, found.last_documents)
        )
        for name in current | last:
            kept = name not in last or not uninstall_deletes(last[name])
            self.templated[name].append(Templated(record.name, kept, record.stored_in))

    def _everywhere(self, crds: Iterable[Crd]) -> list[list[Revision]]:
        histories = self._histories("")
        if "" in self._listed:
            return histories
        homes = {owner.namespace for crd in crds if (owner := owning_release(crd.manifest))} - {""}
        return [history for home in sorted(homes) for history in self._histories(home)]

    def _histories(self, namespace: str) -> list[list[Revision]]:
        try:
            histories = self._store.histories(namespace)
        except UnreachableError:
            raise
        except CrdsafeError as error:
            self.unread.append(f"Helm's releases in {namespace or 'all namespaces'}: {error.problem}")
            return []
        self._listed.add(namespace)
        return [history for _, history in sorted(histories.items()) if in_effect(history)]


def _installed(
    history: list[Revision], read: Mapping[Revision, Release | ClusterError]
) -> InstalledRelease | str:
    records = []
    for record in (read[revision] for revision in in_use(history)):
        if isinstance(record, ClusterError):
            return record.problem
        records.append(record)
    try:
        manifests = [manifests_of(record) for record in records]
    except CrdsafeError as error:
        return error.problem
    return InstalledRelease(tuple(history), records[0], manifests[0], manifests[-1])


@frozen
class Templated:
    """A CRD's place in the manifest of a release, which is what makes Helm delete it."""

    release: ObjectName
    # Whether the manifest's own copy says to keep it.
    kept: bool
    # The namespace of the release's records, if that is known.
    stored_in: str = ""

    @property
    def stored_as(self) -> ObjectName:
        return ObjectName(self.stored_in or self.release.namespace, self.release.name)


UNINSTALL_DELETES = rule(
    "uninstall-deletes",
    Severity.WARN,
    "A plain helm uninstall would delete a CRD",
    """Uninstall reads helm.sh/resource-policy from the release's manifest and ignores the live CRD.
    `protect --release` marks that manifest, until the next upgrade renders it anew. For a lasting mark, have
    the chart carry the annotation: `protect -f` can add it.""",
)


def uninstall_harm(place: Templated) -> str:
    return f"a plain helm uninstall of {place.release} deletes it, with its objects"


def safe_uninstall(place: Templated, suggest: Suggest) -> str:
    release = place.stored_as
    return suggest("helm", "crdsafe", "uninstall", release.name, "-n", release.namespace, "--keep-crds")


def protect_command(place: Templated, suggest: Suggest) -> str:
    return suggest("crdsafe", "protect", "--release", place.stored_as.name, "-n", place.stored_as.namespace)
