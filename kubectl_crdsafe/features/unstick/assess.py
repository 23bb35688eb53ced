"""From a diagnosis to decisions, to steps in a safe order, and to whether more waiting can help.

Once a cause is cleared, Kubernetes does the rest in its own time. Its namespace and CRD controllers back off
for minutes after a failure, so they get a nudge. Nothing here reaches the cluster.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import chain

from kubectl_crdsafe.core.backup import after_a_backup
from kubectl_crdsafe.core.controllers import Controller, Judgement, judge
from kubectl_crdsafe.core.findings import Finding, Suggest, in_current_context
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.features.unstick.decisions import Consent, Decision, Decisions, FinalizerGroup
from kubectl_crdsafe.features.unstick.finalizers import DELETION_RECENT, decide_on_group
from kubectl_crdsafe.features.unstick.namespaces import decide_on_missing_namespace, decide_on_spec_finalizer
from kubectl_crdsafe.features.unstick.obstacles import decide_on_obstacle, refused_writes, still_deleting
from kubectl_crdsafe.features.unstick.steps import (
    DeleteObject,
    Nudge,
    ObjectStep,
    RemoveFinalizer,
    RemoveSpecFinalizer,
    ResumeDeletion,
)
from kubectl_crdsafe.features.unstick.stuck import (
    DeadConversion,
    Diagnosis,
    MissingNamespace,
    Obstacle,
    SpecFinalizer,
)
from kubectl_crdsafe.kube.live_object import FOREGROUND, LiveObject

_RBAC = ("serviceaccounts", "roles", "rolebindings", "clusterroles", "clusterrolebindings")
# How long a live controller gets to react. Kubernetes starts on a namespace after 5 seconds.
_GRACE = 10.0


def assess(diagnosis: Diagnosis, consent: Consent, suggest: Suggest = in_current_context) -> Decisions:
    def decide(obstacle: Obstacle) -> Decision:
        if isinstance(obstacle, MissingNamespace):
            return decide_on_missing_namespace(obstacle, consent.policy)
        if isinstance(obstacle, SpecFinalizer):
            return decide_on_spec_finalizer(obstacle, diagnosis, consent)
        return decide_on_obstacle(obstacle, diagnosis, consent.policy, suggest)

    decisions = list(map(decide, diagnosis.obstacles))
    decided = zip(diagnosis.obstacles, decisions, strict=True)
    barred = {found for obstacle, decision in decided if decision.blocks for found in obstacle.holds}
    for group in _groups(diagnosis):
        decisions.append(decide_on_group(group, diagnosis, consent, barred))
    if refused := tuple(refused_writes(diagnosis.refusals, suggest)):
        decisions.append(Decision(None, refused))
    return Decisions(diagnosis, tuple(decisions))


def _groups(diagnosis: Diagnosis) -> Iterator[FinalizerGroup]:
    held = defaultdict(list)
    for found in diagnosis.waits_for:
        for finalizer in found.finalizers:
            held[finalizer, found.name.namespace].append(found)
    alike: dict[tuple[str, Controller], list[tuple[list[LiveObject], Judgement]]] = defaultdict(list)
    for (finalizer, _), objects in sorted(held.items(), key=lambda item: item[0]):
        judgement = judge(finalizer, objects, diagnosis.surroundings)
        alike[finalizer, judgement.controller].append((objects, judgement))
    for (finalizer, _), judged in alike.items():
        evidence = dict.fromkeys(line for _, judgement in judged for line in judgement.evidence)
        everywhere = tuple(chain.from_iterable(objects for objects, _ in judged))
        yield FinalizerGroup(finalizer, everywhere, replace(judged[0][1], evidence=tuple(evidence)))


def in_order(steps: Sequence[ObjectStep], diagnosis: Diagnosis) -> list[Step]:
    """A backup, obstacles, dependents before owners, RBAC last, then a nudge for whatever waits for them."""
    if not steps:
        return []
    by_uid = {found.uid: found for found in diagnosis.waits_for}

    def rank(step: ObjectStep) -> tuple[bool, bool, bool, int, str]:
        found = step.subject
        built_in = found.resource.group in ("", "rbac.authorization.k8s.io")
        rbac = built_in and found.resource.plural in _RBAC
        holder = found.is_namespace or found.is_crd
        deletes = isinstance(step, RemoveFinalizer | DeleteObject)
        return deletes, rbac, holder, -len(_ancestors(found, by_uid)), step.target

    def taking(step: ObjectStep) -> tuple[LiveObject, ...]:
        if isinstance(step, ResumeDeletion):
            return step.contents
        if isinstance(step, RemoveFinalizer | DeleteObject | RemoveSpecFinalizer):
            return tuple(diagnosis.going_with([step.subject]))
        return _going_once_unblocked(diagnosis)

    freed = {step.subject for step in steps}
    if not all(isinstance(step, RemoveFinalizer) for step in steps):
        freed |= diagnosis.behind_obstacles
    ordered = [
        *(replace(step, taking=taking(step), rank=rank(step)[:-1]) for step in sorted(steps, key=rank)),
        *(nudge for nudge in _nudges(diagnosis) if freed & diagnosis.beneath([nudge.subject])),
    ]
    return list(after_a_backup(ordered, Policy()))


def _ancestors(found: LiveObject, by_uid: dict[str, LiveObject]) -> set[str]:
    seen: set[str] = set()
    level: Iterable[LiveObject] = [found]
    while uids := {owner["uid"] for each in level for owner in each.owners} - seen:
        seen |= uids
        level = [by_uid[uid] for uid in uids if uid in by_uid]
    return seen


def _going_once_unblocked(diagnosis: Diagnosis) -> tuple[LiveObject, ...]:
    """Kubernetes deletes these by itself once it can. A CRD is saved along with its objects."""
    held = diagnosis.beneath(found for obstacle in diagnosis.obstacles for found in obstacle.holds)
    dead = (obstacle for obstacle in diagnosis.obstacles if isinstance(obstacle, DeadConversion))
    unreadable = {conversion.crd.name for conversion in dead if conversion.stored_as is None}
    going = (*(found for found in held if not found.is_crd), *diagnosis.going_with(held))
    return tuple(found for found in going if found.resource.qualified_name not in unreadable)


def idle_nudges(diagnosis: Diagnosis) -> list[Nudge]:
    """For a namespace or CRD that nothing holds any more, but whose controller may have backed off."""
    with_finalizers = (found for found in diagnosis.waits_for if found.finalizers)
    held = diagnosis.behind_obstacles.union(diagnosis.refusals, with_finalizers)
    return [nudge for nudge in _nudges(diagnosis) if held.isdisjoint(diagnosis.beneath([nudge.subject]))]


def _nudges(diagnosis: Diagnosis) -> list[Nudge]:
    return [Nudge(found) for found in diagnosis.waits_for if found.is_namespace or found.is_crd]


def unexplained(diagnosis: Diagnosis, *, held: bool) -> list[Finding]:
    """The objects at the bottom of the tree that nothing is known to hold, or else the roots."""
    explained = diagnosis.behind_obstacles.union(diagnosis.refusals)
    leaves = (found for found, children in diagnosis.waits_for.items() if not children)
    waiting = [found for found in leaves if found.deleting and not (found.finalizers or found in explained)]
    return [still_deleting(found) for found in waiting or ([] if held else diagnosis.roots)]


def worth_waiting(assessment: Decisions, *, given_up: Set[Step], changed_at: float | None) -> bool:
    """True while Kubernetes is clearing some target, or someone else has had too little time to.

    `given_up` are the steps that failed or were declined. `changed_at` is this run's last write.
    """
    diagnosis = assessment.diagnosis
    hopeless, slow = _held(assessment, given_up)
    for root in diagnosis.roots:
        tree = diagnosis.beneath([root])
        latest = max(changed_at or 0, *(found.deleting_since or 0 for found in tree))
        recent = diagnosis.now - latest < _GRACE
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
    pods = (found for found in diagnosis.waits_for if found.resource.qualified_name == "pods")
    slow = {pod for pod in pods if pod.deleting}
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
