"""Durations as kubectl and Helm spell them."""

import re
from datetime import timedelta

from kubectl_crdsafe.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_SECONDS)})")


def parse_duration(text: str) -> float:
    """Seconds, from Go's spelling (`1m30s`) or a bare number of seconds."""
    if re.fullmatch(r"[0-9]+", text):
        return float(text)
    if not text or _PART.sub("", text):
        raise InputError(f"{text!r} is not a duration", "Write it like 30s, 5m or 1h30m.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def parse_age(text: str) -> timedelta:
    """A duration that may start with weeks and days. It needs a unit: a bare 30 would be taken for days."""
    found = re.fullmatch(r"(?:(\d{1,4})w)?(?:(\d{1,5})d)?(.{0,12})", text)
    if not (text and found) or _PART.sub("", found[3]):
        raise InputError(f"{text!r} is not an age", "Write it with a unit, like 30d, 2w or 12h.")
    weeks, days, rest = found.groups()
    seconds = min(parse_duration(rest or "0"), timedelta.max.total_seconds() / 2)
    return timedelta(weeks=int(weeks or 0), days=int(days or 0), seconds=seconds)


def age_text(seconds: float) -> str:
    """Rounded down to one unit, like kubectl's AGE column."""
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length or seconds == length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"
