"""JSON values as CEL sees them: typed by the schema, with escaped field names."""

import base64
import re
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.schema import go_values
from kubectl_crdsafe.schema.node import Node

_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace"
    "|return|var|void|while"
)
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_URL_SAFE_BASE64 = re.compile(r"([\w-]{4})*([\w-]{2}==|[\w-]{3}=)?", re.ASCII)
_INT64 = range(-(2**63), 2**63)


class _Nanoseconds:
    """Inside a map or list, the binding takes a time only in the shape of a protobuf message."""

    def __init__(self, total: int) -> None:
        self.seconds, self.nanos = divmod(total, go_values.SECOND)


class Duration(_Nanoseconds):
    DESCRIPTOR = SimpleNamespace(full_name="google.protobuf.Duration")


class Timestamp(_Nanoseconds):
    DESCRIPTOR = SimpleNamespace(full_name="google.protobuf.Timestamp")


@lru_cache(maxsize=4096)
def spellings(name: str) -> tuple[str, ...]:
    """The ways in which a rule can name a field."""
    if _RESERVED.fullmatch(name):
        return f"__{name}__", name
    return (re.sub(r"__|[./-]", lambda found: _ESCAPES[found[0]], name),)


def to_cel(node: Node, value: Any, name: str, unreadable: set[str]) -> Any:
    """The value for the runtime. The names of fields that hold something unfit go into `unreadable`."""
    if value is None:
        return None
    if isinstance(value, dict) and node.type == "object":
        if node.values and not node.properties:
            return {key: to_cel(node.values, member, name, unreadable) for key, member in value.items()}
        return _fields(node, value, unreadable)
    if isinstance(value, list) and node.items:
        return [to_cel(node.items, item, name, unreadable) for item in value]
    converted = _scalar(node, value)
    if converted is None:
        unreadable.update(spellings(name))
    return converted


def _fields(node: Node, value: Json, unreadable: set[str]) -> Json:
    fields = {}
    for name, member in value.items():
        if member is None:
            continue
        if node.is_resource and name == "metadata" and isinstance(member, dict):
            member = {key: member[key] for key in ("name", "generateName") if member.get(key)}
        elif child := node.properties.get(name):
            member = to_cel(child, member, name, unreadable)
        for spelling in spellings(name):
            fields[spelling] = member
    return fields


def _scalar(node: Node, value: Any) -> Any:
    int_or_string = node.schema.get("x-kubernetes-int-or-string")
    if not node.type and not int_or_string:
        return value
    if isinstance(value, bool):
        return value if node.type == "boolean" else None
    if isinstance(value, str):
        if int_or_string or node.type == "string":
            return _string("" if int_or_string else node.schema.get("format", ""), value)
    elif isinstance(value, int | float):
        if node.type == "number":
            return float(value)
        if (int_or_string or node.type == "integer") and value % 1 == 0 and int(value) in _INT64:
            return int(value)
    return None


def _string(kind: str, text: str) -> Any:
    if kind == "duration":
        total = go_values.parse_duration(text)
        return Duration(total) if total is not None and total in _INT64 else None
    if kind in ("date", "date-time"):
        return timestamp(go_values.parse_date(text) if kind == "date" else go_values.parse_timestamp(text))
    if kind == "byte":
        # The server validates the standard alphabet, but decodes the one for URLs.
        return bytearray(base64.urlsafe_b64decode(text)) if _URL_SAFE_BASE64.fullmatch(text) else None
    # The binding would cut the text short at a NUL.
    return None if "\0" in text else text


def timestamp(total: int | None) -> Timestamp | None:
    """CEL's timestamps run from the year 1 to 9999."""
    if total is None or not -62135596800 <= total // go_values.SECOND <= 253402300799:
        return None
    return Timestamp(total)
