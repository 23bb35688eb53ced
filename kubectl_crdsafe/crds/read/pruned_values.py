"""Looks for pruned values in the objects of installed releases, where a stale CRD could have pruned any."""

from collections.abc import Iterable, Mapping
from functools import cache

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.crds.decide.pruned_values import as_stored_by, pruned_paths
from kubectl_crdsafe.crds.model.installed import InstalledRelease, PutValuesBack
from kubectl_crdsafe.crds.read.render import documents_of
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.live_object import epoch
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, Revision, owning_release


def pruned_values(
    cluster: Cluster, releases: Iterable[InstalledRelease], lives: Iterable[Crd], mended: Mapping[str, Crd]
) -> tuple[list[PutValuesBack], list[Unchecked]]:
    """`mended` has the copies that are to replace stale CRDs. What those lack too is the chart's fault."""
    changing = {
        (c.group, c.kind): c for c in lives if c.name in mended or c.metadata.get("generation", 1) > 1
    }
    gaps: list[Unchecked] = []

    @cache
    def revisions(history: tuple[Revision, ...]) -> list[tuple[Release, tuple[Document, ...]]]:
        done = [revision for revision in history if revision.status in ("deployed", "superseded")]
        records = (found for _, found in ReleaseStore(cluster).read_each(done) if isinstance(found, Release))
        in_order = sorted(records, key=lambda record: record.revision)
        return [(record, documents_of(record.manifest, f"release {record.name}")) for record in in_order]

    def look(pair: tuple[InstalledRelease, Json]) -> PutValuesBack | None:
        installed, manifest = pair
        release = installed.record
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
        paths = pruned_paths(
            wanted, live, crd, lambda: _applied(revisions(installed.history), crd, name, live)
        )
        return (
            PutValuesBack(release, resource, ObjectName.of(live), live["metadata"]["uid"], paths, wanted)
            if paths
            else None
        )

    manifests = ((each, document.manifest) for each in releases for document in each.documents)
    due = [pair for pair in manifests if (group_version_of(pair[1])[0], str(pair[1].get("kind"))) in changing]
    return list(filter(None, concurrently(look, due))), gaps


def _applied(
    revisions: Iterable[tuple[Release, tuple[Document, ...]]], crd: Crd, name: ObjectName, live: Json
) -> list[Json]:
    manifests: list[Json] = []
    for record, documents in revisions:
        found = [d.manifest for d in instances(documents, crd)]
        own = [manifest for manifest in found if ObjectName.of(manifest, record.name.namespace) == name]
        is_edit = own and record.deployed_at >= epoch(live["metadata"]["creationTimestamp"])
        manifests = [*manifests, own[-1]] if is_edit else own[-1:]
    return manifests


def _fullest(crd: Crd, version: str) -> Resource:
    """Without a webhook, a write through another version than the storage one erases what that lacks."""
    return crd.resource(version if crd.conversion_webhook is not None else crd.readable_version or version)
