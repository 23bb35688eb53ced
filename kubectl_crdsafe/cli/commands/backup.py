"""`backup`."""

from typing import Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(
    cls=ClusterCommand, epilog="backup widgets.example.com\nbackup --release widgets -n shop\nbackup --list"
)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option("--release", default="", metavar="NAME", help="Back up the CRDs of this Helm release.")
@click.option("--list", "listing", is_flag=True, help="List the backups, oldest first.")
@options.exclude
@options.backup_dir
@options.output
def backup(crds: tuple[str, ...], release: str, listing: bool, **values: Any) -> int:
    """Save CRDs and all their objects, or list the backups."""
    if sum(map(bool, (crds, release, listing))) != 1:
        raise click.UsageError("Give one of: CRD names, --release or --list.")
    from kubectl_crdsafe.report.backups import shelf_data, shelf_page, shelf_text
    from kubectl_crdsafe.workflows.backup import list_backups, take_backup

    invocation, terminal = invocation_from(values)
    if not listing:
        return take_backup(invocation, crds, release).exit_code()
    shelf = list_backups(invocation)
    terminal.show(
        lambda style: shelf_text(shelf, style), lambda: shelf_data(shelf), lambda _: shelf_page(shelf)
    )
    return 0
