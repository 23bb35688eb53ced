"""Writes to CRDs: guarded, and never on top of a change that the plan did not see."""

import time

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.execute.field_ownership import folded_managers
from kubectl_crdsafe.execute.run import Run, perform, recover
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.markers import LAST_APPLIED
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName, dig
from kubectl_crdsafe.model.steps import AnnotateCrd, ApplyCrd, AwaitCrds
from kubectl_crdsafe.schema.normalise import same_spec

_ATTEMPTS = 10
_SERVED_TIMEOUT = 60
# Nothing signals that the server has swapped in a new schema; it takes up to this long.
_SCHEMA_SWAP = 0.25


@perform.register
def _apply(step: ApplyCrd, run: Run) -> None:
    name = step.crd.name
    current = expected = run.crds.get(name, step.live)
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            run.crds[name] = _write(run.cluster, step, current)
            return
        except ApiError as error:
            if error.status not in (404, 409) or not attempts_left:
                raise
        current = run.cluster.crd(name)
        if current is None or not _is_between(current, expected, step.crd):
            raise ClusterError(
                f"{name} was changed by someone else after the plan was made",
                "Run the command again to plan against what is there now.",
            )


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
        run.console.note(f"Done all the same: {step.describe()}")
