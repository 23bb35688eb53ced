"""What is wrong with a namespace itself: it was forced away, or a third party holds it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.model.stuck import MissingNamespace, SpecFinalizer
from kubectl_crdsafe.kube.finalizers import NAMESPACE_CLEANUP
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, dig


def contents_of(scan: Scan, namespace: str) -> list[LiveObject]:
    scan.everything(namespace)
    return [found for found in scan.objects.values() if found.name.namespace == namespace]


def missing_namespaces(cluster: Cluster, doomed: Collection[LiveObject]) -> Iterator[MissingNamespace]:
    def is_missing(name: str) -> bool:
        with suppress(ApiError):
            return cluster.get(NAMESPACES, name) is None
        return False

    known = {found.name.name for found in doomed if found.is_namespace}
    names = sorted({found.name.namespace for found in doomed} - known - {""})
    for name, missing in zip(names, concurrently(is_missing, names), strict=True):
        # A fresh look, since the namespace may have finished in the ordinary way a moment ago.
        if missing and (contents := contents_of(scan := Scan(cluster), name)):
            holds = frozenset(found for found in doomed if found.name.namespace == name)
            unlisted = tuple(sorted(kind for kind, _ in scan.failures))
            error = "the server refuses every update in a namespace that does not exist"
            yield MissingNamespace(holds, error, name, tuple(contents), unlisted)


def spec_finalizers(manifests: Mapping[LiveObject, Json]) -> Iterator[SpecFinalizer]:
    for found, manifest in manifests.items():
        names = dig(manifest, "spec", "finalizers") or ()
        for name in sorted(set(names) - {NAMESPACE_CLEANUP}):
            error = "only its own controller removes such an entry"
            yield SpecFinalizer(frozenset([found]), error, found, name, NAMESPACE_CLEANUP not in names)
