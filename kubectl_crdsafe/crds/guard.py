"""Gets the CRDs that a plan leaves to Helm or the garbage collector to delete past the guard.

The guard is an opt-in admission policy. It lets a CRD go only if an annotation on it holds its own uid.
"""

from collections.abc import Collection, Iterator, Mapping

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.live import readable_crds
from kubectl_crdsafe.errors import tolerating
from kubectl_crdsafe.kube.admission_guard import (
    BINDINGS,
    DELETION_ALLOWED,
    GUARD_NAME,
    POLICIES,
    AdmissionGuard,
    GuardMode,
    guard_of,
    is_released,
)
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import BOTH_SHAPES


def read_guard(cluster: Cluster) -> AdmissionGuard:
    """It is off on a server that has no such policies."""
    with tolerating(403):
        return guard_of(cluster.get(POLICIES, GUARD_NAME), cluster.get(BINDINGS, GUARD_NAME))
    return AdmissionGuard(GuardMode.UNKNOWN)


def passing_the_guard(cluster: Cluster, names: Collection[str]) -> tuple[AnnotateCrd, ...]:
    if not names:
        return ()
    guard = read_guard(cluster)
    return tuple(releasing(crd) for crd in readable_crds(cluster, names) if guard.refuses(crd.manifest))


def revoked_releases(saved: Mapping[str, Crd], lives: Mapping[str, Crd]) -> Iterator[AnnotateCrd]:
    """A restore leaves other annotations that came later, but it undoes `guard allow` and our marks."""
    for name, live in lives.items():
        if is_released(live.manifest) and DELETION_ALLOWED not in saved[name].annotations:
            yield AnnotateCrd(live, {DELETION_ALLOWED: None}, "have the guard refuse the deletion of")
        if BOTH_SHAPES in live.annotations and BOTH_SHAPES not in saved[name].annotations:
            yield AnnotateCrd(live, {BOTH_SHAPES: None}, "call off the rewrite of")


def releasing(crd: Crd) -> AnnotateCrd:
    return AnnotateCrd(crd, {DELETION_ALLOWED: crd.metadata["uid"]}, "have the guard allow the deletion of")
