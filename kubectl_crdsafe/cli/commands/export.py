"""`export`."""

from pathlib import Path
from typing import Any

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import Command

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
def export(output_dir: Path | None, **values: Any) -> None:
    """Write the CRDs of a chart as clean, ordered YAML. It uses no cluster."""
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.workflows.export import ExportRequest, export_files, export_stream

    capabilities = [f"--api-versions={api}" for api in values["api_versions"]]
    if values["kube_version"]:
        capabilities.append(f"--kube-version={values['kube_version']}")
    source, policy = sources.source_request(values), options.policy_from(values)
    request = ExportRequest(source, policy, values["namespace"], tuple(capabilities), values["tool"])
    if output_dir:
        export_files(request, output_dir, Terminal().note)
    else:
        click.echo(export_stream(request, Terminal().note).encode(), nl=False)
