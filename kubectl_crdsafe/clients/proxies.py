"""The way to a cluster: direct, or through the proxy that its kubeconfig or the environment names."""

import importlib
import ipaddress
import threading
from urllib.parse import unquote
from urllib.request import getproxies

import urllib3

from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.model.errors import InputError

# The Kubernetes client's imports are circular, so they are not safe in threads.
_ONE_AT_A_TIME = threading.Lock()


def pool_manager(target: Target) -> urllib3.PoolManager:
    proxy = str(target.cluster.get("proxy-url") or _from_environment(target.server) or "")
    if not proxy:
        return urllib3.PoolManager()
    # The client knows NO_PROXY and SOCKS. Importing it takes a sixth of a typical run, so only a proxy does.
    import_client()
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    configuration = Configuration(host=target.server, proxy=url.url)
    if "proxy-url" in target.cluster:
        configuration.no_proxy = ""
    if url.auth and url.scheme in ("http", "https"):
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth))
    try:
        pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    except ImportError as error:
        raise InputError(
            f"cannot use the SOCKS proxy of context {target.name}: PySocks is not installed",
            "Use an HTTP proxy, or install crdsafe with pip and add: pip install PySocks",
        ) from error
    return pool


def import_client() -> None:
    with _ONE_AT_A_TIME:
        importlib.import_module("kubernetes.client.rest")


def is_loopback(server: str) -> bool:
    host = (urllib3.util.parse_url(server).host or "").strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _from_environment(server: str) -> str | None:
    """As in kubectl, loopback is never proxied."""
    proxies = {} if is_loopback(server) else getproxies()
    return proxies.get(server.partition(":")[0]) or proxies.get("all")
