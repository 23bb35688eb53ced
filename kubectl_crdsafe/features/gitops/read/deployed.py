"""The CRDs that are there before a change: the cluster's, or without one, those of the earlier checkout."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.crds.read.live_crds import visible_crd_metadata
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.features.gitops.model.deployment import Deployment
from kubectl_crdsafe.features.gitops.model.render import Rendered
from kubectl_crdsafe.features.gitops.read.once import Once
from kubectl_crdsafe.features.gitops.read.renders import Renderer
from kubectl_crdsafe.features.gitops.rules.marks import is_tracked_by
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, labels_of


class DeployedCrds:
    def __init__(self, renderer: Renderer, rendered: Sequence[Rendered], unchanged: Iterable[Crd]) -> None:
        self.cluster: Cluster | None = renderer.cluster
        self._renderer = renderer
        self._earlier = {
            crd.name: crd for crd in (*unchanged, *(c for r in rendered for c in r.earlier_crds))
        }
        self._crds: Once[Crd | None] = Once()
        self._listing: Once[dict[str, Json]] = Once()

    def named(self, names: Iterable[str]) -> dict[str, Crd]:
        return {crd.name: crd for crd in concurrently(self._crd, sorted(set(names))) if crd}

    def of_kind(self, group: str, kind: str) -> Crd | None:
        if not self.cluster:
            return next(
                (crd for crd in self._earlier.values() if (crd.group, crd.kind) == (group, kind)), None
            )
        served = self._renderer.discovery(self.cluster).resources
        return next((self._crd(r.qualified_name) for r in served if (r.group, r.kind) == (group, kind)), None)

    def tracked_by(self, deployment: Deployment) -> set[str]:
        return {name for name, item in self._metadata().items() if is_tracked_by(item, deployment)}

    def count(self, crd: Crd) -> int | None:
        if self.cluster and crd.readable_version:
            with suppress(ClusterError):
                return self.cluster.count(crd.resource(crd.readable_version))[0]
        return None

    @property
    def flux_overwrites(self) -> bool:
        """Under server-side apply, Flux 2.8 and early 2.9 overwrite a CRD that they are only to create."""
        marks = labels_of(self._metadata().get("helmreleases.helm.toolkit.fluxcd.io", {}))
        return bool(re.match(r"v?2\.[89]\.", marks.get("app.kubernetes.io/version", "")))

    def _crd(self, name: str) -> Crd | None:
        cluster = self.cluster
        return self._crds.get(name, lambda: cluster.crd(name)) if cluster else self._earlier.get(name)

    def _metadata(self) -> dict[str, Json]:
        if cluster := self.cluster:
            return self._listing.get((), lambda: visible_crd_metadata(cluster))
        return {name: crd.manifest for name, crd in self._earlier.items()}
