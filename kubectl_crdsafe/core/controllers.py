"""Whether the controller that should remove a finalizer is running, failing or absent.

Kubernetes does not record whose a finalizer is. The evidence is who has the right to update the objects, the
workloads that run with that right, the Leases that are held, and names that resemble each other. Any doubt
makes the controller unknown.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import cached_property

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.grants import Grant, Reach, grants_in
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube import live_object
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import LEASES, NAMESPACES, PODS, Json, ObjectName, Resource, dig, labels_of
from kubectl_crdsafe.words import some_of

# These write a finalizer that a manifest holds, and never remove one.
_CLIENTS = ("helm", OWN_MANAGER, "before-first-apply")
# So do Argo CD and Flux, but for the finalizers under these domains. Rancher has a helm-controller too.
_DEPLOYERS = ("argocd-controller", "argocd-application-controller", "kustomize-controller", "helm-controller")
_DEPLOYERS_DOMAINS = ("argoproj.io", "fluxcd.io", "cattle.io")
# Every Kubebuilder project's program, and so its field manager, has this name.
_COMMON_MANAGER = "manager"
_OWN_REMOVERS = {
    live_object.FOREGROUND: "the garbage collector removes it once the dependents that block it are gone",
    "orphan": "the garbage collector removes it once the dependents are released",
    "kubernetes.io/pvc-protection": "it goes once no pod uses the claim",
    "kubernetes.io/pv-protection": "it goes once no claim is bound to the volume",
    "service.kubernetes.io/load-balancer-cleanup": "it goes once the cloud's load balancer is deleted",
}

_RBAC = [
    Resource("rbac.authorization.k8s.io", "v1", f"{kind.lower()}s", kind, not kind.startswith("Cluster"))
    for kind in ("ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding")
]
_WORKLOADS = [
    Resource("apps", "v1", "deployments", "Deployment", True),
    Resource("apps", "v1", "statefulsets", "StatefulSet", True),
    Resource("apps", "v1", "daemonsets", "DaemonSet", True),
    Resource("batch", "v1", "cronjobs", "CronJob", True),
    PODS,
]
_SELECTORS = {
    PODS: "status.phase!=Succeeded,status.phase!=Failed",
    LEASES: "metadata.namespace!=kube-node-lease",
    NAMESPACES: "status.phase=Terminating",
}
_APPLICATION_LABELS = ("app", "app.kubernetes.io/name", "app.kubernetes.io/part-of")
# For a holder that is late to renew, and a node whose clock is behind.
_LEASE_SLACK = 30

_WORD = re.compile("[a-z][a-z0-9]{2,}")
# Shorter words, such as `aws`, turn up by chance inside others.
_SHORTEST_PART = 4
_MEANINGLESS = frozenset(
    _WORD.findall(
        """admin agent api apiserver app apps cleanup client com controller controllers core default dev
        election finalizer finalizers http k8s kube kubernetes latest leader library lock main manager net
        operator operators org protection resource resources server service sigs system"""
    )
)


@frozen
class Workload:
    kind: str
    name: ObjectName
    account: ObjectName
    ready: bool
    # Such as `0 of 2 ready`.
    state: str
    # Its images, without registry or tag, and its application labels.
    marks: tuple[str, ...] = ()
    # Its containers and their commands, after which a field manager is usually named.
    programs: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.state})"


@frozen
class Lease:
    """A Lease that is held now."""

    name: ObjectName
    holder: str
    managers: tuple[str, ...]
    # Whether the holder is known to be a pod, whose rights then say what it can do.
    held_by_pod: bool = False


@frozen
class Surroundings:
    grants: tuple[Grant, ...] = ()
    workloads: tuple[Workload, ...] = ()
    leases: tuple[Lease, ...] = ()
    terminating_namespaces: frozenset[str] = frozenset()
    # Why some of the above is missing.
    unread: tuple[str, ...] = ()


def read_surroundings(cluster: Cluster, held: Collection[LiveObject], now: float) -> Surroundings:
    unread: dict[str, str] = {}

    def read(wanted: tuple[Resource, str]) -> list[Json]:
        resource, namespace = wanted
        try:
            return list(cluster.list(resource, namespace, fields=_SELECTORS.get(resource, "")))
        except ApiError as error:
            unread[resource.plural] = "forbidden" if error.status == 403 else error.message
            return []

    *rbac, leases, namespaces = concurrently(read, [(r, "") for r in (*_RBAC, LEASES, NAMESPACES)])
    resources = {found.resource for found in held}
    domains = {live_object.domain_of(finalizer) for found in held for finalizer in found.add_on_finalizers}
    granted = grants_in(roles=rbac[0] + rbac[1], bindings=rbac[2] + rbac[3])
    grants = [g for g in granted if any(map(g.reach, resources)) or any(map(g.names_group, domains))]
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


def workload_of(kind: str, item: Json) -> Workload:
    template = item if kind == "Pod" else (dig(item, "spec", "jobTemplate") or item)["spec"]["template"]
    name, containers = ObjectName.of(item), template["spec"].get("containers") or []
    labels = labels_of(item) | labels_of(template)
    ready, state = _readiness(kind, item)
    state += ", being deleted" if item["metadata"].get("deletionTimestamp") else ""
    account = ObjectName(name.namespace, template["spec"].get("serviceAccountName") or "default")
    images = (_repository(container.get("image", "")) for container in containers)
    marks = (*images, *(labels[key] for key in _APPLICATION_LABELS if key in labels))
    words = (word for c in containers for word in (c["name"], *(c.get("command") or [])[:1]))
    programs = tuple(word.rpartition("/")[2] for word in words)
    return Workload(kind, name, account, ready, state, marks, programs)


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
        if live_object.epoch(renewed) + spec.get("leaseDurationSeconds", 0) + _LEASE_SLACK > now:
            managers = (entry.get("manager", "") for entry in item["metadata"].get("managedFields") or [])
            yield Lease(ObjectName.of(item), spec["holderIdentity"], tuple(managers))


def _placed(cluster: Cluster, lease: Lease) -> Lease:
    """By convention, a holder's identity is its host name, an underscore and a random part."""
    with suppress(ApiError):
        if (host := lease.holder.partition("_")[0]) and cluster.get(PODS, host, lease.name.namespace):
            return replace(lease, held_by_pod=True)
    return lease


class Controller(StrEnum):
    RUNNING = "running"
    FAILING = "failing"
    UNKNOWN = "unknown"
    ABSENT = "absent"


@frozen
class Judgement:
    controller: Controller
    evidence: tuple[str, ...]
    # The workload that is taken for the controller.
    workload: Workload | None = None


@frozen
class _Sign:
    """One piece of evidence, and the verdict that it would give alone."""

    points_to: Controller
    text: str
    workload: Workload | None = None


def judge(finalizer: str, objects: Sequence[LiveObject], surroundings: Surroundings) -> Judgement:
    """`objects` share one namespace, since a controller may serve some namespaces and not others."""
    if live_object.is_kubernetes_own(finalizer):
        remover = _OWN_REMOVERS.get(finalizer, "one of its controllers should remove it")
        return Judgement(Controller.UNKNOWN, (f"Kubernetes' own finalizer: {remover}",))
    if finalizer == live_object.NAMESPACE_CLEANUP:
        reason = "Kubernetes acts on this name only in a namespace's spec, and never removes it from metadata"
        return Judgement(Controller.ABSENT, (reason,))
    case = _Case(finalizer, objects, surroundings)
    signs = [*case.workloads(), *case.outsiders(), *case.leases(), *case.writes()]
    signs += (_Sign(Controller.UNKNOWN, f"cannot read {what}") for what in surroundings.unread)
    signs.sort(key=lambda sign: list(Controller).index(sign.points_to))
    origin = f"added by {some_of(case.added_by)}" if case.added_by else "nothing records who added it"
    if not signs:
        return Judgement(Controller.ABSENT, (origin, *case.absences()))
    evidence = dict.fromkeys((origin, *(sign.text for sign in signs)))
    return Judgement(signs[0].points_to, tuple(evidence), signs[0].workload)


@frozen
class _Case:
    finalizer: str
    objects: Sequence[LiveObject]
    around: Surroundings

    @cached_property
    def added_by(self) -> list[str]:
        path = ("fieldsV1", "f:metadata", "f:finalizers", f'v:"{self.finalizer}"')
        return sorted({e["manager"] for o in self.objects for e in _entries(o) if dig(e, *path) is not None})

    @cached_property
    def _custom(self) -> list[LiveObject]:
        return [found for found in self.objects if not live_object.is_built_in(found.resource.group)]

    @cached_property
    def _managers(self) -> set[str]:
        """After a restore or an install by Helm, only the status still names the controller."""
        entries = (entry for found in self._custom for entry in _entries(found))
        reporters = {entry["manager"] for entry in entries if entry.get("subresource") == "status"}
        deployers_own = live_object.domain_of(self.finalizer).endswith(_DEPLOYERS_DOMAINS)
        adders = (manager for manager in self.added_by if deployers_own or manager not in _DEPLOYERS)
        return {manager for manager in (*adders, *reporters) if not _is_client(manager)}

    @cached_property
    def _words(self) -> frozenset[str]:
        kinds = {f"{found.resource.kind} {found.resource.group}" for found in self._custom}
        return _words_in((live_object.domain_of(self.finalizer), *self._managers, *kinds))

    @property
    def _namespace(self) -> str:
        return self.objects[0].name.namespace

    def _covered(self, grants: Sequence[Grant], reach: Reach) -> list[LiveObject]:
        here = [grant for grant in grants if grant.namespace in ("", self._namespace)]
        return [o for o in self.objects if any(g.reach(o.resource, o.name.name) is reach for g in here)]

    def workloads(self) -> Iterator[_Sign]:
        ready_by_account: dict[object, bool] = {}
        for workload in sorted(self.around.workloads, key=lambda w: (w.kind == "Pod", not w.ready)):
            spoken_for = workload.kind == "Pod" and workload.account in ready_by_account
            if spoken_for and ready_by_account[workload.account] >= workload.ready:
                continue
            if sign := self._sign_of(workload):
                ready_by_account[workload.account] = ready_by_account.get(workload.account) or workload.ready
                yield sign

    def _sign_of(self, workload: Workload) -> _Sign | None:
        grants = [grant for grant in self.around.grants if grant.is_for(workload.account)]
        if not grants:
            return None
        state = Controller.RUNNING if workload.ready else Controller.FAILING
        names = (str(workload.name), workload.account.name, *workload.marks)
        alike = _resembles(self._words, names) or self._managers & {workload.name.name, *workload.programs}
        owns_domain = any(grant.names_group(live_object.domain_of(self.finalizer)) for grant in grants)
        if covered := self._covered(grants, Reach.SPECIFIC):
            text = f"{workload} may update {_kinds(covered)}"
            bound_here = self._covered([grant for grant in grants if grant.namespace], Reach.SPECIFIC)
            if alike or owns_domain or bound_here or not set(self._custom).isdisjoint(covered):
                return _Sign(state, text, workload)
            return _Sign(Controller.UNKNOWN, f"{text}, though nothing else ties it to this finalizer")
        if alike and self._covered(grants, Reach.WILDCARD):
            return _Sign(state, f"{workload} has a wildcard role, and resembles this finalizer", workload)
        # A namespace that is being deleted loses its RoleBindings, often before the controller is done.
        cut_off = self._namespace in self.around.terminating_namespaces
        elsewhere = any(g.reach(o.resource) is Reach.SPECIFIC for g in grants for o in self._custom)
        if (cut_off and (elsewhere or owns_domain)) or (owns_domain and not self._custom):
            text = f"{workload} looks like its controller, but may not update {_kinds(self.objects)} here"
            return _Sign(Controller.UNKNOWN, text)
        return None

    def outsiders(self) -> Iterator[_Sign]:
        """A managed control plane runs controllers as users, with no workload to show for it."""
        for grant in self.around.grants:
            alike = _resembles(self._words, [grant.user.partition("@")[0]])
            if alike and any(self._covered([grant], reach) for reach in Reach):
                yield _Sign(Controller.UNKNOWN, f"user {grant.user}, outside the cluster, may update them")

    def leases(self) -> Iterator[_Sign]:
        for lease in self.around.leases:
            text = f"Lease {lease.name} is held by {lease.holder}"
            managers = self._managers.intersection(lease.managers)
            if managers - {_COMMON_MANAGER}:
                yield _Sign(Controller.RUNNING, f"{text}, and renewed by {min(managers)}")
            elif _resembles(self._words, (lease.name.name, lease.holder)):
                yield _Sign(Controller.UNKNOWN, f"{text}, and resembles this finalizer")
            elif managers and not lease.held_by_pod:
                text += f", and renewed by a program also named {min(managers)}"
                yield _Sign(Controller.UNKNOWN, text)

    def writes(self) -> Iterator[_Sign]:
        for found in filter(lambda found: found.deleting, self.objects):
            for entry in _entries(found):
                if entry["manager"] in self._managers and entry.get("time"):
                    later = live_object.epoch(entry["time"]) - (found.deleting_since or 0)
                    # Times are in whole seconds, and a controller reports on a deletion within the first.
                    if later > 0 or (later == 0 and entry.get("subresource")):
                        text = f"{entry['manager']} has written since the deletion began"
                        yield _Sign(Controller.UNKNOWN, text)

    def absences(self) -> Iterator[str]:
        idle = {g.account for g in self.around.grants if g.account and self._covered([g], Reach.SPECIFIC)}
        # The controller manager's accounts have no workloads, and would bury the one that matters.
        named = sorted(str(each) for each in idle if each.name and each.namespace != "kube-system")
        if named:
            yield f"service account {some_of(named)} may update them, but no workload runs as it"
        kinds = _kinds(self.objects)
        yield f"no workload has a right to update {kinds}, nor a wildcard role and a related name"
        yield "no live Lease points to a controller, and none has written since the deletion began"


def applies_manifests(manager: str) -> bool:
    """Whether a field manager is a person's tool or a deployer, and so no controller of the objects."""
    return _is_client(manager) or is_deployer(manager) or manager.startswith(OWN_MANAGER)


def is_deployer(manager: str) -> bool:
    return manager in _DEPLOYERS or manager.startswith("Terraform")


def _is_client(manager: str) -> bool:
    return manager in _CLIENTS or manager.startswith("kubectl")


def _entries(found: LiveObject) -> list[Json]:
    return [entry for entry in found.metadata.get("managedFields") or [] if entry.get("manager")]


def _kinds(objects: Iterable[LiveObject]) -> str:
    return some_of(sorted({found.resource.plural for found in objects}), limit=4)


def _words_in(names: Iterable[str]) -> frozenset[str]:
    return frozenset(_WORD.findall(" ".join(names).lower())) - _MEANINGLESS


def _resembles(words: frozenset[str], names: Iterable[str]) -> bool:
    """Whether they speak of the same software, as `fluxcd.io` and `flux-system` do."""
    return any(_alike(word, other) for other in _words_in(names) for word in words)


def _alike(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    is_part = len(short) >= _SHORTEST_PART and (long.startswith(short) or long.endswith(short))
    return short == long or is_part
