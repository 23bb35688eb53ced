"""What an uninstall would take with it, and the finalizers that it would leave without a controller.

Helm removes a controller and its custom resources together, which leaves nobody to clear their finalizers. So
the release's own are deleted before Helm runs, and other people's objects that need it are named.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently, retry_on_conflict
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.codec.stored_manifest import without_hiding
from kubectl_crdsafe.core.cascade import Deletion, live_objects, owner_graph
from kubectl_crdsafe.core.controllers import Surroundings, Workload, judge, read_surroundings
from kubectl_crdsafe.core.findings import (
    MAX_LISTED_OBJECTS,
    AffectedObject,
    Finding,
    Severity,
    Unchecked,
    rule,
)
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.latecomers import note_if_late
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Step
from kubectl_crdsafe.crds.live import readable_crds
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, crd_names, is_crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, is_marked_for, owning_release
from kubectl_crdsafe.releases.deletions import hook_objects, records_in, uninstall_deletes
from kubectl_crdsafe.releases.records import marked_names, shipped
from kubectl_crdsafe.releases.render import documents_of, firing_hooks, hooks_of
from kubectl_crdsafe.releases.source import HelmOptions
from kubectl_crdsafe.shell import in_turn
from kubectl_crdsafe.words import counted, some_of


@frozen
class Population:
    """The objects of one of a release's CRDs that an uninstall does not delete by itself."""

    crd: Crd
    outside: tuple[LiveObject, ...]
    from_hooks: tuple[LiveObject, ...]
    # Why they could not be listed.
    gap: str


@frozen
class Inventory:
    release: Release
    # The custom resources that Helm would delete, and what would go with them.
    own: tuple[LiveObject, ...]
    dependents: tuple[LiveObject, ...]
    populations: tuple[Population, ...]
    # Every object that Helm would delete, CRDs aside.
    deletion: Deletion
    # The release's other CRDs, which stay unless a hook deletes or changes them.
    other_crds: tuple[Crd, ...]
    # The hooks that fire.
    hooks: tuple[Document, ...]


def inventory(
    cluster: Cluster, release: Release, options: HelmOptions, gone: Collection[str], *, checks_ownership: bool
) -> Inventory:
    """`gone` is the uids of objects that go first, with an earlier release."""
    hooks = firing_hooks(release, options, "delete")
    documents = documents_of(without_hiding(release.manifest), f"release {release.name}")
    crds = [crd for crd in cluster.crds(sorted(crd_names(documents))).values() if not crd.terminating]
    scan, namespace = Scan(cluster), release.stored_as.namespace
    listed = live_objects(scan, (m for m in _disposable(documents) if not is_crd(m)), namespace)
    marked = {found for found in listed if is_marked_for({"metadata": found.metadata}, release.name)}
    deleted = [found for found in listed if found in marked or not checks_ownership]
    deleted += live_objects(scan, hook_objects(hooks), namespace)
    made_by_hooks = live_objects(scan, filter(_is_custom, _disposable(hooks_of(release))), namespace)
    graph = owner_graph(scan, [*deleted, *(LiveObject.of(CRDS, crd.manifest) for crd in crds)])
    expendable = records_in(graph, release.stored_as) | set(gone)
    deletion = Deletion(tuple(deleted), graph, options.cascade == "orphan", expendable)
    # Helm deletes these, though another release has taken them over, or they ask from inside a List to stay.
    claimed = {f for f in listed if owning_release({"metadata": f.metadata}) not in (None, release.name)}
    in_lists = (d.manifest for d in documents if d.list_annotations is not None and is_kept(d.manifest))
    claimed.update(live_objects(scan, in_lists, namespace))
    # What lacks the release's marks is left to Helm, which may well spare it.
    own = [f for f in listed if f in marked and f not in claimed and not is_built_in(f.resource.group)]
    kinds = {crd.name for crd in crds}
    dependents = replace(deletion, objects=tuple(own)).dependents
    going = {*gone, *(found.uid for found in {*deleted, *deletion.dependents} - claimed)}
    populations = concurrently(lambda crd: _population(cluster, crd, going, made_by_hooks), crds)
    others = crd_names(shipped(release)) | marked_names(cluster, release.name) if hooks else set()
    of_own_kinds = tuple(found for found in dependents if found.resource.qualified_name in kinds)
    other_crds = tuple(readable_crds(cluster, others - kinds))
    return Inventory(release, tuple(own), of_own_kinds, tuple(populations), deletion, other_crds, hooks)


def _population(
    cluster: Cluster, crd: Crd, going: Collection[str], made_by_hooks: Collection[LiveObject]
) -> Population:
    try:
        staying = [found for found in _objects(cluster, crd) if found.uid not in going]
    except ClusterError as error:
        return Population(crd, (), (), error.problem)
    hook_uids = {found.uid for found in made_by_hooks}
    outside = tuple(found for found in staying if found.uid not in hook_uids)
    return Population(crd, outside, tuple(found for found in staying if found.uid in hook_uids), "")


def _is_custom(manifest: Json) -> bool:
    return not is_built_in(group_version_of(manifest)[0])


def _disposable(documents: Iterable[Document]) -> list[Json]:
    return [d.manifest for d in documents if uninstall_deletes(d)]


def _objects(cluster: Cluster, crd: Crd) -> Iterator[LiveObject]:
    if crd.readable_version is None:
        raise ClusterError(f"{crd.name} serves no version, so its objects cannot be read")
    resource = crd.resource(crd.readable_version)
    for item in cluster.list(resource, metadata_only=True):
        yield LiveObject.named(resource, ObjectName.of(item), item["metadata"]["uid"])


@frozen
class TearDown(Step):
    """Delete custom resources while their controller still runs, and wait until they are gone."""

    action = "tear-down"
    objects: tuple[LiveObject, ...]
    # Objects that go with those, through their owner references.
    dependents: tuple[LiveObject, ...]
    options: HelmOptions
    if_stuck: str

    @property
    def target(self) -> str:
        return ",".join(sorted({found.resource.qualified_name for found in self.objects})) or CRDS.plural

    def describe(self) -> str:
        return f"delete {counted(len(self.objects), 'custom resource')}, and wait for their finalizers"

    @property
    def irreversible(self) -> bool:
        return bool(self.objects)

    @property
    def permissions(self) -> tuple[Permission, ...]:
        needed = {Permission.to("delete", found.resource, found.name.namespace) for found in self.objects}
        return tuple(needed)


@perform.register
def _tear_down(step: TearDown, run: Run) -> None:
    cluster = run.cluster
    propagation = step.options.cascade.capitalize()
    remaining: defaultdict[Resource, dict[ObjectName, LiveObject]] = defaultdict(dict)
    for found in (*step.objects, *step.dependents):
        remaining[found.resource][found.name] = found
    asked, seen = {found.uid for found in step.objects}, []
    for resource, due in remaining.items():
        for live in cluster.get_each(resource, due):
            note_if_late(resource, live, run)
            if live["metadata"]["uid"] in asked:
                seen.append((resource, {"metadata": live["metadata"] | {"managedFields": None}}))
    concurrently(lambda pair: _delete(pair[0], pair[1], propagation, run), seen)

    def pending() -> str | None:
        for resource, due in remaining.items():
            there = (live["metadata"] for live in cluster.get_each(resource, due))
            held = {
                found: ", ".join(metadata.get("finalizers") or ()) or "the garbage collector"
                for metadata in there
                if (found := due[ObjectName.of({"metadata": metadata})]).uid == metadata["uid"]
            }
            remaining[resource] = {found.name: found for found in held}
            for found, holder in held.items():
                return f"{resource.kind} {found.name} to go; it is held by {holder}"
        return None

    run.wait(pending, step.options.timeout, step.if_stuck)


def _delete(resource: Resource, seen: Json, propagation: str, run: Run) -> None:
    """Only as it was last saved, so that no edit goes unsaved with it."""
    name, uid = ObjectName.of(seen), seen["metadata"]["uid"]
    known: Json | None = seen

    def read_again(_: ApiError) -> None:
        nonlocal known
        live = run.cluster.get(resource, name.name, name.namespace)
        known = live if live and live["metadata"]["uid"] == uid else None
        if known:
            note_if_late(resource, known, run)

    def delete() -> None:
        if known:
            run.cluster.delete_unchanged(resource, known, propagation)

    retry_on_conflict(delete, before_retry=read_again)


def controller_findings(
    invocation: Invocation, inventory: Inventory, going: Collection[str]
) -> tuple[list[Finding], list[Unchecked]]:
    """`going` is the uids of the objects that go with this release or before it."""
    cluster, documents = invocation.cluster, shipped(inventory.release)
    own_kinds, groups = crd_names(documents), _groups_in_roles(documents)
    if not (own_kinds or groups):
        return [], []
    scan = Scan(cluster)
    scan.list(own_kinds | {r.qualified_name for r in scan.discovery.resources if r.group in groups})
    gaps = [Unchecked(kind, f"its finalizers: {e.problem}") for (kind, _), e in sorted(scan.failures.items())]
    held = [found for found in scan.objects.values() if found.add_on_finalizers and found.uid not in going]
    if not held:
        return [], gaps
    before = read_surroundings(cluster, held, time.time())
    gaps += (Unchecked("", f"the controllers of finalizers: cannot read {what}") for what in before.unread)
    after = _without(before, inventory.deletion.objects)
    by_place = defaultdict(list)
    by_kind: dict[tuple[str, str, Workload | None], list[LiveObject]] = defaultdict(list)
    for found in held:
        for finalizer in found.add_on_finalizers:
            by_place[found.resource.qualified_name, finalizer, found.name.namespace].append(found)
    for (kind, finalizer, _), objects in sorted(by_place.items()):
        workload = judge(finalizer, objects, before).workload
        if (workload or kind in own_kinds) and not judge(finalizer, objects, after).workload:
            by_kind[kind, finalizer, workload] += objects
    return [
        _controller_removed(invocation, inventory.release.name, finalizer, objects, workload)
        for (_, finalizer, workload), objects in by_kind.items()
    ], gaps


def _groups_in_roles(documents: Iterable[Document]) -> set[str]:
    """A chart whose CRDs are elsewhere still names their groups in its controller's roles."""
    roles = (d.manifest for d in documents if d.manifest.get("kind") in ("Role", "ClusterRole"))
    rules = (rule for role in roles for rule in role.get("rules") or () if rule)
    return {group for rule in rules for group in rule.get("apiGroups") or () if not is_built_in(group or "")}


def _without(around: Surroundings, deleted: Collection[LiveObject]) -> Surroundings:
    names = {(found.resource.kind, found.name) for found in deleted}
    accounts = {w.account for w in around.workloads if (w.kind, w.name) in names}

    def stays(workload: Workload) -> bool:
        is_their_pod = workload.kind == "Pod" and workload.account in accounts
        return not (is_their_pod or (workload.kind, workload.name) in names)

    return replace(around, workloads=tuple(filter(stays, around.workloads)), leases=())


CONTROLLER_REMOVED = rule(
    "controller-removed",
    Severity.BLOCK,
    "An uninstall removes the controller of finalizers that other objects still hold",
    """Deleting those objects would then hang, and so would the uninstall of their releases. The release
    counts as the controller if it has the only workloads that may update them, or if it ships their CRD and
    no such workload is found. For objects that belong to no release it only warns.""",
)


def _controller_removed(
    invocation: Invocation,
    release: ObjectName,
    finalizer: str,
    objects: Sequence[LiveObject],
    workload: Workload | None,
) -> Finding:
    """`objects` are of one kind. Without a `workload`, the only sign is that the release ships their CRD."""
    if workload:
        cause = f"its controller, {workload.kind} {workload.name}, goes with release {release}"
    else:
        cause = f"release {release} ships their CRD, and no controller was found outside it"
    message = f"{counted(len(objects), 'object')} would keep the finalizer {finalizer}: {cause}"
    remedy = "If they are to go too, delete them first."
    listed = tuple(AffectedObject(found.name) for found in objects[:MAX_LISTED_OBJECTS])
    found = Finding(CONTROLLER_REMOVED, Severity.WARN, objects[0].resource.qualified_name, message, remedy)
    found = replace(found, object_count=len(objects), objects=listed)
    if not (releases := _releases(invocation.cluster, objects, release)):
        return found
    message += f". Helm could then not finish uninstalling {some_of(releases)}"
    suggest = invocation.suggest
    commands = (suggest("helm", "crdsafe", "uninstall", r.name, "-n", r.namespace) for r in releases)
    advice = "If those releases are to go too, uninstall them first, then run the same command again"
    return replace(found, severity=Severity.BLOCK, message=message).fixed_by(advice, in_turn(*commands))


def _releases(cluster: Cluster, objects: Sequence[LiveObject], own: ObjectName) -> list[ObjectName]:
    """The other releases that hold some of them, each with the namespace of its records."""
    marks = {owning_release({"metadata": found.metadata}) for found in objects}
    existing = []
    for name in sorted(mark for mark in marks if mark and mark != own):
        try:
            if found := ReleaseStore(cluster).find(name):
                existing.append(found.stored_as)
        except ClusterError:
            existing.append(name)
    return existing
