"""Backups as a table, as Markdown and as JSON."""

from kubectl_crdsafe.model.backup import Backup, Shelf
from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.report.data import API_VERSION
from kubectl_crdsafe.report.markdown import Page, bullets, code, prose, table
from kubectl_crdsafe.report.style import Style, printable

_TITLES = ("ID", "CONTEXT", "COMMAND", "CRDS", "OBJECTS")


def _rows(shelf: Shelf) -> list[tuple[str, ...]]:
    return [
        (b.id, printable(b.cluster.context), b.command, f"{len(b.crd_files):,}", f"{b.object_count:,}")
        for b in shelf.backups
    ]


def shelf_text(shelf: Shelf, style: Style) -> str:
    rows = _rows(shelf)
    widths = [max(map(len, column)) for column in zip(_TITLES, *rows, strict=True)]
    titles, *lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in (_TITLES, *rows))
    listed = [style.paint(titles, "bold"), *map(printable, lines)] if rows else []
    problems = [style.paint(error.problem, "red") for error in shelf.unreadable.values()]
    return "\n".join(listed + problems or [printable(f"No backups in {shelf.root}")]) + "\n"


def shelf_page(shelf: Shelf) -> Page:
    problems = (f"**Unreadable:** {prose(error.problem)}" for error in shelf.unreadable.values())
    newest_first = (tuple(map(code, row)) for row in reversed(_rows(shelf)))
    return Page(
        f"{counted(len(shelf.backups), 'backup')}.", [bullets(problems), table(_TITLES, newest_first)]
    )


def shelf_data(shelf: Shelf) -> Json:
    return {
        "apiVersion": API_VERSION,
        "backups": [_backup(backup) for backup in shelf.backups],
        "unreadable": [{"id": name, "message": error.problem} for name, error in shelf.unreadable.items()],
    }


def _backup(backup: Backup) -> Json:
    return {
        "id": backup.id,
        "path": str(backup.folder),
        "created": backup.created.isoformat(),
        "command": backup.command,
        "cluster": vars(backup.cluster),
        "crdCount": len(backup.crd_files),
        "objectCount": backup.object_count,
    }
