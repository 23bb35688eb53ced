"""Writes a backup, an object at a time, into a hidden folder that gets its name only once it is whole.

Its journal says what the command changes in each object, written down before it does. The count holds the
command to that, and the undo takes back just that. The journal grows while the command runs, so it has no
checksum, and a last line that a kill cut short is ignored.
"""

import hashlib
import json
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from kubectl_crdsafe.clients.backups.store import (
    AS_FOUND,
    INDEX,
    INDEX_CHECKSUM,
    JOURNAL,
    OPEN,
    DamagedBackupError,
    decode_index,
    encode_index,
    file_path,
)
from kubectl_crdsafe.clients.windows import moved
from kubectl_crdsafe.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.kube.backup import Attempt, Backup, BackupFile, ClusterIdentity, Holds, ObjectChange, Why
from kubectl_crdsafe.kube.objects import Json, Resource

_UNFINISHED = ".crdsafe-unfinished-"
_ABANDONED_AFTER = 24 * 3600


class Content(NamedTuple):
    """What goes into one file."""

    holds: Holds
    name: str
    resource: Resource
    manifests: Iterable[Json]
    # If given, a failure to read the manifests goes here, and the backup goes on with those that came.
    if_cut_short: Callable[[ClusterError], None] | None = None


def write_backup(
    root: Path,
    command: str,
    cluster: ClusterIdentity,
    contents: Iterable[Content],
    attempt: Attempt | None = None,
    merge: Callable[[Backup], Iterable[Content]] | None = None,
) -> Backup:
    """With `merge`, the contents go into a backup within the backup, which holds what that makes of them."""
    created = datetime.now(UTC)
    folder = root / f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    backup = Backup(folder, created, command, cluster, (), attempt or Attempt())
    try:
        with _appearing_whole(folder) as draft:
            if merge:
                (draft / AS_FOUND).mkdir(mode=0o700)
                contents = merge(_fill(Backup(draft / AS_FOUND, created, command, cluster, ()), contents))
            backup = replace(_fill(replace(backup, folder=draft), contents), folder=folder)
            if backup.attempt.subjects:
                _write_file(draft / OPEN, [])
    except OSError as error:
        advice = "Make room there or name another folder with --backup-dir, then run the same command again."
        raise CrdsafeError(f"cannot write a backup in {root}: {error.strerror or error}", advice) from error
    return backup


@contextmanager
def passing_backup(like: Backup, contents: Iterable[Content]) -> Iterator[Backup]:
    """A backup beside that one, which lasts only until it has been joined to another."""
    draft = like.folder.with_name(f"{_UNFINISHED}{like.id}-{secrets.token_hex(3)}")
    draft.mkdir(mode=0o700)
    try:
        yield _fill(replace(like, folder=draft, attempt=Attempt()), contents)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def amend(
    backup: Backup, contents: Iterable[Content], superseded: Collection[BackupFile], attempt: Attempt
) -> Backup:
    """Adds files, and then drops those that they replace. At any moment the backup is whole."""
    folder = backup.folder
    last = max((int(Path(f.path).name.partition("-")[0]) for f in backup.files), default=0)
    written = [_write_content(folder, number, content) for number, content in enumerate(contents, last + 1)]
    files = (*(file for file in backup.files if file not in superseded), *filter(None, written))
    index = encode_index(replace(backup, files=files, attempt=attempt))
    before, after = (folder / INDEX_CHECKSUM).read_bytes(), _checksum_line(index)
    for name, data in (INDEX_CHECKSUM, before + after), (INDEX, index), (INDEX_CHECKSUM, after):
        _write_file(draft := folder / f"{name}.new", [data])
        moved(draft, folder / name)
        _sync_folder(folder)
    for file in superseded:
        (folder / file.path).unlink()
    return decode_index(folder, index)


def close(backup: Backup) -> None:
    """Its command has ended well, or was undone, so nothing continues it."""
    for name in (*backup.attempt.continues, backup.id):
        # The folder may be read-only by now, and that is no reason to fail a command that has done its work.
        with suppress(OSError):
            (backup.folder.parent / Path(name).name / OPEN).unlink()


def delete(backup: Backup) -> None:
    """It is hidden first, so that a kill leaves no half of a backup."""
    try:
        shutil.rmtree(moved(backup.folder, backup.folder.with_name(_UNFINISHED + backup.id)))
    except OSError as error:
        advice = "Check the folder's permissions, then run the same command again."
        raise CrdsafeError(f"cannot delete {backup.folder}: {error.strerror or error}", advice) from error


def _fill(empty: Backup, contents: Iterable[Content]) -> Backup:
    written = (_write_content(empty.folder, *numbered) for numbered in enumerate(contents, 1))
    index = encode_index(replace(empty, files=tuple(filter(None, written))))
    _write_file(empty.folder / INDEX, [index])
    _write_file(empty.folder / INDEX_CHECKSUM, [_checksum_line(index)])
    # As it will be read, so that its resources compare equal to those of any other backup.
    return decode_index(empty.folder, index)


def _checksum_line(index: bytes) -> bytes:
    return f"{hashlib.sha256(index).hexdigest()}  {INDEX}\n".encode()


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_abandoned(folder.parent)
    draft = folder.with_name(_UNFINISHED + folder.name)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        for written in (*filter(Path.is_dir, draft.rglob("*")), draft):
            _sync_folder(written)
        moved(draft, folder)
        _sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_abandoned(root: Path) -> None:
    """A killed run leaves its draft behind. A recent one may belong to a run that is still going."""
    for draft in root.glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(draft)


def _write_content(draft: Path, number: int, content: Content) -> BackupFile | None:
    whole = True

    def lines() -> Iterator[bytes]:
        nonlocal whole
        try:
            yield from map(_as_line, content.manifests)
        except ClusterError as error:
            if content.if_cut_short is None:
                raise
            whole = False
            content.if_cut_short(error)

    path = file_path(content.holds, number, content.name)
    (draft / path).parent.mkdir(mode=0o700, exist_ok=True)
    count, checksum = _write_file(draft / path, lines())
    if not (whole or count):
        (draft / path).unlink()
        return None
    holds = Holds.SOME_OBJECTS if content.holds is Holds.ALL_OBJECTS and not whole else content.holds
    return BackupFile(path, holds, content.resource, count, checksum)


def _as_line(manifest: Json) -> bytes:
    try:
        return orjson.dumps(manifest, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:
        # orjson reads deeper nesting than it writes.
        return f"{json.dumps(manifest)}\n".encode()


def _write_file(path: Path, lines: Iterable[bytes]) -> tuple[int, str]:
    """How many lines were written, and their checksum."""
    count, digest = 0, hashlib.sha256()
    with open(path, "xb", opener=_owner_only) as file:
        for line in lines:
            count += 1
            digest.update(line)
            file.write(line)
        file.flush()
        os.fsync(file.fileno())
    return count, digest.hexdigest()


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Journal:
    """It holds where each object's lines are, and reads them when they are needed."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / JOURNAL, threading.Lock()
        self._offsets: dict[str, tuple[int, ...]] = {}

    @classmethod
    def of(cls, folder: Path) -> "Journal":
        """With the lines that are there already."""
        journal = cls(folder)
        for offset, line in journal._lines():
            journal._note(journal._decoded(line), offset)
        return journal

    def __contains__(self, uid: str) -> bool:
        return uid in self._offsets

    def __iter__(self) -> Iterator[ObjectChange]:
        return (self._decoded(line) for _, line in self._lines())

    def changes(self, uid: str) -> list[ObjectChange]:
        """Oldest first."""
        return [self._decoded(next(self._lines(offset))[1]) for offset in self._offsets.get(uid, ())]

    def add(self, change: ObjectChange) -> None:
        self._note(change, self._append(_as_line(vars(change))))

    def take_over(self, earlier: "Journal") -> None:
        """The lines of an earlier try are for the undo. This try is not held to them."""
        for _, line in earlier._lines():
            self._append(line)

    def add_for_undo(self, change: ObjectChange) -> None:
        """For what happened before this try."""
        self._append(_as_line(vars(change)))

    def _append(self, line: bytes) -> int:
        with self._lock, open(self._path, "ab", opener=_owner_only) as file:
            offset = file.tell()
            file.write(line)
        return offset

    def _note(self, change: ObjectChange, offset: int) -> None:
        uid = change.before["metadata"]["uid"]
        self._offsets[uid] = (*self._offsets.get(uid, ()), offset)

    def _lines(self, offset: int = 0) -> Iterator[tuple[int, bytes]]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    yield offset, line
                offset += len(line)

    def _decoded(self, line: bytes) -> ObjectChange:
        try:
            entry = orjson.loads(line)
            str(entry["before"]["metadata"]["uid"])
            return ObjectChange(Why(entry["why"]), entry["before"], entry["after"], entry["plural"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedBackupError(self._path.parent, f"a line of {JOURNAL} is not a change") from error
