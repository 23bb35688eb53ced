"""Renders one chart with the user's Helm, with the values and post-renderers that its deployer would give it.

A chart may come with the change, and could put whatever it reads into a CRD's name. So unless it is trusted,
it is rendered with no cluster, and with stand-ins for a release's stored values. Where its CRDs could come
out otherwise for that, the output says so.
"""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import field, replace
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.errors import HelmRefusalError, InputError
from kubectl_crdsafe.features.gitops import unknown
from kubectl_crdsafe.features.gitops.chart_store import ChartStore
from kubectl_crdsafe.features.gitops.declarations import CHART
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Chart,
    Deployment,
    Gap,
    HelmHabits,
    Matters,
)
from kubectl_crdsafe.features.gitops.folders import Builder
from kubectl_crdsafe.features.gitops.once import Once
from kubectl_crdsafe.features.gitops.templates import Templates, looks_up, reads
from kubectl_crdsafe.features.gitops.unknown import ValuePath
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import Document, Json, Resource, dig
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases import render
from kubectl_crdsafe.releases.chart import copy_without_templates
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.values import assign, integer_flags, merged, parse_values
from kubectl_crdsafe.words import some_of

NEEDS_VALUES = "On a branch that you trust, give it a cluster and add --allow-lookup."
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


@frozen
class Output(Source):
    # What its CRDs may depend on, and the render had to do without.
    gaps: tuple[Gap, ...] = field(default=(), kw_only=True)
    # Whether it lacks the templates, none of which could give a CRD, a Namespace or a release.
    is_partial: bool = field(default=False, kw_only=True)


class ChartRenderer:
    def __init__(
        self,
        offline: Helm,
        connected: Helm | None,
        store: ChartStore,
        builder: Builder,
        cluster: Cluster | None,
        served: Callable[[], Iterable[Resource]],
    ) -> None:
        self._offline, self._connected, self._cluster, self._served = offline, connected, cluster, served
        self._store, self._builder = store, builder
        self._outputs: Once[Output] = Once()

    def render(
        self, chart: Chart, deployment: Deployment | None, upgrades: bool, current: Release | None
    ) -> Output:
        """`current` is the release that is upgraded, if the cluster has it."""
        helm, is_loose = (
            deployment.helm if deployment else None,
            deployment and deployment.identity.kind == CHART,
        )
        upgrades = upgrades and helm is not None
        key = repr(chart), repr(helm), upgrades, is_loose
        return self._outputs.get(key, lambda: self._whole(chart, helm, upgrades, current, bool(is_loose)))

    def _whole(
        self, chart: Chart, helm: HelmHabits | None, upgrades: bool, current: Release | None, is_loose: bool
    ) -> Output:
        if not _NAME.fullmatch(name := chart.release.name):
            raise InputError(
                f"{name!r} cannot be the name of a Helm release", "Use lower-case letters, digits and dashes."
            )
        values, defaults = self._values(chart), self._defaults(chart)
        is_sighted = bool(helm and self._connected)
        if helm and current and not is_sighted and _reuses_values(helm, values):
            chart, values, defaults = self._with_stored_values(chart, helm, values, defaults, current)
        path = self._store.on_disk(chart.address, defaults)
        templates = Templates(path)
        dropped = {key for key in chart.hidden_keys if not templates.mentions(key)}
        unknown_paths = unknown.unknown_paths([values, defaults])
        unknown_paths |= {at for at, _ in unknown.leaves_of(values) if dropped.intersection(at)}
        values, is_partial = unknown.without_keys(values, dropped), False
        if unknown_paths or chart.missing_values:
            chart = replace(chart, flags=(*chart.flags, "--skip-schema-validation"))
        try:
            source = self._with_any_apis(chart, path, templates, values, helm, upgrades)
        except HelmRefusalError as error:
            if not (unknown_paths or chart.missing_values):
                raise
            error.advice += f" Some of its values are not known here. {NEEDS_VALUES}"
            if templates.deciding((), _as_text(values)) is not None:
                raise
            # No template can give a CRD, so only crds/ is needed.
            bare, is_partial = Path(tempfile.mkdtemp(dir=self._offline.scratch)), True
            copy_without_templates(path, bare)
            source = self._by_helm(chart, str(bare), values, helm, upgrades)
        origins = [crd.origin for crd in source.crds]
        gaps = list(
            _unknown_inputs(
                chart, templates, origins, values, unknown_paths, blind=bool(helm and not is_sighted)
            )
        )
        if is_loose and (
            idle := [n for n in templates.idle_crd_templates(origins) if n.startswith("templates/")]
        ):
            problem = (
                f"nothing here says which values it gets, and with its own, {some_of(idle)} gives no CRD"
            )
            gaps.append(Gap(problem, USE_RENDERED))
        if not self._cluster and (idle := templates.idle_crd_templates(origins, ".Capabilities.APIVersions")):
            problem = f"{some_of(idle)} gave no CRD, and asks which APIs the cluster serves"
            gaps.append(Gap(problem, "Give it a cluster.", Matters.WITH_TEMPLATES, ".capabilities"))
        patched = source
        for kustomization in chart.post_renderers:
            patched = self._post_rendered(
                patched, kustomization, with_hooks=chart.post_renders_hooks is not False
            )
        if chart.post_renders_hooks is None and _hook_specs(source) != _hook_specs(patched):
            problem = "whether its postRenderers reach the CRDs that are hooks depends on Flux's version"
            gaps.append(Gap(problem, "Set .spec.postRenderStrategy."))
        # Without Helm's own install, a hook or an entry of crds/ is a manifest like any other.
        crds = (
            crd
            if helm or (crd.placement is Placement.CRDS_FOLDER and not chart.inlines_crds)
            else replace(crd, placement=Placement.FILE)
            for crd in patched.crds
        )
        objects = (*(source.extras if chart.inlines_crds else ()), *patched.objects)
        return Output(tuple(crds), source.chart, objects, gaps=tuple(gaps), is_partial=is_partial)

    def _values(self, chart: Chart) -> Json:
        values: Json = {}
        for layer in (*(self._shipped(chart, file) for file in chart.value_files), chart.values):
            values = merged(values, deepcopy(layer))
        for key, text, as_string in chart.settings:
            if isinstance(text, str):
                assign(values, key, text, as_string=as_string)
            else:
                values |= deepcopy(text)
        return values

    def _with_stored_values(
        self, chart: Chart, helm: HelmHabits, values: Json, defaults: Json | None, current: Release
    ) -> tuple[Chart, Json, Json | None]:
        """What Helm would take over from the release. Reusing values also keeps the old chart's defaults."""
        stored, frozen = current.record.get("config") or {}, dig(current.record, "chart", "values") or {}
        if "--reuse-values" in helm.upgrade_flags:
            defaults, stored = {}, merged(frozen, stored)
        keys, known = ({key for key, _ in unknown.entries(each)} for each in (stored, values))
        chart = replace(chart, hidden_keys=chart.hidden_keys | (keys - known))
        return chart, merged(unknown.masked(stored, "stored"), values), defaults

    def _with_any_apis(
        self,
        chart: Chart,
        path: Path,
        templates: Templates,
        values: Json,
        helm: HelmHabits | None,
        upgrades: bool,
    ) -> Source:
        """With no cluster to ask, a chart that insists on an API is given it."""
        try:
            return self._by_helm(chart, str(path), values, helm, upgrades)
        except HelmRefusalError:
            if self._cluster or not (apis := templates.apis()):
                raise
        flags = (*chart.flags, *(f"--api-versions={api}" for api in apis))
        return self._by_helm(replace(chart, flags=flags), str(path), values, helm, upgrades)

    def _by_helm(
        self, chart: Chart, path: str, values: Json, helm: HelmHabits | None, upgrades: bool
    ) -> Source:
        name, namespace = chart.release.name, chart.release.namespace or "default"
        with tempfile.NamedTemporaryFile(dir=self._offline.scratch, suffix=".json", delete=False) as file:
            file.write(orjson.dumps(values))
        flags = (f"--values={file.name}", *integer_flags(values), *chart.flags)
        if helm and self._cluster and self._connected:
            command = ["upgrade", name, f"--namespace={helm.stored_in}", *helm.upgrade_flags]
            if not upgrades:
                # Helm's dry run of an install refuses a name that is in use, as it is before a reinstall.
                command = ["upgrade", "--install", name, f"--namespace={namespace}", "--reset-values"]
            request = ChartRequest(path, (), flags)
            return render.render_release(self._connected, request, command, self._cluster)[0]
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
        data = self._store.file_in(chart.address, layer)
        if data is None and not chart.ignores_missing_files:
            raise InputError(f"the chart {chart.address.reference} has no file {layer}", "Check the path.")
        return parse_values(data or b"", layer)

    def _capabilities(self, chart: Chart) -> list[str]:
        if not self._cluster:
            return []
        flags = [f"--kube-version={self._cluster.git_version}"]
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


def _unknown_inputs(
    chart: Chart,
    templates: Templates,
    origins: list[str],
    values: Json,
    paths: set[ValuePath],
    *,
    blind: bool,
) -> Iterator[Gap]:
    """`paths` are those of the values that are not known. `blind` is whether its deployer runs `lookup`."""
    text = _as_text(values)
    may_look_up = blind and ("lookup" in text or templates.has_lookup())
    if not (may_look_up or paths or chart.missing_values) or not (
        actions := templates.deciding(origins, text)
    ):
        return
    gap = Gap("", chart.values_remedy or NEEDS_VALUES, Matters.WITH_TEMPLATES, ".values", actions)
    if may_look_up and looks_up(actions):
        problem = "its CRDs or Namespaces depend on `lookup`, which was not run"
        yield replace(gap, problem=problem, remedy=NEEDS_VALUES, path=".lookup")
    if chart.missing_values and "Values" in actions:
        yield replace(gap, problem=f"{chart.missing_values}, and its CRDs or Namespaces depend on values")
    elif reads(actions, paths):
        yield replace(gap, problem="its CRDs or Namespaces may depend on a value that is not known here")


def _as_text(values: Json) -> str:
    """For searching. A value may be a whole manifest, or a template."""
    return "\n".join(f"{key}: {value}" for key, value in unknown.entries(values) if isinstance(value, str))


def _reuses_values(helm: HelmHabits, given: Json) -> bool:
    flags = helm.upgrade_flags
    return "--reset-values" not in flags and ("--reuse-values" in flags or not given)


def _hook_specs(source: Source) -> dict[str, Json]:
    return {crd.name: crd.spec for crd in source.crds if crd.placement is Placement.HOOK}


def without_hooks(documents: tuple[Document, ...]) -> tuple[Document, ...]:
    return tuple(document for document in documents if HELM_HOOK not in document.helm_annotations)
