"""A deletion that does not finish: the objects in it, and what stands in their way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from kubectl_crdsafe.model.controllers import Surroundings
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.finalizers import NEVER_FORCED
from kubectl_crdsafe.model.findings import Unchecked
from kubectl_crdsafe.model.objects import CRDS, NAMESPACES, Json, ObjectName, Resource


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


@dataclass(frozen=True)
class Scope:
    """What the user asked about: some targets, or a release, or else everything in a namespace."""

    # `TYPE/NAME`, as typed.
    targets: tuple[str, ...] = ()
    release: str = ""
    # Empty for every namespace.
    namespace: str = ""


@dataclass(frozen=True)
class LiveObject:
    """An object's metadata. Two are equal if they have one uid, whenever each was read."""

    uid: str
    resource: Resource = field(compare=False)
    metadata: Json = field(compare=False, repr=False)

    @classmethod
    def of(cls, resource: Resource, manifest: Json) -> Self:
        return cls(manifest["metadata"].get("uid", ""), resource, manifest["metadata"])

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
        return self.type_and_name + (self.name.namespace and f" in {self.name.namespace}")


@dataclass(frozen=True)
class Obstacle:
    """Something broken, outside the objects that it holds."""

    holds: frozenset[LiveObject]
    # What the server said.
    error: str


@dataclass(frozen=True)
class DeadAdmission(Obstacle):
    configuration: LiveObject
    webhook: str
    operations: tuple[str, ...]


@dataclass(frozen=True)
class DeadConversion(Obstacle):
    crd: Crd
    # The version at which all that it holds reads without the webhook, if there is one.
    stored_as: str | None
    # Whether the CRD has, or may have, objects that are not being deleted.
    has_bystanders: bool

    @property
    def writable(self) -> bool:
        """Whether those objects can be written as they are, since every write is in the storage version."""
        return self.stored_as == self.crd.storage_version


@dataclass(frozen=True)
class DeadApiService(Obstacle):
    api_service: LiveObject
    service: ObjectName
    service_gone: bool


@dataclass(frozen=True)
class Diagnosis:
    # By the cluster's clock.
    now: float
    # Each object whose deletion has begun or is due, with those that it waits for.
    waits_for: Mapping[LiveObject, tuple[LiveObject, ...]] = field(default_factory=dict)
    obstacles: tuple[Obstacle, ...] = ()
    # Why the server will not let an object be updated or deleted, where no obstacle explains it.
    refusals: Mapping[LiveObject, str] = field(default_factory=dict)
    # What a namespace's or a CRD's conditions say about its deletion.
    conditions: Mapping[LiveObject, tuple[str, ...]] = field(default_factory=dict)
    surroundings: Surroundings = field(default_factory=Surroundings)
    unchecked: tuple[Unchecked, ...] = ()
    # About targets that are not stuck.
    notes: tuple[str, ...] = ()
    # The live objects that the garbage collector deletes once a held object has gone.
    cascades: Mapping[LiveObject, tuple[LiveObject, ...]] = field(default_factory=dict)

    @property
    def roots(self) -> list[LiveObject]:
        """The objects that nothing else waits for, and one out of each cycle."""
        awaited = {child for children in self.waits_for.values() for child in children}
        roots = [found for found in self.waits_for if found not in awaited]
        reached = self.beneath(roots)
        for found in self.waits_for:
            if found not in reached:
                roots.append(found)
                reached |= self.beneath([found])
        return roots

    def beneath(self, tops: Iterable[LiveObject]) -> set[LiveObject]:
        """These objects, and all that they wait for."""
        reached: set[LiveObject] = set()
        queue = list(tops)
        while queue:
            if (found := queue.pop()) not in reached:
                reached.add(found)
                queue += self.waits_for[found]
        return reached

    def going_with(self, owners: Iterable[LiveObject]) -> list[LiveObject]:
        """The live objects that go when these do."""
        return sorted({found for owner in owners for found in self.cascades.get(owner, ())}, key=str)

    def age(self, found: LiveObject) -> float:
        return max(0.0, self.now - (found.deleting_since or self.now))
