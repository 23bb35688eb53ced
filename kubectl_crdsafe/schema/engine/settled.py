"""A quick look that spares most stored objects the work of pruning and defaulting."""

from typing import Any

from kubectl_crdsafe.schema.engine.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.engine.node import Node

_SCALARS = frozenset((str, int, float, bool))


def is_settled(node: Node, value: Any) -> bool:
    """True only where neither would change `value`, which is no scalar. Any doubt is False."""
    if type(value) is list:
        items = node.items
        return items is not None and all(type(item) in _SCALARS or is_settled(items, item) for item in value)
    if type(value) is not dict:
        return node.nullable
    if (node.is_resource and node.path) or not node.defaulted_names <= value.keys():
        return False
    properties, values = node.properties, node.values
    if properties and values:
        return False
    for key, member in value.items():
        child = properties.get(key) or values
        if node.is_resource and key in RESOURCE_FIELDS and child not in node.defaulted_children:
            continue
        if child is None:
            if not node.preserves_unknown:
                return False
        elif type(member) not in _SCALARS and not is_settled(child, member):
            return False
    return True
