"""Kubernetes objects as raw JSON, and the ways to name them and the places in them.

A path into an object has list indexes, where a path into a schema has `Each`. Reports spell both in one way:
`.spec.ports[0].name`, `.spec.ports[*].name`.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

from kubectl_crdsafe.frozen import frozen

Json = dict[str, Any]
_PLAIN_KEY = re.compile(r"[A-Za-z_$][\w$-]*")


def dig(value: Any, *keys: str) -> Any:
    """The value under `keys`, or None where the way there is missing or not a mapping."""
    for key in keys:
        if not isinstance(value, Mapping):
            return None
        value = value.get(key)
    return value


def labels_of(manifest: Json) -> dict[str, str]:
    return dig(manifest, "metadata", "labels") or {}


def annotations_of(manifest: Json) -> dict[str, str]:
    return dig(manifest, "metadata", "annotations") or {}


def owners_of(manifest: Json) -> list[Json]:
    return dig(manifest, "metadata", "ownerReferences") or []


def list_items(manifest: Json) -> list[Any] | None:
    """The items, if it is a list. For kubectl and Helm it is one if it has `items`, whatever its kind."""
    if not isinstance(items := manifest.get("items"), list):
        return None
    # The API server leaves the type off the items of a typed list.
    kind = str(manifest.get("kind")).removesuffix("List")
    implied = {"apiVersion": manifest.get("apiVersion"), "kind": kind}
    return [
        item | implied if isinstance(item, dict) and not any(map(item.get, implied)) else item
        for item in items
    ]


def flattened(value: object) -> list[Json]:
    """The objects in one document of a Helm manifest, which may be a list."""
    if not isinstance(value, dict):
        return []
    items = list_items(value)
    return [value] if items is None else [found for item in items for found in flattened(item)]


def group_version_of(manifest: Json) -> tuple[str, str]:
    group, _, version = str(manifest.get("apiVersion", "")).rpartition("/")
    return group, version


@dataclass(frozen=True, order=True)
class ObjectName:
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Json, default_namespace: str = "") -> Self:
        metadata = manifest.get("metadata") or {}
        name = metadata.get("name") or metadata.get("generateName") or ""
        return cls(str(metadata.get("namespace") or default_namespace), str(name))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@frozen
class Resource:
    """A kind at one version, as the API addresses it."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    # A backup's index lacks these, and a CRD the verbs, so they do not tell two resources apart.
    singular: str = field(default="", compare=False)
    short_names: tuple[str, ...] = field(default=(), compare=False)
    verbs: tuple[str, ...] = field(default=(), compare=False)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def qualified_name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False)
NAMESPACES = Resource("", "v1", "namespaces", "Namespace", False)
SECRETS = Resource("", "v1", "secrets", "Secret", True)
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", True)
SERVICES = Resource("", "v1", "services", "Service", True)
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease", True)
PODS = Resource("", "v1", "pods", "Pod", True)
ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice", True)


def in_namespace(manifest: Json, resource: Resource, default: str) -> Json:
    """The manifest with the namespace that it is created in, which for a cluster-scoped kind is none."""
    namespace = ObjectName.of(manifest, default).namespace if resource.namespaced else ""
    return {**manifest, "metadata": {**(manifest.get("metadata") or {}), "namespace": namespace}}


@frozen
class Document:
    """One manifest, and where it came from in words that a message can use."""

    manifest: Json
    origin: str
    # The annotations of the `List` that it is an item of, if it is.
    list_annotations: Mapping[str, str] | None = None
    # The path that it was read from, if there is one.
    file: str = field(default="", compare=False)
    # Where it starts there, counted from 1. A CRD in a `List` of nothing else has the line of the list.
    line: int = field(default=0, compare=False)
    # The index of its document, then the way down to it through any lists.
    place: "ObjectPath" = field(default=(), compare=False)
    # All that was read with it, since a pipe cannot be read again.
    data: bytes = field(default=b"", compare=False, repr=False)

    @property
    def helm_annotations(self) -> Mapping[str, str]:
        """Those by which Helm tells hooks, and what to leave on uninstall. It does not look into a `List`."""
        return annotations_of(self.manifest) if self.list_annotations is None else self.list_annotations


class Each(Enum):
    """A schema path segment that stands for every member of a collection."""

    ITEM = "[*]"
    VALUE = ".*"


SchemaPath = tuple[str | Each, ...]
ObjectPath = tuple[str | int, ...]


def format_path(path: SchemaPath | ObjectPath) -> str:
    return "".join(map(_format_segment, path)) or "."


def _format_segment(segment: str | int | Each) -> str:
    if isinstance(segment, Each):
        return segment.value
    if isinstance(segment, str) and _PLAIN_KEY.fullmatch(segment):
        return f".{segment}"
    return f"[{json.dumps(segment, ensure_ascii=False)}]"


def place_of(path: ObjectPath) -> SchemaPath:
    """The same for every item of a list."""
    return tuple(Each.ITEM if isinstance(step, int) else step for step in path)
