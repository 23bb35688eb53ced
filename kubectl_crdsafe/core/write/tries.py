"""Tells a retry from new work, so that one undo covers all the tries of a command and nothing else.

A backup stays open until its command ends well. The next try continues it, and so holds its contents too.
"""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from kubectl_crdsafe.clients.backups.store import (
    backup_root,
    crd_manifests,
    open_ids,
    read_backups,
    read_index,
    verify,
)
from kubectl_crdsafe.clients.backups.writer import close
from kubectl_crdsafe.clients.identity import identity_of
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.model.plan import Action, Plan, SavedBackup
from kubectl_crdsafe.core.release_lineage import Lineage
from kubectl_crdsafe.core.write.run import Run
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.backup import RETRY_WINDOW, Attempt, Backup
from kubectl_crdsafe.kube.crd import Crd

# A failed install is retried as `upgrade --install`.
_SAME_VERB = {"install": "upgrade"}
# What people run between two tries to get the command through.
_ON_THE_WAY = ("backup", "unstick")


def attempt_at(plan: Plan) -> Attempt:
    """Flags are no part of it, since a retry often adds one."""
    heading = plan.heading
    if heading.release:
        # A retry may bring a mended chart, or start from the one that the last try got installed.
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


def begin(attempt: Attempt, run: Run) -> None:
    """Finds the open backup that this run is to continue, if there is one."""
    is_first, run.attempt = run.saved is None, run.attempt.followed_by(attempt)
    if not is_first or run.earlier:
        return
    try:
        root = backup_root(run.backup_dir)
    except InputError:
        return
    if not (attempt.subjects and (still_open := open_ids(root))):
        return
    here = identity_of(run.cluster)
    newest_first = [b for b in reversed(read_backups(root).backups) if b.cluster.is_same(here)]
    for position, earlier in enumerate(newest_first):
        if _verb(earlier.verb) == _verb(run.verb) and set(earlier.attempt.subjects) & set(attempt.subjects):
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


def finish(backups: Iterable[SavedBackup]) -> None:
    """The command has ended well."""
    for saved in backups:
        close(read_index(Path(saved.path)))


def _why_unrelated(earlier: Backup, since: list[Backup], run: Run) -> str:
    if datetime.now(UTC) - earlier.created > RETRY_WINDOW:
        return f"it is more than {RETRY_WINDOW.days} days old"
    try:
        verify(earlier)
    except InputError as error:
        return error.problem
    saved = crd_manifests(earlier)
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
        # A retry may mend what the last try did not get to write, or put right what a hook wrote unasked.
        settled = name in meant and written == bool(meant[name])
        if settled and means.get(name) and means[name] != meant[name]:
            return f"it was to leave {name} otherwise"
    return ""


def _verb(verb: str) -> str:
    return _SAME_VERB.get(verb, verb)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
