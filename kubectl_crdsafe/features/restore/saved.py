"""What a restore knows of each saved kind and object, and how a saved manifest becomes a new object.

A backup can be large, so a plan holds where each object is in its file. The manifest is read again when it is
written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.features.restore.built_ins import without_generated
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import BackupFile, ObjectChange
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import (
    Json,
    ObjectName,
    Resource,
    SchemaPath,
    annotations_of,
    group_version_of,
)
from kubectl_crdsafe.releases.plan import Rollbacks

# On a restored object until its status, owners and field managers are back, so that a later run knows what
# is left to do. The value is its saved uid.
RESTORING = "crdsafe/restoring"
_GARBAGE_COLLECTORS_FINALIZERS = ("orphan", "foregroundDeletion")


@frozen
class RestoreOptions:
    overwrite: bool = False
    revive: bool = False
    migrate: bool = False
    rate: float = OBJECTS_PER_SECOND
    # In the pass before Helm takes a release back, whose webhooks may stand in the way until then.
    is_provisional: bool = False
    # In that pass, the owners that Helm has yet to replace. Whatever was linked to one would go with it.
    passing_owners: frozenset[tuple[str, str, str]] = frozenset()
    rollbacks: Rollbacks = field(default_factory=Rollbacks)
    # If given, the uids of the only objects and CRDs to restore.
    only: frozenset[str] | None = None
    # By the uid of an owner that was copied to another CRD, how a reference names the copy.
    copies: Mapping[str, Json] = field(default_factory=dict)

    def new_owner(self, reference: Json) -> Json:
        return reference | self.copies.get(reference["uid"], {})

    def is_passing(self, owner: Json) -> bool:
        return owner_key(owner) in self.passing_owners


class Check(NamedTuple):
    """A check that could refuse a restore, and where it is: a CEL rule, or else a keyword of the schema."""

    version: str
    path: SchemaPath
    text: str
    keyword: str = ""


class RestoreAction(Enum):
    CREATE = auto()
    # An interrupted restore began on it.
    FINISH = auto()
    FIX = auto()
    OVERWRITE = auto()

    INTACT = auto()
    EDITED = auto()
    # Another object has its name now, and lacks something of the saved one.
    REPLACED = auto()
    WAS_BEING_DELETED = auto()
    IS_BEING_DELETED = auto()
    NO_NAMESPACE = auto()
    NOT_SERVED = auto()

    @property
    def writes(self) -> bool:
        actions = RestoreAction.CREATE, RestoreAction.FINISH, RestoreAction.FIX, RestoreAction.OVERWRITE
        return self in actions


@dataclass(frozen=True, eq=False)
class SavedKind:
    """One file of objects, and the CRDs that bear on it."""

    file: BackupFile
    # The CRD as the restore leaves it; None for a built-in kind.
    crd: Crd | None
    # What the CRD is known to have been since the backup: the schemas that may have pruned values.
    since: tuple[Crd, ...] = ()
    journal: Journal | None = None
    # Whether each object is wanted just as it was saved, without what others wrote while the command ran.
    as_found: bool = False
    has_saved_crd: bool = False
    # The uids, in the backup, of the objects that an earlier pass of this restore has created anew.
    recreated: frozenset[str] = frozenset()
    rollbacks: Rollbacks = field(default_factory=Rollbacks)
    # The version to create the objects at, if not the one that they were read at.
    version: str = ""

    @property
    def resource(self) -> Resource:
        return replace(self.file.resource, version=self.version) if self.version else self.file.resource

    @property
    def has_status_subresource(self) -> bool:
        """False for a built-in kind, whose status is its controller's to work out again."""
        return self.crd is not None and self.crd.has_status_subresource(self.resource.version)

    def changes(self, uid: str) -> Sequence[ObjectChange]:
        return self.journal.changes(uid) if self.journal else ()

    @property
    def is_converted(self) -> bool:
        """Whether a webhook has had a part, so that versions may differ by more than their names."""
        return any(crd and crd.conversion_webhook is not None for crd in (self.crd, *self.since))


@dataclass(frozen=True, slots=True)
class SavedObject:
    kind: SavedKind
    offset: int
    name: ObjectName
    uid: str
    owners: tuple[Json, ...]
    action: RestoreAction
    # Empty where nothing has its name.
    live_uid: str = ""
    # The pruned values that come back, and those whose list item cannot be told any more.
    recovered: tuple[str, ...] = ()
    unplaced: tuple[str, ...] = ()
    # The values that it does not get back, since the saved CRD has no place for them.
    left_out: tuple[str, ...] = field(default=(), kw_only=True)
    # The checks that could refuse it, or its pruned values.
    in_the_way: frozenset[Check] = frozenset()
    # The ServiceAccount that must exist before it can.
    account: str = ""
    # What it is to become, where its list items can be told apart only by what the saved CRD will hide.
    planned: Json | None = field(default=None, compare=False)

    @property
    def exists_afterwards(self) -> bool:
        stays = bool(self.live_uid) and self.action is not RestoreAction.IS_BEING_DELETED
        return self.action is RestoreAction.CREATE or stays

    def __str__(self) -> str:
        return f"{self.kind.resource.kind} {self.name}"


@frozen
class Dependent:
    """A live object of any kind whose owners have, or will have, new uids."""

    resource: Resource
    name: ObjectName
    # Empty for a CRD that the restore has yet to create.
    uid: str
    # Its references to them, with the old uids.
    owners: tuple[Json, ...]
    # Whether it still carries one of those, which the garbage collector would delete it for.
    dangling: bool

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.name}"


@frozen
class BackupComparison:
    """A backup's objects, compared with the cluster."""

    objects: tuple[SavedObject, ...] = ()
    dependents: tuple[Dependent, ...] = ()
    # The objects to be created that have an owner in neither the backup nor the cluster.
    orphans: tuple[SavedObject, ...] = ()
    # Those that the server refused in a dry run, with its reason.
    refused: tuple[tuple[SavedObject, str], ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    # The CRDs that come back without an owner, as that is in neither the backup nor the cluster.
    orphaned_crds: tuple[str, ...] = ()


def creatable(saved: Json, owners: list[Json]) -> Json:
    """A saved manifest without the metadata that the server sets."""
    was = saved["metadata"]
    kept = ("name", "generateName", "namespace", "labels", "annotations")
    metadata = {key: was[key] for key in kept if key in was}
    finalizers = [name for name in was.get("finalizers") or [] if name not in _GARBAGE_COLLECTORS_FINALIZERS]
    metadata |= {"finalizers": finalizers, "ownerReferences": owners}
    return without_generated({**saved, "metadata": metadata})


def annotated(manifest: Json, key: str, value: str) -> Json:
    annotations = {**annotations_of(manifest), key: value}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


def with_owners(references: list[Json], added: list[Json]) -> list[Json]:
    """An object can have one controller only, and one that has adopted it meanwhile keeps it."""
    merged = {owner_key(reference): reference for reference in references}
    for reference in added:
        rivals = (other for key, other in merged.items() if key != owner_key(reference))
        if not (reference.get("controller") and any(other.get("controller") for other in rivals)):
            merged[owner_key(reference)] = reference
    return list(merged.values())


def lacks_owner(references: list[Json], owner: Json) -> bool:
    """Whether it is not among them, and no other controller has taken its place."""
    return len(with_owners(references, [owner])) > len(references)


def owner_key(reference: Json) -> tuple[str, str, str]:
    """What a reference names, whichever version and uid it has."""
    return group_version_of(reference)[0], reference["kind"], reference["name"]
