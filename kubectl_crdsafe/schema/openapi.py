"""OpenAPI validation: a CRD's schema is translated to JSON Schema, with Kubernetes' keywords plugged in.

Each of those takes a schema and a value, and yields the paths within the value that fail; `()` is the value.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath
from kubectl_crdsafe.schema import embedded, formats
from kubectl_crdsafe.schema.hits import Failure
from kubectl_crdsafe.schema.node import Node, identity

LIST_TYPE = "x-kubernetes-list-type"
Faults = Iterator[ObjectPath]
COMBINATORS = ("allOf", "anyOf", "oneOf", "not")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TYPES = ("object", "array", "string", "integer", "number", "boolean")
_PLUGGED = "kubernetes:"
_UNREADABLE = "kubernetes:unreadable"


def _pattern(schema: Json, value: Any) -> Faults:
    if isinstance(value, str) and not formats.matches(schema["pattern"], value):
        yield ()


def _format(schema: Json, value: Any) -> Faults:
    check = formats.format_check(schema.get("format") or "") if isinstance(value, str) else None
    if check and not check(value):
        yield ()
    if _is_number(value) and formats.unfit_bound(schema):
        yield ()


def _enum(schema: Json, value: Any) -> Faults:
    if value is None or not any(_converts_to(value, member) for member in schema["enum"]):
        yield ()


def _converts_to(value: Any, member: Any) -> bool:
    """Go converts the value to the member's type before it compares: 1.5 to 1, and 65 to "A"."""
    if _is_number(value) and _is_whole(member):
        return bool(math.trunc(value) == member)
    if _is_whole(value) and isinstance(member, str):
        return len(member) == 1 and ord(member) == value
    return bool(identity(value) == identity(member))


def _minimum(schema: Json, value: Any) -> Faults:
    return _bound(schema, value, "minimum", operator.gt if schema.get("exclusiveMinimum") else operator.ge)


def _maximum(schema: Json, value: Any) -> Faults:
    return _bound(schema, value, "maximum", operator.lt if schema.get("exclusiveMaximum") else operator.le)


def _bound(schema: Json, value: Any, keyword: str, holds: Callable[[Any, Any], bool]) -> Faults:
    if _is_number(value) and not holds(value, _operand(schema[keyword], value)):
        yield ()


def _multiple_of(schema: Json, value: Any) -> Faults:
    if not _is_number(value):
        return
    factor = _operand(schema["multipleOf"], value)
    if factor <= 0:
        yield ()
    elif _is_whole(value):
        if int(value) % factor:
            yield ()
    elif not _is_nearly_whole(1 / factor * value if factor < 1 else value / factor):
        yield ()


def _operand(bound: float, value: float) -> float:
    """The server holds a bound as a double, and cuts off its fraction to compare it with a whole number."""
    if not _is_whole(value):
        return float(bound)
    whole = math.trunc(float(bound))
    # A bound that overflows, as 2**63 - 1 does once it is a double, becomes the lowest integer on amd64.
    return whole if _is_whole(whole) else -(2**63)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and -(2**63) <= value < 2**63 and value == int(value)


def _is_nearly_whole(number: float) -> bool:
    """The server forgives a rounding error, but only just above a positive whole number."""
    if not abs(number) < 2**53:
        return False
    whole = math.trunc(number)
    return number == whole or (whole > 0 and (number - whole) / (number + whole) < 1e-9)


def _list_type(schema: Json, value: Any) -> Faults:
    if not isinstance(value, list):
        return
    keys = value
    if schema[LIST_TYPE] == "map":
        if not all(isinstance(item, dict | None) for item in value):
            return  # The items' type is at fault.
        keys = [map_list_key(schema, item or {}) for item in value]
    seen: Counter[Any] = Counter()
    for index, key in enumerate(map(identity, keys)):
        seen[key] += 1
        if seen[key] == 2:
            yield (index,)


def map_list_key(schema: Json, item: Json) -> Json:
    return {name: item[name] for name in schema.get("x-kubernetes-list-map-keys") or () if name in item}


def _embedded_resource(schema: Json, value: Any) -> Faults:
    if isinstance(value, dict):
        yield from embedded.faults(value)


KEYWORDS: dict[str, Callable[[Json, Any], Faults]] = {
    "pattern": _pattern,
    "format": _format,
    "enum": _enum,
    "minimum": _minimum,
    "maximum": _maximum,
    "multipleOf": _multiple_of,
    LIST_TYPE: _list_type,
    embedded.KEYWORD: _embedded_resource,
}


class OpenApi:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._by_node: dict[Node, Any] = {}

    def failures(self, manifest: Json) -> list[Failure]:
        if self._whole.is_valid(manifest):
            return []
        return list(dict.fromkeys(self._locate(self._root, manifest, ())))

    @cached_property
    def _whole(self) -> Any:
        return _compile(_translate(self._root.schema))

    def _locate(self, node: Node, value: Any, path: ObjectPath) -> Iterator[Failure]:
        """Asks each node on its own, because the library's error paths garble keys such as "007" and ""."""
        if node not in self._by_node:
            self._by_node[node] = _compile(_translate_own(node.schema))
        for error in self._by_node[node].iter_errors(value):
            yield from _explain(error, node, value, path)
        if isinstance(value, dict | list):
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                if child := node.child(key):
                    yield from self._locate(child, member, (*path, key))


def _compile(schema: Json) -> Any:
    import jsonschema_rs

    plugged: dict[str, Any] = {_PLUGGED + name: _Plugged for name in KEYWORDS}
    return jsonschema_rs.Draft7Validator(schema, keywords=plugged | {_UNREADABLE: _Unreadable})


def _explain(error: Any, node: Node, value: Any, path: ObjectPath) -> Iterator[Failure]:
    steps = error.schema_path
    keyword = steps[1] if steps[0] == "else" else steps[0]
    if keyword == _UNREADABLE:
        for name, text, reason in unreadable_checks(node.schema):
            yield Failure(path, node.path, name, text, reason)
    elif keyword.startswith(_PLUGGED):
        keyword = keyword.removeprefix(_PLUGGED)
        for inner in KEYWORDS[keyword](node.schema, value):
            yield Failure((*path, *inner), node.path, keyword)
    elif keyword == "required":
        name = error.kind.property
        yield Failure((*path, name), (*node.path, name), keyword)
    elif keyword in ("minimum", "maximum"):
        # The library's own bounds hold only the range of the type or format.
        fits_type = node.type == "number" or formats.INT64[0] <= value <= formats.INT64[1]
        yield Failure(path, node.path, "format" if fits_type else "type")
    else:
        yield Failure(path, node.path, keyword)


def unreadable_checks(schema: Json) -> Iterator[tuple[str, str, str]]:
    """The keyword, text and reason for each check on this node that cannot be compiled."""
    for keyword in ("type", "pattern", *COMBINATORS):
        # Nearly every node has a type, and nearly every type is right.
        if not schema.get(keyword) or (keyword == "type" and schema[keyword] in _TYPES):
            continue
        for part in _parts({keyword: schema[keyword]}):
            if part.get("type") and part["type"] not in _TYPES:
                yield keyword, part["type"], "there is no such type"
            try:
                if part.get("pattern"):
                    formats.compile_pattern(part["pattern"])
            except ValueError as error:
                yield keyword, part["pattern"], f"the pattern does not compile: {error}"


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, list):
        for member in schema:
            yield from _parts(member)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts([schema.get(key) for key in ("items", "additionalProperties", *COMBINATORS)])
        yield from _parts(list((schema.get("properties") or {}).values()))


def _translate(schema: Json) -> Json:
    return _translate_own(schema) | _translate_children(schema)


def _translate_own(schema: Json) -> Json:
    translated = _translate_type(schema)
    if schema.get("additionalProperties") is False:
        translated |= {"additionalProperties": False}
    translated.update((size, max(0, int(schema[size]))) for size in _SIZES if schema.get(size) is not None)
    if schema.get("required"):
        translated["required"] = sorted(set(schema["required"]))
    unreadable = {keyword for keyword, _, _ in unreadable_checks(schema)}
    if unreadable:
        translated[_UNREADABLE] = unreadable == {"pattern"}
    for keyword in KEYWORDS.keys() & schema.keys() - unreadable:
        if keyword == "enum" and schema.get("type") == "string" and schema["enum"]:
            translated["enum"] = [member for member in schema["enum"] if member is not None]
        elif _is_in_force(schema, keyword):
            translated[_PLUGGED + keyword] = [keyword, _own(schema)]
    if formats.unfit_bound(schema):
        translated[_PLUGGED + "format"] = ["format", _own(schema)]
    if combinators := _translate_combinators(schema, skip=unreadable):
        # The server never runs combinators on a null.
        translated |= {"if": {"type": "null"}, "else": combinators}
    return translated


def _own(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in ("properties", "items")}


def _is_in_force(schema: Json, keyword: str) -> bool:
    if keyword == "format":
        return _has_string_format(schema)
    if keyword == LIST_TYPE:
        return schema[keyword] in ("set", "map")
    return schema[keyword] is not False and schema[keyword] not in (None, "", [])


def _has_string_format(schema: Json) -> bool:
    return formats.format_check(schema.get("format") or "") is not None


def _translate_type(schema: Json) -> Json:
    declared = schema.get("type")
    if schema.get("x-kubernetes-int-or-string"):
        types = ["integer", "string"]
    elif declared in (None, "", "string") and _has_string_format(schema):
        # The server's type check lets any list through where there is a string format.
        types = ["string", "array"]
    elif declared in _TYPES:
        types = [declared]
    else:
        return {}
    untyped = not declared and "integer" not in types
    translated: Json = {"type": [*types, "null"] if schema.get("nullable") or untyped else types}
    if limits := formats.value_range(schema):
        translated |= {"minimum": limits[0], "maximum": limits[1]}
    return translated


def _translate_children(schema: Json) -> Json:
    translated: Json = {}
    if properties := schema.get("properties"):
        translated["properties"] = {name: _translate(child or {}) for name, child in properties.items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(child := schema.get(keyword), dict):
            translated[keyword] = _translate(child)
    return translated


def _translate_combinators(schema: Json, skip: set[str]) -> Json:
    translated: Json = {}
    for keyword in COMBINATORS:
        if keyword not in skip and (operand := schema.get(keyword)) not in (None, []):
            translated[keyword] = _translate(operand) if keyword == "not" else list(map(_translate, operand))
    return translated


class _Plugged:
    def __init__(self, parent: Json, argument: tuple[str, Json], path: Any) -> None:
        keyword, self._schema = argument
        self._faults = KEYWORDS[keyword]

    def validate(self, value: Any) -> None:
        for _ in self._faults(self._schema, value):
            raise ValueError


class _Unreadable:
    """Stands in for a check that cannot be compiled, to learn whether a value reaches it."""

    def __init__(self, parent: Json, strings_only: bool, path: Any) -> None:
        self._strings_only = strings_only

    def validate(self, value: Any) -> None:
        if isinstance(value, str) or (value is not None and not self._strings_only):
            raise ValueError
