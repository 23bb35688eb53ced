"""Writes a backup, an object at a time, into a hidden folder that gets its name only once it is whole."""

import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from kubectl_crdsafe.clients.backups.index import INDEX, INDEX_CHECKSUM, encode_index, file_path
from kubectl_crdsafe.model.backup import Backup, BackupFile, ClusterIdentity, Holds
from kubectl_crdsafe.model.errors import CrdsafeError
from kubectl_crdsafe.model.objects import Json, Resource

_UNFINISHED = ".crdsafe-unfinished-"
_ABANDONED_AFTER = 24 * 3600


class Content(NamedTuple):
    """What goes into one file."""

    holds: Holds
    name: str
    resource: Resource
    manifests: Iterable[Json]


def write_backup(root: Path, command: str, cluster: ClusterIdentity, contents: Iterable[Content]) -> Backup:
    created = datetime.now(UTC)
    folder = root / f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    try:
        with _appearing_whole(folder) as draft:
            files = tuple(_write_content(draft, *numbered) for numbered in enumerate(contents, 1))
            backup = Backup(folder, created, command, cluster, files)
            _, checksum = _write_file(draft / INDEX, [encode_index(backup)])
            _write_file(draft / INDEX_CHECKSUM, [f"{checksum}  {INDEX}\n".encode()])
    except OSError as error:
        raise CrdsafeError(
            f"cannot write a backup in {root}: {error.strerror or error}",
            "Make room there or name another folder with --backup-dir, then run the same command again.",
        ) from error
    return backup


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_abandoned(folder.parent)
    draft = folder.with_name(_UNFINISHED + folder.name)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        for written in (*filter(Path.is_dir, draft.iterdir()), draft):
            _sync_folder(written)
        draft.rename(folder)
        _sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_abandoned(root: Path) -> None:
    """A killed run leaves its draft behind. A recent one may belong to a run that is still going."""
    for draft in root.glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(draft)


def _write_content(draft: Path, number: int, content: Content) -> BackupFile:
    path = file_path(content.holds, number, content.name)
    (draft / path).parent.mkdir(mode=0o700, exist_ok=True)
    count, checksum = _write_file(draft / path, map(_line, content.manifests))
    return BackupFile(path, content.holds, content.resource, count, checksum)


def _line(manifest: Json) -> bytes:
    try:
        return orjson.dumps(manifest, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:
        # orjson reads deeper nesting than it writes.
        return f"{json.dumps(manifest)}\n".encode()


def _write_file(path: Path, lines: Iterable[bytes]) -> tuple[int, str]:
    """How many lines were written, and their checksum."""
    count, digest = 0, hashlib.sha256()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        for line in lines:
            count += 1
            digest.update(line)
            file.write(line)
        file.flush()
        os.fsync(file.fileno())
    return count, digest.hexdigest()


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
