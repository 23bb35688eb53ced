"""What the cluster serves, from aggregated discovery: two requests, however many groups there are."""

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, Resource, dig, group_version_of

_AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


@frozen
class Discovery:
    # Every served version of every kind, each group's preferred version first.
    resources: tuple[Resource, ...]
    # The `group/version`s whose server does not answer.
    stale: tuple[str, ...]

    @property
    def preferred(self) -> list[Resource]:
        """Each kind once."""
        first: dict[str, Resource] = {}
        for resource in self.resources:
            first.setdefault(resource.qualified_name, resource)
        return list(first.values())

    def resource_of(self, manifest: Json) -> Resource | None:
        wanted = (*group_version_of(manifest), manifest.get("kind"))
        return next((r for r in self.resources if (r.group, r.version, r.kind) == wanted), None)


def discover(cluster: Cluster) -> Discovery:
    resources: list[Resource] = []
    stale = []
    for root in "/api", "/apis":
        answer = cluster.request("GET", root, doing="discover the cluster's APIs", accept=_AGGREGATED)
        if answer.get("kind") != "APIGroupDiscoveryList":
            raise ClusterError("the cluster has no aggregated discovery", "Use Kubernetes 1.27 or later.")
        for group in answer.get("items") or []:
            name = dig(group, "metadata", "name") or ""
            for version in group.get("versions") or []:
                if version.get("freshness") == "Stale":
                    stale.append(f"{name}/{version['version']}")
                listed = version.get("resources") or []
                resources += (_resource(name, version["version"], entry) for entry in listed)
    return Discovery(tuple(resources), tuple(stale))


def _resource(group: str, version: str, entry: Json) -> Resource:
    return Resource(
        group,
        version,
        entry["resource"],
        dig(entry, "responseKind", "kind") or "",
        entry.get("scope") == "Namespaced",
        entry.get("singularResource") or "",
        tuple(entry.get("shortNames") or ()),
        tuple(entry.get("verbs") or ()),
    )
