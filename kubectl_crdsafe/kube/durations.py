"""Durations as kubectl and Helm spell them."""

import re
from contextlib import suppress
from datetime import timedelta

import durationpy

from kubectl_crdsafe.errors import InputError


def parse_duration(text: str) -> float:
    """Seconds, from Go's spelling (`1m30s`) or a bare number of seconds."""
    if re.fullmatch(r"[0-9]+", text):
        return float(text)
    problem = InputError(f"{text!r} is not a duration", "Write it like 30s, 5m or 1h30m.")
    return _parsed(text, "[nuµm]?s|m|h", problem).total_seconds()


def parse_age(text: str) -> timedelta:
    """A duration that may have weeks and days. It needs a unit: a bare 30 would be taken for days."""
    problem = InputError(f"{text!r} is not an age", "Write it with a unit, like 30d, 2w or 12h.")
    return _parsed(text, "[nuµm]?s|[mhdw]", problem)


def _parsed(text: str, units: str, problem: InputError) -> timedelta:
    # The library also takes a sign, years, and `mm` for months, none of which kubectl does.
    if re.fullmatch(rf"([0-9.]+({units}))+", text):
        with suppress(durationpy.DurationError, OverflowError):
            return durationpy.from_str(text)
    raise problem


def age_text(seconds: float) -> str:
    """Rounded down to one unit, like kubectl's AGE column."""
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length or seconds == length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"
