"""A structural schema, read one node at a time, so that a large CRD costs only what objects reach."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from kubectl_crdsafe.kube.objects import Each, Json, SchemaPath


class Node:
    def __init__(self, schema: Json, path: SchemaPath = ()) -> None:
        self.schema = schema
        self.path = path
        self.type: str = schema.get("type") or ""
        self.default: Any = schema.get("default")
        self.nullable = bool(schema.get("nullable"))
        self.preserves_unknown = bool(schema.get("x-kubernetes-preserve-unknown-fields"))
        # The root, like an embedded resource, has apiVersion, kind and metadata without declaring them.
        self.is_resource = not path or bool(schema.get("x-kubernetes-embedded-resource"))

    @cached_property
    def properties(self) -> dict[str, "Node"]:
        declared = self.schema.get("properties") or {}
        return {name: Node(schema or {}, (*self.path, name)) for name, schema in declared.items()}

    @cached_property
    def items(self) -> "Node | None":
        schema = self.schema.get("items")
        return Node(schema, (*self.path, Each.ITEM)) if isinstance(schema, dict) else None

    @cached_property
    def values(self) -> "Node | None":
        """The schema of a map's values. A bare `true` or `false` keeps the keys, but describes nothing."""
        schema = self.schema.get("additionalProperties")
        if schema is None:
            return None
        return Node(schema if isinstance(schema, dict) else {"nullable": True}, (*self.path, Each.VALUE))

    @cached_property
    def children(self) -> dict[str | Each, "Node"]:
        nodes = (*self.properties.values(), self.items, self.values)
        return {node.path[-1]: node for node in nodes if node}

    @cached_property
    def defaulted_children(self) -> list["Node"]:
        return self.children_with("default")

    @cached_property
    def defaulted_names(self) -> set[str]:
        return {name for name, node in self.properties.items() if node.default is not None}

    def children_with(self, keyword: str) -> list["Node"]:
        """The children that have the keyword, or a descendant with it."""
        return [node for node in self.children.values() if _has(node.schema, keyword)]

    def child(self, key: str | int) -> "Node | None":
        return self.items if isinstance(key, int) else self.properties.get(key) or self.values

    def at(self, path: SchemaPath) -> "Node | None":
        node: Node | None = self
        for step in path:
            node = node and node.children.get(step)
        return node

    def members(self, value: Any) -> Iterator[tuple[str | int, Any]]:
        """The keys and values that this node describes in `value`, the value of its parent."""
        step = self.path[-1]
        if step is Each.ITEM:
            yield from enumerate(value) if isinstance(value, list) else ()
        elif isinstance(value, dict):
            if step is Each.VALUE:
                yield from value.items()
            elif step in value:
                yield step, value[step]

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in self.children.values():
            yield from node.walk()


def _has(schema: Any, keyword: str) -> bool:
    if not isinstance(schema, dict):
        return False
    fields = schema.get("properties") or {}
    below = (*fields.values(), schema.get("items"), schema.get("additionalProperties"))
    return schema.get(keyword) is not None or any(_has(child, keyword) for child in below)


def identity(value: Any) -> Any:
    """A key that is equal for equal JSON values. Python alone would take `true` for `1`."""
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value
