"""Addresses, URLs, durations and timestamps as Go and Kubernetes read them.

Python's own parsers accept other texts than the server does. Times are in nanoseconds. None means malformed.
"""

import calendar
import re
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address
BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_USER = re.compile(r"[A-Za-z0-9._:~!$&'()*+,;=%@-]*")
# In a host, only bytes outside ASCII and the percent sign itself may be escaped.
_HOST = re.compile(r"""([A-Za-z0-9._~!$&'()*+,;=:\[\]<>"-]|[^\x00-\x7f]|%25|%[89A-Fa-f][0-9A-Fa-f])*""")
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\x80-\U0010ffff-]"
_QUOTED = r'"(?:[^"\\\x00-\x08\x0a-\x1f\x7f]|\\[^\x00-\x08\x0a-\x1f\x7f])'
_COMMENTS = r"(?:[ \t]|\((?:[^()\\]|\\.|\([^()]*\))*\))*"
_DOT_ATOM = rf"{_ATOM}+(?:\.{_ATOM}+)*"
_ADDRESS = rf'[ \t]*(?:{_DOT_ATOM}|{_QUOTED}+")@[ \t]*(?:{_DOT_ATOM}|\[[0-9A-Fa-f:.]+\])'
_PHRASE = rf'(?:[ \t]*+(?:(?:{_ATOM}|\.)++|{_QUOTED}*"))++{_COMMENTS}'
_MAILBOX = rf"(?:{_ADDRESS}|(?:{_PHRASE}|[ \t]*)<{_ADDRESS}>){_COMMENTS}"

SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND}
_UNITS["h"] = 3600 * SECOND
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
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"
# Python refuses to read a number of thousands of digits.
_TOO_MANY_DIGITS = re.compile(r"[0-9]{1000}")
_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)", re.ASCII)
_TIME = re.compile(r"(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([+-])(\d\d):(\d\d))", re.ASCII)


class Url(NamedTuple):
    scheme: str = ""
    # With its port, if it has one.
    host: str = ""
    path: str = ""
    query: str = ""


def parse_ip(text: str) -> Address | None:
    try:
        return None if "%" in text else ip_address(text)
    except ValueError:
        return None


def parse_sloppy_ip(text: str) -> Address | None:
    """As Go before 1.17, which Kubernetes keeps for its formats: leading zeros are allowed."""
    return parse_ip(re.sub(r"(?<![0-9A-Fa-f])0+(?=[0-9A-Fa-f])", "", text))


def is_sloppy_cidr(text: str) -> bool:
    host, _, bits = text.partition("/")
    address, length = parse_sloppy_ip(host), re.fullmatch(r"0*([0-9]{1,3})", bits)
    return address is not None and length is not None and int(length[1]) <= address.max_prefixlen


def is_mac(text: str) -> bool:
    for separator, width in ((":", 2), ("-", 2), (".", 4)):
        groups = text.split(separator)
        if all(re.fullmatch(rf"[0-9A-Fa-f]{{{width}}}", group) for group in groups):
            return len(groups) * width // 2 in (6, 8, 20)
    return False


def is_email(text: str) -> bool:
    """One RFC 5322 mailbox, with or without a display name, or a group of exactly one."""
    return bool(re.fullmatch(rf"{_MAILBOX}|{_PHRASE}:{_MAILBOX};{_COMMENTS}", text))


def parse_request_uri(text: str) -> Url | None:
    """An absolute URL or an absolute path."""
    if text == "*":
        return Url(path=text)
    if re.search(r"[\x00-\x1f\x7f]", text):
        return None
    found = _SCHEME.match(text)
    scheme = found[1].lower() if found else ""
    path, _, query = text[found.end() if found else 0 :].partition("?")
    if not path.startswith("/"):
        return Url(scheme, query=query) if scheme else None
    host = ""
    if scheme and path.startswith("//"):
        authority, slash, path = path[2:].partition("/")
        path = slash + path
        user, _, host = authority.rpartition("@")
        if not _USER.fullmatch(user) or BAD_ESCAPE.search(user) or not _is_host(host):
            return None
    return None if BAD_ESCAPE.search(path) else Url(scheme, host, path, query)


def _is_host(host: str) -> bool:
    shape = r"\[.*\](:[0-9]*)?" if host.startswith("[") else r"[^:]*|.*:[0-9]*"
    return bool(re.fullmatch(shape, host) and _HOST.fullmatch(host))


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
        for abbreviations, word, size in _SPELLED_UNITS:
            if unit.lower() in abbreviations or unit.lower().startswith(word):
                terms.append(int(number) * size)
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
