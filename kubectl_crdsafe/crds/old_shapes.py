"""Remembers the old shape of each object while a rewrite holds both.

During a rollout the old controller erases the new shape, and the new controller the old one. Then only a
watch, or the journal of an earlier try, still has the value.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from kubectl_crdsafe.clients.backups.store import crd_manifests
from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.core.backup import promise
from kubectl_crdsafe.core.latecomers import Latecomers
from kubectl_crdsafe.core.losses import is_unkept
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.crds.rewriter import PlannedRewrite, Rewritten
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.added_values import (
    as_additions,
    has_edited_additions,
    has_erased_additions,
    unmarked,
    with_both,
    without_additions,
)
from kubectl_crdsafe.kube.backup import ObjectChange, Why, standing_promises
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.markers import ADDED, LAST_APPLIED
from kubectl_crdsafe.kube.objects import Json, ObjectName, annotations_of, labels_of
from kubectl_crdsafe.kube.values import (
    ABSENT,
    Draft,
    contains,
    content,
    missing_values,
    overlaid,
    reverted,
    same_json,
    value_at,
    values_of,
    with_values,
    without,
)
from kubectl_crdsafe.schema.defaulting import is_default, node_at
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import Pruner

# With a field manager's name, owns what a rewrite wrote until that is handed to that manager.
ON_BEHALF_OF = "crdsafe-for-"
# How long a write that a list has shown may take to come through the watch.
_WATCH_LAG = 1.0


class OldShapes:
    def __init__(self, rewrite: PlannedRewrite, run: Run) -> None:
        assert run.saved
        self._rewrite, self._run, self._journal = rewrite, run, run.saved.journal
        self._earlier = Journal.of(run.earlier.folder) if run.earlier else None
        self._late = Latecomers(run, rewrite.crd)
        self._saved_crd = Crd(crd_manifests(run.saved.backup)[rewrite.crd.name])
        self._old = Pruner(self._saved_crd, rewrite.resource.version)
        self._both = Node(rewrite.crd.schema(rewrite.resource.version))
        # By uid, the names of the objects whose old shape a controller was seen to erase.
        self.erased: dict[str, ObjectName] = {}
        # Those whose old shape may have been removed on purpose.
        self.revived: set[ObjectName] = set()
        self._own_writes: set[str] = set()
        # The saved CRD once more, if `--atomic` has put that in the place of both shapes.
        self._rolled_back: Crd | None = None
        self._noted_up_to = 0
        with suppress(ApiError):
            self._late.begin(0, same_crd=False)
            # The new controller outlives a rollback by a while.
            self._late.keep_watching(lambda: 0 if self._look_at_crd() else None)

    @classmethod
    def of(cls, rewrite: PlannedRewrite, run: Run) -> "OldShapes":
        if not isinstance(found := run.followers.get(rewrite.crd.name), OldShapes):
            found = run.followers[rewrite.crd.name] = cls(rewrite, run)
        return found

    def _look_at_crd(self) -> bool:
        """Notes a rollback, and says whether the CRD still has a place for the old shape."""
        rewrite, version = self._rewrite, self._rewrite.resource.version
        live = self._run.cluster.crd(rewrite.crd.name)
        if live is None or version not in live.served_versions:
            return False
        # An earlier try saved the CRD, perhaps before it had this version.
        if live.schema(version) == self._saved_crd.schema_or_stored(version) != rewrite.crd.schema(version):
            self._rolled_back = self._rolled_back or live
            return True
        return live.schema(version) == rewrite.crd.schema(version)

    def close(self) -> None:
        self._late.close()

    def note_own(self, written: Json) -> None:
        self._own_writes.add(written["metadata"]["resourceVersion"])
        if ADDED not in annotations_of(written):
            self.erased.pop(written["metadata"]["uid"], None)

    def catch_up(self) -> None:
        """Notes in the journal each old shape that has gone since the last call, and how."""
        self._late.save(self._note_removals())

    def note_writes_up_to(self, live: Json) -> None:
        if written_at(live) <= self._noted_up_to:
            return
        late, deadline = self._late, time.monotonic() + _WATCH_LAG
        while late.is_watching and late.log.reached < written_at(live) and time.monotonic() < deadline:
            time.sleep(0.02)
        self._note_removals()

    def _note_removals(self) -> list[Json]:
        """Returns the states before them that the backup lacks."""
        unsaved, self._noted_up_to = [], self._late.log.reached
        taken = self._late.log.take(again=True)
        self._look_at_crd()
        for writes in taken:
            for was, now in pairwise(writes.states) if not writes.is_gone else ():
                is_own = now["metadata"]["resourceVersion"] in self._own_writes
                left = self._left_of(was, now)
                if not (is_own or written_at(now) <= written_at(was) or contains(now, content(left))):
                    if self._is_unsaved(was):
                        unsaved.append(was)
                    self._note_removal(left, now)
        return unsaved

    def _left_of(self, was: Json, now: Json) -> Json:
        """What the writer of `now` was shown. What a CRD hid from them, they have not removed."""
        if not (self._rolled_back and written_at(now) > written_at(self._rolled_back.manifest)):
            return was
        return without(was, self._old.paths(was))

    def saving(self, due: Iterable[tuple[Json, Any]]) -> Iterator[tuple[Json, Any]]:
        """An object that was written after the backup is saved before it is rewritten."""
        late = []
        for pair in due:
            if self._is_unsaved(pair[0]):
                late.append(pair)
            else:
                yield pair
        self._late.save([manifest for manifest, _ in late])
        yield from late

    def save_exposed(self) -> list[ObjectName]:
        """The objects in which someone else has written the new shape since the backup."""
        exposed = [
            live
            for live in self._run.cluster.list(self._rewrite.resource)
            if self._is_newer_than_backup(live) and ObjectName.of(live) not in self._rewrite.helms
            if live["metadata"]["resourceVersion"] not in self._own_writes
            if has_edited_additions(live) or self._old.paths(without_additions(live))
        ]
        self._late.save(exposed)
        return list(map(ObjectName.of, exposed))

    def _is_unsaved(self, manifest: Json) -> bool:
        return self._is_newer_than_backup(manifest) and manifest["metadata"]["uid"] not in self._journal

    def _is_newer_than_backup(self, manifest: Json) -> bool:
        return written_at(manifest) > self._run.saved_at.get(self._rewrite.crd.name, 0)

    def _note_removal(self, was: Json, now: Json) -> None:
        if self._rewrite.stated(now):
            return
        is_by_controller, was = _own_fields(was) != _own_fields(now), self.claimed(was)
        uid, old, found = now["metadata"]["uid"], without_additions(was), self._rewrite.stated(was)
        is_carried = ADDED in annotations_of(now) and not has_erased_additions(now)
        if found and not found.fault and (is_by_controller or is_carried):
            promise(old, found.manifest, self._run)
            name = self.erased[uid] = ObjectName.of(now)
            if not is_by_controller and name not in self._rewrite.helms:
                self.revived.add(name)
        elif not is_by_controller and self._withdraws(was, now, found):
            self._journal.add(ObjectChange(Why.WITHDRAWN, now))
            self.erased.pop(uid, None)

    def _withdraws(self, was: Json, now: Json, found: Rewritten | None) -> bool:
        """Unlike an edit to something else, or one that does the program's work."""
        if found:
            return is_unkept(ObjectChange(Why.PROMISED, without_additions(was), found.manifest), now)
        last = standing_promises(self._changes(now["metadata"]["uid"]))[-1:]
        return any(is_unkept(each, now) and not is_unkept(each, was) for each in last)

    def recalled(self, live: Json) -> Json | str:
        """With the new shape, if its old one has been erased. Or why that cannot be done."""
        live = self.claimed(live)
        uid, old = live["metadata"]["uid"], without_additions(live)
        if not (uid in self.erased or has_erased_additions(live)) or self._rewrite.stated(live):
            return live
        if uid not in self.erased and any(each.why is not Why.LATE for each in self._journal.changes(uid)):
            # It went while this try watched, so the watch tells who did it, now or at the next pass.
            return live
        changes = self._changes(uid)
        for held in (each.before for each in reversed(standing_promises(changes))):
            if (found := self._rewrite.stated(held)) and not found.fault:
                if uid not in self.erased:
                    self.revived.add(ObjectName.of(live))
                return with_both(held, found.manifest, live, onto=old)
        if any(change.why is Why.WITHDRAWN for change in changes):
            return unmarked(live)
        if self._rewrite.result(old):
            return live
        return (
            f"it has lost both shapes since an earlier try. Set the value, or remove its annotation {ADDED}"
        )

    def with_old_shape(self, live: Json) -> Json:
        """For the old controller, which a failed upgrade leaves or brings back."""
        uid = live["metadata"]["uid"]
        for promised in standing_promises(self._changes(uid))[-1:] if uid in self.erased else ():
            before, after = values_of(promised.before), values_of(promised.after or promised.before)
            live = with_values(live, reverted(values_of(live), before, after))
        return live

    def claimed(self, live: Json) -> Json:
        """What someone has written in the new shape, beside the old one, has the last word."""
        if not self._is_newer_than_backup(live) or ObjectName.of(live) in self._rewrite.helms:
            return live
        unknown = self._old.paths(without_additions(live))
        theirs = [p for p in unknown if p[0] != "status" and isinstance(p[-1], str)]
        stated = [p for p in theirs if not is_default(node_at(self._both, p), value_at(live, p))]
        promises = standing_promises(self._changes(live["metadata"]["uid"])) if stated else []
        carried = [each.after for each in promises if each.after]
        claimed = as_additions(live, stated, carried)
        if not (stated and self._rewrite.stated(claimed)):
            return live
        is_finished = any(same_json(value_at(live, p), value_at(each, p)) for p in stated for each in carried)
        return _with_dropped(claimed, promises[-1]) if is_finished else claimed

    def _changes(self, uid: str) -> list[ObjectChange]:
        return [*(self._earlier.changes(uid) if self._earlier else ()), *self._journal.changes(uid)]


def _with_dropped(live: Json, promised: ObjectChange) -> Json:
    """For when part of a finished object's old shape is written again, since the program needs all of it."""
    before, after = content(promised.before), content(promised.after or promised.before)
    whole = Draft(live)
    for path, value, there in missing_values(before, after):
        now = value_at(whole.value, path)
        if there is ABSENT and (now is ABSENT or isinstance(now, dict)):
            whole.set(path, overlaid(value, now))
    return whole.value


def _own_fields(manifest: Json) -> object:
    """What a controller writes an object back for. A person who removes a value leaves those alone."""
    annotations = {key: value for key, value in annotations_of(manifest).items() if key != LAST_APPLIED}
    return annotations, labels_of(manifest), manifest["metadata"].get("finalizers"), manifest.get("status")
