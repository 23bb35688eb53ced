"""Finds the controllers that update the objects which a rewrite changes, and whether Helm replaces them.

A workload is one if its roles name the kind with the verb `update`. One outside the cluster, or with a
wildcard role, shows only in `managedFields`, as a program that marks objects which it did not create.
"""

import time
from dataclasses import replace
from itertools import islice

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.decide.controllers import applies_manifests
from kubectl_crdsafe.core.model.controllers import Surroundings
from kubectl_crdsafe.core.read.controllers import read_surroundings
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.rollouts import Writers
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import ADDED, BOTH_SHAPES
from kubectl_crdsafe.kube.objects import Json, Resource, dig
from kubectl_crdsafe.kube.workloads import WorkloadName, replaced_workloads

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
    return {
        WorkloadName(w.kind, w.name): w.ready for w in found if w.kind != "Pod" or w.account not in spoken_for
    }


def _markers(found: LiveObject) -> list[str]:
    def is_controllers(entry: Json) -> bool:
        fields = entry.get("fieldsV1") or {}
        creates = "." in (fields.get("f:spec") or {})
        keys = (key for part in _MARKS for key in dig(fields, "f:metadata", part) or ())
        marks = "f:status" in fields or any(key not in (".", f"f:{ADDED}") for key in keys)
        return entry["operation"] == "Update" and not entry.get("subresource") and marks and not creates

    entries = found.metadata.get("managedFields") or ()
    return [
        e["manager"] for e in entries if is_controllers(e) and not applies_manifests(e.get("manager", ""))
    ]


def _replaced(live: Crd, source: Source, release: ReleaseTarget | None) -> dict[WorkloadName, Json]:
    """Those whose pods this run of Helm replaces or removes, or an earlier try's did."""
    if not (release and release.runs_helm):
        return {}
    earlier = live.annotations.get(BOTH_SHAPES, "").split(",")
    return replaced_workloads(release.installed, source.objects, release.default_namespace, earlier)
