"""Backups as a table, as Markdown and as JSON."""

from dataclasses import replace

from kubectl_crdsafe.core.report.columns import aligned
from kubectl_crdsafe.core.report.data import API_VERSION
from kubectl_crdsafe.core.report.markdown import Page, bullets, code, prose, table
from kubectl_crdsafe.core.report.style import Style, printable
from kubectl_crdsafe.kube.backup import Backup, BackupListing
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted

_TITLES = ("ID", "CONTEXT", "COMMAND", "CRDS", "OBJECTS")


def _rows(listing: BackupListing) -> list[tuple[str, ...]]:
    return [
        (b.id, printable(b.cluster.context), b.command, f"{len(b.crd_files):,}", f"{b.object_count:,}")
        for b in listing.backups
    ]


def listing_text(listing: BackupListing, style: Style) -> str:
    rows = _rows(listing)
    listed = aligned(rows, style, titles=_TITLES) if rows else []
    problems = [style.paint(error.problem, "red") for error in listing.unreadable.values()]
    return "\n".join(listed + problems or [printable(f"No backups in {listing.root}")]) + "\n"


def listing_page(listing: BackupListing) -> Page:
    problems = (f"**Unreadable:** {prose(error.problem)}" for error in listing.unreadable.values())
    newest_first = (tuple(map(code, row)) for row in reversed(_rows(listing)))
    return Page(
        f"{counted(len(listing.backups), 'backup')}.", [bullets(problems), table(_TITLES, newest_first)]
    )


def listing_data(listing: BackupListing) -> Json:
    return {
        "apiVersion": API_VERSION,
        "backups": [_backup(backup) for backup in listing.backups],
        "unreadable": [{"id": name, "message": error.problem} for name, error in listing.unreadable.items()],
    }


def pruned_text(left: BackupListing, pruned: list[Backup], dry_run: bool, style: Style) -> str:
    listed = listing_text(replace(left, backups=tuple(pruned)), style) if pruned or left.unreadable else ""
    return f"{listed}{_pruned_summary(left, pruned, dry_run)}\n"


def pruned_page(left: BackupListing, pruned: list[Backup], dry_run: bool) -> Page:
    rows = (tuple(map(code, row)) for row in _rows(replace(left, backups=tuple(pruned))))
    return Page(_pruned_summary(left, pruned, dry_run), [table(_TITLES, rows)])


def pruned_data(left: BackupListing, pruned: list[Backup], dry_run: bool) -> Json:
    return {**listing_data(left), "pruned": [_backup(backup) for backup in pruned], "dryRun": dry_run}


def _pruned_summary(left: BackupListing, pruned: list[Backup], dry_run: bool) -> str:
    going, staying = counted(len(pruned), "backup"), len(left.backups) + len(left.unreadable)
    return (
        f"Would delete {going} and keep {staying:,}." if dry_run else f"Deleted {going} and kept {staying:,}."
    )


def _backup(backup: Backup) -> Json:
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
