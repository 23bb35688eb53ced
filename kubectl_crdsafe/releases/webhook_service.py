"""Points a static CRD's conversion webhook at the Service that its release renders.

A file in `crds/` is no template, so it names the Service as one particular install has it, such as
kube-system/karpenter. Under another namespace or release name nothing answers there. A CRD that Helm writes
itself is left alone, since Helm would point it back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.errors import tolerating
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import SERVICES, Document, Json, ObjectName, dig
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.source import ReleaseTarget, Source


def with_own_webhooks(invocation: Invocation, source: Source, release: ReleaseTarget | None) -> Source:
    if not (release and release.coming):
        return source
    cluster, record = invocation.cluster, release.coming
    by_helm = {crd.name for crd in source.written_by_helm}

    def pointed(crd: Crd) -> Crd:
        if crd.name in by_helm or invocation.policy.excludes(crd.name):
            return crd
        own = own_service(crd, record, source.objects)
        return repointed(cluster, crd, own, cluster.crd(crd.name)) if own else crd

    return replace(source, crds=tuple(map(pointed, source.crds)))


def own_service(crd: Crd, release: Release, documents: Sequence[Document]) -> ObjectName | None:
    """The release's one Service that is the CRD's by another name or namespace, and that has its port."""
    if crd.placement in (Placement.TEMPLATE, Placement.HOOK) or not (named := crd.webhook_service):
        return None
    lasting = (document for document in documents if HELM_HOOK not in document.helm_annotations)
    services = rendered_services(lasting, release.name.namespace)
    if named in rendered_services(documents, release.name.namespace):
        return None
    names = _as_installed(named.name, release)
    found = [name for name, service in services.items() if name.name in names and has_port_of(crd, service)]
    return found[0] if len(found) == 1 else None


def repointed(cluster: Cluster, crd: Crd, own: ObjectName, live: Crd | None) -> Crd:
    """A live CRD that points there already stays so, whatever has since taken the name in the file."""
    is_due = bool(live and live.webhook_service == own)
    if not is_due and (named := crd.webhook_service):
        with tolerating(403):
            is_due = cluster.get(SERVICES, named.name, named.namespace) is None
    return crd.with_webhook_service(own) if is_due else crd


def rendered_services(documents: Iterable[Document], namespace: str) -> dict[ObjectName, Json]:
    manifests = (document.manifest for document in documents)
    services = (m for m in manifests if (m.get("apiVersion"), m.get("kind")) == ("v1", SERVICES.kind))
    return {ObjectName.of(service, namespace): service for service in services}


def has_port_of(crd: Crd, service: Json) -> bool:
    ports = [dig(offered, "port") for offered in dig(service, "spec", "ports") or ()]
    return crd.webhook_port in ports or dig(service, "spec", "type") == "ExternalName"


def _as_installed(name: str, release: Release) -> set[str]:
    """What Helm's conventions make of a name that is right for a release named after its chart."""
    chart, own = release.chart_name, release.name.name
    short, full = (dig(release.record, "config", key) for key in ("nameOverride", "fullnameOverride"))
    stems = {own, f"{own}-{short or chart}", str(full or own)}
    return {name, f"{own}-{name}", *(name.replace(chart, stem, 1) for stem in stems)}
