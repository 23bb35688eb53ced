"""The commands that keep CRDs from being deleted: by marks for deployers, or by an admission policy.

Only kubectl's `protect` has `-f`, since under Helm that means a values file.
"""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, Command, Group

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

_PROTECT_EXAMPLES = "protect widgets.example.com\nprotect --release widgets -n shop"
_FILTER_EXAMPLES = f"{_PROTECT_EXAMPLES}\nprotect -f - < all.yaml"
_on_the_cluster = options.together(
    click.argument("crds", nargs=-1, metavar="[CRD]..."),
    click.option("--release", default="", metavar="NAME", help="Protect the CRDs of this Helm release."),
    options.exclude,
    options.writing,
    options.output,
)
_guard_settings = options.together(
    click.option("--exclude", multiple=True, metavar="GLOB", help="Let these CRDs be deleted. Repeatable."),
    click.option("--warn", is_flag=True, help="Only warn whoever deletes a CRD, for a trial period."),
)


@click.command(cls=ClusterCommand, epilog=_PROTECT_EXAMPLES)
@_on_the_cluster
def protect(crds: tuple[str, ...], release: str, invocation: "Invocation") -> int:
    """Mark CRDs so that Helm, Argo CD and Flux do not prune or delete them."""
    if bool(crds) == bool(release):
        raise click.UsageError("Give one of: CRD names or --release.")
    return _protect_live(crds, release, invocation)


@click.command("protect", cls=ClusterCommand, help=protect.help, epilog=_FILTER_EXAMPLES)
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


@click.group(cls=Group)
def guard() -> None:
    """Have the API server refuse the deletion of CRDs, whoever asks for it."""


@guard.command(cls=ClusterCommand, epilog="guard on\nguard on --warn --exclude '*.constraints.gatekeeper.sh'")
@_guard_settings
@options.writing
@options.output
def on(exclude: tuple[str, ...], warn: bool, invocation: "Invocation") -> int:
    """Install the admission policy, or replace its settings."""
    from kubectl_crdsafe.features.protect.guard import turn_on, wanted_guard

    return turn_on(invocation, wanted_guard(exclude, warn=warn)).exit_code()


@guard.command(cls=ClusterCommand, epilog="guard off")
@options.writing
@options.output
def off(invocation: "Invocation") -> int:
    """Remove the admission policy, and its marks on CRDs."""
    from kubectl_crdsafe.features.protect.guard import turn_off

    return turn_off(invocation).exit_code()


@guard.command(cls=ClusterCommand, epilog="guard allow widgets.example.com")
@click.argument("crds", nargs=-1, required=True, metavar="CRD...")
@options.allow
@options.writing
@options.output
def allow(crds: tuple[str, ...], invocation: "Invocation") -> int:
    """Back up these CRDs with all that would go with them, and let them be deleted."""
    from kubectl_crdsafe.features.protect import guard as workflow

    return workflow.allow(invocation, crds).exit_code()


@guard.command(cls=ClusterCommand, epilog="guard status -o json")
@options.output
def status(invocation: "Invocation", terminal: "Terminal") -> int:
    """Say whether the guard is on, and which CRDs it lets go."""
    from kubectl_crdsafe.features.protect.guard import guard_data, guard_page, guard_status, guard_text

    found = guard_status(invocation)
    turn_on = invocation.command("guard", "on", *(f"--exclude={glob}" for glob in found.guard.exclude))
    terminal.show(
        lambda style: guard_text(found, turn_on, style),
        lambda: guard_data(found),
        lambda _: guard_page(found, turn_on),
    )
    return 0


@guard.command("print", cls=Command, epilog="guard print > crdsafe-guard.yaml")
@_guard_settings
def print_manifests(exclude: tuple[str, ...], warn: bool) -> int:
    """Print the admission policy as YAML, for a GitOps repository."""
    from kubectl_crdsafe.features.protect.guard import guard_manifests, wanted_guard

    click.echo(guard_manifests(wanted_guard(exclude, warn=warn)), nl=False)
    return 0
