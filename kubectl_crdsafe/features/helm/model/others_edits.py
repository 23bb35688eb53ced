"""What the rollback of an undo does to the values that others have set in a release's objects."""

from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.kube.field_owners import OthersValue
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.kube.paths import ObjectPath
from kubectl_crdsafe.words import some_of


@dataclass(frozen=True)
class Overwritten:
    found: LiveObject
    live: Json = field(repr=False)
    # The values that are none of the command's business, and so are set again, and those that go.
    kept: frozenset[ObjectPath]
    lost: tuple[OthersValue, ...] = field(repr=False)


@dataclass(frozen=True)
class KeepEdits(Step):
    """Helm's rollback writes every value that the old manifests state, and not just those that changed."""

    action = "keep-edits"
    release: ObjectName
    objects: tuple[Overwritten, ...] = field(compare=False)

    @property
    def target(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        return f"set again what others had set in {some_of([each.found for each in self.objects])}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to("patch", o.found.resource, o.found.name.namespace) for o in self.objects)
