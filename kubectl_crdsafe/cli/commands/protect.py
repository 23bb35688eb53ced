"""`protect`. Only kubectl's has `-f`, since under Helm that means a values file."""

from typing import Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from

_EXAMPLES = "protect widgets.example.com\nprotect --release widgets -n shop"
_on_the_cluster = options.together(
    click.argument("crds", nargs=-1, metavar="[CRD]..."),
    click.option("--release", default="", metavar="NAME", help="Protect the CRDs of this Helm release."),
    options.exclude,
    options.writing,
    options.output,
)


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@_on_the_cluster
def protect(crds: tuple[str, ...], release: str, **values: Any) -> int:
    """Mark CRDs so that Helm, Argo CD and Flux do not prune or delete them."""
    if bool(crds) == bool(release):
        raise click.UsageError("Give one of: CRD names or --release.")
    return _protect_live(crds, release, values)


@click.command(
    "protect", cls=ClusterCommand, help=protect.help, epilog=f"{_EXAMPLES}\nprotect -f - < all.yaml"
)
@click.option(
    "-f", "--filename", "paths", multiple=True, metavar="PATH", help="Mark these manifests, and print them."
)
@_on_the_cluster
def protect_or_filter(crds: tuple[str, ...], release: str, paths: tuple[str, ...], **values: Any) -> int:
    if sum(map(bool, (crds, release, paths))) != 1:
        raise click.UsageError("Give one of: CRD names, --release or -f.")
    if not paths:
        return _protect_live(crds, release, values)
    if values["output"] != "text" or values["exclude"]:
        raise click.UsageError("-f prints every manifest as YAML, so it takes neither -o nor --exclude.")
    from kubectl_crdsafe.workflows.protect import protect_manifests

    click.echo(protect_manifests(paths).encode(), nl=False)
    return 0


def _protect_live(crds: tuple[str, ...], release: str, values: dict[str, Any]) -> int:
    from kubectl_crdsafe.workflows import protect as workflow

    return workflow.protect(invocation_from(values)[0], crds, release).exit_code()
