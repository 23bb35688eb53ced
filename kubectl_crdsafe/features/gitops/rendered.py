"""Renders a deployment as its deployer would, and finds what it replaces and which objects it deletes.

Flux and Terraform keep real Helm releases, so with a cluster, what is replaced is the release's stored
manifest. Otherwise it is the render of the earlier side.
"""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import orjson

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.crds.manifests import crds_in_files
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.argo import FINALIZER
from kubectl_crdsafe.features.gitops.chart_store import ChartStore
from kubectl_crdsafe.features.gitops.deployment import (
    Chart,
    Deployment,
    DeploymentChange,
    Folder,
    Rendered,
)
from kubectl_crdsafe.features.gitops.fields import APPLICATION
from kubectl_crdsafe.features.gitops.folders import Builder, Once, well_formed
from kubectl_crdsafe.features.gitops.values import assign, integer_flags, merged, parse_values
from kubectl_crdsafe.kube.crd import Placement, is_crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, Resource, dig, group_version_of
from kubectl_crdsafe.releases import render
from kubectl_crdsafe.releases.source import ChartRequest, Source

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


class Renderer:
    """`offline` is a Helm with no kubeconfig. With a `cluster`, `connected` is one that is aimed at it."""

    def __init__(self, offline: Helm, cluster: Cluster | None, connected: Helm | None) -> None:
        self.cluster, self.scratch = cluster, offline.scratch
        self._builder = Builder(offline.scratch)
        self._offline, self._connected = offline, connected
        self._charts = ChartStore(offline)
        self._sources: Once[Source] = Once()
        self._discovery: Once[Discovery] = Once()
        self._live: Once[Json | None] = Once()

    def resource_of(self, group: str, kind: str) -> Resource | None:
        return next((r for r in self._served() if (r.group, r.kind) == (group, kind)), None)

    def _served(self) -> Iterable[Resource]:
        cluster = self.cluster
        return self._discovery.get((), lambda: discover(cluster)).resources if cluster else ()

    def live_object(self, group: str, kind: str, name: ObjectName) -> Document | None:
        cluster, resource = self.cluster, self.resource_of(group, kind)
        if not (cluster and resource):
            return None
        found = self._live.get((kind, name), lambda: cluster.get(resource, name.name, name.namespace))
        return Document(found, "the cluster") if found else None

    def rendered(self, change: DeploymentChange) -> Rendered:
        if change.latest.failure:
            raise change.latest.failure
        helm = change.latest.helm
        rendered = self._with_helm_release(change) if self.cluster and helm else self._plain(change)
        old, new = rendered.installed_chart, rendered.source.chart
        if helm and helm.reinstalls_renamed_chart and old and new and old.name != new.name:
            rendered = replace(rendered, teardown=f"its chart changes from {old.name} to {new.name}")
        action = rendered.action
        if action and action.server_side is not None:
            return replace(rendered, server_side=action.server_side)
        return rendered if action else replace(rendered, server_side=not change.latest.client_side)

    def _with_helm_release(self, change: DeploymentChange) -> Rendered:
        helm = (change.before.helm if change.teardown and change.before else None) or change.latest.helm
        assert self.cluster
        assert helm
        current = ReleaseStore(self.cluster).current(ObjectName(helm.stored_in, helm.name.name))
        upgrades = bool(current and not change.teardown)
        source = self.source(change.after, upgrades=upgrades) if change.after else Source(())
        if current is None:
            return Rendered(change, source)
        installed, chart = render.manifests_of(current), render.chart_of(current)
        return Rendered(change, source, installed, chart, (), change.teardown, current.server_side)

    def _plain(self, change: DeploymentChange) -> Rendered:
        before, after = change.before, change.after
        source = self.source(after, upgrades=bool(before and not change.teardown)) if after else Source(())
        old = None
        if before and not self.cluster:
            old = self.source(before)
        elif before:
            # The change may be the very one that mends the old side.
            with suppress(CrdsafeError):
                old = self.source(before)
        if old is None:
            return Rendered(change, source, teardown=change.teardown)
        managed = (crd for crd in old.crds if crd.placement in (Placement.TEMPLATE, Placement.FILE))
        installed = (*(Document(crd.manifest, crd.origin) for crd in managed), *without_hooks(old.objects))
        return Rendered(change, source, installed, old.chart, old.crds, change.teardown)

    def source(self, deployment: Deployment, *, upgrades: bool = False) -> Source:
        if deployment.failure:
            raise deployment.failure
        sources = [self._part(part, deployment, upgrades) for part in deployment.parts]
        return Source(
            tuple(crd for source in sources for crd in source.crds),
            next((source.chart for source in sources if source.chart), None),
            tuple(document for source in sources for document in source.objects),
        )

    def _part(self, part: Chart | Folder | Document, deployment: Deployment, upgrades: bool) -> Source:
        if isinstance(part, Chart):
            upgrades = upgrades and deployment.helm is not None
            key = repr(part), repr(deployment.helm), upgrades
            return self._sources.get(key, lambda: self._chart(part, deployment, upgrades))
        documents = self._builder.build(part) if isinstance(part, Folder) else [well_formed(part)]
        others = tuple(document for document in documents if not is_crd(document.manifest))
        return Source(tuple(crds_in_files(documents)), objects=others)

    def _chart(self, chart: Chart, deployment: Deployment, upgrades: bool) -> Source:
        source = self._by_helm(chart, deployment, upgrades)
        for kustomization in chart.post_renderers:
            source = self._post_rendered(source, kustomization, with_hooks=chart.post_renders_hooks)
        if deployment.helm:
            return source
        # Without Helm's own install, a hook or an entry of crds/ is a manifest like any other.
        crds = (
            crd
            if crd.placement is Placement.CRDS_FOLDER and not chart.inlines_crds
            else replace(crd, placement=Placement.FILE)
            for crd in source.crds
        )
        return replace(source, crds=tuple(crds))

    def _by_helm(self, chart: Chart, deployment: Deployment, upgrades: bool) -> Source:
        name, namespace = chart.release.name, chart.release.namespace or "default"
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot be the name of a Helm release", "Use lower-case letters, digits and dashes."
            )
        path = str(self._charts.on_disk(chart.address, self._defaults(chart)))
        shipped = (self._shipped(chart, file) for file in chart.value_files)
        values: Json = {}
        for layer in (*shipped, chart.values):
            values = merged(values, deepcopy(layer))
        for key, text, as_string in chart.settings:
            assign(values, key, text, as_string=as_string)
        with tempfile.NamedTemporaryFile(dir=self._offline.scratch, suffix=".json", delete=False) as file:
            file.write(orjson.dumps(values))
        flags = (f"--values={file.name}", *integer_flags(values), *chart.flags)
        if (helm := deployment.helm) and self.cluster and self._connected:
            command = ["upgrade", name, f"--namespace={helm.stored_in}", *helm.upgrade_flags]
            if not upgrades:
                # Helm's dry run of an install refuses a name that is in use, as it is before a reinstall.
                command = ["upgrade", "--install", name, f"--namespace={namespace}", "--reset-values"]
            return render.render_release(
                self._connected, ChartRequest(path, (), flags), command, self.cluster
            )[0]
        release = [f"--name-template={name}", f"--namespace={namespace}"]
        release += ["--is-upgrade"] if upgrades else []
        request = ChartRequest(path, (), (*release, *self._capabilities(chart), *flags))
        return render.render_template(self._offline, request, None)

    def _defaults(self, chart: Chart) -> Json | None:
        defaults: Json = {}
        for file in chart.default_files:
            defaults = merged(defaults, self._shipped(chart, file))
        return defaults if chart.default_files else None

    def _shipped(self, chart: Chart, layer: Json | str) -> Json:
        if not isinstance(layer, str):
            return layer
        data = self._charts.file_in(chart.address, layer)
        if data is None and not chart.ignores_missing_files:
            raise InputError(f"the chart {chart.address.reference} has no file {layer}", "Check the path.")
        return parse_values(data or b"", layer)

    def _capabilities(self, chart: Chart) -> list[str]:
        if not self.cluster:
            return []
        flags = [f"--kube-version={self.cluster.git_version}"]
        if not any(flag.startswith("--api-versions") for flag in chart.flags):
            resources = self._served()
            flags += sorted({f"-a{r.api_version}{kind}" for r in resources for kind in ("", f"/{r.kind}")})
        return flags

    def _post_rendered(self, source: Source, kustomization: Json, *, with_hooks: bool) -> Source:
        """Helm never shows `crds/` to a post-renderer."""
        in_folder = tuple(crd for crd in source.crds if crd.placement is Placement.CRDS_FOLDER)
        documents = [Document(crd.manifest, crd.origin) for crd in source.crds if crd not in in_folder]
        documents += source.objects
        hooks = [] if with_hooks else [d for d in documents if HELM_HOOK in d.helm_annotations]
        shown = documents if with_hooks else without_hooks(tuple(documents))
        built = self._builder.patched(shown, kustomization) if shown else []
        patched = render.source_of((*built, *hooks), source.chart)
        return replace(patched, crds=(*in_folder, *patched.crds))


def without_hooks(documents: tuple[Document, ...]) -> tuple[Document, ...]:
    return tuple(document for document in documents if HELM_HOOK not in document.helm_annotations)


def custom_resources(documents: tuple[Document, ...], deployment: Deployment) -> tuple[Document, ...]:
    """Each with its namespace, so that those of several releases can be told apart. No encrypted one."""

    def placed(document: Document) -> Document:
        metadata = document.manifest.get("metadata") or {}
        namespace = {"namespace": deployment.namespace} if deployment.namespace else {}
        return replace(document, manifest=document.manifest | {"metadata": namespace | metadata})

    custom = (d for d in documents if not is_built_in(group_version_of(d.manifest)[0]))
    return tuple(placed(d) for d in custom if "sops" not in d.manifest and ObjectName.of(d.manifest).name)


def objects_after(rendered: Rendered) -> tuple[Document, ...]:
    return custom_resources(rendered.source.objects, rendered.deployment)


def objects_before(rendered: Rendered) -> tuple[Document, ...]:
    """Those that the change rewrites or deletes."""
    deployment, after = rendered.deployment, objects_after(rendered)
    if rendered.installed is None:
        # What the old manifests set is unknown, so no field counts as dropped.
        bare = ({key: d.manifest.get(key) for key in ("apiVersion", "kind", "metadata")} for d in after)
        return () if deployment.helm else tuple(Document(manifest, "") for manifest in bare)
    staying = {_identity(d) for d in (*after, *custom_resources(deleted_objects(rendered), deployment))}
    return tuple(d for d in custom_resources(rendered.installed, deployment) if _identity(d) in staying)


def deleted_objects(rendered: Rendered) -> tuple[Document, ...]:
    if not rendered.deletes:
        return ()
    staying = set() if rendered.teardown else set(map(_identity, rendered.source.objects))
    installed = (d for d in rendered.installed or () if not is_crd(d.manifest))
    return tuple(d for d in installed if _identity(d) not in staying and rendered.goes(d, d.manifest))


def _identity(document: Document) -> object:
    manifest = document.manifest
    return group_version_of(manifest)[0], str(manifest.get("kind")), ObjectName.of(manifest)


def leaves_all_behind(manifest: Json) -> bool:
    """Whether it is an Application whose deletion touches nothing that it deployed."""
    finalizers = dig(manifest, "metadata", "finalizers")
    return manifest.get("kind") == APPLICATION and FINALIZER not in str(finalizers)


def namespaces(documents: Iterable[Document]) -> set[str]:
    return {ObjectName.of(d.manifest).name for d in documents if d.manifest.get("kind") == "Namespace"}
