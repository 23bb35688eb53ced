"""Writes what a `--rewrite` makes of each object that the coming CRD would hurt.

A controller that writes whole objects back erases the fields that it does not know. So the new shape is first
added beside the old one, and the old one goes only once the new one has been seen to last.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.cluster import Patch, begun, paced, retry_on_conflict
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.backup import promise
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.run import Run, foresee, perform, recover
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope
from kubectl_crdsafe.crds.accounting import DropKind, Intent, NullFault
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.foresight import with_edit
from kubectl_crdsafe.crds.managed_fields import handed_over
from kubectl_crdsafe.crds.migrate import is_gone
from kubectl_crdsafe.crds.object_writes import AdmissionDrops, to_values_of
from kubectl_crdsafe.crds.old_shapes import ON_BEHALF_OF, OldShapes
from kubectl_crdsafe.crds.rewriter import PlannedRewrite
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.added_values import unmarked, with_both, with_kept_additions, without_additions
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig, format_path
from kubectl_crdsafe.kube.values import ABSENT, same_json, value_at, values_of, with_missing
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.hits import Hit
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted, refusals, some_of

# A pass must find nothing to do, since others may go on writing the old shape.
_PASSES = 5
# For a controller to react to a write, and for another API server to learn the wider schema.
_PAUSE = 1
_BOTH_STAY = "The objects keep their old shape, and the CRD holds both."

# Gives an object as a pass is to leave it, or why that cannot be done.
Shape = Callable[[PlannedRewrite, Json], Json | str]


@frozen
class MarkRewrite(AnnotateCrd):
    minor = True


@frozen
class AddNewShape(CrdStep):
    """Before Helm runs, so that the new controller finds its values, and the old one keeps its own."""

    action = "add-new-shape"
    of: PlannedRewrite

    def describe(self) -> str:
        return f"add the new shape to the objects of {self.crd.name}, and keep the old"


@perform.register
def _add(step: AddNewShape, run: Run) -> None:
    _pass(step.of, run, _with_both)


@frozen
class RewriteObjects(CrdStep):
    """Give each object the new shape in place of the old one, once nothing erases it any more.

    `crd` is the one that holds both shapes, which an earlier step has applied.
    """

    action = "rewrite-objects"
    of: PlannedRewrite
    # How long a controller may go on erasing the new shape.
    patience: float = 10

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return (Deed(Aim.REWRITE, self.crd.name, self.of.count),)

    def describe(self) -> str:
        if not self.of.count:
            return f"finish the interrupted rewrite of {self.crd.name}"
        names = some_of(self.of.names, self.of.count)
        return f"rewrite {counted(self.of.count, 'object')} of {self.crd.name}: {names}"

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to(verb, self.of.resource) for verb in ("get", "list", "patch"))


@perform.register
def _rewrite_all(step: RewriteObjects, run: Run) -> None:
    _until_it_lasts(step, run)
    for _ in range(_PASSES):
        if not (left := _pass(step.of, run, partial(_finished, run))):
            return
        if any(left.values()):
            time.sleep(_PAUSE)
    reasons = {str(name): why or "something keeps writing its old shape" for name, why in left.items()}
    problem = f"{counted(len(left), 'object')} of {step.target} could not be rewritten:{refusals(reasons)}"
    remedy = "The CRD holds both shapes for now. Fix what each line names, then run the same command again."
    raise ClusterError(problem, remedy)


@foresee.register
def _rewritten(step: RewriteObjects, cluster: ForeseenCluster) -> ForeseenCluster:
    if step.crd.conversion_webhook is None:
        return with_edit(cluster, step.target, step.of, at=step.of.resource.version)
    # At any other version, what a later CRD prunes has been carried over to a place that the webhook knows.
    at = step.of.resource.version
    return cluster.with_view(step.target, lambda read: (read, step.of.leaves if read == at else dict))


def _until_it_lasts(step: RewriteObjects, run: Run) -> None:
    """Adds the new shape again wherever it is gone, until a pause has passed in which nothing erased it."""
    deadline, added = time.monotonic() + step.patience, set[ObjectName]()
    # An object that the CRD does not take in both shapes goes straight to the new one.
    while written := {name for name, failure in _pass(step.of, run, _with_both).items() if not failure}:
        if added and not (erased := sorted(written & added)):
            return
        if added and time.monotonic() >= deadline:
            problem = f"something keeps erasing the new shape of {some_of(erased)} of {step.target}"
            remedy = "Replace or stop the controller that updates them, then run the same command again."
            raise ClusterError(f"{problem}. {_BOTH_STAY}", remedy)
        added |= written
        time.sleep(_PAUSE)


@recover.register
def _leave_notes(step: RewriteObjects, run: Run) -> None:
    """Until the next try nothing watches, so what was written or erased while Helm ran gets both shapes."""
    if step.target not in run.followers:
        return
    shapes = OldShapes.of(step.of, run)
    shapes.catch_up()
    crd, rewrite = run.cluster.crd(step.target), replace(step.of, helms={})
    if interrupts.received() or not (crd and rewrite.resource.version in crd.served_versions):
        return
    if same_spec(crd, run.crds.get(step.target, crd)):
        if exposed := shapes.save_exposed():
            run.console.note(
                f"warning: {some_of(exposed, limit=10)} got a value in the new shape, which the old "
                "controller may erase. The backup has it."
            )
        _pass(rewrite, run, lambda _, live: _with_both(rewrite, shapes.with_old_shape(live)))
    elif shapes.erased:
        # The rollback of `--atomic` has taken a templated CRD back too, so only the old shape has a place.
        erased = run.cluster.get_each(rewrite.resource, list(shapes.erased.values()))
        _pass(rewrite, run, lambda _, live: without_additions(shapes.with_old_shape(live)), erased)
    _name_revived(shapes, run)


@frozen
class CarryLastValues(CrdStep):
    """The new controller may have erased an old shape that was written just before the final CRD."""

    action = "carry-last-values"
    minor = True
    of: PlannedRewrite

    def describe(self) -> str:
        return f"carry over what was written to the objects of {self.crd.name} meanwhile"


@perform.register
def _carry_last(step: CarryLastValues, run: Run) -> None:
    shapes, live = OldShapes.of(step.of, run), run.crds.get(step.target)
    shapes.catch_up()
    if shapes.erased and live and step.of.resource.version in live.served_versions:
        objects = run.cluster.get_each(step.of.resource, list(shapes.erased.values()))
        _pass(step.of, run, partial(_finished, run), objects)
    _name_revived(shapes, run)


def _name_revived(shapes: OldShapes, run: Run) -> None:
    if shapes.revived:
        run.console.note(
            f"warning: {some_of(sorted(shapes.revived), limit=10)} lost the old shape meanwhile, and "
            "kept its value all the same. If someone removed it on purpose, remove it again."
        )


def _with_both(rewrite: PlannedRewrite, live: Json) -> Json | str:
    live = with_missing(live, rewrite.helms.get(ObjectName.of(live), {}).items())
    found = rewrite.afresh(live)
    return with_both(without_additions(live), found.manifest, live) if found and not found.fault else live


def _finished(run: Run, rewrite: PlannedRewrite, live: Json) -> Json | str:
    found = rewrite.afresh(live)
    if found and found.fault:
        return f"the program {found.fault}"
    # An object that was written after the check may take a branch of the program that no other took.
    shown = {f.path for f in run.shown if (f.rule, f.crd) == (REWRITE_DROPS_VALUE, rewrite.crd.name)}
    for drop in found.dropped if found else ():
        if drop.intent is not Intent.HARMLESS and (path := format_path(drop.hit.schema_path)) not in shown:
            return f"the program would drop its value of {path}, which the plan did not say"
    return with_kept_additions(found.manifest, live) if found else unmarked(live)


def _pass(
    rewrite: PlannedRewrite, run: Run, shape: Shape, only: Iterable[Json] | None = None
) -> dict[ObjectName, str]:
    """The objects that needed a write, each with why it could not be made, if so."""
    shapes = OldShapes.of(rewrite, run)
    items = list(only) if only is not None else begun(run.cluster.list(rewrite.resource))
    shapes.catch_up()
    listed = ((item, _shaped(rewrite, run, shape, item)) for item in items)
    due = shapes.saving(pair for pair in listed if not _is_same(*pair) or _is_on_loan(pair[0]))
    written: dict[ObjectName, str] = {}
    drops = AdmissionDrops(rewrite.crd.name, run)
    for (item, _), failure in paced(partial(_rewrite, run, rewrite, shape, drops), due, OBJECTS_PER_SECOND):
        written[ObjectName.of(item)] = failure
        run.console.progress(f"Rewriting {rewrite.crd.name}: {counted(len(written), 'object')}")
    drops.report()
    return written


def _shaped(rewrite: PlannedRewrite, run: Run, shape: Shape, live: Json) -> Json | str:
    whole = OldShapes.of(rewrite, run).recalled(live)
    return whole if isinstance(whole, str) else shape(rewrite, whole)


def _is_same(live: Json, wanted: Json | str) -> bool:
    return not isinstance(wanted, str) and same_json(values_of(live), values_of(wanted))


def _rewrite(
    run: Run, rewrite: PlannedRewrite, shape: Shape, drops: AdmissionDrops, listed: tuple[Json, Json | str]
) -> str:
    """Why it could not be done, if so."""
    cluster, resource, name = run.cluster, rewrite.resource, ObjectName.of(listed[0])
    known = [listed]

    def write() -> str:
        if known:
            live, wanted = known.pop()
        elif fresh := cluster.get(resource, name.name, name.namespace):
            live, wanted = fresh, _shaped(rewrite, run, shape, fresh)
        else:
            return ""
        if isinstance(wanted, str):
            return wanted
        if not _is_same(live, wanted):
            claimed = OldShapes.of(rewrite, run).claimed(live)
            old = without_additions(claimed)
            patch, manager = to_values_of(wanted, live), _manager(old, rewrite.leaves(live))
            send = partial(cluster.patch, resource, name, Patch.JSON, patch, manager=manager, strict=True)
            # The whole of the program's work, from the first write on, and nobody else's.
            if (found := rewrite.afresh(claimed)) and not found.fault:
                promise(old, found.manifest, run)
            if refusal := drops.refusal(old, _dropped(rewrite, wanted, send(dry_run=True))):
                return refusal
            live = send()
            OldShapes.of(rewrite, run).note_own(live)
        if _is_on_loan(live):
            entries = handed_over(live["metadata"]["managedFields"], ON_BEHALF_OF)
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}
            cluster.patch(resource, name, Patch.MERGE, {"metadata": metadata})
        return ""

    try:
        return retry_on_conflict(write)
    except ApiError as error:
        if error.is_outage:
            raise
        return "" if is_gone(error, resource, name) else error.message


def _dropped(rewrite: PlannedRewrite, wanted: Json, rehearsed: Json) -> list[Hit]:
    """While there are both shapes, either may go. What is to stay for good may not."""
    lasting, final = without_additions(wanted), rewrite.leaves(wanted)
    hits = RoundTrip(rewrite.crd, rewrite.resource.version).dropped(lasting, rehearsed)
    return [hit for hit in hits if value_at(final, hit.path) is not ABSENT]


def _manager(live: Json, wanted: Json) -> str:
    """Whoever alone owned the old values gets the new ones, or their next apply would meet a conflict."""
    replaced = list(_replaced(live, wanted))
    entries = live["metadata"].get("managedFields") or ()
    owning = (e for e in entries if any(dig(e, "fieldsV1", *path) is not None for path in replaced))
    owners = {(entry["manager"], entry["operation"]) for entry in owning}
    if len(owners) != 1:
        return OWN_MANAGER
    manager, operation = owners.pop()
    return str(ON_BEHALF_OF + manager if operation == "Apply" else manager)


def _replaced(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from _replaced(value, new.get(key), (*path, f"f:{key}"))
    elif old != new:
        yield path


def _is_on_loan(manifest: Json) -> bool:
    entries = manifest["metadata"].get("managedFields") or ()
    return any(entry.get("manager", "").startswith(ON_BEHALF_OF) for entry in entries)


REWRITE_FAILED = rule(
    "rewrite-failed",
    Severity.BLOCK,
    "The program of a `--rewrite` gives a result that cannot be used",
    """It must give one object that fits the new CRD, with the same identity and status. Of the metadata it
    may change only labels and annotations. To drop a value it must use `del`, not null. A null in a new place
    beside a value that is not carried over means that it read the wrong field.""",
    waivable=False,
)


def rewrite_failed(crd: str, fault: str, tally: Tally) -> Finding:
    message = f"for {counted(tally.count, 'object')}, the program {fault}"
    remedy = "Correct the program."
    if isinstance(fault, NullFault):
        remedy = (
            "Check the spelling of the field that it reads, and copy that only where it is set: "
            "if .old != null then .new = .old | del(.old) end"
        )
    return with_objects(Finding(REWRITE_FAILED, Severity.BLOCK, crd, message, remedy), tally)


REWRITE_DROPS_VALUE = rule(
    "rewrite-drops-value",
    Severity.BLOCK,
    "The program of a `--rewrite` removes or overwrites a value, and does not carry it over",
    """It only warns where a program on the command line plainly deletes or sets that field, and where the
    value is the old default, or is refused and gets a replacement. A program in a policy file outlives the
    change that it was written for, so it needs the waiver to drop any other value.""",
)


def drop_in_words(kind: DropKind) -> str:
    place, intent, _ = kind
    if intent is Intent.KEYLESS:
        return f"the rewrite drops keys of {format_path(place[:-1])}"
    return f"the rewrite drops the value of {format_path(place)}"


def value_dropped(crd: str, kind: DropKind, tally: Tally, *, standing: bool = False) -> Finding:
    place, intent, unknown_name = kind
    path, severity, remedy = format_path(place), Severity.BLOCK, ""
    message = f"{drop_in_words(kind)} from {counted(tally.count, 'object')}"
    if intent is Intent.KEYLESS:
        remedy = "It carries their values alone. To carry the keys too, read the map with to_entries."
    elif unknown_name:
        remedy = (
            f"The program names the field {unknown_name}, which neither schema has. Correct its spelling."
        )
    elif intent is Intent.DOUBTFUL:
        remedy = "Correct the program so that it carries the value over for those objects too."
    elif intent is Intent.STATED and standing:
        remedy = "The program is in the policy file. Remove it there if it was for an earlier upgrade."
    else:
        severity = Severity.WARN
    return with_objects(Finding(REWRITE_DROPS_VALUE, severity, crd, message, remedy, path=path), tally)
