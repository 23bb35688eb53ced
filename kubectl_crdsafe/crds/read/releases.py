"""What Helm's release records say about CRDs: who exists, and who uses which version."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect, in_use
from kubectl_crdsafe.crds.model.assessment import Comparison
from kubectl_crdsafe.crds.model.evidence import VersionUsers
from kubectl_crdsafe.crds.model.source import ReleaseTarget
from kubectl_crdsafe.crds.read.live_crds import shipped
from kubectl_crdsafe.crds.read.render import chart_of, documents_of
from kubectl_crdsafe.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.kube.crd import Crd, crd_names, instances
from kubectl_crdsafe.kube.objects import ObjectName, group_version_of
from kubectl_crdsafe.kube.release import Release, owning_release


def release_target(name: ObjectName, current: Release | None, rendered: Release | None) -> ReleaseTarget:
    """`current` is the revision that Helm starts from, and `rendered` the one that it would make."""
    return ReleaseTarget(
        current.name if current else name,
        chart_of(current) if current else None,
        documents_of(current.manifest, f"release {name}") if current else (),
        rendered=rendered is not None,
        server_side=rendered is not None and rendered.server_side,
        stored_in=current.stored_in if current else "",
        record=current,
    )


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
    return frozenset(
        crd.name for crd, owner in marked if (held := held_by(owner)) is not None and crd.name not in held
    )


def version_users(
    cluster: Cluster, comparisons: Sequence[Comparison], own: ObjectName | None
) -> VersionUsers:
    retiring = [comparison for comparison in comparisons if comparison.retiring]
    if not retiring:
        return VersionUsers()
    store = ReleaseStore(cluster)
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
            documents = documents_of(record.manifest, f"release {record.stored_as}")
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
    return VersionUsers(dict(releases), tuple(unreadable))
