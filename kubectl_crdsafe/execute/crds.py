"""Writes to CRDs: guarded, and never on top of a change that the plan did not see."""

import time

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.execute.field_ownership import folded_managers
from kubectl_crdsafe.execute.run import Run, perform, recover
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName
from kubectl_crdsafe.model.release import owning_release
from kubectl_crdsafe.model.steps import AnnotateCrd, ApplyCrd, AwaitCrds
from kubectl_crdsafe.schema.normalise import same_spec

_ATTEMPTS = 6
_SERVED_TIMEOUT = 60
# Nothing signals that the server has swapped in a new schema; it takes up to this long.
_SCHEMA_SWAP = 0.25


@perform.register
def _apply(step: ApplyCrd, run: Run) -> None:
    expected = run.crds.get(step.crd.name, step.live)
    current = expected if expected else run.cluster.crd(step.crd.name)
    for attempts_left in reversed(range(_ATTEMPTS)):
        _refuse_stale_plan(step.crd, expected, current)
        try:
            run.crds[step.crd.name] = _write(run.cluster, step, current)
            return
        except ApiError as error:
            fresh = run.cluster.crd(step.crd.name)
            if not attempts_left or _preconditions(fresh) == _preconditions(current):
                raise _refused(error) from error
            current = fresh


def _refuse_stale_plan(desired: Crd, expected: Crd | None, current: Crd | None) -> None:
    """A new resourceVersion is fine if only the status moved, or if the write has already landed."""
    if current is expected:
        return
    if current and not current.terminating:
        same_uid = expected is None or expected.metadata["uid"] == current.metadata["uid"]
        known = [crd for crd in (expected, desired) if crd]
        same_owner = owning_release(current.manifest) in [owning_release(crd.manifest) for crd in known]
        # Guards added meanwhile by an installer would be dropped by an apply that does not carry them.
        same_marks = any(current.annotations.keys() <= crd.annotations.keys() for crd in known) or (
            expected is not None
            and current.annotations.keys() <= {*expected.annotations, *desired.annotations}
        )
        if same_uid and same_owner and same_marks and any(same_spec(current, crd) for crd in known):
            return
    raise ClusterError(
        f"{desired.name} was changed by someone else after the plan was made",
        "Run the command again to plan against what is there now.",
    )


def _write(cluster: Cluster, step: ApplyCrd, current: Crd | None) -> Crd:
    name = ObjectName("", step.crd.name)
    if current and (managers := folded_managers(current, step.crd, step.manager)):
        fold = {"metadata": {**_preconditions(current), "managedFields": managers}}
        current = Crd(cluster.patch(CRDS, name, Patch.MERGE, fold))
    manifest = {**step.crd.manifest, "metadata": {**step.crd.metadata, **_preconditions(current)}}
    return Crd(cluster.patch(CRDS, name, Patch.APPLY, manifest, manager=step.manager))


def _preconditions(current: Crd | None) -> Json:
    if current is None:
        # An apply that creates ignores this; one that finds a CRD made meanwhile fails on it.
        return {"resourceVersion": "1"}
    # Without the uid, an apply would re-create a CRD that was deleted meanwhile.
    return {key: current.metadata[key] for key in ("uid", "resourceVersion")}


def _refused(error: ApiError) -> ClusterError:
    return ClusterError(error.problem, error.next_step or "Mend the cause, then run the same command again.")


@perform.register
def _annotate(step: AnnotateCrd, run: Run) -> None:
    live = run.crds.get(step.crd.name, step.crd)
    patch = {"metadata": {"uid": live.metadata["uid"], "annotations": step.annotations}}
    annotated = Crd(run.cluster.patch(CRDS, ObjectName("", live.name), Patch.MERGE, patch))
    # Only the annotations are ours: a spec edited meanwhile must still read as a stale plan.
    if annotated.metadata["generation"] == live.metadata["generation"]:
        run.crds[live.name] = annotated


@perform.register
def _await(step: AwaitCrds, run: Run) -> None:
    waiting = list(step.names)

    def pending() -> str | None:
        served = {(resource.qualified_name, resource.version) for resource in discover(run.cluster).resources}
        while waiting:
            if reason := _why_not_served(run.cluster.crd(waiting[0]), waiting[0], served):
                return reason
            waiting.pop(0)
        return None

    run.wait(pending, _SERVED_TIMEOUT, "Look at its conditions with: kubectl describe crd NAME")
    time.sleep(_SCHEMA_SWAP)


def _why_not_served(crd: Crd | None, name: str, served: set[tuple[str, str]]) -> str | None:
    if crd is None:
        raise ClusterError(f"{name} was deleted by someone else", "Find out who, then run the command again.")
    names = crd.condition("NamesAccepted")
    if names.get("status") == "False":
        raise ClusterError(
            f"the server did not accept the names of {name}: {names.get('message')}",
            "Rename what conflicts in one of the two CRDs, then run the command again.",
        )
    if names.get("status") != "True" or crd.condition("Established").get("status") != "True":
        return f"{name} to be established"
    if {version for plural, version in served if plural == name} != set(crd.served_versions):
        return f"{name} to appear in discovery"
    return None


@recover.register
def _annotate_regardless(step: AnnotateCrd, run: Run) -> None:
    if step.restores and run.helm.has_run:
        _annotate(step, run)
