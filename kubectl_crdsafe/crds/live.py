"""The live CRDs that a user names, one by one or through a release.
Who holds names in an API group, where a new name could conflict with them.
"""

import difflib
from collections.abc import Collection, Iterable

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.concurrency import concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Json, Resource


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


def may_have_objects(cluster: Cluster, crd: Crd) -> bool:
    if crd.readable_version is None:
        return True
    try:
        return next(cluster.list(crd.resource(crd.readable_version), metadata_only=True), None) is not None
    except ClusterError:
        return True


def name_holders(cluster: Cluster, groups: Collection[str]) -> tuple[Resource | Crd, ...]:
    if not groups:
        return ()
    try:
        names = (item["metadata"]["name"] for item in cluster.list(CRDS, metadata_only=True))
        crds = concurrently(cluster.crd, [name for name in names if name.partition(".")[2] in groups])
    except ApiError as error:
        if error.status != 403:
            raise
        # Anyone may read this, but it shows neither list kinds nor CRDs that serve no version.
        return discover(cluster).resources
    return tuple(filter(None, crds))
