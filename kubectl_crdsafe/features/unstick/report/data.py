"""`unstick` as JSON: the fields of every report, then the diagnosis before and what remains after."""

from kubectl_crdsafe.core.report.data import outcome_data
from kubectl_crdsafe.features.unstick.model.decisions import Decisions, UnstickOutcome
from kubectl_crdsafe.features.unstick.report.text import obstacle_title
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json


def unstick_data(ended: UnstickOutcome) -> Json:
    data = outcome_data(ended.outcome)
    for step, entry in zip(ended.outcome.plan.steps, data["steps"], strict=True):
        if entry["status"] != "done":
            entry["status"] = "failed" if step in ended.failures else "planned"
    return data | {"diagnosis": _assessment(ended.first), "remaining": _assessment(ended.last)}


def _assessment(assessment: Decisions) -> Json:
    diagnosis = assessment.diagnosis
    return {
        "roots": [found.uid for found in diagnosis.roots],
        "objects": [
            _object(found)
            | {
                "waitsFor": [child.uid for child in children],
                "conditions": diagnosis.conditions.get(found, ()),
            }
            for found, children in diagnosis.waits_for.items()
        ],
        "finalizers": [
            {
                "name": group.finalizer,
                "controller": group.judgement.controller,
                "evidence": group.judgement.evidence,
                "holds": [found.uid for found in group.objects],
            }
            for group in assessment.groups
        ],
        "obstacles": [
            {
                "description": obstacle_title(obstacle),
                "error": obstacle.error,
                "holds": sorted(found.uid for found in obstacle.holds),
            }
            for obstacle in diagnosis.obstacles
        ],
        "notes": diagnosis.notes,
    }


def _object(found: LiveObject) -> Json:
    return {
        "uid": found.uid,
        "apiVersion": found.resource.api_version,
        "kind": found.resource.kind,
        **vars(found.name),
        "deletionTimestamp": found.metadata.get("deletionTimestamp"),
        "finalizers": found.metadata.get("finalizers") or [],
    }
