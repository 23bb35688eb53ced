"""What a stop on a route must not cost: the objects that an upgrade straight to the target would leave."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, group_version_of
from kubectl_crdsafe.words import some_of

_HOLD_DATA = ("PersistentVolumeClaim", "PersistentVolume", "Secret", "Namespace")


@dataclass(frozen=True, order=True)
class Casualty:
    kind: str
    name: ObjectName
    # Whether it holds what a later render cannot bring back.
    holds_data: bool


@frozen
class Lasting:
    """The release's objects now and at the target. `spares` is the deployer's test for a kept one."""

    now: tuple[Document, ...] = ()
    target: tuple[Document, ...] = ()
    namespace: str = ""
    spares: Callable[[Json], bool] = is_kept

    def lost_at(self, stop: tuple[Document, ...]) -> set[Casualty]:
        """Those that the stop deletes, and those that it unmarks for the target to delete."""
        exposed, target = self._exposed(self.now), self._all(self.target)
        unmarked = (self._all(self.now) - exposed) & self._exposed(stop)
        return ((exposed & target) - self._all(stop)) | (unmarked - target)

    def _exposed(self, documents: Iterable[Document]) -> set[Casualty]:
        return self._all(each for each in documents if not self.spares(each.manifest))

    def _all(self, documents: Iterable[Document]) -> set[Casualty]:
        def casualty(manifest: Json) -> Casualty:
            kind, group = str(manifest.get("kind")), group_version_of(manifest)[0]
            name = ObjectName.of(manifest, self.namespace)
            return Casualty(kind, name, kind in _HOLD_DATA or not is_built_in(group))

        return {casualty(each.manifest) for each in documents}


def require_no_data_lost(lost: Iterable[Casualty]) -> None:
    if names := [f"{each.kind} {each.name}" for each in sorted(lost) if each.holds_data]:
        problem = f"it would delete {some_of(names)}, which the target keeps"
        raise InputError(problem, "Upgrade to it yourself, with values that keep that.")
