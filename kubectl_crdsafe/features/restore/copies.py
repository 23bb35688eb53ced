"""The writes of a move: copying objects to another CRD, and deleting the originals.

All copies are created first, marked. Then each gets its owners, which may be copies too, and loses the mark.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from kubectl_crdsafe.clients.cluster import Patch, paced, retry_on_conflict
from kubectl_crdsafe.core.cascade import Deletion
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.latecomers import note_if_late
from kubectl_crdsafe.core.owners import OwnerLookup
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.crds.managed_fields import handed_back, relabelled
from kubectl_crdsafe.crds.object_writes import to_values_of
from kubectl_crdsafe.errors import ApiError, ClusterError, tolerating
from kubectl_crdsafe.features.restore.saved import annotated, with_owners
from kubectl_crdsafe.features.restore.twins import MOVING, Copy, MovedKind, has_its_marks, twin_reference
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import ObjectChange, Why
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import LAST_APPLIED, OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, ObjectName, annotations_of, dig, owners_of
from kubectl_crdsafe.kube.values import (
    ABSENT,
    Draft,
    contains,
    content,
    missing_values,
    value_at,
    values_of,
    with_each,
    with_value,
    with_values,
)
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, refusals, some_of

_Original = tuple[MovedKind, Json]


@frozen
class CopyObjects(Step):
    action = "copy-objects"
    # The originals of each kind.
    due: tuple[tuple[MovedKind, tuple[ObjectName, ...]], ...]
    rate: float

    @property
    def target(self) -> str:
        return ",".join(kind.new.name for kind, names in self.due if names)

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return tuple(Deed(Aim.COPY, kind.old.name, len(names)) for kind, names in self.due)

    def describe(self) -> str:
        count = counted(sum(len(names) for _, names in self.due), "object")
        return f"copy {count} to {some_of(self.target.split(','))}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        kinds = [kind for kind, names in self.due if names]
        statuses = (
            Permission("patch", kind.target.group, f"{kind.target.plural}/status")
            for kind in kinds
            if kind.carries_status and kind.new.has_status_subresource(kind.target.version)
        )
        objects = (Permission.to(verb, kind.target) for kind in kinds for verb in ("get", "create", "patch"))
        return (*objects, *statuses)


@perform.register
def _copy(step: CopyObjects, run: Run) -> None:
    def due() -> Iterator[_Original]:
        for kind, names in step.due:
            if wanted := set(names):
                yield from ((kind, o) for o in kind.originals(run.cluster) if ObjectName.of(o) in wanted)

    _for_each(partial(_create, run), due(), step.rate, "copied", run)
    finish = partial(_finish, run, OwnerLookup(run.cluster), [kind for kind, _ in step.due])
    _for_each(finish, due(), step.rate, "finished", run)


def _create(run: Run, kind: MovedKind, original: Json) -> str:
    cluster, copy = run.cluster, kind.copy(original)
    if copy.fault or (copy.hits and not kind.accepts_loss):
        return "it was changed after the plan was made"
    marked = annotated(copy.manifest, MOVING, original["metadata"]["uid"])
    try:
        twin = cluster.create(kind.target, marked, strict=True)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise
        name = ObjectName.of(marked)
        if not kind.holds(cluster.get(kind.target, name.name, name.namespace) or {}, copy):
            return "a different twin was created after the plan was made"
        return ""
    if lack := kind.what_it_lacks(copy, twin):
        return lack
    _note_move(run, kind, _as_moved(original, copy, twin), twin)
    return ""


def _finish(run: Run, owners: OwnerLookup, kinds: list[MovedKind], kind: MovedKind, original: Json) -> str:
    cluster, target, name = run.cluster, kind.target, ObjectName.of(kind.copy(original).manifest)
    twin = cluster.get(target, name.name, name.namespace)
    if twin is None or annotations_of(twin).get(MOVING) != original["metadata"]["uid"]:
        return ""
    if kind.carries_status and original.get("status"):
        twin = _with_status(run, kind, twin, original["status"])
    references = [
        owners.for_place(twin_reference(reference, kinds), name) or owners.for_place(reference, name)
        for reference in owners_of(original)
    ]
    ours, theirs = (side["metadata"].get("managedFields") or [] for side in (twin, original))
    metadata = {
        "resourceVersion": twin["metadata"]["resourceVersion"],
        "annotations": {MOVING: None},
        "ownerReferences": with_owners(owners_of(twin), list(filter(None, references))) or None,
        "managedFields": relabelled(handed_back(ours, theirs), target.api_version, {target.api_version}),
    }
    cluster.patch(target, name, Patch.MERGE, {"metadata": metadata})
    return ""


def _with_status(run: Run, kind: MovedKind, twin: Json, status: Json) -> Json:
    """What a controller has reported since is newer than the backup."""
    name = ObjectName.of(twin)
    subresource = "status" if kind.new.has_status_subresource(kind.target.version) else ""
    guard = {"resourceVersion": twin["metadata"]["resourceVersion"]}
    writers = twin["metadata"].get("managedFields") or ()
    reported = any(e.get("manager") != OWN_MANAGER and dig(e, "fieldsV1", "f:status") for e in writers)
    wanted = status | (twin.get("status") or {}) if reported else status
    patch = {"metadata": guard, "status": wanted}
    subject = f"{kind.new.kind} {name}"
    with tolerating(422):
        twin = run.cluster.patch(kind.target, name, Patch.MERGE, patch, subresource=subresource)
        if not contains(twin.get("status") or {}, wanted):
            run.console.note(f"{subject} comes without some of its status, which the new CRD lacks.")
        return twin
    run.console.note(f"{subject} comes without its status, which the new CRD refuses.")
    return twin


@frozen
class DeleteOriginals(Step):
    """Each goes only if its twin holds all that it does at that moment."""

    action = "delete-originals"
    deletes = True
    kinds: tuple[MovedKind, ...]
    # Those whose dependents must not go with them.
    orphaning: frozenset[str]
    rate: float
    # The originals, and the objects that lose an owner by that.
    deletion: Deletion
    orphaned: tuple[LiveObject, ...]

    @property
    def uids(self) -> frozenset[str]:
        return frozenset(found.uid for found in self.deletion.objects)

    @property
    def scope(self) -> Scope:
        olds = tuple(kind.old.name for kind in self.kinds)
        return Scope(at_risk=olds, patched=self.orphaned, deletions=(self.deletion,))

    @property
    def target(self) -> str:
        return ",".join(kind.old.name for kind in self.kinds)

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return (Deed(Aim.DELETE_ORIGINAL, self.target, len(self.uids)),)

    def describe(self) -> str:
        return f"delete {counted(len(self.uids), 'original')} of {some_of(self.target.split(','))}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to(verb, kind.source) for kind in self.kinds for verb in ("get", "delete"))


@perform.register
def _delete_originals(step: DeleteOriginals, run: Run) -> None:
    uids = step.uids
    due = ((k, o) for k in step.kinds for o in k.originals(run.cluster) if o["metadata"]["uid"] in uids)
    _for_each(partial(_delete, run, step), due, step.rate, "deleted", run)


def _delete(run: Run, step: DeleteOriginals, kind: MovedKind, listed: Json) -> str:
    cluster, name, uid = run.cluster, ObjectName.of(listed), listed["metadata"]["uid"]
    original = cluster.get(kind.source, name.name, name.namespace)
    if original is None or original["metadata"]["uid"] != uid or _is_going(original):
        return ""
    copy = kind.copy(original)
    place = ObjectName.of(copy.manifest)
    twin = cluster.get(kind.target, place.name, place.namespace)
    whole = not copy.fault and (kind.accepts_loss or not copy.hits)
    if not (whole and twin and kind.holds(twin, copy) and has_its_marks(twin, copy)) or _is_going(twin):
        return "its twin does not hold all that it does"
    moved = _as_moved(original, copy, twin)
    twin = _without_removed(run, kind, moved, twin)
    note_if_late(kind.source, original, run)
    _note_move(run, kind, moved, twin)
    cluster.delete_unchanged(kind.source, original, "Orphan" if uid in step.orphaning else "Background")
    return ""


def _without_removed(run: Run, kind: MovedKind, moved: Json, twin: Json) -> Json:
    """What someone has removed from the original since this run copied it goes from the twin too."""
    lines = run.saved.journal.changes(moved["metadata"]["uid"]) if run.saved else ()
    left = Draft(values_of(twin))
    for copied in (line.before for line in lines if line.why is Why.MOVED):
        for path, value, there in missing_values(values_of(copied), values_of(moved)):
            if there is ABSENT and path[0] != "status" and contains(value_at(left.value, path), value):
                left.set(path, ABSENT)
    if left.value == values_of(twin):
        return twin
    patch = to_values_of(with_values(twin, left.value), twin)
    return run.cluster.patch(kind.target, ObjectName.of(twin), Patch.JSON, patch)


def _as_moved(original: Json, copy: Copy, twin: Json) -> Json:
    """The original as its twin spells it, with its status and with what the new CRD prunes."""
    # That annotation describes the original to kubectl, and a twin that was applied has its own.
    values = with_value(values_of(copy.manifest), ("metadata", "annotations", LAST_APPLIED), ABSENT)
    spellings = ((path, spelled) for path, _, spelled in missing_values(content(copy.manifest), twin))
    moved = with_values(original, with_each(values, spellings))
    left_out = ("status",), *(hit.path for hit in copy.hits if hit.effect is Effect.LOSES_DATA)
    return with_each(moved, ((path, value_at(original, path)) for path in left_out))


def _is_going(manifest: Json) -> bool:
    return bool(dig(manifest, "metadata", "deletionTimestamp"))


def _note_move(run: Run, kind: MovedKind, moved: Json, twin: Json) -> None:
    if run.saved and kind.old.name in run.saved.scope.at_risk:
        run.saved.journal.add(ObjectChange(Why.MOVED, moved, twin, kind.target.plural))


def _for_each(
    write: Callable[[MovedKind, Json], str], originals: Iterable[_Original], rate: float, done: str, run: Run
) -> None:
    """`write` returns why it could not do its work, if so."""

    def attempt(original: _Original) -> str:
        try:
            return retry_on_conflict(lambda: write(*original))
        except ApiError as error:
            if error.is_outage:
                raise
            return error.message

    failures = {}
    for count, ((kind, original), failure) in enumerate(paced(attempt, originals, rate), 1):
        run.console.progress(f"Moving objects: {count:,} {done}")
        if failure:
            failures[f"{kind.old.kind} {ObjectName.of(original)}"] = failure
    if failures:
        raise ClusterError(f"{counted(len(failures), 'object')} could not be {done}:{refusals(failures)}")
