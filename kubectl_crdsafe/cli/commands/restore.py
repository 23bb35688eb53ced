"""`restore`."""

from functools import partial
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation


@click.command(
    cls=ClusterCommand, epilog="restore latest --dry-run\nrestore 20260314-092653-58979a --overwrite --yes"
)
@click.argument("backup", metavar="(ID | latest)")
@click.option("--rollback", is_flag=True, help="Also take the Helm release back to what it was.")
@click.option("--no-hooks", is_flag=True, help="With --rollback: have Helm run no hooks.")
@click.option("--overwrite", is_flag=True, help="Also undo the edits made to objects since the backup.")
@click.option("--revive", is_flag=True, help="Also bring back what was being deleted when it was saved.")
@click.option(
    "--migrate", is_flag=True, help="Migrate objects back, where a saved CRD lacks a stored version."
)
@click.option(
    "--into", metavar="CRD", help="Create the saved objects in this CRD, which has replaced theirs."
)
@options.copy_rewrite
@options.rate
@options.policy
@options.writing
@options.backup_scope
@options.output
def restore(
    backup: str,
    rollback: bool,
    no_hooks: bool,
    overwrite: bool,
    revive: bool,
    migrate: bool,
    into: str | None,
    programs: tuple[str, ...],
    rate: int,
    invocation: "Invocation",
) -> int:
    """Bring back the CRDs, missing objects and pruned values of a backup."""
    from kubectl_crdsafe.features.helm.undo import release_undo
    from kubectl_crdsafe.features.restore import restore as workflow
    from kubectl_crdsafe.features.restore.saved import RestoreOptions

    if into and (rollback or overwrite or revive or migrate):
        raise click.UsageError("--into cannot go with --rollback, --overwrite, --revive or --migrate.")
    if no_hooks and not rollback:
        raise click.UsageError("--no-hooks goes with --rollback.")
    if into:
        from kubectl_crdsafe.features.restore.move import MoveOptions, restore_into

        return restore_into(invocation, backup, into, MoveOptions(programs, rate=rate)).exit_code()
    if programs:
        raise click.UsageError("--rewrite goes with --into.")
    wanted = RestoreOptions(overwrite, revive, migrate, rate)
    undo = partial(release_undo, no_hooks=no_hooks) if rollback else None
    return workflow.restore(invocation, backup, wanted, undo).exit_code()
