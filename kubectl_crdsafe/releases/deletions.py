"""What a run of Helm deletes and all that this could reach, and the deletion of CRDs once Helm is done.

An uninstall looks for the resource policy in the stored manifest, while an upgrade or a rollback looks at the
live object. If a run with `--atomic` fails, one of those follows it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.core import cascade
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.cascade import Deletion, OwnerGraph
from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity, rule
from kubectl_crdsafe.core.latecomers import following
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.losses import Announcements
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, is_crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import (
    ARGO_SYNC_OPTIONS,
    AWAITING_DELETION,
    HELM_HOOK,
    RESOURCE_POLICY,
    is_kept,
)
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, annotations_of, group_version_of
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, some_of

# An empty CRD goes at once. One whose objects have finalizers is left to finish by itself, as Helm leaves it.
_DELETION_WAIT = 5
WITHOUT_ATOMIC = "Run it once without --atomic."

HELM_DELETES_CRD = rule(
    "helm-deletes-crd",
    Severity.BLOCK,
    "Helm would delete the CRD, and every object with it",
    """crdsafe keeps every CRD of a release through each run of Helm. When one leaves the release, it warns
    and goes on. It blocks an uninstall of a CRD that has other people's objects, and the few runs in which
    it cannot keep a CRD that has objects. Waiving it for a named CRD lets that CRD go, after a backup.""",
)
CRD_RECREATED = rule(
    "crd-recreated",
    Severity.BLOCK,
    "The deployer would delete the CRD to create it again, and every object would go with it",
    """Argo CD does that to a CRD that is a hook. Under force, it and Flux do so if the server refuses an
    update, which `--dry-run=server` rules out. Terraform does so when it replaces a resource. It only warns
    where the CRD has no objects. A waiver must name the CRD.""",
)
UNHOOK = "Make it a plain manifest, or deploy the CRDs apart from the rest: `kubectl crdsafe export`"
ROLLBACK_HURTS = rule(
    "rollback-hurts-objects",
    Severity.BLOCK,
    "If the upgrade fails, its automatic rollback will hurt objects",
    """The live CRD is ahead of the last deployed or superseded revision, as after a failed upgrade or an
    `apply`, and objects rely on that. The rollback would put that revision's copy back without a check.""",
)


def uninstall_deletes(stored: Document) -> bool:
    """Uninstall asks the stored manifest alone. Any resource policy spares, even a `List`'s."""
    return RESOURCE_POLICY not in stored.helm_annotations


def helm_deletes(stored: Document, live: Json, *, uninstalls: bool) -> bool:
    """Whether an object goes once it leaves the release. An upgrade or a rollback asks the live object."""
    return uninstall_deletes(stored) if uninstalls else not is_kept(live)


def failure_deletes(written: Document, live: Json, *, uninstalls: bool, forced: bool = False) -> bool:
    """Whether it may go if Helm fails, and goes back to no release or to a revision without it."""
    replaces_mark = forced or RESOURCE_POLICY in annotations_of(written.manifest)
    # Helm may fail before its write as well as after it.
    states = (live, written.manifest) if replaces_mark else (live,)
    return any(helm_deletes(written, state, uninstalls=uninstalls) for state in states)


def helm_deletions(
    cluster: Cluster,
    release: ReleaseTarget,
    source: Source,
    crds: Sequence[Crd] = (),
    crds_on_failure: Sequence[Crd] = (),
) -> tuple[Deletion, Deletion]:
    """What an upgrade, install or rollback deletes, and what `--atomic` deletes if that fails.

    The CRDs that go are for the caller to say, since crdsafe keeps most of them from Helm.
    """
    namespace = release.default_namespace
    undone = source.objects if release.options.atomic else ()
    regardless, on_failure = hook_objects(source.objects), hook_objects(release.after_failure)
    regardless += (crd.manifest for crd in source.crds if crd.is_hook_in_list)
    changes = (release.installed, source.objects), (undone, release.after_failure)
    regardless += (crd.manifest for crd in crds)
    on_failure += (crd.manifest for crd in crds_on_failure)
    # Most upgrades drop nothing, and then cost no request here.
    if not (regardless or on_failure or any(dropped_manifests(*change, namespace) for change in changes)):
        return Deletion(), Deletion()
    scan = Scan(cluster)
    undoing = partial(failure_deletes, uninstalls=release.chart is None, forced=release.options.force)
    dropped = deleted_between(scan, *changes[0], namespace, lambda _, live: not release.spares(live))
    taken_back = deleted_between(scan, *changes[1], namespace, undoing)
    certain = tuple(dict.fromkeys((*dropped, *cascade.live_objects(scan, regardless, namespace))))
    possible = tuple(dict.fromkeys((*taken_back, *cascade.live_objects(scan, on_failure, namespace))))
    graph = cascade.owner_graph(scan, (*certain, *possible))
    records = records_in(graph, release.stored_as)
    return Deletion(certain, graph, expendable=records), Deletion(possible, graph, expendable=records)


def cascade_between(
    cluster: Cluster,
    release: ReleaseTarget,
    before: Sequence[Document],
    after: Sequence[Document],
    goes: Callable[[Document, Json], bool],
) -> Deletion:
    """What `deleted_between` finds, and all that would go with it."""
    if not dropped_manifests(before, after, release.default_namespace):
        return Deletion()
    scan = Scan(cluster)
    going = tuple(deleted_between(scan, before, after, release.default_namespace, goes))
    graph = cascade.owner_graph(scan, going)
    return Deletion(going, graph, expendable=records_in(graph, release.stored_as))


def deleted_between(
    scan: Scan,
    before: Sequence[Document],
    after: Sequence[Document],
    namespace: str,
    goes: Callable[[Document, Json], bool],
) -> Iterator[LiveObject]:
    """The live objects that `after` lacks, and of which `goes` says so by their manifest and their marks."""
    cluster_scoped = {(r.group, r.kind) for r in scan.discovery.resources if not r.namespaced}
    leaving = dropped_manifests(before, after, namespace, cluster_scoped)
    stored = {_identity(d.manifest, namespace, cluster_scoped): d for d in leaving}
    for found in cascade.live_objects(scan, (d.manifest for d in leaving), namespace):
        resource = found.resource
        live = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": found.metadata}
        if goes(stored.get(_identity(live, namespace, cluster_scoped), Document(live, "")), live):
            yield found


def deletion_findings(release: ReleaseTarget, certain: Deletion, possible: Deletion) -> Iterator[Finding]:
    mark = f"{ARGO_SYNC_OPTIONS}=Prune=false" if release.pruned_by_argo else f"{RESOURCE_POLICY}=keep"
    yield from cascade.cascade_findings(
        certain,
        "To leave the cause in place, keep it in the chart as an ordinary template, or if it is not a hook, "
        f"annotate it with {mark}.",
    )
    for finding in cascade.cascade_findings(possible, WITHOUT_ATOMIC):
        yield replace(finding, message=f"if Helm fails and --atomic undoes its work, {finding.message}")


def hook_objects(documents: Iterable[Document]) -> list[Json]:
    """Helm deletes a hook that exists before it creates it again, or once it has run."""
    hooks = (d for d in documents if HELM_HOOK in d.helm_annotations)
    # It spares a CRD, unless that is inside a List.
    return [d.manifest for d in hooks if d.list_annotations is not None or not is_crd(d.manifest)]


def records_in(graph: OwnerGraph, release: ObjectName) -> frozenset[str]:
    """A release's own records go with the Namespace that they are in, and must not come back with it."""
    marks = {"owner": "helm", "name": release.name}
    neighbours = (found for found in graph.objects.values() if found.name.namespace == release.namespace)
    return frozenset(f.uid for f in neighbours if marks.items() <= (f.metadata.get("labels") or {}).items())


def dropped_manifests(
    before: Sequence[Document],
    after: Sequence[Document],
    namespace: str,
    cluster_scoped: Collection[tuple[str, str]] = (),
) -> list[Document]:
    """Those of `before`, CRDs and hooks aside, that `after` lacks."""

    def templates(documents: Sequence[Document]) -> dict[object, Document]:
        due = (d for d in documents if HELM_HOOK not in d.helm_annotations)
        return {_identity(d.manifest, namespace, cluster_scoped): d for d in due}

    staying = templates(after)
    return [d for key, d in templates(before).items() if key not in staying and not is_crd(d.manifest)]


def _identity(manifest: Json, namespace: str, cluster_scoped: Collection[tuple[str, str]]) -> object:
    kind = group_version_of(manifest)[0], str(manifest.get("kind"))
    name = ObjectName.of(manifest, namespace)
    return kind, name.name if kind in cluster_scoped else name


@frozen
class DeleteCrds(Step):
    """Delete the CRDs that Helm was kept from deleting, if by then they are empty or waived."""

    action = "delete-crds"
    deletes = True
    irreversible = True
    crds: tuple[Crd, ...]
    waived: frozenset[str] = frozenset()
    # The uids of the objects that go with the release, and so do not keep their CRD.
    going: frozenset[str] = frozenset()

    @property
    def target(self) -> str:
        return ",".join(crd.name for crd in self.crds)

    def describe(self) -> str:
        what = f"delete {counted(len(self.crds), 'CRD')}"
        all_waived = all(crd.name in self.waived for crd in self.crds)
        return what if all_waived else f"{what}, unless new objects have come"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to("delete", CRDS, name=crd.name) for crd in self.crds)


@perform.register
def _delete_crds(step: DeleteCrds, run: Run) -> None:
    deleted = []
    with following((crd.name for crd in step.crds), run) as followed:
        for late in followed:
            # From here on, a deletion is taken to be the CRD's.
            for batch in late.so_far():
                late.save(batch)
        for planned in step.crds:
            crd = run.cluster.crd(planned.name)
            if crd is None or crd.terminating or crd.metadata["uid"] != planned.metadata["uid"]:
                continue
            if crd.name in step.waived:
                _save_newcomers(crd, step, run)
            elif newcomers := _objects_that_stay(crd, step, run):
                _leave(crd, newcomers, run)
                continue
            run.cluster.delete_crd(crd)
            deleted.append(crd.name)
    with suppress(ClusterError):
        run.wait(
            lambda: next((f"{n} to go" for n in deleted if run.cluster.crd(n)), None), _DELETION_WAIT, ""
        )


def _save_newcomers(crd: Crd, step: DeleteCrds, run: Run) -> None:
    """The backup is as old as the run of Helm, hooks and all."""
    try:
        names = _objects_that_stay(crd, step, run)
    except ClusterError:
        names = []
    if not names:
        return
    deletion = cascade.deletion_of(run.cluster, [crd])
    perform(SaveBackup(Scope(deletions=(deletion,))), run)
    message = f"it is deleted with {counted(len(names), 'object')}"
    listed = tuple(AffectedObject(name, effect=Effect.LOSES_DATA) for name in names[:MAX_LISTED_OBJECTS])
    found = Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, loses_all=True)
    found = replace(found, object_count=len(names), objects=listed)
    unsaid = [
        finding
        for finding in (found, *cascade.foreseen_findings(deletion))
        if not all(Announcements(run.shown, finding.crd).name_object(each.name) for each in finding.objects)
    ]
    # The waiver covers them, and the user must still hear of them.
    accepted = [replace(finding, severity=Severity.BLOCK, waived=True) for finding in unsaid]
    run.shown += accepted
    run.findings += accepted


def _objects_that_stay(crd: Crd, step: DeleteCrds, run: Run) -> list[ObjectName]:
    if crd.readable_version is None:
        raise ClusterError(f"{crd.name} serves no version, so it cannot be told whether it has objects")
    items = run.cluster.list(crd.resource(crd.readable_version), metadata_only=True)
    others = (item for item in items if item["metadata"]["uid"] not in step.going)
    return [ObjectName.of(item) for item in others if not item["metadata"].get("deletionTimestamp")]


def _leave(crd: Crd, newcomers: list[ObjectName], run: Run) -> None:
    unmark = {"metadata": {"uid": crd.metadata["uid"], "annotations": {AWAITING_DELETION: None}}}
    run.cluster.patch(CRDS, ObjectName("", crd.name), Patch.MERGE, unmark)
    run.console.note(
        f"warning: {crd.name} is not deleted, since it now has {counted(len(newcomers), 'object')}: "
        f"{some_of(newcomers)}. To delete them all: kubectl delete crd {crd.name}"
    )
