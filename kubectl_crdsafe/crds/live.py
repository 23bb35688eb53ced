"""Reads the cluster's CRDs, also for an account that may see only some of them, or none."""

import difflib
from collections.abc import Collection, Iterable

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.errors import ClusterError, InputError, tolerating
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Json, Resource


def named_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    wanted = list(names)
    found = cluster.crds(wanted)
    if (name := next((name for name in wanted if name not in found), None)) is not None:
        known = list(crd_metadata(cluster))
        completions = [other for other in known if name and other.startswith(name.lower())]
        close = completions or difflib.get_close_matches(name, known)
        hint = f"Did you mean {close[0]}?" if close else "List them with: kubectl get crd"
        raise InputError(f"there is no CRD named {name!r} in {cluster.target.name}", hint)
    return list(found.values())


def crd_metadata(cluster: Cluster, labels: str = "") -> dict[str, Json]:
    return {item["metadata"]["name"]: item for item in cluster.list(CRDS, labels=labels, metadata_only=True)}


def visible_crd_metadata(cluster: Cluster, labels: str = "") -> dict[str, Json]:
    """Empty for an account that has only Helm's rights in one namespace."""
    with tolerating(403):
        return crd_metadata(cluster, labels)
    return {}


def readable_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    """Those that exist, are not being deleted, and that this account may read."""
    return [crd for crd in cluster.crds(sorted(names), if_allowed=True).values() if not crd.terminating]


def may_have_objects(cluster: Cluster, crd: Crd) -> bool:
    if crd.readable_version is None:
        return True
    try:
        return next(cluster.list(crd.resource(crd.readable_version), metadata_only=True), None) is not None
    except ClusterError:
        return True


def name_holders(cluster: Cluster, groups: Collection[str]) -> tuple[Resource | Crd, ...]:
    """Who holds names in these API groups, where a new name could conflict with them."""
    if not groups:
        return ()
    with tolerating(403):
        return tuple(cluster.crds(n for n in crd_metadata(cluster) if n.partition(".")[2] in groups).values())
    # Anyone may read this, but it shows neither list kinds nor CRDs that serve no version.
    return discover(cluster).resources
