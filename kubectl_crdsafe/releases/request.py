"""Loads what the kubectl plugin was pointed at: manifests, or a chart with or without a release."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.manifests import crds_in_files, input_findings, read_manifests
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.chart_request import ChartRequest, is_chart, prepared
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.render import render_release, render_template
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.releases.wedged import naming_the_repair


@frozen
class SourceRequest:
    chart: ChartRequest | None = None
    # Manifests: the whole source, or with a chart the CRDs that its render does not show.
    files: tuple[str, ...] = ()
    release: str = ""
    # The CRDs of manifests that have been read already, and what there is to say about those.
    crds: tuple[Crd, ...] = ()
    # In place of all the above but `release`: the charts that are installed, of that release or of all.
    installed: bool = False
    # Where to find those, for their subcharts.
    installed_charts: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def load_source(invocation: Invocation, request: SourceRequest) -> tuple[Source, ReleaseTarget | None]:
    name = ObjectName(invocation.namespace, request.release) if request.release else None
    current = ReleaseStore(invocation.cluster).find(name) if name else None
    source, rendered = Source(()), None
    if request.chart:
        invocation.console.progress("Rendering the chart")
        helm, cluster = invocation.helm, invocation.cluster
        chart = prepared(helm, request.chart)
        if name:
            stored_in = current.stored_in if current else name.namespace
            command = ("upgrade", "--install", name.name, f"--namespace={stored_in}")
            with naming_the_repair(invocation, ObjectName(stored_in, name.name)):
                source, rendered = render_release(helm, chart, command, cluster)
        else:
            source = render_template(helm, chart, cluster)
    source = _with_manifests(source, request, invocation.cluster)
    return source, release_target(name, current, rendered) if name else None


def load_offline(*requests: SourceRequest) -> list[Source]:
    """Without a cluster. Piped values are read once, and serve every chart."""
    with closing(Helm(None)) as helm:
        sources = []
        for each in requests:
            source = render_template(helm, prepared(helm, each.chart), None) if each.chart else Source(())
            sources.append(_with_manifests(source, each))
        return sources


def read_once(request: SourceRequest) -> SourceRequest:
    """The same source, to load any number of times: no pipe is left to read, and no chart to pull."""
    chart = prepared(Helm(None), request.chart) if request.chart else None
    read = _with_manifests(Source(()), request)
    return replace(request, chart=chart, files=(), crds=read.crds, findings=read.findings)


def _with_manifests(source: Source, request: SourceRequest, cluster: Cluster | None = None) -> Source:
    source = replace(source, crds=(*source.crds, *request.crds), findings=request.findings)
    if not request.chart:
        return _with_files(source, request.files)
    with closing(Helm(None)) as helm:
        return with_crds_from(source, request.files, helm, cluster)


def with_crds_from(source: Source, places: tuple[str, ...], helm: Helm, cluster: Cluster | None) -> Source:
    """Adds what `--crds` names: manifests, or a chart that holds the CRDs, rendered with its own defaults."""
    charts = [place for place in places if is_chart(place) and ("/" in place or Path(place).exists())]
    for place in charts:
        # Helm reads the version in an OCI reference itself.
        is_whole = "://" in place or Path(place).exists()
        reference, _, version = (place, "", "") if is_whole else place.partition(":")
        chart = prepared(helm, ChartRequest.located(reference, version, None, False, ()))
        if not (crds := render_template(helm, chart, cluster).crds):
            raise InputError(
                f"--crds {place}: with its default values, that chart has no CRD",
                f"Give --crds what this prints with your values: kubectl crdsafe export {place}",
            )
        source = replace(source, crds=(*source.crds, *(replace(c, placement=Placement.FILE) for c in crds)))
    return _with_files(source, tuple(place for place in places if place not in charts))


def _with_files(source: Source, files: tuple[str, ...]) -> Source:
    if not files:
        return source
    documents = read_manifests(files)
    crds = (*source.crds, *crds_in_files(documents))
    return replace(source, crds=crds, findings=(*source.findings, *input_findings(documents)))
