"""`export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import Command

if TYPE_CHECKING:
    from kubectl_crdsafe.core.policy import Policy
    from kubectl_crdsafe.releases.request import SourceRequest

_EXAMPLES = """\
export ./chart > crds.yaml
export repo/widgets --version 2.0.0 --release widgets -n shop --for argocd --output-dir gitops/crds"""


@click.command(cls=Command, epilog=_EXAMPLES)
@sources.source
@sources.release
@click.option("-n", "--namespace", default="", metavar="NAME", help="The namespace of that release.")
@click.option("--kube-version", metavar="VERSION", help="The Kubernetes version to render the chart for.")
@click.option(
    "--api-versions", multiple=True, metavar="API", help="An API that the chart should find. Repeatable."
)
@click.option(
    "--for",
    "tool",
    type=click.Choice(["argocd", "flux"]),
    help="Have this tool apply them first, on the server, and never prune them.",
)
@click.option(
    "--output-dir", type=click.Path(path_type=Path), metavar="DIR", help="Write a file for each CRD there."
)
@options.exclude
def export(
    source: "SourceRequest",
    policy: "Policy",
    namespace: str,
    kube_version: str | None,
    api_versions: tuple[str, ...],
    tool: str | None,
    output_dir: Path | None,
) -> None:
    """Write the CRDs of a chart as clean, ordered YAML. It uses no cluster."""
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.features.gitops.export import ExportRequest, export_files, export_stream

    capabilities = [f"--api-versions={api}" for api in api_versions]
    if kube_version:
        capabilities.append(f"--kube-version={kube_version}")
    request = ExportRequest(source, policy, namespace, tuple(capabilities), tool)
    if output_dir:
        export_files(request, output_dir, Terminal().note)
    else:
        click.echo(export_stream(request, Terminal().note).encode(), nl=False)
