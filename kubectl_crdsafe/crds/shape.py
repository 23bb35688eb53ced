"""The shape that a CRD must have for other code to walk it.

Whether its values make a valid CRD is for the API server to say. Unknown keys pass, since some clients let
the server drop them, and so does null for anything optional. The keys are those of the API's own types.
"""

from collections.abc import Iterator
from dataclasses import field, replace
from typing import Any

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, ObjectPath, format_path
from kubectl_crdsafe.schema.embedded import METADATA_FIELDS


@frozen
class _Shape:
    """For each JSON type that a value may have, what it must hold."""

    name: str
    scalars: tuple[type, ...] = ()
    items: "_Shape | None" = None
    values: "_Shape | None" = None
    fields: "dict[str, _Shape] | None" = field(default=None, repr=False)
    required: tuple[str, ...] = ()
    # The keys that it may also have, whose values no code walks.
    others: frozenset[str] = frozenset()


def _list(items: _Shape) -> _Shape:
    return _Shape("a list", items=items)


def _map(values: _Shape) -> _Shape:
    return _Shape("a mapping", values=values)


def _record(*required: str, **fields: _Shape) -> _Shape:
    return _Shape("a mapping", fields=fields, required=required)


def _with(shape: _Shape, *others: str) -> _Shape:
    return replace(shape, others=frozenset(others))


_STRING = _Shape("a string", (str,))
_BOOLEAN = _Shape("true or false", (bool,))
_INTEGER = _Shape("an integer", (int,))
_NUMBER = _Shape("a number", (int, float))
_STRINGS = _list(_STRING)
_STRING_MAP = _map(_Shape("a string", (str, type(None))))

_KEYWORDS: dict[str, _Shape] = {}
_SCHEMA = _with(
    _Shape("a mapping", fields=_KEYWORDS),
    *("default", "example", "id", "$schema", "$ref"),
    *("additionalItems", "definitions", "dependencies", "patternProperties"),
)
_RULE = _record(
    "rule",
    optionalOldSelf=_BOOLEAN,
    **dict.fromkeys(["rule", "message", "messageExpression", "reason", "fieldPath"], _STRING),
)
_KEYWORDS |= {
    **dict.fromkeys(["type", "format", "title", "description", "pattern"], _STRING),
    **dict.fromkeys(["nullable", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum"], _BOOLEAN),
    **dict.fromkeys(["minimum", "maximum", "multipleOf"], _NUMBER),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], _INTEGER),
    **dict.fromkeys(["minProperties", "maxProperties"], _INTEGER),
    **dict.fromkeys(["allOf", "anyOf", "oneOf"], _list(_SCHEMA)),
    **dict.fromkeys(["items", "not"], _SCHEMA),
    "properties": _map(_SCHEMA),
    "additionalProperties": _Shape("a mapping, true or false", (bool,), fields=_KEYWORDS),
    "required": _STRINGS,
    "enum": _Shape("a list", (list,)),
    "externalDocs": _record(description=_STRING, url=_STRING),
    "x-kubernetes-embedded-resource": _BOOLEAN,
    "x-kubernetes-int-or-string": _BOOLEAN,
    "x-kubernetes-preserve-unknown-fields": _BOOLEAN,
    "x-kubernetes-list-type": _STRING,
    "x-kubernetes-list-map-keys": _STRINGS,
    "x-kubernetes-map-type": _STRING,
    "x-kubernetes-validations": _list(_RULE),
}

_COLUMN = _record(
    "name", priority=_INTEGER, **dict.fromkeys(["name", "type", "format", "description", "jsonPath"], _STRING)
)
_SCALE = _record(specReplicasPath=_STRING, statusReplicasPath=_STRING, labelSelectorPath=_STRING)
_VERSION = _record(
    "name",
    "schema",
    name=_STRING,
    served=_BOOLEAN,
    storage=_BOOLEAN,
    deprecated=_BOOLEAN,
    deprecationWarning=_STRING,
    schema=_record("openAPIV3Schema", openAPIV3Schema=_SCHEMA),
    subresources=_record(status=_record(), scale=_SCALE),
    additionalPrinterColumns=_list(_COLUMN),
    selectableFields=_list(_record("jsonPath", jsonPath=_STRING)),
)
_SERVICE = _record(name=_STRING, namespace=_STRING, path=_STRING, port=_INTEGER)
_WEBHOOK = _record(
    clientConfig=_record(url=_STRING, caBundle=_STRING, service=_SERVICE), conversionReviewVersions=_STRINGS
)
_NAMES = _record(
    "kind",
    "plural",
    shortNames=_STRINGS,
    categories=_STRINGS,
    **dict.fromkeys(["kind", "plural", "singular", "listKind"], _STRING),
)
_METADATA = _record(
    "name",
    name=_STRING,
    labels=_STRING_MAP,
    annotations=_STRING_MAP,
    finalizers=_STRINGS,
    ownerReferences=_list(_record()),
    managedFields=_list(_record()),
)
_CRD = _record(
    "metadata",
    "spec",
    apiVersion=_STRING,
    kind=_STRING,
    metadata=_with(_METADATA, *METADATA_FIELDS),
    spec=_record(
        "group",
        "names",
        "scope",
        "versions",
        group=_STRING,
        names=_NAMES,
        scope=_STRING,
        versions=_list(_VERSION),
        conversion=_record(strategy=_STRING, webhook=_WEBHOOK),
        preserveUnknownFields=_BOOLEAN,
    ),
    status=_record(storedVersions=_STRINGS, conditions=_list(_record("type", type=_STRING))),
)

_TYPE_NAMES = {dict: "a mapping", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}


class _ShapeError(Exception):
    """Gathers its path on the way out, so that a sound CRD pays nothing for paths."""

    def __init__(self, complaint: str, *path: str | int) -> None:
        self.complaint = complaint
        self.path = path


def find_flaw(manifest: Json) -> str | None:
    """The first thing wrong with the shape of a v1 CRD, in words."""
    try:
        _check(manifest, _CRD)
    except _ShapeError as error:
        return f"{format_path(error.path)} {error.complaint}"
    spec = manifest["spec"]
    names = [version["name"] for version in spec["versions"]]
    storage = sum(bool(version.get("storage")) for version in spec["versions"])
    if spec["scope"] not in ("Namespaced", "Cluster"):
        return ".spec.scope must be Namespaced or Cluster"
    if len(set(names)) < len(names):
        return f".spec.versions lists {max(names, key=names.count)} more than once"
    if storage != 1:
        return f".spec.versions must have exactly one storage version, not {storage}"
    return None


def unknown_keys(manifest: Json) -> Iterator[ObjectPath]:
    """The keys on which a server-side apply of a CRD without flaws fails."""
    return _unknown({**manifest, "status": None}, _CRD, ())


def _unknown(value: Any, shape: _Shape, path: ObjectPath) -> Iterator[ObjectPath]:
    if isinstance(value, dict) and shape.fields:
        for key, member in value.items():
            if key not in shape.fields and key not in shape.others:
                yield (*path, key)
            # The API gives these two no type, so the server drops an unknown key below them in silence.
            elif isinstance(member, dict | list) and key not in ("items", "additionalProperties"):
                yield from _unknown(member, shape.fields.get(key, _STRING), (*path, key))
    elif inner := shape.values or shape.items:
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknown(member, inner, (*path, step))


def _check(value: Any, shape: _Shape) -> None:
    kind = type(value)
    key: Any = None
    if kind is dict and shape.fields is not None:
        for key in shape.required:
            if value.get(key) in (None, ""):
                raise _ShapeError("is missing", key)
        members = [(key, item, shape.fields.get(key)) for key, item in value.items() if item is not None]
    elif kind is dict and shape.values:
        members = [(key, item, shape.values) for key, item in value.items()]
    elif kind is list and shape.items:
        members = [(key, item, shape.items) for key, item in enumerate(value)]
    else:
        hint = " (put it in quotes)" if str in shape.scalars and kind in (bool, int, float) else ""
        raise _ShapeError(f"must be {shape.name}, not {_TYPE_NAMES.get(kind, 'a number')}{hint}")
    try:
        for key, item, inner in members:  # noqa: B007 - the handler reads it
            if inner and type(item) not in inner.scalars:
                _check(item, inner)
    except _ShapeError as error:
        raise _ShapeError(error.complaint, key, *error.path) from None
