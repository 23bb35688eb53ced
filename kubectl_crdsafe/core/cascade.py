"""What else goes if an object is deleted: its dependents, a Namespace's contents, a CRD's objects.

Kubernetes cannot be asked for an object's dependents, since only they hold the reference. So crdsafe reads
the metadata of as much of the cluster as a deletion could reach, and no more, and reasons as the garbage
collector does.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property

from kubectl_crdsafe.clients.cluster import AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.core.findings import (
    MAX_LISTED_OBJECTS,
    AffectedObject,
    Finding,
    Rule,
    Severity,
    Unchecked,
    rule,
)
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.errors import ApiError, tolerating
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, some_of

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
# Past this, one list of each kind for the whole cluster is less work than one for each namespace.
_FEW_NAMESPACES = 3
_KEEP_THE_CAUSE = (
    "To leave the cause in place, give it the annotation helm.sh/resource-policy: keep in the chart, "
    "and upgrade to that first."
)


def is_made_again(found: LiveObject) -> bool:
    kind = found.resource.qualified_name
    return kind in _MADE_AGAIN_KINDS or (kind, found.name.name) in _IN_EVERY_NAMESPACE


@frozen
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
            orphaned = (each for each in self._dependents[parent.uid] if self._is_garbage(each, lost_owners))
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
        by_owner = defaultdict(list)
        for found in self.objects.values():
            for owner in found.owners:
                by_owner[owner["uid"]].append(found)
        return by_owner

    @cached_property
    def _contents(self) -> defaultdict[str, list[LiveObject]]:
        by_holder = defaultdict(list)
        for found in self.objects.values():
            by_holder[f"namespace/{found.name.namespace}"].append(found)
            by_holder[f"crd/{found.resource.qualified_name}"].append(found)
        return by_holder


@frozen
class Deletion:
    """Objects that a command deletes, with all that this could reach."""

    objects: tuple[LiveObject, ...] = ()
    graph: OwnerGraph = field(default_factory=OwnerGraph)
    # As under `--cascade=orphan`.
    orphaning: bool = False
    # The uids of objects whose loss needs no mention: a release's records, or what is going anyway.
    expendable: frozenset[str] = frozenset()

    @cached_property
    def crd_names(self) -> set[str]:
        """Of the CRDs among the objects themselves."""
        return {found.name.name for found in self.objects if found.is_crd}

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


def live_objects(scan: Scan, manifests: Iterable[Json], namespace: str) -> list[LiveObject]:
    """Those of the manifests that exist. `namespace` is for any that names none."""
    kinds = _kinds(scan)
    wanted = [
        (resource, name if resource.namespaced else ObjectName("", name.name))
        for manifest in manifests
        if (resource := kinds.get((group_version_of(manifest)[0], str(manifest.get("kind")))))
        and (name := ObjectName.of(manifest, namespace)).name
    ]
    known: dict[tuple[Resource, ObjectName], LiveObject] = {}
    for resource, count in Counter(resource for resource, _ in wanted).items():
        if count > AT_ONCE:
            with suppress(ApiError):
                for manifest in scan.cluster.get_each(resource, (n for r, n in wanted if r is resource)):
                    found = LiveObject.of(resource, manifest)
                    known[resource, found.name] = scan.objects.setdefault(found.uid, found)

    def find(key: tuple[Resource, ObjectName]) -> LiveObject | None:
        resource, name = key
        # Helm runs as the same account, which has no hold on an object that it may not even read.
        with tolerating(403):
            return known.get(key) or scan.get(resource.qualified_name, name.name, name.namespace)
        return None

    return list(dict.fromkeys(filter(None, concurrently(find, wanted))))


def deletion_of(cluster: Cluster, crds: Iterable[Crd]) -> Deletion:
    objects = tuple(LiveObject.of(CRDS, crd.manifest) for crd in crds)
    return Deletion(objects, owner_graph(Scan(cluster), objects)) if objects else Deletion()


def owner_graph(scan: Scan, deleted: Collection[LiveObject]) -> OwnerGraph:
    """A namespaced object can own things in its namespace only. A cluster-scoped one can own anything."""
    places = {found.name.namespace for found in deleted}
    for namespace in sorted(places | {""} if len(places) > _FEW_NAMESPACES else places):
        scan.everything(namespace)
    kinds = _kinds(scan)
    _read_other_owners(scan, kinds)
    graph = OwnerGraph(scan.objects, {key: resource.namespaced for key, resource in kinds.items()})
    going = graph.going_with(deleted)
    holders = [found for found in (*deleted, *going) if found.is_namespace or found.is_crd]
    for holder in holders:
        if holder.is_namespace:
            # For an account that may list in some namespaces only.
            scan.everything(holder.name.name)
    unlisted = {key: error.problem for key, error in scan.failures.items()}
    for name in (holder.name.name for holder in holders if holder.is_crd):
        if not scan.versions(name):
            unlisted[name, ""] = f"{name} serves no version, so its objects cannot be read"
    # One object stands for its kind, since a CRD or a Namespace can hold very many.
    samples = {found.resource: found for found in going if not is_built_in(found.resource.group)}
    for resource in concurrently(lambda found: _readable(scan, found), samples.values()):
        scan.readdress(resource.qualified_name, resource.version)
    return replace(graph, objects=dict(scan.objects), unlisted=unlisted)


def _kinds(scan: Scan) -> dict[tuple[str, str], Resource]:
    return {(resource.group, resource.kind): resource for resource in scan.discovery.preferred}


def _read_other_owners(scan: Scan, kinds: dict[tuple[str, str], Resource]) -> None:
    """A second owner keeps an object alive, and may lie outside what was scanned."""
    shared = [found for found in scan.objects.values() if len(found.owners) > 1]
    unseen = {ref["uid"]: ref for found in shared for ref in found.owners if ref["uid"] not in scan.objects}
    for reference in unseen.values():
        resource = kinds.get((group_version_of(reference)[0], reference["kind"]))
        if resource and not resource.namespaced and scan.versions(resource.qualified_name):
            # An owner that cannot be read is taken for gone, which at worst saves too much.
            with suppress(ApiError):
                scan.get(resource.qualified_name, reference["name"], "")


def _readable(scan: Scan, found: LiveObject) -> Resource:
    """A cache may list an object at a version at which, with its converter dead, no backup could read it."""
    versions = scan.versions(found.resource.qualified_name)
    for resource in versions if len(versions) > 1 else ():
        with suppress(ApiError):
            scan.cluster.get(resource, found.name.name, found.name.namespace)
            return resource
    return found.resource


DELETION_CASCADES = rule(
    "deletion-cascades",
    Severity.BLOCK,
    "A deletion would take a CRD's objects, or other people's custom resources, with it",
    """Kubernetes deletes what a deleted object owns, all that is in a deleted Namespace, and every object of
    a deleted CRD. It also blocks where those could not be listed. A waiver must name the CRD, or the
    Namespace that could not be listed. What could be read is saved first.""",
)
DEPENDENTS_DELETED = rule(
    "dependents-deleted",
    Severity.WARN,
    "Kubernetes will delete other objects along with those that the command deletes",
    """They belong to an owner or a Namespace that goes. They are saved first, and `restore` brings them
    back, but not the data on a volume. Pods and the like, which a controller makes again, are left out.""",
)


def cascade_findings(deletion: Deletion, remedy: str = _KEEP_THE_CAUSE) -> Iterator[Finding]:
    """The objects of a CRD that is among the deleted objects are for the caller to judge."""
    blocked: set[LiveObject] = set()
    for kind, (objects, holder) in _innocent(deletion).items():
        blocked.update(objects)
        message = f"{_cause(deletion, holder)} {counted(len(objects), 'object')} of this kind"
        yield _about(DELETION_CASCADES, kind, objects, message, remedy)
    for subject, message in _out_of_sight(deletion):
        yield Finding(DELETION_CASCADES, Severity.BLOCK, subject, message, remedy, loses_all=True)
    going, crds = deletion.going - blocked, deletion.crd_names
    others = (one for one in going if one.resource.qualified_name not in crds or one in deletion.dependents)
    yield from _going_too(others, "Kubernetes will delete")


def foreseen_findings(deletion: Deletion) -> Iterator[Finding]:
    """For a deletion that is the user's to make. It names what would go along, and blocks nothing."""
    others = (found for found in deletion.going if found.resource.qualified_name not in deletion.crd_names)
    yield from _going_too(others, "the deletion will take")


def _going_too(going: Iterable[LiveObject], opening: str) -> Iterator[Finding]:
    for kind, objects in _by_kind(found for found in going if not is_made_again(found)).items():
        message = f"{opening} {counted(len(objects), 'object')} of this kind too"
        yield _about(DEPENDENTS_DELETED, kind, objects, message)


def naming_objects(finding: Finding, deletion: Deletion) -> Finding:
    """A finding that all of a CRD's objects go gets their names, if it has none."""
    crds = (found for found in deletion.objects if found.is_crd and found.name.name == finding.crd)
    objects = [found for crd in crds for found in deletion.graph.contents(crd)]
    if not (finding.loses_all and objects) or finding.objects or finding.path:
        return finding
    named = _about(finding.rule, finding.crd, objects, "")
    return replace(finding, object_count=named.object_count, objects=named.objects)


def cascade_gaps(deletion: Deletion) -> Iterator[Unchecked]:
    if kinds := sorted({kind for kind, _ in deletion.graph.unlisted}):
        yield Unchecked("", f"could not search {some_of(kinds)} for dependents of what is deleted")


def _innocent(deletion: Deletion) -> dict[str, tuple[list[LiveObject], LiveObject]]:
    """By CRD, the custom resources that go only because what holds them does, with one such holder."""
    victims: dict[str, dict[LiveObject, LiveObject]] = defaultdict(dict)
    for holder in _crds_and_namespaces(deletion):
        for found in deletion.graph.contents(holder):
            kind = found.resource.qualified_name
            is_custom = not is_built_in(found.resource.group) and kind not in deletion.crd_names
            if is_custom and found in deletion.going and (holder.is_crd or found not in deletion.dependents):
                victims[kind].setdefault(found, holder)
    return {kind: (list(held), next(iter(held.values()))) for kind, held in sorted(victims.items())}


def _out_of_sight(deletion: Deletion) -> Iterator[tuple[str, str]]:
    """Where custom resources may go that could not be listed: the name to waive, and the message."""
    graph = deletion.graph
    for holder in _crds_and_namespaces(deletion):
        name = holder.name.name
        if holder.is_crd and holder not in deletion.objects and (name, "") in graph.unlisted:
            yield name, f"{_cause(deletion, holder)} all its objects, which could not be listed"
        elif holder.is_namespace and (kinds := list(filter(_is_custom, graph.unlisted_in(name)))):
            yield name, f"{_cause(deletion, holder)} any {some_of(kinds)} in it, which could not be listed"
    if (CRDS.qualified_name, "") in graph.unlisted and not deletion.orphaning:
        # Such as a Crossplane XRD or a Gatekeeper template, whose controller makes a CRD that it owns.
        owners = (o for o in deletion.objects if not (o.name.namespace or is_built_in(o.resource.group)))
        for kind, objects in _by_kind(owners).items():
            yield kind, f"{some_of(objects)} may own CRDs that would go too, and CRDs could not be listed"


def _crds_and_namespaces(deletion: Deletion) -> list[LiveObject]:
    """CRDs first, since they are the greater loss."""
    holders = (o for o in (*deletion.objects, *deletion.going) if o.is_crd or o.is_namespace)
    return sorted((found for found in holders if not found.deleting), key=str)


def _cause(deletion: Deletion, holder: LiveObject) -> str:
    if holder in deletion.objects:
        return f"deleting {holder} also deletes"
    tops = [top for top, going in deletion.by_cause.items() if holder in going]
    return f"deleting {some_of(tops)} also deletes {holder}, and with it"


def _is_custom(kind: str) -> bool:
    return not is_built_in(kind.partition(".")[2])


def _by_kind(objects: Iterable[LiveObject]) -> dict[str, list[LiveObject]]:
    kinds = defaultdict(list)
    for found in objects:
        kinds[found.resource.qualified_name].append(found)
    return dict(sorted(kinds.items()))


def _about(
    broken: Rule, kind: str, objects: Collection[LiveObject], message: str, remedy: str = ""
) -> Finding:
    names = sorted(found.name for found in objects)[:MAX_LISTED_OBJECTS]
    listed = tuple(AffectedObject(name, effect=Effect.LOSES_DATA) for name in names)
    return Finding(broken, broken.severity, kind, message, remedy, object_count=len(objects), objects=listed)
