"""The keys of a map are its user's data too. Which of them does a program's result not depend on?"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath
from kubectl_crdsafe.kube.values import ABSENT

# In a list or a map this short, as many changes as members could be chance.
FEW = 8
_ALPHABETS = (ascii_lowercase, ascii_uppercase, digits)
# Makes another text of the same form.
SHIFTED = str.maketrans("".join(_ALPHABETS), "".join(letters[1:] + letters[0] for letters in _ALPHABETS))
_TAGS = re.compile(r"!(\d+)!")

# Entries that are tried together, and share a verdict.
Group = tuple[ObjectPath, ...]
Leaves = Mapping[ObjectPath, Any]
# Takes a key and the number of its group.
_Rename = Callable[[str, int], str]


class KeyProbe:
    """`run` gives a program's result, or None if it fails. For `manifest`, that is `result`."""

    def __init__(self, run: Callable[[Json], Leaves | None], manifest: Json, result: Leaves) -> None:
        self._run, self._manifest, self._result = run, manifest, result

    def unread(self, groups: Sequence[Group]) -> list[Group]:
        """Those whose keys can grow at one end to no effect, and put nothing into the result."""
        due = _unshown(groups, self._with(groups, _suffixed)) if groups else []
        loose = set(self._where(due, _suffixed, self._is_same))
        # A filter may look at the end.
        loose.update(self._where([group for group in due if group not in loose], _prefixed, self._is_same))
        # A pattern may take the key out from beside a tag.
        return self._where([group for group in due if group in loose], _shifted, self._has_nothing_new)

    def _where(self, groups: Sequence[Group], rename: _Rename, test: Callable[[Leaves], bool]) -> list[Group]:
        """Those that pass when they are renamed. A run for each key of a big map would be slow."""
        if not groups:
            return []
        other = self._with(groups, rename)
        if other is not None and test(other):
            return list(groups)
        if len(groups) == 1 or (other and self._is_one_for_one(groups, other)):
            return []
        rest = _unshown(groups, other)
        half = len(rest) // 2
        return [*self._where(rest[:half], rename, test), *self._where(rest[half:], rename, test)]

    def _with(self, groups: Sequence[Group], rename: _Rename) -> Leaves | None:
        keys = {entry: rename(str(entry[-1]), n) for n, group in enumerate(groups) for entry in group}
        return self._run(_renamed(self._manifest, keys))

    def _is_same(self, other: Leaves) -> bool:
        return other == self._result

    def _has_nothing_new(self, other: Leaves) -> bool:
        """An entry that is filtered out only takes away."""
        return _words(other) <= _words(self._result)

    def _is_one_for_one(self, groups: Sequence[Group], other: Leaves) -> bool:
        """Whether a value changed for each key of one map, as where the program parses or encodes them."""
        maps = [entry[:-1] for group in groups for entry in group]
        changed = sum(other.get(at, ABSENT) != value for at, value in self._result.items())
        return len(set(maps)) == 1 and FEW < len(maps) == changed


def _suffixed(key: str, number: int) -> str:
    """A number stays one, as the program may parse it. With "!", any other key sorts where it did."""
    return f"{key}.5" if key.isdigit() else f"{key}!{number}!"


def _prefixed(key: str, number: int) -> str:
    return f"1{key}" if key.isdigit() else f"!{number}!{key}"


def _shifted(key: str, _number: int) -> str:
    return key.translate(SHIFTED)


def _unshown(groups: Sequence[Group], result: Leaves | None) -> list[Group]:
    """A tag that shows in the result settles its key."""
    shown = set(map(int, _TAGS.findall(str(result))))
    return [group for number, group in enumerate(groups) if number not in shown]


def _words(leaves: Leaves) -> Counter[str]:
    """Its keys and values, in whatever place."""
    words = (word for path, value in leaves.items() if value for word in (*path, str(value)))
    return Counter(word for word in words if isinstance(word, str))


def _renamed(value: Any, keys: Mapping[ObjectPath, str], path: ObjectPath = ()) -> Any:
    if isinstance(value, list):
        return [_renamed(item, keys, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    return {keys.get((*path, key), key): _renamed(item, keys, (*path, key)) for key, item in value.items()}
