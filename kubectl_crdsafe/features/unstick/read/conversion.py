"""Finds objects that the server cannot convert, and how they can still be reached."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.model.list_failures import is_conversion_failure, missing_version
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.model.stuck import DeadConversion, MissingVersion
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES, Resource


def dead_conversions(scan: Scan, doomed: Collection[LiveObject]) -> list[DeadConversion]:
    suspects = _suspects(scan, doomed)
    examined = concurrently(lambda kind: _examine(scan.cluster, kind, suspects[kind]), sorted(suspects))
    return [dead for dead in examined if dead]


def missing_versions(scan: Scan, doomed: Collection[LiveObject]) -> list[MissingVersion]:
    holders = {found.type_and_name: found for found in doomed if found.is_namespace or found.is_crd}
    held: dict[tuple[str, str], set[LiveObject]] = defaultdict(set)
    errors = {}
    for (kind, namespace), error in sorted(scan.failures.items()):
        if version := missing_version(error.problem):
            errors[kind, version] = error.problem
            held[kind, version].update(
                filter(None, map(holders.get, (f"crd/{kind}", f"namespace/{namespace}")))
            )
    return [MissingVersion(frozenset(holds), errors[key], *key) for key, holds in held.items() if holds]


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
        if is_conversion_failure(error) and namespace in namespaces:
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
        if not is_conversion_failure(error):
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
