"""Kubernetes' CEL libraries for URLs, IP addresses and CIDRs."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from urllib.parse import quote, unquote_plus, unquote_to_bytes

from kubectl_crdsafe.schema import go_values
from kubectl_crdsafe.schema.cel.functions import cel_function, required


@cel_function("isURL(string)")
def _is_url(text: str) -> bool:
    return go_values.parse_request_uri(text) is not None


@cel_function("url(string)")
def _url(text: str) -> str:
    required(go_values.parse_request_uri(text))
    if go_values.BAD_ESCAPE.search(text.partition("#")[2]):
        raise ValueError("malformed fragment")
    scheme = _parts(text).scheme
    return scheme + text[len(scheme) :]


def _parts(url: str) -> go_values.Url:
    """Go checks a URL as a request would carry it, then parses it again with its fragment."""
    url = url.partition("#")[0]
    if url.startswith("//") and not url.startswith("///"):
        return _parts(f"x:{url}")._replace(scheme="")
    return required(go_values.parse_request_uri(url))


@cel_function("<string>.getScheme()")
def _scheme(url: str) -> str:
    return _parts(url).scheme


@cel_function("<string>.getHost()")
def _host(url: str) -> str:
    return unquote_to_bytes(_parts(url).host).decode(errors="replace")


@cel_function("<string>.getHostname()")
def _hostname(url: str) -> str:
    name = re.sub(r":[0-9]*$", "", _host(url))
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name


@cel_function("<string>.getPort()")
def _port(url: str) -> str:
    found = re.search(r":([0-9]*)$", _host(url))
    return found[1] if found else ""


@cel_function("<string>.getEscapedPath()")
def _escaped_path(url: str) -> str:
    path = _parts(url).path
    if re.fullmatch(r"[\w.~!$&'()*+,;=:@\[\]%/-]*", path, re.ASCII):
        return path
    return quote(unquote_to_bytes(path), safe="$&+,/:;=@")


@cel_function("<string>.getQuery()")
def _query(url: str) -> dict[str, list[str]]:
    query: dict[str, list[str]] = {}
    for pair in _parts(url).query.split("&"):
        if pair and ";" not in pair and not go_values.BAD_ESCAPE.search(pair):
            key, _, value = pair.partition("=")
            query.setdefault(unquote_plus(key), []).append(unquote_plus(value))
    return query


def _address(text: str) -> go_values.Address | None:
    address = go_values.parse_ip(text)
    return None if getattr(address, "ipv4_mapped", None) else address


def _network(text: str) -> IPv4Network | IPv6Network | None:
    host, _, bits = text.partition("/")
    address = _address(host)
    if address is None or not re.fullmatch("0|[1-9][0-9]{0,2}", bits) or int(bits) > address.max_prefixlen:
        return None
    return ip_network(text, strict=False)


@cel_function("isIP(string)")
def _is_ip(text: str) -> bool:
    return _address(text) is not None


@cel_function("ip(string)")
def _ip(text: str) -> str:
    return str(required(_address(text)))


@cel_function("ip.isCanonical(string)")
def _is_canonical(text: str) -> bool:
    return _ip(text) == text


@cel_function("<string>.family()")
def _family(ip: str) -> int:
    return required(_address(ip)).version


@cel_function("<string>.isUnspecified()")
def _is_unspecified(ip: str) -> bool:
    return required(_address(ip)).is_unspecified


@cel_function("<string>.isLoopback()")
def _is_loopback(ip: str) -> bool:
    return required(_address(ip)).is_loopback


@cel_function("<string>.isLinkLocalUnicast()")
def _is_link_local_unicast(ip: str) -> bool:
    return required(_address(ip)).is_link_local


@cel_function("<string>.isLinkLocalMulticast()")
def _is_link_local_multicast(ip: str) -> bool:
    packed = required(_address(ip)).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0xF == 2


@cel_function("<string>.isGlobalUnicast()")
def _is_global_unicast(ip: str) -> bool:
    address = required(_address(ip))
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and ip != "255.255.255.255"


@cel_function("isCIDR(string)")
def _is_cidr(text: str) -> bool:
    return _network(text) is not None


@cel_function("cidr(string)")
def _cidr(text: str) -> str:
    return f"{_cidr_ip(text)}/{_prefix_length(text)}"


@cel_function("<string>.ip()")
def _cidr_ip(cidr: str) -> str:
    return _ip(cidr.partition("/")[0])


@cel_function("<string>.prefixLength()")
def _prefix_length(cidr: str) -> int:
    return required(_network(cidr)).prefixlen


@cel_function("<string>.masked()")
def _masked(cidr: str) -> str:
    return str(required(_network(cidr)))


@cel_function("<string>.containsIP(string)")
def _contains_ip(cidr: str, ip: str) -> bool:
    return required(_address(ip)) in required(_network(cidr))


@cel_function("<string>.containsCIDR(string)")
def _contains_cidr(cidr: str, other: str) -> bool:
    outer, inner = required(_network(cidr)), required(_network(other))
    return inner.network_address in outer and outer.prefixlen <= inner.prefixlen
