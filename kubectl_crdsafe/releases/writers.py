"""Controllers that would erase the result of a rewrite, and the wait until Helm has replaced them.

A workload is one if its roles name the kind with the verb `update`. One outside the cluster, or with a
wildcard role, shows only in `managedFields`, as a program that marks objects which it did not create.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from itertools import islice

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.controllers import Surroundings, applies_manifests, read_surroundings
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.harm import Assessment, Writers
from kubectl_crdsafe.errors import ClusterError, UnreachableError, tolerating
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, crd_names
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import ADDED, BOTH_SHAPES
from kubectl_crdsafe.kube.objects import PODS, Json, Resource, dig
from kubectl_crdsafe.kube.workloads import WorkloadName, has_reported, is_rolled_out, replaced_workloads
from kubectl_crdsafe.releases.conversion import can_hold_converter_back
from kubectl_crdsafe.releases.deletions import ROLLBACK_HURTS, WITHOUT_ATOMIC
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.words import some_of

_SAMPLE = 500
_MARKS = ("f:annotations", "f:labels", "f:finalizers")


def with_writers(
    cluster: Cluster, assessment: Assessment, source: Source, release: ReleaseTarget | None
) -> Assessment:
    live, rewrite = assessment.comparison.live, assessment.rewrite
    if not (live and rewrite):
        return assessment
    listed = cluster.list(rewrite.resource, metadata_only=True, page_size=_SAMPLE)
    sample = [LiveObject.of(rewrite.resource, item) for item in islice(listed, _SAMPLE)]
    around = read_surroundings(cluster, sample[:1], time.time())
    entitled = _entitled(around, rewrite.resource)
    managers = sorted({manager for found in sample for manager in _markers(found)})
    replaced = _replaced(live, source, release)
    if entitled:
        staying = [str(name) for name, ready in entitled.items() if ready and name not in replaced]
        # A controller under a new name is a workload that goes and one that comes.
        replaced = {name: labels for name, labels in replaced.items() if name in entitled} or replaced
    else:
        staying = [] if replaced else [f"the field manager {manager}" for manager in managers]
    running = any(entitled.values()) if entitled else bool(managers)
    gaps = tuple(f"which controllers update its objects: cannot read {what}" for what in around.unread)
    return replace(assessment, writers=Writers(replaced, tuple(staying), bool(managers), running, gaps))


def _entitled(around: Surroundings, resource: Resource) -> dict[WorkloadName, bool]:
    """Each with whether it is running. A patch, and a write of the status alone, erase nothing."""

    def lets_update(rule: Json) -> bool:
        names_kind = resource.group in rule["apiGroups"] and {resource.plural, "*"} & set(rule["resources"])
        return bool(names_kind and {"update", "*"} & set(rule["verbs"]))

    grants = [grant for grant in around.grants if any(map(lets_update, grant.rules))]
    found = [w for w in around.workloads if w.kind != "CronJob" and any(g.is_for(w.account) for g in grants)]
    spoken_for = {workload.account for workload in found if workload.kind != "Pod"}
    distinct = (w for w in found if w.kind != "Pod" or w.account not in spoken_for)
    return {WorkloadName(w.kind, w.name): w.ready for w in distinct}


def _markers(found: LiveObject) -> list[str]:
    def is_controllers(entry: Json) -> bool:
        fields = entry.get("fieldsV1") or {}
        creates = "." in (fields.get("f:spec") or {})
        keys = (key for part in _MARKS for key in dig(fields, "f:metadata", part) or ())
        marks = "f:status" in fields or any(key not in (".", f"f:{ADDED}") for key in keys)
        return entry["operation"] == "Update" and not entry.get("subresource") and marks and not creates

    entries = filter(is_controllers, found.metadata.get("managedFields") or ())
    return [entry["manager"] for entry in entries if not applies_manifests(entry.get("manager", ""))]


def _replaced(live: Crd, source: Source, release: ReleaseTarget | None) -> dict[WorkloadName, Json]:
    """Those whose pods this run of Helm replaces or removes, or an earlier try's did."""
    if not (release and release.runs_helm):
        return {}
    earlier = live.annotations.get(BOTH_SHAPES, "").split(",")
    return replaced_workloads(release.installed, source.objects, release.default_namespace, earlier)


def keeps_both_shapes(assessment: Assessment, release: ReleaseTarget | None) -> bool:
    """Whether the CRD can hold both shapes while Helm runs. For a template that takes the post-renderer."""
    comparison, placement = assessment.comparison, assessment.comparison.desired.placement
    if not (release and release.runs_helm) or placement is Placement.HOOK:
        return False
    needs_new_converter = comparison.changes_converter and not can_hold_converter_back(assessment)
    return not needs_new_converter and (release.can_post_render or placement is not Placement.TEMPLATE)


CONTROLLER_OVERWRITES = rule(
    "controller-overwrites",
    Severity.BLOCK,
    "A controller updates the objects that a rewrite changes, and no run of Helm replaces it first",
    """A controller that writes whole objects back erases every field that it does not know. With the old
    field gone too, the value would be lost. Under the waiver the new shape must still last for a moment
    before the old one goes, and a rollout that outlasts `--timeout` is not waited for.""",
)


def writer_findings(assessment: Assessment, release: ReleaseTarget | None) -> Iterator[Finding]:
    writers = assessment.writers
    if writers.staying:
        names, cause = writers.staying, "and no run of Helm replaces it"
        remedy = "Stop it first, or rewrite them in the `helm crdsafe upgrade` that replaces it."
    elif writers.replaced and writers.running and not keeps_both_shapes(assessment, release):
        names = tuple(map(str, writers.replaced))
        cause = "and Helm applies the final CRD before it replaces that"
        remedy = "Scale it to zero first."
    else:
        return
    message = f"{some_of(names)} updates its objects and may erase their new shape, {cause}"
    yield Finding(CONTROLLER_OVERWRITES, Severity.BLOCK, assessment.comparison.name, message, remedy)


def rollback_findings(assessment: Assessment, release: ReleaseTarget | None) -> Iterator[Finding]:
    name, rewrites = assessment.comparison.name, assessment.evidence and assessment.evidence.rewritten.count
    if not (rewrites and release and release.options.atomic) or keeps_both_shapes(assessment, release):
        return
    if name in crd_names(release.after_failure):
        message = "if the upgrade fails, --atomic puts the old CRD back, which rewritten objects do not fit"
        yield Finding(ROLLBACK_HURTS, Severity.BLOCK, name, message, WITHOUT_ATOMIC)


@frozen
class AwaitRollouts(Step):
    action = "await-rollouts"
    may_edit = False
    writers: Writers = field(hash=False)
    timeout: float
    # How things stand if it gives up, and what to do then. With none, the plan goes on regardless.
    if_late: str

    @property
    def target(self) -> str:
        return ",".join(str(name.name) for name in self.writers.replaced)

    def describe(self) -> str:
        return f"wait until the old pods of {some_of(sorted(self.writers.replaced))} have gone"


@perform.register
def _await_rollouts(step: AwaitRollouts, run: Run) -> None:
    def pending() -> str | None:
        for name, labels in step.writers.replaced.items():
            if has_old_pods(run.cluster, name, labels, step.writers.seen):
                return f"the old pods of {name} to go"
        return None

    try:
        run.wait(pending, step.timeout, step.if_late)
    except ClusterError as error:
        if step.if_late or isinstance(error, UnreachableError):
            raise
        run.console.note(f"warning: {error.problem}. Going on, as that was accepted.")


def has_old_pods(cluster: Cluster, name: WorkloadName, labels: Mapping[str, str], is_at_work: bool) -> bool:
    live = cluster.get(name.resource, name.name.name, name.name.namespace)
    if live and (is_at_work or has_reported(live)) and not is_rolled_out(live):
        return True
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods: list[Json] = []
    if labels:
        with tolerating(403):
            pods = list(cluster.list(PODS, name.name.namespace, labels=selector, metadata_only=True))
    # A status does not count the pods that are shutting down, and those still write.
    return any(live is None or pod["metadata"].get("deletionTimestamp") for pod in pods)
