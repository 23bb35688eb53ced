"""Writes to CRDs: guarded, and never on top of a change that the plan did not see."""

from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.model.steps import AnnotateCrd, ApplyCrd
from kubectl_crdsafe.core.write.listing import CrdWrite, list_failure, may_break_lists
from kubectl_crdsafe.core.write.run import Run, perform, recover
from kubectl_crdsafe.crds.write.field_ownership import folded_managers
from kubectl_crdsafe.crds.write.watched import write_watched
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, dig
from kubectl_crdsafe.schema.normalise import same_spec


@perform.register
def _apply(step: ApplyCrd, run: Run) -> None:
    previous = run.crds.get(step.target, step.live)
    if may_break_lists(previous, step.crd):
        listed = previous is not None and list_failure(run.cluster, previous) is None
        run.unconfirmed[step.target] = CrdWrite(
            step.crd, step.manager, previous, listed, step.webhook_may_be_down
        )
    write_crd(step, run)


def write_crd(step: ApplyCrd, run: Run) -> None:
    name, previous = step.target, run.crds.get(step.target, step.live)
    # The first write brings the new schemas, and those that follow only move or drop versions.
    if not (step.checked_up_to and previous) or name in run.watched:
        return _write_as_planned(step, run)
    run.watched.add(name)

    def undo() -> str:
        run.unconfirmed.pop(name, None)
        return put_back(step, previous, run.crds[name], run)

    return write_watched(step, run, lambda: _write_as_planned(step, run), undo)


def _write_as_planned(step: ApplyCrd, run: Run) -> None:
    name = step.crd.name
    current = expected = run.crds.get(name, step.live)

    def read_again(_: ApiError) -> None:
        nonlocal current
        current = run.cluster.crd(name)
        if current is None or not _is_between(current, expected, step.crd):
            raise ClusterError(
                f"{name} was changed by someone else after the plan was made",
                "Run the command again to plan against what is there now.",
            )

    run.crds[name] = retry_on_conflict(
        lambda: _write(run.cluster, step, current), statuses=(404, 409), before_retry=read_again
    )
    run.written[name].append(run.crds[name])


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


def _is_between(current: Crd, expected: Crd | None, desired: Crd) -> bool:
    """Whether the spec and each label and annotation is as the plan saw it, or as the step wants it.

    Then only the status has moved, or this very write has landed: its reply was lost, or a twin run made it.
    """
    if current.terminating or (expected and expected.metadata["uid"] != current.metadata["uid"]):
        return False
    ends = [expected, desired] if expected else [desired]
    marks, known = _marks(current), [_marks(end) for end in ends]
    return any(same_spec(current, end) for end in ends) and all(
        any(marks.get(key) == end.get(key) for end in known) for key in set(marks).union(*known)
    )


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
    webhook, in_use = desired.conversion_webhook, dig(current and current.conversion_webhook, "caBundle")
    unstated = webhook is not None and ("caBundle" in desired.carried or "caBundle" not in webhook)
    return desired.with_ca_bundle(in_use) if in_use and unstated else desired


def _preconditions(current: Crd | None) -> Json:
    if current is None:
        # An apply that creates ignores this; one that finds a CRD made meanwhile fails on it.
        return {"resourceVersion": "1"}
    # Without the uid, an apply would re-create a CRD that was deleted meanwhile.
    return {key: current.metadata[key] for key in ("uid", "resourceVersion")}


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
