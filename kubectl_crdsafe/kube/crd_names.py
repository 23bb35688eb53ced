"""The names that a CRD asks for, and those that the server has granted it."""

from dataclasses import dataclass, replace
from typing import Self

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, Resource, dig


@dataclass(frozen=True)
class CrdNames:
    plural: str
    singular: str
    short_names: frozenset[str]
    kind: str
    list_kind: str

    @classmethod
    def requested_by(cls, holder: Crd | Resource) -> Self:
        if isinstance(holder, Resource):
            # Discovery does not give the list kind.
            aliases = holder.singular, frozenset(holder.short_names)
            return cls(holder.plural, *aliases, holder.kind, f"{holder.kind}List")
        names = cls._of(holder.spec["names"])
        singular, list_kind = names.singular or names.kind.lower(), names.list_kind or f"{names.kind}List"
        return replace(names, singular=singular, list_kind=list_kind)

    @classmethod
    def accepted_for(cls, crd: Crd) -> Self:
        return cls._of(dig(crd.manifest, "status", "acceptedNames") or {})

    @classmethod
    def held_by(cls, holder: Crd | Resource) -> Self:
        """What the server has granted a live CRD, or what one that it has not yet seen asks for."""
        if isinstance(holder, Crd) and dig(holder.manifest, "status", "acceptedNames", "plural"):
            return cls.accepted_for(holder)
        return cls.requested_by(holder)

    @classmethod
    def _of(cls, names: Json) -> Self:
        plural, singular, kind, list_kind = (
            names.get(key) or "" for key in ("plural", "singular", "kind", "listKind")
        )
        return cls(plural, singular, frozenset(names.get("shortNames") or ()), kind, list_kind)

    def shared_with(self, other: "CrdNames") -> set[str]:
        """Within a group, the server keeps the names of resources apart, and those of kinds."""
        resources = self._resources & other._resources
        return (resources | ({self.kind, self.list_kind} & {other.kind, other.list_kind})) - {""}

    def repeating(self, accepted: "CrdNames") -> set[str]:
        """The names that the server refuses because the same CRD already has them in another role.

        It grants a new CRD all its names at once, so only an update can conflict with itself.
        """
        refused = set()
        if self.singular != accepted.singular and self.singular in {accepted.plural, *self.short_names}:
            refused = {self.singular} & accepted._resources
        added = self.short_names - accepted.short_names
        return refused | (added & {accepted.plural, accepted.singular} & {self.plural, self.singular})

    @property
    def all(self) -> set[str]:
        return {*self._resources, self.kind, self.list_kind} - {""}

    @property
    def _resources(self) -> set[str]:
        return {self.plural, self.singular, *self.short_names}
