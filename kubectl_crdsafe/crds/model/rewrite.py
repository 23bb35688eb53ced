"""What a `--rewrite` makes of objects, and the step that writes it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.steps import CrdStep, Permission
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource
from kubectl_crdsafe.schema.hits import Prediction
from kubectl_crdsafe.words import counted, some_of

# Gives the result, or why there is none, in words that follow `the program`.
Program = Callable[[Json], Json | str]
# With a field manager's name, owns what a rewrite wrote until that is handed to that manager.
ON_BEHALF_OF = "crdsafe-for-"


@dataclass(frozen=True)
class Rewritten:
    manifest: Json
    # What the change still does to it.
    prediction: Prediction = field(default_factory=Prediction)
    # Why the result cannot be used, in words that follow `the program`. `manifest` is then the original.
    fault: str = ""


@dataclass(frozen=True)
class RewriteObjects(CrdStep):
    """`crd` is the one that holds both shapes, which an earlier step has applied."""

    action = "rewrite-objects"
    # None for an object that is to stay as it is.
    rewrite: Callable[[Json], Rewritten | None] = field(repr=False, compare=False)
    # Those that the plan found. The step goes by what is there when it runs.
    count: int
    names: tuple[ObjectName, ...]

    def describe(self) -> str:
        if not self.count:
            return f"finish the interrupted rewrite of {self.crd.name}"
        return (
            f"rewrite {counted(self.count, 'object')} of {self.crd.name}: {some_of(self.names, self.count)}"
        )

    @property
    def resource(self) -> Resource:
        return self.crd.resource(self.crd.readable_version or self.crd.storage_version)

    def as_rewritten(self, manifest: Json) -> Json:
        return found.manifest if (found := self.rewrite(manifest)) else manifest

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to(verb, self.resource) for verb in ("get", "list", "patch"))
