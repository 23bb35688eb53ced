"""The string formats that the API server checks. It ignores any other."""

import re
from collections.abc import Callable

from kubectl_crdsafe.schema.engine import gonet, gotime, names
from kubectl_crdsafe.schema.engine.patterns import matches

Check = Callable[[str], bool]

_OCTET = r"[ \t\n\f\r]*(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)[ \t\n\f\r]*"
_CARD = (
    r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}"
    r"|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11}"
)
_BASE64 = "[A-Za-z0-9+/]"
_HOST = r"0-9\p{S}\p{L}"


def format_check(name: str) -> Check | None:
    return FORMATS.get(name.replace("-", ""))


def _shaped(pattern: str) -> Check:
    return lambda text: bool(re.fullmatch(pattern, text, re.ASCII))


def _uuid(version: str, variant: str) -> Check:
    return _shaped(
        "(?i)" + f"x{{8}}-?x{{4}}-?{version}x{{3}}-?{variant}x{{3}}-?x{{12}}".replace("x", "[0-9a-f]")
    )


def _is_hostname(text: str) -> bool:
    raw = text.encode()
    if len(raw) > 255 or any(len(label) > 63 for label in raw.split(b".")):
        return False
    # A name without dots may have a dash only as its second character.
    return matches(rf"^([{_HOST}]-?[{_HOST}]*|([{_HOST}]([-{_HOST}]*[{_HOST}])?\.)+\p{{L}}\p{{L}}+)$", text)


def _is_date_time(text: str) -> bool:
    date, time, *_ = *text.lower().split("t"), ""
    shape = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)"
    return gotime.parse_date(date) is not None and _shaped(shape)(time)


def _is_isbn10(text: str) -> bool:
    digits = re.sub(r"[ \t\n\f\r-]", "", text)
    if not _shaped(r"\d{9}[\dX]")(digits):
        return False
    return (
        sum(place * (10 if digit == "X" else int(digit)) for place, digit in enumerate(digits, 1)) % 11 == 0
    )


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
    "cidr": gonet.is_sloppy_cidr,
    "creditcard": _is_credit_card,
    "date": lambda text: gotime.parse_date(text) is not None,
    "datetime": _is_date_time,
    "duration": lambda text: gotime.parse_duration(text) is not None,
    "email": gonet.is_email,
    "hexcolor": _shaped("#?([0-9A-Fa-f]{3}){1,2}"),
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and gonet.parse_sloppy_ip(text) is not None,
    "ipv6": lambda text: ":" in text and gonet.parse_ip(text) is not None,
    "isbn": lambda text: _is_isbn10(text) or _is_isbn13(text),
    "isbn10": _is_isbn10,
    "isbn13": _is_isbn13,
    "k8slongname": names.is_dns1123_subdomain,
    "k8sshortname": names.is_dns1123_label,
    "mac": gonet.is_mac,
    "password": lambda text: True,
    "rgbcolor": _shaped(rf"rgb\({_OCTET},{_OCTET},{_OCTET}\)"),
    "ssn": _shaped(r"\d{3}[- ]\d\d[- ]\d{4}"),
    "uri": lambda text: gonet.parse_request_uri(text) is not None,
    "uuid": _uuid("x", "x"),
    "uuid3": _uuid("3", "x"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}
