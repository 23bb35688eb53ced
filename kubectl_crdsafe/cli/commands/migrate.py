"""`migrate`."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation


@click.command(
    cls=ClusterCommand,
    epilog="migrate widgets.example.com\nmigrate --release shop -n shop\nmigrate --all --rate 50 --yes",
)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option("--release", default="", metavar="NAME", help="Migrate the CRDs of this Helm release.")
@click.option("--all", "all_crds", is_flag=True, help="Migrate every CRD that needs it.")
@options.exclude
@click.option("--always", is_flag=True, help="Rewrite the objects whatever status.storedVersions says.")
@options.rate
@options.policy_file
@options.allow
@options.writing
@options.output
def migrate(
    crds: tuple[str, ...],
    rate: int,
    invocation: "Invocation",
    always: bool = False,
    release: str = "",
    all_crds: bool = False,
) -> int:
    """Rewrite every object at its storage version, then trim storedVersions."""
    from kubectl_crdsafe.features.apply import migrate as workflow

    if bool(crds) + bool(release) + all_crds != 1:
        raise click.UsageError("Give one of: CRD names, --release or --all.")
    names = workflow.crds_to_migrate(invocation, crds, release, all_crds=all_crds)
    return workflow.migrate(invocation, names, rate, always=always).exit_code()
