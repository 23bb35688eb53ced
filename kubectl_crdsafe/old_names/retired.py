"""Public functions whose job has gone. Each gives the answer that it always gave."""

from collections.abc import Iterator

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.kube.objects import Json, Resource


def every_object(cluster: Cluster, resource: Resource) -> Iterator[Json]:
    return cluster.list(resource)
