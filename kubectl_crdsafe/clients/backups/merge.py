"""Joins what one command saved at two moments, so that one restore undoes both.

The earlier copy of each CRD and object wins, since the later one may show what the command did to it. The
exception is an object that only other people can have changed in between: an undo must not cost their edit.
"""

from collections.abc import Callable, Collection, Iterator

from kubectl_crdsafe.clients.backups.store import crd_manifests, manifests, offsets, read_manifest
from kubectl_crdsafe.clients.backups.writer import Content, Journal, amend
from kubectl_crdsafe.kube.backup import Attempt, Backup, BackupFile, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, owners_of

# They edit objects themselves, and not just through a CRD or by deleting them.
EDITING_VERBS = ("restore", "unstick")
# Given a kind and the earlier and the later copy of an object, whether the later one is to be kept.
LaterWins = Callable[[str, Json, Json], bool]


def merged(earlier: Backup, later: Backup, later_wins: LaterWins | None = None) -> Iterator[Content]:
    """All that either holds."""
    superseded = _superseded(earlier, later)
    for name, manifest in crd_manifests(earlier).items():
        yield Content(Holds.CRD, name, CRDS, [manifest])
    yield from _additions(earlier, later, later_wins or between_tries(earlier, later))
    for file in earlier.files:
        if file.holds is not Holds.CRD and file not in superseded:
            yield Content(file.holds, file.resource.qualified_name, file.resource, manifests(earlier, file))


def add_to(backup: Backup, later: Backup, later_wins: LaterWins, attempt: Attempt) -> Backup:
    """Joins them in place, and writes only the kinds that `later` has."""
    return amend(backup, _additions(backup, later, later_wins), _superseded(backup, later), attempt)


def between_tries(earlier: Backup, later: Backup) -> LaterWins:
    before, after = crd_manifests(earlier), crd_manifests(later)
    rewritten = {n for n in before if n not in after or Crd(before[n]).revision != Crd(after[n]).revision}
    attempt, changed = earlier.attempt, Journal.of(earlier.folder)
    edits = later.verb in EDITING_VERBS or "--overwrite" in attempt.restore_flags or attempt.hooks

    def later_wins(kind: str, was: Json, now: Json) -> bool:
        return not (edits or kind in rewritten or was["metadata"]["uid"] in changed) and is_edit(was, now)

    return later_wins


def is_edit(earlier: Json, later: Json) -> bool:
    """Whether it is the same object, and neither a deletion nor the garbage collector has reached it."""

    def standing(manifest: Json) -> tuple[object, ...]:
        metadata = manifest["metadata"]
        return metadata["uid"], metadata.get("deletionTimestamp"), owners_of(manifest)

    return standing(earlier) == standing(later)


def _kinds(backup: Backup) -> Collection[str]:
    return dict.fromkeys(file.resource.qualified_name for file in backup.object_files)


def _superseded(earlier: Backup, later: Backup) -> list[BackupFile]:
    kinds = _kinds(later)
    return [file for file in earlier.object_files if file.resource.qualified_name in kinds]


def _additions(earlier: Backup, later: Backup, later_wins: LaterWins) -> Iterator[Content]:
    known = crd_manifests(earlier).keys() if later.crd_files else ()
    for name, manifest in crd_manifests(later).items():
        if name not in known:
            yield Content(Holds.CRD, name, CRDS, [manifest])
    for kind in _kinds(later):
        yield from _objects(kind, earlier, later, later_wins)
    seen = {file.resource for file in earlier.files if file.holds is Holds.OLDER_VERSION}
    for file in later.files:
        if file.holds is Holds.OLDER_VERSION and file.resource not in seen:
            yield Content(file.holds, file.resource.qualified_name, file.resource, manifests(later, file))


def _objects(kind: str, earlier: Backup, later: Backup, later_wins: LaterWins) -> Iterator[Content]:
    """One file for each version that the objects were read at. Only the later backup is indexed."""
    old, new = ([f for f in b.object_files if f.resource.qualified_name == kind] for b in (earlier, later))
    places = {file: offsets(later, file) for file in new}
    names = (ObjectName.of(manifest) for file in old for manifest in manifests(earlier, file))
    in_both = {name for name in names if any(name in place for place in places.values())}

    def copies(olds: list[BackupFile], news: list[BackupFile]) -> Iterator[Json]:
        for was in (manifest for file in olds for manifest in manifests(earlier, file)):
            name = ObjectName.of(was)
            rivals = (read_manifest(later, file, places[file][name]) for file in news if name in places[file])
            yield next((now for now in rivals if later_wins(kind, was, now)), was)
        for file in news:
            yield from (now for now in manifests(later, file) if ObjectName.of(now) not in in_both)

    for resource in dict.fromkeys(file.resource for file in (*old, *new)):
        olds, news = ([file for file in files if file.resource == resource] for files in (old, new))
        whole = any(file.holds is Holds.ALL_OBJECTS for file in (*olds, *news))
        yield Content(Holds.ALL_OBJECTS if whole else Holds.SOME_OBJECTS, kind, resource, copies(olds, news))
