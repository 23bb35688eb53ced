"""The steps that plans are made of. They are data: `execute` performs them and `report` shows them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.objects import CRDS, Json, Resource
from kubectl_crdsafe.model.pace import OBJECTS_PER_SECOND
from kubectl_crdsafe.model.words import counted


@dataclass(frozen=True, order=True)
class Permission:
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def to(cls, verb: str, resource: Resource, namespace: str = "", name: str = "") -> "Permission":
        return cls(verb, resource.group, resource.plural, namespace, name)


class Step(ABC):
    # The step's stable name in JSON reports.
    action: ClassVar[str]
    # A step that goes without saying: a report lists the steps only if there is another.
    routine: ClassVar[bool] = False

    @property
    @abstractmethod
    def target(self) -> str: ...

    @abstractmethod
    def describe(self) -> str:
        """An imperative phrase, such as `update widgets.example.com`."""

    @property
    def irreversible(self) -> bool:
        return False

    @property
    def permissions(self) -> tuple[Permission, ...]:
        """What the step needs beyond what planning has already used. Checked before the first write."""
        return ()


@dataclass(frozen=True)
class SaveBackup(Step):
    action = "backup"
    routine = True
    crds: tuple[Crd, ...] = ()
    # The CRDs whose every object is saved too.
    objects_of: tuple[Crd, ...] = ()
    # Single objects of any kind, read afresh and saved whole. Only their metadata need be given.
    objects: tuple[tuple[Resource, Json], ...] = ()
    # Whether later steps store objects at a version that a saved CRD lacks, so that undoing them migrates.
    undo_migrates: bool = False

    @property
    def target(self) -> str:
        return "backup"

    def describe(self) -> str:
        parts = [
            counted(len(self.crds), "CRD") if self.crds else "",
            f"the objects of {counted(len(self.objects_of), 'CRD')}" if self.objects_of else "",
            counted(len(self.objects), "object") if self.objects else "",
        ]
        return "back up " + " and ".join(filter(None, parts))

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to("list", crd.resource(crd.storage_version)) for crd in self.objects_of)


@dataclass(frozen=True)
class CrdStep(Step):
    """A step on one CRD."""

    crd: Crd

    @property
    def target(self) -> str:
        return self.crd.name

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", CRDS, name=self.crd.name),)


@dataclass(frozen=True)
class ApplyCrd(CrdStep):
    """Make the live CRD equal to `crd`, provided it is still what the plan saw or an earlier step left."""

    action = "apply-crd"
    live: Crd | None
    manager: str
    # Set on a stage on the way to the final CRD: how it differs from that.
    note: str = ""

    def describe(self) -> str:
        return f"{'update' if self.live else 'create'} {self.crd.name}" + (self.note and f" ({self.note})")

    @property
    def permissions(self) -> tuple[Permission, ...]:
        creating = () if self.live else (Permission.to("create", CRDS, name=self.crd.name),)
        return super().permissions + creating


@dataclass(frozen=True)
class AnnotateCrd(CrdStep):
    """Set annotations on a live CRD, or with None remove them."""

    action = "annotate-crd"
    annotations: dict[str, str | None]
    purpose: str
    # It puts back what Helm may have removed, and so is due even if Helm fails.
    restores: bool = False

    def describe(self) -> str:
        return f"{self.purpose} {self.crd.name}"


@dataclass(frozen=True)
class AwaitCrds(Step):
    """Wait until these CRDs are established, in discovery, and served with the schema last applied."""

    action = "wait"
    routine = True
    names: tuple[str, ...]

    @property
    def target(self) -> str:
        return ",".join(self.names)

    def describe(self) -> str:
        return f"wait for {counted(len(self.names), 'CRD')} to be served"


@dataclass(frozen=True)
class MigrateObjects(CrdStep):
    """Rewrite every object at the storage version, mend `managedFields`, then trim `storedVersions`.

    `crd` is the CRD as earlier steps leave it.
    """

    action = "migrate"
    # The versions that a later step removes or stops serving: no `managedFields` entry may still name one.
    retiring: tuple[str, ...] = ()
    rate: float = OBJECTS_PER_SECOND

    def describe(self) -> str:
        return f"rewrite every {self.crd.kind} as {self.crd.storage_version}, then trim storedVersions"

    @property
    def irreversible(self) -> bool:
        return True

    @property
    def permissions(self) -> tuple[Permission, ...]:
        objects = self.crd.resource(self.crd.storage_version)
        status = Permission("patch", CRDS.group, f"{CRDS.plural}/status", name=self.crd.name)
        return (*(Permission.to(verb, objects) for verb in ("get", "list", "patch")), status)


@dataclass(frozen=True)
class SwitchConversion(ApplyCrd):
    """Apply `crd` once its webhook is there, and put the previous CRD back unless conversion then works."""

    action = "switch-conversion"
    timeout: float = 0
    if_it_fails: str = ""

    def describe(self) -> str:
        return f"try the conversion webhook of {self.crd.name}, and go back if it does not answer"
