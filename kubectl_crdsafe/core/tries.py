"""Tells a retry from new work, so that one undo covers all the tries of a command and nothing else.

A backup stays open until its command ends well. The next try continues it, and so holds its contents too. It
also notes which Helm revisions the command made, so that they can be told from later ones.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

from kubectl_crdsafe.clients.backups import store as backup_store
from kubectl_crdsafe.clients.backups.writer import close
from kubectl_crdsafe.clients.cluster import identity_of
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.codec.stored_manifest import deploys_the_same
from kubectl_crdsafe.core.backup import note_attempt, whole_attempt
from kubectl_crdsafe.core.plan import Action, Plan, SavedBackup
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.errors import ClusterError, InputError
from kubectl_crdsafe.kube.backup import RETRY_WINDOW, Attempt, Backup, ReleaseBefore
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import Release, Revision

# A failed install is retried as `upgrade --install`.
_SAME_VERB = {"install": "upgrade"}
# What people run between two tries to get the command through.
_ON_THE_WAY = ("backup", "unstick")


def attempt_at(plan: Plan) -> Attempt:
    """Flags are no part of it, since a retry often adds one."""
    heading = plan.heading
    if heading.release:
        # A retry may bring a fixed chart, or start from the one that the last try got installed.
        subjects = [f"{heading.release} to {heading.after}"]
        # One that stays on the old chart is a hotfix.
        subjects += [f"{heading.release} from {heading.before}"] if heading.before != heading.after else []
    else:
        subjects = [_digest([heading.after, *sorted(entry.name for entry in plan.crds)])]
    goals = {entry.name: "" for entry in plan.crds if entry.action is Action.UNCHANGED}
    # The other versions may be there only for the moment, and differ from try to try.
    applied = (step.applies for step in plan.steps if step.applies)
    goals |= {crd.name: _digest(crd.versions[crd.storage_version]) for crd in applied}
    return Attempt(tuple(subjects), tuple(goals.items()))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def begin(attempt: Attempt, run: Run) -> None:
    """Finds the open backup that this run is to continue, if there is one."""
    is_first, run.attempt = run.saved is None, run.attempt.followed_by(attempt)
    if not is_first or run.earlier:
        return
    try:
        root = backup_store.backup_root(run.backup_dir)
    except InputError:
        return
    still_open = {b.id: b for b in backup_store.open_backups(root)} if attempt.subjects else {}

    def is_alike(earlier: Backup) -> bool:
        same_verb = _verb(earlier.verb) == _verb(run.verb)
        return same_verb and not set(earlier.attempt.subjects).isdisjoint(attempt.subjects)

    # An unrelated command that once failed is no reason to read every backup.
    if not (alike := list(filter(is_alike, still_open.values()))):
        return
    here = identity_of(run.cluster)
    if not any(earlier.cluster.is_same(here) for earlier in alike):
        return
    newest_first = [b for b in reversed(backup_store.read_listing(root).backups) if b.cluster.is_same(here)]
    for position, earlier in enumerate(newest_first):
        if is_alike(earlier):
            if earlier.id not in still_open:
                return
            if reason := _why_unrelated(earlier, newest_first[:position], run):
                run.console.note(
                    f"An earlier {earlier.verb} did not finish. Undoing this run will not undo that one, "
                    f"as {reason}. Its backup is {earlier.id}."
                )
                close(earlier)
            else:
                run.earlier = earlier
            return


def _verb(verb: str) -> str:
    return _SAME_VERB.get(verb, verb)


def _why_unrelated(earlier: Backup, since: list[Backup], run: Run) -> str:
    if datetime.now(UTC) - earlier.created > RETRY_WINDOW:
        return f"it is more than {RETRY_WINDOW.days} days old"
    try:
        backup_store.verify(earlier)
    except InputError as error:
        return error.problem
    saved = backup_store.crd_manifests(earlier)
    for other in since:
        if other.verb not in _ON_THE_WAY and (shared := saved.keys() & other.written_crds):
            return f"`{other.command}` has written {min(shared)} since"
    store = ReleaseStore(run.cluster)
    for release in earlier.attempt.releases:
        since_then = Lineage(store, release)
        if release.revision and not (release.uninstalls or since_then.target):
            return f"release {release.name} no longer has revision {release.revision}"
        if since_then.has_moved_on:
            return f"release {release.name} has been deployed since"
    meant, means = dict(earlier.attempt.goals), dict(run.attempt.goals)
    for name in sorted(saved.keys() | meant.keys()):
        was, live = (Crd(saved[name]), run.cluster.crd(name)) if name in saved else (None, None)
        if was and live and was.metadata["uid"] != live.metadata["uid"] and name not in meant:
            return f"{name} has been created anew since"
        written = bool(was and live and was.revision != live.revision)
        # A retry may fix what the last try did not get to write, or put right what a hook wrote unasked.
        settled = name in meant and written == bool(meant[name])
        if settled and means.get(name) and means[name] != meant[name]:
            return f"the earlier try wanted another schema for {name}"
    return ""


def finish(backups: Iterable[SavedBackup]) -> None:
    """The command has ended well."""
    for saved in backups:
        close(backup_store.read_index(Path(saved.path)))


@contextmanager
def noting_revisions(
    release: ObjectName | None, recipe: str, history: Sequence[Revision], run: Run
) -> Iterator[None]:
    """`history` is the release's just before Helm starts, and `recipe` that of the revision to come."""
    found = next((each for each in whole_attempt(run).releases if each.name == release), None)
    if not (found and run.saved):
        yield
        return
    coming = history[-1].number + 1 if history else 1
    # At once, since a run that is killed notes nothing afterwards.
    _note(replace(found, claims=(*found.claims, (coming, recipe))), run)
    yield
    with suppress(ClusterError):
        _note(_as_left(found, coming, run), run)


def _as_left(found: ReleaseBefore, coming: int, run: Run) -> ReleaseBefore:
    store = ReleaseStore(run.cluster)
    statuses = {revision.number: revision.status for revision in store.history(found.name)}
    if coming not in statuses or (run.helm.has_failed and statuses[coming] == "deployed"):
        return found
    # The rollback of `--atomic` comes next.
    back_to = store.read(found.name, coming + 1).rolled_back_to if coming + 1 in statuses else 0
    is_copy = back_to and back_to in (found.revision, *found.copies)
    return replace(
        found,
        own=(*found.own, coming),
        copies=(*found.copies, coming + 1) if is_copy else found.copies,
        installed=found.installed if found.revision else store.read(found.name, coming).installed,
        began=found.began or store.stored_at(found.name, coming),
    )


def _note(release: ReleaseBefore, run: Run) -> None:
    releases = {each.name: each for each in (*run.attempt.releases, release)}
    note_attempt(replace(run.attempt, releases=tuple(releases.values())), run)


class Lineage:
    """What has become of a Helm release since a command found it.

    A revision that the command did not make is somebody else's work, unless it is a rollback to a known one,
    or deploys exactly what that does.
    """

    def __init__(self, store: ReleaseStore, before: ReleaseBefore) -> None:
        self._before, self._starts = before, {before.revision, *before.copies}
        self.history = store.history(before.name)
        self._numbers = [revision.number for revision in self.history]
        self._stored = cache(lambda number: store.read(before.name, number))
        claimed = (n for n, made in before.claims if n in self._numbers and self._stored(n).recipe == made)
        self._own = sorted({*before.own, *claimed})
        self.last = self._stored(self._numbers[-1]) if in_effect(self.history) else None

    @cached_property
    def target(self) -> Release | None:
        """The revision to go back to. Once Helm has pruned that, a rollback to it does as well."""
        numbers = (self._before.revision, *reversed(self._numbers)) if self._before.revision else ()
        return next((r for r in self._read_each(numbers) if self._descends(r, self._starts)), None)

    @cached_property
    def own(self) -> list[Release]:
        """The command's revisions that Helm still has, oldest first."""
        return list(self._read_each(self._own))

    @cached_property
    def standing(self) -> Release | None:
        """The last revision, or the one before any rollbacks to the target that did not finish."""
        if self.last is None:
            return None
        for revision in reversed(self.history):
            release = self._stored(revision.number)
            is_later = revision.number > self._before.last and revision.number not in self._own
            goes_back = is_later and self.target and release.has_input_of(self.target)
            if revision.status == "deployed" or not goes_back:
                return release
        return self.last

    @property
    def is_back(self) -> bool:
        """As after `--atomic`, a command that stopped before Helm, or an earlier undo."""
        if self.last is None:
            return not self._before.revision
        status = self.history[-1].status
        if self.last.revision == self._before.last and status != "uninstalling":
            return self._is_same_installation(self.last)
        return status == "deployed" and self._is_like(self.last, self._starts)

    @property
    def has_moved_on(self) -> bool:
        before = self._before
        if self.standing is None:
            return bool(before.revision) and not before.uninstalls
        return not self._is_like(self.standing, {*self._starts, before.last, *self._own})

    def _is_like(self, release: Release, numbers: Collection[int]) -> bool:
        if self._descends(release, numbers):
            return True
        known = self._read_each(numbers) if self._is_same_installation(release) else ()
        same_input = filter(release.has_input_of, known)
        return any(deploys_the_same(release.manifest, each.manifest) for each in same_input)

    def _descends(self, release: Release, numbers: Collection[int]) -> bool:
        """Whether it is one of them, or a rollback to one, or to such a rollback."""
        earlier = release.rolled_back_to
        is_named = release.revision in numbers or (earlier and earlier in numbers)
        if is_named and self._is_same_installation(release):
            return True
        has_earlier = earlier in self._numbers and earlier < release.revision
        return has_earlier and self._descends(self._stored(earlier), numbers)

    def _read_each(self, numbers: Collection[int]) -> Iterator[Release]:
        stored = (self._stored(number) for number in numbers if number in self._numbers)
        return filter(self._is_same_installation, stored)

    def _is_same_installation(self, release: Release) -> bool:
        """A new installation uses the same numbers again."""
        return self._before.installed in ("", release.installed)
