"""Paths into schemas and objects, spelled as reports show them: `.spec.ports[*].name`."""

import json
import re
from enum import Enum


class Each(Enum):
    """A schema path segment that stands for every member of a collection."""

    ITEM = "[*]"
    VALUE = ".*"


SchemaPath = tuple[str | Each, ...]
ObjectPath = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[A-Za-z_$][\w$-]*")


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
