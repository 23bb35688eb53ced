"""Loads what the kubectl plugin was pointed at: manifests, or a chart with or without a release."""

from dataclasses import dataclass, replace

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.gather.chart_files import pinned
from kubectl_crdsafe.gather.charts import render_release, render_template
from kubectl_crdsafe.gather.crd_manifests import crds_in_files
from kubectl_crdsafe.gather.manifests import read_manifests
from kubectl_crdsafe.gather.pipes import buffered
from kubectl_crdsafe.gather.releases import release_target
from kubectl_crdsafe.model.chart import ChartRequest
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.workflows.invocation import Invocation


@dataclass(frozen=True)
class SourceRequest:
    chart: ChartRequest | None = None
    # Manifests: the whole source, or with a chart the CRDs that its render does not show.
    files: tuple[str, ...] = ()
    release: str = ""
    # The CRDs of manifests that have been read already.
    crds: tuple[Crd, ...] = ()


def load_source(invocation: Invocation, request: SourceRequest) -> tuple[Source, ReleaseTarget | None]:
    name = ObjectName(invocation.namespace, request.release) if request.release else None
    source, rendered = Source(()), None
    if request.chart:
        invocation.console.progress("Rendering the chart")
        helm, cluster = invocation.helm, invocation.cluster
        chart = prepared(helm, request.chart)
        if name:
            source, rendered = render_release(helm, chart, ("upgrade", "--install", name.name), cluster)
        else:
            source = render_template(helm, chart, cluster)
    source = _with_manifests(source, request)
    if name is None:
        return source, None
    return source, release_target(name, ReleaseStore(invocation.cluster).current(name), rendered)


def load_offline(*requests: SourceRequest) -> list[Source]:
    """Without a cluster. Piped values are read once, and serve every chart."""
    helm = Helm(None)
    return [
        _with_manifests(render_template(helm, prepared(helm, r.chart), None) if r.chart else Source(()), r)
        for r in requests
    ]


def read_once(request: SourceRequest) -> SourceRequest:
    """The same source, to load any number of times: no pipe is left to read, and no chart to pull."""
    chart = prepared(Helm(None), request.chart) if request.chart else None
    return replace(request, chart=chart, files=(), crds=_with_manifests(Source(()), request).crds)


def _with_manifests(source: Source, request: SourceRequest) -> Source:
    return with_files(replace(source, crds=(*source.crds, *request.crds)), request.files)


def prepared(helm: Helm, chart: ChartRequest) -> ChartRequest:
    """The chart and its values as local files, which give the same result each time Helm reads them."""
    return pinned(helm, buffered(chart, helm.scratch))


def with_files(source: Source, files: tuple[str, ...]) -> Source:
    return replace(source, crds=(*source.crds, *crds_in_files(read_manifests(files)))) if files else source
