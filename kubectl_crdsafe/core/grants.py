"""Who may update a kind, and so remove a finalizer from its objects, by the cluster's roles and bindings."""

from collections.abc import Iterator
from enum import StrEnum

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource


class Reach(StrEnum):
    SPECIFIC = "specific"
    WILDCARD = "wildcard"


@frozen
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
