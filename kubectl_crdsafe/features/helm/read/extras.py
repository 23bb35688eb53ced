"""Asks the server about what a chart's `crds/` holds besides CRDs, before an install writes any of it."""

from collections.abc import Sequence

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd, is_instance
from kubectl_crdsafe.kube.objects import (
    NAMESPACES,
    Document,
    Json,
    ObjectName,
    group_version_of,
    in_namespace,
)


def refused_extras(
    cluster: Cluster, extras: Sequence[Document], crds: Sequence[Crd], namespace: str
) -> list[tuple[Document, str]]:
    """Each that could not be created, with the reason."""
    if not extras:
        return []
    discovery = discover(cluster)
    new_namespaces = {
        ObjectName.of(d.manifest).name for d in extras if d.manifest.get("kind") == NAMESPACES.kind
    }

    def refusal(manifest: Json) -> str | None:
        version = group_version_of(manifest)[1]
        if any(is_instance(manifest, crd) and version in crd.served_versions for crd in crds):
            return None
        if not (resource := discovery.resource_of(manifest)):
            kind = manifest.get("kind")
            return f"the cluster does not serve the kind {kind}" if kind else "it is no Kubernetes manifest"
        try:
            cluster.create(resource, in_namespace(manifest, resource, namespace), dry_run=True)
        except ApiError as error:
            comes_first = (
                error.status == 404 and ObjectName.of(manifest, namespace).namespace in new_namespaces
            )
            return None if comes_first or error.reason == "AlreadyExists" else error.message
        return None

    return [(document, reason) for document in extras if (reason := refusal(document.manifest))]
