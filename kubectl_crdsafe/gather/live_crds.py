"""The live CRDs that a user names, one by one or through a release."""

import difflib
from collections.abc import Iterable

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.gather.render import crds_folder_of, documents_of, hooks_of
from kubectl_crdsafe.model.crd import Crd, is_crd
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import CRDS, Document, ObjectName
from kubectl_crdsafe.model.release import Release, owning_release


def named_crds(cluster: Cluster, names: Iterable[str]) -> list[Crd]:
    wanted = list(dict.fromkeys(names))
    found = concurrently(lambda name: cluster.crd(name) if name else None, wanted)
    if None in found:
        name = wanted[found.index(None)]
        known = [item["metadata"]["name"] for item in cluster.list(CRDS, metadata_only=True)]
        close = [n for n in known if name and n.startswith(name.lower())] or difflib.get_close_matches(
            name, known
        )
        hint = f"Did you mean {close[0]}?" if close else "List them with: kubectl get crd"
        raise InputError(f"there is no CRD named {name!r} in {cluster.target.name}", hint)
    return list(filter(None, found))


def release_crds(cluster: Cluster, name: ObjectName) -> list[Crd]:
    """Those in its manifest, hooks and `crds/`, and those marked as its own."""
    release = ReleaseStore(cluster).current(name)
    marked = [item for item in cluster.list(CRDS, metadata_only=True) if owning_release(item) == name]
    if release is None and not marked:
        raise InputError(
            f"there is no release {name}", "Name its namespace with -n, or look with: helm list -A"
        )
    documents = _documents(release) if release else ()
    declared = (document.manifest for document in documents if is_crd(document.manifest))
    names = sorted({ObjectName.of(manifest).name for manifest in (*declared, *marked)} - {""})
    return list(filter(None, concurrently(cluster.crd, names)))


def _documents(release: Release) -> tuple[Document, ...]:
    return (
        *documents_of(release.manifest, f"release {release.name}"),
        *hooks_of(release),
        *crds_folder_of(release),
    )
