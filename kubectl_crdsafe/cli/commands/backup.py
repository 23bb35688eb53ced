"""`backup`."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation


@click.command(
    cls=ClusterCommand,
    epilog="backup widgets.example.com\nbackup --release widgets -n shop\nbackup --list\n"
    "backup --prune --older-than 30d --dry-run",
)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option("--release", default="", metavar="NAME", help="Back up the CRDs of this Helm release.")
@click.option("--dependents", is_flag=True, help="Also save all that deleting the CRDs would take along.")
@click.option("--list", "listing", is_flag=True, help="List the backups, oldest first.")
@click.option("--prune", is_flag=True, help="Delete old backups, by --keep or --older-than.")
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    metavar="N",
    help="Keep each cluster's backups of the last N commands.",
)
@click.option("--older-than", metavar="AGE", help="Delete only backups older than this, such as 30d.")
@click.option("--dry-run", is_flag=True, help="List what --prune would delete, and delete nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before pruning.")
@options.exclude
@options.allow
@options.backup_dir
@options.output
def backup(
    crds: tuple[str, ...],
    release: str,
    dependents: bool,
    listing: bool,
    prune: bool,
    keep: int | None,
    older_than: str | None,
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Save CRDs and all their objects, or list or prune the backups."""
    if sum(map(bool, (crds, release, listing, prune))) != 1:
        raise click.UsageError("Give one of: CRD names, --release, --list or --prune.")
    limited = keep is not None or older_than is not None
    if prune and not limited:
        raise click.UsageError("--prune needs --keep N or --older-than AGE.")
    if not prune and (limited or invocation.dry_run):
        raise click.UsageError("--keep, --older-than and --dry-run go with --prune.")
    if prune and invocation.policy.exclude:
        raise click.UsageError("--prune deletes whole backups, so it takes no --exclude.")
    from kubectl_crdsafe.features.restore import backup as report
    from kubectl_crdsafe.features.restore.backup import list_backups, prune_backups, take_backup
    from kubectl_crdsafe.kube.backup import Retention
    from kubectl_crdsafe.kube.durations import parse_age

    if prune:
        age = None if older_than is None else parse_age(older_than)
        left, pruned = prune_backups(invocation, Retention(keep, age, invocation.connection.context))
        terminal.show(
            lambda style: report.pruned_text(left, pruned, invocation.dry_run, style),
            lambda: report.pruned_data(left, pruned, invocation.dry_run),
            lambda _: report.pruned_page(left, pruned, invocation.dry_run),
        )
    elif listing:
        found = list_backups(invocation)
        terminal.show(
            lambda style: report.listing_text(found, style),
            lambda: report.listing_data(found),
            lambda _: report.listing_page(found),
        )
    else:
        return take_backup(invocation, crds, release, dependents=dependents).exit_code()
    return 0
