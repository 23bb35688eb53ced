"""The keywords that Kubernetes adds to JSON Schema, or reads in its own way.

Each takes a schema and a value, and yields the paths within the value that fail; `()` is the value itself.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath
from kubectl_crdsafe.schema import embedded
from kubectl_crdsafe.schema.formats import format_check, matches, unfit_bound
from kubectl_crdsafe.schema.node import identity

LIST_TYPE = "x-kubernetes-list-type"
Faults = Iterator[ObjectPath]


def _pattern(schema: Json, value: Any) -> Faults:
    if isinstance(value, str) and not matches(schema["pattern"], value):
        yield ()


def _format(schema: Json, value: Any) -> Faults:
    if isinstance(value, str) and (check := format_check(schema.get("format") or "")) and not check(value):
        yield ()
    if _is_number(value) and unfit_bound(schema):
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
