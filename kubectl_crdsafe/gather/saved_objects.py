"""Compares a backup's objects with the live ones, and decides what a restore does with each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from kubectl_crdsafe.clients.backups.store import offsets, read_manifest
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.model.backup import Backup, Holds
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.markers import LAST_APPLIED
from kubectl_crdsafe.model.objects import (
    Json,
    ObjectName,
    Resource,
    annotations_of,
    dig,
    labels_of,
    owners_of,
)
from kubectl_crdsafe.model.paths import format_path
from kubectl_crdsafe.model.restore import (
    AWAITING_OWNERS,
    RESTORING,
    Fate,
    RestoreOptions,
    SavedKind,
    SavedObject,
)
from kubectl_crdsafe.schema.normalise import same_json
from kubectl_crdsafe.schema.recovery import Recovery, contains, content, overwritten


class KindComparison:
    """One file of a backup against the cluster."""

    def __init__(
        self, backup: Backup, kind: SavedKind, live_crd: Crd | None, options: RestoreOptions
    ) -> None:
        self.kind, self.live_crd = kind, live_crd
        self._backup, self._options = backup, options
        self._recovery = Recovery(kind)

    def objects(self, cluster: Cluster, served: bool) -> Iterator[SavedObject]:
        """`served` says whether the cluster will serve the version that the objects were saved at."""
        missing = dict(self._offsets)
        for live in self._live_objects(cluster) if served else ():
            if (offset := missing.pop(ObjectName.of(live), None)) is not None:
                yield self._compare(offset, live)
        for offset in missing.values():
            saved = self._compare(offset, None)
            yield replace(saved, fate=Fate.NOT_SERVED) if not served and saved.fate.writes else saved

    def as_restored(self, live: Json) -> Json:
        """A live object as the restore will leave it, which is what the saved CRD has to fit."""
        offset = self._offsets.get(ObjectName.of(live))
        if offset is None or not self._is_comparable(live):
            return live
        saved = read_manifest(self._backup, self.kind.file, offset)
        if self._options.overwrite:
            return {**overwritten(saved, live), "apiVersion": live["apiVersion"]}
        is_same = saved["metadata"]["uid"] == live["metadata"]["uid"]
        return self._recovery.recover(saved, live).manifest if is_same else live

    @cached_property
    def _offsets(self) -> dict[ObjectName, int]:
        return offsets(self._backup, self.kind.file)

    def _is_comparable(self, live: Json) -> bool:
        """A webhook may give an object another shape at another version."""
        converts = self.live_crd is not None and self.live_crd.conversion_webhook is not None
        return not converts or live["apiVersion"] == self.kind.resource.api_version

    def _live_resource(self) -> Resource | None:
        resource, crd = self.kind.resource, self.live_crd
        if crd is None:
            return None if self.kind.crd else resource
        version = resource.version if resource.version in crd.served_versions else crd.readable_version
        return crd.resource(version) if version else None

    def _live_objects(self, cluster: Cluster) -> Iterator[Json]:
        if (resource := self._live_resource()) is None:
            return iter(())
        if self.kind.file.holds is Holds.ALL_OBJECTS:
            return cluster.list(resource)
        return filter(None, concurrently(lambda n: cluster.get(resource, n.name, n.namespace), self._offsets))

    def _compare(self, offset: int, live: Json | None) -> SavedObject:
        saved = read_manifest(self._backup, self.kind.file, offset)
        uid, live_uid = saved["metadata"]["uid"], dig(live, "metadata", "uid") or ""
        found = SavedObject(
            self.kind,
            offset,
            ObjectName.of(saved),
            uid,
            tuple(owners_of(saved)),
            self._fate(saved, live),
            live_uid,
        )
        if live is None or live_uid != uid or found.fate not in (Fate.INTACT, Fate.EDITED):
            return found
        recovered = self._recovery.recover(saved, live)
        return replace(
            found,
            fate=Fate.MEND if recovered.paths else found.fate,
            recovered=tuple(map(format_path, recovered.paths)),
            unplaced=tuple(map(format_path, recovered.unplaced)),
        )

    def _fate(self, saved: Json, live: Json | None) -> Fate:
        was_going = dig(saved, "metadata", "deletionTimestamp") or (
            self.kind.crd and self.kind.crd.terminating
        )
        if was_going and not self._options.revive:
            return Fate.WAS_BEING_DELETED
        if live is None:
            return Fate.CREATE
        if dig(live, "metadata", "deletionTimestamp"):
            return Fate.IS_BEING_DELETED
        if self._options.overwrite and not same_json(self._written(saved), self._written(live)):
            return Fate.OVERWRITE
        if annotations_of(live).get(RESTORING) == saved["metadata"]["uid"]:
            return Fate.FINISH
        is_whole = contains(live, {key: value for key, value in content(saved).items() if key != "status"})
        if live["metadata"]["uid"] == saved["metadata"]["uid"]:
            return Fate.INTACT if is_whole else Fate.EDITED
        return Fate.INTACT if is_whole and self._records(saved) <= self._records(live) else Fate.REPLACED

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
