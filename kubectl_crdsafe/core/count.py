"""Reads the scope again once the steps have run, and compares it with the backup, an object at a time.

It runs after a failure too. Other people go on working meanwhile, so their edits and deletions are tallied,
and only what nothing explains is a loss.
"""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from itertools import compress

from kubectl_crdsafe.clients.backups.store import as_found, crd_manifests, manifests
from kubectl_crdsafe.clients.cluster import begun, concurrently, in_advance
from kubectl_crdsafe.clients.lists import PAGE_SIZE
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.listing import is_conversion_failure
from kubectl_crdsafe.core.losses import Announcements, CountSheet, ValueCount, loss_findings, lost_in_move
from kubectl_crdsafe.core.plan import Count, Outcome
from kubectl_crdsafe.core.run import Run, Saved
from kubectl_crdsafe.errors import ApiError, ClusterError, CrdsafeError, ExitCode, InterruptError
from kubectl_crdsafe.kube.backup import BackupFile, Holds, ObjectChange, Why, last_seen, standing_promises
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import (
    CRDS,
    Json,
    ObjectName,
    ObjectPath,
    Resource,
    annotations_of,
    group_version_of,
)
from kubectl_crdsafe.kube.values import ABSENT, contains, value_at, values_of, with_each
from kubectl_crdsafe.words import counted

# The CRD as it is now, if that can be read, and the objects, unless no version shows them.
_Live = tuple[Crd | None, Iterator[Json] | None]


def counted_outcome(outcome: Outcome, run: Run) -> Outcome:
    """The outcome with its count. A loss, or a kind that no longer lists, makes it a failure."""
    error, saved = outcome.error, run.saved
    outcome = replace(outcome, backups=tuple(run.backups))
    if saved is None or all(isinstance(step, SaveBackup) for step in outcome.plan.steps):
        return replace(outcome, findings=tuple(run.findings))
    sheet, files = saved.sheet, as_found(saved.backup).files
    try:
        problems = _Counter(run, saved).count([file for file in files if file.holds is not Holds.CRD])
    except KeyboardInterrupt:
        problems = [InterruptError("interrupted before every object was counted")]
    except (CrdsafeError, OSError) as failure:
        problems = [CrdsafeError(f"cannot count the objects: {failure}")]
    finally:
        run.stop_following()
    undo = run.backups[-1].undo_command
    if sheet.hurt:
        problems.insert(0, _loss(sheet))
    for problem in problems:
        problem.next_step = f"To bring back what was saved: {undo}"
        if error:
            error.problem += "" if problem.problem == error.problem else f"\nAlso, {problem.problem}"
        error = error or problem
    if error and sheet.hurt:
        error.exit_code = ExitCode.ERROR
    total = sum(file.count for file in files if file.holds not in (Holds.CRD, Holds.OLDER_VERSION))
    not_counted = total - sheet.objects
    count = Count(sheet.objects, sheet.changed_by_others, len(sheet.hurt), not_counted, bool(problems))
    return replace(outcome, error=error, findings=(*loss_findings(sheet, undo), *run.findings), count=count)


def count_while_served(crd: str, retiring: Collection[str], run: Run) -> None:
    """After a migration. Once a version has gone, what only it showed can be compared with nothing."""
    if not ((saved := run.saved) and (live := run.cluster.crd(crd))):
        return
    due = [
        file
        for file in as_found(saved.backup).files
        if file.resource.qualified_name == crd and file.resource.version in retiring
        if file.holds is Holds.OLDER_VERSION or live.conversion_webhook is not None
    ]
    _Counter(run, saved, is_last=False).count(due)
    if any(kind == crd for kind, _ in saved.sheet.losses):
        raise ClusterError(_loss(saved.sheet).problem, f"To bring them back: {run.backups[-1].undo_command}")


def _loss(sheet: CountSheet) -> CrdsafeError:
    return CrdsafeError(f"{counted(len(sheet.hurt), 'object')} lost values, or went, against the plan")


class _Counter:
    def __init__(self, run: Run, saved: Saved, *, is_last: bool = True) -> None:
        self._run, self._saved, self._sheet, self._is_last = run, saved, saved.sheet, is_last
        self._backup = as_found(saved.backup)
        self._crds = {name: Crd(manifest) for name, manifest in crd_manifests(self._backup).items()}
        deletions = saved.scope.deletions
        self._asked_to_go = {found.uid for deletion in deletions for found in deletion.objects}
        self._may_go = {found.uid for deletion in deletions for found in deletion.going}

    def count(self, files: list[BackupFile]) -> list[CrdsafeError]:
        """Returns what kept some objects from being counted, where that is a failure."""
        problems = []
        for file, lives in in_advance(self._opened, [file for file in files if file.count]):
            try:
                self._count(file, *lives.result())
            except ApiError as error:
                if error.is_outage:
                    raise
                # Without --wait, the controller behind a conversion webhook may simply not be up yet.
                if error.status == 403 or is_conversion_failure(error):
                    self._run.console.note(f"Not counted: {error.problem}")
                else:
                    problems.append(CrdsafeError(error.problem))
        return problems

    def _opened(self, file: BackupFile) -> tuple[BackupFile, Future[_Live]]:
        return file, in_background(lambda: self._live(file))

    def _live(self, file: BackupFile) -> _Live:
        cluster, resource = self._run.cluster, file.resource
        found = None if is_built_in(resource.group) else cluster.get_if_allowed(CRDS, resource.qualified_name)
        crd = Crd(found) if found else None
        if self._has_gone(resource.qualified_name, crd):
            return None, iter(())
        if crd and resource.version not in crd.served_versions:
            if file.holds is Holds.OLDER_VERSION or crd.readable_version is None:
                return crd, None
            resource = crd.resource(crd.readable_version)
        if file.holds is Holds.SOME_OBJECTS:
            return crd, cluster.get_each(resource, map(ObjectName.of, manifests(self._backup, file)))
        return crd, begun(cluster.list(resource))

    def _has_gone(self, kind: str, crd: Crd | None) -> bool:
        """Whether the CRD that was saved has been deleted, or is being."""
        was = self._crds.get(kind)
        return bool(was and (crd is None or crd.terminating or crd.metadata["uid"] != was.metadata["uid"]))

    def _count(self, file: BackupFile, crd: Crd | None, lives: Iterator[Json] | None) -> None:
        kind, sheet, is_second = file.resource.qualified_name, self._sheet, file.holds is Holds.OLDER_VERSION
        # Anybody's write erases what only an older version shows, so that counts only if the run could.
        if lives is None or (is_second and kind not in self._saved.scope.needed):
            return
        announced, gone = Announcements(self._run.told, kind), self._has_gone(kind, crd)
        values = self._values(file, crd, announced)
        is_tallied = self._is_last and not is_second
        for saved, live in paired(manifests(self._backup, file), lives):
            if live and not self._is_doomed(saved, live, announced):
                by_others = values is not None and self._compare(kind, saved, live, values)
            else:
                by_others = is_tallied and self._explain_absence(kind, saved, announced, with_crd=gone)
                if live and is_tallied:
                    self._note_if_hook(saved, live)
            if is_tallied:
                sheet.objects += 1
                sheet.changed_by_others += by_others
                if sheet.objects % PAGE_SIZE == 0:
                    self._run.console.progress(f"Counting: {counted(sheet.objects, 'object')}")
        sheet.compared.add(file.resource)

    def _values(self, file: BackupFile, crd: Crd | None, announced: Announcements) -> ValueCount | None:
        """None where only a webhook's other shape is left, so that just the objects can be counted."""
        kind, version = file.resource.qualified_name, file.resource.version
        was = self._crds.get(kind)
        states = [*self._run.written[kind], *([crd] if crd else [])]
        converts = any(each and each.conversion_webhook is not None for each in (was, *states))
        if crd and converts and version not in crd.served_versions:
            if file.resource not in self._sheet.compared:
                self._run.console.note(f"{kind} no longer serves {version}, so its values were not compared.")
            return None
        since = {each.revision: each for each in states}
        is_unchanged = was is None or since.keys() <= {was.revision}
        later = [] if is_unchanged else list(since.values())
        erased = Announcements(self._run.erased_by_writes, kind)
        return ValueCount(version, was or crd, later, announced, erased, converts=converts)

    def _compare(self, kind: str, saved: Json, live: Json, values: ValueCount, catch_up: bool = True) -> bool:
        """Whether someone else has changed it."""
        uid, journal = saved["metadata"]["uid"], self._saved.journal
        changes = [c for c in journal.changes(uid) if c.before["apiVersion"] == saved["apiVersion"]]
        promises, late = standing_promises(changes), last_seen(changes)
        if promises and not self._is_last:
            # The step that made them may be yet to come.
            return False
        found = values.compare(saved, live, changes)
        if found.lost and catch_up and (follower := self._run.followers.get(kind)):
            # Someone may have removed the value on purpose since the last step.
            follower.note_writes_up_to(live)
            return self._compare(kind, saved, live, values, catch_up=False)
        if found.lost:
            self._sheet.note_loss(kind, ObjectName.of(saved), found.lost)
        if gone := [*found.lost, *found.accepted]:
            had = late if late and all(value_at(late, path) is not ABSENT for path in gone) else saved
            left = with_each(had, ((path, value_at(live, path)) for path in gone))
            journal.add(ObjectChange(Why.LOST, had, left))
        if promises and promises[-1].after is None:
            # Now that the result is known, an undo can tell it from a later edit.
            journal.add(ObjectChange(Why.PROMISED, saved, live))
        # What the rollback of `--atomic` has made of it is Helm's work too.
        undone = self._saved.scope.undone(kind, saved)
        return found.edited and (undone is saved or not contains(values_of(live), values_of(undone)))

    def _note_if_hook(self, saved: Json, live: Json) -> None:
        """Helm deletes a hook and creates it anew. To the undo, that is an edit of one object."""
        uid = saved["metadata"]["uid"]
        is_anew = uid != live["metadata"]["uid"] and saved["apiVersion"] == live["apiVersion"]
        is_hook = HELM_HOOK in annotations_of(live) and not is_built_in(group_version_of(saved)[0])
        if is_anew and is_hook and uid in self._asked_to_go:
            before, after = ({k: v for k, v in each.items() if k != "status"} for each in (saved, live))
            self._saved.journal.add(ObjectChange(Why.PROMISED, before, after))

    def _is_doomed(self, saved: Json, live: Json, announced: Announcements) -> bool:
        """Whether it is on its way out. The garbage collector may take half a minute to come for it."""
        uid = saved["metadata"]["uid"]
        if live["metadata"]["uid"] != uid or live["metadata"].get("deletionTimestamp"):
            return True
        return uid in self._may_go and not announced.name_object(ObjectName.of(saved)) and uid in self._going

    @cached_property
    def _going(self) -> set[str]:
        """The uids of what goes with the deletions that have really taken place."""

        def has_gone(found: LiveObject) -> bool:
            live = self._run.cluster.get(found.resource, found.name.name, found.name.namespace)
            return live is None or (now := LiveObject.of(found.resource, live)).deleting or now != found

        going = set()
        for deletion in self._saved.scope.deletions:
            causes = list(deletion.by_cause)
            gone = tuple(compress(causes, concurrently(has_gone, causes)))
            going |= {found.uid for found in replace(deletion, objects=gone).going}
        return going

    def _explain_absence(self, kind: str, saved: Json, announced: Announcements, *, with_crd: bool) -> bool:
        """Whether someone else has deleted it."""
        uid, name = saved["metadata"]["uid"], ObjectName.of(saved)
        if moves := [change for change in self._saved.journal.changes(uid) if change.why is Why.MOVED]:
            if lost := [p for p in self._lost_in(moves[-1]) if not announced.name_value(name, p)]:
                self._sheet.note_loss(kind, name, lost)
            return False
        crd = self._crds.get(kind)
        was_going = saved["metadata"].get("deletionTimestamp") or (crd and crd.terminating)
        if was_going or uid in self._asked_to_go or announced.name_object(name):
            return False
        if with_crd or uid in self._may_go:
            self._sheet.note_loss(kind, name, [()])
            return False
        return True

    def _lost_in(self, move: ObjectChange) -> list[ObjectPath]:
        """What the copy was never given, and what it was given and does not have."""
        assert move.after
        name, (group, version) = ObjectName.of(move.after), group_version_of(move.after)
        resource = Resource(group, version, move.plural, move.after["kind"], bool(name.namespace))
        if (twin := self._run.cluster.get(resource, name.name, name.namespace)) is None:
            return [()]
        return lost_in_move(move, twin)


def paired(saved: Iterable[Json], lives: Iterator[Json]) -> Iterator[tuple[Json, Json | None]]:
    """Both mostly come in etcd's order, so only what is out of step is held."""
    waiting: dict[str, Json] = {}
    ahead: dict[str, Json] = {}
    reached: str | None = ""
    for manifest in saved:
        waiting[key := str(ObjectName.of(manifest))] = manifest
        if key in ahead:
            yield waiting.pop(key), ahead.pop(key)
        while reached is not None and reached < key:
            live = next(lives, None)
            reached = (live and str(ObjectName.of(live))) or None
            if live and reached:
                if reached in waiting:
                    yield waiting.pop(reached), live
                else:
                    ahead[reached] = live
        if reached is None:
            yield from ((each, None) for each in waiting.values())
            waiting.clear()
    for live in lives if waiting else ():
        if found := waiting.pop(str(ObjectName.of(live)), None):
            yield found, live
    yield from ((each, None) for each in waiting.values())
