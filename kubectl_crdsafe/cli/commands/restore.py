"""`restore`."""

from typing import Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(
    cls=ClusterCommand, epilog="restore latest --dry-run\nrestore 20260314-092653-58979a --overwrite --yes"
)
@click.argument("backup", metavar="(ID | latest)")
@click.option("--overwrite", is_flag=True, help="Also undo the edits made to objects since the backup.")
@click.option("--revive", is_flag=True, help="Also bring back what was being deleted when it was saved.")
@click.option(
    "--migrate", is_flag=True, help="Migrate objects back, where a saved CRD lacks a stored version."
)
@options.rate
@options.policy
@options.writing
@options.output
def restore(backup: str, overwrite: bool, revive: bool, migrate: bool, rate: int, **values: Any) -> int:
    """Bring back the CRDs, missing objects and pruned values of a backup."""
    from kubectl_crdsafe.model.restore import RestoreOptions
    from kubectl_crdsafe.workflows import restore as workflow

    invocation, _ = invocation_from(values)
    return workflow.restore(invocation, backup, RestoreOptions(overwrite, revive, migrate, rate)).exit_code()
