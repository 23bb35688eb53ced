"""`backup`: saves CRDs with their objects, and lists or prunes the backups on this machine.

Every command that writes saves first, so a backup is just a plan with a scope and no steps.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kubectl_crdsafe.clients.backups.store import backup_root, is_untouched, open_ids, read_listing
from kubectl_crdsafe.clients.backups.writer import delete
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.cascade import Deletion, cascade_gaps, deletion_of, foreseen_findings
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.core.report.data import API_VERSION
from kubectl_crdsafe.core.report.markdown import Page, bullets, code, prose, table
from kubectl_crdsafe.core.report.style import Style, aligned, printable
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.crds.live import named_crds
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.kube.backup import RETRY_WINDOW, Backup, BackupListing, Retention
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.releases.records import release_crds
from kubectl_crdsafe.words import counted, some_of

_TITLES = ("ID", "CONTEXT", "COMMAND", "CRDS", "OBJECTS")


def take_backup(
    invocation: Invocation, names: Sequence[str], release: str, *, dependents: bool = False
) -> Outcome:
    """With `dependents`, it saves all that deleting the CRDs would take. It never asks."""
    cluster = invocation.cluster
    owner = ObjectName(invocation.namespace, release)
    found = release_crds(cluster, owner) if release else named_crds(cluster, names)
    crds = tuple(crd for crd in found if not invocation.policy.excludes(crd.name))
    if not crds:
        why = "--exclude leaves no CRD to back up" if found else f"release {owner} has no CRD on the cluster"
        raise InputError(why, "Name the CRDs to back up.")
    entries = tuple(CrdEntry(crd.name, Action.UNCHANGED, note="with its objects") for crd in crds)
    heading = invocation.heading(str(owner) if release else "")
    deletion = deletion_of(cluster, crds) if dependents else Deletion()
    findings, unchecked = tuple(foreseen_findings(deletion)), tuple(cascade_gaps(deletion))
    scope = Scope(at_risk=tuple(crd.name for crd in crds), deletions=(deletion,))
    plan = Plan(heading, entries, findings, unchecked, leads_to=scope)
    return carry_out(plan, replace(invocation, yes=True))


def list_backups(invocation: Invocation) -> BackupListing:
    """Of every cluster, and without reaching any."""
    return read_listing(backup_root(invocation.backup_dir))


def prune_backups(invocation: Invocation, retention: Retention) -> tuple[BackupListing, list[Backup]]:
    """What stays, and what goes. It reaches no cluster."""
    listing, console = list_backups(invocation), invocation.console
    due = expired(listing, retention, open_ids(listing.root), datetime.now(UTC))
    touched = {listing.last_try(backup).id for backup in due if not is_untouched(backup)}
    for name in sorted(touched):
        console.note(f"Kept {name}: it was renamed, is a link, or holds files that crdsafe did not write.")
    due = [backup for backup in due if listing.last_try(backup).id not in touched]
    if due and not invocation.dry_run:
        question = f"Delete {counted(len(due), 'backup')} in {listing.root}: {some_of([b.id for b in due])}?"
        if console.interactive and not invocation.yes and not console.ask(question):
            raise CrdsafeError("declined, so nothing was deleted")
        for backup in due:
            delete(backup)
    gone = {backup.id for backup in due}
    return replace(listing, backups=tuple(b for b in listing.backups if b.id not in gone)), due


def expired(
    listing: BackupListing, retention: Retention, still_open: Collection[str], now: datetime
) -> list[Backup]:
    """Oldest first. The tries of one command count as one, are as old as the last, and go together."""
    commands = [backup for backup in listing.backups if listing.last_try(backup) is backup]
    by_cluster = defaultdict(list)
    for backup in reversed(commands):
        by_cluster[backup.cluster.uid or backup.cluster.server].append(backup)
    kept = set()
    for newest_first in by_cluster.values() if retention.keep else ():
        # What `restore latest` means stays, however many backups restores have taken since.
        latest = [backup for backup in newest_first if not backup.taken_by_restore][:1]
        kept |= {backup.id for backup in (*newest_first[: retention.keep], *latest)}

    def stays(backup: Backup) -> bool:
        age = now - backup.created
        return (
            backup.id in kept
            or (retention.older_than is not None and age <= retention.older_than)
            or (backup.id in still_open and age <= RETRY_WINDOW)
            or retention.context not in ("", backup.cluster.context)
        )

    return [backup for backup in listing.backups if not stays(listing.last_try(backup))]


def listing_text(listing: BackupListing, style: Style) -> str:
    rows = _rows(listing.backups)
    listed = aligned(rows, style, titles=_TITLES) if rows else []
    problems = [style.paint(error.problem, "red") for error in listing.unreadable.values()]
    return "\n".join(listed + problems or [printable(f"No backups in {listing.root}")]) + "\n"


def listing_page(listing: BackupListing) -> Page:
    problems = (f"**Unreadable:** {prose(error.problem)}" for error in listing.unreadable.values())
    newest_first = (tuple(map(code, row)) for row in reversed(_rows(listing.backups)))
    summary = f"{counted(len(listing.backups), 'backup')}."
    return Page(summary, [bullets(problems), table(_TITLES, newest_first)])


def _rows(backups: Sequence[Backup]) -> list[tuple[str, ...]]:
    return [
        (b.id, printable(b.cluster.context), b.command, f"{len(b.crd_files):,}", f"{b.object_count:,}")
        for b in backups
    ]


def listing_data(listing: BackupListing) -> Json:
    return {
        "apiVersion": API_VERSION,
        "backups": [_backup_data(backup) for backup in listing.backups],
        "unreadable": [{"id": name, "message": error.problem} for name, error in listing.unreadable.items()],
    }


def _backup_data(backup: Backup) -> Json:
    return {
        "id": backup.id,
        "path": str(backup.folder),
        "created": backup.created.isoformat(),
        "command": backup.command,
        "cluster": vars(backup.cluster),
        "continues": list(backup.attempt.continues),
        "crdCount": len(backup.crd_files),
        "objectCount": backup.object_count,
    }


def pruned_text(left: BackupListing, pruned: list[Backup], dry_run: bool, style: Style) -> str:
    listed = listing_text(replace(left, backups=tuple(pruned)), style) if pruned or left.unreadable else ""
    return f"{listed}{_pruned_summary(left, pruned, dry_run)}\n"


def pruned_page(left: BackupListing, pruned: list[Backup], dry_run: bool) -> Page:
    rows = (tuple(map(code, row)) for row in _rows(pruned))
    return Page(_pruned_summary(left, pruned, dry_run), [table(_TITLES, rows)])


def pruned_data(left: BackupListing, pruned: list[Backup], dry_run: bool) -> Json:
    return {**listing_data(left), "pruned": [_backup_data(backup) for backup in pruned], "dryRun": dry_run}


def _pruned_summary(left: BackupListing, pruned: list[Backup], dry_run: bool) -> str:
    going, staying = counted(len(pruned), "backup"), len(left.backups) + len(left.unreadable)
    if dry_run:
        return f"Would delete {going} and keep {staying:,}."
    return f"Deleted {going} and kept {staying:,}."
