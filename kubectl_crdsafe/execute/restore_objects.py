"""Restores objects. Each takes up to three writes: its content, its status, then its owners and managers.

The first write marks the object and the last unmarks it, so a later run knows what was left unfinished.
"""

import re

from kubectl_crdsafe.clients.backups.store import read_manifest
from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.owners import Owners
from kubectl_crdsafe.execute.managed_fields import handed_back, relabelled
from kubectl_crdsafe.execute.pacing import paced
from kubectl_crdsafe.execute.run import Run, perform
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.markers import OWN_MANAGER
from kubectl_crdsafe.model.objects import Json, annotations_of, dig, owners_of
from kubectl_crdsafe.model.restore import RESTORING, Fate, RestoreObjects, SavedObject, creatable, with_owners
from kubectl_crdsafe.model.words import counted, refusals
from kubectl_crdsafe.schema.normalise import same_json
from kubectl_crdsafe.schema.recovery import Recovery, content, overwritten

_ATTEMPTS = 10
_ABOUT_STATUS = re.compile(r"[ \[]status[.:]")
_NO_OWNER_YET = "it exists, but its owner is not back yet"


@perform.register
def _restore(step: RestoreObjects, run: Run) -> None:
    restorer, objects = _Restorer(step, run.cluster), step.objects
    left: dict[str, tuple[SavedObject, str]] = {}
    done = 0
    for wave in (*step.waves, None):
        # Objects that own each other in a ring can be finished only once all of them exist.
        due = wave or [saved for saved, why in left.values() if why == _NO_OWNER_YET]
        for saved, failure in paced(restorer.restore, due, step.options.rate):
            left.pop(saved.uid, None)
            if failure:
                left[saved.uid] = saved, failure
            done += not failure
            run.console.progress(f"Restoring objects: {done:,} of {len(objects):,}")
    if left:
        reasons = {str(saved): why for saved, why in left.values()}
        raise ClusterError(
            f"{counted(len(left), 'object')} of {len(objects):,} could not be restored:{refusals(reasons)}",
            f"Mend the cause, then run the same command again. The manifests are in {step.backup.folder}",
        )


class _Restorer:
    def __init__(self, step: RestoreObjects, cluster: Cluster) -> None:
        self._step, self._cluster, self._owners = step, cluster, Owners(cluster)
        self._recoveries = {kind: Recovery(kind) for kind in {saved.kind for saved in step.objects}}
        self._to_create = {saved.uid for saved in step.objects if saved.fate is Fate.CREATE}

    def restore(self, saved: SavedObject) -> str | None:
        """Why it could not be done, if so."""
        manifest = read_manifest(self._step.backup, saved.kind.file, saved.offset)
        for attempt in range(_ATTEMPTS):
            try:
                return self._attempt(saved, manifest, expect_missing=not (attempt or saved.live_uid))
            except ApiError as error:
                if error.is_outage:
                    raise
                if error.status != 409:
                    return error.message
        return "it keeps changing"

    def _attempt(self, saved: SavedObject, manifest: Json, expect_missing: bool) -> str | None:
        resource, name = saved.kind.resource, saved.name
        found = {ref["uid"]: self._owners.current(ref, name.namespace) for ref in saved.owners}
        owners = [reference for reference in found.values() if reference]
        live = None if expect_missing else self._cluster.get(resource, name.name, name.namespace)
        if saved.fate is Fate.CREATE and live is None:
            live = self._cluster.create(resource, _marked(creatable(manifest, owners), saved), strict=True)
        elif live is None or not (live["metadata"]["uid"] == saved.live_uid or _is_marked(live, saved)):
            # A controller may well make a dependent anew as soon as its owner is back.
            return None if saved.fate is Fate.CREATE else "it was deleted after the plan was made"
        is_new = live["metadata"]["uid"] != saved.uid
        wanted = self._wanted(saved, manifest, live)
        live = self._write(saved, wanted, live)
        if not (is_new or saved.fate is Fate.OVERWRITE):
            owners = []
        elif any(uid in self._to_create and not reference for uid, reference in found.items()):
            return _NO_OWNER_YET
        self._finish(saved, manifest, live, owners)
        return None

    def _wanted(self, saved: SavedObject, manifest: Json, live: Json) -> Json:
        if saved.fate is Fate.OVERWRITE:
            return overwritten(manifest, live)
        if live["metadata"]["uid"] == saved.uid:
            return self._recoveries[saved.kind].recover(manifest, live).manifest
        if not isinstance(manifest.get("status"), dict):
            return live
        # What a controller has reported since the object came back is newer than the backup.
        managers = {e.get("manager") for e in _managers(live) if e.get("subresource") == "status"}
        reported = live.get("status") or {} if managers - {OWN_MANAGER} else {}
        return {**live, "status": manifest["status"] | reported}

    def _write(self, saved: SavedObject, wanted: Json, live: Json) -> Json:
        try:
            live = self._write_content(saved, wanted, live)
        except ApiError as error:
            if error.status != 422 or not _ABOUT_STATUS.search(error.message):
                raise
            # Before Kubernetes 1.30, a status that lacks a required value fails every other write.
            live = self._write_content(saved, wanted, self._write_status(saved, wanted, live))
        return self._write_status(saved, wanted, live)

    def _write_content(self, saved: SavedObject, wanted: Json, live: Json) -> Json:
        if _is_marked(live, saved) and saved.fate is Fate.CREATE:
            return live
        wanted = _marked(wanted, saved)
        if entries := _managers(wanted):
            # The server drops every entry if one is at a version whose schema lacks a value that comes back.
            wanted["metadata"]["managedFields"] = _at_served_versions(entries, saved)
        keys = content(wanted).keys() | content(live).keys()
        if saved.kind.crd is None or saved.kind.crd.has_status_subresource(saved.kind.resource.version):
            keys -= {"status"}
        operations = [operation for key in sorted(keys) for operation in _setting("", key, wanted, live)]
        for key in "labels", "annotations", "managedFields":
            operations += _setting("/metadata", key, wanted["metadata"], live["metadata"])
        return self._patch(saved, live, operations)

    def _write_status(self, saved: SavedObject, wanted: Json, live: Json) -> Json:
        # The status of a built-in kind is its controller's to work out again.
        if saved.kind.crd is None or not saved.kind.crd.has_status_subresource(saved.kind.resource.version):
            return live
        return self._patch(saved, live, _setting("", "status", wanted, live), subresource="status")

    def _finish(self, saved: SavedObject, manifest: Json, live: Json, owners: list[Json]) -> None:
        entries = _at_served_versions(handed_back(_managers(live), _managers(manifest)), saved)
        metadata = {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "annotations": {RESTORING: None},
            "ownerReferences": with_owners(owners_of(live), owners) or None,
            "managedFields": entries,
        }
        self._cluster.patch(saved.kind.resource, saved.name, Patch.MERGE, {"metadata": metadata})

    def _patch(self, saved: SavedObject, live: Json, operations: list[Json], subresource: str = "") -> Json:
        """A JSON patch, since a merge patch cannot write a null."""
        if not operations:
            return live
        guard = {
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": live["metadata"]["resourceVersion"],
        }
        return self._cluster.patch(
            saved.kind.resource,
            saved.name,
            Patch.JSON,
            [guard, *operations],
            subresource=subresource,
            strict=True,
        )


def _setting(parent: str, key: str, wanted: Json, live: Json) -> list[Json]:
    path = f"{parent}/{key.replace('~', '~0').replace('/', '~1')}"
    if key not in wanted:
        return [{"op": "remove", "path": path}] if key in live else []
    if key in live and same_json(wanted[key], live[key]):
        return []
    return [{"op": "add", "path": path, "value": wanted[key]}]


def _managers(manifest: Json) -> list[Json]:
    return dig(manifest, "metadata", "managedFields") or []


def _at_served_versions(entries: list[Json], saved: SavedObject) -> list[Json]:
    if (crd := saved.kind.crd) is None:
        return entries
    served = {f"{crd.group}/{version}" for version in crd.served_versions}
    return relabelled(entries, saved.kind.resource.api_version, served)


def _marked(manifest: Json, saved: SavedObject) -> Json:
    annotations = {**annotations_of(manifest), RESTORING: saved.uid}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


def _is_marked(live: Json, saved: SavedObject) -> bool:
    return annotations_of(live).get(RESTORING) == saved.uid
