"""A Helm command line, as far as it matters for CRDs, and the steps around running it."""

from collections.abc import Callable
from dataclasses import dataclass

from kubectl_crdsafe.model.chart import ChartRequest
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName, Resource
from kubectl_crdsafe.model.release import Release
from kubectl_crdsafe.model.source import HelmOptions
from kubectl_crdsafe.model.steps import Permission, Step
from kubectl_crdsafe.model.words import counted


@dataclass(frozen=True)
class UpgradeCommand:
    """`helm upgrade` or `helm install`."""

    # What comes before the chart, such as `("upgrade", "shop")`.
    head: tuple[str, ...]
    chart: ChartRequest
    options: HelmOptions
    # The user's own command line, given the chart as a local file, the release's name, and flags to add.
    spelled: Callable[[str, str, tuple[str, ...]], tuple[str, ...]]
    crd_files: tuple[str, ...] = ()
    migrate: bool = False


@dataclass(frozen=True)
class ReleaseCommand:
    """`helm rollback` or `helm uninstall`."""

    arguments: tuple[str, ...]
    # The same with `--help`, for which Helm only parses it: a mistyped flag shows before any write.
    rehearsal: tuple[str, ...]
    options: HelmOptions


@dataclass(frozen=True)
class RunHelm(Step):
    action = "helm"
    routine = True
    # Never shown: they may hold secrets.
    arguments: tuple[str, ...]
    release: str
    # How to try again, as an imperative phrase. The very same command may be wrong once Helm has begun.
    again: str = "run the same command again."
    # The release that gets a new revision, if one does.
    revises: ObjectName | None = None
    # Templated CRDs whose versions Helm is to apply in place of the chart's.
    stand_ins: tuple[Crd, ...] = ()

    @property
    def target(self) -> str:
        return self.release

    def describe(self) -> str:
        return f"run helm {self.arguments[0]}"

    @property
    def irreversible(self) -> bool:
        return self.arguments[0] == "uninstall"


@dataclass(frozen=True)
class RecheckRender(Step):
    """A template may show a CRD only once another is served, and Helm would then write it unchecked."""

    action = "recheck-render"
    routine = True
    release: str
    planned: tuple[Crd, ...]
    render: Callable[[], tuple[Crd, ...]]

    @property
    def target(self) -> str:
        return self.release

    def describe(self) -> str:
        return "check that the chart still renders the same CRDs"


@dataclass(frozen=True)
class VerifyCrds(Step):
    """Check that each CRD is still the same object, and that its objects can be listed."""

    action = "verify"
    routine = True
    crds: tuple[Crd, ...]

    @property
    def target(self) -> str:
        return ",".join(crd.name for crd in self.crds)

    def describe(self) -> str:
        return f"verify {counted(len(self.crds), 'CRD')}"


@dataclass(frozen=True)
class EditRelease(Step):
    """Change the manifest in a stored revision, which is what Helm decides deletions by."""

    action = "edit-release"
    release: Release
    manifest: str
    purpose: str
    holder: Resource

    @property
    def target(self) -> str:
        return str(self.release.name)

    def describe(self) -> str:
        return f"{self.purpose} in the stored manifest of release {self.release.name}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.holder, self.release.name.namespace),)


@dataclass(frozen=True)
class RecordVersions(Step):
    """Once a stand-in has served its purpose, make the new revision say what the chart said."""

    action = "edit-release"
    release: ObjectName
    crd: Crd

    @property
    def target(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        return f"record the final versions of {self.crd.name} in release {self.release}"


@dataclass(frozen=True)
class CreateExtras(Step):
    """Create what is in `crds/` and is no CRD, as Helm would have without `--skip-crds`."""

    action = "create-objects"
    manifests: tuple[Json, ...]
    namespace: str

    @property
    def target(self) -> str:
        return ",".join(
            f"{manifest.get('kind')}/{ObjectName.of(manifest).name}" for manifest in self.manifests
        )

    def describe(self) -> str:
        return f"create {counted(len(self.manifests), 'other object')} from crds/"


@dataclass(frozen=True)
class LiveObject:
    resource: Resource
    name: ObjectName
    uid: str

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.name}"


@dataclass(frozen=True)
class TearDown(Step):
    """Delete custom resources while their controller still runs, and wait until they are gone."""

    action = "tear-down"
    objects: tuple[LiveObject, ...]
    # Objects that go with those, through their owner references.
    dependents: tuple[LiveObject, ...]
    # CRDs that Helm is about to delete, and that must be empty by then.
    emptied: tuple[Crd, ...]
    options: HelmOptions
    if_stuck: str

    @property
    def target(self) -> str:
        return ",".join(sorted({found.resource.qualified_name for found in self.objects})) or CRDS.plural

    def describe(self) -> str:
        if not self.objects:
            return f"check that {counted(len(self.emptied), 'CRD')} to be deleted still have no objects"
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
    outside: tuple[LiveObject, ...]
    from_hooks: tuple[LiveObject, ...]
    # Why they could not be listed.
    gap: str


@dataclass(frozen=True)
class Inventory:
    release: Release
    # The custom resources that Helm would delete, and what would go with them.
    own: tuple[LiveObject, ...]
    dependents: tuple[LiveObject, ...]
    populations: tuple[Population, ...]
