"""Looks for pruned values in the objects of installed releases, where a stale CRD could have pruned any."""

from collections.abc import Iterable, Mapping

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.crds.decide.pruned_values import as_stored_by, pruned_paths
from kubectl_crdsafe.crds.model.installed import InstalledRelease, PutValuesBack
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, owning_release


def pruned_values(
    cluster: Cluster, releases: Iterable[InstalledRelease], lives: Iterable[Crd], mended: Mapping[str, Crd]
) -> tuple[list[PutValuesBack], list[Unchecked]]:
    """`mended` has the copies that are to replace stale CRDs. What those lack too is the chart's fault."""
    changing = {
        (c.group, c.kind): c for c in lives if c.name in mended or c.metadata.get("generation", 1) > 1
    }
    gaps: list[Unchecked] = []

    def look(pair: tuple[Release, Json]) -> PutValuesBack | None:
        release, manifest = pair
        group, version = group_version_of(manifest)
        crd = changing[group, manifest["kind"]]
        final = mended.get(crd.name, crd)
        if version not in crd.served_versions or version not in final.served_versions:
            return None
        name = ObjectName.of(manifest, release.name.namespace)
        try:
            live = cluster.get(_fullest(crd, version), name.name, name.namespace) if name.name else None
        except ApiError as error:
            gaps.append(Unchecked(crd.name, "forbidden" if error.status == 403 else error.problem))
            return None
        if (
            not live
            or live["metadata"].get("deletionTimestamp")
            or owning_release(live) not in (None, release.name)
        ):
            return None
        wanted, resource = as_stored_by(final, manifest), _fullest(final, version)
        paths = pruned_paths(wanted, live, crd)
        return (
            PutValuesBack(release, resource, ObjectName.of(live), live["metadata"]["uid"], paths, wanted)
            if paths
            else None
        )

    manifests = ((each.record, document.manifest) for each in releases for document in each.documents)
    due = [pair for pair in manifests if (group_version_of(pair[1])[0], str(pair[1].get("kind"))) in changing]
    return list(filter(None, concurrently(look, due))), gaps


def _fullest(crd: Crd, version: str) -> Resource:
    """Without a webhook, a write through another version than the storage one erases what that lacks."""
    return crd.resource(version if crd.conversion_webhook is not None else crd.readable_version or version)
