"""`protect`. Only kubectl's has `-f`, since under Helm that means a values file."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation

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
def protect(crds: tuple[str, ...], release: str, invocation: "Invocation") -> int:
    """Mark CRDs so that Helm, Argo CD and Flux do not prune or delete them."""
    if bool(crds) == bool(release):
        raise click.UsageError("Give one of: CRD names or --release.")
    return _protect_live(crds, release, invocation)


@click.command(
    "protect", cls=ClusterCommand, help=protect.help, epilog=f"{_EXAMPLES}\nprotect -f - < all.yaml"
)
@click.option(
    "-f", "--filename", "paths", multiple=True, metavar="PATH", help="Mark these manifests, and print them."
)
@_on_the_cluster
def protect_or_filter(
    crds: tuple[str, ...], release: str, paths: tuple[str, ...], output: str, invocation: "Invocation"
) -> int:
    if sum(map(bool, (crds, release, paths))) != 1:
        raise click.UsageError("Give one of: CRD names, --release or -f.")
    if not paths:
        return _protect_live(crds, release, invocation)
    if output != "text" or invocation.policy.exclude:
        raise click.UsageError("-f prints every manifest as YAML, so it takes neither -o nor --exclude.")
    from kubectl_crdsafe.features.protect.protect import protect_manifests

    click.echo(protect_manifests(paths).encode(), nl=False)
    return 0


def _protect_live(crds: tuple[str, ...], release: str, invocation: "Invocation") -> int:
    from kubectl_crdsafe.features.protect import protect as workflow

    return workflow.protect(invocation, crds, release).exit_code()
