"""Reads who might still remove a finalizer: RBAC, the workloads that use it, and Leases."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.model.controllers import Grant, Lease, Surroundings, Workload
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.finalizers import domain_of
from kubectl_crdsafe.kube.live_object import LiveObject, epoch
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, ObjectName, Resource, dig, labels_of


def _resource(group: str, kind: str, namespaced: bool = True) -> Resource:
    return Resource(group, "v1", f"{kind.lower()}s", kind, namespaced)


_RBAC = [
    _resource("rbac.authorization.k8s.io", kind, not kind.startswith("Cluster"))
    for kind in ("ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding")
]
_PODS = _resource("", "Pod")
_WORKLOADS = [
    *(_resource("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    _resource("batch", "CronJob"),
    _PODS,
]
_LEASES = _resource("coordination.k8s.io", "Lease")
_SELECTORS = {
    _PODS: "status.phase!=Succeeded,status.phase!=Failed",
    _LEASES: "metadata.namespace!=kube-node-lease",
    NAMESPACES: "status.phase=Terminating",
}
_APPLICATION_LABELS = ("app", "app.kubernetes.io/name", "app.kubernetes.io/part-of")
# For a holder that is late to renew, and a node whose clock is behind.
_LEASE_SLACK = 30


def read_surroundings(cluster: Cluster, held: Collection[LiveObject], now: float) -> Surroundings:
    unread: dict[str, str] = {}

    def read(wanted: tuple[Resource, str]) -> list[Json]:
        resource, namespace = wanted
        try:
            return list(cluster.list(resource, namespace, fields=_SELECTORS.get(resource, "")))
        except ApiError as error:
            unread[resource.plural] = "forbidden" if error.status == 403 else error.message
            return []

    *rbac, leases, namespaces = concurrently(read, [(r, "") for r in (*_RBAC, _LEASES, NAMESPACES)])
    resources = {found.resource for found in held}
    domains = {domain_of(finalizer) for found in held for finalizer in found.add_on_finalizers}
    grants = [
        grant
        for grant in grants_in(roles=rbac[0] + rbac[1], bindings=rbac[2] + rbac[3])
        if any(map(grant.reach, resources)) or any(map(grant.names_group, domains))
    ]
    # Pods are many, so they are read only where an account has such a right.
    homes = {grant.account.namespace for grant in grants if grant.account}
    places = [(r, home) for home in ([""] if "" in homes else sorted(homes)) for r in _WORKLOADS]
    workloads = [
        workload_of(resource.kind, item)
        for (resource, _), items in zip(places, concurrently(read, places), strict=True)
        for item in items
        # A static pod has no service account.
        if "kubernetes.io/config.mirror" not in (item["metadata"].get("annotations") or {})
    ]
    managers = {entry.get("manager") for found in held for entry in found.metadata.get("managedFields") or []}
    return Surroundings(
        tuple(grants),
        tuple(workloads),
        tuple(_placed(cluster, x) if managers & set(x.managers) else x for x in live_leases(leases, now)),
        frozenset(item["metadata"]["name"] for item in namespaces),
        tuple(f"{kind} ({reason})" for kind, reason in sorted(unread.items())),
    )


def grants_in(roles: list[Json], bindings: list[Json]) -> Iterator[Grant]:
    rules = {ObjectName.of(role): tuple(filter(_lets_update, role.get("rules") or [])) for role in roles}
    for binding in bindings:
        namespace, role = binding["metadata"].get("namespace", ""), binding["roleRef"]
        if granted := rules.get(ObjectName(namespace if role["kind"] == "Role" else "", role["name"])):
            for subject in binding.get("subjects") or []:
                account = _account(subject, namespace)
                if account or subject["kind"] == "User":
                    yield Grant(account, "" if account else subject["name"], namespace, granted)


def _lets_update(rule: Json) -> bool:
    updates = not {"update", "patch", "*"}.isdisjoint(rule["verbs"])
    return updates and bool(rule.get("resources") and rule.get("apiGroups"))


def _account(subject: Json, binding_namespace: str) -> ObjectName | None:
    match subject["kind"], subject["name"].split(":"):
        case "ServiceAccount", _:
            return ObjectName(subject.get("namespace") or binding_namespace, subject["name"])
        case "User", ["system", "serviceaccount", namespace, name]:
            return ObjectName(namespace, name)
        case "Group", ["system", "serviceaccounts", namespace]:
            return ObjectName(namespace, "")
        case "Group", ["system", "serviceaccounts" | "authenticated"]:
            return ObjectName("", "")
    return None


def workload_of(kind: str, item: Json) -> Workload:
    template = item if kind == "Pod" else (dig(item, "spec", "jobTemplate") or item)["spec"]["template"]
    name, containers = ObjectName.of(item), template["spec"].get("containers") or []
    labels = labels_of(item) | labels_of(template)
    ready, state = _readiness(kind, item)
    programs = (word for c in containers for word in (c["name"], *(c.get("command") or [])[:1]))
    return Workload(
        kind,
        name,
        ObjectName(name.namespace, template["spec"].get("serviceAccountName") or "default"),
        ready,
        state + (", being deleted" if item["metadata"].get("deletionTimestamp") else ""),
        marks=(
            *(_repository(container.get("image", "")) for container in containers),
            *(labels[key] for key in _APPLICATION_LABELS if key in labels),
        ),
        programs=tuple(program.rpartition("/")[2] for program in programs),
    )


def _readiness(kind: str, item: Json) -> tuple[bool, str]:
    status = item.get("status") or {}
    if kind == "CronJob":
        return (False, "suspended") if item["spec"].get("suspend") else (True, "on a schedule")
    if kind == "Pod":
        if any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions") or []):
            return True, "ready"
        waiting = (dig(c, "state", "waiting", "reason") for c in status.get("containerStatuses") or [])
        return False, next(filter(None, waiting), "not ready")
    ready = status.get("readyReplicas") or status.get("numberReady") or 0
    wanted = item["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
    return ready > 0, f"{ready} of {wanted} ready" if ready or wanted else "scaled to zero"


def _repository(image: str) -> str:
    registry, slash, rest = image.partition("/")
    path = rest if slash and ("." in registry or ":" in registry) else image
    return path.partition("@")[0].partition(":")[0]


def live_leases(items: list[Json], now: float) -> Iterator[Lease]:
    for item in items:
        spec = item.get("spec") or {}
        renewed = spec.get("renewTime") or spec.get("acquireTime")
        if not (renewed and spec.get("holderIdentity")):
            continue
        if epoch(renewed) + spec.get("leaseDurationSeconds", 0) + _LEASE_SLACK > now:
            managers = (entry.get("manager", "") for entry in item["metadata"].get("managedFields") or [])
            yield Lease(ObjectName.of(item), spec["holderIdentity"], tuple(managers))


def _placed(cluster: Cluster, lease: Lease) -> Lease:
    """By convention, a holder's identity is its host name, an underscore and a random part."""
    with suppress(ApiError):
        if (host := lease.holder.partition("_")[0]) and cluster.get(_PODS, host, lease.name.namespace):
            return replace(lease, held_by_pod=True)
    return lease
