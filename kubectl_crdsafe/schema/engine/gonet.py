"""Addresses and URLs as Go's standard library reads them. None means malformed."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address

_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_USER = re.compile(r"[A-Za-z0-9._:~!$&'()*+,;=%@-]*")
# In a host, only bytes outside ASCII and the percent sign itself may be escaped.
_HOST = re.compile(r"""([A-Za-z0-9._~!$&'()*+,;=:\[\]<>"-]|[^\x00-\x7f]|%25|%[89A-Fa-f][0-9A-Fa-f])*""")

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\x80-\U0010ffff-]"
_DOT_ATOM = rf"{_ATOM}+(?:\.{_ATOM}+)*"
_QUOTED = r'"(?:[^"\\\x00-\x08\x0a-\x1f\x7f]|\\[^\x00-\x08\x0a-\x1f\x7f])'
_ADDRESS = rf'[ \t]*(?:{_DOT_ATOM}|{_QUOTED}+")@[ \t]*(?:{_DOT_ATOM}|\[[0-9A-Fa-f:.]+\])'
_COMMENTS = r"(?:[ \t]|\((?:[^()\\]|\\.|\([^()]*\))*\))*"
_PHRASE = rf'(?:[ \t]*+(?:(?:{_ATOM}|\.)++|{_QUOTED}*"))++{_COMMENTS}'
_MAILBOX = rf"(?:{_ADDRESS}|(?:{_PHRASE}|[ \t]*)<{_ADDRESS}>){_COMMENTS}"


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
        if not _USER.fullmatch(user) or _BAD_ESCAPE.search(user) or not _is_host(host):
            return None
    return None if _BAD_ESCAPE.search(path) else Url(scheme, host, path, query)


def _is_host(host: str) -> bool:
    shape = r"\[.*\](:[0-9]*)?" if host.startswith("[") else r"[^:]*|.*:[0-9]*"
    return bool(re.fullmatch(shape, host) and _HOST.fullmatch(host))
