"""The live CRDs that a user names, one by one or through a release."""

import difflib
from collections.abc import Iterable

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.crds.read.render import crds_folder_of, documents_of, hooks_of
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.kube.crd import Crd, crd_names
from kubectl_crdsafe.kube.markers import MANAGED_BY
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName
from kubectl_crdsafe.kube.release import Release, owning_release


def named_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    wanted = list(dict.fromkeys(names))
    found = concurrently(lambda name: cluster.crd(name) if name else None, wanted)
    if None in found:
        name = wanted[found.index(None)]
        known = list(crd_metadata(cluster))
        close = [n for n in known if name and n.startswith(name.lower())] or difflib.get_close_matches(
            name, known
        )
        hint = f"Did you mean {close[0]}?" if close else "List them with: kubectl get crd"
        raise InputError(f"there is no CRD named {name!r} in {cluster.target.name}", hint)
    return list(filter(None, found))


def release_crds(cluster: Cluster, name: ObjectName) -> list[Crd]:
    """Those in its manifest, hooks and `crds/`, and those marked as its own."""
    release = ReleaseStore(cluster).find(name)
    owner = release.name if release else name
    marked = [crd for crd, item in crd_metadata(cluster).items() if owning_release(item) == owner]
    if release is None and not marked:
        raise InputError(
            f"there is no release {name}", "Name its namespace with -n, or look with: helm list -A"
        )
    return read_crds(cluster, {*crd_names(shipped(release) if release else ()), *marked})


def marked_names(cluster: Cluster, release: ObjectName) -> set[str]:
    """The CRDs that Helm would take for the release's own, as far as this account can see."""
    labelled = visible_crd_metadata(cluster, f"{MANAGED_BY}=Helm")
    return {name for name, item in labelled.items() if owning_release(item) == release}


def crd_metadata(cluster: Cluster, labels: str = "") -> dict[str, Json]:
    return {item["metadata"]["name"]: item for item in cluster.list(CRDS, labels=labels, metadata_only=True)}


def visible_crd_metadata(cluster: Cluster, labels: str = "") -> dict[str, Json]:
    """Empty for an account that has only Helm's rights in one namespace."""
    try:
        return crd_metadata(cluster, labels)
    except ApiError as error:
        if error.status != 403:
            raise
        return {}


def read_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    """Those that exist."""
    return list(filter(None, concurrently(cluster.crd, sorted(set(names) - {""}))))


def readable_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    """Those that exist, are not being deleted, and that this account may read."""

    def read(name: str) -> Crd | None:
        try:
            return cluster.crd(name)
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    return [crd for crd in concurrently(read, sorted(set(names) - {""})) if crd and not crd.terminating]


def shipped(release: Release) -> tuple[Document, ...]:
    """Its manifest, its hooks and its chart's `crds/`."""
    return (
        *documents_of(release.manifest, f"release {release.name}"),
        *hooks_of(release),
        *crds_folder_of(release),
    )


def may_have_objects(cluster: Cluster, crd: Crd) -> bool:
    if crd.readable_version is None:
        return True
    try:
        return next(cluster.list(crd.resource(crd.readable_version), metadata_only=True), None) is not None
    except ClusterError:
        return True
