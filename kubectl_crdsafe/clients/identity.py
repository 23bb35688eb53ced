"""What tells one cluster from another."""

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.kube.backup import ClusterIdentity


def identity_of(cluster: Cluster) -> ClusterIdentity:
    return ClusterIdentity(cluster.uid, cluster.target.server, cluster.target.name)
