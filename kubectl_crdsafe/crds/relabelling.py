"""Whether objects can do without their conversion webhook, so that the server only relabels them.

Schemas alone cannot tell, since a webhook may change a unit, or fill a version that has no schema to speak
of. So while it still runs, each object is read at two versions and compared.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from kubectl_crdsafe.crds.rules.changes import classify
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, format_path
from kubectl_crdsafe.schema.diff import diff_schemas
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.round_trip import RoundTrip

# Lists all objects at a version.
Lister = Callable[[str], Iterable[Json]]


@dataclass
class Relabelling:
    # The stored versions at which etcd may hold objects in another shape than they were read in.
    unlike_stored: list[str] = field(default_factory=list)
    # By version that stays in use, why objects need the webhook there.
    reshaped: dict[str, str] = field(default_factory=dict)
    # The versions that stay in use and that the webhook did not show. Only their schemas speak for them.
    unseen: list[str] = field(default_factory=list)


def relabelling(live: Crd, desired: Crd, objects_at: Lister) -> Relabelling:
    """For a CRD that loses its webhook, and whose objects can be listed at its readable version."""
    found, read = Relabelling(), live.readable_version or live.storage_version
    in_use = {*desired.served_versions, desired.storage_version}
    for version in sorted({*live.stored_versions, *(in_use & live.versions.keys())} - {read}):
        is_stored = version in live.stored_versions
        if is_stored and not _schemas_agree(live, version, read):
            found.unlike_stored.append(version)
            continue
        difference = _difference(live, read, version, objects_at)
        if difference is None and version in desired.versions and not _is_free_form(live, version):
            found.unseen.append(version)
        elif is_stored and difference != "":
            found.unlike_stored.append(version)
        elif difference != "":
            found.reshaped[version] = difference or "its schema does not say what shape they have there"
    return found


def _schemas_agree(crd: Crd, one: str, other: str) -> bool:
    """Whether they differ in wording at most."""
    if one not in crd.versions:
        return False
    return not any(classify(found, other) for found in diff_schemas(crd.schema(one), crd.schema(other)))


def _is_free_form(crd: Crd, version: str) -> bool:
    """Any object fits such a version, so that fitting it shows nothing."""
    root = Node(crd.schema(version))
    return any(node and node.preserves_unknown for node in (root, root.child("spec")))


def _difference(live: Crd, read: str, version: str, objects_at: Lister) -> str | None:
    """In words, the first value that only the webhook gives an object. None if it cannot be asked."""
    if version not in live.served_versions:
        return None
    there, here = RoundTrip(live, version), RoundTrip(live, read)
    try:
        for manifest, view in _paired(objects_at(read), objects_at(version)):
            hits = there.losses(view, manifest)
            # Where either may be the stored one, either may be what the webhook made.
            hits += here.losses(manifest, view) if version in live.stored_versions else []
            if hit := next((h for h in hits if h.path[0] not in ("metadata", "status")), None):
                return f"the webhook sets {format_path(hit.schema_path)} of {ObjectName.of(manifest)}"
    except ClusterError:
        return None
    return ""


def _paired(ones: Iterable[Json], others: Iterable[Json]) -> Iterator[tuple[Json, Json]]:
    """Both lists are in one order, so only what is written between the two is held, and goes unpaired."""
    waiting: tuple[dict[object, Json], dict[object, Json]] = {}, {}
    for pair in zip_longest(ones, others):
        for side, manifest in enumerate(pair):
            if manifest is not None:
                key = ObjectName.of(manifest), manifest["metadata"].get("resourceVersion")
                waiting[side][key] = manifest
                if key in waiting[1 - side]:
                    yield waiting[0].pop(key), waiting[1].pop(key)
