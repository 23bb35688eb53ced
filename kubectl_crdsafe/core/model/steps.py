"""The steps that plans are made of. They are data: `execute` performs them and `report` shows them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Resource
from kubectl_crdsafe.words import counted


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
    # Bookkeeping, which a shortened list of steps leaves out.
    minor: ClassVar[bool] = False
    # False for a step that is sure to leave every object alone.
    may_edit: ClassVar[bool] = True
    # It hands over to a deployer, which writes the release's templated CRDs and its objects.
    deploys: ClassVar[bool] = False
    # How to try again once Helm has begun, as an imperative phrase. Only the step that runs Helm knows.
    again: str = ""

    @property
    @abstractmethod
    def target(self) -> str: ...

    @abstractmethod
    def describe(self) -> str:
        """An imperative phrase, such as `update widgets.example.com`."""

    @property
    def routine(self) -> bool:
        """A step that goes without saying: a report lists the steps only if there is another."""
        return False

    @property
    def irreversible(self) -> bool:
        return False

    @property
    def applies(self) -> Crd | None:
        """The CRD that it puts in the cluster."""
        return None

    @property
    def batch(self) -> Hashable:
        """Neighbouring steps with the same batch, other than None, may run at the same time."""
        return None

    @property
    def permissions(self) -> tuple[Permission, ...]:
        """What the step needs beyond what planning has already used. Checked before the first write."""
        return ()

    @property
    def scope(self) -> Scope:
        """What it may touch. That is saved before the first step, and counted after the last."""
        return Scope()


@dataclass(frozen=True)
class SaveBackup(Step):
    """No command makes this step. It follows from the others."""

    action = "backup"
    routine = True
    may_edit = False
    of: Scope = field(default_factory=Scope, compare=False)
    # False under `--backup=needed`, which leaves out the objects that the plan finds safe.
    everything: bool = True

    @property
    def crds(self) -> set[str]:
        return {*self.of.written, *self.of.needed}

    @property
    def with_objects(self) -> set[str]:
        return self.crds if self.everything else self.of.needed

    @property
    def is_empty(self) -> bool:
        return not (self.crds or self.of.singles)

    @property
    def target(self) -> str:
        return "backup"

    def describe(self) -> str:
        whole = self.with_objects
        singles = sum(found.resource.qualified_name not in whole for found in self.of.singles)
        parts = [
            counted(len(self.crds), "CRD") if self.crds else "",
            f"the objects of {counted(len(whole), 'CRD')}" if whole else "",
            counted(singles, "object") if singles else "",
        ]
        return "back up " + " and ".join(filter(None, parts))


def after_a_backup(steps: Sequence[Step], policy: Policy, more: Scope | None = None) -> tuple[Step, ...]:
    """The steps, led by one that saves whatever they may touch."""
    others = tuple(step for step in steps if not isinstance(step, SaveBackup))
    save = SaveBackup(Scope.of([more or Scope(), *(step.scope for step in others)]), policy.saves_everything)
    return others if save.is_empty else (save, *others)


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
    may_edit = False
    live: Crd | None
    manager: str
    # Set on a stage on the way to the final CRD: how it differs from that.
    note: str = ""
    # Helm is about to deploy the conversion webhook, or the user has accepted that it is not there.
    webhook_may_be_down: bool = field(default=False, kw_only=True)
    # Whether the change could hurt objects, and if they were checked, the resourceVersion of their list.
    may_hurt: bool = field(default=False, kw_only=True)
    checked_up_to: int = field(default=0, kw_only=True, compare=False)

    @property
    def routine(self) -> bool:
        return not self.note

    @property
    def applies(self) -> Crd:
        return self.crd

    @property
    def batch(self) -> Hashable:
        # A subclass does more than one write, and decides for itself.
        return self.action if type(self) is ApplyCrd else None

    def describe(self) -> str:
        return f"{'update' if self.live else 'create'} {self.crd.name}" + (self.note and f" ({self.note})")

    @property
    def permissions(self) -> tuple[Permission, ...]:
        creating = () if self.live else (Permission.to("create", CRDS, name=self.crd.name),)
        return super().permissions + creating

    @property
    def scope(self) -> Scope:
        if (live := self.live) is None:
            return Scope()
        name, storage = (self.target,), self.crd.storage_version
        first_webhook = live.conversion_webhook is None and self.crd.conversion_webhook is not None
        anew = storage not in live.versions or (first_webhook and storage != live.storage_version)
        return Scope(name, name if self.may_hurt else (), stored_anew=name if anew else ())


@dataclass(frozen=True)
class AnnotateCrd(CrdStep):
    """Set annotations on a live CRD, or with None remove them."""

    action = "annotate-crd"
    may_edit = False
    annotations: dict[str, str | None]
    purpose: str
    # It puts back what Helm may have removed, and so is due even if Helm fails.
    restores: bool = False

    @property
    def batch(self) -> Hashable:
        return self.action

    def describe(self) -> str:
        return f"{self.purpose} {self.crd.name}"


@dataclass(frozen=True)
class AwaitCrds(Step):
    """Wait until these CRDs are established, in discovery, and served with the schema last applied."""

    action = "wait"
    minor = True
    may_edit = False
    routine = True
    names: tuple[str, ...]

    @property
    def target(self) -> str:
        return ",".join(self.names)

    def describe(self) -> str:
        return f"wait for {counted(len(self.names), 'CRD')} to be served"


@dataclass(frozen=True)
class ConfirmListing(CrdStep):
    """After Helm has made the CRD equal to `crd`, put the previous one back if the kind no longer lists."""

    action = "confirm-listing"
    routine = True
    manager: str

    def describe(self) -> str:
        return f"check that {self.crd.name} still lists"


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
        return (
            *(Permission.to(verb, objects) for verb in ("get", "list", "patch")),
            _to_patch_status(self.crd),
        )

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))


@dataclass(frozen=True)
class MendManagedFields(CrdStep):
    """Mend the entries that writers added during a migration, now that they can add no more."""

    action = "mend-managed-fields"

    def describe(self) -> str:
        return f"mend the managedFields of any {self.crd.kind} that was written meanwhile"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        objects = self.crd.resource(self.crd.storage_version)
        return tuple(Permission.to(verb, objects) for verb in ("list", "patch"))

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))


@dataclass(frozen=True)
class WidenStoredVersions(CrdStep):
    """List every version in `storedVersions`, so that none can be removed until a migration has finished."""

    action = "widen-stored-versions"

    def describe(self) -> str:
        return f"list every version of {self.crd.name} in storedVersions"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (_to_patch_status(self.crd),)

    @property
    def scope(self) -> Scope:
        return Scope(at_any_version=(self.target,))


def _to_patch_status(crd: Crd) -> Permission:
    return Permission("patch", CRDS.group, f"{CRDS.plural}/status", name=crd.name)


@dataclass(frozen=True)
class SwitchConversion(ApplyCrd):
    """Apply `crd` once its webhook is there, and put the previous CRD back unless conversion then works."""

    action = "switch-conversion"
    timeout: float = 0
    if_it_fails: str = ""

    def describe(self) -> str:
        return f"try the conversion webhook of {self.crd.name}, and go back if it does not answer"
