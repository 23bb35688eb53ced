"""The steps around a run of Helm."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, Resource
from kubectl_crdsafe.kube.release import Release, record_name
from kubectl_crdsafe.words import counted


@dataclass(frozen=True)
class RunHelm(Step):
    action = "helm"
    deploys = True
    routine = True
    # Never shown: they may hold secrets.
    arguments: tuple[str, ...]
    release: str
    # How to try again, as an imperative phrase. The very same command may be wrong once Helm has begun.
    again: str = "run the same command again."
    # The release that gets a new revision, if one does, and the recipe of that revision.
    revises: ObjectName | None = None
    recipe: str = ""
    # Templated CRDs whose versions, and any `carried` conversion, Helm is to apply in place of the chart's.
    stand_ins: tuple[Crd, ...] = ()
    # Whether Helm is to find keep on every CRD that it renders, where a mark on the live CRD would not hold.
    keeps_crds: bool = False
    # By CRD, the CA that a controller wrote, which Helm is to apply in place of the chart's.
    ca_bundles: tuple[tuple[str, str], ...] = ()
    # Whether standard output is for crdsafe's own report, so that Helm must keep off it.
    quiet: bool = False
    # Whether a failure makes Helm apply an earlier revision's CRDs.
    atomic: bool = False

    @property
    def target(self) -> str:
        return self.release

    def describe(self) -> str:
        return f"run helm {self.arguments[0]}"

    @property
    def irreversible(self) -> bool:
        return self.arguments[0] == "uninstall"


@dataclass(frozen=True)
class VerifyCrds(Step):
    """Check that each CRD is still there, lists, has its keep mark, and is the one that was checked."""

    action = "verify"
    routine = True
    crds: tuple[Crd, ...]
    # What Helm is expected to leave in place of some of them.
    checked: tuple[Crd, ...] = ()

    @property
    def target(self) -> str:
        return ",".join(crd.name for crd in self.crds)

    def describe(self) -> str:
        return f"verify {counted(len(self.crds), 'CRD')}"


@dataclass(frozen=True)
class DeleteCrds(Step):
    """Delete the CRDs that Helm was kept from deleting, if by then they are empty or waived."""

    action = "delete-crds"

    crds: tuple[Crd, ...]
    waived: frozenset[str] = frozenset()
    # The uids of the objects that go with the release, and so do not keep their CRD.
    going: frozenset[str] = frozenset()

    @property
    def target(self) -> str:
        return ",".join(crd.name for crd in self.crds)

    def describe(self) -> str:
        unwaived = any(crd.name not in self.waived for crd in self.crds)
        return f"delete {counted(len(self.crds), 'CRD')}" + (
            ", unless new objects have come" if unwaived else ""
        )

    @property
    def irreversible(self) -> bool:
        return True

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to("delete", CRDS, name=crd.name) for crd in self.crds)


@dataclass(frozen=True)
class RevertRelease(Step):
    """Undo the edits to the last stored manifest that were only for one run of Helm, if it is still there."""

    action = "edit-release"
    routine = True

    release: ObjectName

    @property
    def target(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        return f"leave the stored manifest of release {self.release} as the chart rendered it"


@dataclass(frozen=True)
class EditRelease(Step):
    """Change the manifest in a stored revision, which is what Helm decides deletions by."""

    action = "edit-release"
    release: Release
    manifest: str
    purpose: str
    holder: Resource
    # With None, the hooks stay as they are.
    hooks: list[Json] | None = field(default=None, hash=False)
    # For an edit that only serves the coming run of Helm, or without which Helm would delete another's CRD.
    never_undone: bool = field(default=False, kw_only=True)

    @property
    def scope(self) -> Scope:
        record = LiveObject.named(self.holder, record_name(self.release.stored_as, self.release.revision))
        return Scope(replaced=() if self.never_undone else (record,))

    @property
    def target(self) -> str:
        return str(self.release.name)

    def describe(self) -> str:
        return f"{self.purpose} in the stored manifest of release {self.release.name}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.holder, self.release.stored_as.namespace),)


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
class RecheckRender(Step):
    """A template may show a CRD only once another is served, and Helm would then write it unchecked."""

    action = "recheck-render"
    minor = True
    routine = True
    release: str
    planned: tuple[Crd, ...]
    render: Callable[[], tuple[Crd, ...]]

    @property
    def target(self) -> str:
        return self.release

    def describe(self) -> str:
        return "check that the chart still renders the same CRDs"
