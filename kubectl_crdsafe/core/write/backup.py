"""Saves what later steps will change, as it is now."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from kubectl_crdsafe.clients.backups.merge import merged
from kubectl_crdsafe.clients.backups.store import backup_root
from kubectl_crdsafe.clients.backups.writer import Content, write_backup
from kubectl_crdsafe.clients.cluster import Cluster, in_advance
from kubectl_crdsafe.clients.identity import identity_of
from kubectl_crdsafe.clients.paging import PAGE_SIZE
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.list_failures import missing_version, missing_version_advice
from kubectl_crdsafe.core.model.messages import EarlyResult
from kubectl_crdsafe.core.model.plan import SavedBackup
from kubectl_crdsafe.core.model.steps import SaveBackup, SaveBeforeOverwriting
from kubectl_crdsafe.core.rules.backups import OBJECTS_NOT_SAVED
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.backup import Attempt, Backup, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, Json, ObjectName, Resource, dig
from kubectl_crdsafe.schema.stranded import Stranded


@perform.register
def _save(step: SaveBackup, run: Run) -> None:
    root, earlier = backup_root(run.backup_dir), run.saved
    attempt = replace(run.attempt, restore_flags=_restore_flags(step))
    backup = run.saved = write_backup(
        root,
        f"{run.program} {run.verb}",
        identity_of(run.cluster),
        _contents(step, run),
        _continuing(earlier, attempt) if earlier else attempt,
        partial(merged, earlier) if earlier else None,
    )
    flags = (*(("--backup-dir", str(root)) if run.backup_dir else ()), *backup.attempt.restore_flags)
    undo = f"{run.program} {shlex.join(('restore', backup.id, *flags, *run.target_flags))}"
    # It holds what the run's earlier backups hold, so it alone is the way back.
    is_first, run.backups = not run.backups, [SavedBackup(backup.id, str(backup.folder), undo)]
    if earlier and is_first:
        run.console.note("This backup also holds what an earlier try of this command saved.")
    # Said at once, since a run that is killed prints no report.
    run.console.note(
        EarlyResult(run.backups[0].announcement("restore it" if run.verb == "backup" else "undo"))
    )
    if is_first and os.environ.get("CI") and not run.backup_dir:
        run.console.note(
            f"The backup is in {root}, which may not outlive this CI job. "
            "Keep that folder, or name a lasting one with --backup-dir."
        )


def _restore_flags(step: SaveBackup) -> tuple[str, ...]:
    flags = {
        "--migrate": step.undo_migrates,
        "--overwrite": isinstance(step, SaveBeforeOverwriting),
        # A step that saves an object which is being deleted is about to let it go.
        "--revive": any(_is_going(manifest) for _, manifest in step.objects),
    }
    return tuple(flag for flag, needed in flags.items() if needed)


def _continuing(earlier: Backup, attempt: Attempt) -> Attempt:
    before = earlier.attempt
    # A CRD that an earlier try wrote is one that this try finds unchanged.
    goals = dict(before.goals)
    goals |= {name: goal for name, goal in attempt.goals if goal or name not in goals}
    return Attempt(
        tuple(dict.fromkeys((*before.subjects, *attempt.subjects))),
        tuple(goals.items()),
        (*before.continues, earlier.id),
        tuple(sorted({*before.restore_flags, *attempt.restore_flags})),
    )


def _contents(step: SaveBackup, run: Run) -> Iterator[Content]:
    needed = {crd.name for crd in step.objects_of}
    with_objects = needed | {crd.name for crd in step.as_precaution}
    unlisted: set[str] = set()
    chosen: dict[Resource, set[ObjectName]] = defaultdict(set)
    for resource, manifest in (*step.objects, *_going_with(step.objects, run.cluster)):
        if resource.qualified_name not in needed:
            chosen[replace(resource, singular="", short_names=(), verbs=())].add(ObjectName.of(manifest))
    names = {crd.name for crd in step.crds} | with_objects | {crd.name for crd in chosen.pop(CRDS, ())}

    def opened(name: str) -> list[Content]:
        if not (crd := run.cluster.crd(name)):
            return []
        if_not = None if name in needed else partial(_warn, crd, unlisted, run)
        objects = _objects_of(crd, run, if_not) if name in with_objects else ()
        return [Content(Holds.CRD, name, CRDS, [crd.manifest]), *objects]

    yield from chain.from_iterable(in_advance(opened, sorted(names)))
    for resource, wanted in chosen.items():
        if resource.qualified_name in with_objects - unlisted:
            continue
        yield from _some_objects(resource, sorted(wanted), run.cluster)


def _some_objects(resource: Resource, names: list[ObjectName], cluster: Cluster) -> Iterator[Content]:
    """Without a webhook, a read at one version drops what that schema lacks."""
    kind = resource.qualified_name
    manifest = None if is_built_in(resource.group) else _if_allowed(cluster, CRDS, kind)
    if manifest is None or (crd := Crd(manifest)).conversion_webhook is not None:
        yield Content(Holds.SOME_OBJECTS, kind, resource, cluster.get_each(resource, names))
        return
    fullest, stranded = replace(resource, version=crd.readable_version or resource.version), Stranded(crd)
    yield Content(Holds.SOME_OBJECTS, kind, fullest, cluster.get_each(fullest, names))
    for older in map(crd.resource, stranded.versions):
        yield Content(
            Holds.OLDER_VERSION, kind, older, filter(stranded.paths, cluster.get_each(older, names))
        )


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


def _objects_of(
    crd: Crd, run: Run, if_not: Callable[[ClusterError], None] | None = None
) -> Iterator[Content]:
    try:
        resource, stranded = _readable(crd), Stranded(crd)
    except ClusterError as error:
        if if_not is None:
            raise
        if_not(error)
        return
    yield Content(Holds.ALL_OBJECTS, crd.name, resource, _begun(_every_object(resource, run)), if_not)
    for older in map(crd.resource, stranded.versions):
        showing_more = filter(stranded.paths, _every_object(older, run))
        yield Content(Holds.OLDER_VERSION, crd.name, older, showing_more, if_not)


def _warn(crd: Crd, unlisted: set[str], run: Run, error: ClusterError) -> None:
    if crd.name not in unlisted:
        unlisted.add(crd.name)
        remedy = "The plan finds none of them at risk. --backup=needed leaves such objects out."
        run.findings.append(Finding(OBJECTS_NOT_SAVED, Severity.WARN, crd.name, error.problem, remedy))
        run.console.note(f"warning: {error.problem}. Going on, as the plan finds none of them at risk.")
        if version := missing_version(error.problem):
            run.console.note(missing_version_advice(crd.name, version, run.suggest))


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
            if saved and saved % PAGE_SIZE == 0:
                run.console.progress(f"Backing up {resource.qualified_name}: {saved:,} saved")
            yield manifest
    except ApiError as error:
        raise ClusterError(
            f"cannot back up the objects of {resource.qualified_name}: {error.message}",
            error.next_step or f"Try again once this works: kubectl get {resource.qualified_name} -A",
        ) from error


def _begun(objects: Iterator[Json]) -> Iterator[Json]:
    """Asks for the first page now, while earlier kinds are still being written. A failure waits its turn."""
    first = in_background(lambda: list(islice(objects, 1)))

    def in_full() -> Iterator[Json]:
        yield from first.result()
        yield from objects

    return in_full()
