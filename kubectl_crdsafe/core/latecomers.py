"""Saves the objects that are written after the backup, and before their CRD changes or goes.

A watch from the saved resourceVersion on brings them. The server ends it whenever the CRD changes, and only a
list reaches back past that.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import filterfalse, islice, pairwise

from kubectl_crdsafe.clients.backups.writer import Content
from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.lists import Watch, WriteLog, Writes
from kubectl_crdsafe.core.backup import add
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.errors import ApiError, ClusterError, CrdsafeError
from kubectl_crdsafe.kube.backup import Holds, ObjectChange, Why, last_seen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, dig
from kubectl_crdsafe.kube.values import overlaid, values_of, with_values
from kubectl_crdsafe.schema.pruning import Pruner

# The server ends every watch on a kind about a second after its CRD has changed.
_LONGEST_WATCH = 30
# A CRD whose objects have finalizers may take for ever to go.
_LONGEST_DELETION = 2
_BATCH = 5000
# Between two watches, in case something ends each at once.
_PAUSE = 0.5


class Latecomers:
    """Follows one kind from a resourceVersion on, under the CRD that it has now."""

    def __init__(self, run: Run, crd: Crd) -> None:
        self._run, self._crd, self.log = run, crd, WriteLog()
        self._resource = crd.resource(crd.readable_version or crd.storage_version)
        self._watch: Watch | None = None
        # The states that the CRD has had before its present one, since the first watch began.
        self._earlier: list[Crd] = []
        self._resuming, self._is_stopped = threading.Lock(), False
        self._unsaved: CrdsafeError | OSError | None = None

    def begin(self, since: int, *, same_crd: bool = True) -> None:
        cluster = self._run.cluster
        if same_crd:
            self._watch = cluster.watch(self._resource, since, self.log)
        if not self.is_watching:
            revisions: list[int] = []
            for manifest in cluster.list(self._resource, as_of=revisions.append):
                if written_at(manifest) > since:
                    self.log.add(manifest)
            self._watch = cluster.watch(self._resource, revisions[0], self.log)

    def keep_watching(self, resume_from: Callable[[], int | None]) -> None:
        """Any change to the CRD ends a watch. `resume_from` then says where the next begins, if one does."""

        def resume() -> None:
            while self._watch and not self.await_end(None):
                with self._resuming:
                    try:
                        if self._is_stopped or (since := resume_from()) is None:
                            return
                        self.begin(since, same_crd=False)
                    except ClusterError:
                        # The count says so where a kind cannot be read.
                        return
                    except (CrdsafeError, OSError) as error:
                        self._unsaved = error
                        return
                time.sleep(_PAUSE)

        threading.Thread(target=resume, daemon=True).start()

    def stop_resuming(self) -> None:
        with self._resuming:
            self._is_stopped = True

    @property
    def is_watching(self) -> bool:
        return bool(self._watch and not self._watch.ends_within(0))

    @property
    def failure(self) -> ClusterError | None:
        return self._watch.failure if self._watch else None

    def so_far(self) -> Iterator[list[Json]]:
        """In batches, those that were written since the last call and that still exist."""
        return _batches(_last_whole(writes) for writes in self.log.take() if not writes.is_gone)

    def await_end(self, seconds: float | None = _LONGEST_WATCH) -> ClusterError | None:
        """Once the CRD has been written. Returns why some writes may be missing."""
        if self._watch and not self._watch.ends_within(seconds):
            return ClusterError(f"the watch did not end within {seconds}s")
        return self.failure

    def up_to(self, written: Crd) -> Iterator[list[Json]]:
        """The rest, each as it was before that CRD took any value from it.

        One that it took nothing from may come twice: its last state before the CRD shows what people removed.
        """
        pruner, changed_at = Pruner(written, self._resource.version), written_at(written.manifest)

        def unpruned(writes: Writes) -> list[Json]:
            for was, now in pairwise(writes.states):
                if written_at(now) > changed_at and pruner.paths(was) - pruner.paths(now):
                    return [was]
            last = _last_whole(writes)
            before = [state for state in writes.states if written_at(state) < changed_at < written_at(last)]
            return [*before[-1:], last]

        existing = (writes for writes in self.log.take() if not writes.is_gone)
        return _batches(state for writes in existing for state in unpruned(writes))

    def save_up_to_change(self) -> int | None:
        """For a change that is not crdsafe's own write. Returns how far it got, or None if the CRD goes."""
        now, was = self._run.cluster.crd(self._crd.name), self._crd
        if now is None or now.terminating or now.metadata["uid"] != was.metadata["uid"]:
            return None
        if now.revision != was.revision:
            self.await_end()
            for batch in self.up_to(now):
                self.save(batch, now)
            self._earlier.append(was)
            self._crd = now
        return max(self.log.reached, self._run.saved_at[was.name])

    def save_if_changed_or_deleted(self) -> None:
        self.stop_resuming()
        if self._unsaved:
            raise self._unsaved
        if self.save_up_to_change() is None and self._watch:
            self._watch.ends_within(_LONGEST_DELETION)
            whole = ([s for s in writes.states if not _is_going(s)] for writes in self.log.take())
            for batch in _batches(states[-1] for states in whole if states):
                self.save(batch)

    def save(self, objects: Sequence[Json], written: Crd | None = None) -> None:
        """`written` is the CRD that some of them may have gone through already."""
        run, kind = self._run, self._crd.name
        if not (objects and (saved := run.saved)):
            return
        states = (*self._earlier, self._crd, written)
        pruners = [(crd, Pruner(crd, self._resource.version)) for crd in states if crd]

        def is_pruned(was: Json, now: Json) -> bool:
            passed = (pruner for crd, pruner in pruners if written_at(now) > written_at(crd.manifest))
            return any(pruner.paths(was) - pruner.paths(now) for pruner in passed)

        def later_wins(_: str, was: Json, now: Json) -> bool:
            if written_at(now) <= written_at(was) or is_pruned(was, now):
                stale[_uid(now)] = was
                return False
            return not run.edits_begun

        # With edits begun the saved copy stays, as the difference may be this run's work.
        stale: dict[str, Json] = {}
        latest = {ObjectName.of(found): found for found in objects}
        if written:
            self.save([found for found in objects if found is not latest[ObjectName.of(found)]])
        objects = list(latest.values())
        content = Content(Holds.SOME_OBJECTS, kind, self._resource, objects)
        add([content], run, later_wins, Scope() if run.edits_begun else saved.scope)
        for found in filterfalse(_is_going, objects) if run.edits_begun else ():
            last = last_seen(saved.journal.changes(_uid(found))) or stale.get(_uid(found))
            if last is None or (written_at(found) > written_at(last) and not is_pruned(last, found)):
                saved.journal.add(ObjectChange(Why.LATE, found))
            elif written_at(found) > written_at(last):
                # It has edits that the earlier copy lacks, and lacks what a CRD has pruned from that.
                whole = with_values(found, overlaid(values_of(last), values_of(found)))
                saved.journal.add(ObjectChange(Why.LATE, whole))

    def close(self) -> None:
        self.stop_resuming()
        if self._watch:
            self._watch.close()
        self.log.close()


@contextmanager
def following(kinds: Iterable[str], run: Run) -> Iterator[list[Latecomers]]:
    """Saves what is written to these kinds since their backup, if their CRDs change or go in this block."""
    crds = run.cluster.crds(sorted(run.saved_at.keys() & set(kinds))).values()
    with ExitStack() as stack:
        each = {c.name: stack.enter_context(closing(Latecomers(run, c))) for c in crds if c.readable_version}

        def begin(kind: str) -> None:
            # The count says so where a kind cannot be read.
            with suppress(ApiError):
                each[kind].begin(run.saved_at[kind], same_crd=not run.written[kind])
                each[kind].keep_watching(each[kind].save_up_to_change)

        concurrently(begin, each)
        yield list(each.values())
        for late in each.values():
            late.save_if_changed_or_deleted()


def note_if_late(resource: Resource, live: Json, run: Run) -> None:
    """Just before an object is deleted by name."""
    is_late = written_at(live) > run.saved_at.get(resource.qualified_name, 0)
    if run.saved and is_late and not _is_going(live):
        run.saved.journal.add(ObjectChange(Why.LATE, live))


def _batches(objects: Iterator[Json]) -> Iterator[list[Json]]:
    return iter(lambda: list(islice(objects, _BATCH)), [])


def _last_whole(writes: Writes) -> Json:
    """The deletion may be the command's own, and the undo leaves out what was saved as being deleted."""
    return next(filterfalse(_is_going, reversed(writes.states)), writes.states[-1])


def _is_going(manifest: Json) -> bool:
    return bool(dig(manifest, "metadata", "deletionTimestamp"))


def _uid(manifest: Json) -> str:
    return str(manifest["metadata"]["uid"])
