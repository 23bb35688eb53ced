"""Stand-ins for values that are encrypted, missing, or read from the cluster and so not to be shown.

A stand-in is plain text, so it passes through Kustomize, substitution and Helm as the value would. Where it
turns up tells what depends on that value. One for an encrypted value changes with the ciphertext.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

# A valid name, host and label, and short enough for a release's name.
STAND_IN = re.compile(r"notknown[0-9a-f]{8}")
_SWITCH_OR_COUNT = re.compile(r"true|false|\d{0,4}", re.IGNORECASE)


def stand_in(*cause: object) -> str:
    return f"notknown{hashlib.sha256(repr(cause).encode()).hexdigest()[:8]}"


def has_unknown(value: object) -> bool:
    return bool(STAND_IN.search(repr(value)))


def masked(value: Any, path: str, public: Any = None) -> Any:
    """With a stand-in for each string and long number, unless `public` has the same there."""
    if value is None or value == public:
        return value
    if isinstance(value, dict):
        known = public if isinstance(public, dict) else {}
        return {key: masked(item, path, known.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, f"{path}[{index}]") for index, item in enumerate(value)]
    return value if _SWITCH_OR_COUNT.fullmatch(str(value)) else stand_in(path)


def entries(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in a tree, with the nearest key above it."""
    yield key, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from entries(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from entries(item, key)


def unknown_keys(value: Any) -> set[str]:
    return {key for key, item in entries(value) if isinstance(item, str) and STAND_IN.search(item)}


def without_keys(value: Any, keys: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: without_keys(item, keys) for key, item in value.items() if key not in keys}
    return [without_keys(item, keys) for item in value] if isinstance(value, list) else value
