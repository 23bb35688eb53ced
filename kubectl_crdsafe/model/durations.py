"""Durations as kubectl and Helm spell them."""

import re

from kubectl_crdsafe.model.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_SECONDS)})")


def parse_duration(text: str) -> float:
    """Seconds, from Go's spelling (`1m30s`) or a bare number of seconds."""
    if re.fullmatch(r"[0-9]+", text):
        return float(text)
    if not text or _PART.sub("", text):
        raise InputError(f"{text!r} is not a duration", "Write it like 30s, 5m or 1h30m.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def age_text(seconds: float) -> str:
    """Rounded down to one unit, like kubectl's AGE column."""
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length or seconds == length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"
