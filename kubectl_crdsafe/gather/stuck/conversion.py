"""Finds conversion webhooks that do not answer, and how their objects can still be reached."""

import re
from collections.abc import Collection, Iterable, Mapping

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.gather.stuck.scan import Scan, is_conversion_failure
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError
from kubectl_crdsafe.model.finalizers import is_built_in
from kubectl_crdsafe.model.objects import NAMESPACES, Resource
from kubectl_crdsafe.model.stuck import DeadConversion, LiveObject

_NAMED_IN_CONDITION = re.compile(r"conversion webhook for ([^/\s]+)/\S+, Kind=(\w+) failed")


def dead_conversions(
    scan: Scan, doomed: Collection[LiveObject], conditions: Mapping[LiveObject, tuple[str, ...]]
) -> list[DeadConversion]:
    suspects = _suspects(scan, doomed, conditions)
    examined = concurrently(lambda kind: _examine(scan, kind, suspects[kind], doomed), sorted(suspects))
    return [dead for dead in examined if dead]


def _suspects(
    scan: Scan, doomed: Collection[LiveObject], conditions: Mapping[LiveObject, tuple[str, ...]]
) -> dict[str, set[LiveObject]]:
    """The kinds that a deletion has to read, each with the objects that depend on reading it."""
    suspects: dict[str, set[LiveObject]] = {}
    namespaces = {found.name.name: found for found in doomed if found.is_namespace}
    kinds = {(r.group, r.kind): r.qualified_name for r in scan.discovery.resources}

    def suspect(kind: str, *held: LiveObject | None) -> None:
        suspects.setdefault(kind, set()).update(filter(None, held))

    for found in doomed:
        if found.is_crd:
            suspect(found.name.name, found)
        elif not is_built_in(found.resource.group):
            suspect(found.resource.qualified_name, found, namespaces.get(found.name.namespace))
        for named in _NAMED_IN_CONDITION.findall(" ".join(conditions.get(found, ()))):
            suspect(kinds.get(named, ""), found)
    for (kind, namespace), error in scan.failures.items():
        if is_conversion_failure(error) and namespace in namespaces:
            suspect(kind, namespaces[namespace])
    suspects.pop("", None)
    return suspects


def _examine(
    scan: Scan, kind: str, held: set[LiveObject], doomed: Collection[LiveObject]
) -> DeadConversion | None:
    try:
        crd = scan.cluster.crd(kind)
        if crd is None or crd.conversion_webhook is None:
            return None
        own = [found for found in held if found.resource.qualified_name == kind]
        failures = {v: _failure_at(scan.cluster, crd, v, own) for v in crd.served_versions}
    except ApiError:
        # Without the right to look, the server's own refusal of a write is reported instead.
        return None
    error = next(filter(None, failures.values()), None)
    if error is None:
        return None
    readable = [version for version, failure in failures.items() if not failure]
    stored_as = crd.storage_version if crd.storage_version in readable else next(iter(readable), None)
    if stored_as:
        scan.readdress(kind, stored_as)
    if stored_as == crd.storage_version:
        # Only the namespace controller insists on the preferred version.
        preferred_reads = all(r.version in readable for r in scan.versions(kind)[:1])
        emptied = {found.name.name for found in held if found.is_namespace and not preferred_reads}
        held = {f for f in held if (f.name.name if f.is_namespace else f.name.namespace) in emptied}
    has_bystanders = stored_as is not None or _has_bystanders(scan.cluster, crd, doomed)
    return DeadConversion(frozenset(held), error, crd, stored_as, has_bystanders)


def _failure_at(cluster: Cluster, crd: Crd, version: str, own: list[LiveObject]) -> str | None:
    resource = crd.resource(version)
    try:
        listed = [LiveObject.of(resource, item) for item in cluster.list(resource, metadata_only=True)]
        # A list may come from a cache that was filled while the webhook lived. A single read never does.
        for found in [*listed[:1], *(own if len(crd.stored_versions) > 1 else ())]:
            cluster.get(resource, found.name.name, found.name.namespace)
    except ApiError as error:
        if not is_conversion_failure(error):
            raise
        return error.message
    return None


def _has_bystanders(cluster: Cluster, crd: Crd, doomed: Iterable[LiveObject]) -> bool:
    """Objects that cannot be listed together can still be shown not to exist, a namespace at a time."""
    if crd.terminating:
        return False
    resource = crd.resource(crd.readable_version or crd.storage_version)
    emptied = {found.name.name for found in doomed if found.is_namespace}
    try:
        names = {item["metadata"]["name"] for item in cluster.list(NAMESPACES, metadata_only=True)}
        others = names - emptied if resource.namespaced else {""}
        return any(concurrently(lambda name: _has_objects(cluster, resource, name), others))
    except ApiError:
        return True


def _has_objects(cluster: Cluster, resource: Resource, namespace: str) -> bool:
    return next(cluster.list(resource, namespace, metadata_only=True, page_size=1), None) is not None
