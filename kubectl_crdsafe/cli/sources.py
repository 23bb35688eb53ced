"""The options that name a source of CRDs under kubectl."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli.options import together

if TYPE_CHECKING:
    from kubectl_crdsafe.model.chart import ChartRequest
    from kubectl_crdsafe.workflows.sources import SourceRequest

_VALUE_FLAGS = {
    "--values": "A values file for the chart.",
    "--set": "A chart value, as for Helm.",
    "--set-string": "The same, as a string.",
    "--set-json": "The same, as JSON.",
    "--set-file": "The same, from a file.",
    "--set-literal": "The same, taken literally.",
}

crds = click.option(
    "--crds", multiple=True, metavar="PATH", help="CRDs that the chart installs from a hook Job."
)
source = together(
    click.argument("chart", nargs=-1, metavar="[CHART]"),
    click.option(
        "-f", "--filename", multiple=True, metavar="PATH", help="A manifest file, a folder, or - for stdin."
    ),
    click.option("--version", metavar="VERSION", help="The version of a remote chart."),
    click.option("--repo", metavar="URL", help="The repository to find the chart in."),
    click.option("--plain-http", is_flag=True, help="Reach an OCI registry without TLS."),
    *(click.option(flag, multiple=True, metavar="VALUE", help=text) for flag, text in _VALUE_FLAGS.items()),
    crds,
)
release = click.option(
    "--release", default="", metavar="NAME", help="The Helm release that the source is for."
)
migrate = click.option("--migrate", is_flag=True, help="Rewrite objects where a stored version is removed.")


def source_request(values: Mapping[str, Any]) -> "SourceRequest":
    from kubectl_crdsafe.workflows.sources import SourceRequest

    words, files = values["chart"], values["filename"]
    if len(words) + bool(files) != 1:
        raise click.UsageError("Give one chart, or manifests with -f. A values file goes after --values.")
    if (
        files
        and not values.get("baseline")
        and (_render_flags(values) or values["version"] or values["repo"])
    ):
        raise click.UsageError("--values, --set, --version and --repo are for a chart, not for -f.")
    chart = chart_request(words[0], values["version"], values) if words else None
    return SourceRequest(chart, (*files, *values["crds"]), values.get("release", ""))


def is_chart(word: str) -> bool:
    path = Path(word)
    if path.exists():
        return (path / "Chart.yaml").exists() or word.endswith((".tgz", ".tar.gz"))
    return word != "-" and not word.startswith((".", "/")) and not word.endswith((".yaml", ".yml", ".json"))


def chart_request(reference: str, version: str | None, values: Mapping[str, Any]) -> "ChartRequest":
    from kubectl_crdsafe.model.chart import ChartRequest

    repo = None if "/" in reference else values["repo"]
    located = (f"{flag}={value}" for flag, value in (("--version", version), ("--repo", repo)) if value)
    pull_flags = (*located, *(["--plain-http"] if values["plain_http"] else []))
    return ChartRequest(reference, pull_flags, _render_flags(values))


def _render_flags(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(f"{flag}={value}" for flag in _VALUE_FLAGS for value in values[flag[2:].replace("-", "_")])
