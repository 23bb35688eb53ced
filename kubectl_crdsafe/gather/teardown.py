"""What an uninstall would take with it: the release's CRDs, its custom resources, and everyone else's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.gather.render import documents_of, hooks_of
from kubectl_crdsafe.model.crd import Crd, is_crd
from kubectl_crdsafe.model.errors import ClusterError
from kubectl_crdsafe.model.finalizers import is_built_in
from kubectl_crdsafe.model.helm_command import Inventory, LiveObject, Population
from kubectl_crdsafe.model.markers import RESOURCE_POLICY, is_kept
from kubectl_crdsafe.model.objects import Document, Json, ObjectName, group_version_of
from kubectl_crdsafe.model.release import Release, owning_release


def inventory(cluster: Cluster, release: Release, *, cascades: bool, gone: Collection[str] = ()) -> Inventory:
    """`gone` is the uids of the objects that go first, with an earlier release."""
    documents = documents_of(release.manifest, f"release {release.name}")
    names = [ObjectName.of(document.manifest).name for document in documents if is_crd(document.manifest)]
    crds = [crd for crd in concurrently(cluster.crd, names) if crd and not crd.terminating]
    own = _live(cluster, release, _disposable(documents))
    hooks = _live(cluster, release, _disposable(hooks_of(release))) if crds else []
    listed = dict(
        zip((crd.name for crd in crds), concurrently(lambda crd: _listed(cluster, crd), crds), strict=True)
    )
    children = defaultdict(list)
    for found in listed.values():
        for child, owners in found if isinstance(found, list) else ():
            for owner in owners:
                children[owner].append((child, owners))
    going = {*gone, *(found.uid for found in own)}
    queue, dependents = sorted(going), []
    while queue and cascades:
        for child, owners in children[queue.pop()]:
            # The garbage collector takes an object only when all its owners are gone.
            if child.uid not in going and going.issuperset(owners):
                going.add(child.uid)
                queue.append(child.uid)
                dependents.append(child)
    hook_uids = {found.uid for found in hooks}
    populations = []
    for crd in crds:
        found = listed[crd.name]
        staying = [child for child, _ in found if child.uid not in going] if isinstance(found, list) else []
        outside = tuple(child for child in staying if child.uid not in hook_uids)
        from_hooks = tuple(child for child in staying if child.uid in hook_uids)
        populations.append(Population(crd, outside, from_hooks, found if isinstance(found, str) else ""))
    return Inventory(release, tuple(own), tuple(dependents), tuple(populations))


def _disposable(documents: Iterable[Document]) -> list[Json]:
    """Uninstall leaves whatever has a resource policy, of any value, and all of a `List` that has one."""
    return [
        d.manifest for d in documents if RESOURCE_POLICY not in d.helm_annotations and not is_kept(d.manifest)
    ]


def may_have_objects(cluster: Cluster, crd: Crd) -> bool:
    try:
        return next(_objects(cluster, crd), None) is not None
    except ClusterError:
        return True


def _objects(cluster: Cluster, crd: Crd) -> Iterator[tuple[LiveObject, list[str]]]:
    if crd.readable_version is None:
        raise ClusterError(f"{crd.name} serves no version, so its objects cannot be read")
    resource = crd.resource(crd.readable_version)
    for item in cluster.list(resource, metadata_only=True):
        owners = [owner["uid"] for owner in item["metadata"].get("ownerReferences") or ()]
        yield LiveObject(resource, ObjectName.of(item), item["metadata"]["uid"]), owners


def _listed(cluster: Cluster, crd: Crd) -> list[tuple[LiveObject, list[str]]] | str:
    try:
        return list(_objects(cluster, crd))
    except ClusterError as error:
        return error.problem


def _live(cluster: Cluster, release: Release, manifests: list[Json]) -> list[LiveObject]:
    """The custom resources among `manifests` that exist, and that no other release has taken over."""
    custom = [manifest for manifest in manifests if not is_built_in(group_version_of(manifest)[0])]
    if not custom:
        return []
    discovery = discover(cluster)

    def find(manifest: Json) -> LiveObject | None:
        resource, name = discovery.resource_of(manifest), ObjectName.of(manifest, release.name.namespace)
        live = cluster.get(resource, name.name, name.namespace) if resource and name.name else None
        if not (resource and live) or owning_release(live) not in (None, release.name):
            return None
        return LiveObject(resource, ObjectName.of(live), live["metadata"]["uid"])

    return [found for found in concurrently(find, custom) if found]
