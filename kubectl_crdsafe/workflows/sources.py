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
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.workflows.invocation import Invocation


@dataclass(frozen=True)
class SourceRequest:
    chart: ChartRequest | None = None
    # Manifests: the whole source, or with a chart the CRDs that its render does not show.
    files: tuple[str, ...] = ()
    release: str = ""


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
    source = with_files(source, request.files)
    if name is None:
        return source, None
    return source, release_target(name, ReleaseStore(invocation.cluster).current(name), rendered)


def load_offline(*requests: SourceRequest) -> list[Source]:
    """Without a cluster. Piped values are read once, and serve every chart."""
    helm = Helm(None)
    return [
        with_files(render_template(helm, prepared(helm, r.chart), None) if r.chart else Source(()), r.files)
        for r in requests
    ]


def prepared(helm: Helm, chart: ChartRequest) -> ChartRequest:
    """The chart and its values as local files, which give the same result each time Helm reads them."""
    return pinned(helm, buffered(chart, helm.scratch))


def with_files(source: Source, files: tuple[str, ...]) -> Source:
    return replace(source, crds=(*source.crds, *crds_in_files(read_manifests(files)))) if files else source
