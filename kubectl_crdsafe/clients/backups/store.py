"""The backups on disk: their index, and how one is chosen, checked against its checksums and read.

A file holds one manifest to a line, so objects can be streamed or found by offset and need not be held. The
backups taken since a given one also tell which schemas its CRDs have had.
"""

import fnmatch
import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeVar

import orjson

from kubectl_crdsafe import __version__
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.backup import (
    Attempt,
    Backup,
    BackupFile,
    BackupListing,
    ClusterIdentity,
    Holds,
    ReleaseBefore,
)
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, dig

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
_ID = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-*"
_ID_SUFFIX = re.compile("[0-9a-f]{6}")
LATEST = "latest"
_LISTING = "`backup --list` shows what is there, and --backup-dir names another folder."
# These save CRDs only for the sake of their objects.
_WRITING_NO_SCHEMA = ("migrate", "repair", "allow", "move", "unstick")


class DamagedBackupError(InputError):
    def __init__(self, folder: Path, damage: str) -> None:
        advice = f"Choose another with `backup --list`. Its manifests can still be read by hand in {folder}"
        super().__init__(f"backup {folder.name} is damaged: {damage}", advice)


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
            problem = f"backup {folder.name} has format {written}, which this release cannot read"
            raise InputError(problem, "Use a newer release of crdsafe.")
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
    subjects, continues, flags = words("subjects"), words("continues"), words("restoreFlags")
    hooks = bool(index.get("hooks"))
    return Attempt(subjects, tuple(goals.items()), continues, flags, tuple(releases), hooks)


def _decode_release(entry: Any) -> ReleaseBefore:
    name = ObjectName(_field(entry, "namespace", str), _field(entry, "name", str))
    own, copies = (tuple(_field(entry, key, list)) for key in ("own", "copies"))
    if not all(isinstance(number, int) for number in (*own, *copies)):
        raise ValueError(f"a revision of release {name} is not a number")
    revision, last = _field(entry, "revision", int), _field(entry, "last", int)
    installed, uninstalls = _field(entry, "installed", str), _field(entry, "uninstalls", bool)
    began = _field(entry, "began", str)
    claimed = _field(entry, "claims", list)
    claims = tuple((_field(claim, "revision", int), _field(claim, "recipe", str)) for claim in claimed)
    return ReleaseBefore(name, revision, last, installed, uninstalls, own, copies, began, claims)


def _decode_file(entry: Any) -> BackupFile:
    path = _field(entry, "path", str)
    if not _FILE_PATH.fullmatch(path):
        raise ValueError(f"{path!r} is not a file of a backup")
    group, version, plural, kind = (_field(entry, key, str) for key in ("group", "version", "plural", "kind"))
    holds = Holds(_field(entry, "holds", str))
    resource = Resource(group, version, plural, kind, _field(entry, "namespaced", bool))
    return BackupFile(path, holds, resource, _field(entry, "count", int), _field(entry, "sha256", str))


def _field(entry: Any, key: str, kind: type[Value]) -> Value:
    value = dig(entry, key)
    if type(value) is not kind:
        raise ValueError(f"`{key}` is missing or of the wrong type")
    return value


def backup_root(chosen: Path | None) -> Path:
    if chosen:
        return chosen.absolute()
    # The XDG specification has a relative path ignored.
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    try:
        return (state if state.is_absolute() else Path.home() / ".local" / "state") / "crdsafe" / "backups"
    except RuntimeError as error:
        problem = "there is no home folder to keep backups in"
        raise InputError(problem, "Name one with --backup-dir.") from error


def read_listing(root: Path, but: Collection[str] = ()) -> BackupListing:
    """`but` are the IDs of backups to pass over."""
    backups, unreadable = [], {}
    for folder in _backup_folders(root, but):
        try:
            backups.append(read_index(folder))
        except InputError as error:
            unreadable[folder.name] = error
    return BackupListing(root, tuple(sorted(backups, key=lambda backup: backup.created)), unreadable)


def _backup_folders(root: Path, but: Collection[str]) -> list[Path]:
    """Oldest first, to the second. A folder that was renamed still counts if it has an index."""
    try:
        names = sorted(os.listdir(root))  # noqa: PTH208
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {root}: {error.strerror}", "Check --backup-dir.") from error
    visible = (root / name for name in names if not name.startswith(".") and name not in but)
    # An archive of a backup has a name like its own.
    folders = (folder for folder in visible if not os.path.isfile(folder))  # noqa: PTH113
    return [f for f in folders if f.match(_ID) or os.path.exists(f / INDEX_CHECKSUM)]  # noqa: PTH110


def read_index(folder: Path) -> Backup:
    with _reading(folder, INDEX) as index:
        data = index.read()
    backup = decode_index(folder, data)
    with _reading(folder, INDEX_CHECKSUM) as checksum:
        # While a backup is being added to, the file has the checksums of both indexes.
        if hashlib.sha256(data).hexdigest().encode() not in checksum.read().split():
            raise DamagedBackupError(folder, f"{INDEX} does not match its checksum")
    return backup


def choose(listing: BackupListing, wanted: str, cluster: ClusterIdentity) -> Backup:
    if wanted == LATEST:
        return _latest(listing, cluster)
    if wanted in listing.unreadable:
        raise listing.unreadable[wanted]
    for backup in listing.backups:
        if backup.id == wanted:
            return backup
    raise InputError(f"there is no backup {wanted} in {listing.root}", _LISTING)


def _latest(listing: BackupListing, cluster: ClusterIdentity) -> Backup:
    """A restore's own backups do not count, so that an interrupted `restore latest` can be run again."""
    ours = [b for b in listing.backups if b.cluster.is_same(cluster) and not b.taken_by_restore]
    # One that cannot be read may be the one that is meant, so an older one must not stand in for it.
    newest = f"{ours[-1].created:%Y%m%d-%H%M%S}" if ours else ""
    if doubtful := [name for name in listing.unreadable if name >= newest]:
        raise listing.unreadable[max(doubtful)]
    if not ours:
        problem = f"there is no backup of this cluster ({cluster.context}) in {listing.root}"
        raise InputError(problem, _LISTING)
    return ours[-1]


def open_ids(root: Path) -> set[str]:
    """The backups whose command has not ended well."""
    # Every command that writes asks this, and `Path.glob` would make it pay for a path object per backup.
    try:
        names = fnmatch.filter(os.listdir(root), _ID)  # noqa: PTH208
    except OSError:
        return set()
    return {name for name in names if os.access(f"{root}/{name}/{OPEN}", os.F_OK)}


def open_backups(root: Path) -> Iterator[Backup]:
    """Those whose index can be read."""
    for name in open_ids(root):
        try:
            yield read_index(root / name)
        except InputError:
            continue


def as_found(backup: Backup) -> Backup:
    """What this try found on the cluster, without what it took over from earlier ones."""
    return read_index(backup.folder / AS_FOUND) if backup.attempt.continues else backup


def is_untouched(backup: Backup) -> bool:
    """Whether nobody has renamed it, linked it in from elsewhere, or put files of their own into it."""
    folder = backup.folder
    try:
        parts = {"": backup} | ({AS_FOUND: as_found(backup)} if backup.attempt.continues else {})
    except InputError:
        return False
    own = {OPEN, JOURNAL}
    for within, part in parts.items():
        own |= {posixpath.join(within, n) for n in (INDEX, INDEX_CHECKSUM, *(f.path for f in part.files))}
    stamp, _, suffix = folder.name.rpartition("-")
    is_named = stamp == f"{backup.created:%Y%m%d-%H%M%S}" and _ID_SUFFIX.fullmatch(suffix)
    return bool(is_named) and not folder.is_symlink() and own.issuperset(_files_in(str(folder)))


def _files_in(folder: str, within: str = "") -> Iterator[str]:
    """Relative to the folder. A prune asks this of each backup, and `Path.rglob` is much slower."""
    with suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(entry.path, f"{within}{entry.name}/")
            elif not (entry.is_symlink() and Path(entry).is_dir()):
                yield within + entry.name


def verify(backup: Backup) -> None:
    for file in backup.files:
        with _reading(backup.folder, file.path) as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                raise DamagedBackupError(backup.folder, f"{file.path} does not match its checksum")


def offsets(backup: Backup, file: BackupFile, wanted: Callable[[Json], bool] = bool) -> dict[ObjectName, int]:
    """Where each manifest starts, so that it can be read when it is needed and not be held."""
    found, offset = {}, 0
    with _reading(backup.folder, file.path) as stream:
        for line in stream:
            if wanted(manifest := _manifest(backup, file, line)):
                found[ObjectName.of(manifest)] = offset
            offset += len(line)
    return found


def manifests(backup: Backup, file: BackupFile) -> Iterator[Json]:
    with _reading(backup.folder, file.path) as stream:
        for line in stream:
            yield _manifest(backup, file, line)


def crd_manifests(backup: Backup) -> dict[str, Json]:
    found = (read_manifest(backup, file) for file in backup.crd_files)
    return {manifest["metadata"]["name"]: manifest for manifest in found}


def saved_crds(backup: Backup) -> dict[str, Crd]:
    return {name: Crd(found, origin=f"backup {backup.id}") for name, found in crd_manifests(backup).items()}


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
        problem = f"cannot read {folder / path}: {error.strerror}"
        raise InputError(problem, "A backup is readable by its owner only.") from error
    except OSError as error:
        raise DamagedBackupError(folder, f"{path}: {error.strerror}") from error


def left_alone(backup: Backup, listing: BackupListing) -> set[str]:
    """The saved CRDs that are known not to have changed through that command.

    A controller that Helm deploys may write its CRD at any time, so there it takes a later command that
    found the CRD as it was saved.
    """
    saved = saved_crds(backup)
    if backup.verb in _WRITING_NO_SCHEMA:
        return set(saved)
    unwritten = saved.keys() - backup.written_crds if backup.attempt.releases else set()
    untouched = set()
    for later in listing.backups:
        is_later = later.created > backup.created and later.cluster.is_same(backup.cluster)
        if is_later and not later.taken_by_restore and (names := unwritten & later.written_crds):
            with suppress(InputError):
                found = saved_crds(later)
                untouched |= {n for n in names & found.keys() if found[n].revision == saved[n].revision}
    return untouched


def crds_saved_since(backup: Backup, listing: BackupListing) -> dict[str, list[Crd]]:
    """Every command saves a CRD before it replaces it, so later backups tell which schemas it has had."""
    names, copies = saved_crds(backup).keys(), defaultdict(list)
    began = next((b.created for b in listing.backups if b.id in backup.attempt.continues), backup.created)
    older = {b.id for b in listing.backups if b.created < began}
    # Afresh, since the restore may have taken backups of its own since that listing.
    for later in read_listing(listing.root, but=older).backups:
        if later.created >= began and later.cluster.is_same(backup.cluster):
            try:
                found = saved_crds(as_found(later))
            except InputError:
                continue
            for name in found.keys() & names:
                copies[name].append(found[name])
    return copies
