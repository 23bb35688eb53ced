"""Loads what the kubectl plugin was pointed at: manifests, or a chart with or without a release."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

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
    source = _from_files(request)
    name = ObjectName(invocation.namespace, request.release) if request.release else None
    rendered = None
    if request.chart:
        with tempfile.TemporaryDirectory(prefix="crdsafe-") as scratch:
            helm = Helm(invocation.connection, Path(scratch))
            invocation.console.progress("Rendering the chart")
            chart = pinned(helm, buffered(request.chart, helm.scratch))
            if name:
                command = ("upgrade", "--install", name.name)
                from_chart, rendered = render_release(helm, chart, command, invocation.cluster)
            else:
                from_chart = render_template(helm, chart, invocation.cluster)
        source = replace(from_chart, crds=from_chart.crds + source.crds)
    if name is None:
        return source, None
    return source, release_target(name, ReleaseStore(invocation.cluster).current(name), rendered)


def load_offline(*requests: SourceRequest) -> list[Source]:
    """Without a cluster. Piped values are read once, and serve every chart."""
    sources = []
    with tempfile.TemporaryDirectory(prefix="crdsafe-") as scratch:
        helm = Helm(None, Path(scratch))
        for request in requests:
            source = _from_files(request)
            if request.chart:
                from_chart = render_template(helm, pinned(helm, buffered(request.chart, helm.scratch)), None)
                source = replace(from_chart, crds=from_chart.crds + source.crds)
            sources.append(source)
    return sources


def _from_files(request: SourceRequest) -> Source:
    return Source(tuple(crds_in_files(read_manifests(request.files))) if request.files else ())
