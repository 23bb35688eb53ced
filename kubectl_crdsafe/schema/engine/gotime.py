"""Durations and timestamps as Go and Kubernetes read them, in nanoseconds. None means malformed."""

import calendar
import re
from fractions import Fraction

SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND}
_UNITS["h"] = 3600 * SECOND
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"
# For each unit: its abbreviations, and the word that any longer spelling starts with.
_SPELLED_UNITS = (
    (("ns",), "nano", 1),
    (("us", "µs"), "micro", 10**3),
    (("ms",), "milli", 10**6),
    (("s",), "sec", SECOND),
    (("m",), "min", 60 * SECOND),
    (("h", "hr"), "hour", 3600 * SECOND),
    (("d",), "day", 86400 * SECOND),
    (("w", "wk"), "week", 7 * 86400 * SECOND),
)
# Python refuses to read a number of thousands of digits.
_TOO_MANY_DIGITS = re.compile(r"[0-9]{1000}")
_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)", re.ASCII)
_TIME = re.compile(r"(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([+-])(\d\d):(\d\d))", re.ASCII)


def parse_go_duration(text: str) -> int | None:
    if _TOO_MANY_DIGITS.search(text) or not re.fullmatch(rf"[-+]?(0|({_TERM})+)", text):
        return None
    total = sum(int(Fraction(number) * _UNITS[unit]) for number, unit in re.findall(_TERM, text))
    total = -total if text.startswith("-") else total
    return total if -(2**63) <= total < 2**63 else None


def parse_duration(text: str) -> int | None:
    """The `duration` format: Go's syntax, or else every `3 days` that can be found in the text."""
    if (exact := parse_go_duration(text)) is not None:
        return exact
    terms = []
    for number, unit in re.findall(r"([0-9]+)[ \t\n\f\r]*([A-Za-zµ]+)", text):
        if _TOO_MANY_DIGITS.search(number) or int(number) >= 2**63:
            return None
        terms += [
            int(number) * size
            for abbreviations, word, size in _SPELLED_UNITS
            if unit.lower() in abbreviations or unit.lower().startswith(word)
        ]
    return sum(terms) if terms else None


def parse_date(text: str) -> int | None:
    if not (found := _DATE.fullmatch(text)):
        return None
    year, month, day = map(int, found.groups())
    # Go has a year 0, which Python lacks; the calendar repeats after 400 years, or 146,097 days.
    year, shift = (year, 0) if year else (400, 146097 * 86400)
    if not (1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]):
        return None
    return (calendar.timegm((year, month, day, 0, 0, 0)) - shift) * SECOND


def parse_timestamp(text: str) -> int | None:
    """RFC 3339."""
    date, _, time = text.partition("T")
    midnight, found = parse_date(date), _TIME.fullmatch(time)
    if midnight is None or not found:
        return None
    hour, minute, second, zone_hour, zone_minute = (int(found[group] or 0) for group in (1, 2, 3, 6, 7))
    if hour > 23 or minute > 59 or second > 59 or zone_hour > 24 or zone_minute > 60:
        return None
    offset = (zone_hour * 60 + zone_minute) * (-60 if found[5] == "-" else 60)
    seconds = hour * 3600 + minute * 60 + second - offset
    return midnight + seconds * SECOND + int((found[4] or "")[:9].ljust(9, "0"))
