"""A backup, as its index describes it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import Resource


@dataclass(frozen=True)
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
    # Second copies of objects that show more at an older version. Their CRD cannot store those values again.
    OLDER_VERSION = "older-version"


@dataclass(frozen=True)
class BackupFile:
    # Relative to the backup's folder, with `/` between its two parts.
    path: str
    holds: Holds
    resource: Resource
    count: int
    sha256: str


@dataclass(frozen=True)
class Backup:
    folder: Path
    created: datetime
    # The program and its verb. Arguments can hold credentials, so they are not kept.
    command: str
    cluster: ClusterIdentity
    files: tuple[BackupFile, ...]

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def taken_by_restore(self) -> bool:
        return self.command.endswith(" restore")

    @property
    def crd_files(self) -> list[BackupFile]:
        return [file for file in self.files if file.holds is Holds.CRD]

    @property
    def object_files(self) -> list[BackupFile]:
        return [file for file in self.files if file.holds in (Holds.ALL_OBJECTS, Holds.SOME_OBJECTS)]

    @property
    def object_count(self) -> int:
        return sum(file.count for file in self.object_files)


@dataclass(frozen=True)
class Shelf:
    """The backups in one folder."""

    root: Path
    # Oldest first.
    backups: tuple[Backup, ...]
    # Those whose index cannot be read, by ID.
    unreadable: dict[str, InputError]
