"""What stops a deletion from outside its objects, and the narrowest way past each.

Kubernetes says little about why its own writes fail, so they are tried again here as dry runs. A dead
conversion webhook shows in reads: without it, an object can be read only at the version that it is stored at.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently, path_of
from kubectl_crdsafe.core import listing
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, rule
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.retirement import STORED_VERSION_MISSING
from kubectl_crdsafe.crds.rules.state import BYPASS_LEFT, DEAD_WEBHOOK
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.bypass import (
    WEBHOOK_CONFIGURATIONS,
    Bypass,
    BypassAdmission,
    BypassConversion,
    BypassPolicy,
    UndoBypass,
)
from kubectl_crdsafe.features.unstick.decisions import Decision
from kubectl_crdsafe.features.unstick.finalizers import about
from kubectl_crdsafe.features.unstick.steps import DeleteObject, ObjectStep, RemoveApiService
from kubectl_crdsafe.features.unstick.stuck import (
    DeadAdmission,
    DeadApiService,
    DeadConversion,
    Diagnosis,
    MissingParameters,
    MissingVersion,
    Obstacle,
)
from kubectl_crdsafe.kube.admission_guard import BINDINGS, is_guards_refusal
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, SERVICES, Json, ObjectName, Resource, dig
from kubectl_crdsafe.words import counted, some_of

_API_SERVICES = Resource("apiregistration.k8s.io", "v1", "apiservices", "APIService", False)
_FAILED_CALL = re.compile(r'failed calling webhook "([^"]+)": (?:failed to call webhook: )?(.*)', re.DOTALL)
_NO_PARAMETERS = re.compile(
    r"with binding '([^']+)' denied request: failed to configure binding: no params found"
)
_LIFT_IT = "Give the server what it asks for, or lift the policy that refuses, then run this again."
# This keeps a match condition well inside the server's limit on expressions. Later rounds take the rest.
_MAX_UIDS = 1000
# The finding, the steps that its waiver allows, and the question to ask about them.
_WayPast = tuple[Finding, Sequence[ObjectStep], str]


def try_admission(
    cluster: Cluster, waits_for: Mapping[LiveObject, Iterable[LiveObject]], skipped: Set[LiveObject]
) -> tuple[list[DeadAdmission], dict[LiveObject, str]]:
    """The dead webhooks in the way, and the objects that are refused for another reason."""
    # A CRD deletes its objects without asking any webhook, and a dependent with another owner stays.
    to_be_deleted = {
        child
        for parent, children in waits_for.items()
        for child in children
        if not (child.deleting or parent.is_crd) and (parent.is_namespace or len(child.owners) == 1)
    }
    alike = defaultdict(list)
    for found in waits_for:
        if (found.finalizers or found.is_namespace or found in to_be_deleted) and found not in skipped:
            # Webhooks choose by operation, kind, namespace and labels, so one dry run speaks for many.
            labels = tuple(sorted((found.metadata.get("labels") or {}).items()))
            # The guard tells CRDs apart by name.
            place = found.name.namespace or ((found.is_namespace or found.is_crd) and found.name.name)
            alike[found.deleting, found.resource, place, labels].append(found)
    refusals: dict[LiveObject, str] = {}
    calls: dict[str, dict[LiveObject, str]] = defaultdict(dict)
    errors = concurrently(lambda objects: _dry_run(cluster, objects[0]), alike.values())
    for objects, error in zip(alike.values(), errors, strict=True):
        if error and (call := _FAILED_CALL.search(error)):
            calls[call[1]] |= dict.fromkeys(objects, call[2])
        elif error:
            # This may be about the one object, so the others get their own try.
            own = concurrently(lambda found: _dry_run(cluster, found), objects[1:])
            refusals |= {found: said for found, said in zip(objects, [error, *own], strict=True) if said}
    dead = []
    for webhook, held in calls.items():
        found_dead = _dead_webhooks(cluster, webhook, held)
        dead += found_dead
        if not found_dead:
            refusals |= {found: f"webhook {webhook} does not answer: {said}" for found, said in held.items()}
    return dead, refusals


def _dry_run(cluster: Cluster, found: LiveObject) -> str | None:
    """Try the kind of write that the object's deletion needs next."""
    try:
        if found.deleting:
            # An empty patch meets the same webhooks, and harms nothing on a server that ignores dry runs.
            part = "" if found.finalizers else "status"
            cluster.patch(found.resource, found.name, Patch.MERGE, {}, subresource=part, dry_run=True)
        else:
            path = path_of(found.resource, found.name.namespace, found.name.name)
            # A body would make the server ignore the query, and delete in earnest.
            cluster.request("DELETE", path, doing=f"try deleting {found}", query={"dryRun": "All"})
    except ApiError as error:
        # Kubernetes makes those writes itself, so this account's own rights say nothing about them.
        not_ours = not found.finalizers and not re.search("webhook|AdmissionPolicy", error.message)
        return None if not_ours or error.status in (404, 409) else error.message
    return None


def _dead_webhooks(cluster: Cluster, name: str, held: dict[LiveObject, str]) -> list[DeadAdmission]:
    try:
        named = [
            (LiveObject.of(resource, configuration), webhook)
            for resource in WEBHOOK_CONFIGURATIONS
            for configuration in cluster.list(resource)
            for webhook in configuration.get("webhooks") or []
            if webhook["name"] == name and webhook.get("failurePolicy") != "Ignore"
        ]
    except ApiError:
        return []
    error = next(iter(held.values()))
    if len(named) > 1:
        # Names repeat across configurations, and a namesake may be healthy.
        named = [(owner, webhook) for owner, webhook in named if _address(webhook["clientConfig"]) in error]
    operations = tuple(sorted({"UPDATE" if found.deleting else "DELETE" for found in held}))
    return [DeadAdmission(frozenset(held), error, owner, name, operations) for owner, _ in named]


def _address(client_config: Json) -> str:
    if service := client_config.get("service"):
        return f"//{service['name']}.{service['namespace']}.svc:"
    return f"//{urlsplit(client_config['url']).netloc}"


def missing_parameters(cluster: Cluster, refusals: Mapping[LiveObject, str]) -> list[MissingParameters]:
    """The policy bindings that are behind some of these refusals only for want of their parameters."""
    held = defaultdict(list)
    for found, said in refusals.items():
        if denial := _NO_PARAMETERS.search(said):
            held[denial[1]].append(found)
    missing = []
    for name, objects in held.items():
        with suppress(ApiError):
            if binding := cluster.get(BINDINGS, name):
                error = refusals[objects[0]]
                missing.append(MissingParameters(frozenset(objects), error, LiveObject.of(BINDINGS, binding)))
    return missing


def dead_conversions(scan: Scan, doomed: Collection[LiveObject]) -> list[DeadConversion]:
    suspects = _suspects(scan, doomed)
    examined = concurrently(lambda kind: _examine(scan.cluster, kind, suspects[kind]), sorted(suspects))
    return [dead for dead in examined if dead]


def _suspects(scan: Scan, doomed: Collection[LiveObject]) -> dict[str, set[LiveObject]]:
    """The custom kinds that a deletion has to read, each with the objects that depend on reading it."""
    suspects: dict[str, set[LiveObject]] = defaultdict(set)
    namespaces = {found.name.name: found for found in doomed if found.is_namespace}
    for found in doomed:
        if found.is_crd:
            suspects[found.name.name].add(found)
        elif not is_built_in(found.resource.group):
            holder = namespaces.get(found.name.namespace, found)
            suspects[found.resource.qualified_name] |= {found, holder}
    for (kind, namespace), error in scan.failures.items():
        if listing.is_conversion_failure(error) and namespace in namespaces:
            suspects[kind].add(namespaces[namespace])
    return suspects


def _examine(cluster: Cluster, kind: str, held: set[LiveObject]) -> DeadConversion | None:
    try:
        crd = cluster.crd(kind)
        if crd is None or crd.conversion_webhook is None:
            return None
        failures = {version: _failure_at(cluster, crd, version, held) for version in crd.served_versions}
    except ApiError:
        # Without the right to look, the server's own refusal of a write is reported instead.
        return None
    error = next(filter(None, failures.values()), None)
    if error is None:
        return None
    readable = [version for version, failure in failures.items() if not failure]
    stored_as = crd.storage_version if crd.storage_version in readable else next(iter(readable), None)
    has_bystanders = stored_as is not None or _has_bystanders(cluster, crd, held)
    return DeadConversion(frozenset(held), error, crd, stored_as, has_bystanders)


def _failure_at(cluster: Cluster, crd: Crd, version: str, held: set[LiveObject]) -> str | None:
    resource = crd.resource(version)
    own = sorted(found.name for found in held if found.resource.qualified_name == crd.name)
    emptied = [""] if any(found.is_crd for found in held) else [f.name.name for f in held if f.is_namespace]
    try:
        for namespace in emptied:
            list(cluster.list(resource, namespace, metadata_only=True))
        # A list may come from a cache that was filled while the webhook lived. A single read never does.
        for name in own if len(crd.stored_versions) > 1 else own[:1]:
            cluster.get(resource, name.name, name.namespace)
    except ApiError as error:
        if not listing.is_conversion_failure(error):
            raise
        return error.message
    return None


def _has_bystanders(cluster: Cluster, crd: Crd, held: Iterable[LiveObject]) -> bool:
    """Objects that cannot be listed together can still be shown not to exist, a namespace at a time."""
    if crd.terminating:
        return False
    resource = crd.resource(crd.readable_version or crd.storage_version)
    emptied = {found.name.name for found in held if found.is_namespace}
    try:
        names = {item["metadata"]["name"] for item in cluster.list(NAMESPACES, metadata_only=True)}
        others = names - emptied if resource.namespaced else {""}
        return any(concurrently(lambda name: _has_objects(cluster, resource, name), others))
    except ApiError:
        return True


def _has_objects(cluster: Cluster, resource: Resource, namespace: str) -> bool:
    return next(cluster.list(resource, namespace, metadata_only=True, page_size=1), None) is not None


def missing_versions(scan: Scan, holders: list[LiveObject]) -> list[MissingVersion]:
    named = {found.type_and_name: found for found in holders}
    held: dict[tuple[str, str], set[LiveObject]] = defaultdict(set)
    errors = {}
    for (kind, namespace), error in sorted(scan.failures.items()):
        if version := listing.missing_version(error.problem):
            errors[kind, version] = error.problem
            waiting = map(named.get, (f"crd/{kind}", f"namespace/{namespace}"))
            held[kind, version].update(filter(None, waiting))
    return [MissingVersion(frozenset(holds), errors[key], *key) for key, holds in held.items() if holds]


def dead_api_services(scan: Scan, holders: list[LiveObject]) -> Iterator[DeadApiService]:
    """No namespace is finalized while any API group cannot be asked what it holds."""
    namespaces = frozenset(found for found in holders if found.is_namespace)
    try:
        for item in scan.cluster.list(_API_SERVICES) if namespaces else ():
            conditions = dig(item, "status", "conditions") or []
            down = [c for c in conditions if (c["type"], c["status"]) == ("Available", "False")]
            if down and (reference := dig(item, "spec", "service")):
                service = ObjectName(reference["namespace"], reference["name"])
                gone = scan.cluster.get(SERVICES, service.name, service.namespace) is None
                found = LiveObject.of(_API_SERVICES, item)
                yield DeadApiService(namespaces, down[0].get("message", ""), found, service, gone)
    except ApiError as error:
        scan.failures[_API_SERVICES.qualified_name, ""] = error


def decide_on_obstacle(
    obstacle: Obstacle, diagnosis: Diagnosis, policy: Policy, suggest: Suggest
) -> Decision:
    if isinstance(obstacle, DeadAdmission):
        finding, steps, question = _admission(obstacle, diagnosis)
    elif isinstance(obstacle, MissingParameters):
        finding, steps, question = _policy(obstacle, diagnosis)
    elif isinstance(obstacle, DeadConversion):
        finding, steps, question = _conversion(obstacle, diagnosis)
    elif isinstance(obstacle, MissingVersion):
        harm = listing.missing_version_harm(obstacle.version)
        advice = listing.missing_version_advice(obstacle.crd, obstacle.version, suggest)
        finding = about(STORED_VERSION_MISSING, obstacle.crd, obstacle.holds, harm, advice)
        return Decision(obstacle, (finding,))
    else:
        assert isinstance(obstacle, DeadApiService)
        finding, steps, question = _api_service(obstacle)
    if not policy.allows(finding.rule, finding.crd):
        return Decision(obstacle, (finding,))
    return Decision(obstacle, (replace(finding, waived=True, remedy=""),), tuple(steps), question)


DEAD_POLICY = rule(
    "dead-policy",
    Severity.BLOCK,
    "An admission policy whose parameters are gone holds up a deletion",
    """Its binding denies every request for want of them, as when they went with the namespace. With the
    waiver, which names the binding, that skips what is being deleted until the run ends.""",
)


def _policy(missing: MissingParameters, diagnosis: Diagnosis) -> _WayPast:
    binding = missing.binding
    message = f"policy binding {binding.name} finds no parameters, and so denies every write"
    remedy = f"Bring them back, or if the policy was uninstalled: kubectl delete {binding.type_and_name}\n"
    finding = about(DEAD_POLICY, binding.name.name, missing.holds, message, remedy)
    return _for_this_run(finding, BypassPolicy(binding, *_to_skip(missing, diagnosis)))


def _admission(dead: DeadAdmission, diagnosis: Diagnosis) -> _WayPast:
    namespaces, objects = _to_skip(dead, diagnosis)
    uids = tuple(found.uid for found in objects)
    owner = dead.configuration
    message = f"admission webhook {dead.webhook} fails every {' and '.join(dead.operations)}"
    remedy = f"Get the webhook running, or if it was uninstalled: kubectl delete {owner.type_and_name}\n"
    finding = about(DEAD_WEBHOOK, owner.name.name, dead.holds, message, remedy)
    return _for_this_run(finding, BypassAdmission(owner, dead.webhook, namespaces, uids))


def _conversion(dead: DeadConversion, diagnosis: Diagnosis) -> _WayPast:
    crd = dead.crd
    subject, generation = LiveObject.of(CRDS, crd.manifest), crd.metadata["generation"]
    message = "its conversion webhook does not answer"
    finding = about(DEAD_WEBHOOK, crd.name, dead.holds, message, "Get the webhook running.")
    if dead.stored_as is None:
        mixed = f"{message}, and the objects are stored in more than one version"
        if dead.has_bystanders:
            risk = "switching conversion off could corrupt objects that are not being deleted"
            return _no_way_past(replace(finding, message=mixed, remedy=f"Get the webhook running: {risk}."))
        loss = (
            "A bypass lets Kubernetes delete them. Only those that a finalizer holds can be saved first, "
            f"unconverted and without the fields that {crd.storage_version} lacks."
        )
        bypass = BypassConversion(subject, crd.storage_version, True, generation)
        return _for_this_run(replace(finding, message=f"{mixed}\n{loss}"), bypass)
    finding = replace(finding, message=f"{message}; without it, objects read only as {dead.stored_as}")
    if not dead.writable:
        return _for_this_run(finding, BypassConversion(subject, dead.stored_as, False, generation))
    # The namespace controller asks for the preferred version only, so its deletes are made for it.
    contents = (child for found in dead.holds if found.is_namespace for child in diagnosis.waits_for[found])
    own = (found for found in contents if found.resource.qualified_name == crd.name)
    due = [DeleteObject(found) for found in own if not (found.deleting or found in diagnosis.refusals)]
    return finding, due, f"Delete {counted(len(due), crd.kind)} as {dead.stored_as}, in Kubernetes' place?"


DEAD_API_SERVICE = rule(
    "dead-apiservice",
    Severity.BLOCK,
    "An unavailable APIService holds every namespace that is being deleted",
    """Kubernetes does not finish deleting a namespace until every API group has said what it holds there.
    With the waiver, an APIService whose Service no longer exists is saved and removed.""",
)


def _api_service(dead: DeadApiService) -> _WayPast:
    name = dead.api_service.name.name
    if not dead.service_gone:
        message = f"it is unavailable, and its Service {dead.service} still exists"
        remedy = "Fix what runs behind that Service, or uninstall it."
        return _no_way_past(about(DEAD_API_SERVICE, name, dead.holds, message, remedy))
    message = f"its Service {dead.service} is gone, and no namespace is finalized while it stays"
    finding = about(DEAD_API_SERVICE, name, dead.holds, message)
    return finding, [RemoveApiService(dead.api_service)], f"Remove {dead.api_service}?"


def _to_skip(dead: Obstacle, diagnosis: Diagnosis) -> tuple[tuple[str, ...], tuple[LiveObject, ...]]:
    """Namespaces, and other objects. Each bypass replaces the one before it, so it covers all that did."""
    emptied = {found.name.name for found in diagnosis.waits_for if found.is_namespace and found.deleting}
    others = (f for f in diagnosis.waits_for if not (f.is_namespace or f.name.namespace in emptied))
    held_first = sorted(others, key=lambda found: (found not in dead.holds, found.uid))
    return tuple(sorted(emptied)), tuple(sorted(held_first[:_MAX_UIDS], key=lambda found: found.uid))


def _for_this_run(finding: Finding, bypass: Bypass) -> _WayPast:
    return finding, [bypass], f"Until this run ends, {bypass.describe()}?"


def _no_way_past(finding: Finding) -> _WayPast:
    """No waiver would help, so none is offered."""
    return replace(finding, rule=replace(finding.rule, waivable=False)), [], ""


WRITE_REFUSED = rule(
    "write-refused",
    Severity.BLOCK,
    "The server refuses a write that a deletion needs",
    "A working webhook, a policy, a schema or RBAC said no. The finding quotes it. It is not bypassed.",
    waivable=False,
)


def refused_writes(refusals: Mapping[LiveObject, str], suggest: Suggest) -> Iterator[Finding]:
    guarded = [found for found, reason in refusals.items() if is_guards_refusal(reason)]
    if names := sorted(found.name.name for found in guarded):
        crds = some_of(names)
        message = f"crdsafe's guard refuses the deletion of {crds}, with which every object would go"
        remedy = f"To back the objects up and let them go: {suggest('crdsafe', 'guard', 'allow', *names)}"
        yield about(WRITE_REFUSED, CRDS.qualified_name, guarded, message, remedy)
    by_reason = defaultdict(list)
    for found, reason in refusals.items():
        if found not in guarded:
            by_reason[found.resource.qualified_name, reason.replace(f'"{found.name.name}"', "")].append(found)
    for (kind, _), objects in by_reason.items():
        others = f" and {len(objects) - 1:,} more" if objects[1:] else ""
        yield about(WRITE_REFUSED, kind, objects, f"{objects[0]}{others}: {refusals[objects[0]]}", _LIFT_IT)


def failed_step(step: Step, problem: str) -> Finding:
    message = f"could not {step.describe()}: {problem}"
    return Finding(WRITE_REFUSED, Severity.BLOCK, step.target, message, _LIFT_IT)


STILL_DELETING = rule(
    "still-deleting",
    Severity.BLOCK,
    "An object is still there, though nothing was found to hold it",
    """Kubernetes may need longer than --timeout, a pod may be waiting for a node that is down, or the cause
    is among the kinds that could not be listed.""",
    waivable=False,
)


def still_deleting(found: LiveObject) -> Finding:
    remedy = "Give it longer: run this again, or raise --timeout."
    if found.resource.qualified_name == "pods":
        remedy = "Only its node's kubelet can confirm that it has stopped: check that the node is up."
    return about(STILL_DELETING, found.resource.qualified_name, [found], f"{found} is still there", remedy)


def decide_on_leftover(bypassed: LiveObject) -> Decision:
    what = "a bypass" if bypassed.is_namespace or bypassed.resource == BINDINGS else "a webhook bypass"
    message = f"a run that was killed left {what} on {bypassed}"
    finding = about(BYPASS_LEFT, bypassed.name.name, [bypassed], message)
    return Decision(None, (finding,), (UndoBypass(bypassed),), f"Undo the bypass left on {bypassed}?")
