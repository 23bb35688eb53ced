"""Removes what holds a deletion, from the very object that the plan saw and from no other."""

from collections.abc import Callable
from datetime import UTC, datetime

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.write.run import NeedlessStepError, Run, perform
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.model.steps import (
    DeleteObject,
    Nudge,
    RemoveApiService,
    RemoveFinalizer,
)
from kubectl_crdsafe.kube.finalizers import NEVER_FORCED
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import SERVICES, Json

_NUDGED_AT = "crdsafe-unstick-nudged-at"


def edit(
    cluster: Cluster, subject: LiveObject, write: Callable[[Json], object], seen: Json | None = None
) -> None:
    """Call `write` on the object as it was `seen` or is now, and again if a change made its guard fail."""

    def read() -> Json:
        current = cluster.get(subject.resource, subject.name.name, subject.name.namespace)
        if current is None or current["metadata"]["uid"] != subject.uid:
            raise NeedlessStepError(f"{subject} has gone")
        return current

    current, may_have_landed = seen or read(), False

    def read_again(error: ApiError) -> None:
        nonlocal current, may_have_landed
        may_have_landed |= error.resent
        before, current = current, read()
        if current["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]:
            raise error

    try:
        retry_on_conflict(lambda: write(current), statuses=(404, 409, 422), before_retry=read_again)
    except NeedlessStepError:
        # After a lost reply, what makes the step needless is its own write, and the report must own up to it.
        if not may_have_landed:
            raise


@perform.register
def _remove_finalizer(step: RemoveFinalizer, run: Run) -> None:
    if step.finalizer in NEVER_FORCED:
        raise ValueError(f"crdsafe never removes {step.finalizer}")

    def remove(current: Json) -> None:
        # The server would allow this on a live object. A uid that has begun deleting never stops.
        if step.finalizer not in LiveObject.of(step.subject.resource, current).finalizers:
            raise NeedlessStepError(f"{step.finalizer} does not hold {step.subject}")
        patch: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": step.subject.uid}]
        for index, name in reversed(list(enumerate(current["metadata"]["finalizers"]))):
            if name == step.finalizer:
                path = f"/metadata/finalizers/{index}"
                patch += [{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]
        run.cluster.patch(step.subject.resource, step.subject.name, Patch.JSON, patch)

    # The patch tests all that it relies on, so an object that was seen to be held needs no second read.
    seen = {"metadata": step.subject.metadata} if step.finalizer in step.subject.finalizers else None
    edit(run.cluster, step.subject, remove, seen)


@perform.register
def _delete(step: DeleteObject, run: Run) -> None:
    run.cluster.delete(step.subject.resource, step.subject.name, step.subject.uid)


@perform.register
def _remove_api_service(step: RemoveApiService, run: Run) -> None:
    def remove(current: Json) -> None:
        service = current["spec"].get("service")
        if not service or run.cluster.get(SERVICES, service["name"], service["namespace"]):
            raise NeedlessStepError(f"{step.subject} has a server again")
        run.cluster.delete(step.subject.resource, step.subject.name, step.subject.uid)

    edit(run.cluster, step.subject, remove)


@perform.register
def _nudge(step: Nudge, run: Run) -> None:
    patch = {
        "metadata": {"uid": step.subject.uid, "annotations": {_NUDGED_AT: datetime.now(UTC).isoformat()}}
    }
    try:
        run.cluster.patch(step.subject.resource, step.subject.name, Patch.MERGE, patch)
    except ApiError as error:
        raise NeedlessStepError("Kubernetes retries by itself in the end") from error
