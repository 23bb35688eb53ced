"""Backups as a table, and as JSON."""

from kubectl_crdsafe.model.backup import Backup, Shelf
from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.report.data import API_VERSION
from kubectl_crdsafe.report.style import Style, printable

_TITLES = ("ID", "CONTEXT", "COMMAND", "CRDS", "OBJECTS")


def shelf_text(shelf: Shelf, style: Style) -> str:
    rows = [
        (b.id, printable(b.cluster.context), b.command, f"{len(b.crd_files):,}", f"{b.object_count:,}")
        for b in shelf.backups
    ]
    widths = [max(map(len, column)) for column in zip(_TITLES, *rows, strict=True)]
    titles, *lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in (_TITLES, *rows))
    table = [style.paint(titles, "bold"), *map(printable, lines)] if rows else []
    problems = [style.paint(error.problem, "red") for error in shelf.unreadable.values()]
    return "\n".join(table + problems or [printable(f"No backups in {shelf.root}")]) + "\n"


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
