"""What an uninstall finds, and the step that deletes custom resources first."""

from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.cascade import Deletion
from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.crds.model.source import HelmOptions
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Document, ObjectName, Resource
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.words import counted


@dataclass(frozen=True)
class ObjectReference:
    resource: Resource
    name: ObjectName
    uid: str

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.name}"


@dataclass(frozen=True)
class TearDown(Step):
    """Delete custom resources while their controller still runs, and wait until they are gone."""

    action = "tear-down"
    objects: tuple[ObjectReference, ...]
    # Objects that go with those, through their owner references.
    dependents: tuple[ObjectReference, ...]
    # The CRDs that this leaves without objects.
    emptied: tuple[Crd, ...]
    options: HelmOptions
    if_stuck: str

    @property
    def target(self) -> str:
        return ",".join(sorted({found.resource.qualified_name for found in self.objects})) or CRDS.plural

    def describe(self) -> str:
        return f"delete {counted(len(self.objects), 'custom resource')}, and wait for their finalizers"

    @property
    def irreversible(self) -> bool:
        return bool(self.objects)

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(
            {Permission.to("delete", found.resource, found.name.namespace) for found in self.objects}
        )


@dataclass(frozen=True)
class Population:
    """The objects of one of a release's CRDs that an uninstall does not delete by itself."""

    crd: Crd
    outside: tuple[ObjectReference, ...]
    from_hooks: tuple[ObjectReference, ...]
    # Why they could not be listed.
    gap: str


@dataclass(frozen=True)
class Inventory:
    release: Release
    # The custom resources that Helm would delete, and what would go with them.
    own: tuple[ObjectReference, ...]
    dependents: tuple[ObjectReference, ...]
    populations: tuple[Population, ...]
    # Every object that Helm would delete, CRDs aside.
    deletion: Deletion = field(default_factory=Deletion)
    # The release's other CRDs, which stay unless a hook deletes or changes them.
    other_crds: tuple[Crd, ...] = ()
    # The hooks that fire.
    hooks: tuple[Document, ...] = ()
