"""The proxy for a cluster, by Go's rules, so that crdsafe takes the same way as kubectl and Helm.

The Kubernetes client's own choice differs: it takes ALL_PROXY, prefers lower case, proxies loopback, and
reads `.x` and `*.x` in NO_PROXY otherwise.
"""

import ipaddress
import os
import re
from urllib.parse import urlsplit

from kubectl_crdsafe.clients.kubeconfig import Target


def proxy_for(target: Target) -> str:
    """Its URL, or nothing for a direct connection."""
    proxy = str(target.cluster.get("proxy-url") or _from_environment(target.server))
    # Go leaves the name lookup to a SOCKS proxy.
    return re.sub("^socks5:", "socks5h:", proxy) if "://" in proxy else proxy and f"http://{proxy}"


def is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _from_environment(server: str) -> str:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = (entry.strip() for entry in _variable("no_proxy").lower().split(","))
    if is_loopback(server) or any(_exempts(entry, host, port) for entry in exempt if entry):
        return ""
    return _variable(f"{url.scheme}_proxy")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: int) -> bool:
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1].strip("[]")
    elif entry == "*":
        return True
    if _is_within(host, "0.0.0.0/0") or ":" in host:
        return _is_within(host, entry)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _is_within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
