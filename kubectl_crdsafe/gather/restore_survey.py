"""Everything that a restore needs to know about objects before it plans."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from kubectl_crdsafe.clients.backups.store import read_manifest
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.clients.owners import Owners
from kubectl_crdsafe.gather.dependents import find_dependents
from kubectl_crdsafe.gather.saved_objects import KindComparison
from kubectl_crdsafe.model.backup import Backup
from kubectl_crdsafe.model.errors import ApiError
from kubectl_crdsafe.model.objects import NAMESPACES, dig
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.restore import Fate, SavedKind, SavedObject, Survey, creatable
from kubectl_crdsafe.schema.normalise import same_spec

_DRY_RUNS_PER_KIND = 100


def survey(
    cluster: Cluster, backup: Backup, comparisons: Sequence[KindComparison], policy: Policy | None = None
) -> Survey:
    if not comparisons:
        return Survey()
    discovery = discover(cluster)
    objects = [
        saved
        for comparison in comparisons
        for saved in comparison.objects(cluster, _will_be_served(comparison.kind, discovery))
    ]
    objects = _needing_namespaces(cluster, objects)
    dependents, unchecked = find_dependents(cluster, discovery, objects, policy)
    refused = [
        found for comparison in comparisons for found in _refused(cluster, backup, comparison, objects)
    ]
    return Survey(
        tuple(objects), tuple(dependents), _orphans(cluster, objects), tuple(refused), tuple(unchecked)
    )


def _will_be_served(kind: SavedKind, discovery: Discovery) -> bool:
    resource = kind.resource
    if kind.crd:
        return resource.version in kind.crd.served_versions
    return discovery.resource_of({"apiVersion": resource.api_version, "kind": resource.kind}) is not None


def _needing_namespaces(cluster: Cluster, objects: list[SavedObject]) -> list[SavedObject]:
    coming = {s.name.name for s in objects if s.fate is Fate.CREATE and s.kind.resource == NAMESPACES}
    needed = sorted({s.name.namespace for s in objects if s.fate is Fate.CREATE} - {"", *coming})
    usable = concurrently(lambda name: _takes_objects(cluster, name), needed)
    missing = {name for name, ok in zip(needed, usable, strict=True) if not ok}
    return [
        replace(saved, fate=Fate.NO_NAMESPACE)
        if saved.fate is Fate.CREATE and saved.name.namespace in missing
        else saved
        for saved in objects
    ]


def _takes_objects(cluster: Cluster, name: str) -> bool:
    try:
        namespace = cluster.get(NAMESPACES, name)
    except ApiError as error:
        if error.status != 403:
            raise
        # Forbidden is not absent. If it is gone after all, creating the object says so.
        return True
    return namespace is not None and not dig(namespace, "metadata", "deletionTimestamp")


def _orphans(cluster: Cluster, objects: list[SavedObject]) -> tuple[SavedObject, ...]:
    present, owners = {saved.uid for saved in objects if saved.exists_afterwards}, Owners(cluster)

    def is_orphan(saved: SavedObject) -> bool:
        elsewhere = (reference for reference in saved.owners if reference["uid"] not in present)
        return not all(owners.current(reference, saved.name.namespace) for reference in elsewhere)

    return tuple(saved for saved in objects if saved.fate is Fate.CREATE and is_orphan(saved))


def _refused(
    cluster: Cluster, backup: Backup, comparison: KindComparison, objects: list[SavedObject]
) -> list[tuple[SavedObject, str]]:
    """A dry run shows something only where the kind is already served as it will be."""
    kind, live_crd = comparison.kind, comparison.live_crd
    if kind.crd and not (live_crd and same_spec(kind.crd, live_crd)):
        return []

    def refusal(saved: SavedObject) -> tuple[SavedObject, str] | None:
        manifest = creatable(read_manifest(backup, kind.file, saved.offset), [])
        try:
            cluster.create(kind.resource, manifest, dry_run=True, strict=True)
        except ApiError as error:
            # Its namespace may be one that the restore creates first. The server's words can quote values.
            return None if error.status in (404, 409) else (saved, error.reason or f"HTTP {error.status}")
        return None

    due = (saved for saved in objects if saved.kind is kind and saved.fate is Fate.CREATE)
    return list(filter(None, concurrently(refusal, islice(due, _DRY_RUNS_PER_KIND))))
