"""What a `--rewrite` makes of objects, and the step that writes it."""

from dataclasses import dataclass

from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import AnnotateCrd, CrdStep, Permission
from kubectl_crdsafe.crds.decide.rewriter import PlannedRewrite
from kubectl_crdsafe.words import counted, some_of

# With a field manager's name, owns what a rewrite wrote until that is handed to that manager.
ON_BEHALF_OF = "crdsafe-for-"


@dataclass(frozen=True)
class RewriteObjects(CrdStep):
    """Give each object the new shape in place of the old one, once nothing erases it any more.

    `crd` is the one that holds both shapes, which an earlier step has applied.
    """

    action = "rewrite-objects"
    of: PlannedRewrite
    # How long a controller may go on erasing the new shape.
    patience: float = 10

    def describe(self) -> str:
        if not self.of.count:
            return f"finish the interrupted rewrite of {self.crd.name}"
        names = some_of(self.of.names, self.of.count)
        return f"rewrite {counted(self.of.count, 'object')} of {self.crd.name}: {names}"

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to(verb, self.of.resource) for verb in ("get", "list", "patch"))


@dataclass(frozen=True)
class MarkRewrite(AnnotateCrd):
    minor = True


@dataclass(frozen=True)
class AddNewShape(CrdStep):
    """Before Helm runs, so that the new controller finds its values, and the old one keeps its own."""

    action = "add-new-shape"
    of: PlannedRewrite

    def describe(self) -> str:
        return f"add the new shape to the objects of {self.crd.name}, and keep the old"


@dataclass(frozen=True)
class CarryLastValues(CrdStep):
    """The new controller may have erased an old shape that was written just before the final CRD."""

    action = "carry-last-values"
    minor = True
    of: PlannedRewrite

    def describe(self) -> str:
        return f"carry over what was written to the objects of {self.crd.name} meanwhile"
