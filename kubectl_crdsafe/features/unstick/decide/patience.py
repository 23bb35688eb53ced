"""Whether more waiting can change anything."""

from collections.abc import Set

from kubectl_crdsafe.core.model.controllers import Controller
from kubectl_crdsafe.core.model.steps import Step
from kubectl_crdsafe.features.unstick.model.decisions import Decisions, FinalizerGroup
from kubectl_crdsafe.features.unstick.model.stuck import Obstacle
from kubectl_crdsafe.features.unstick.rules.finalizers import DELETION_RECENT
from kubectl_crdsafe.kube.finalizers import FOREGROUND
from kubectl_crdsafe.kube.live_object import LiveObject

# How long a live controller gets to react. Kubernetes starts on a namespace after 5 seconds.
GRACE = 10.0


def worth_waiting(assessment: Decisions, *, given_up: Set[Step], changed_at: float | None) -> bool:
    """True while Kubernetes is clearing some target, or someone else has had too little time to.

    `given_up` are the steps that failed or were declined. `changed_at` is this run's last write.
    """
    diagnosis = assessment.diagnosis
    hopeless, slow = _held(assessment, given_up)
    for root in diagnosis.roots:
        tree = diagnosis.beneath([root])
        latest = max(changed_at or 0, *(found.deleting_since or 0 for found in tree))
        recent = diagnosis.now - latest < GRACE
        if not hopeless.isdisjoint(tree):
            # The root stays, but what has not yet been deleted under it may turn out to be removable.
            if recent and any(not (f.deleting or f in hopeless) for f in tree):
                return True
        elif recent or (slow.isdisjoint(tree) and not (diagnosis.unchecked and changed_at is None)):
            return True
    return False


def _held(assessment: Decisions, given_up: Set[Step]) -> tuple[set[LiveObject], set[LiveObject]]:
    """The objects that only a person can free, and those that a controller or a kubelet still might."""
    diagnosis = assessment.diagnosis
    # A server may still call the converter for a moment after a bypass has made that needless.
    hopeless = {found for found, said in diagnosis.refusals.items() if "conversion webhook" not in said}
    slow = {
        found for found in diagnosis.waits_for if found.deleting and found.resource.qualified_name == "pods"
    }
    slow.update(diagnosis.refusals)
    for decision in assessment.decisions:
        steps = [step for step in decision.steps if step not in given_up]
        if isinstance(decision.cause, Obstacle):
            if decision.blocks or decision.steps:
                # The server takes a moment to notice a bypass.
                (slow if steps else hopeless).update(decision.cause.holds)
        elif decision.cause and decision.cause.finalizer == FOREGROUND:
            slow.update(found for found in decision.cause.objects if not diagnosis.waits_for[found])
        elif decision.cause:
            idle = decision.cause.judgement.controller in (Controller.ABSENT, Controller.FAILING)
            planned = {step.subject for step in steps}
            for found in decision.cause.objects:
                (hopeless if idle and found not in planned else slow).add(found)
    return hopeless, slow


def comes_of_age(assessment: Decisions, *, among: Set[LiveObject], min_age: float, within: float) -> bool:
    """Whether one of these objects is protected only by its age, and not for long."""
    diagnosis = assessment.diagnosis
    for decision in assessment.decisions:
        reasons = {finding.rule for finding in decision.findings if finding.blocks}
        if isinstance(decision.cause, FinalizerGroup) and reasons == {DELETION_RECENT}:
            for found in decision.cause.objects:
                if found in among and 0 < min_age - diagnosis.age(found) < within:
                    return True
    return False
