"""The steps that clear a stuck deletion.

Each is guarded by uid, so it acts on the very object that the plan saw. None forces the finalizer by which
Kubernetes empties a namespace or a CRD, since that would strand objects in etcd.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import field
from datetime import UTC, datetime

from kubectl_crdsafe.clients.cluster import Cluster, Patch, path_of, retry_on_conflict
from kubectl_crdsafe.core.cascade import Deletion, is_made_again
from kubectl_crdsafe.core.run import NeedlessStepError, Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import NAMESPACE_CLEANUP, NEVER_FORCED, LiveObject
from kubectl_crdsafe.kube.markers import BYPASS_MARK
from kubectl_crdsafe.kube.objects import NAMESPACES, SERVICES, Json, ObjectName, dig, labels_of

_NUDGED_AT = "crdsafe-unstick-nudged-at"


@frozen
class ObjectStep(Step):
    """A step on one object, and never on a later one of the same name."""

    subject: LiveObject
    # Its place in the order of clearing, which it shares with the steps that need not wait for it.
    rank: Hashable = field(default=None, compare=False, kw_only=True)
    # What Kubernetes deletes once the step has cleared the way.
    taking: tuple[LiveObject, ...] = field(default=(), compare=False, kw_only=True)

    @property
    def scope(self) -> Scope:
        return self._losing(self.subject, *self.taking)

    def _losing(self, *objects: LiveObject) -> Scope:
        going = tuple(found for found in objects if found == self.subject or not is_made_again(found))
        return Scope(patched=(self.subject, *going), deletions=(Deletion(going),))

    @property
    def batch(self) -> Hashable:
        return self.rank

    @property
    def target(self) -> str:
        return f"{self.subject.resource.qualified_name}/{self.subject.name}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self._may("get", "patch")

    def _may(self, *verbs: str) -> tuple[Permission, ...]:
        name = self.subject.name
        return tuple(Permission.to(verb, self.subject.resource, name.namespace, name.name) for verb in verbs)


@frozen
class RemoveFinalizer(ObjectStep):
    action = "remove-finalizer"
    finalizer: str

    def describe(self) -> str:
        return f"remove {self.finalizer} from {self.subject}"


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


@frozen
class RemoveSpecFinalizer(ObjectStep):
    action = "remove-spec-finalizer"
    finalizer: str

    def describe(self) -> str:
        return f"remove {self.finalizer} from the spec of {self.subject}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        finalize = Permission("update", "", "namespaces/finalize", name=self.subject.name.name)
        return (*self._may("get"), finalize)


@perform.register
def _remove_spec_finalizer(step: RemoveSpecFinalizer, run: Run) -> None:
    def remove(current: Json) -> None:
        names = dig(current, "spec", "finalizers") or []
        if NAMESPACE_CLEANUP in names or step.finalizer not in names:
            raise NeedlessStepError(f"{step.finalizer} is not what holds {step.subject}")
        path = path_of(NAMESPACES, name=step.subject.name.name, subresource="finalize")
        body = current | {"spec": {"finalizers": [name for name in names if name != step.finalizer]}}
        run.cluster.request("PUT", path, doing=f"update {step.subject}", body=body)

    edit(run.cluster, step.subject, remove)


@frozen
class ResumeDeletion(ObjectStep):
    """Create a namespace that was forced away and delete it at once, so that Kubernetes empties it."""

    action = "resume-namespace-deletion"
    contents: tuple[LiveObject, ...] = field(compare=False)

    def describe(self) -> str:
        return f"create {self.subject} again, and delete it properly"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self._may("create", "delete")


@perform.register
def _resume_deletion(step: ResumeDeletion, run: Run) -> None:
    name = step.subject.name.name
    with_mark = {"metadata": {"name": name, "labels": {BYPASS_MARK: "true"}}}
    try:
        namespace = run.cluster.create(NAMESPACES, with_mark)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise
        namespace = run.cluster.get(NAMESPACES, name) or {}
        if BYPASS_MARK not in labels_of(namespace):
            raise NeedlessStepError(f"someone else has created {step.subject}") from error
    run.cluster.delete(NAMESPACES, step.subject.name, namespace["metadata"]["uid"])
    with suppress(ApiError):
        _unmark(run.cluster, namespace)


def leave_recreated_namespace(run: Run, namespace: Json) -> None:
    """After a kill between creating it and deleting it. People may have moved in since, so it stays."""
    _unmark(run.cluster, namespace)
    if not dig(namespace, "metadata", "deletionTimestamp"):
        name = namespace["metadata"]["name"]
        delete = run.suggest("kubectl", "delete", "namespace", name, "--wait=false")
        run.console.note(
            f"An earlier run created namespace {name} again, and was killed before it deleted it. "
            f"If nobody uses it, run this, then unstick again: {delete}"
        )


def _unmark(cluster: Cluster, namespace: Json) -> None:
    patch = {"metadata": {"uid": namespace["metadata"]["uid"], "labels": {BYPASS_MARK: None}}}
    cluster.patch(NAMESPACES, ObjectName.of(namespace), Patch.MERGE, patch)


@frozen
class DeleteObject(ObjectStep):
    """For an object in a namespace that is being deleted, which Kubernetes cannot read to delete it."""

    action = "delete-object"

    def describe(self) -> str:
        return f"delete {self.subject}, as {self.subject.resource.version}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self._may("get", "delete")


@perform.register
def _delete(step: DeleteObject, run: Run) -> None:
    run.cluster.delete(step.subject.resource, step.subject.name, step.subject.uid)


@frozen
class RemoveApiService(ObjectStep):
    action = "remove-apiservice"

    def describe(self) -> str:
        return f"remove {self.subject}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self._may("get", "delete")


@perform.register
def _remove_api_service(step: RemoveApiService, run: Run) -> None:
    def remove(current: Json) -> None:
        service = current["spec"].get("service")
        if not service or run.cluster.get(SERVICES, service["name"], service["namespace"]):
            raise NeedlessStepError(f"{step.subject} has a server again")
        run.cluster.delete(step.subject.resource, step.subject.name, step.subject.uid)

    edit(run.cluster, step.subject, remove)


@frozen
class Nudge(ObjectStep):
    """Annotate a namespace or a CRD, whose controller may otherwise back off for minutes. It may fail."""

    action = "nudge"

    def describe(self) -> str:
        return f"prompt Kubernetes to retry {self.subject}"

    @property
    def scope(self) -> Scope:
        return Scope()


@perform.register
def _nudge(step: Nudge, run: Run) -> None:
    metadata = {"uid": step.subject.uid, "annotations": {_NUDGED_AT: datetime.now(UTC).isoformat()}}
    try:
        run.cluster.patch(step.subject.resource, step.subject.name, Patch.MERGE, {"metadata": metadata})
    except ApiError as error:
        raise NeedlessStepError("Kubernetes retries by itself in the end") from error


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
