"""Compares a backup's objects with the live ones, and decides what a restore does with each.

They pair up by name, and the uid tells the saved object from a later one of that name. A kind that a webhook
converts may have a second copy in the backup, at an older version. That only gives values back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

from kubectl_crdsafe.clients.backups.store import offsets, read_manifest
from kubectl_crdsafe.clients.cluster import OBJECTS_AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.core.owners import OwnerLookup
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.errors import ApiError, tolerating
from kubectl_crdsafe.features.restore import built_ins
from kubectl_crdsafe.features.restore.dependents import find_dependents
from kubectl_crdsafe.features.restore.lifted_rules import checks_failed
from kubectl_crdsafe.features.restore.recovery import Recovery, overwritten
from kubectl_crdsafe.features.restore.saved import (
    RESTORING,
    BackupComparison,
    Dependent,
    RestoreAction,
    RestoreOptions,
    SavedKind,
    SavedObject,
    creatable,
    lacks_owner,
)
from kubectl_crdsafe.kube.backup import Backup, Holds, Why
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import AWAITING_OWNERS, LAST_APPLIED
from kubectl_crdsafe.kube.objects import (
    CRDS,
    NAMESPACES,
    Json,
    ObjectName,
    Resource,
    annotations_of,
    dig,
    format_path,
    labels_of,
    owners_of,
)
from kubectl_crdsafe.kube.values import ABSENT, contains, content, same_json, value_at
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.replay import Admission

_MAY_LACK_VALUES = (RestoreAction.INTACT, RestoreAction.EDITED, RestoreAction.FINISH, RestoreAction.OVERWRITE)
_DRY_RUNS_PER_KIND = 100


class KindComparison:
    """One file of a backup against the cluster."""

    def __init__(
        self, backup: Backup, kind: SavedKind, live_crd: Crd | None, options: RestoreOptions
    ) -> None:
        self.kind, self._live_crd = kind, live_crd
        self._backup, self._options = backup, options
        self._recovery = Recovery(kind)

    def objects(self, cluster: Cluster, served: bool) -> Iterator[SavedObject]:
        """`served` says whether the cluster will serve the version that the objects were saved at."""
        missing = dict(self._offsets)
        found = []
        for live in self._live_objects(cluster) if served or self.kind.crd else ():
            if (offset := missing.pop(ObjectName.of(live), None)) is not None:
                found.append(self._compare(offset, live))
        for saved in (*found, *(self._compare(offset, None) for offset in missing.values())):
            if self._is_second and saved.action is not RestoreAction.FIX:
                continue
            if served or not saved.action.writes:
                yield saved
            elif relabelled := self._at_served_version(saved):
                yield relabelled
            elif saved.action is RestoreAction.FIX:
                # One made between two tries was saved at the newer version, and just goes back with its CRD.
                yield replace(saved, action=RestoreAction.EDITED)
            else:
                yield replace(saved, action=RestoreAction.NOT_SERVED)

    def _at_served_version(self, saved: SavedObject) -> SavedObject | None:
        """An object that was made at a version that the command had added, if all of it fits the old one."""
        kind = self.kind
        version = kind.crd.readable_version if kind.crd and kind.has_saved_crd else None
        if not version or kind.is_converted or saved.action is not RestoreAction.CREATE:
            return None
        kind = replace(kind, version=version)
        misfits = Recovery(kind).left_out(self._read(saved.offset))
        return None if misfits else replace(saved, kind=kind)

    def as_restored(self, live: Json) -> Json:
        """A live object as the restore will leave it, which is what the saved CRD has to fit."""
        offset = self._offsets.get(ObjectName.of(live))
        if offset is None or not self._is_comparable(live):
            return live
        saved = self._recovery.wanted(self._read(offset))
        if self._overwrites(saved):
            return {**overwritten(saved, live), "apiVersion": live["apiVersion"]}
        return self._recovery.recover(saved, live).manifest if self._is_same(saved, live) else live

    def refused(self, cluster: Cluster, objects: list[SavedObject]) -> list[tuple[SavedObject, str]]:
        """A dry run shows something only where the kind is already served as it will be."""
        kind = self.kind
        if kind.crd and not (self._live_crd and same_spec(kind.crd, self._live_crd)):
            return []
        new = (s for s in objects if s.kind is kind and s.action is RestoreAction.CREATE and not s.in_the_way)
        tried = islice(new, _DRY_RUNS_PER_KIND)
        return list(filter(None, concurrently(partial(self._refusal, cluster), tried, OBJECTS_AT_ONCE)))

    def _refusal(self, cluster: Cluster, saved: SavedObject) -> tuple[SavedObject, str] | None:
        manifest = creatable(self._recovery.wanted(self._read(saved.offset)), [])
        try:
            cluster.create(self.kind.resource, manifest, dry_run=True, strict=True)
        except ApiError as error:
            awaits_account = saved.account and error.status == 403
            if built_ins.without_allocated(manifest, error.message) or awaits_account:
                return None
            # Its namespace may be one that the restore creates first. The server's words can quote values.
            return None if error.status in (404, 409) else (saved, error.reason or f"HTTP {error.status}")
        return None

    def _read(self, offset: int) -> Json:
        return read_manifest(self._backup, self.kind.file, offset)

    def _is_same(self, saved: Json, live: Json) -> bool:
        """Or made in its place by the command, as a hook is, or by this restore."""
        uid = saved["metadata"]["uid"]
        promised = (change for change in self.kind.changes(uid) if change.why is Why.PROMISED)
        successors = (dig(change.after, "metadata", "uid") for change in promised)
        is_recreated = self.kind.crd is not None and uid in self.kind.recreated
        return uid == live["metadata"]["uid"] or is_recreated or live["metadata"]["uid"] in successors

    @cached_property
    def _admission(self) -> Admission | None:
        """Only for a CRD in the backup, since only that could be put back after a kill."""
        crd = self.kind.crd
        is_known = crd is not None and self.kind.resource.version in crd.versions
        return Admission(crd) if crd and is_known and crd is not self._live_crd else None

    @cached_property
    def _offsets(self) -> dict[ObjectName, int]:
        return offsets(self._backup, self.kind.file, self._is_wanted)

    def _is_wanted(self, saved: Json) -> bool:
        """Of second copies, only those at whose version the count found values missing."""
        if self._options.rollbacks.is_newcomer(saved):
            return False
        if self._is_second:
            return bool(self._recovery.changes(saved))
        return self._options.only is None or saved["metadata"]["uid"] in self._options.only

    @property
    def _is_second(self) -> bool:
        return self.kind.file.holds is Holds.OLDER_VERSION

    def _overwrites(self, saved: Json) -> bool:
        return not self._is_second and (self._options.overwrite or self._recovery.is_replaced(saved))

    def _is_comparable(self, live: Json) -> bool:
        """A webhook may give an object another shape at another version."""
        converts = self._live_crd is not None and self._live_crd.conversion_webhook is not None
        return not converts or live["apiVersion"] == self.kind.resource.api_version

    def _live_resource(self) -> Resource | None:
        resource, crd = self.kind.resource, self._live_crd
        if crd is None:
            return None if self.kind.crd else resource
        version = resource.version if resource.version in crd.served_versions else crd.readable_version
        return crd.resource(version) if version else None

    def _live_objects(self, cluster: Cluster) -> Iterator[Json]:
        if (resource := self._live_resource()) is None:
            return iter(())
        if self.kind.file.holds is Holds.ALL_OBJECTS:
            return cluster.list(resource)
        return cluster.get_each(resource, self._offsets)

    def _compare(self, offset: int, live: Json | None) -> SavedObject:
        read = self._read(offset)
        saved = self._recovery.wanted(read)
        uid, live_uid = saved["metadata"]["uid"], dig(live, "metadata", "uid") or ""
        name, owners = ObjectName.of(saved), tuple(map(self._options.new_owner, owners_of(saved)))
        action, account = self._fate(saved, live), built_ins.account_of(saved)
        lost = tuple(format_path(p) for p in self._recovery.left_out(read) if value_at(live, p) is ABSENT)
        found = SavedObject(
            self.kind, offset, name, uid, owners, action, live_uid, account=account, left_out=lost
        )
        is_new = found.action in (RestoreAction.CREATE, RestoreAction.FINISH) and live_uid != uid
        if is_new and self._admission:
            return replace(found, in_the_way=checks_failed(self._admission, saved))
        if live is None or not self._is_same(saved, live) or found.action not in _MAY_LACK_VALUES:
            return found
        recovered = self._recovery.recover(saved, live)
        found = replace(found, in_the_way=self._recovery.refusing(live, recovered))
        if (hidden := self._recovery.fitted(live)) is not live:
            planned = self._recovery.fitted(recovered.manifest)
            if not same_json(planned, self._recovery.recover(saved, hidden).manifest):
                found = replace(found, planned=planned)
        if found.action.writes:
            return found
        action = RestoreAction.FIX if recovered.paths else found.action
        paths = tuple(map(format_path, recovered.paths))
        unplaced = tuple(map(format_path, recovered.unplaced))
        return replace(found, action=action, recovered=paths, unplaced=unplaced)

    def _fate(self, saved: Json, live: Json | None) -> RestoreAction:
        crd = self.kind.crd
        was_going = dig(saved, "metadata", "deletionTimestamp") or (crd and crd.terminating)
        if was_going and not self._options.revive:
            return RestoreAction.WAS_BEING_DELETED
        if live is None:
            return RestoreAction.CREATE
        if dig(live, "metadata", "deletionTimestamp"):
            return RestoreAction.IS_BEING_DELETED
        if self._overwrites(saved) and not same_json(self._written(saved), self._written(live)):
            return RestoreAction.OVERWRITE
        if annotations_of(live).get(RESTORING) == saved["metadata"]["uid"]:
            return RestoreAction.FINISH
        is_whole = contains(live, {key: value for key, value in content(saved).items() if key != "status"})
        if self._is_same(saved, live):
            return RestoreAction.INTACT if is_whole else RestoreAction.EDITED
        if built_ins.is_clusters_own(live) or (is_whole and self._records(saved) <= self._records(live)):
            return RestoreAction.INTACT
        return RestoreAction.FINISH if built_ins.is_blank_account(live) else RestoreAction.REPLACED

    def _records(self, manifest: Json) -> set[tuple[str, str]]:
        """What controllers note on an object, such as an external ID. Only the keys, as values move on."""
        status = manifest.get("status") if self.kind.crd else None
        parts = {"status": status, "labels": labels_of(manifest), "annotations": annotations_of(manifest)}
        keys = {(part, key) for part, held in parts.items() if isinstance(held, dict) for key in held}
        return keys - {("annotations", key) for key in (RESTORING, AWAITING_OWNERS, LAST_APPLIED)}

    def _written(self, manifest: Json) -> list[object]:
        """The parts of an object that `--overwrite` sets."""
        body = {key: value for key, value in content(manifest).items() if self.kind.crd or key != "status"}
        annotations = {key: value for key, value in annotations_of(manifest).items() if key != RESTORING}
        return [body, labels_of(manifest), annotations]


def survey(
    cluster: Cluster,
    comparisons: Sequence[KindComparison],
    policy: Policy,
    crds: Sequence[tuple[Crd, Crd | None]],
) -> BackupComparison:
    """`crds` are those that the restore brings back, each with the live one."""
    if not (comparisons or any(owners_of(saved.manifest) for saved, _ in crds)):
        return BackupComparison()
    discovery = discover(cluster)
    objects: list[SavedObject] = []
    for comparison in comparisons:
        objects += comparison.objects(cluster, _will_be_served(comparison.kind, discovery))
    objects = _needing_namespaces(cluster, objects)
    dependents, unchecked = find_dependents(cluster, objects, policy)
    refused = [found for comparison in comparisons for found in comparison.refused(cluster, objects)]
    present = {saved.uid for saved in objects if saved.exists_afterwards}
    present |= {saved.metadata["uid"] for saved, _ in crds}
    owners = OwnerLookup(cluster)

    def will_exist(reference: Json, namespace: str) -> bool:
        return reference["uid"] in present or owners.current(reference, namespace) is not None

    created = (saved for saved in objects if saved.action is RestoreAction.CREATE)
    orphans = (s for s in created if not all(will_exist(owner, s.name.namespace) for owner in s.owners))
    renewed = {saved.uid for saved in objects if saved.live_uid != saved.uid}
    orphaned_crds = []
    for crd, live in crds:
        lost = _lost_owners(crd, live, renewed)
        if coming := tuple(reference for reference in lost if will_exist(reference, "")):
            uid = live.metadata["uid"] if live else ""
            dependents.append(Dependent(CRDS, ObjectName("", crd.name), uid, coming, dangling=False))
        if live is None and len(coming) < len(lost):
            orphaned_crds.append(crd.name)
    return BackupComparison(
        tuple(objects),
        tuple(dependents),
        tuple(orphans),
        tuple(refused),
        tuple(unchecked),
        tuple(orphaned_crds),
    )


def _lost_owners(saved: Crd, live: Crd | None, renewed: set[str]) -> list[Json]:
    """A CRD is applied without owners, since the garbage collector would delete it for a stale uid."""
    if live is None:
        return owners_of(saved.manifest)
    # A reference that was taken off the same CRD, while its owner lived on, is somebody's edit.
    is_new, held = live.metadata["uid"] != saved.metadata["uid"], owners_of(live.manifest)
    at_risk = (owner for owner in owners_of(saved.manifest) if is_new or owner["uid"] in renewed)
    return [owner for owner in at_risk if lacks_owner(held, owner)]


def _will_be_served(kind: SavedKind, discovery: Discovery) -> bool:
    resource = kind.resource
    if kind.crd:
        return resource.version in kind.crd.served_versions
    return discovery.resource_of({"apiVersion": resource.api_version, "kind": resource.kind}) is not None


def _needing_namespaces(cluster: Cluster, objects: list[SavedObject]) -> list[SavedObject]:
    created = [saved for saved in objects if saved.action is RestoreAction.CREATE]
    coming = {saved.name.name for saved in created if saved.kind.resource == NAMESPACES}
    needed = sorted({saved.name.namespace for saved in created} - {"", *coming})
    usable = concurrently(lambda name: _takes_objects(cluster, name), needed)
    missing = {name for name, ok in zip(needed, usable, strict=True) if not ok}
    return [
        replace(saved, action=RestoreAction.NO_NAMESPACE)
        if saved.action is RestoreAction.CREATE and saved.name.namespace in missing
        else saved
        for saved in objects
    ]


def _takes_objects(cluster: Cluster, name: str) -> bool:
    with tolerating(403):
        namespace = cluster.get(NAMESPACES, name)
        return namespace is not None and not dig(namespace, "metadata", "deletionTimestamp")
    # Forbidden is not absent. If it is gone after all, creating the object says so.
    return True
