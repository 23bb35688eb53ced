"""Finds the live objects, of any kind, that belong to owners which a restore gives new uids."""

from collections.abc import Sequence

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import Discovery
from kubectl_crdsafe.model.errors import ClusterError
from kubectl_crdsafe.model.findings import Unchecked
from kubectl_crdsafe.model.objects import Json, ObjectName, Resource, annotations_of, dig, owners_of
from kubectl_crdsafe.model.restore import AWAITING_OWNERS, Dependent, SavedObject, owner_key, with_owners


def find_dependents(
    cluster: Cluster, discovery: Discovery, objects: Sequence[SavedObject]
) -> tuple[list[Dependent], list[Unchecked]]:
    renewed = {saved.uid for saved in objects if saved.exists_afterwards and saved.live_uid != saved.uid}
    if not renewed:
        return [], []
    saved_owners = {saved.uid: saved.owners for saved in objects if saved.live_uid == saved.uid}

    def search(resource: Resource) -> list[Dependent] | Unchecked:
        try:
            listed = cluster.list(resource, metadata_only=True)
            return [found for item in listed if (found := _dependent(resource, item, renewed, saved_owners))]
        except ClusterError as error:
            return Unchecked(resource.qualified_name, f"not searched for dependents: {error.problem}")

    kinds = [r for r in discovery.preferred if {"list", "patch"} <= set(r.verbs) and r.plural != "events"]
    answers = concurrently(search, kinds)
    unchecked = [answer for answer in answers if isinstance(answer, Unchecked)]
    unchecked += [
        Unchecked(api, "not searched for dependents: its server is down") for api in discovery.stale
    ]
    return [found for answer in answers if isinstance(answer, list) for found in answer], unchecked


def _dependent(
    resource: Resource, item: Json, renewed: set[str], saved_owners: dict[str, tuple[Json, ...]]
) -> Dependent | None:
    uid, references = dig(item, "metadata", "uid"), owners_of(item)
    dangling = [reference for reference in references if reference["uid"] in renewed]
    # The garbage collector strips the reference from a dependent that it orphans, or that has other owners.
    stripped = [
        reference
        for reference in saved_owners.get(uid, ())
        if reference["uid"] in renewed and len(with_owners(references, [reference])) > len(references)
    ]
    awaited = _awaited(item)
    if dig(item, "metadata", "deletionTimestamp") or not any(
        reference["uid"] in renewed for reference in (*dangling, *stripped, *awaited)
    ):
        return None
    owners = {owner_key(reference): reference for reference in (*awaited, *stripped, *dangling)}
    return Dependent(resource, ObjectName.of(item), uid, tuple(owners.values()), bool(dangling))


def _awaited(item: Json) -> list[Json]:
    try:
        references = list(orjson.loads(annotations_of(item).get(AWAITING_OWNERS, "[]")))
    except (orjson.JSONDecodeError, TypeError):
        return []
    parts = ("apiVersion", "kind", "name", "uid")
    return [found for found in references if all(isinstance(dig(found, part), str) for part in parts)]
