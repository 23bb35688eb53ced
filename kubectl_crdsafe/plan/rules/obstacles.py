"""What stops a deletion from outside its objects, and the narrowest way past each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kubectl_crdsafe.model.findings import Finding, Severity
from kubectl_crdsafe.model.objects import CRDS
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.steps import Step
from kubectl_crdsafe.model.stuck import (
    DeadAdmission,
    DeadApiService,
    DeadConversion,
    Diagnosis,
    LiveObject,
    Obstacle,
)
from kubectl_crdsafe.model.unstick import Decision
from kubectl_crdsafe.model.unstick_steps import (
    Bypass,
    BypassAdmission,
    BypassConversion,
    DeleteObject,
    ObjectStep,
    RemoveApiService,
    UndoBypass,
)
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.plan.rules.finalizers import about
from kubectl_crdsafe.plan.rules.registry import rule

DEAD_WEBHOOK = rule(
    "dead-webhook",
    Severity.BLOCK,
    "A webhook that does not answer holds up a deletion",
    """Mend the webhook if it is still wanted. With the waiver, an admission webhook skips the objects that
    are being deleted, and objects behind a conversion webhook are reached at the version that they are
    stored in. Any change to the webhook or the CRD is undone when the run ends. A
    waiver names the webhook configuration or the CRD.""",
)
DEAD_API_SERVICE = rule(
    "dead-apiservice",
    Severity.BLOCK,
    "An unavailable APIService holds every namespace that is being deleted",
    """Kubernetes does not finish deleting a namespace until every API group has said what it holds there.
    With the waiver, an APIService whose Service no longer exists is saved and removed.""",
)
WRITE_REFUSED = rule(
    "write-refused",
    Severity.BLOCK,
    "The server refuses a write that a deletion needs",
    "A working webhook, a policy, a schema or RBAC said no. The finding quotes it. It is not bypassed.",
    waivable=False,
)
STILL_DELETING = rule(
    "still-deleting",
    Severity.BLOCK,
    "An object is still there, though nothing was found to hold it",
    """Kubernetes may need longer than --timeout, a pod may be waiting for a node that is down, or the cause
    is among the kinds that could not be listed.""",
    waivable=False,
)
BYPASS_LEFT = rule(
    "bypass-left",
    Severity.WARN,
    "A run of unstick was killed before it could undo a webhook bypass",
    "The next run of unstick, on any target, undoes it.",
)
# This keeps a match condition well inside the server's limit on expressions. Later rounds take the rest.
_MAX_UIDS = 1000

# The finding, the steps that its waiver allows, and the question to ask about them.
_WayPast = tuple[Finding, Sequence[ObjectStep], str]


def decide_on_obstacle(obstacle: Obstacle, diagnosis: Diagnosis, policy: Policy) -> Decision:
    if isinstance(obstacle, DeadAdmission):
        finding, steps, question = _admission(obstacle, diagnosis)
    elif isinstance(obstacle, DeadConversion):
        finding, steps, question = _conversion(obstacle, diagnosis)
    else:
        assert isinstance(obstacle, DeadApiService)
        finding, steps, question = _api_service(obstacle)
    if not policy.allows(finding.rule, finding.crd):
        return Decision(obstacle, (finding,))
    return Decision(obstacle, (replace(finding, waived=True, remedy=""),), tuple(steps), question)


def _no_way_past(finding: Finding) -> _WayPast:
    """No waiver would help, so none is offered."""
    return replace(finding, rule=replace(finding.rule, waivable=False)), [], ""


def _for_this_run(finding: Finding, bypass: Bypass) -> _WayPast:
    return finding, [bypass], f"Until this run ends, {bypass.describe()}?"


def _admission(dead: DeadAdmission, diagnosis: Diagnosis) -> _WayPast:
    # Each bypass replaces the one before it, so it covers all that the earlier one did.
    emptied = {found.name.name for found in diagnosis.waits_for if found.is_namespace and found.deleting}
    others = (f for f in diagnosis.waits_for if not (f.is_namespace or f.name.namespace in emptied))
    held_first = sorted(others, key=lambda found: (found not in dead.holds, found.uid))
    namespaces, uids = tuple(sorted(emptied)), tuple(sorted(found.uid for found in held_first[:_MAX_UIDS]))
    owner = dead.configuration
    message = f"admission webhook {dead.webhook} fails every {' and '.join(dead.operations)}"
    remedy = f"Mend it, or if it was uninstalled: kubectl delete {owner.type_and_name}\n"
    finding = about(DEAD_WEBHOOK, owner.name.name, dead.holds, message, remedy)
    return _for_this_run(finding, BypassAdmission(owner, dead.webhook, namespaces, uids))


def _conversion(dead: DeadConversion, diagnosis: Diagnosis) -> _WayPast:
    crd = dead.crd
    subject, generation = LiveObject.of(CRDS, crd.manifest), crd.metadata["generation"]
    finding = about(DEAD_WEBHOOK, crd.name, dead.holds, "its conversion webhook does not answer", "Mend it.")
    if dead.stored_as is None:
        mixed = f"{finding.message}, and the objects are stored in more than one version"
        if dead.has_bystanders:
            remedy = "Mend it: switching conversion off could corrupt objects that are not being deleted."
            return _no_way_past(replace(finding, message=mixed, remedy=remedy))
        loss = f"A bypass saves them unconverted, without the fields that {crd.storage_version} lacks."
        bypass = BypassConversion(subject, crd.storage_version, True, generation)
        return _for_this_run(replace(finding, message=f"{mixed}\n{loss}"), bypass)
    finding = replace(
        finding, message=f"{finding.message}; without it, objects read only as {dead.stored_as}"
    )
    if not dead.writable:
        return _for_this_run(finding, BypassConversion(subject, dead.stored_as, False, generation))
    # The namespace controller asks for the preferred version only, so its deletes are made for it.
    contents = (child for found in dead.holds if found.is_namespace for child in diagnosis.waits_for[found])
    own = (found for found in contents if found.resource.qualified_name == crd.name)
    due = [DeleteObject(found) for found in own if not (found.deleting or found in diagnosis.refusals)]
    return finding, due, f"Delete {counted(len(due), crd.kind)} as {dead.stored_as}, in Kubernetes' place?"


def _api_service(dead: DeadApiService) -> _WayPast:
    name = dead.api_service.name.name
    if not dead.service_gone:
        message = f"it is unavailable, and its Service {dead.service} still exists"
        remedy = "Mend what runs behind that Service, or uninstall it."
        return _no_way_past(about(DEAD_API_SERVICE, name, dead.holds, message, remedy))
    message = f"its Service {dead.service} is gone, and no namespace is finalized while it stays"
    finding = about(DEAD_API_SERVICE, name, dead.holds, message)
    return finding, [RemoveApiService(dead.api_service)], f"Remove {dead.api_service}?"


def refused_writes(refusals: Mapping[LiveObject, str]) -> Iterator[Finding]:
    by_reason = defaultdict(list)
    for found, reason in refusals.items():
        by_reason[found.resource.qualified_name, reason.replace(f'"{found.name.name}"', "")].append(found)
    for (kind, _), objects in by_reason.items():
        others = f" and {len(objects) - 1:,} more" if objects[1:] else ""
        yield about(WRITE_REFUSED, kind, objects, f"{objects[0]}{others}: {refusals[objects[0]]}")


def failed_step(step: Step, problem: str) -> Finding:
    return Finding(WRITE_REFUSED, Severity.BLOCK, step.target, f"could not {step.describe()}: {problem}")


def still_deleting(found: LiveObject) -> Finding:
    remedy = "Give it longer: run this again, or raise --timeout."
    if found.resource.qualified_name == "pods":
        remedy = "Only its node's kubelet can confirm that it has stopped: check that the node is up."
    return about(STILL_DELETING, found.resource.qualified_name, [found], f"{found} is still there", remedy)


def decide_on_leftover(bypassed: LiveObject) -> Decision:
    message = f"a run that was killed left a webhook bypass on {bypassed}"
    finding = about(BYPASS_LEFT, bypassed.name.name, [bypassed], message)
    return Decision(None, (finding,), (UndoBypass(bypassed),), f"Undo the webhook bypass left on {bypassed}?")
