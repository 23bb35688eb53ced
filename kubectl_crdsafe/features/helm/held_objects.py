"""The objects that a release holds, and what the rollback of an undo does to them.

That rollback writes the old manifests, which people may have departed from before the command or since.
In a custom resource, the restore returns what they had set before, since that was saved. In a built-in
object, what the command did not change stays. Anything else that they have set would be lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kubectl_crdsafe.clients.backups.journal import Journal
from kubectl_crdsafe.clients.backups.store import manifests
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.codec.stored_manifest import without_stand_ins
from kubectl_crdsafe.core.read.cascade import live_objects
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.crds.own_objects import by_identity
from kubectl_crdsafe.crds.read.render import documents_of
from kubectl_crdsafe.features.helm.decide.others_edits import OthersEdits
from kubectl_crdsafe.kube.backup import Backup, standing_promises
from kubectl_crdsafe.kube.field_owners import is_set_by_others
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.helm_writes import as_helm_leaves_it
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, group_version_of
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.kube.values import (
    ABSENT,
    contains,
    content,
    is_blank,
    missing_values,
    reverted,
    value_at,
    values_of,
    with_values,
)

_Key = tuple[str, str, ObjectName]


def release_documents(release: Release | None) -> tuple[Document, ...]:
    return (
        documents_of(without_stand_ins(release.manifest), f"revision {release.revision}") if release else ()
    )


def held_by(release: Release | None, namespace: str, *, built_ins: bool = False) -> dict[_Key, Json]:
    """A cluster-scoped object has no namespace, whichever its manifest names, so each is there twice."""
    held = by_identity(release_documents(release), namespace, built_ins=built_ins)
    return {(*key[:2], ObjectName("", key[2].name)): manifest for key, manifest in held.items()} | held


def key_of(manifest: Json) -> _Key:
    return group_version_of(manifest)[0], manifest["kind"], ObjectName.of(manifest)


@dataclass(frozen=True)
class Rollback:
    needs_forcing: bool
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
            manifest = as_helm_leaves_it(manifest, start.get(key, back), back, server_side=self._server_side)
        return manifest

    def rollback(self, began: str) -> Rollback:
        edits = [(found, live, self._edits(live, began)) for found, live in self._lives()]
        built_ins = [each for each in edits if is_built_in(each[0].resource.group)]
        # The next pass over the backup returns the kept values of a custom resource.
        in_the_way = (
            each.lost or (each.kept and not is_built_in(found.resource.group))
            for found, live, each in edits
            if key_of(live) in self._back
        )
        return Rollback(
            self._server_side and any(in_the_way),
            tuple(found for found, _, each in built_ins if each.has_company),
            tuple(
                (self._back[key_of(live)], kept) for _, live, each in built_ins if (kept := each.stand_in())
            ),
        )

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
                restored = reverted(
                    restored, values_of(promise.before), values_of(promise.after or promise.before)
                )
            # The command has left alone what it did not save.
            was = saved.get(found.uid) or with_values(live, values_of(back))
            if self._loses_edit(live, was, with_values(live, restored)):
                yield found

    def _loses_edit(self, live: Json, saved: Json, restored: Json) -> bool:
        """`restored` is the live object without the command's own changes."""
        final = reverted(*map(values_of, (self.rolled_back(restored), saved, self.rolled_back(saved))))
        stated = content(self._starts[-1].get(key_of(live), {}))
        edits = (
            *(
                path
                for path, value, there in missing_values(values_of(restored), values_of(saved))
                if is_set_by_others(live, path) and not (there is ABSENT and is_blank(value))
            ),
            # A removal brings no other manager.
            *(
                path
                for path, items, there in missing_values(stated, live)
                if _lacks_item(there, items) and there != value_at(saved, path)
            ),
        )
        return any(not contains(value_at(final, path), value_at(restored, path)) for path in edits)

    def _lives(self) -> list[tuple[LiveObject, Json]]:
        """Those that the rollback writes or deletes."""

        def whole(found: LiveObject) -> Json | None:
            return self._cluster.get(found.resource, found.name.name, found.name.namespace)

        held = [manifest for key, manifest in (self._starts[-1] | self._back).items() if key[2].namespace]
        found = live_objects(Scan(self._cluster), held, self._namespace) if held else []
        lives = zip(found, concurrently(whole, found), strict=True)
        return [
            (each, live) for each, live in lives if live and (key_of(live) in self._back or not is_kept(live))
        ]


def _lacks_item(live: Any, stated: Any) -> bool:
    is_shorter = isinstance(stated, list) and isinstance(live, list) and len(live) < len(stated)
    return is_shorter and not all(any(contains(other, item) for other in live) for item in stated)
