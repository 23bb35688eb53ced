"""Finds the live objects that the garbage collector will delete once a held object has gone."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.gather.stuck.scan import Scan
from kubectl_crdsafe.model.errors import ApiError
from kubectl_crdsafe.model.finalizers import FOREGROUND, is_built_in
from kubectl_crdsafe.model.stuck import LiveObject

# Past this, one list of each kind for the whole cluster is less work than one for each namespace.
_FEW_NAMESPACES = 3


def cascades(scan: Scan, doomed: Collection[LiveObject]) -> dict[LiveObject, tuple[LiveObject, ...]]:
    """By held object. Those among `doomed` are left out, since they go whether or not it does."""
    held = [found for found in doomed if set(found.finalizers) - {FOREGROUND}]
    places = {found.name.namespace for found in held}
    for namespace in sorted(places | {""} if len(places) > _FEW_NAMESPACES else places):
        scan.everything(namespace)
    children = defaultdict(list)
    for found in scan.objects.values():
        for owner in () if found.deleting or found in doomed else found.owners:
            children[owner["uid"]].append(found)
    going: set[LiveObject] = set()

    def has_no_owner_left(found: LiveObject) -> bool:
        owners = (scan.objects.get(owner["uid"]) for owner in found.owners)
        return all(owner is None or owner.deleting or owner in going for owner in owners)

    queue = list(held)
    while queue:
        for child in _children(queue.pop(), children):
            if child not in going and has_no_owner_left(child):
                going.add(child)
                queue.append(child)
    readable = {found: found for found in concurrently(lambda found: _readable(scan, found), going)}

    def beneath(top: LiveObject) -> tuple[LiveObject, ...]:
        reached: set[LiveObject] = set()
        level = {top}
        while level := ({child for each in level for child in _children(each, children)} & going) - reached:
            reached |= level
        return tuple(readable[found] for found in reached)

    return {found: dependents for found in held if (dependents := beneath(found))}


def _children(owner: LiveObject, children: Mapping[str, list[LiveObject]]) -> list[LiveObject]:
    """A reference to an owner in another namespace does not count."""
    return [c for c in children.get(owner.uid, ()) if owner.name.namespace in ("", c.name.namespace)]


def _readable(scan: Scan, found: LiveObject) -> LiveObject:
    """A cache may list an object at a version at which, with its converter dead, no backup could read it."""
    versions = scan.versions(found.resource.qualified_name)
    for resource in () if is_built_in(found.resource.group) or len(versions) == 1 else versions:
        with suppress(ApiError):
            scan.cluster.get(resource, found.name.name, found.name.namespace)
            return replace(found, resource=resource)
    return found
