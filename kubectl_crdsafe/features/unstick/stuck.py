"""A deletion that does not finish: the objects in it, and what stands in their way."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import field
from functools import cached_property

from kubectl_crdsafe.core.cascade import Deletion
from kubectl_crdsafe.core.controllers import Surroundings
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import ObjectName


@frozen
class Scope:
    """What the user asked about: some targets, or a release, or else everything in a namespace."""

    # `TYPE/NAME`, as typed.
    targets: tuple[str, ...] = ()
    release: str = ""
    # Empty for every namespace.
    namespace: str = ""


@frozen
class Obstacle:
    """Something broken, outside the objects that it holds."""

    holds: frozenset[LiveObject]
    # What the server said.
    error: str


@frozen
class DeadAdmission(Obstacle):
    configuration: LiveObject
    webhook: str
    operations: tuple[str, ...]


@frozen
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


@frozen
class MissingVersion(Obstacle):
    """etcd holds objects at a version that their CRD lacks."""

    crd: str
    version: str


@frozen
class DeadApiService(Obstacle):
    api_service: LiveObject
    service: ObjectName
    service_gone: bool


@frozen
class MissingParameters(Obstacle):
    """An admission policy denies every request, since its binding finds no parameters."""

    binding: LiveObject


@frozen
class MissingNamespace(Obstacle):
    """It was forced away with objects still in it, and the server refuses every update of those."""

    name: str
    contents: tuple[LiveObject, ...]
    # The kinds that could not be listed there.
    unlisted: tuple[str, ...]


@frozen
class SpecFinalizer(Obstacle):
    """A third party's entry in a namespace's `spec.finalizers`."""

    namespace: LiveObject
    name: str
    # Whether Kubernetes has emptied the namespace, and removed its own entry.
    emptied: bool


@frozen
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
    # The held objects, with the live ones that the garbage collector deletes once those have gone.
    deletion: Deletion = field(default_factory=Deletion)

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

    @property
    def behind_obstacles(self) -> set[LiveObject]:
        return {found for obstacle in self.obstacles for found in obstacle.holds}

    def beneath(self, tops: Iterable[LiveObject]) -> set[LiveObject]:
        """These objects, and all that they wait for."""
        reached: set[LiveObject] = set()
        queue = list(tops)
        while queue:
            if (found := queue.pop()) not in reached:
                reached.add(found)
                queue += self.waits_for[found]
        return reached

    def going_with(self, owners: Collection[LiveObject]) -> list[LiveObject]:
        """The live objects that go when these do, and with them whatever waits for these."""
        going = {found for owner in owners for found in self.deletion.by_cause.get(owner, ())}
        return sorted(going.union(*(self._own_cascades[top] for top in self.above(owners))), key=str)

    def above(self, objects: Iterable[LiveObject]) -> set[LiveObject]:
        """All that waits for these objects."""
        reached: set[LiveObject] = set()
        level = set(objects)
        while level := {top for found in level for top in self._awaited_by[found]} - reached:
            reached |= level
        return reached

    @cached_property
    def _awaited_by(self) -> defaultdict[LiveObject, list[LiveObject]]:
        index = defaultdict(list)
        for top, children in self.waits_for.items():
            for child in children:
                index[child].append(top)
        return index

    @cached_property
    def _own_cascades(self) -> dict[LiveObject, set[LiveObject]]:
        """Without those of what it waits for, which are each decided on by themselves."""
        cascades = self.deletion.by_cause
        return {
            top: set(cascades.get(top, ())).difference(*(cascades.get(c, ()) for c in children))
            for top, children in self.waits_for.items()
            if children
        }

    def age(self, found: LiveObject) -> float:
        return max(0.0, self.now - (found.deleting_since or self.now))
