"""One history's part of the cluster: reads it, and finishes the deletions that are under way in it."""

from dataclasses import dataclass

from tests.support.histories.shapes import SCOPES
from tests.support.plane import CRDS, wait_for

CRD = "CustomResourceDefinition"
NAMESPACES = "/api/v1/namespaces"
USERS_LABEL = {"made-by": "user"}


class UnreadableError(Exception):
    """The server holds objects that it cannot list."""


@dataclass(frozen=True)
class Live:
    kind: str
    path: str
    body: dict

    @property
    def metadata(self):
        return self.body["metadata"]

    @property
    def name(self):
        return self.metadata["name"]

    @property
    def owners(self):
        return {owner["uid"] for owner in self.metadata.get("ownerReferences", ())}

    @property
    def is_users(self):
        return USERS_LABEL.items() <= self.metadata.get("labels", {}).items()

    @property
    def values(self):
        return self.body.get("spec") or self.body.get("data") or {}


def preferred(crd):
    """The version that kubectl reads and writes at."""
    return max((v for v in crd.body["spec"]["versions"] if v["served"]), key=lambda v: int(v["name"][1:]))


def uids(state):
    return {found.metadata["uid"] for found in state.values()}


class Site:
    def __init__(self, plane, names):
        self.plane = plane
        self.names = names
        self._namespaces = (names.release, names.holder("Namespace"))

    def read(self):
        """Every object, by kind and name."""
        found = self._get("ClusterRole", self._role_path)
        for namespace in self._namespaces:
            found += self._get("Namespace", f"{NAMESPACES}/{namespace}")
            for kind in "Secret", "ConfigMap":
                found += self._list(kind, "/api/v1", f"/namespaces/{namespace}")
        for kind in SCOPES:
            for crd in self._get(CRD, f"{CRDS}/{self.names.crd(kind)}"):
                found.append(crd)
                if "deletionTimestamp" not in crd.metadata:
                    found += self._custom_objects(kind, crd)
        return {(each.kind, each.name): each for each in found}

    def settled(self):
        """The state once nothing more is due to be deleted.

        The garbage collector takes up to 30 s to learn of a kind, and the namespace controller waits 5 s.
        This deletes at once what they would: objects whose owners are all gone, and a namespace's contents.
        """

        def at_rest():
            state = self.read()
            present = uids(state)
            orphans = [each for each in state.values() if each.owners and not each.owners & present]
            leaving = [each for each in state.values() if "deletionTimestamp" in each.metadata]
            for each in orphans:
                self.plane.request("DELETE", each.path)
            for each in leaving:
                if each.kind == "Namespace":
                    self._finish(each, state)
            return not (orphans or leaving) and state

        return wait_for(at_rest, "deletions to finish")

    def clear(self):
        for kind in SCOPES:
            self.plane.request("DELETE", f"{CRDS}/{self.names.crd(kind)}")
        for path in self._role_path, *(f"{NAMESPACES}/{name}" for name in self._namespaces):
            self.plane.request("DELETE", path)
        for name in self._namespaces:
            for namespace in self._get("Namespace", f"{NAMESPACES}/{name}"):
                self._finish(namespace, {})

    @property
    def _role_path(self):
        return f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{self.names.holder('ClusterRole')}"

    def _finish(self, namespace, state):
        for each in state.values():
            if each.kind in SCOPES and each.metadata.get("namespace") == namespace.name:
                self.plane.request("DELETE", each.path)
        for plural in "secrets", "configmaps", "serviceaccounts":
            self.plane.request("DELETE", f"{namespace.path}/{plural}")
        self.plane.request("PUT", f"{namespace.path}/finalize", {**namespace.body, "spec": {}})

    def _get(self, kind, path):
        response = self.plane.request("GET", path)
        assert response.status in (200, 404), response.data
        return [Live(kind, path, response.json())] if response.status == 200 else []

    def _custom_objects(self, kind, crd):
        root = f"/apis/{self.names.group}/{preferred(crd)['name']}"

        def listed():
            # A CRD that was just written answers 404 or 429 for a moment.
            response = self.plane.request("GET", f"{root}/{kind.lower()}s")
            if response.status == 200:
                return [_items(kind, root, response.json())]
            if response.status == 500:
                raise UnreadableError(f"{crd.name} does not list: {response.json()['message']}")
            return None if self._get(CRD, crd.path) else [[]]

        return wait_for(listed, f"{crd.name} to list")[0]

    def _list(self, kind, root, scope):
        return _items(kind, root, self.plane.api("GET", f"{root}{scope}/{kind.lower()}s"))


def object_path(root, kind, metadata):
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{root}{scope}/{kind.lower()}s/{metadata['name']}"


def _items(kind, root, listing):
    return [Live(kind, object_path(root, kind, item["metadata"]), item) for item in listing["items"]]
