"""Restores objects. Each takes up to three writes: its content, its status, then its owners and managers.

The first write marks the object and the last unmarks it, so a later run knows what was left unfinished.
"""

import re
import time

from kubectl_crdsafe.clients.backups.store import read_manifest
from kubectl_crdsafe.clients.cluster import Cluster, Patch, paced, retry_on_conflict
from kubectl_crdsafe.core.console import Progress
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.owners import OwnerLookup
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.crds.managed_fields import handed_back, relabelled
from kubectl_crdsafe.crds.object_writes import setting, unless_changed
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.features.restore import built_ins
from kubectl_crdsafe.features.restore.recovery import Recovery, overwritten
from kubectl_crdsafe.features.restore.saved import (
    RESTORING,
    RestoreAction,
    RestoreOptions,
    SavedObject,
    annotated,
    creatable,
    with_owners,
)
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Backup
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, annotations_of, dig, format_path, owners_of
from kubectl_crdsafe.kube.values import content
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted, refusals, some_of

# Nothing signals that every API server has dropped a lifted rule, so early refusals are tried again.
_LIFT_TAKES, _LIFT_PAUSE = 5, 0.5
_ABOUT_STATUS = re.compile(r"[ \[]status[.:]")
_NO_OWNER_YET = "it exists, but its owner is not back yet"


@frozen
class RestoreObjects(Step):
    action = "restore-objects"
    backup: Backup
    # An object comes in a later wave than its owners and its namespace.
    waves: tuple[tuple[SavedObject, ...], ...]
    options: RestoreOptions

    @property
    def objects(self) -> list[SavedObject]:
        return [saved for wave in self.waves for saved in wave]

    @property
    def target(self) -> str:
        return self.backup.id

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return tuple(Deed(Aim.RESTORE, saved.uid) for saved in self.objects)

    def describe(self) -> str:
        verbs = {
            RestoreAction.CREATE: "create",
            RestoreAction.FINISH: "finish restoring",
            RestoreAction.FIX: "put values back into",
            RestoreAction.OVERWRITE: "overwrite",
        }
        parts = []
        for action, verb in verbs.items():
            if due := [saved for saved in self.objects if saved.action is action]:
                parts.append(f"{verb} {counted(len(due), 'object')}: {some_of(due)}")
        return "; ".join(parts)

    @property
    def permissions(self) -> tuple[Permission, ...]:
        needed = set()
        for saved in self.objects:
            verbs = ("get", "patch", "create") if saved.action is RestoreAction.CREATE else ("get", "patch")
            needed |= {(verb, saved.kind, saved.name.namespace) for verb in verbs}
        objects = [Permission.to(verb, kind.resource, namespace) for verb, kind, namespace in needed]
        statuses = [
            Permission(verb, kind.resource.group, f"{kind.resource.plural}/status", namespace)
            for verb, kind, namespace in needed
            if verb == "patch" and kind.has_status_subresource
        ]
        return (*objects, *statuses)

    @property
    def scope(self) -> Scope:
        lives = (saved for saved in self.objects if saved.live_uid)
        return Scope(patched=tuple(LiveObject.named(s.kind.resource, s.name, s.live_uid) for s in lives))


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
            run.console.progress(Progress("Restoring objects", done, len(objects)))
    for message in restorer.notes:
        run.console.note(message)
    if step.options.is_provisional:
        left = {uid: failed for uid, failed in left.items() if failed[1] != _NO_OWNER_YET}
    if left:
        reasons = {str(saved): why for saved, why in left.values()}
        raise ClusterError(
            f"{counted(len(left), 'object')} of {len(objects):,} could not be restored:{refusals(reasons)}",
            f"Fix the cause, then run the same command again. The manifests are in {step.backup.folder}",
        )


class _Restorer:
    def __init__(self, step: RestoreObjects, cluster: Cluster) -> None:
        self._step, self._cluster, self._owners = step, cluster, OwnerLookup(cluster)
        self._recoveries = {kind: Recovery(kind) for kind in {saved.kind for saved in step.objects}}
        self._to_create = {saved.uid for saved in step.objects if saved.action is RestoreAction.CREATE}
        self._lifted_by = time.monotonic() + _LIFT_TAKES
        self._trips = {
            kind: RoundTrip(kind.crd, kind.resource.version)
            for kind in self._recoveries
            if kind.crd and kind.resource.version in kind.crd.versions
        }
        # By uid, what the server's reply to the last write of the content lacked.
        self._dropped: dict[str, list[str]] = {}
        self.notes: list[str] = []

    def restore(self, saved: SavedObject) -> str | None:
        """Why it could not be done, if so."""
        read = read_manifest(self._step.backup, saved.kind.file, saved.offset)
        manifest = self._recoveries[saved.kind].wanted(read)
        expect_missing = not saved.live_uid

        def before_retry(error: ApiError) -> None:
            nonlocal expect_missing
            expect_missing = False
            if error.status == 422:
                if not saved.in_the_way or time.monotonic() >= self._lifted_by:
                    raise error
                time.sleep(_LIFT_PAUSE)

        def attempt() -> str | None:
            return self._attempt(saved, manifest, expect_missing)

        try:
            return retry_on_conflict(attempt, statuses=(409, 422), before_retry=before_retry)
        except ApiError as error:
            if error.is_outage:
                raise
            return None if self._step.options.is_provisional and "webhook" in error.message else error.message

    def _attempt(self, saved: SavedObject, manifest: Json, expect_missing: bool) -> str | None:
        resource, name = saved.kind.resource, saved.name
        lasting = [ref for ref in saved.owners if not self._step.options.is_passing(ref)]
        found = {ref["uid"]: self._owners.current(ref, name.namespace) for ref in lasting}
        owners = [reference for reference in found.values() if reference]
        live = None if expect_missing else self._cluster.get(resource, name.name, name.namespace)
        if saved.action is RestoreAction.CREATE and live is None:
            live = self._create(saved, annotated(creatable(manifest, owners), RESTORING, saved.uid))
        elif live and built_ins.is_blank_account(live) and live["metadata"]["uid"] != saved.uid:
            # The cluster makes one as soon as the namespace is back. It gets what the saved one held.
            live = self._write_content(saved, overwritten(manifest, live), live)
        elif live is None or not (live["metadata"]["uid"] == saved.live_uid or _is_marked(live, saved)):
            # A controller may well make a dependent anew as soon as its owner is back.
            return None if saved.action is RestoreAction.CREATE else "it was deleted after the plan was made"
        is_new = live["metadata"]["uid"] != saved.uid
        wanted = self._wanted(saved, manifest, live)
        live = self._write(saved, wanted, live)
        awaits_owner = any(uid in self._to_create and not ref for uid, ref in found.items())
        if not (is_new or saved.action is RestoreAction.OVERWRITE):
            owners = []
        elif len(lasting) < len(saved.owners) or awaits_owner:
            return _NO_OWNER_YET
        self._finish(saved, manifest, live, owners)
        dropped = self._dropped.pop(saved.uid, None)
        return f"it is there, but a webhook drops {some_of(dropped)}" if dropped else None

    def _checked(self, saved: SavedObject, sent: Json, written: Json) -> Json:
        if (trip := self._trips.get(saved.kind)) and not self._step.options.is_provisional:
            self._dropped[saved.uid] = [format_path(hit.path) for hit in trip.dropped(sent, written)]
        return written

    def _create(self, saved: SavedObject, manifest: Json) -> Json:
        if built_ins.is_token(manifest):
            account = self._cluster.get(built_ins.SERVICE_ACCOUNTS, saved.account, saved.name.namespace)
            manifest = built_ins.for_account(manifest, account)
        try:
            created = self._cluster.create(saved.kind.resource, manifest, strict=True)
            return self._checked(saved, manifest, created)
        except ApiError as error:
            afresh = built_ins.without_allocated(manifest, error.message) if error.status == 422 else None
            if afresh is None:
                raise
        # The refusal may be of this very Service, made meanwhile.
        if self._cluster.get(saved.kind.resource, saved.name.name, saved.name.namespace):
            raise ApiError(f"create {saved}", 409, "AlreadyExists", "it exists")
        self.notes.append(f"{saved} cannot have its old cluster IP or node ports, so it gets new ones.")
        return self._create(saved, afresh)

    def _wanted(self, saved: SavedObject, manifest: Json, live: Json) -> Json:
        if saved.action is RestoreAction.OVERWRITE:
            return overwritten(manifest, live)
        generation = live["metadata"].get("generation")
        if saved.planned and saved.planned["metadata"].get("generation") == generation:
            live = live | {key: value for key, value in content(saved.planned).items() if key != "status"}
        if live["metadata"]["uid"] == saved.uid or saved.action is RestoreAction.FIX:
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
        if _is_marked(live, saved) and saved.action is RestoreAction.CREATE:
            return live
        wanted = annotated(wanted, RESTORING, saved.uid)
        if entries := _managers(wanted):
            # The server drops every entry if one is at a version whose schema lacks a value that comes back.
            wanted["metadata"]["managedFields"] = _at_served_versions(entries, saved)
        keys = content(wanted).keys() | content(live).keys()
        if saved.kind.crd is None or saved.kind.has_status_subresource:
            keys -= {"status"}
        operations = [operation for key in sorted(keys) for operation in setting("", key, wanted, live)]
        for key in "labels", "annotations", "managedFields":
            operations += setting("/metadata", key, wanted["metadata"], live["metadata"])
        return self._checked(saved, wanted, self._patch(saved, live, operations))

    def _write_status(self, saved: SavedObject, wanted: Json, live: Json) -> Json:
        if not saved.kind.has_status_subresource:
            return live
        return self._patch(saved, live, setting("", "status", wanted, live), subresource="status")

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
        if not operations:
            return live
        resource, name = saved.kind.resource, saved.name
        guarded = [unless_changed(live), *operations]
        return self._cluster.patch(resource, name, Patch.JSON, guarded, subresource=subresource, strict=True)


def _managers(manifest: Json) -> list[Json]:
    return dig(manifest, "metadata", "managedFields") or []


def _at_served_versions(entries: list[Json], saved: SavedObject) -> list[Json]:
    if (crd := saved.kind.crd) is None:
        return entries
    served = {f"{crd.group}/{version}" for version in crd.served_versions}
    return relabelled(entries, saved.kind.resource.api_version, served)


def _is_marked(live: Json, saved: SavedObject) -> bool:
    return annotations_of(live).get(RESTORING) == saved.uid
