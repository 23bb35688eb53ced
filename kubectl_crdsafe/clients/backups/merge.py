"""Joins what two tries of one command saved, so that one restore undoes both.

The earlier copy of each CRD and object wins, since the later one may show what the first try did to it. The
exception is an object that only other people can have changed in between: an undo must not cost their edit.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kubectl_crdsafe.clients.backups.store import crd_manifests, manifests, offsets, read_manifest
from kubectl_crdsafe.clients.backups.writer import Content
from kubectl_crdsafe.kube.backup import Backup, BackupFile, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, Resource, owners_of

# They edit objects themselves, and not just through a CRD or by deleting them.
_EDITING_VERBS = ("restore", "unstick")


class _Copy(NamedTuple):
    backup: Backup
    file: BackupFile
    offset: int

    def read(self) -> Json:
        return read_manifest(*self)


def merged(earlier: Backup, later: Backup) -> Iterator[Content]:
    before, after = crd_manifests(earlier), crd_manifests(later)
    for name, manifest in sorted((after | before).items()):
        yield Content(Holds.CRD, name, CRDS, [manifest])
    rewritten = {n for n in before if n not in after or Crd(before[n]).revision != Crd(after[n]).revision}
    edits = later.verb in _EDITING_VERBS or "--overwrite" in earlier.attempt.restore_flags
    for kind in dict.fromkeys(f.resource.qualified_name for b in (earlier, later) for f in b.object_files):
        untouched = kind not in rewritten and not edits
        yield from _objects(kind, earlier, later, untouched)
    seen = set()
    for backup in earlier, later:
        for file in backup.files:
            if file.holds is Holds.OLDER_VERSION and file.resource not in seen:
                seen.add(file.resource)
                yield Content(
                    file.holds, file.resource.qualified_name, file.resource, manifests(backup, file)
                )


def _objects(kind: str, earlier: Backup, later: Backup, untouched: bool) -> Iterator[Content]:
    """One file for each version that the objects were read at."""
    files = [(b, f) for b in (earlier, later) for f in b.object_files if f.resource.qualified_name == kind]
    chosen: dict[ObjectName, _Copy] = {}
    for backup, file in files:
        for name, offset in offsets(backup, file).items():
            copy = _Copy(backup, file, offset)
            if name not in chosen or (untouched and _is_edit(chosen[name].read(), copy.read())):
                chosen[name] = copy
    by_version: dict[Resource, list[_Copy]] = {files[0][1].resource: []}
    for copy in chosen.values():
        by_version.setdefault(copy.file.resource, []).append(copy)
    whole = {file.resource for _, file in files if file.holds is Holds.ALL_OBJECTS}
    for resource, copies in by_version.items():
        holds = Holds.ALL_OBJECTS if resource in whole else Holds.SOME_OBJECTS
        yield Content(holds, kind, resource, map(_Copy.read, copies))


def _is_edit(earlier: Json, later: Json) -> bool:
    """Whether it is the same object, and neither a deletion nor the garbage collector has reached it."""

    def standing(manifest: Json) -> tuple[object, ...]:
        metadata = manifest["metadata"]
        return (
            manifest.get("apiVersion"),
            metadata["uid"],
            metadata.get("deletionTimestamp"),
            owners_of(manifest),
        )

    return standing(earlier) == standing(later)
