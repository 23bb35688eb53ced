"""What the rollback of an undo does to the values that others have set in a release's objects.

Helm writes every value that the old manifest states, and not just those that the command changed. Even for a
moment that can stop pods or give up a load balancer, so for a built-in object Helm gets a manifest that
spares the rest. In a custom resource, the restore returns what others had set before the command, since that
was saved. Anything else that they have set would be lost.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from kubectl_crdsafe.clients.backups.store import manifests
from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.codec.stored_manifest import without_stand_ins
from kubectl_crdsafe.core.cascade import live_objects
from kubectl_crdsafe.core.controllers import applies_manifests
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube import field_owners
from kubectl_crdsafe.kube.backup import Backup, standing_promises
from kubectl_crdsafe.kube.field_owners import OthersValue, Owners
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.markers import OWN_MANAGER, is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig, group_version_of
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.kube.values import (
    ABSENT,
    contains,
    content,
    is_blank,
    missing_values,
    reverted,
    same_json,
    value_at,
    values_of,
    with_value,
    with_values,
)
from kubectl_crdsafe.releases.own_objects import by_identity
from kubectl_crdsafe.releases.render import documents_of
from kubectl_crdsafe.schema.defaulting import means_the_same
from kubectl_crdsafe.schema.node import Node

_QUANTITY = Node({"x-kubernetes-int-or-string": True})
_Key = tuple[str, str, ObjectName]


class OthersEdits:
    def __init__(
        self, live: Json, back: Json, starts: Sequence[Json], began: str, *, server_side: bool
    ) -> None:
        """`back` is its manifest in the revision to go back to, and `starts` those in the later ones.

        A revision that lacks the object has an empty one. `began` is when the command first ran Helm.
        """
        self._live, self._began, self._server_side = live, began, server_side
        self._back, *self._starts = map(_as_stored, (back, *starts))
        # The values that the rollback would overwrite although the command did not, and those that must go.
        self.kept: list[OthersValue] = []
        self.lost: list[OthersValue] = []
        for theirs in field_owners.others_values(live, self._back, *self._starts):
            if (group := self._group_of(theirs)) is not None:
                group.append(theirs)

    def _group_of(self, theirs: OthersValue) -> list[OthersValue] | None:
        back, *since = theirs.stated
        if back is ABSENT:
            gone = theirs.path[len(theirs.places[0]) : len(theirs.places[-1])]
            # Server-side, a map stays for what others have in it, and an item of a list does not.
            goes = any(isinstance(step, int) or not self._server_side for step in gone) or not self._back
            return self.lost if goes and not same_json(theirs.value, since[-1]) else None
        if same_json(theirs.value, back):
            return None
        # A scale has no time, and always stays. Helm's `stringData` leaves a value with its earlier owner.
        is_helms = self._live["kind"] == "Secret" and same_json(theirs.value, since[-1])
        is_earlier = theirs.time < self._began and not is_helms
        return self.kept if is_earlier or all(same_json(back, each) for each in since) else self.lost

    @property
    def loses_persons_edit(self) -> bool:
        """A controller sets its values again."""
        return any(map(_is_persons_edit, self.lost))

    @property
    def has_company(self) -> bool:
        others = field_owners.others_values(self._live)
        return any(theirs.path[0] != "metadata" for theirs in others) or bool(self.lost)

    def stand_in(self) -> Json | None:
        """The manifest for Helm to apply, if that is not the old one."""
        if not self._back:
            return None
        sides = self._live, self._back, *self._starts
        live, back, *since = (values_of({"metadata": {}} | side) for side in sides)
        marks = {part: _only(live["metadata"][part], keys) for part, keys in back["metadata"].items()}
        live = _only(live | {"metadata": marks, "status": back.get("status")}, back)
        values = self._spared(Owners.of(self._live, updates=True), live, back, *since)
        values |= {"metadata": {part: dig(values, "metadata", part) or {} for part in marks}}
        kept = {theirs.path for theirs in self.kept}
        for theirs in field_owners.others_values(self._live, values):
            if theirs.path in kept and theirs.stated[0] is not ABSENT:
                values = with_value(values, theirs.places[0], theirs.value)
        return None if same_json(values, back) else with_values(self._back, values)

    def _spared(self, owners: Owners, live: Any, back: Any, *since: Any) -> Any:
        """`back`, where each part that all revisions agree on is in a form that Helm will not write."""
        if all(same_json(back, each) for each in since):
            if not owners.others and _is_as_stated(live, back):
                return back
            return _still_owned(back, owners) if self._server_side else live
        sides = live, back, *since
        if isinstance(back, dict) and isinstance(live, dict) and not owners.is_whole:
            parts = {
                k: self._spared(owners.below(f"f:{k}"), *(value_at(s, (k,)) for s in sides)) for k in back
            }
            return {key: part for key, part in parts.items() if part is not ABSENT}
        if not (isinstance(back, list) and owners.items and (names := owners.names_of(back))):
            return back
        items = []
        for item, name in zip(back, names, strict=True):
            if name:
                items.append(self._spared(owners.below(name), *(_item(side, name) for side in sides)))
            elif not all(item in field_owners.listed(each) for each in since):
                items.append(item)
        return [item for item in items if item is not ABSENT]


def _is_as_stated(live: Any, stated: Any) -> bool:
    """A removal, or a scale to zero, leaves no owner to tell of it."""
    return all(
        value in (None, "", [], {})
        if there is ABSENT
        else value is None or means_the_same(_QUANTITY, value, there)
        for _, value, there in missing_values(stated, live)
    )


def _still_owned(stated: Any, owners: Owners) -> Any:
    """To apply just that changes nothing."""
    if not any(owners.applied):
        return stated if owners.applied else ABSENT
    if isinstance(stated, dict):
        parts = {key: _still_owned(value, owners.below(f"f:{key}")) for key, value in stated.items()}
        return {key: part for key, part in parts.items() if part is not ABSENT}
    if isinstance(stated, list) and (names := owners.names_of(stated)):
        items = (_still_owned(item, owners.below(name)) for item, name in zip(stated, names, strict=True))
        return [item for item in items if item is not ABSENT]
    return stated


def _only(members: Json, keys: Json) -> Json:
    return {key: value for key, value in members.items() if key in keys}


def _item(items: Any, name: str) -> Any:
    at = field_owners.place_in(field_owners.listed(items), field_owners.item_key(name))
    return ABSENT if at is None else items[at]


def _is_persons_edit(theirs: OthersValue) -> bool:
    is_own = theirs.manager.startswith((OWN_MANAGER, "before-first-apply"))
    # Such as the time of a `rollout restart`.
    is_note = str(theirs.path[-1]).startswith("kubectl.kubernetes.io/")
    # As after `rollout undo`, or an edit that was tried and taken back.
    back, *_, last = theirs.stated
    is_charts = same_json(theirs.value, last) or (back is not ABSENT and _is_as_stated(theirs.value, back))
    return applies_manifests(theirs.manager) and not (is_own or is_note or is_charts)


def _as_stored(manifest: Json) -> Json:
    """The server moves a Secret's plain values in among the encoded ones."""
    if not (manifest.get("kind") == "Secret" and isinstance(plain := manifest.get("stringData"), dict)):
        return manifest
    encoded = {key: base64.b64encode(str(text or "").encode()).decode() for key, text in plain.items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": (manifest.get("data") or {}) | encoded}


def release_documents(release: Release | None) -> tuple[Document, ...]:
    if not release:
        return ()
    return documents_of(without_stand_ins(release.manifest), f"revision {release.revision}")


def held_by(release: Release | None, namespace: str, *, built_ins: bool = False) -> dict[_Key, Json]:
    """A cluster-scoped object has no namespace, whichever its manifest names, so each is there twice."""
    held = by_identity(release_documents(release), namespace, built_ins=built_ins)
    return {(*key[:2], ObjectName("", key[2].name)): manifest for key, manifest in held.items()} | held


def key_of(manifest: Json) -> _Key:
    return group_version_of(manifest)[0], manifest["kind"], ObjectName.of(manifest)


@frozen
class RollbackNeeds:
    forcing: bool
    # The built-in objects in which others have set values. They are saved, whatever is predicted of them.
    shared: tuple[LiveObject, ...]
    # Old manifests, each with the one that Helm is to apply in its place.
    stand_ins: tuple[tuple[Json, Json], ...]


class HeldObjects:
    def __init__(
        self, cluster: Cluster, namespace: str, target: Release | None, starts: Sequence[Release | None]
    ) -> None:
        """`starts` are the revisions that a rollback to `target` may have started from, or is about to."""
        self._cluster, self._namespace = cluster, namespace
        self._server_side = bool(target and target.server_side)
        self._back, *self._starts = (held_by(each, namespace, built_ins=True) for each in (target, *starts))

    def rolled_back(self, manifest: Json) -> Json:
        """Of a custom resource."""
        if is_built_in((key := key_of(manifest))[0]) or (back := self._back.get(key)) is None:
            return manifest
        for start in self._starts:
            manifest = field_owners.as_helm_leaves_it(
                manifest, start.get(key, back), back, server_side=self._server_side
            )
        return manifest

    def needs(self, began: str) -> RollbackNeeds:
        edits = [(found, live, self._edits(live, began)) for found, live in self._lives()]
        built_ins = [each for each in edits if is_built_in(each[0].resource.group)]
        # The next pass over the backup returns the kept values of a custom resource.
        in_the_way = (
            each.lost or (each.kept and not is_built_in(found.resource.group))
            for found, live, each in edits
            if key_of(live) in self._back
        )
        forcing = self._server_side and any(in_the_way)
        shared = tuple(found for found, _, each in built_ins if each.has_company)
        pairs = ((self._back[key_of(live)], kept) for _, live, each in built_ins if (kept := each.stand_in()))
        return RollbackNeeds(forcing, shared, tuple(pairs))

    def _edits(self, live: Json, began: str) -> OthersEdits:
        back, *starts = (each.get(key_of(live), {}) for each in (self._back, *self._starts))
        return OthersEdits(live, back, starts, began, server_side=self._server_side)

    def losing_edits(self, backup: Backup, began: str) -> Iterator[LiveObject]:
        lives = self._lives()
        kinds, uids = {found.resource.qualified_name for found, _ in lives}, {found.uid for found, _ in lives}
        files = (file for file in backup.object_files if file.resource.qualified_name in kinds)
        copies = (manifest for file in files for manifest in manifests(backup, file))
        saved = {uid: manifest for manifest in copies if (uid := manifest["metadata"]["uid"]) in uids}
        journal = Journal.of(backup.folder)
        for found, live in lives:
            if is_built_in(found.resource.group) or (back := self._back.get(key_of(live))) is None:
                if self._edits(live, began).loses_persons_edit:
                    yield found
                continue
            restored = values_of(live)
            for promise in reversed(standing_promises(journal.changes(found.uid))):
                after = promise.after or promise.before
                restored = reverted(restored, values_of(promise.before), values_of(after))
            # The command has left alone what it did not save.
            was = saved.get(found.uid) or with_values(live, values_of(back))
            if self._loses_edit(live, was, with_values(live, restored)):
                yield found

    def _loses_edit(self, live: Json, saved: Json, restored: Json) -> bool:
        """`restored` is the live object without the command's own changes."""
        final = reverted(*map(values_of, (self.rolled_back(restored), saved, self.rolled_back(saved))))
        stated = content(self._starts[-1].get(key_of(live), {}))
        edits = [
            path
            for path, value, there in missing_values(values_of(restored), values_of(saved))
            if field_owners.is_set_by_others(live, path) and not (there is ABSENT and is_blank(value))
        ]
        # A removal brings no other manager.
        for path, items, there in missing_values(stated, live):
            if _lacks_item(there, items) and there != value_at(saved, path):
                edits.append(path)
        return any(not contains(value_at(final, path), value_at(restored, path)) for path in edits)

    def _lives(self) -> list[tuple[LiveObject, Json]]:
        """Those that the rollback writes or deletes."""

        def whole(found: LiveObject) -> Json | None:
            return self._cluster.get(found.resource, found.name.name, found.name.namespace)

        held = [manifest for key, manifest in (self._starts[-1] | self._back).items() if key[2].namespace]
        found = live_objects(Scan(self._cluster), held, self._namespace) if held else []
        lives = ((each, live) for each, live in zip(found, concurrently(whole, found), strict=True) if live)
        return [(each, live) for each, live in lives if key_of(live) in self._back or not is_kept(live)]


def _lacks_item(live: Any, stated: Any) -> bool:
    is_shorter = isinstance(stated, list) and isinstance(live, list) and len(live) < len(stated)
    return is_shorter and not all(any(contains(other, item) for other in live) for item in stated)
