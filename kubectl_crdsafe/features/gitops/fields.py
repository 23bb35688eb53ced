"""Typed access to manifests that anyone may have written, which remembers the keys that were asked for.

No server has validated them, so a value of the wrong type must become a message that names its path. And a
deployer may know a key that crdsafe does not, so one that no reader asked for must not pass for harmless.
"""

import re
from collections.abc import Iterator
from dataclasses import field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json

_Value = TypeVar("_Value")
_WORDS = {str: "a string", bool: "true or false", int: "a whole number", dict: "a mapping", list: "a list"}


@frozen
class Fields:
    """A key that is missing or null reads as empty, and one of another type is an error that names it."""

    data: Json
    path: str = ""
    # Shared by all parts of one manifest: each path that was asked for, and whether all below it was too.
    asked: dict[str, bool] = field(default_factory=dict, compare=False, repr=False)

    def __bool__(self) -> bool:
        return bool(self.data)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self._get(key, {}), f"{self.path}.{key}", self.asked)

    def has(self, key: str) -> bool:
        return self.data.get(key) is not None

    def text(self, key: str, default: str = "") -> str:
        return self._get(key, "") or default

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise InputError(f"{self.path}.{key} is missing", "Add it.")
        return text

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, default)

    def number(self, key: str) -> int:
        return self._get(key, 0)

    def texts(self, key: str) -> list[str]:
        return [_typed(item, "", f"{self.path}.{key}[{n}]") for n, item in enumerate(self._list(key))]

    def each(self, key: str) -> list["Fields"]:
        places = ((item, f"{self.path}.{key}[{n}]") for n, item in enumerate(self._list(key)))
        return [Fields(_typed(item, {}, path), path, self.asked) for item, path in places]

    def strings(self) -> dict[str, str]:
        return {key: self.text(key) for key in self.data}

    def whole(self) -> Json:
        """For a mapping whose keys are the user's own, or another program's."""
        self.asked[self.path] = True
        return self.data

    def accept(self, *keys: str) -> None:
        """For keys that matter to the deployer, where the judgement is the same whatever they say."""
        self.asked.update((f"{self.path}.{key}", True) for key in keys)

    def _list(self, key: str) -> list[Any]:
        return self._get(key, [])

    def _get(self, key: str, default: _Value) -> _Value:
        path = f"{self.path}.{key}"
        self.asked.setdefault(path, False)
        return _typed(self.data.get(key), default, path)


def _typed(value: Any, default: _Value, path: str) -> _Value:
    if value is None:
        return default
    if not isinstance(value, type(default)):
        quote = isinstance(default, str) and not isinstance(value, dict | list)
        raise InputError(
            f"{path} is not {_WORDS[type(default)]}", "Put it in quotes." if quote else "Correct it."
        )
    return value


@frozen
class Declared:
    """What one manifest tells a deployer, as it is written."""

    title: str
    fields: Fields
    # Globs for the keys that bear on no CRD: paths without list indexes, and with no `.spec.` before them.
    harmless: str = field(default="", compare=False, repr=False)

    def meant(self) -> Json:
        """All but what is harmless."""
        return dict(self._settings(self.fields.data, self.fields.path))

    def unread(self) -> Json:
        return {path: value for path, value in self.meant().items() if self._is_unread(path, value)}

    def _is_unread(self, path: str, value: Any) -> bool:
        is_item = path.endswith("]")
        return not is_item and path not in self.fields.asked and value not in (None, "", [], {})

    def _settings(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        """As deep as the reader looked."""
        plain = re.sub(r"\[\d+\]|^\.spec\.|^\.", "", path.removeprefix(self.fields.path))
        patterns = self.harmless.split()
        if any(fnmatchcase(plain, pattern) for pattern in patterns):
            return
        is_top_or_item = path == self.fields.path or path.endswith("]")
        has_known_keys = is_top_or_item or any(pattern.startswith(f"{plain}.") for pattern in patterns)
        opened = value and not self.fields.asked.get(path, not has_known_keys)
        if opened and isinstance(value, dict):
            for key, item in value.items():
                yield from self._settings(item, f"{path}.{key}")
        elif opened and isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._settings(item, f"{path}[{index}]")
        else:
            yield path, value
