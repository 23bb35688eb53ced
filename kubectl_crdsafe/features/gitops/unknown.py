"""Stand-ins for values that are encrypted, missing, or read from the cluster and so not to be shown.

A stand-in is plain text, so it passes through Kustomize, substitution and Helm as the value would. Where it
turns up tells what depends on that value. One for an encrypted value changes with the ciphertext.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

# A valid port and count. The other is a valid name, host and label, and short enough for a release's name.
_NUMBER = 60913
STAND_IN = re.compile(rf"notknown[0-9a-f]{{8}}|(?<![\w.-]){_NUMBER}(?![\w.-])")
# The keys down to a value. A list's items have the list's own.
ValuePath = tuple[str, ...]


def stand_in(*cause: object) -> str:
    return f"notknown{hashlib.sha256(repr(cause).encode()).hexdigest()[:8]}"


def has_unknown(value: object) -> bool:
    return bool(STAND_IN.search(repr(value)))


def masked(value: Any, cause: str) -> Any:
    """With a stand-in for all but what is empty, true or false."""
    if isinstance(value, dict):
        return {key: masked(item, cause) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, f"{cause}[{index}]") for index, item in enumerate(value)]
    if value is None or str(value).lower() in ("", "true", "false"):
        return value
    if isinstance(value, str):
        return str(_NUMBER) if re.fullmatch(r"-?\d+", value) else stand_in(cause)
    return _NUMBER


def entries(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in a tree, with the nearest key above it."""
    yield key, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from entries(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from entries(item, key)


def leaves_of(value: Any, path: ValuePath = ()) -> Iterator[tuple[ValuePath, Any]]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from leaves_of(item, (*path, key))
    elif value and isinstance(value, list):
        for item in value:
            yield from leaves_of(item, path)
    else:
        yield path, value


def unknown_paths(value: Any) -> set[ValuePath]:
    return {path for path, leaf in leaves_of(value) if has_unknown(leaf)}


def without_keys(value: Any, keys: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: without_keys(item, keys) for key, item in value.items() if key not in keys}
    return [without_keys(item, keys) for item in value] if isinstance(value, list) else value
