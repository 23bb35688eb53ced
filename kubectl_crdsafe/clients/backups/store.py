"""Finds backups, checks them against their checksums, and reads their manifests."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.backups.index import INDEX, INDEX_CHECKSUM, DamagedBackupError, decode_index
from kubectl_crdsafe.model.backup import Backup, BackupFile
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import Json, ObjectName, dig

_ID = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-*"


def backup_root(chosen: Path | None) -> Path:
    if chosen:
        return chosen.absolute()
    # The XDG specification has a relative path ignored.
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    try:
        return (state if state.is_absolute() else Path.home() / ".local" / "state") / "crdsafe" / "backups"
    except RuntimeError as error:
        raise InputError(
            "there is no home folder to keep backups in", "Name one with --backup-dir."
        ) from error


def backup_folders(root: Path) -> list[Path]:
    """Oldest first, to the second. A folder that was renamed still counts if it has an index."""
    try:
        visible = [folder for folder in root.iterdir() if not folder.name.startswith(".")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {root}: {error.strerror}", "Check --backup-dir.") from error
    # An archive of a backup has a name like its own.
    folders = (folder for folder in visible if not os.path.isfile(folder))  # noqa: PTH113
    return sorted(f for f in folders if f.match(_ID) or os.path.exists(f / INDEX_CHECKSUM))  # noqa: PTH110


def read_index(folder: Path) -> Backup:
    with _reading(folder, INDEX) as index:
        data = index.read()
    backup = decode_index(folder, data)
    with _reading(folder, INDEX_CHECKSUM) as checksum:
        if checksum.read().split()[:1] != [hashlib.sha256(data).hexdigest().encode()]:
            raise DamagedBackupError(folder, f"{INDEX} does not match its checksum")
    return backup


def verify(backup: Backup) -> None:
    for file in backup.files:
        with _reading(backup.folder, file.path) as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                raise DamagedBackupError(backup.folder, f"{file.path} does not match its checksum")


def offsets(backup: Backup, file: BackupFile) -> dict[ObjectName, int]:
    """Where each manifest starts, so that it can be read when it is needed and not be held."""
    found, offset = {}, 0
    with _reading(backup.folder, file.path) as stream:
        for line in stream:
            found[ObjectName.of(_manifest(backup, file, line))] = offset
            offset += len(line)
    return found


def read_manifest(backup: Backup, file: BackupFile, offset: int = 0) -> Json:
    with _reading(backup.folder, file.path) as stream:
        stream.seek(offset)
        return _manifest(backup, file, stream.readline())


def _manifest(backup: Backup, file: BackupFile, line: bytes) -> Json:
    try:
        manifest: Json = orjson.loads(line)
    except orjson.JSONDecodeError:
        manifest = {}
    if not all(isinstance(dig(manifest, "metadata", key), str) for key in ("name", "uid")):
        raise DamagedBackupError(backup.folder, f"a line of {file.path} is not a saved object")
    return manifest


@contextmanager
def _reading(folder: Path, path: str) -> Iterator[BufferedReader]:
    try:
        with (folder / path).open("rb") as stream:
            yield stream
    except PermissionError as error:
        raise InputError(
            f"cannot read {folder / path}: {error.strerror}", "A backup is readable by its owner only."
        ) from error
    except OSError as error:
        raise DamagedBackupError(folder, f"{path}: {error.strerror}") from error
