"""What is deployed apart from the change: the cluster's CRDs, or without one, those that the checkout holds.

The folders that do not change are built only where their text shows a need.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from threading import Lock

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.crds.live import visible_crd_metadata
from kubectl_crdsafe.crds.manifests import crds_in_files
from kubectl_crdsafe.errors import ClusterError, InputError, tolerating
from kubectl_crdsafe.features.gitops.deployment import Deployment, DeploymentChange
from kubectl_crdsafe.features.gitops.folders import MANIFEST_SUFFIXES, own_manifests
from kubectl_crdsafe.features.gitops.loose import chart_above
from kubectl_crdsafe.features.gitops.marks import FluxVersion, is_tracked_by
from kubectl_crdsafe.features.gitops.once import Once
from kubectl_crdsafe.features.gitops.prerendered import Renders
from kubectl_crdsafe.features.gitops.rendered import Rendered, Renderer, custom_resources
from kubectl_crdsafe.features.gitops.tree import Tree
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.objects import NAMESPACES, Document, Json, labels_of
from kubectl_crdsafe.releases.source import Source

_FLUX_CRD = "helmreleases.helm.toolkit.fluxcd.io"
# An object inside a release's values.
_IN_VALUES = re.compile(rb"(?s)\b(values|valuesObject):.*?\n +(- +)?apiVersion:")


class Deployed:
    def __init__(
        self,
        renderer: Renderer,
        rendered: Sequence[Rendered],
        rest: Tree | Renders | None,
        changes: Sequence[DeploymentChange],
    ) -> None:
        self.cluster = renderer.cluster
        self._renderer, self._rest = renderer, rest
        self._changing = {change.latest.identity for change in changes}
        read = [change.after for change in changes if change.after]
        self._rendered_files = {
            file for d in read for file in (*d.inputs, *(c.file for c in d.cited[:1])) if d.charts
        }
        self._earlier = {crd.name: crd for each in rendered if each.earlier for crd in each.earlier.crds}
        self._crds: Once[Crd | None] = Once()
        self._groups: Once[dict[str, Crd]] = Once()
        self._listing: Once[dict[str, Json]] = Once()
        self._namespaces: Once[list[Json]] = Once()
        self._lock = Lock()

    def named(self, names: Iterable[str], rendered: Rendered) -> dict[str, Crd]:
        """Several clusters' folders may each have a copy, so with no cluster the release's own goes first."""
        own = (
            {crd.name: crd for crd in rendered.earlier.crds} if rendered.earlier and not self.cluster else {}
        )
        found = concurrently(lambda name: own.get(name) or self._crd(name), sorted(set(names)))
        return {crd.name: crd for crd in found if crd}

    def of_kind(self, group: str, kind: str) -> Crd | None:
        if not self.cluster:
            return next((crd for crd in self._in_checkout(group).values() if crd.kind == kind), None)
        resource = self._renderer.resource_of(group, kind)
        return self._crd(resource.qualified_name) if resource else None

    def tracked_by(self, deployment: Deployment) -> set[str]:
        return {name for name, item in self._metadata().items() if is_tracked_by(item, deployment)}

    def namespaces_tracked_by(self, deployment: Deployment) -> list[Document]:
        def fetch() -> list[Json]:
            found: list[Json] = []
            with tolerating(403):
                found += self.cluster.list(NAMESPACES, metadata_only=True) if self.cluster else ()
            return found

        listed = self._namespaces.get(None, fetch)
        kind = {"apiVersion": NAMESPACES.api_version, "kind": NAMESPACES.kind}
        return [Document(item | kind, "") for item in listed if is_tracked_by(item, deployment)]

    def count(self, crd: Crd) -> int | None:
        if self.cluster and crd.readable_version:
            with suppress(ClusterError):
                return self.cluster.count(crd.resource(crd.readable_version))[0]
        return None

    def flux_version(self, deployment: Deployment) -> FluxVersion:
        """Empty if unknown. The Flux that deploys to another cluster does not run in that one."""
        if self.cluster and not deployment.destination:
            manifest = self._metadata().get(_FLUX_CRD, {})
        else:
            found = self._in_checkout(_FLUX_CRD.partition(".")[2]).get(_FLUX_CRD)
            manifest = found.manifest if found else {}
        version = re.match(r"v?(2)\.(\d+)\.(\d+)", labels_of(manifest).get("app.kubernetes.io/version", ""))
        return tuple(map(int, version.groups())) if version else ()

    def resting_objects(self, crd: Crd) -> list[Document]:
        """Those in the folders that do not change."""
        sources = self._resting(f"{crd.group}/", crd.kind)
        held = (custom_resources(source.objects, deployment) for deployment, source in sources)
        return [document for documents in held for document in instances(documents, crd)]

    def templates_of(self, crd: Crd) -> list[str]:
        """The files of untouched charts and releases that may give more objects, and are not rendered."""
        if not isinstance(self._rest, Tree):
            return []
        checkout, kind = self._rest.checkout, re.compile(rb"kind\W+%s\b" % re.escape(crd.kind).encode())
        due = (file for file in checkout.files if file.endswith((*MANIFEST_SUFFIXES, ".tpl")))
        texts = ((file, checkout.text(file)) for file in due if file not in self._rendered_files)
        named = (
            (file, text) for file, text in texts if f"{crd.group}/".encode() in text and kind.search(text)
        )
        return [file for file, text in named if chart_above(checkout, file) or _IN_VALUES.search(text)]

    def resting_in(self, namespace: str) -> list[Document]:
        sources = self._resting(namespace)
        return [d for deployment, source in sources for d in custom_resources(source.objects, deployment)]

    def _crd(self, name: str) -> Crd | None:
        if cluster := self.cluster:
            return self._crds.get(name, lambda: cluster.crd(name))
        return self._in_checkout(name.partition(".")[2]).get(name)

    def _in_checkout(self, group: str) -> dict[str, Crd]:
        def found() -> dict[str, Crd]:
            resting = (crd for _, source in self._resting("openAPIV3Schema", group) for crd in source.crds)
            return {crd.name: crd for crd in (*resting, *self._earlier.values()) if crd.group == group}

        return self._groups.get(group, found)

    def _metadata(self) -> dict[str, Json]:
        if cluster := self.cluster:
            return self._listing.get((), lambda: visible_crd_metadata(cluster))
        return {name: crd.manifest for name, crd in self._earlier.items()}

    def _resting(self, *words: str) -> list[tuple[Deployment, Source]]:
        def has_words(text: bytes) -> bool:
            return all(word.encode() in text for word in words)

        with self._lock:
            holders = self._rest.holding(has_words) if self._rest else []
        return [(each, self._objects_of(each)) for each in holders if each.identity not in self._changing]

    def _objects_of(self, deployment: Deployment) -> Source:
        """Nothing is fetched for what the change does not touch. Its own files are then read as they are."""
        if not (deployment.charts or any(folder.brought_in for folder in deployment.folders)):
            with suppress(InputError):
                return self._renderer.source(deployment)
        documents = own_manifests(deployment)
        with suppress(InputError):
            return Source(tuple(crds_in_files(documents)), objects=tuple(documents))
        return Source((), objects=tuple(documents))
