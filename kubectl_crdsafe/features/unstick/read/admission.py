"""Asks the server, by dry runs, whether it would let a deletion go on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from urllib.parse import urlsplit

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently, path_of
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.model.steps import WEBHOOK_CONFIGURATIONS
from kubectl_crdsafe.features.unstick.model.stuck import DeadAdmission, MissingParameters
from kubectl_crdsafe.kube.admission_guard import BINDINGS
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json

_FAILED_CALL = re.compile(r'failed calling webhook "([^"]+)": (?:failed to call webhook: )?(.*)', re.DOTALL)
_NO_PARAMETERS = re.compile(
    r"with binding '([^']+)' denied request: failed to configure binding: no params found"
)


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
                missing.append(
                    MissingParameters(
                        frozenset(objects), refusals[objects[0]], LiveObject.of(BINDINGS, binding)
                    )
                )
    return missing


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
