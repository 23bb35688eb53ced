"""Who holds names in an API group, where a new name could conflict with them."""

from collections.abc import Collection

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Resource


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
