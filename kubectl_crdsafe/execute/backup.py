"""Saves what later steps will change, as it is now."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.backups.store import backup_root
from kubectl_crdsafe.clients.backups.writer import Content, write_backup
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.identity import identity_of
from kubectl_crdsafe.clients.paging import PAGE_SIZE
from kubectl_crdsafe.execute.run import Run, perform
from kubectl_crdsafe.model.backup import Holds
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.finalizers import is_built_in
from kubectl_crdsafe.model.objects import CRDS, NAMESPACES, Json, ObjectName, Resource, dig
from kubectl_crdsafe.model.plan import SavedBackup
from kubectl_crdsafe.model.restore import SaveBeforeOverwriting
from kubectl_crdsafe.model.steps import SaveBackup
from kubectl_crdsafe.schema.stranded import Stranded


@perform.register
def _save(step: SaveBackup, run: Run) -> None:
    root = backup_root(run.backup_dir)
    backup = write_backup(root, f"{run.program} {run.verb}", identity_of(run.cluster), _contents(step, run))
    flags = ["--backup-dir", str(root)] if run.backup_dir else []
    flags += ["--migrate"] if step.undo_migrates else []
    flags += ["--overwrite"] if isinstance(step, SaveBeforeOverwriting) else []
    # A step that saves an object which is being deleted is about to let it go.
    flags += ["--revive"] if any(_is_going(manifest) for _, manifest in step.objects) else []
    undo = f"{run.program} {shlex.join(('restore', backup.id, *flags, *run.target_flags))}"
    run.backups.append(SavedBackup(backup.id, str(backup.folder), undo))
    # Said at once, since a run that is killed prints no report.
    run.console.note(f"Saved backup {backup.id}. To restore it: {undo}")


def _contents(step: SaveBackup, run: Run) -> Iterator[Content]:
    with_objects = {crd.name for crd in step.objects_of}
    chosen: dict[Resource, set[ObjectName]] = defaultdict(set)
    for resource, manifest in (*step.objects, *_going_with(step.objects, run.cluster)):
        if resource.qualified_name not in with_objects:
            chosen[replace(resource, singular="", short_names=(), verbs=())].add(ObjectName.of(manifest))
    names = {crd.name for crd in step.crds} | with_objects | {crd.name for crd in chosen.pop(CRDS, ())}
    for crd in filter(None, concurrently(run.cluster.crd, sorted(names))):
        yield Content(Holds.CRD, crd.name, CRDS, [crd.manifest])
        if crd.name in with_objects:
            yield from _objects_of(crd, run)
    for resource, wanted in chosen.items():
        fullest = _fullest(resource, run.cluster)
        objects = _these_objects(fullest, sorted(wanted), run)
        yield Content(Holds.SOME_OBJECTS, resource.qualified_name, fullest, objects)


def _fullest(resource: Resource, cluster: Cluster) -> Resource:
    """Without a webhook, a read at another version than the storage one drops what that schema lacks."""
    manifest = None if is_built_in(resource.group) else _if_allowed(cluster, CRDS, resource.qualified_name)
    if manifest is None or (crd := Crd(manifest)).conversion_webhook is not None:
        return resource
    return replace(resource, version=crd.readable_version or resource.version)


def _going_with(
    objects: Sequence[tuple[Resource, Json]], cluster: Cluster
) -> Iterator[tuple[Resource, Json]]:
    """A namespace or CRD that is being deleted goes with its last object, which needs it to come back."""
    holders = {(CRDS, resource.qualified_name) for resource, _ in objects}
    holders |= {(NAMESPACES, name) for _, manifest in objects if (name := ObjectName.of(manifest).namespace)}
    for resource, name in holders:
        if (holder := _if_allowed(cluster, resource, name)) and _is_going(holder):
            yield resource, holder


def _if_allowed(cluster: Cluster, resource: Resource, name: str) -> Json | None:
    try:
        return cluster.get(resource, name)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _is_going(manifest: Json) -> bool:
    return bool(dig(manifest, "metadata", "deletionTimestamp"))


def _objects_of(crd: Crd, run: Run) -> Iterator[Content]:
    resource, stranded = _readable(crd), Stranded(crd)
    yield Content(Holds.ALL_OBJECTS, crd.name, resource, _every_object(resource, run))
    for older in map(crd.resource, stranded.versions):
        yield Content(Holds.OLDER_VERSION, crd.name, older, filter(stranded.paths, _every_object(older, run)))


def _readable(crd: Crd) -> Resource:
    if crd.readable_version is None:
        raise ClusterError(
            f"cannot back up the objects of {crd.name}: it serves no version to read them at",
            f"Set `served: true` on {crd.storage_version}, then run the same command again.",
        )
    return crd.resource(crd.readable_version)


def _every_object(resource: Resource, run: Run) -> Iterator[Json]:
    try:
        for saved, manifest in enumerate(run.cluster.list(resource)):
            if saved % PAGE_SIZE == 0:
                run.console.progress(f"Backing up {resource.qualified_name}: {saved:,} saved")
            yield manifest
    except ApiError as error:
        raise ClusterError(
            f"cannot back up the objects of {resource.qualified_name}: {error.message}",
            error.next_step or f"Try again once this works: kubectl get {resource.qualified_name} -A",
        ) from error


def _these_objects(resource: Resource, names: list[ObjectName], run: Run) -> Iterator[Json]:
    for start in range(0, len(names), PAGE_SIZE):
        page = names[start : start + PAGE_SIZE]
        yield from filter(None, concurrently(lambda n: run.cluster.get(resource, n.name, n.namespace), page))
