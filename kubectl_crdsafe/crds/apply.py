"""Writes to CRDs: guarded, and never on top of a change that the plan did not see.

Objects that are written between their check and the write of the CRD are saved and checked too. Until one is
written again, etcd still holds the values that a new schema hides, so the old CRD brings them back.
"""

from collections.abc import Hashable, Iterable
from contextlib import closing
from dataclasses import field, replace
from itertools import chain

from kubectl_crdsafe.clients.cluster import Cluster, Patch, retry_on_conflict
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.deeds import Deed
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.latecomers import Latecomers
from kubectl_crdsafe.core.plan import Action
from kubectl_crdsafe.core.run import CrdWrite, Run, foresee, list_failure, may_break_lists, perform, recover
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope
from kubectl_crdsafe.core.turns import give_up_turn
from kubectl_crdsafe.crds.compare import Comparison, desired_crd
from kubectl_crdsafe.crds.foresight import with_crd
from kubectl_crdsafe.crds.harm import harm_to
from kubectl_crdsafe.crds.managed_fields import folded_managers
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, dig
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.words import some_of

_SEE_WAYS_ON = "Run the same command again, to see the ways on."


@frozen
class ApplyCrd(CrdStep):
    """Make the live CRD equal to `crd`, provided it is still what the plan saw or an earlier step left."""

    action = "apply-crd"
    may_edit = False
    live: Crd | None
    manager: str
    # How it differs from the source's CRD, as a stage on the way there does.
    note: str = ""
    # Helm is about to deploy the conversion webhook, or the user has accepted that it is not there.
    webhook_may_be_down: bool = field(default=False, kw_only=True)
    # Whether the change could hurt objects, and if they were checked, the resourceVersion of their list.
    may_hurt: bool = field(default=False, kw_only=True)
    checked_up_to: int = field(default=0, kw_only=True, compare=False)

    @property
    def routine(self) -> bool:
        return not self.note

    @property
    def applies(self) -> Crd:
        return self.crd

    @property
    def batch(self) -> Hashable:
        # A subclass does more than one write, and decides for itself.
        return self.action if type(self) is ApplyCrd else None

    def describe(self) -> str:
        return f"{'update' if self.live else 'create'} {self.crd.name}" + (self.note and f" ({self.note})")

    @property
    def permissions(self) -> tuple[Permission, ...]:
        creating = () if self.live else (Permission.to("create", CRDS, name=self.crd.name),)
        return super().permissions + creating

    @property
    def scope(self) -> Scope:
        if (live := self.live) is None:
            return Scope()
        name, storage = (self.target,), self.crd.storage_version
        first_webhook = live.conversion_webhook is None and self.crd.conversion_webhook is not None
        anew = storage not in live.versions or (first_webhook and storage != live.storage_version)
        return Scope(name, name if self.may_hurt else (), stored_anew=name if anew else ())


@perform.register
def _apply(step: ApplyCrd, run: Run) -> None:
    previous = run.crds.get(step.target, step.live)
    if may_break_lists(previous, step.crd):
        listed = previous is not None and list_failure(run.cluster, previous) is None
        write = CrdWrite(step.crd, step.manager, previous, listed, step.webhook_may_be_down)
        run.unconfirmed[step.target] = write
    write_crd(step, run)


@foresee.register
def _applied(step: ApplyCrd, cluster: ForeseenCluster) -> ForeseenCluster:
    return with_crd(cluster, step.crd)


def applying(source: Crd, live: Crd) -> ApplyCrd:
    """The step that makes a live CRD equal to `source`, for a write that needs no evidence."""
    desired = desired_crd(source, live, None)
    return ApplyCrd(desired, live, manager_for(Comparison(desired, live, Action.UPDATE)))


def manager_for(comparison: Comparison) -> str:
    """Apply as whoever would otherwise apply it, so that their next plain apply meets no conflict."""
    live = comparison.live
    from_chart = comparison.desired.placement not in (Placement.FILE, Placement.CLUSTER)
    helms = "helm" in live.managers_of("versions") if live else owning_release(comparison.desired.manifest)
    return "helm" if from_chart or helms else "kubectl"


def write_crd(step: ApplyCrd, run: Run) -> None:
    previous = run.crds.get(step.target, step.live)
    # The first write brings the new schemas, and those that follow only move or drop versions.
    if step.checked_up_to and previous and step.target not in run.watched:
        run.watched.add(step.target)
        _write_watched(step, previous, run)
    else:
        _write_as_planned(step, run)


def _write_as_planned(step: ApplyCrd, run: Run) -> None:
    name = step.crd.name
    current = expected = run.crds.get(name, step.live)

    def read_again(_: ApiError) -> None:
        nonlocal current
        current = run.cluster.crd(name)
        if current is None or not _is_between(current, expected, step.crd):
            problem = f"{name} was changed by someone else after the plan was made"
            raise ClusterError(problem, "Run the command again to plan against what is there now.")

    run.crds[name] = retry_on_conflict(
        lambda: _write(run.cluster, step, current), statuses=(404, 409), before_retry=read_again
    )
    run.written[name].append(run.crds[name])


def _is_between(current: Crd, expected: Crd | None, desired: Crd) -> bool:
    """Whether the spec and each label and annotation is as the plan saw it, or as the step wants it.

    Then only the status has moved, or this very write has landed: its reply was lost, or a twin run made it.
    """
    if current.terminating or (expected and expected.metadata["uid"] != current.metadata["uid"]):
        return False
    ends = [expected, desired] if expected else [desired]
    marks, known = _marks(current), [_marks(end) for end in ends]
    kept = (any(marks.get(key) == end.get(key) for end in known) for key in set(marks).union(*known))
    # A controller may add its CA at any moment, which a write that states none then keeps.
    is_left = _leaves_ca(desired)
    now, *specs = (
        c.with_ca_bundle(None) if is_left and c.conversion_webhook else c for c in (current, *ends)
    )
    return any(same_spec(now, end) for end in specs) and all(kept)


def _marks(crd: Crd) -> dict[tuple[str, str], str]:
    # The server itself rewrites that annotation on an apply.
    annotations = {("annotation", k): v for k, v in crd.annotations.items() if k != LAST_APPLIED}
    return annotations | {("label", key): value for key, value in crd.labels.items()}


def _write(cluster: Cluster, step: ApplyCrd, current: Crd | None) -> Crd:
    name = ObjectName("", step.crd.name)
    if current and (managers := folded_managers(current, step.crd, step.manager)):
        fold = {"metadata": {**_preconditions(current), "managedFields": managers}}
        current = Crd(cluster.patch(CRDS, name, Patch.MERGE, fold))
    desired = _with_ca_in_use(step.crd, current)
    manifest = {**desired.manifest, "metadata": {**desired.metadata, **_preconditions(current)}}
    return Crd(cluster.patch(CRDS, name, Patch.APPLY, manifest, manager=step.manager))


def _with_ca_in_use(desired: Crd, current: Crd | None) -> Crd:
    """Where the source states no CA, the live one stays, even if Helm has replaced it since the plan."""
    in_use = dig(current and current.conversion_webhook, "caBundle")
    return desired.with_ca_bundle(in_use) if in_use and _leaves_ca(desired) else desired


def _leaves_ca(desired: Crd) -> bool:
    webhook = desired.conversion_webhook
    return webhook is not None and ("caBundle" in desired.carried or "caBundle" not in webhook)


def _preconditions(current: Crd | None) -> Json:
    if current is None:
        # An apply that creates ignores this; one that finds a CRD made meanwhile fails on it.
        return {"resourceVersion": "1"}
    # Without the uid, an apply would re-create a CRD that was deleted meanwhile.
    return {key: current.metadata[key] for key in ("uid", "resourceVersion")}


def put_back(step: ApplyCrd, previous: Crd, live: Crd, run: Run) -> str:
    """Undo `step`, which made `live` of `previous`. Returns how the CRD now differs from `previous`."""
    # The server does not let go of a version that has been the storage version, however briefly.
    kept = [name for name in live.stored_versions if name not in previous.versions]
    unserved = [{**live.versions[name], "served": False, "storage": False} for name in kept]
    spec = {**previous.spec, "versions": [*previous.spec["versions"], *unserved]}
    metadata = {**step.crd.metadata, "labels": previous.labels, "annotations": previous.annotations}
    manifest = {**step.crd.manifest, "metadata": metadata, "spec": spec}
    run.crds[step.target] = live
    _write_as_planned(replace(step, crd=replace(step.crd, manifest=manifest)), run)
    return f", except that it still has {', '.join(kept)}, not served" if kept else ""


def _write_watched(step: ApplyCrd, previous: Crd, run: Run) -> None:
    """Also checks the objects written since the plan, and puts `previous` back if the write hurts one."""
    assert step.live
    name = step.target
    with closing(Latecomers(run, previous)) as late:
        late.begin(step.checked_up_to, same_crd=previous.revision == step.live.revision)
        for batch in late.so_far():
            late.save(batch)
            if hurt := _check(batch, step, previous, run):
                raise _stop(name, hurt, "That CRD was left as it is.")
        is_watching, refusal = late.is_watching, late.failure
        if not is_watching and not (isinstance(refusal, ApiError) and refusal.status == 403):
            raise ClusterError(f"cannot watch {name}: {refusal or 'the watch ended at once'}")
        _write_as_planned(step, run)
        if not is_watching:
            run.console.note(
                f"warning: this account may not watch {name}, so an object that was written in the last "
                "moment before the change was neither checked nor saved. Give it the verb watch."
            )
            return
        if run.crds[name].revision == previous.revision:
            return
        # The server takes a second to end the watch.
        give_up_turn()
        written, failure = run.crds[name], late.await_end()
        rest = list(chain.from_iterable(late.up_to(written)))
        hurt = _check(list({found["metadata"]["uid"]: found for found in rest}.values()), step, previous, run)
        back = ""
        if hurt or failure:
            # First, since any write to a hurt object would erase its value for good.
            run.unconfirmed.pop(name, None)
            difference = put_back(step, previous, run.crds[name], run)
            back = f"The previous CRD is back{difference}."
        late.save(rest, written)
    if hurt:
        raise _stop(name, hurt, back)
    if failure:
        problem = f"cannot tell which objects of {name} were written as it changed: {failure.problem}. {back}"
        raise ClusterError(problem, "Run the same command again.")


def _check(objects: list[Json], step: ApplyCrd, previous: Crd, run: Run) -> list[Finding]:
    """Notes what the change does to them, and returns the part of that which blocks."""
    if not (objects and step.live):
        return []
    scope = run.saved.scope if run.saved else Scope()
    going = {found.uid for deletion in scope.deletions for found in deletion.objects}
    due = (scope.edited(step.target, found) for found in objects if found["metadata"]["uid"] not in going)
    old = step.live if previous.readable_version in step.live.versions else previous
    found = harm_to(due, old, step.crd, run.cluster.minor)
    findings = run.policy.judge(finding for finding in found if not _is_known(finding, run.shown))
    run.findings += (replace(f, remedy=_SEE_WAYS_ON) for f in findings if f.severity is Severity.BLOCK)
    run.shown += (finding for finding in findings if not finding.blocks)
    return [finding for finding in findings if finding.blocks]


def _is_known(finding: Finding, shown: Iterable[Finding]) -> bool:
    """Whether the plan has said as much of these very objects."""
    alike = (f for f in shown if (f.rule.id, f.crd, f.path) == (finding.rule.id, finding.crd, finding.path))
    named = {found.name for other in alike for found in other.objects}
    return bool(finding.objects) and all(found.name in named for found in finding.objects)


def _stop(crd: str, hurt: list[Finding], state: str) -> ClusterError:
    names = sorted({found.name for finding in hurt for found in finding.objects})
    problem = f"the new {crd} would hurt what was written after the check: {some_of(names, limit=10)}"
    return ClusterError(f"{problem}. {state}", _SEE_WAYS_ON)


@frozen
class AnnotateCrd(CrdStep):
    """Set annotations on a live CRD, or with None remove them."""

    action = "annotate-crd"
    may_edit = False
    annotations: dict[str, str | None]
    purpose: str
    # It puts back what Helm may have removed, and so is due even if Helm fails.
    restores: bool = False
    deeds: tuple[Deed, ...] = field(default=(), kw_only=True)

    @property
    def batch(self) -> Hashable:
        return self.action

    def describe(self) -> str:
        return f"{self.purpose} {self.crd.name}"


@perform.register
def _annotate(step: AnnotateCrd, run: Run) -> None:
    live = run.crds.get(step.crd.name, step.crd)
    patch = {"metadata": {"uid": live.metadata["uid"], "annotations": step.annotations}}
    annotated = Crd(run.cluster.patch(CRDS, ObjectName("", live.name), Patch.MERGE, patch))
    # Only the annotations are ours: a spec edited meanwhile must still read as a stale plan.
    if annotated.metadata["generation"] == live.metadata["generation"]:
        run.crds[live.name] = annotated


@recover.register
def _annotate_regardless(step: AnnotateCrd, run: Run) -> None:
    if step.restores and run.helm.has_run:
        _annotate(step, run)
        run.console.note(f"Done all the same: {step.describe()}")
