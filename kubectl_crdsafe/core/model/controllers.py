"""The evidence on who might still remove a finalizer: rights, workloads and Leases."""

from dataclasses import dataclass
from enum import StrEnum

from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource


class Reach(StrEnum):
    SPECIFIC = "specific"
    WILDCARD = "wildcard"


@dataclass(frozen=True)
class Grant:
    """The rules that let one subject of one binding update something."""

    # A service account. An empty name stands for all in the namespace, and an empty namespace for all.
    account: ObjectName | None
    # The user outside the cluster, where the subject is no service account.
    user: str
    # Where the rules hold; empty for everywhere.
    namespace: str
    rules: tuple[Json, ...]

    def is_for(self, account: ObjectName) -> bool:
        subject = self.account
        return subject in (account, ObjectName(account.namespace, ""), ObjectName("", ""))

    def reach(self, resource: Resource, name: str | None = None) -> Reach | None:
        """How the rules cover a kind, or one object of it, wherever they hold."""
        named = (r for r in self.rules if name is None or name in (r.get("resourceNames") or [name]))
        found = {_reach(rule, resource) for rule in named}
        return next((reach for reach in Reach if reach in found), None)

    def names_group(self, group: str) -> bool:
        return not is_built_in(group) and any(group in rule["apiGroups"] for rule in self.rules)


def _reach(rule: Json, resource: Resource) -> Reach | None:
    if not {resource.group, "*"} & set(rule["apiGroups"]):
        return None
    custom = not is_built_in(resource.group)
    parts = ("", "/finalizers", "/status") if custom else ("", "/finalizers")
    if any(resource.plural + part in rule["resources"] for part in parts):
        return Reach.SPECIFIC
    if any(f"*{part}" in rule["resources"] for part in parts):
        return Reach.SPECIFIC if custom and resource.group in rule["apiGroups"] else Reach.WILDCARD
    return None


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Lease:
    """A Lease that is held now."""

    name: ObjectName
    holder: str
    managers: tuple[str, ...]
    # Whether the holder is known to be a pod, whose rights then say what it can do.
    held_by_pod: bool = False


@dataclass(frozen=True)
class Surroundings:
    grants: tuple[Grant, ...] = ()
    workloads: tuple[Workload, ...] = ()
    leases: tuple[Lease, ...] = ()
    terminating_namespaces: frozenset[str] = frozenset()
    # Why some of the above is missing.
    unread: tuple[str, ...] = ()


class Controller(StrEnum):
    RUNNING = "running"
    FAILING = "failing"
    UNKNOWN = "unknown"
    ABSENT = "absent"


@dataclass(frozen=True)
class Judgement:
    controller: Controller
    evidence: tuple[str, ...]
    # The workload that is taken for the controller.
    workload: Workload | None = None
