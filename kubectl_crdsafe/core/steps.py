"""The steps that plans are made of, what each may touch, and the permissions that they need.

A step is data: the runner performs it and the reports show it. The scope of a plan is that of its steps, and
all of it is saved and counted. A plan that cannot finish must not start, so the server is asked before the
first write whether every step will be allowed.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, ClassVar, Protocol

from kubectl_crdsafe.clients.cluster import AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.core.cascade import Deletion, is_made_again
from kubectl_crdsafe.core.deeds import Deed
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import CRDS, Json, Resource, dig


class Edit(Protocol):
    def leaves(self, live: Json) -> Json:
        """A live object as a step means to leave it."""


@frozen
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


@dataclass(frozen=True, order=True)
class Permission:
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def to(cls, verb: str, resource: Resource, namespace: str = "", name: str = "") -> "Permission":
        return cls(verb, resource.group, resource.plural, namespace, name)


class Step(ABC):
    # The step's stable name in JSON reports.
    action: ClassVar[str]
    # Bookkeeping, which a shortened list of steps leaves out.
    minor: ClassVar[bool] = False
    # False for a step that is sure to leave every object alone.
    may_edit: ClassVar[bool] = True
    # It hands over to a deployer, which writes the release's templated CRDs and its objects.
    deploys: ClassVar[bool] = False
    # It may delete what the plan's scope says, without waiting until that has gone.
    deletes: ClassVar[bool] = False
    # How to try again once Helm has begun, as an imperative phrase. Only the step that runs Helm knows.
    again: str = ""

    @property
    @abstractmethod
    def target(self) -> str: ...

    @abstractmethod
    def describe(self) -> str:
        """An imperative phrase, such as `update widgets.example.com`."""

    @property
    def deeds(self) -> tuple[Deed, ...]:
        """For the closing line, which takes the CRDs that are written from the plan's entries."""
        return ()

    @property
    def routine(self) -> bool:
        """A step that goes without saying: a report lists the steps only if there is another."""
        return False

    @property
    def irreversible(self) -> bool:
        return False

    @property
    def applies(self) -> Crd | None:
        """The CRD that it puts in the cluster."""
        return None

    @property
    def batch(self) -> Hashable:
        """Neighbouring steps with the same batch, other than None, may run at the same time."""
        return None

    @property
    def permissions(self) -> tuple[Permission, ...]:
        """What the step needs beyond what planning has already used. Checked before the first write."""
        return ()

    @property
    def scope(self) -> Scope:
        """What it may touch. That is saved before the first step, and counted after the last."""
        return Scope()


@frozen
class CrdStep(Step):
    """A step on one CRD."""

    crd: Crd

    @property
    def target(self) -> str:
        return self.crd.name

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", CRDS, name=self.crd.name),)


def require_permissions(cluster: Cluster, steps: Iterable[Step], *, is_first: bool = True) -> None:
    if missing := denied(cluster, {permission for step in steps for permission in step.permissions}):
        lines = "".join(f"\n  {line}" for line in sorted(set(map(_describe, missing))))
        untouched = " Nothing was changed." if is_first else ""
        advice = f"Ask for them, or use an account that has them.{untouched}"
        raise ClusterError(f"this account lacks permissions that the plan needs:{lines}", advice)


def _describe(permission: Permission) -> str:
    resource, slash, subresource = permission.resource.partition("/")
    qualified = ".".join(filter(None, (resource, permission.group))) + slash + subresource
    where = f" in namespace {permission.namespace}" if permission.namespace else ""
    return f"{permission.verb} {qualified}{where}"


def denied(cluster: Cluster, needed: set[Permission]) -> set[Permission]:
    if len(needed) > AT_ONCE:
        # One question for each verb settles them all for an administrator.
        limited = {p.verb for p in _refused(cluster, {Permission(p.verb, "*", "*") for p in needed})}
        needed = {permission for permission in needed if permission.verb in limited}
    # Most roles grant a whole resource, so names are asked about only where that is refused.
    refused = _refused(cluster, {replace(permission, name="") for permission in needed})
    return _refused(cluster, {p for p in needed if replace(p, name="") in refused})


def _refused(cluster: Cluster, permissions: set[Permission]) -> set[Permission]:
    asked = sorted(permissions)
    answers = concurrently(lambda permission: _allowed(cluster, permission), asked)
    return {permission for permission, allowed in zip(asked, answers, strict=True) if not allowed}


def _allowed(cluster: Cluster, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {**vars(permission), "resource": resource, "subresource": subresource}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    body = {"spec": {"resourceAttributes": attributes}}
    review = cluster.request("POST", path, doing="check this account's permissions", body=body)
    return bool(dig(review, "status", "allowed"))
