"""The options that name a source of CRDs under kubectl."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli.options import together

if TYPE_CHECKING:
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest
    from kubectl_crdsafe.releases.chart_request import ChartRequest
    from kubectl_crdsafe.releases.request import SourceRequest

_VALUE_FLAGS = {
    "--values": "A values file for the chart.",
    "--set": "A chart value, as for Helm.",
    "--set-string": "The same, as a string.",
    "--set-json": "The same, as JSON.",
    "--set-file": "The same, from a file.",
    "--set-literal": "The same, taken literally.",
}
_VALUE_NAMES = {flag: flag[2:].replace("-", "_") for flag in _VALUE_FLAGS}
_FOR_ONE_SOURCE = {
    *("chart", "filename", "version", "repo", "plain_http", "crds", "release", "all_releases"),
    *("from_version", "migrate", "rewrite", "output_dir"),
    *_VALUE_NAMES.values(),
}

crds = click.option(
    "--crds",
    multiple=True,
    metavar="PATH|CHART",
    help="CRDs that a hook Job installs, or that another chart holds.",
)
chart_flags = together(
    click.option("--version", metavar="VERSION", help="The version of a remote chart."),
    click.option("--repo", metavar="URL", help="The repository to find the chart in."),
    click.option("--plain-http", is_flag=True, help="Reach an OCI registry without TLS."),
    *(click.option(flag, multiple=True, metavar="VALUE", help=text) for flag, text in _VALUE_FLAGS.items()),
)
source = together(
    click.argument("chart", nargs=-1, metavar="[CHART]"),
    click.option(
        "-f", "--filename", multiple=True, metavar="PATH", help="A manifest file, a folder, or - for stdin."
    ),
    chart_flags,
    crds,
)
installed_charts = click.option(
    "--chart",
    "installed_charts",
    multiple=True,
    metavar="CHART",
    help="An installed chart with subcharts that is in none of your Helm repositories. Repeatable.",
)
release = together(
    click.option(
        "--release",
        default="",
        metavar="NAME",
        help="The Helm release that the source is for. Alone: its installed chart.",
    ),
    click.option("--all-releases", is_flag=True, help="The installed chart of every Helm release."),
    installed_charts,
)
releases = together(
    click.option("--gitops", metavar="PATH", help="Check what Flux or Argo CD deploys from this checkout."),
    click.option("--rendered", metavar="DIR", help="Check renders: one file or folder for each release."),
    click.option(
        "--deployer", type=click.Choice(["argocd", "flux", "helm"]), help="What applies --rendered."
    ),
    click.option("--base", metavar="REF|PATH", help="With --gitops or --rendered, check only what differs."),
    click.option("--terraform-plan", metavar="FILE", help="Check the output of `terraform show -json`."),
    click.option("--allow-lookup", is_flag=True, help="Let their charts and values read from the cluster."),
)
migrate = click.option("--migrate", is_flag=True, help="Rewrite objects where a stored version is removed.")


def source_request(values: Mapping[str, Any]) -> "SourceRequest":
    from kubectl_crdsafe.releases.request import SourceRequest

    words, files = values.get("chart", ()), values.get("filename", ())
    release, everything = values.get("release", ""), values.get("all_releases")
    charts = values.get("installed_charts", ())
    if everything or charts or (release and not (words or files)) or "chart" not in values:
        others = ("chart", "filename", "crds", "version", "repo", "baseline")
        if bool(release) == bool(everything) or any(map(values.get, others)) or _render_flags(values):
            raise click.UsageError(
                "For the installed charts, give --release or --all-releases, and no other source or values."
            )
        return SourceRequest(release=release, installed=True, installed_charts=charts)
    if len(words) + bool(files) != 1:
        raise click.UsageError("Give one chart, or manifests with -f. A values file goes after --values.")
    for_a_chart = _render_flags(values) or values["version"] or values["repo"]
    if files and for_a_chart and not values.get("baseline"):
        raise click.UsageError("--values, --set, --version and --repo are for a chart, not for -f.")
    chart = chart_request(words[0], values["version"], values) if words else None
    return SourceRequest(chart, (*files, *values["crds"]), release)


def releases_request(values: Mapping[str, Any]) -> "ReleasesRequest | None":
    """None unless a deployer's files are named. Those say all that the flags for one chart would."""
    if all(values[key] is None for key in ("gitops", "rendered", "terraform_plan")):
        for key in "base", "deployer", "allow_lookup":
            if values[key] not in (None, False):
                hosts = "--rendered" if key == "deployer" else "--gitops"
                raise click.UsageError(f"--{key.replace('_', '-')} goes with {hosts}.")
        return None
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest

    context = click.get_current_context()
    for option in context.command.params:
        if option.name in _FOR_ONE_SOURCE and values[option.name]:
            flag = option.get_error_hint(context)
            raise click.UsageError(f"{flag} cannot go with --gitops, --rendered or --terraform-plan.")
    named = (values[key] for key in ("gitops", "terraform_plan", "base", "baseline", "rendered", "deployer"))
    return ReleasesRequest(
        *named,
        asks_server=values["dry_run"] == "server",
        allows_lookup=values["allow_lookup"],
    )


def baseline_request(values: Mapping[str, Any]) -> "SourceRequest | None":
    from kubectl_crdsafe.releases.chart_request import is_chart
    from kubectl_crdsafe.releases.request import SourceRequest

    origin = values["baseline"]
    if origin and is_chart(origin):
        return SourceRequest(chart_request(origin, values["from_version"], values))
    return SourceRequest(files=(origin,)) if origin else None


def optional_chart(values: Mapping[str, Any]) -> "SourceRequest | None":
    """What `--chart` names. An empty one is a pipeline's unset variable, and must not mean the cluster."""
    from kubectl_crdsafe.releases.request import SourceRequest

    if values["chart"]:
        return SourceRequest(chart_request(values["chart"], values["version"], values))
    for_both = _render_flags(values) or values["repo"]
    if values["chart"] is not None or values["version"] or (for_both and not values["baseline"]):
        raise click.UsageError("Name a chart with --chart. --values, --set, --version and --repo need one.")
    return None


def chart_request(reference: str, version: str | None, values: Mapping[str, Any]) -> "ChartRequest":
    from kubectl_crdsafe.releases.chart_request import ChartRequest

    flags = _render_flags(values)
    return ChartRequest.located(reference, version, values["repo"], values["plain_http"], flags)


def _render_flags(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(f"{flag}={value}" for flag, name in _VALUE_NAMES.items() for value in values.get(name, ()))
