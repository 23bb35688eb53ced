"""Who writes a kind's objects at which version, as their `managedFields` tell."""

from collections import defaultdict
from collections.abc import Collection

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.crds.evidence import Tally
from kubectl_crdsafe.kube.crd import Crd, version_priority
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import ObjectName, group_version_of
from kubectl_crdsafe.kube.release import owning_release


def writers_at(cluster: Cluster, crd: Crd, versions: Collection[str]) -> dict[tuple[str, str], Tally]:
    """By version and field manager, the objects whose last write by that manager was at the version.

    A status is the operator's, which the upgrade replaces. What Helm writes is known from its records.
    """
    found: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
    if not (versions and crd.readable_version):
        return found
    for item in cluster.list(crd.resource(crd.readable_version), metadata_only=True):
        writes = [
            (entry.get("time") or "", version, entry.get("manager") or "")
            for entry in item["metadata"].get("managedFields") or ()
            if not entry.get("subresource") and (version := group_version_of(entry)[1])
        ]
        # Times are whole seconds. Within one, a writer is taken to have moved forward.
        writes.sort(key=lambda write: version_priority(write[1]), reverse=True)
        writes.sort(key=lambda write: write[0])
        for manager, version in {manager: version for _, version, manager in writes}.items():
            is_helm = manager.startswith("helm") and owning_release(item)
            if version in versions and not (is_helm or manager.startswith(OWN_MANAGER)):
                found[version, manager].add(ObjectName.of(item))
    return found
