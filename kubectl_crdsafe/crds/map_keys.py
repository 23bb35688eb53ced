"""The keys of a map are its user's data too. Which of them does a program's result not depend on?"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath

# "!" sorts before any letter, digit or dash, so a tagged key keeps its place among the others.
_TAG = "!{}!"
_TAGS = re.compile(r"!(\d+)!")


def unread_keys(
    run: Callable[[Json], object], manifest: Json, result: object, entries: Sequence[ObjectPath]
) -> list[ObjectPath]:
    """Those `entries` that can have another key, and `run` still gives `result`."""
    if not entries:
        return []
    other = run(_tagged(manifest, {entry: _TAG.format(number) for number, entry in enumerate(entries)}))
    if other == result:
        return list(entries)
    # A tag that shows settles its key, so a big map seldom takes a second run.
    shown = set(map(int, _TAGS.findall(str(other))))
    rest = [entry for number, entry in enumerate(entries) if number not in shown]
    half = len(rest) // 2
    parts = (rest[:half], rest[half:]) if len(entries) > 1 else ()
    return [entry for part in parts for entry in unread_keys(run, manifest, result, part)]


def _tagged(value: Any, tags: Mapping[ObjectPath, str], path: ObjectPath = ()) -> Any:
    if isinstance(value, list):
        return [_tagged(item, tags, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    return {
        key + tags.get((*path, key), ""): _tagged(item, tags, (*path, key)) for key, item in value.items()
    }
