r"""Patterns, string formats and numeric ranges, as the API server checks them.

Patterns run on RE2, since Python's `re` differs from Go on `$`, `\d`, `\pL` and much else. The server ignores
any string format that is not listed here, and checks the ranges of numeric types and formats from 1.36 on.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.schema import embedded, go_values

Check = Callable[[str], bool]
_OCTET = r"[ \t\n\f\r]*(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)[ \t\n\f\r]*"
_CARD = (
    r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}"
    r"|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11}"
)
_BASE64 = "[A-Za-z0-9+/]"
_HOST = r"0-9\p{S}\p{L}"
INT64 = -(2**63), 2**63 - 1
# The largest double that Go still rounds to a finite 32-bit float.
_FLOAT = float(2**128 - 2**103)
_BY_FORMAT: dict[tuple[object, object], tuple[float, float]] = {
    ("integer", "int32"): (-(2**31), 2**31 - 1),
    ("number", "float"): (-_FLOAT, _FLOAT),
}


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """The RE2 program for `pattern`. Raises ValueError if there is none."""
    import re2

    options = re2.Options()
    options.log_errors = False
    # Go accepts far larger programs than RE2 does by default.
    options.max_mem = 128 << 20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None


def matches(pattern: str, text: str) -> bool:
    # Objects of a kind repeat the same few short values, and a search costs ten times a look-up.
    return _matches_short(pattern, text) if len(text) <= 128 else _search(pattern, text)


def _search(pattern: str, text: str) -> bool:
    return compile_pattern(pattern).search(text) is not None


_matches_short = lru_cache(maxsize=4096)(_search)


def format_check(name: str) -> Check | None:
    return FORMATS.get(name.replace("-", ""))


def _shaped(pattern: str) -> Check:
    return lambda text: bool(re.fullmatch(pattern, text, re.ASCII))


def _uuid(version: str, variant: str) -> Check:
    shape = f"x{{8}}-?x{{4}}-?{version}x{{3}}-?{variant}x{{3}}-?x{{12}}"
    return _shaped("(?i)" + shape.replace("x", "[0-9a-f]"))


def _is_hostname(text: str) -> bool:
    raw = text.encode()
    if len(raw) > 255 or any(len(label) > 63 for label in raw.split(b".")):
        return False
    # A name without dots may have a dash only as its second character.
    return matches(rf"^([{_HOST}]-?[{_HOST}]*|([{_HOST}]([-{_HOST}]*[{_HOST}])?\.)+\p{{L}}\p{{L}}+)$", text)


def _is_date_time(text: str) -> bool:
    date, time, *_ = *text.lower().split("t"), ""
    shape = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)"
    return go_values.parse_date(date) is not None and _shaped(shape)(time)


def _is_isbn10(text: str) -> bool:
    digits = re.sub(r"[ \t\n\f\r-]", "", text)
    if not _shaped(r"\d{9}[\dX]")(digits):
        return False
    total = sum(place * (10 if digit == "X" else int(digit)) for place, digit in enumerate(digits, 1))
    return total % 11 == 0


def _is_isbn13(text: str) -> bool:
    digits = re.sub(r"[ \t\n\f\r-]", "", text)
    return _shaped(r"\d{13}")(digits) and sum(map(int, digits[::2] + digits[1::2] * 3)) % 10 == 0


def _is_credit_card(text: str) -> bool:
    digits = re.sub(r"[^0-9]", "", text)
    doubled = "".join(str(int(digit) * 2) for digit in digits[-2::-2])
    return _shaped(_CARD)(digits) and sum(map(int, digits[::-2] + doubled)) % 10 == 0


FORMATS: dict[str, Check] = {
    "bsonobjectid": _shaped("[0-9A-Fa-f]{24}"),
    "byte": _shaped(f"({_BASE64}{{4}})*{_BASE64}{{2}}(==|{_BASE64}=|{_BASE64}{{2}})"),
    "cidr": go_values.is_sloppy_cidr,
    "creditcard": _is_credit_card,
    "date": lambda text: go_values.parse_date(text) is not None,
    "datetime": _is_date_time,
    "duration": lambda text: go_values.parse_duration(text) is not None,
    "email": go_values.is_email,
    "hexcolor": _shaped("#?([0-9A-Fa-f]{3}){1,2}"),
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and go_values.parse_sloppy_ip(text) is not None,
    "ipv6": lambda text: ":" in text and go_values.parse_ip(text) is not None,
    "isbn": lambda text: _is_isbn10(text) or _is_isbn13(text),
    "isbn10": _is_isbn10,
    "isbn13": _is_isbn13,
    "k8slongname": embedded.is_dns1123_subdomain,
    "k8sshortname": embedded.is_dns1123_label,
    "mac": go_values.is_mac,
    "password": lambda text: True,
    "rgbcolor": _shaped(rf"rgb\({_OCTET},{_OCTET},{_OCTET}\)"),
    "ssn": _shaped(r"\d{3}[- ]\d\d[- ]\d{4}"),
    "uri": lambda text: go_values.parse_request_uri(text) is not None,
    "uuid": _uuid("x", "x"),
    "uuid3": _uuid("3", "x"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}


def value_range(schema: Json) -> tuple[float, float] | None:
    if schema.get("x-kubernetes-int-or-string"):
        return INT64
    by_type = INT64 if schema.get("type") == "integer" else None
    return _BY_FORMAT.get((schema.get("type"), schema.get("format")), by_type)


def unfit_bound(schema: Json) -> str | None:
    """The keyword whose own number the node's type cannot hold. The server then refuses every value."""
    if schema.get("x-kubernetes-int-or-string") or not (limits := value_range(schema)):
        return None
    for keyword in "minimum", "maximum", "multipleOf":
        if schema.get(keyword) is not None:
            bound = float(schema[keyword])
            # The server checks a double's shortest digits, which for -2**63 lie just outside the range.
            is_whole = bound.is_integer() and bound != INT64[0]
            if not limits[0] <= bound <= limits[1] or (schema["type"] == "integer" and not is_whole):
                return keyword
    return None
