"""Renders a deployment as its deployer would, and finds what it replaces and which objects it deletes.

Flux and Terraform keep real Helm releases, so with a cluster, what is replaced is the release's stored
manifest. Otherwise it is the render of the earlier side. A chart is given no cluster unless it is trusted.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.kubeconfig import without_password
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.crds.manifests import crds_in_files
from kubectl_crdsafe.crds.rules.provenance import ChartVersion
from kubectl_crdsafe.errors import CrdsafeError, InputError, UnreachableError
from kubectl_crdsafe.features.gitops import marks, unknown
from kubectl_crdsafe.features.gitops.chart_store import ChartStore
from kubectl_crdsafe.features.gitops.charts import NEEDS_VALUES, ChartRenderer, Output, without_hooks
from kubectl_crdsafe.features.gitops.declarations import declares, object_key
from kubectl_crdsafe.features.gitops.deployment import (
    CLUSTER,
    USE_RENDERED,
    Chart,
    Deployer,
    Deployment,
    DeploymentChange,
    Folder,
    Gap,
    HelmAction,
    Matters,
)
from kubectl_crdsafe.features.gitops.edits import is_weightless
from kubectl_crdsafe.features.gitops.folders import Builder, manifests_in, well_formed
from kubectl_crdsafe.features.gitops.once import Once
from kubectl_crdsafe.features.gitops.variables import substituted, undefined_in
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, owning_release
from kubectl_crdsafe.releases import render
from kubectl_crdsafe.releases.deletions import failure_deletes, helm_deletes
from kubectl_crdsafe.words import some_of

_MARK = re.compile(r"fluxcd\.|argoproj\.io/|helm\.sh/(hook|resource-policy)")


@frozen
class Rendered:
    change: DeploymentChange
    source: Output
    # What is deployed now: a Helm release's stored manifest, or else the earlier render. None if unknown.
    installed: tuple[Document, ...] | None = None
    installed_chart: ChartVersion | None = None
    # The earlier side's render, where it was needed and could be made.
    earlier: Output | None = None
    # Why all that is installed gets deleted first, if it does.
    teardown: str = ""
    server_side: bool = False

    @property
    def deployment(self) -> Deployment:
        return self.change.latest

    @property
    def deleter(self) -> Deployment:
        """The side whose settings decide what is deleted."""
        return (self.change.before if self.teardown else None) or self.deployment

    @property
    def installs(self) -> bool:
        return self.installed is None or bool(self.teardown)

    @property
    def deletes(self) -> bool:
        """Whether what leaves the deployment in this change is deleted, unless it is marked to be spared."""
        return bool(self.teardown or (self.deployment.prunes and self.change.after))

    def goes(self, stored: Document, live: Json, flux: marks.FluxVersion = ()) -> bool:
        """Whether an object that leaves is deleted, by its last manifest and its marks in the cluster."""
        if self.deleter.helm:
            return helm_deletes(stored, live, uninstalls=bool(self.teardown))
        is_spared = marks.is_spared(live, self.deleter, on_removal=bool(self.teardown), flux=flux)
        return not (is_spared or marks.is_anothers(live, self.deleter))

    def goes_on_failure(self, written: Document, live: Json) -> bool:
        """The same for an object that the deployer's remediation takes out of the release."""
        if not ((action := self.action) and action.remediation):
            return False
        forced = action.force and not self.server_side
        return failure_deletes(written, live, uninstalls=action.remediation == "uninstall", forced=forced)

    @property
    def action(self) -> HelmAction | None:
        helm = self.deployment.helm
        return (helm.install if self.installs else helm.upgrade) if helm else None


class Renderer:
    """`offline` has no kubeconfig. `connected` is aimed at the `cluster`, if that may be read."""

    def __init__(self, offline: Helm, cluster: Cluster | None, connected: Helm | None) -> None:
        self.cluster, self.scratch, self.is_trusted = cluster, offline.scratch, connected is not None
        self._builder, self._store = Builder(offline.scratch), ChartStore(offline)
        self._charts = ChartRenderer(offline, connected, self._store, self._builder, cluster, self._served)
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
        return Document(found, CLUSTER) if found else None

    def rendered(self, change: DeploymentChange) -> Rendered:
        if change.latest.failure:
            raise change.latest.failure
        helm = change.latest.helm
        has_record = self.cluster and helm and not change.latest.is_prerendered
        rendered = self._with_helm_release(change) if has_record else self._plain(change)
        if helm and change.latest.is_prerendered:
            rendered = self._with_live_name(rendered)
        if rendered.source.is_partial and rendered.installed:
            weighty = (d for d in rendered.installed if is_crd(d.manifest) or namespaces([d]) or declares(d))
            rendered = replace(rendered, installed=tuple(weighty))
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
        upgraded = None if change.teardown else current
        source = self.source(change.after, upgrades=bool(upgraded), current=upgraded)
        if current is None:
            return self._without_record(change, source)
        installed, chart = render.manifests_of(current), render.chart_of(current)
        return Rendered(change, source, installed, chart, None, change.teardown, current.server_side)

    def _without_record(self, change: DeploymentChange, source: Output) -> Rendered:
        """A release that may be in another cluster, namespace or store is judged by its earlier render."""
        before = change.before
        if before and before.deployer is Deployer.TERRAFORM:
            rendered = self._plain(change)
            problem = "Terraform's state has this release, and no Secret in this cluster records it"
            gap = Gap(problem, "Check that this is its cluster.", Matters.WITH_CRDS, ".destination")
            return replace(rendered, source=replace(rendered.source, gaps=(*rendered.source.gaps, gap)))
        may_exist = before and (before.destination or before.has_unsure_name)
        return self._plain(change) if may_exist else Rendered(change, source, earlier=Output(()))

    def _with_live_name(self, rendered: Rendered) -> Rendered:
        """A render does not give its release's namespace, but Helm's marks on its CRDs do."""
        change, cluster, earlier = rendered.change, self.cluster, rendered.earlier or Output(())
        names = {crd.name for crd in (*earlier.crds, *rendered.source.crds)}
        owners = (
            (owning_release(crd.manifest) for crd in cluster.crds(sorted(names)).values()) if cluster else ()
        )
        own = next(
            (o for o in owners if o and o.name == change.latest.identity.name.name.rpartition("_")[2]), None
        )

        def named(side: Deployment | None) -> Deployment | None:
            if not (own and side and side.helm):
                return side
            return replace(
                side, helm=replace(side.helm, name=own, stored_in=own.namespace), namespace=own.namespace
            )

        return replace(
            rendered, change=replace(change, before=named(change.before), after=named(change.after))
        )

    def _plain(self, change: DeploymentChange) -> Rendered:
        source = self.source(change.after, upgrades=bool(change.before and not change.teardown))
        if (old := self._earlier(change)) is None:
            return Rendered(change, source, teardown=change.teardown)
        managed = (crd for crd in old.crds if crd.placement in (Placement.TEMPLATE, Placement.FILE))
        installed = (*(Document(crd.manifest, crd.origin) for crd in managed), *without_hooks(old.objects))
        return Rendered(change, source, installed, old.chart, old, change.teardown)

    def _earlier(self, change: DeploymentChange) -> Output | None:
        before = change.before
        try:
            return self.source(before) if before else None
        except UnreachableError:
            raise
        except CrdsafeError:
            # The change may be the very one that fixes the old side. The cluster then tells what is there.
            assert before
            stays = not (change.after or change.teardown or before.deployer is Deployer.UNKNOWN)
            if stays or is_weightless(before):
                return Output(())
            if self.cluster and change.after and not (change.teardown or before.is_prerendered):
                return None
            raise

    def source(
        self, deployment: Deployment | None, *, upgrades: bool = False, current: Release | None = None
    ) -> Output:
        if deployment is None:
            return Output(())
        if deployment.failure:
            raise deployment.failure
        stated = [well_formed(part) for part in deployment.parts if isinstance(part, Document)]
        by_helm = render.source_of(stated, None) if deployment.helm else _of_files(stated)
        outputs = [Output(by_helm.crds, objects=by_helm.objects), *map(self._folder, deployment.folders)]
        charts = (part for part in deployment.parts if isinstance(part, Chart))
        outputs += (self._charts.render(chart, deployment, upgrades, current) for chart in charts)
        crds = tuple(crd for output in outputs for crd in output.crds)
        return Output(
            crds,
            next((output.chart for output in outputs if output.chart), None),
            tuple(document for output in outputs for document in output.objects),
            gaps=(*(gap for output in outputs for gap in output.gaps), *_with_stand_ins(crds)),
            is_partial=any(output.is_partial for output in outputs),
        )

    def _folder(self, folder: Folder) -> Output:
        if folder.refusal:
            raise InputError(folder.refusal, f"Commit plain files in its place. Or: {USE_RENDERED}")
        brought_in = {name: self._brought_in(each) for name, each in folder.brought_in.items()}
        built = self._builder.build(folder, brought_in)
        output = _of_files([well_formed(substituted(document, folder.variables)) for document in built])
        if folder.variables is None or not (
            names := {n for d in built for n in undefined_in(d, folder.variables)}
        ):
            return output
        problem = f"nothing defines {some_of(sorted(names))}, so Flux leaves that empty, or from 2.9 on fails"
        return replace(output, gaps=(Gap(problem, matters=Matters.NEVER),))

    def _brought_in(self, wanted: Chart | str) -> list[Document]:
        if isinstance(wanted, str):
            origin = without_password(wanted).partition("?")[0]
            if not (documents := manifests_in(self._store.fetched(wanted), origin)):
                raise InputError(f"{origin} holds no manifests", "Check the URL.")
            return list(documents)
        output = self._charts.render(wanted, None, False, None)
        included = (crd for crd in output.crds if crd.placement is Placement.FILE)
        return [*(Document(crd.manifest, crd.origin) for crd in included), *output.objects]


def _of_files(documents: list[Document]) -> Output:
    others = tuple(document for document in documents if not is_crd(document.manifest))
    return Output(tuple(crds_in_files(documents)), objects=others)


def _with_stand_ins(crds: tuple[Crd, ...]) -> Iterator[Gap]:
    for crd in crds:
        own_marks = {key: value for key, value in (crd.labels | crd.annotations).items() if _MARK.search(key)}
        paths = unknown.unknown_paths([crd.spec, own_marks]) if unknown.has_unknown(crd.manifest) else set()
        if any(path[-1] != "description" for path in paths):
            yield Gap(f"{crd.name} holds a value that is not known here", NEEDS_VALUES, Matters.WITH_CRDS)


def custom_resources(documents: tuple[Document, ...], deployment: Deployment) -> tuple[Document, ...]:
    """Each with its namespace, so that those of several releases can be told apart."""

    def placed(document: Document) -> Document:
        metadata = document.manifest.get("metadata") or {}
        namespace = {"namespace": deployment.namespace} if deployment.namespace else {}
        decrypted = {key: value for key, value in document.manifest.items() if key != "sops"}
        return replace(document, manifest=decrypted | {"metadata": namespace | metadata})

    custom = (d for d in documents if not is_built_in(group_version_of(d.manifest)[0]))
    return tuple(placed(d) for d in custom if ObjectName.of(d.manifest).name)


def is_partly_unknown(manifest: Json) -> bool:
    return unknown.has_unknown(body := manifest | {"metadata": None}) or "ENC[AES256_GCM," in str(body)


def objects_after(rendered: Rendered) -> tuple[Document, ...]:
    """Those that the deployer writes over any that exist."""
    deployment = rendered.deployment
    written = (d for d in rendered.source.objects if not marks.is_skipped(d.manifest, {}, deployment))
    return custom_resources(tuple(written), deployment)


def objects_before(rendered: Rendered) -> tuple[Document, ...]:
    """Those that the change rewrites or deletes."""
    deployment, after = rendered.deployment, objects_after(rendered)
    if rendered.installed is None:
        # What the old manifests set is unknown, so no field counts as dropped.
        bare = ({key: d.manifest.get(key) for key in ("apiVersion", "kind", "metadata")} for d in after)
        return () if deployment.helm else tuple(Document(manifest, "") for manifest in bare)
    staying = {object_key(d) for d in (*after, *custom_resources(deleted_objects(rendered), deployment))}
    return tuple(d for d in custom_resources(rendered.installed, deployment) if object_key(d) in staying)


def deleted_objects(rendered: Rendered) -> tuple[Document, ...]:
    if not rendered.deletes:
        return ()
    staying = set() if rendered.teardown else set(map(object_key, rendered.source.objects))
    installed = (d for d in rendered.installed or () if not is_crd(d.manifest))
    return tuple(d for d in installed if object_key(d) not in staying and rendered.goes(d, d.manifest))


def namespaces(documents: Iterable[Document]) -> set[str]:
    return {ObjectName.of(d.manifest).name for d in documents if d.manifest.get("kind") == "Namespace"}
