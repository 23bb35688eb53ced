"""`restore`: which backup, and the order of its plans.

A command that was run again has a backup for each try. Whichever is named, the last holds what all saved.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.backups.merge import merged
from kubectl_crdsafe.clients.backups.store import backup_root, choose, read_listing, verify
from kubectl_crdsafe.clients.backups.writer import close, passing_backup
from kubectl_crdsafe.clients.cluster import identity_of
from kubectl_crdsafe.core.carry_out import carry_out, carry_out_parts
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Outcome
from kubectl_crdsafe.features.restore.findings import other_cluster
from kubectl_crdsafe.features.restore.planner import RestorePlanner
from kubectl_crdsafe.features.restore.saved import RestoreOptions
from kubectl_crdsafe.kube.backup import Backup, BackupListing
from kubectl_crdsafe.releases.plan import ReleaseUndo


def restore(
    invocation: Invocation,
    wanted: str,
    options: RestoreOptions,
    release_undo: Callable[[Invocation, Backup], ReleaseUndo] | None = None,
) -> Outcome:
    """With `release_undo`, Helm takes the release back between two passes over the backup.

    The old release needs its CRDs and values first. The second pass drops the versions that the new release
    still used, and puts back whatever its controller erased in the meantime.
    """
    listing, here = read_listing(backup_root(invocation.backup_dir)), identity_of(invocation.cluster)
    named = choose(listing, wanted, here)
    last, options = _with_later_tries(invocation, listing, named, options)
    verify(last)
    with _as_before(named, last, options) as backup:
        findings = invocation.policy.judge(other_cluster(backup, here))
        is_elsewhere = any(finding.blocks for finding in findings)
        undo = release_undo(invocation, last) if release_undo and not is_elsewhere else ReleaseUndo()
        # Server-side Helm cannot apply an object that anyone last wrote at a version which has gone.
        migrate = options.migrate or bool(undo.plans)
        options = replace(options, rollbacks=undo.rollbacks, migrate=migrate)
        planner = RestorePlanner(invocation, last, listing, options, (*findings, *undo.findings), backup)
        if planner.bare.blockers:
            return carry_out(planner.bare, invocation)
        parts = [planner.listing, planner.unlistable_crds, planner.converting_back]
        if undo.plans:
            parts += [partial(planner.whole, undo, is_first_pass=True), *undo.plans, planner.listing]
        with_undo = partial(planner.whole, undo)
        outcome = carry_out_parts(parts, planner.whole, invocation, with_undo, [planner.collected_meanwhile])
    if not (outcome.exit_code() or invocation.dry_run or invocation.policy.exclude):
        # What was undone is no try for the next run of that command to continue.
        close(last)
    return outcome


def _with_later_tries(
    invocation: Invocation, listing: BackupListing, named: Backup, options: RestoreOptions
) -> tuple[Backup, RestoreOptions]:
    """The command that an early try printed lacks the flags that only later tries came to need."""
    last = listing.last_try(named)
    added = [flag for flag in last.attempt.restore_flags if flag not in named.attempt.restore_flags]
    if last is not named:
        also = f" Undoing them needs {' and '.join(added)}, so that is added." if added else ""
        note = f"That command was tried again. {last.id} holds what all its tries saved.{also}"
        invocation.console.note(note)
    return last, replace(
        options,
        overwrite=options.overwrite or "--overwrite" in added,
        revive=options.revive or "--revive" in added,
        migrate=options.migrate or "--migrate" in added,
    )


@contextmanager
def _as_before(named: Backup, last: Backup, options: RestoreOptions) -> Iterator[Backup]:
    """A later try keeps the edits made in between. `--overwrite` asks for what the named one found."""
    if named is last or not options.overwrite:
        yield last
        return
    verify(named)
    with passing_backup(last, merged(named, last, lambda *_: False)) as joined:
        yield joined
