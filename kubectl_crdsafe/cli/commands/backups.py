"""The commands that save objects and create them again: from a backup, or from one CRD in another."""

from functools import partial
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand
from kubectl_crdsafe.kube.durations import parse_age

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

_BACKUP_EXAMPLES = """\
backup widgets.example.com
backup --release widgets -n shop
backup --compare latest
backup --list
backup --prune --older-than 30d --dry-run"""
_RESTORE_EXAMPLES = "restore latest --dry-run\nrestore 20260314-092653-58979a --overwrite --yes"
_MOVE_EXAMPLES = """\
move widgets.old.example.com widgets.example.com
move old.example.com example.com --chart repo/widgets --version 2.0.0 --delete-source"""


@click.command(cls=ClusterCommand, epilog=_BACKUP_EXAMPLES)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option("--release", default="", metavar="NAME", help="Back up the CRDs of this Helm release.")
@click.option("--dependents", is_flag=True, help="Also save all that deleting the CRDs would take along.")
@click.option("--compare", default="", metavar="ID", help="Name the values of this backup that are gone.")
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
    compare: str,
    listing: bool,
    prune: bool,
    keep: int | None,
    older_than: str | None,
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Save CRDs and all their objects, or compare, list or prune the backups."""
    if sum(map(bool, (crds, release, compare, listing, prune))) != 1:
        raise click.UsageError("Give one of: CRD names, --release, --compare, --list or --prune.")
    limited = keep is not None or older_than is not None
    if prune and not limited:
        raise click.UsageError("--prune needs --keep N or --older-than AGE.")
    if not prune and (limited or invocation.dry_run):
        raise click.UsageError("--keep, --older-than and --dry-run go with --prune.")
    if prune and invocation.policy.exclude:
        raise click.UsageError("--prune deletes whole backups, so it takes no --exclude.")
    from kubectl_crdsafe.features.restore import backup as workflow
    from kubectl_crdsafe.kube.backup import Retention

    if prune:
        age = None if older_than is None else parse_age(older_than)
        left, pruned = workflow.prune_backups(invocation, Retention(keep, age, invocation.connection.context))
        terminal.show(
            lambda style: workflow.pruned_text(left, pruned, invocation.dry_run, style),
            lambda: workflow.pruned_data(left, pruned, invocation.dry_run),
            lambda _: workflow.pruned_page(left, pruned, invocation.dry_run),
        )
    elif listing:
        found = workflow.list_backups(invocation)
        terminal.show(
            lambda style: workflow.listing_text(found, style),
            lambda: workflow.listing_data(found),
            lambda _: workflow.listing_page(found),
        )
    elif compare:
        from kubectl_crdsafe.features.restore.since import compare_backup

        return compare_backup(invocation, compare).exit_code()
    else:
        return workflow.take_backup(invocation, crds, release, dependents=dependents).exit_code()
    return 0


@click.command(cls=ClusterCommand, epilog=_RESTORE_EXAMPLES)
@click.argument("backup", metavar="(ID | latest)")
@click.option("--rollback", is_flag=True, help="Also take the Helm release back. Implies --migrate.")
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


@click.command(cls=ClusterCommand, epilog=_MOVE_EXAMPLES)
@click.argument("old", metavar="OLD_CRD")
@click.argument("new", metavar="NEW_CRD")
@options.copy_rewrite
@click.option("--delete-source", is_flag=True, help="Delete each original once it has its twin.")
@click.option("--chart", metavar="CHART", help="Create the new CRD from this chart, if it is missing.")
@click.option(
    "--release", default="", metavar="NAME", help="Render that chart as an upgrade of this release."
)
@sources.chart_flags
@options.rate
@options.policy
@options.writing
@options.output
def move(
    old: str,
    new: str,
    programs: tuple[str, ...],
    delete_source: bool,
    chart: str | None,
    release: str,
    rate: int,
    invocation: "Invocation",
) -> int:
    """Copy a CRD's objects to another CRD, or those of one API group to another."""
    from kubectl_crdsafe.features.restore import move as workflow

    values = click.get_current_context().params
    request = sources.chart_request(chart, values["version"], values) if chart else None
    wanted = workflow.MoveOptions(programs, delete_source, request, rate, release)
    return workflow.move(invocation, old, new, wanted).exit_code()
