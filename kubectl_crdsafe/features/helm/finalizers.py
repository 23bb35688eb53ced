"""The finalizers that an uninstall leaves without a controller, and what it leaves terminating.

Other people's objects may need the release's controller to let them go. Without it, their deletion hangs.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.concurrency import concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.controllers import Surroundings, Workload, judge, read_surroundings
from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.rules import rule
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.features.helm.teardown import Inventory
from kubectl_crdsafe.kube.crd import crd_names
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import CRDS, Document, ObjectName
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.records import shipped
from kubectl_crdsafe.words import counted, some_of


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
    cause = (
        f"its controller, {workload.kind} {workload.name}, goes with release {release}"
        if workload
        else f"release {release} ships their CRD, and no controller was found outside it"
    )
    message = f"{counted(len(objects), 'object')} would keep the finalizer {finalizer}: {cause}"
    found = Finding(
        CONTROLLER_REMOVED,
        Severity.WARN,
        objects[0].resource.qualified_name,
        message,
        "If they are to go too, delete them first.",
        object_count=len(objects),
        objects=tuple(AffectedObject(found.name) for found in objects[:MAX_LISTED_OBJECTS]),
    )
    if not (releases := _releases(invocation.cluster, objects, release)):
        return found
    message += f". Helm could then not finish uninstalling {some_of(releases)}"
    commands = (
        invocation.suggest("helm", "crdsafe", "uninstall", r.name, "-n", r.namespace) for r in releases
    )
    advice = "If those releases are to go too, uninstall them first, then run the same command again"
    return replace(found, severity=Severity.BLOCK, message=message).mended_by(advice, " && ".join(commands))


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


def say_what_is_left(invocation: Invocation, inventories: Sequence[Inventory]) -> None:
    deleted = [found for each in inventories for found in (*each.deletion.objects, *each.deletion.going)]
    deleted += (LiveObject.of(CRDS, p.crd.manifest) for each in inventories for p in each.populations)
    if not (left := _still_terminating(invocation.cluster, deleted)):
        return
    held = [f"{found} (held by {', '.join(found.finalizers) or 'its objects'})" for found in left]
    owner, *others = {owning_release({"metadata": found.metadata}) for found in left}
    scope = ("--release", owner.name, "-n", owner.namespace) if owner and not others else ("-A", "--dry-run")
    invocation.console.note(
        f"warning: {counted(len(left), 'object')} still terminating: {some_of(held)}. "
        f"If that lasts, run: {invocation.command('unstick', *scope)}"
    )


def _still_terminating(cluster: Cluster, deleted: Iterable[LiveObject]) -> list[LiveObject]:
    """Those that are still there, among the CRDs and the objects that need a controller to let them go."""

    def look(found: LiveObject) -> LiveObject | None:
        with suppress(ClusterError):
            if manifest := cluster.get(found.resource, found.name.name, found.name.namespace):
                return LiveObject.of(found.resource, manifest)
        return None

    slow = sorted({found for found in deleted if found.add_on_finalizers or found.is_crd}, key=str)
    return [found for found in concurrently(look, slow) if found and found.deleting]
