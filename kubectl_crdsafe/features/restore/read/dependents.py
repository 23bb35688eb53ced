"""Finds the live objects, of any kind, that belong to owners which a restore gives new uids."""

from collections import defaultdict
from collections.abc import Sequence

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import Discovery
from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.core.model.list_failures import is_conversion_failure
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.features.restore.model.restore import (
    AWAITING_OWNERS,
    Dependent,
    SavedObject,
    owner_key,
    with_owners,
)
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, annotations_of, dig, owners_of

_EVENTS = ("events", "events.events.k8s.io")
_NOT_SEARCHED = "not searched for dependents, which the garbage collector may delete"


def find_dependents(
    cluster: Cluster, discovery: Discovery, objects: Sequence[SavedObject], policy: Policy | None = None
) -> tuple[list[Dependent], list[Unchecked]]:
    owners = _RenewedOwners(objects)
    if not owners:
        return [], []

    def search(versions: list[Resource]) -> list[Dependent] | Unchecked:
        kind = versions[0].qualified_name
        try:
            return _search(cluster, versions, owners)
        except ClusterError as error:
            if _will_last(error) or (policy and policy.excludes(kind)):
                return Unchecked(kind, f"{_NOT_SEARCHED}: {error.problem}")
            raise ClusterError(
                f"cannot search {kind} for dependents, so nothing was changed: {error.problem}",
                "Run the same command again once they can be listed. To go on, although the garbage "
                f"collector may then delete some of them: --exclude {kind}",
            ) from error

    answers = concurrently(search, _searchable(discovery))
    unchecked = [answer for answer in answers if isinstance(answer, Unchecked)]
    unchecked += [Unchecked(api, f"{_NOT_SEARCHED}: its server is down") for api in discovery.stale]
    return [found for answer in answers if isinstance(answer, list) for found in answer], unchecked


class _RenewedOwners:
    def __init__(self, objects: Sequence[SavedObject]) -> None:
        renewed = (saved for saved in objects if saved.exists_afterwards and saved.live_uid != saved.uid)
        self._live_uids = {
            (s.name.namespace, s.kind.resource.group, s.kind.resource.kind, s.name.name): s.live_uid
            for s in renewed
        }
        self._saved_references = {saved.uid: saved.owners for saved in objects if saved.live_uid == saved.uid}

    def __bool__(self) -> bool:
        return bool(self._live_uids)

    def dependent(self, resource: Resource, item: Json) -> Dependent | None:
        name, uid, references = ObjectName.of(item), dig(item, "metadata", "uid"), owners_of(item)
        dangling = [reference for reference in references if self._is_stale(reference, name)]
        # The garbage collector strips the reference from an orphan, and from what has other owners.
        stripped = [
            reference
            for reference in self._saved_references.get(uid, ())
            if self._is_stale(reference, name) and len(with_owners(references, [reference])) > len(references)
        ]
        awaited = _awaited(item)
        if dig(item, "metadata", "deletionTimestamp") or not any(
            self._is_stale(reference, name) for reference in (*dangling, *stripped, *awaited)
        ):
            return None
        owners = {owner_key(reference): reference for reference in (*awaited, *stripped, *dangling)}
        return Dependent(resource, name, uid, tuple(owners.values()), bool(dangling))

    def _is_stale(self, reference: Json, holder: ObjectName) -> bool:
        """By name, since the owner may have had another uid between the backup and now."""
        keys = ((namespace, *owner_key(reference)) for namespace in (holder.namespace, ""))
        return any(key in self._live_uids and self._live_uids[key] != reference["uid"] for key in keys)


def _searchable(discovery: Discovery) -> list[list[Resource]]:
    """The versions of each kind, the preferred one first."""
    kinds = defaultdict(list)
    for resource in discovery.resources:
        if {"list", "patch"} <= set(resource.verbs) and resource.api_version not in discovery.stale:
            kinds[resource.qualified_name].append(resource)
    names = (resource.qualified_name for resource in discovery.preferred)
    return [kinds[name] for name in names if name in kinds and name not in _EVENTS]


def _search(cluster: Cluster, versions: list[Resource], owners: _RenewedOwners) -> list[Dependent]:
    def at(resource: Resource) -> list[Dependent]:
        listed = cluster.list(resource, metadata_only=True)
        return [found for item in listed if (found := owners.dependent(resource, item))]

    *earlier, last = _storage_first(cluster, versions)
    for resource in earlier:
        try:
            return at(resource)
        except ApiError as error:
            # Without its conversion webhook, a kind still reads at the version that it is stored in.
            if not is_conversion_failure(error):
                raise
    return at(last)


def _storage_first(cluster: Cluster, versions: list[Resource]) -> list[Resource]:
    """A write through another version erases the values that its schema lacks."""
    if len(versions) == 1 or is_built_in(versions[0].group):
        return versions
    crd = cluster.crd(versions[0].qualified_name)
    return sorted(versions, key=lambda resource: resource.version != crd.storage_version) if crd else versions


def _will_last(error: ClusterError) -> bool:
    """Whether another run would meet it too."""
    refused = isinstance(error, ApiError) and error.status in (400, 403, 404, 405, 406)
    return refused or is_conversion_failure(error)


def _awaited(item: Json) -> list[Json]:
    try:
        references = list(orjson.loads(annotations_of(item).get(AWAITING_OWNERS, "[]")))
    except (orjson.JSONDecodeError, TypeError):
        return []
    parts = ("apiVersion", "kind", "name", "uid")
    return [found for found in references if all(isinstance(dig(found, part), str) for part in parts)]
