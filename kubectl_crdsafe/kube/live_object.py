"""An object in the cluster, by its metadata: when it was written, and which finalizers hold it.

A finalizer is only a name, so whether Kubernetes or an add-on has to remove it is told from its domain.
"""

from collections.abc import Callable
from dataclasses import field
from datetime import datetime
from typing import Self

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, Json, ObjectName, Resource

FOREGROUND = "foregroundDeletion"
CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
NAMESPACE_CLEANUP = "kubernetes"
_BUILT_IN_GROUPS = (
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
)

# Forcing this leaves objects in etcd, which come back with the next CRD of that name. The same holds for
# NAMESPACE_CLEANUP in a namespace's `spec`, but in `metadata` that name means nothing.
NEVER_FORCED = (CRD_CLEANUP,)


def domain_of(finalizer: str) -> str:
    return finalizer.partition("/")[0]


def is_kubernetes_own(finalizer: str) -> bool:
    """Add-ons such as Gateway API have names under `k8s.io` too."""
    domain = domain_of(finalizer)
    of_its_groups = domain.endswith(".k8s.io") and is_built_in(domain)
    under_its_domains = f".{domain}".endswith(".kubernetes.io") or of_its_groups
    return under_its_domains or finalizer in ("orphan", FOREGROUND, CRD_CLEANUP)


def is_built_in(group: str) -> bool:
    """Whether the API server itself serves a group. Some under `k8s.io`, such as Gateway API's, are CRDs."""
    return "." not in group or group.removesuffix(".k8s.io") in _BUILT_IN_GROUPS


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def written_at(manifest: Json) -> int:
    """The resourceVersion of a custom resource or their list. It is etcd's revision, and so only grows."""
    return int(manifest["metadata"].get("resourceVersion") or 0)


def last_spec_write(metadata: Json, by: Callable[[str], bool] = lambda _: True) -> float:
    """When one of these field managers last wrote the object's spec, as far as `managedFields` says."""
    entries = (entry for entry in metadata.get("managedFields") or () if by(entry.get("manager", "")))
    times = (each["time"] for each in entries if each.get("time") and "f:spec" in each.get("fieldsV1", ()))
    return max(map(epoch, times), default=0)


@frozen
class LiveObject:
    """An object's metadata. Two are equal if they have one uid, whenever each was read."""

    uid: str
    resource: Resource = field(compare=False)
    metadata: Json = field(compare=False, repr=False)

    @classmethod
    def of(cls, resource: Resource, manifest: Json) -> Self:
        return cls(manifest["metadata"].get("uid", ""), resource, manifest["metadata"])

    @classmethod
    def named(cls, resource: Resource, name: ObjectName, uid: str = "") -> Self:
        return cls(uid, resource, {**vars(name), "uid": uid})

    @property
    def name(self) -> ObjectName:
        return ObjectName(self.metadata.get("namespace", ""), self.metadata["name"])

    @property
    def deleting_since(self) -> float | None:
        timestamp = self.metadata.get("deletionTimestamp")
        return epoch(timestamp) if timestamp else None

    @property
    def deleting(self) -> bool:
        return bool(self.metadata.get("deletionTimestamp"))

    @property
    def finalizers(self) -> list[str]:
        """Those that hold it now, leaving out the one by which a CRD waits for its objects."""
        names = self.metadata.get("finalizers") or []
        return [name for name in dict.fromkeys(names) if self.deleting and name not in NEVER_FORCED]

    @property
    def add_on_finalizers(self) -> list[str]:
        """Those that need a controller other than Kubernetes' own, whether or not its deletion has begun."""
        names = dict.fromkeys(self.metadata.get("finalizers") or ())
        return [name for name in names if not is_kubernetes_own(name)]

    @property
    def owners(self) -> list[Json]:
        return self.metadata.get("ownerReferences") or []

    @property
    def is_namespace(self) -> bool:
        return self.resource.qualified_name == NAMESPACES.qualified_name

    @property
    def is_crd(self) -> bool:
        return self.resource.qualified_name == CRDS.qualified_name

    @property
    def type_and_name(self) -> str:
        return f"{'crd' if self.is_crd else self.resource.kind.lower()}/{self.name.name}"

    def __str__(self) -> str:
        return f"{self.type_and_name} in {self.name.namespace}" if self.name.namespace else self.type_and_name
