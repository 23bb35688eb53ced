"""Saves what a plan's steps may touch, as etcd holds it, before the first of them runs.

A read shows an object only as one version has it, so a kind is read at each version that may be stored. If
something that the plan could harm cannot be saved, the plan blocks. A run has one backup, and adds to it.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import chain, product
from typing import cast

from kubectl_crdsafe.clients.backups import merge
from kubectl_crdsafe.clients.backups.store import as_found, backup_root, manifests, offsets, read_manifest
from kubectl_crdsafe.clients.backups.writer import Content, Journal, amend, passing_backup, write_backup
from kubectl_crdsafe.clients.cluster import Cluster, begun, concurrently, identity_of, in_advance
from kubectl_crdsafe.clients.lists import PAGE_SIZE
from kubectl_crdsafe.core.console import EarlyResult
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, rule
from kubectl_crdsafe.core.listing import is_conversion_failure, missing_version, missing_version_advice
from kubectl_crdsafe.core.plan import NOT_SAVED_ID, SavedBackup
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.run import Run, Saved, perform
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Attempt, Backup, Holds, ObjectChange, Why, last_seen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, Json, ObjectName, Resource
from kubectl_crdsafe.kube.values import overlaid, same_json, values_of, with_values
from kubectl_crdsafe.schema.pruning import Stranded
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted

# Called where some objects cannot be read. Without one, the backup fails.
_IfUnread = Callable[[ClusterError], None] | None


@frozen
class SaveBackup(Step):
    """No command makes this step. It follows from the others."""

    action = "backup"
    target = "backup"
    routine = True
    may_edit = False
    of: Scope = field(default_factory=Scope, compare=False)
    # False under `--backup=needed`, which leaves out the objects that the plan finds safe.
    everything: bool = True

    @property
    def crds(self) -> set[str]:
        return {*self.of.written, *self.of.needed}

    @property
    def with_objects(self) -> set[str]:
        return self.crds if self.everything else self.of.needed

    def describe(self) -> str:
        whole = self.with_objects
        singles = sum(found.resource.qualified_name not in whole for found in self.of.singles)
        parts = [
            counted(len(self.crds), "CRD") if self.crds else "",
            f"the objects of {counted(len(whole), 'CRD')}" if whole else "",
            counted(singles, "object") if singles else "",
        ]
        return "back up " + " and ".join(filter(None, parts))


@perform.register
def save(step: SaveBackup, run: Run) -> None:
    scope = step.of
    singles = [*scope.singles, *_going_with(scope.singles, run.cluster)]
    flags = {
        "--migrate": bool(scope.stored_anew),
        # A step that touches an object which is being deleted is about to let it go.
        "--revive": any(found.deleting for found in singles),
        "--rollback": bool(scope.releases),
    }
    needs = Attempt(restore_flags=tuple(flag for flag, needed in flags.items() if needed))
    run.attempt = run.attempt.followed_by(replace(needs, releases=scope.releases, hooks=bool(scope.hooks)))
    if run.saved:
        add(_contents(step, singles, run), run, lambda kind, was, now: _is_others_edit(was, now, run), scope)
    else:
        _begin(_contents(step, singles, run), run)
        _note_promises(as_found(_saved(run).backup), scope, run)
    saved = _saved(run)
    saved.scope = Scope.of([saved.scope, scope])
    for found in scope.records:
        if record := run.cluster.get(found.resource, found.name.name, found.name.namespace):
            saved.journal.add(ObjectChange(Why.RELEASE, record))
    _announce(saved.backup, run)


def after_a_backup(steps: Sequence[Step], policy: Policy, more: Scope | None = None) -> tuple[Step, ...]:
    """The steps, led by one that saves whatever they may touch."""
    others = tuple(step for step in steps if not isinstance(step, SaveBackup))
    first = SaveBackup(Scope.of([more or Scope(), *(step.scope for step in others)]), policy.saves_everything)
    return (first, *others) if first.crds or first.of.singles else others


OBJECTS_NOT_SAVED = rule(
    NOT_SAVED_ID,
    Severity.BLOCK,
    "Objects that the command could harm cannot be saved",
    """They cannot be listed, or etcd holds them at a version that is not served. Whatever the command erases
    from them could be neither counted nor restored. It only warns of objects that the plan finds safe.""",
)


def unsavable(cluster: Cluster, scope: Scope, suggest: Suggest, *, only_saves: bool = False) -> list[Finding]:
    """With `only_saves`, nothing is harmed, and a kind that cannot be read simply fails the backup."""
    deleted = scope.deleted_crds

    def look(crd: Crd) -> Finding | None:
        if (readable := crd.readable_version) is None:
            return None if only_saves else _unserved_finding(crd, crd.storage_version, suggest)
        try:
            first = next(cluster.list(crd.resource(readable), metadata_only=True, page_size=1), None)
        except ApiError as error:
            if error.is_outage:
                raise
            return None if only_saves else _unlisted_finding(crd.name, error.message)
        # Short of a deletion, what only an older version shows is a migration's to judge.
        stored = crd.stored_versions if crd.name in deleted else [crd.storage_version]
        hidden = [version for version in stored if _may_hide_values(crd, version, readable)]
        return _unserved_finding(crd, hidden[0], suggest) if first and hidden else None

    return list(filter(None, concurrently(look, cluster.crds(sorted(scope.needed)).values())))


def _may_hide_values(crd: Crd, version: str, readable: str) -> bool:
    if version not in crd.versions or version in crd.served_versions:
        return False
    return crd.conversion_webhook is not None or crd.schema(version) != crd.schema(readable)


def _unlisted_finding(crd: str, problem: str) -> Finding:
    message = f"its objects could be harmed, and cannot be saved: {problem}"
    remedy = f"Run the same command again once this works: kubectl get {crd} -A\n"
    return Finding(OBJECTS_NOT_SAVED, Severity.BLOCK, crd, message, remedy)


def _unserved_finding(crd: Crd, version: str, suggest: Suggest) -> Finding:
    message = f"etcd may hold its objects as {version}, which is not served, so they cannot be saved whole"
    found = Finding(OBJECTS_NOT_SAVED, Severity.BLOCK, crd.name, message, version=version)
    advice = f"Serve {version}, then run the same command again"
    return found.fixed_by(advice, serve_command(crd, version, suggest))


def serve_command(crd: Crd, version: str, suggest: Suggest) -> str:
    place = f"/spec/versions/{list(crd.versions).index(version)}"
    patch = [
        {"op": "test", "path": f"{place}/name", "value": version},
        {"op": "replace", "path": f"{place}/served", "value": True},
    ]
    return suggest("kubectl", "patch", "crd", crd.name, "--type=json", "-p", json.dumps(patch))


def _warn(crd: Crd, unlisted: set[str], run: Run, error: ClusterError) -> None:
    is_news = crd.name not in unlisted and not run.policy.allows(OBJECTS_NOT_SAVED, crd.name)
    unlisted.add(crd.name)
    if is_news:
        remedy = "The plan finds none of them at risk. --backup=needed leaves such objects out."
        run.findings.append(Finding(OBJECTS_NOT_SAVED, Severity.WARN, crd.name, error.problem, remedy))
        run.console.note(f"warning: {error.problem}. Going on, as the plan finds none of them at risk.")
        if version := missing_version(error.problem):
            run.console.note(missing_version_advice(crd.name, version, run.suggest))


def add(contents: Iterable[Content], run: Run, later_wins: merge.LaterWins, promising: Scope) -> None:
    """Adds to the run's backup. The edits in `promising` are noted for the objects that come."""
    saved, earlier = _saved(run), run.earlier
    with saved.lock, passing_backup(saved.backup, contents) as later:
        if earlier:
            own = merge.add_to(as_found(saved.backup), later, later_wins, Attempt())
            this_try, any_try = later_wins, merge.between_tries(earlier, own)

            def later_wins(kind: str, was: Json, now: Json) -> bool:
                return this_try(kind, was, now) and any_try(kind, was, now)

        saved.backup = merge.add_to(saved.backup, later, later_wins, whole_attempt(run))
        _note_promises(later, promising, run)


def note_attempt(attempt: Attempt, run: Run) -> None:
    saved, run.attempt = _saved(run), attempt
    with saved.lock:
        saved.backup = amend(saved.backup, (), (), whole_attempt(run))


def _saved(run: Run) -> Saved:
    assert run.saved
    return run.saved


def _is_others_edit(was: Json, now: Json, run: Run) -> bool:
    """Under the same CRD and with no hook, only the steps that the journal knows of edit an object."""
    unwritten = not (run.attempt.hooks or any(run.written.values()) or run.verb in merge.EDITING_VERBS)
    return unwritten and was["metadata"]["uid"] not in _saved(run).journal and merge.is_edit(was, now)


def whole_attempt(run: Run) -> Attempt:
    """This try together with the earlier ones."""
    if not (earlier := run.earlier):
        return run.attempt
    return earlier.attempt.followed_by(replace(run.attempt, continues=(earlier.id,)))


def _begin(contents: Iterable[Content], run: Run) -> None:
    root, earlier, command = backup_root(run.backup_dir), run.earlier, f"{run.program} {run.verb}"
    merging = partial(merge.merged, earlier) if earlier else None
    backup = write_backup(root, command, identity_of(run.cluster), contents, whole_attempt(run), merging)
    run.saved = Saved(backup, Journal(backup.folder))
    if earlier:
        run.saved.journal.take_over(Journal(earlier.folder))
        if not (earlier.attempt.hooks or run.verb in merge.EDITING_VERBS):
            _note_edits_between_tries(run.saved, Journal.of(earlier.folder))
        run.console.note("This backup also holds what an earlier try of this command saved.")


def _note_edits_between_tries(saved: Saved, earlier: Journal) -> None:
    """The earlier copy of an object stays in the backup. If the object goes, its later edits must not."""
    backup, own = saved.backup, as_found(saved.backup)
    for file, later in product(backup.object_files, own.object_files):
        places = offsets(own, later) if file.resource == later.resource else {}
        for was in manifests(backup, file) if places else ():
            place = places.get(ObjectName.of(was))
            if place is not None and merge.is_edit(was, now := read_manifest(own, later, place)):
                last = last_seen(earlier.changes(was["metadata"]["uid"])) or was
                if not same_json(whole := overlaid(values_of(last), values_of(now)), values_of(last)):
                    saved.journal.add_for_undo(ObjectChange(Why.LATE, with_values(now, whole)))


def _announce(backup: Backup, run: Run) -> None:
    """Said at once, since a run that is killed prints no report."""
    root = backup.folder.parent
    flags = (*(("--backup-dir", str(root)) if run.backup_dir else ()), *backup.attempt.restore_flags)
    undo = f"{run.program} {spell('restore', backup.id, *flags, *run.target_flags)}"
    said, run.backups = run.backups, [SavedBackup(backup.id, str(backup.folder), undo)]
    if said != run.backups:
        if said:
            run.console.note("The undo above does not cover the steps to come. Use this one in its place.")
        purpose = "restore it" if run.verb == "backup" else "undo"
        run.console.note(EarlyResult(run.backups[0].announcement(purpose)))
    if not said and os.environ.get("CI") and not run.backup_dir:
        run.console.note(
            f"The backup is in {root}, which may not outlive this CI job. "
            "Keep that folder, or name a lasting one with --backup-dir."
        )


def _note_promises(backup: Backup, scope: Scope, run: Run) -> None:
    replaced = {(found.resource.qualified_name, found.name) for found in scope.replaced}
    kinds = {kind for kind, _ in (*scope.edits, *replaced)}
    for file in backup.object_files:
        kind = file.resource.qualified_name
        for manifest in manifests(backup, file) if kind in kinds else ():
            if (kind, ObjectName.of(manifest)) in replaced:
                _saved(run).journal.add(ObjectChange(Why.PROMISED, manifest))
            else:
                promise(manifest, scope.edited(kind, manifest), run)


def promise(before: Json, after: Json, run: Run) -> None:
    """Notes what a step is about to make of an object."""
    if run.saved and not same_json(values_of(before), values_of(after)):
        run.saved.journal.add(ObjectChange(Why.PROMISED, _slim(before), _slim(after)))


def _slim(manifest: Json) -> Json:
    return {**manifest, "metadata": {k: v for k, v in manifest["metadata"].items() if k != "managedFields"}}


def _contents(step: SaveBackup, singles: Sequence[LiveObject], run: Run) -> Iterator[Content]:
    scope, with_objects = step.of, step.with_objects
    needed = {name for name in scope.needed if not run.policy.allows(OBJECTS_NOT_SAVED, name)}
    unlisted: set[str] = set()
    chosen: dict[Resource, set[ObjectName]] = defaultdict(set)
    for found in singles:
        chosen[found.resource].add(found.name)
    names = step.crds | {crd.name for crd in chosen.pop(CRDS, ())}

    def opened(name: str) -> list[Content]:
        if not (crd := run.cluster.crd(name)):
            return []
        if_not = None if name in needed else partial(_warn, crd, unlisted, run)
        stored = crd.versions if name in scope.at_any_version else crd.stored_versions
        objects = _objects_of(crd.with_stored_versions(stored), run, if_not) if name in with_objects else ()
        return [Content(Holds.CRD, name, CRDS, [crd.manifest]), *objects]

    yield from chain.from_iterable(in_advance(opened, sorted(names)))
    for resource, wanted in chosen.items():
        if resource.qualified_name not in with_objects - unlisted:
            yield from _some_objects(resource, sorted(wanted), run.cluster)


def _objects_of(crd: Crd, run: Run, if_not: _IfUnread) -> Iterator[Content]:
    if crd.readable_version is None:
        error = ClusterError(
            f"cannot back up the objects of {crd.name}: it serves no version to read them at",
            f"Set `served: true` on {crd.storage_version}, then run the same command again.",
        )
        if if_not is None:
            raise error
        if_not(error)
        return
    resource = crd.resource(crd.readable_version)
    yield Content(Holds.ALL_OBJECTS, crd.name, resource, begun(_every_object(resource, run)), if_not)
    yield from _at_other_versions(crd, resource.version, partial(_every_object, run=run), if_not)


def _every_object(resource: Resource, run: Run) -> Iterator[Json]:
    listed_at = partial(run.saved_at.setdefault, resource.qualified_name)
    try:
        for saved, manifest in enumerate(run.cluster.list(resource, as_of=listed_at)):
            if saved and saved % PAGE_SIZE == 0:
                run.console.progress(f"Backing up {resource.qualified_name}: {saved:,} saved")
            yield manifest
    except ApiError as error:
        raise ClusterError(
            f"cannot back up the objects of {resource.qualified_name}: {error.message}",
            error.next_step or f"Try again once this works: kubectl get {resource.qualified_name} -A",
        ) from error


def _some_objects(resource: Resource, names: list[ObjectName], cluster: Cluster) -> Iterator[Content]:
    """Without a webhook, a read at one version drops what that schema lacks."""
    kind = resource.qualified_name
    manifest = None if is_built_in(resource.group) else cluster.get_if_allowed(CRDS, kind)
    crd = Crd(manifest) if manifest else None
    if crd and (crd.conversion_webhook is None or resource.version not in crd.served_versions):
        resource = replace(resource, version=crd.readable_version or resource.version)
    yield Content(Holds.SOME_OBJECTS, kind, resource, cluster.get_each(resource, names))
    if crd:
        yield from _at_other_versions(crd, resource.version, lambda other: cluster.get_each(other, names))


def _at_other_versions(
    crd: Crd, version: str, read: Callable[[Resource], Iterator[Json]], if_not: _IfUnread = None
) -> Iterator[Content]:
    """No read shows which version an object is stored at, and any other is only a view of it."""
    if crd.conversion_webhook is None:
        stranded = Stranded(crd)
        for other in map(crd.resource, stranded.versions):
            yield Content(Holds.OLDER_VERSION, crd.name, other, filter(stranded.paths, read(other)), if_not)
        return

    def unless_unconverted(error: ClusterError) -> None:
        # What was read at one version and does not convert to another is stored at the first.
        if not is_conversion_failure(cast(ClusterError, error.__cause__ or error)):
            if if_not is None:
                raise error
            if_not(error)

    for name in crd.stored_versions:
        if name != version and name in crd.served_versions:
            other = crd.resource(name)
            yield Content(Holds.OLDER_VERSION, crd.name, other, read(other), unless_unconverted)


def _going_with(objects: Sequence[LiveObject], cluster: Cluster) -> Iterator[LiveObject]:
    """A namespace or CRD that is being deleted goes with its last object, which needs it to come back."""
    holders = {(CRDS, found.resource.qualified_name) for found in objects}
    holders |= {(NAMESPACES, found.name.namespace) for found in objects if found.name.namespace}
    for resource, name in holders:
        manifest = cluster.get_if_allowed(resource, name)
        if manifest and (holder := LiveObject.of(resource, manifest)).deleting:
            yield holder
