"""A backup's index, and the names of the files that it lists."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import orjson

from kubectl_crdsafe import __version__
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.backup import Attempt, Backup, BackupFile, ClusterIdentity, Holds, ReleaseBefore
from kubectl_crdsafe.kube.objects import ObjectName, Resource, dig

_FORMAT = 1
INDEX = "index.json"
INDEX_CHECKSUM = "index.json.sha256"
# An empty file, until the command that took the backup has ended well.
OPEN = "open"
# In a backup that continues another: a backup of what this try alone found.
AS_FOUND = "as-found"
JOURNAL = "changes.json"

_FILE_PATH = re.compile(r"(crds|objects|older-versions)/[0-9]+-[a-z0-9._-]*\.json")
_FOLDERS = {Holds.CRD: "crds", Holds.OLDER_VERSION: "older-versions"}
_LONGEST_LABEL = 100

Value = TypeVar("Value")


class DamagedBackupError(InputError):
    def __init__(self, folder: Path, damage: str) -> None:
        super().__init__(
            f"backup {folder.name} is damaged: {damage}",
            f"Choose another with `backup --list`. Its manifests can still be read by hand in {folder}",
        )


def file_path(holds: Holds, number: int, name: str) -> str:
    """The number makes it unique. The name, which comes from the cluster, is only a label for people."""
    label = re.sub(r"[^a-z0-9.-]", "_", name[:_LONGEST_LABEL])
    return f"{_FOLDERS.get(holds, 'objects')}/{number:04}-{label}.json"


def encode_index(backup: Backup) -> bytes:
    index = {
        "format": _FORMAT,
        "writtenBy": f"crdsafe {__version__}",
        "created": backup.created.isoformat(),
        "command": backup.command,
        "cluster": vars(backup.cluster),
        "subjects": backup.attempt.subjects,
        "goals": dict(backup.attempt.goals),
        "continues": backup.attempt.continues,
        "restoreFlags": backup.attempt.restore_flags,
        "releases": list(map(_encode_release, backup.attempt.releases)),
        "hooks": backup.attempt.hooks,
        "files": [
            {
                "path": file.path,
                "holds": file.holds,
                "group": file.resource.group,
                "version": file.resource.version,
                "plural": file.resource.plural,
                "kind": file.resource.kind,
                "namespaced": file.resource.namespaced,
                "count": file.count,
                "sha256": file.sha256,
            }
            for file in backup.files
        ],
    }
    return orjson.dumps(index, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _encode_release(found: ReleaseBefore) -> dict[str, object]:
    claims = [{"revision": number, "recipe": recipe} for number, recipe in found.claims]
    return vars(found) | vars(found.name) | {"claims": claims}


def decode_index(folder: Path, data: bytes) -> Backup:
    """Keys that it does not know are ignored, so that a later release may add some."""
    try:
        index = orjson.loads(data)
        if (written := _field(index, "format", int)) != _FORMAT:
            raise InputError(
                f"backup {folder.name} has format {written}, which this release cannot read",
                "Use a newer release of crdsafe.",
            )
        created = datetime.fromisoformat(_field(index, "created", str))
        if not created.tzinfo:
            raise ValueError("`created` has no time zone")
        cluster = (_field(index.get("cluster"), key, str) for key in ("uid", "server", "context"))
        files = tuple(map(_decode_file, _field(index, "files", list)))
        command = _field(index, "command", str)
        return Backup(folder, created, command, ClusterIdentity(*cluster), files, _decode_attempt(index))
    except ValueError as error:
        raise DamagedBackupError(folder, f"{INDEX}: {error}") from error


def _decode_attempt(index: Any) -> Attempt:
    """The first release wrote none of these keys."""

    def words(key: str) -> tuple[str, ...]:
        return tuple(map(str, _field(index, key, list))) if key in index else ()

    goals = _field(index, "goals", dict) if "goals" in index else {}
    releases = map(_decode_release, _field(index, "releases", list) if "releases" in index else ())
    return Attempt(
        words("subjects"),
        tuple(goals.items()),
        words("continues"),
        words("restoreFlags"),
        tuple(releases),
        bool(index.get("hooks")),
    )


def _decode_release(entry: Any) -> ReleaseBefore:
    name = ObjectName(_field(entry, "namespace", str), _field(entry, "name", str))
    own, copies = (tuple(_field(entry, key, list)) for key in ("own", "copies"))
    if not all(isinstance(number, int) for number in (*own, *copies)):
        raise ValueError(f"a revision of release {name} is not a number")
    return ReleaseBefore(
        name,
        _field(entry, "revision", int),
        _field(entry, "last", int),
        _field(entry, "installed", str),
        _field(entry, "uninstalls", bool),
        own,
        copies,
        _field(entry, "began", str),
        tuple(
            (_field(claim, "revision", int), _field(claim, "recipe", str))
            for claim in _field(entry, "claims", list)
        ),
    )


def _decode_file(entry: Any) -> BackupFile:
    path = _field(entry, "path", str)
    if not _FILE_PATH.fullmatch(path):
        raise ValueError(f"{path!r} is not a file of a backup")
    group, version, plural, kind = (_field(entry, key, str) for key in ("group", "version", "plural", "kind"))
    return BackupFile(
        path,
        Holds(_field(entry, "holds", str)),
        Resource(group, version, plural, kind, _field(entry, "namespaced", bool)),
        _field(entry, "count", int),
        _field(entry, "sha256", str),
    )


def _field(entry: Any, key: str, kind: type[Value]) -> Value:
    value = dig(entry, key)
    if type(value) is not kind:
        raise ValueError(f"`{key}` is missing or of the wrong type")
    return value
