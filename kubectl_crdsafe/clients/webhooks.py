"""Whether anything stands behind a webhook's `clientConfig`."""

import socket
from urllib.parse import urlsplit

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.kube.objects import ENDPOINT_SLICES, SERVICES, Json, dig
from kubectl_crdsafe.kube.webhooks import MissingService

_DIAL_TIMEOUT = 3.0


def why_absent(cluster: Cluster, client_config: Json) -> str | None:
    """Why the webhook cannot answer, or None where it may. Only a real call shows that it does."""
    if service := client_config.get("service"):
        return why_service_is_down(cluster, service.get("namespace", ""), service.get("name", ""))
    try:
        address = urlsplit(client_config.get("url", ""))
        if not address.hostname:
            return "it has no address"
        socket.create_connection((address.hostname, address.port or 443), _DIAL_TIMEOUT).close()
    except (OSError, ValueError):
        return f"{client_config['url']} cannot be reached from here"
    return None


def why_service_is_down(cluster: Cluster, namespace: str, name: str) -> str | None:
    service = cluster.get(SERVICES, name, namespace) if name else None
    if service is None:
        return MissingService(f"Service {namespace}/{name} does not exist")
    if dig(service, "spec", "type") == "ExternalName":
        return None
    for endpoints in cluster.list(ENDPOINT_SLICES, namespace, labels=f"kubernetes.io/service-name={name}"):
        if any(dig(e, "conditions", "ready") is not False for e in endpoints.get("endpoints") or []):
            return None
    return f"Service {namespace}/{name} has no ready endpoint"
