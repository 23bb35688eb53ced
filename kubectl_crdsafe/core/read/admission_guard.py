"""Whether the guard is on."""

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.admission_guard import (
    BINDINGS,
    GUARD_NAME,
    POLICIES,
    AdmissionGuard,
    GuardMode,
    guard_of,
)


def read_guard(cluster: Cluster) -> AdmissionGuard:
    """It is off on a server that has no such policies."""
    try:
        return guard_of(cluster.get(POLICIES, GUARD_NAME), cluster.get(BINDINGS, GUARD_NAME))
    except ApiError as error:
        if error.status != 403:
            raise
        return AdmissionGuard(GuardMode.UNKNOWN)
