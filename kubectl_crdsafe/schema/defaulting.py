"""What the API server fills in where an object says nothing, and which values mean the same.

An object that is read back is seldom the one that was sent, and yet nothing need be lost: it has gained
defaults, and a Go controller writes 5m back as 5m0s.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from kubectl_crdsafe.kube.objects import ObjectPath, SchemaPath
from kubectl_crdsafe.kube.values import ABSENT, missing_values, same_json
from kubectl_crdsafe.schema.go_values import parse_go_duration
from kubectl_crdsafe.schema.node import Node, identity

_MULTIPLES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(rf"(\d+(?:\.\d+)?)({'|'.join(_MULTIPLES)})")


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


def node_at(root: Node | None, path: ObjectPath) -> Node:
    for key in path:
        root = root and root.child(key)
    return root or Node({})


def is_default(node: Node, value: Any) -> bool:
    return node.default is not None and same_json(value, apply_defaults(node, node.default)[0])


def differences(root: Node | None, before: Any, after: Any) -> Iterator[tuple[ObjectPath, Any, Any]]:
    """As `missing_values`, without those that are only spelled another way."""
    for path, value, there in missing_values(before, after):
        if there is ABSENT or not means_the_same(node_at(root, path), value, there):
            yield path, value, there


def means_the_same(node: Node, one: Any, other: Any) -> bool:
    return bool(meanings_of(node, one) & meanings_of(node, other))


def meanings_of(node: Node, value: Any) -> set[object]:
    """The value, and what it stands for as each of the types that Go spells anew."""
    meanings: set[object] = {identity(value)}
    # Elsewhere "1.10" may be a version, which is not "1.1".
    if node.schema.get("x-kubernetes-int-or-string") and (quantity := _QUANTITY.fullmatch(str(value))):
        meanings.add(("quantity", Decimal(quantity[1]) * _MULTIPLES[quantity[2]]))
    if isinstance(value, str):
        if (duration := parse_go_duration(value)) is not None:
            meanings.add(("duration", duration))
        if node.schema.get("format") == "date-time":
            with suppress(ValueError):
                meanings.add(datetime.fromisoformat(value).replace(microsecond=0))
    return meanings
