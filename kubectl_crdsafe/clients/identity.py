"""What tells one cluster from another."""

import re

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.model.backup import ClusterIdentity
from kubectl_crdsafe.model.errors import ApiError
from kubectl_crdsafe.model.objects import NAMESPACES, dig


def identity_of(cluster: Cluster) -> ClusterIdentity:
    try:
        uid = dig(cluster.get(NAMESPACES, "kube-system"), "metadata", "uid")
    except ApiError as error:
        if error.status != 403:
            raise
        uid = None
    without_password = re.sub(r"//[^/]*@", "//", cluster.target.server)
    return ClusterIdentity(uid or "", without_password, cluster.target.name)
