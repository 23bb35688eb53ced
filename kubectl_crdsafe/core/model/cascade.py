"""What else goes if an object is deleted: its dependents, a Namespace's contents, a CRD's objects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, group_version_of

# Controllers make these again, and a restored one would run a second time or be refused.
_MADE_AGAIN_KINDS = (
    "pods",
    "jobs.batch",
    "replicasets.apps",
    "controllerrevisions.apps",
    "endpoints",
    "endpointslices.discovery.k8s.io",
)
_IN_EVERY_NAMESPACE = (("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt"))


def is_made_again(found: LiveObject) -> bool:
    kind = found.resource.qualified_name
    return kind in _MADE_AGAIN_KINDS or (kind, found.name.name) in _IN_EVERY_NAMESPACE


@dataclass(frozen=True)
class OwnerGraph:
    """The metadata of every object that some deletions could reach."""

    # By uid.
    objects: Mapping[str, LiveObject] = field(default_factory=dict)
    # Whether each kind that the cluster serves is namespaced, by group and kind.
    namespaced: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    # Why some objects are missing, by `plural.group` and namespace. An empty namespace stands for all.
    unlisted: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def going_with(
        self, deleted: Collection[LiveObject], *, orphaning: bool = False, by_owner_only: bool = False
    ) -> set[LiveObject]:
        """What goes besides. With `orphaning`, the objects that are deleted leave their dependents."""
        going = set(deleted)
        # Those whose dependents lose an owner. The others have the garbage collector strip the reference.
        lost_owners = set() if orphaning else {found.uid for found in deleted}
        queue = list(deleted)
        while queue:
            parent = queue.pop()
            orphaned = (
                found for found in self._dependents[parent.uid] if self._is_garbage(found, lost_owners)
            )
            for found in (*orphaned, *(() if by_owner_only else self.contents(parent))):
                if found not in going:
                    going.add(found)
                    queue.append(found)
                    if "orphan" not in (found.metadata.get("finalizers") or ()):
                        lost_owners.add(found.uid)
        return going - set(deleted)

    def beneath(self, top: LiveObject, going: Collection[LiveObject]) -> set[LiveObject]:
        """Those among `going` that the deletion of `top` has a part in."""
        reached: set[LiveObject] = set()
        level = {top}
        while level:
            below = (child for each in level for child in (*self._dependents[each.uid], *self.contents(each)))
            level = {found for found in below if found in going and found not in reached}
            reached |= level
        return reached

    def contents(self, holder: LiveObject) -> list[LiveObject]:
        """The objects in a Namespace, or of a CRD. Any other object holds none."""
        return self._contents[holder.type_and_name] if holder.is_namespace or holder.is_crd else []

    def unlisted_in(self, namespace: str) -> list[str]:
        return sorted(kind for kind, where in self.unlisted if where == namespace)

    def _is_garbage(self, found: LiveObject, lost_owners: Collection[str]) -> bool:
        """The garbage collector takes an object only once it is sure that every owner has gone."""

        def is_gone(reference: Json) -> bool:
            namespaced = self.namespaced.get((group_version_of(reference)[0], reference["kind"]))
            # It cannot look up an unknown kind, nor a namespaced owner of a cluster-scoped object.
            if namespaced is None or (namespaced and not found.name.namespace):
                return False
            owner = self.objects.get(reference["uid"])
            if owner is None or (namespaced and owner.name.namespace != found.name.namespace):
                return True
            return owner.uid in lost_owners or owner.deleting

        return all(map(is_gone, found.owners))

    @cached_property
    def _dependents(self) -> defaultdict[str, list[LiveObject]]:
        return _indexed((owner["uid"], found) for found in self.objects.values() for owner in found.owners)

    @cached_property
    def _contents(self) -> defaultdict[str, list[LiveObject]]:
        return _indexed(pair for found in self.objects.values() for pair in _holders(found))


def _holders(found: LiveObject) -> Iterator[tuple[str, LiveObject]]:
    yield f"namespace/{found.name.namespace}", found
    yield f"crd/{found.resource.qualified_name}", found


def _indexed(pairs: Iterable[tuple[str, LiveObject]]) -> defaultdict[str, list[LiveObject]]:
    index = defaultdict(list)
    for key, found in pairs:
        index[key].append(found)
    return index


@dataclass(frozen=True)
class Deletion:
    """Objects that a command deletes, with all that this could reach."""

    objects: tuple[LiveObject, ...] = ()
    graph: OwnerGraph = field(default_factory=OwnerGraph)
    # As under `--cascade=orphan`.
    orphaning: bool = False
    # The uids of objects whose loss needs no mention: a release's records, or what is going anyway.
    expendable: frozenset[str] = frozenset()

    @cached_property
    def going(self) -> set[LiveObject]:
        """What goes besides the objects themselves."""
        return self._worth_naming(self._reached)

    @cached_property
    def dependents(self) -> set[LiveObject]:
        """Those that go by their owner references alone."""
        owned = self.graph.going_with(self.objects, orphaning=self.orphaning, by_owner_only=True)
        return self._worth_naming(owned)

    @cached_property
    def by_cause(self) -> dict[LiveObject, tuple[LiveObject, ...]]:
        """What goes, under each of the deleted objects that has a part in that."""
        beneath = ((top, self.graph.beneath(top, self._reached) & self.going) for top in self.objects)
        return {top: tuple(going) for top, going in beneath if going}

    @cached_property
    def _reached(self) -> set[LiveObject]:
        return self.graph.going_with(self.objects, orphaning=self.orphaning)

    def _worth_naming(self, objects: set[LiveObject]) -> set[LiveObject]:
        return {found for found in objects if not (found.deleting or found.uid in self.expendable)}
