"""A backup, as its index and its journal describe it.

A command that is run again after an interruption continues its earlier tries. Its backup then holds what they
saved too, so that one undo goes back to before the first.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource

# After this long, the same command is new work and no longer a retry.
RETRY_WINDOW = timedelta(days=7)


@frozen
class ClusterIdentity:
    # The uid of the kube-system namespace; empty where the account may not read it.
    uid: str
    server: str
    context: str

    def is_same(self, other: "ClusterIdentity") -> bool:
        """A rebuilt cluster can keep its address, so that decides only where a uid is unknown."""
        return self.uid == other.uid if self.uid and other.uid else self.server == other.server


class Holds(StrEnum):
    CRD = "crd"
    ALL_OBJECTS = "all-objects"
    SOME_OBJECTS = "some-objects"
    # Second copies at another stored version: all under a webhook, or else those that show more there.
    OLDER_VERSION = "older-version"


@frozen
class BackupFile:
    # Relative to the backup's folder, with `/` between its two parts.
    path: str
    holds: Holds
    resource: Resource
    count: int
    sha256: str


@frozen
class ReleaseBefore:
    """A Helm release as a command found it, and what the command has added to its history."""

    # With the namespace of its records.
    name: ObjectName
    # The revision to go back to, or 0 where the command installs it.
    revision: int
    # The highest revision there was.
    last: int
    # Which installation those numbers are of. Empty until an install has made its first revision.
    installed: str = ""
    uninstalls: bool = False
    # The revisions that the command made, and those by which `--atomic` went back to `revision`.
    own: tuple[int, ...] = ()
    copies: tuple[int, ...] = ()
    # When the first of its own was stored, by the server's clock.
    began: str = ""
    # For each run of Helm whose end was not seen, the number and recipe of the revision to come.
    claims: tuple[tuple[int, str], ...] = ()

    def followed_by(self, later: "ReleaseBefore") -> "ReleaseBefore":
        return replace(
            self,
            installed=later.installed or self.installed,
            own=tuple(sorted({*self.own, *later.own})),
            copies=tuple(sorted({*self.copies, *later.copies})),
            began=self.began or later.began,
            claims=tuple(sorted({*self.claims, *later.claims})),
        )


@frozen
class Attempt:
    """One try of a command: what tells its retry from other work, and what its undo needs."""

    # What it acts on. A retry shares at least one. With none, nothing continues this try.
    subjects: tuple[str, ...] = ()
    # For each CRD, a digest of the versions that it is to have. Empty for one that is to stay as it is.
    goals: tuple[tuple[str, str], ...] = ()
    # The IDs of the earlier tries, oldest first. This backup holds what they saved too.
    continues: tuple[str, ...] = ()
    restore_flags: tuple[str, ...] = ()
    releases: tuple[ReleaseBefore, ...] = ()
    # Whether it runs hooks, which may write any object, and may go on after the command has ended.
    hooks: bool = False

    def followed_by(self, later: "Attempt") -> "Attempt":
        # A CRD that the earlier one wrote is one that the later one finds unchanged.
        goals = dict(self.goals)
        goals |= {name: goal for name, goal in later.goals if goal or name not in goals}
        releases = {found.name: found for found in self.releases}
        releases |= {each.name: releases.get(each.name, each).followed_by(each) for each in later.releases}
        return Attempt(
            tuple(dict.fromkeys((*self.subjects, *later.subjects))),
            tuple(goals.items()),
            (*self.continues, *later.continues),
            tuple(sorted({*self.restore_flags, *later.restore_flags})),
            tuple(releases.values()),
            self.hooks or later.hooks,
        )


class Why(StrEnum):
    # A step means to change the object so. With no `after`, it replaces it whole.
    PROMISED = "promised"
    # It goes, and `after` is the copy that takes its place.
    MOVED = "moved"
    # `before` is the object as it was last written before its CRD changed or went.
    LATE = "late"
    # Someone has removed what an earlier line promised to carry over, and `before` is what they left.
    WITHDRAWN = "withdrawn"
    # The count found values missing, and `after` lacks them.
    LOST = "lost"
    # `before` is the record of a release that is uninstalled.
    RELEASE = "release"


@frozen
class ObjectChange:
    """One line of a backup's journal."""

    why: Why
    before: Json
    after: Json | None = None
    # Of a move: the plural of the copy's kind.
    plural: str = ""


def last_seen(changes: Sequence[ObjectChange]) -> Json | None:
    """What an object had come to be when its CRD changed or it went, if it was written after the backup."""
    return next((change.before for change in reversed(changes) if change.why is Why.LATE), None)


def standing_promises(changes: Sequence[ObjectChange]) -> list[ObjectChange]:
    """Of one object's lines, the promises that nobody has withdrawn. A watch may note a withdrawal late."""
    since = max((written_at(change.before) for change in changes if change.why is Why.WITHDRAWN), default=0)
    return [each for each in changes if each.why is Why.PROMISED and written_at(each.before) >= since]


@frozen
class Backup:
    folder: Path
    created: datetime
    # The program and its verb. Arguments can hold credentials, so they are not kept.
    command: str
    cluster: ClusterIdentity
    files: tuple[BackupFile, ...]
    attempt: Attempt = Attempt()

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def verb(self) -> str:
        return self.command.rpartition(" ")[2]

    @property
    def taken_by_restore(self) -> bool:
        return self.verb == "restore"

    @property
    def written_crds(self) -> set[str]:
        """Those that its command set out to write itself."""
        return {name for name, goal in self.attempt.goals if goal}

    @property
    def crd_files(self) -> list[BackupFile]:
        return [file for file in self.files if file.holds is Holds.CRD]

    @property
    def object_files(self) -> list[BackupFile]:
        return [file for file in self.files if file.holds in (Holds.ALL_OBJECTS, Holds.SOME_OBJECTS)]

    @property
    def object_count(self) -> int:
        return sum(file.count for file in self.object_files)


@frozen
class BackupListing:
    """The backups in one folder."""

    root: Path
    # Oldest first.
    backups: tuple[Backup, ...]
    # Those whose index cannot be read, by ID.
    unreadable: dict[str, InputError]

    def last_try(self, backup: Backup) -> Backup:
        """The backup that holds what all the tries of that command saved."""
        return self._last_tries.get(backup.id, backup)

    @cached_property
    def _last_tries(self) -> dict[str, Backup]:
        return {earlier: backup for backup in self.backups for earlier in backup.attempt.continues}


@frozen
class Retention:
    """Which backups `--prune` deletes: those that every limit given lets go."""

    # How many commands' backups stay, of each cluster.
    keep: int | None = None
    older_than: timedelta | None = None
    # If given, the backups taken through other contexts all stay.
    context: str = ""
