"""What Helm's release records say about CRDs: who exists, and who uses which version."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.gather.render import chart_of, documents_of
from kubectl_crdsafe.model.assessment import Comparison
from kubectl_crdsafe.model.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.model.evidence import VersionUsers
from kubectl_crdsafe.model.objects import ObjectName, group_version_of
from kubectl_crdsafe.model.release import Release, Revision
from kubectl_crdsafe.model.source import ReleaseTarget, instances


def release_target(name: ObjectName, current: Release | None, rendered: Release | None) -> ReleaseTarget:
    """`current` is the revision that Helm starts from, and `rendered` the one that it would make."""
    return ReleaseTarget(
        name,
        chart_of(current) if current else None,
        documents_of(current.manifest, f"release {name}") if current else (),
        rendered=rendered is not None,
        server_side=rendered is not None and rendered.server_side,
    )


def possibly_existing(cluster: Cluster, releases: Iterable[ObjectName]) -> frozenset[ObjectName]:
    """A release whose records cannot be read is not taken for gone."""

    def may_exist(release: ObjectName) -> bool:
        try:
            return in_effect(ReleaseStore(cluster).history(release)) is not None
        except ClusterError:
            return True

    return frozenset(filter(may_exist, set(releases)))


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

    def uses(revision: Revision) -> set[tuple[str, str]] | str:
        try:
            manifest = store.read(revision.release, revision.number).manifest
            if not any(comparison.desired.group in manifest for comparison in retiring):
                return set()
            documents = documents_of(manifest, f"release {revision.release}")
        except CrdsafeError as error:
            return error.problem
        found = ((c, d) for c in retiring for d in instances(documents, c.desired))
        return {(comparison.name, group_version_of(document.manifest)[1]) for comparison, document in found}

    revisions = [
        found for name, history in sorted(histories.items()) if name != own and (found := in_effect(history))
    ]
    releases, unreadable = defaultdict(list), []
    for revision, used in zip(revisions, concurrently(uses, revisions), strict=True):
        if isinstance(used, str):
            unreadable.append(used)
        else:
            for key in used:
                releases[key].append(revision.release)
    return VersionUsers(dict(releases), tuple(unreadable))
