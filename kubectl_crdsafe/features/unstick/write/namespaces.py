"""Finishes the deletion of a namespace, and never strands an object in etcd by doing so."""

from contextlib import suppress

from kubectl_crdsafe.clients.cluster import Cluster, Patch, path_of
from kubectl_crdsafe.core.write.run import NeedlessStepError, Run, perform
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.model.steps import RemoveSpecFinalizer, ResumeDeletion
from kubectl_crdsafe.features.unstick.write.finalizers import edit
from kubectl_crdsafe.kube.finalizers import NAMESPACE_CLEANUP
from kubectl_crdsafe.kube.markers import BYPASS_MARK
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, ObjectName, dig, labels_of


@perform.register
def _remove_spec_finalizer(step: RemoveSpecFinalizer, run: Run) -> None:
    def remove(current: Json) -> None:
        names = dig(current, "spec", "finalizers") or []
        if NAMESPACE_CLEANUP in names or step.finalizer not in names:
            raise NeedlessStepError(f"{step.finalizer} is not what holds {step.subject}")
        run.cluster.request(
            "PUT",
            path_of(NAMESPACES, name=step.subject.name.name, subresource="finalize"),
            doing=f"update {step.subject}",
            body=current | {"spec": {"finalizers": [name for name in names if name != step.finalizer]}},
        )

    edit(run.cluster, step.subject, remove)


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


def _unmark(cluster: Cluster, namespace: Json) -> None:
    patch = {"metadata": {"uid": namespace["metadata"]["uid"], "labels": {BYPASS_MARK: None}}}
    cluster.patch(NAMESPACES, ObjectName.of(namespace), Patch.MERGE, patch)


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
