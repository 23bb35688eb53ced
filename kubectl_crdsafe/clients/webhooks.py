"""Whether anything stands behind a webhook's `clientConfig`, and if not, why it cannot answer.

A Service is judged by its ports and endpoints. A URL is dialled from here, not from the API server.
"""

import socket
from urllib.parse import urlsplit

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.kube.objects import ENDPOINT_SLICES, SERVICES, Json, dig

_DIAL_TIMEOUT = 3.0


class MissingService(str):
    """The reason, where it is that the webhook's Service or port is missing: a chart may yet create it."""


def why_absent(cluster: Cluster, client_config: Json) -> str | None:
    """Why the webhook cannot answer, or None where it may. Only a real call shows that it does."""
    if service := client_config.get("service"):
        return _why_service_is_down(cluster, service)
    try:
        address = urlsplit(client_config.get("url", ""))
        if not address.hostname:
            return "it has no address"
        socket.create_connection((address.hostname, address.port or 443), _DIAL_TIMEOUT).close()
    except (OSError, ValueError):
        return f"{client_config['url']} cannot be reached from here"
    return None


def is_dismantled(cluster: Cluster, client_config: Json) -> bool:
    """Whether its Service or port is gone, so that no pod that starts can bring it back."""
    service = client_config.get("service")
    return bool(service and isinstance(_why_service_is_down(cluster, service), MissingService))


def _why_service_is_down(cluster: Cluster, reference: Json) -> str | None:
    namespace, name = reference.get("namespace", ""), reference.get("name", "")
    port = reference.get("port") or 443
    service = cluster.get(SERVICES, name, namespace) if name else None
    if service is None:
        return MissingService(f"Service {namespace}/{name} does not exist")
    if dig(service, "spec", "type") == "ExternalName":
        return None
    if all(offered.get("port") != port for offered in dig(service, "spec", "ports") or []):
        return MissingService(f"Service {namespace}/{name} has no port {port}")
    for endpoints in cluster.list(ENDPOINT_SLICES, namespace, labels=f"kubernetes.io/service-name={name}"):
        if any(dig(e, "conditions", "ready") is not False for e in endpoints.get("endpoints") or []):
            return None
    return f"Service {namespace}/{name} has no ready endpoint"
