"""Asks the server, before the first write, whether every step will be allowed."""

from collections.abc import Iterable
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.objects import dig


def require_permissions(cluster: Cluster, steps: Iterable[Step]) -> None:
    if missing := denied(cluster, {permission for step in steps for permission in step.permissions}):
        lines = sorted({_describe(permission) for permission in missing})
        raise ClusterError(
            "this account lacks permissions that the plan needs:" + "".join(f"\n  {line}" for line in lines),
            "Ask for them, or use an account that has them. Nothing was changed.",
        )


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


def _describe(permission: Permission) -> str:
    resource, slash, subresource = permission.resource.partition("/")
    qualified = ".".join(filter(None, (resource, permission.group))) + slash + subresource
    where = f" in namespace {permission.namespace}" if permission.namespace else ""
    return f"{permission.verb} {qualified}{where}"
