"""The entries of `managedFields` that make the server refuse a server-side apply.

At each apply the server converts the object to the version of every entry, without pruning it, and parses it
by that version's schema. So it fails if the version is gone, or has no place for one of the object's values,
as when a newer version has given it a default. Whether the version is served makes no difference. Any other
write succeeds, and erases all of the object's `managedFields`.

What a conversion webhook returns cannot be seen before it is pruned, so its versions are taken to fit.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.crds.evidence import Tally
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, SchemaPath, dig, format_path
from kubectl_crdsafe.schema.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.node import Node

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int, float),
    "number": (int, float),
}


@frozen
class RefusedApplies:
    """The objects of one CRD, what is wrong with the first, and what a migration must wait for."""

    tally: Tally
    cause: str


def versions_named(item: Json) -> set[str]:
    """As `group/version`."""
    return {entry.get("apiVersion", "") for entry in dig(item, "metadata", "managedFields") or ()}


def unserved_versions(crd: Crd, named: Collection[str]) -> set[str]:
    return set(named) - {f"{crd.group}/{version}" for version in crd.served_versions}


def refused_applies(cluster: Cluster, crd: Crd, named: Collection[str]) -> RefusedApplies | None:
    """`named` are the versions that any object's entries name. Objects are read only if one may not fit."""
    target = crd.readable_version or crd.storage_version
    versions = {f"{crd.group}/{name}": name for name in crd.versions}
    narrow = {each for each in named if each in versions and is_narrower(crd, versions[each], target)}
    if not narrow and versions.keys() >= set(named):
        return None
    schema = cache(lambda api_version: Node(crd.schema(versions[api_version])))

    def cause(item: Json) -> str:
        entries = versions_named(item)
        if gone := entries - versions.keys():
            return f"managedFields still name {min(gone)}, which is gone"
        if not _is_applied_at(item, f"{crd.group}/{target}"):
            # Nobody moves back from the version that clients default to.
            entries.discard(f"{crd.group}/{crd.preferred_version}")
        for old in sorted(entries & narrow):
            if (path := _misfit(schema(old), item)) is not None:
                return f"managedFields still name {old}, which has no place for {format_path(path)}"
        return ""

    tally, found, first = Tally(), "", ""
    for item in cluster.list(crd.resource(target), metadata_only=not narrow):
        if why := cause(item):
            tally.add(ObjectName.of(item))
            found = found or why
        first = first or _first_to_do(item, narrow, schema(f"{crd.group}/{target}"), target)
    return RefusedApplies(tally, f"{found}. {first}" if first else found) if found else None


def _first_to_do(item: Json, moving: Collection[str], schema: Node, target: str) -> str:
    """The fault works both ways: an entry at `target` refuses an apply that sets what `target` lacks."""
    for entry in dig(item, "metadata", "managedFields") or ():
        if entry.get("operation") == "Apply" and entry.get("apiVersion") in moving:
            for path in _unknown_fields(schema, entry.get("fieldsV1") or {}):
                return (
                    f"First take {format_path(path)} out of what {entry.get('manager')} applies to "
                    f"{ObjectName.of(item)}: {target} has no such field, so that apply would fail afterwards"
                )
    return ""


def _unknown_fields(node: Node, fields: Json) -> Iterator[SchemaPath]:
    for member, below in () if node.preserves_unknown else fields.items():
        name = member.removeprefix("f:")
        if node.is_resource and name in RESOURCE_FIELDS:
            continue
        if child := node.items if name == member else node.child(name):
            yield from _unknown_fields(child, below)
        elif name != member and _is_closed(node, is_open=False):
            yield (*node.path, name)


def _is_applied_at(item: Json, api_version: str) -> bool:
    entries = dig(item, "metadata", "managedFields") or ()
    return any(
        (entry.get("operation"), entry.get("apiVersion")) == ("Apply", api_version) for entry in entries
    )


def is_narrower(crd: Crd, version: str, than: str) -> bool:
    """Whether an object that is read at `than` can hold a value that `version` has no place for."""
    if version == than or crd.conversion_webhook is not None or crd.spec.get("preserveUnknownFields"):
        return False
    return _is_narrower(Node(crd.schema(version)), Node(crd.schema(than)))


def _is_narrower(old: Node, new: Node, is_open: bool = False) -> bool:
    is_open = is_open or old.preserves_unknown
    if _types(old) and _types(old) != _types(new):
        return True
    is_closed = _is_closed(old, is_open)
    if is_closed and new.preserves_unknown:
        return True
    for step, child in new.children.items():
        if not (old.is_resource and step in RESOURCE_FIELDS):
            place = old.children.get(step) or old.values
            if _is_narrower(place, child, is_open) if place else is_closed:
                return True
    return False


def _misfit(node: Node, value: Any, is_open: bool = False) -> SchemaPath | None:
    """The first place where the server cannot parse the value. Only names and types count, and no check."""
    is_open = is_open or node.preserves_unknown
    if value is not None and _types(node) and type(value) not in _types(node):
        return node.path
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        if node.is_resource and key in RESOURCE_FIELDS:
            continue
        if child := node.child(key):
            if (path := _misfit(child, value[key], is_open)) is not None:
                return path
        elif isinstance(key, str) and _is_closed(node, is_open):
            return (*node.path, key)
    return None


def _types(node: Node) -> tuple[type, ...]:
    """Empty where any will do, which to the server includes a string with a format."""
    is_formatted = node.type == "string" and node.schema.get("format") not in (None, "", "byte")
    return () if is_formatted else _TYPES.get(node.type, ())


def _is_closed(node: Node, is_open: bool) -> bool:
    """Unlike in pruning, all is open below a node that preserves unknown fields, and in one that has none."""
    return not is_open and bool(node.properties or node.is_resource)
