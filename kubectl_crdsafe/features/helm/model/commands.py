"""A Helm command line, as far as it matters for CRDs, and the steps that only an upgrade has."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.crds.model.chart import ChartRequest
from kubectl_crdsafe.crds.model.source import HelmOptions
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource
from kubectl_crdsafe.kube.release import Revision, record_name
from kubectl_crdsafe.words import counted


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
class MarkFailed(Step):
    """End a revision that Helm left unfinished, unless its status has changed since."""

    action = "mark-failed"
    revision: Revision
    holder: Resource

    @property
    def target(self) -> str:
        return str(self.revision.release)

    def describe(self) -> str:
        return f"mark revision {self.revision.number} of release {self.target} as failed"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.holder, self.revision.release.namespace),)

    @property
    def scope(self) -> Scope:
        record = record_name(self.revision.release, self.revision.number)
        return Scope(replaced=(LiveObject.named(self.holder, record),))


@dataclass(frozen=True)
class ReturnRecord(Step):
    """Create the saved record of a release again, as that of one which was uninstalled with its history."""

    action = "return-record"
    release: ObjectName
    revision: int
    holder: Resource
    saved: Json = field(repr=False, hash=False)

    @property
    def target(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        return f"bring back the record of release {self.release}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("create", self.holder, self.release.namespace),)


@dataclass(frozen=True)
class ReturnManifests(Step):
    """Take the stand-ins out of the revision that an undo went back to, and out of Helm's copies of that."""

    action = "edit-release"
    minor = True
    release: ObjectName
    revision: int
    # The copies come after this one.
    last: int

    @property
    def target(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        return f"put the chart's own manifests back into the records of release {self.release}"

    def holds(self, number: int) -> bool:
        return number == self.revision or number > self.last
