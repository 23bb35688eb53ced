"""What a step may touch. The scope of a plan is that of its steps, and all of it is saved and counted."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Protocol

from kubectl_crdsafe.core.cascade import Deletion, is_made_again
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import Json


class Edit(Protocol):
    def leaves(self, live: Json) -> Json:
        """A live object as a step means to leave it."""


@dataclass(frozen=True)
class Scope:
    """Kinds are named as `plural.group`, which for a custom kind is the name of its CRD."""

    # The CRDs that may be written, and those whose objects that could harm or that are written themselves.
    written: tuple[str, ...] = ()
    at_risk: tuple[str, ...] = ()
    # Single objects that are patched, and those that are replaced in a way that no `Edit` describes.
    patched: tuple[LiveObject, ...] = ()
    replaced: tuple[LiveObject, ...] = ()
    # What is deleted, or released for deletion.
    deletions: tuple[Deletion, ...] = ()
    edits: tuple[tuple[str, Edit], ...] = ()
    # In their place, what a step leaves that fails and takes itself back.
    edits_undone: tuple[tuple[str, Edit], ...] = ()
    # The CRDs whose objects may be stored at any version, whatever their status says.
    at_any_version: tuple[str, ...] = ()
    # The CRDs whose objects come to be stored in a way that the present CRD cannot read.
    stored_anew: tuple[str, ...] = ()
    # The releases that Helm is run on, and the records of those that it uninstalls.
    releases: tuple[ReleaseBefore, ...] = ()
    records: tuple[LiveObject, ...] = ()
    # The hooks that Helm runs, which may write anything.
    hooks: tuple[str, ...] = ()

    @classmethod
    def of(cls, scopes: Iterable["Scope"]) -> "Scope":
        each = list(scopes)
        parts: dict[str, Any] = {
            part.name: tuple(chain.from_iterable(getattr(scope, part.name) for scope in each))
            for part in fields(cls)
        }
        return cls(**parts)

    def edited(self, kind: str, manifest: Json) -> Json:
        return _edited(self.edits, kind, manifest)

    def undone(self, kind: str, manifest: Json) -> Json:
        return _edited(self.edits_undone, kind, manifest)

    @property
    def deleted_crds(self) -> set[str]:
        return {found.name.name for found in self._going() if found.is_crd}

    @property
    def needed(self) -> set[str]:
        """The CRDs whose every object must be saved."""
        return {*self.at_risk, *self.deleted_crds}

    @property
    def singles(self) -> list[LiveObject]:
        """The other objects that must be."""
        needed = self.needed
        found = {
            (each.resource.qualified_name, each.name): each
            for each in (*self.patched, *self.replaced, *self._going())
            if each.resource.qualified_name not in needed and not (each.is_crd and each.name.name in needed)
        }
        return list(found.values())

    def _going(self) -> Iterable[LiveObject]:
        """A built-in object that is deleted by name is in a chart. It matters for what it takes along."""
        for deletion in self.deletions:
            causes = {top for top, going in deletion.by_cause.items() if not all(map(is_made_again, going))}
            asked = (
                found
                for found in deletion.objects
                if found in causes or found.is_crd or not is_built_in(found.resource.group)
            )
            yield from (found for found in (*asked, *deletion.going) if not is_made_again(found))


def _edited(edits: Iterable[tuple[str, Edit]], kind: str, manifest: Json) -> Json:
    for name, edit in edits:
        manifest = edit.leaves(manifest) if name == kind else manifest
    return manifest
