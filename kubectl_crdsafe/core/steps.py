"""The steps that plans are made of, and the permissions that they need.

A step is data: the runner performs it and the reports show it. A plan that cannot finish must not start, so
the server is asked before the first write whether every step will be allowed.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.concurrency import AT_ONCE, concurrently
from kubectl_crdsafe.core.scope import Scope
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Resource, dig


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
    # How to try again once Helm has begun, as an imperative phrase. Only the step that runs Helm knows.
    again: str = ""

    @property
    @abstractmethod
    def target(self) -> str: ...

    @abstractmethod
    def describe(self) -> str:
        """An imperative phrase, such as `update widgets.example.com`."""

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


@dataclass(frozen=True)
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
        lines = sorted({_describe(permission) for permission in missing})
        raise ClusterError(
            "this account lacks permissions that the plan needs:" + "".join(f"\n  {line}" for line in lines),
            "Ask for them, or use an account that has them." + (" Nothing was changed." if is_first else ""),
        )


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
    review = cluster.request(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        doing="check this account's permissions",
        body={"spec": {"resourceAttributes": attributes}},
    )
    return bool(dig(review, "status", "allowed"))
