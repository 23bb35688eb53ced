"""The Deployments, StatefulSets and DaemonSets of a release, and whether their old pods have gone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, Resource, dig, group_version_of

_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True, order=True)
class WorkloadName:
    kind: str
    name: ObjectName

    @property
    def resource(self) -> Resource:
        return Resource("apps", "v1", f"{self.kind.lower()}s", self.kind, True)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def replaced_workloads(
    before: Iterable[Document], after: Iterable[Document], namespace: str, also: Collection[str] = ()
) -> dict[WorkloadName, Json]:
    """Those whose pods change or go between two manifests, each with the labels of its pods."""
    coming = _specs(after, namespace)
    return {
        name: dig(spec, "selector", "matchLabels") or {}
        for name, spec in _specs(before, namespace).items()
        if spec.get("template") != dig(coming.get(name), "template") or str(name) in also
    }


def _specs(documents: Iterable[Document], namespace: str) -> dict[WorkloadName, Json]:
    manifests = (d.manifest for d in documents if HELM_HOOK not in d.helm_annotations)
    return {
        WorkloadName(manifest["kind"], ObjectName.of(manifest, namespace)): manifest.get("spec") or {}
        for manifest in manifests
        if manifest.get("kind") in _KINDS and group_version_of(manifest)[0] == "apps"
    }


def has_reported(workload: Json) -> bool:
    """One that its controller has never seen has no pods."""
    return any(dig(workload, "status", key) for key in ("observedGeneration", "replicas", "readyReplicas"))


def is_rolled_out(workload: Json) -> bool:
    """Whether every pod is of the present template. The new ones need not be ready."""
    status = workload.get("status") or {}
    running = status.get("replicas", status.get("currentNumberScheduled", 0))
    updated = status.get("updatedReplicas", status.get("updatedNumberScheduled", 0))
    is_observed = status.get("observedGeneration", 0) >= workload["metadata"]["generation"]
    return bool(is_observed and updated >= running)


def is_ready(workload: Json) -> bool:
    """Whether a pod is, if it has any. A DaemonSet's others may wait on a node that is down."""
    status = workload.get("status") or {}
    running = status.get("replicas", status.get("currentNumberScheduled", 0))
    return not running or bool(status.get("readyReplicas", status.get("numberReady")))
