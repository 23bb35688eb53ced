"""Defaulting: what the API server fills in where an object says nothing."""

from typing import Any, NamedTuple

from kubectl_crdsafe.kube.paths import ObjectPath, SchemaPath
from kubectl_crdsafe.schema.engine.node import Node


class Gain(NamedTuple):
    path: ObjectPath
    schema_path: SchemaPath


def apply_defaults(node: Node, value: Any) -> tuple[Any, list[Gain]]:
    """The value with its defaults. Untouched parts are shared, not copied."""
    gains: list[Gain] = []
    return _default(node, value, (), gains), gains


def _default(node: Node, value: Any, path: ObjectPath, gains: list[Gain]) -> Any:
    filled: dict[Any, Any] = {}
    for child in node.defaulted_children:
        name = child.path[-1]
        if isinstance(name, str) and isinstance(value, dict) and name not in value:
            if child.default is not None:
                filled[name] = _gain(child, (*path, name), gains)
            continue
        for key, member in child.members(value):
            if member is None and not child.nullable and child.default is not None:
                filled[key] = _gain(child, (*path, key), gains)
            elif (defaulted := _default(child, member, (*path, key), gains)) is not member:
                filled[key] = defaulted
    if not filled:
        return value
    if isinstance(value, dict):
        return value | filled
    return [filled.get(index, item) for index, item in enumerate(value)]


def _gain(node: Node, path: ObjectPath, gains: list[Gain]) -> Any:
    gains.append(Gain(path, node.path))
    return _default(node, node.default, path, gains)
