"""The keys of a map are its user's data too. Which of them does a program's result not depend on?"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath
from kubectl_crdsafe.kube.values import ABSENT

# In a list or a map this short, as many changes as members could be chance.
FEW = 8
# "!" sorts before any letter, digit or dash, so a tagged key keeps its place among the others.
_TAG = "!{}!"
_TAGS = re.compile(r"!(\d+)!")

# Entries that are tried together, and share a verdict.
Group = Sequence[ObjectPath]
# The values of a program's result by their paths, or None if it fails.
Run = Callable[[Json], Mapping[ObjectPath, Any] | None]


def unread_keys(
    run: Run, manifest: Json, result: Mapping[ObjectPath, Any], groups: Sequence[Group]
) -> list[Group]:
    """Those `groups` whose entries can have other keys, and `run` still gives `result`."""
    if not groups:
        return []
    tags = {entry: _tag(entry, number) for number, group in enumerate(groups) for entry in group}
    other = run(_tagged(manifest, tags))
    if other == result:
        return list(groups)
    # A tag that shows settles its key, so a big map seldom takes a second run.
    shown = set(map(int, _TAGS.findall(str(other))))
    rest = [group for number, group in enumerate(groups) if number not in shown]
    # So does one change for each key of a map, where the program parses or encodes them.
    is_one_map = len({entry[:-1] for entry in tags}) == 1
    if (
        other
        and is_one_map
        and FEW < len(tags) == sum(other.get(at, ABSENT) != v for at, v in result.items())
    ):
        return []
    half = len(rest) // 2
    parts = (rest[:half], rest[half:]) if len(groups) > 1 else ()
    return [group for part in parts for group in unread_keys(run, manifest, result, part)]


def _tag(entry: ObjectPath, number: int) -> str:
    """A number stays one, as the program may parse it."""
    return ".5" if str(entry[-1]).isdigit() else _TAG.format(number)


def _tagged(value: Any, tags: Mapping[ObjectPath, str], path: ObjectPath = ()) -> Any:
    if isinstance(value, list):
        return [_tagged(item, tags, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    return {
        key + tags.get((*path, key), ""): _tagged(item, tags, (*path, key)) for key, item in value.items()
    }
