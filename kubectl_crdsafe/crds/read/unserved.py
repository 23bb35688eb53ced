"""Finds what Helm could not look up in a stored manifest, by asking the cluster what it serves."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.crds.model.unserved import UnservedKind
from kubectl_crdsafe.crds.read.live_crds import readable_crds, visible_crd_metadata
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.objects import Document, ObjectName, Resource


class ServedKinds:
    """One look at discovery, for any number of releases."""

    def __init__(self, cluster: Cluster, retiring: Collection[str] = ()) -> None:
        """The apiVersions in `retiring` count as unserved for each kind that has another."""
        self._cluster, self._retiring = cluster, retiring

    def unserved(self, documents: Iterable[Document]) -> list[UnservedKind]:
        named = defaultdict(list)
        for manifest in (document.manifest for document in documents):
            if manifest.get("apiVersion") and manifest.get("kind"):
                named[str(manifest["apiVersion"]), str(manifest["kind"])].append(ObjectName.of(manifest))
        found = (self._examine(*key, tuple(objects)) for key, objects in sorted(named.items()))
        return list(filter(None, found))

    def _examine(self, api_version: str, kind: str, objects: tuple[ObjectName, ...]) -> UnservedKind | None:
        group, namesakes = api_version.rpartition("/")[0], self._by_kind.get(kind, [])
        is_served = any(resource.api_version == api_version for resource in namesakes)
        staying = [resource for resource in namesakes if resource.api_version not in self._retiring]
        served_as = next((resource for resource in staying if resource.group == group), None)
        if is_served and not (api_version in self._retiring and served_as):
            return None
        # A server that does not answer says nothing about its kinds.
        if any(stale.rpartition("/")[0] == group for stale in self._discovery.stale):
            return None
        if is_built_in(group):
            # Kubernetes has moved kinds between its own groups, objects and all, as it did Ingress.
            elsewhere = (resource for resource in staying if is_built_in(resource.group))
            return UnservedKind(api_version, kind, objects, served_as or next(elsewhere, None), None)
        crd = self._crd(group, kind)
        # Discovery lags a moment behind a new CRD.
        if crd and not is_served and api_version.rpartition("/")[2] in crd.served_versions:
            return None
        return UnservedKind(api_version, kind, objects, served_as, crd)

    def _crd(self, group: str, kind: str) -> Crd | None:
        served = [
            resource.qualified_name for resource in self._by_kind.get(kind, []) if resource.group == group
        ]
        names = served or (name for name in self._crd_names if name.partition(".")[2] == group)
        return next((crd for crd in readable_crds(self._cluster, names) if crd.kind == kind), None)

    @cached_property
    def _discovery(self) -> Discovery:
        return discover(self._cluster)

    @cached_property
    def _by_kind(self) -> dict[str, list[Resource]]:
        by_kind = defaultdict(list)
        for resource in self._discovery.resources:
            by_kind[resource.kind].append(resource)
        return by_kind

    @cached_property
    def _crd_names(self) -> list[str]:
        return list(visible_crd_metadata(self._cluster))
