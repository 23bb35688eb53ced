"""Pruning: what the API server drops from an object, because the schema has no place for it.

Without a webhook, an object keeps the shape that it was stored in. If the storage version has moved on to a
schema without some field, the value is stranded: it shows at the old version, until the object's next write.
"""

from typing import Any, NamedTuple

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Each, Json, ObjectPath, SchemaPath
from kubectl_crdsafe.schema import embedded
from kubectl_crdsafe.schema.node import Node

# Built once: `dict | list` would make a new union for every value.
_NESTED = (dict, list)


class Loss(NamedTuple):
    path: ObjectPath
    schema_path: SchemaPath
    keyword: str
    value: Any


def prune(root: Node, manifest: Json) -> tuple[Json, list[Loss]]:
    """The object without unknown fields and forbidden nulls. Untouched parts are shared, not copied."""
    losses: list[Loss] = []
    return _prune(root, manifest, (), False, losses), losses


def _prune(node: Node, value: Any, path: ObjectPath, preserve: bool, losses: list[Loss]) -> Any:
    preserve = preserve or node.preserves_unknown
    before = len(losses)
    if isinstance(value, dict):
        pruned: Any = _prune_fields(node, value, path, preserve, losses)
        expected = "object"
    else:
        items = node.items or Node({}, (*node.path, Each.ITEM))
        pruned = [
            _prune(items, item, (*path, index), preserve, losses) if isinstance(item, _NESTED) else item
            for index, item in enumerate(value)
        ]
        expected = "array"
    if len(losses) == before:
        return value
    if path and (node.type not in ("", expected) or node.schema.get("x-kubernetes-int-or-string")):
        # The value was emptied because its type is wrong: that is one cause, not one per field.
        losses[before:] = [Loss(path, node.path, "type", value)]
    return pruned


def _prune_fields(node: Node, fields: Json, path: ObjectPath, preserve: bool, losses: list[Loss]) -> Json:
    kept = {}
    properties, values = node.properties, node.values
    for key, value in fields.items():
        child = properties.get(key) or values
        if node.is_resource and key in embedded.RESOURCE_FIELDS:
            if not path:
                kept[key] = value
            else:
                kept.update(_prune_resource_field(node, key, value, path, losses))
        elif child is None:
            if preserve:
                kept[key] = value
            else:
                losses.append(Loss((*path, key), (*node.path, key), "properties", value))
        elif isinstance(value, _NESTED):
            kept[key] = _prune(child, value, (*path, key), False, losses)
        elif value is None and not child.nullable:
            losses.append(Loss((*path, key), child.path, "nullable", None))
            if child.default is not None:
                kept[key] = None  # Defaulting replaces it.
        else:
            kept[key] = value
    return kept


def _prune_resource_field(node: Node, key: str, value: Any, path: ObjectPath, losses: list[Loss]) -> Json:
    """An embedded resource keeps only what fits Kubernetes' own TypeMeta and ObjectMeta."""
    if key != "metadata":
        if isinstance(value, str):
            return {key: value}
        losses.append(Loss((*path, key), node.path, embedded.KEYWORD, value))
        return {}
    if not isinstance(value, dict):
        return {key: value}
    unfit = [name for name, member in value.items() if not embedded.fits_metadata(name, member)]
    losses.extend(Loss((*path, key, name), node.path, embedded.KEYWORD, value[name]) for name in unfit)
    return {key: {name: member for name, member in value.items() if name not in unfit}}


class Pruner:
    """Finds the values of a stored object that a CRD has no place for."""

    def __init__(self, crd: Crd, version: str, *, alone: bool = False) -> None:
        """Without a webhook, the storage version prunes too, and so does the one that clients default to."""
        only_this = alone or crd.conversion_webhook is not None
        onward = () if only_this else (crd.storage_version, crd.preferred_version)
        names = () if crd.spec.get("preserveUnknownFields") else {version, *onward}
        self._schemas = [Node(crd.schema(name)) for name in names if name and name in crd.versions]

    def paths(self, manifest: Json) -> set[ObjectPath]:
        return {loss.path for schema in self._schemas for loss in prune(schema, manifest)[1]}


class Stranded:
    """Finds the values that only an older stored version can show."""

    def __init__(self, crd: Crd) -> None:
        usual = crd.readable_version or crd.storage_version
        self._usual = Node(crd.schema(usual))
        prunes = crd.conversion_webhook is None and not crd.spec.get("preserveUnknownFields")
        older = (name for name in crd.stored_versions if prunes and name in crd.served_versions)
        # The versions at which an object may show more than at the one that it is usually read at.
        self.versions = [name for name in older if crd.schema(name) != crd.schema(usual)]

    def paths(self, manifest: Json) -> set[ObjectPath]:
        return {loss.path for loss in prune(self._usual, manifest)[1]}
