"""The steps that plans are made of. They are data: `execute` performs them and `report` shows them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.scope import Scope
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
