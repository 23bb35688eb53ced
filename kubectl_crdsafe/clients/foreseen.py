"""A cluster as some plans would leave it, for planning what comes after them.

It reads from the real one and shows the result changed. It sends no write, not even a dry run, which it
answers itself as if the server had no objection. Many plans are made against it, so it remembers its reads.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.lists import Fetch
from kubectl_crdsafe.kube.crd import Crd, version_priority
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, Resource, dig

_MOST_REMEMBERED = 16 << 20
_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")
# For the version that a kind is read at: the version to read it at before a change, and what then differs.
View = Callable[[str], tuple[str, Callable[[Json], Json]]]


@dataclass
class _Memory:
    replies: dict[str, bytes] = field(default_factory=dict)
    room: int = _MOST_REMEMBERED


class ForeseenCluster(Cluster):
    is_foreseen = True

    def __init__(self, real: Cluster) -> None:
        vars(self).update(vars(real))
        self._real, self._memory = real, _Memory()
        self._objects: Mapping[tuple[str, ObjectName], Json] = {}
        self._views: Mapping[str, tuple[View, ...]] = {}
        self._new_kinds: frozenset[str] = frozenset()
        self._guesses: tuple[tuple[str, set[ObjectName]], ...] = ()
        self._gone: frozenset[str] = frozenset()
        # The CRDs and the other manifests of the chart that is deployed by then, if that is another.
        self.deployed: tuple[tuple[Crd, ...], tuple[Document, ...]] | None = None

    @classmethod
    def of(cls, cluster: Cluster) -> "ForeseenCluster":
        return cluster if isinstance(cluster, ForeseenCluster) else cls(cluster)

    def in_namespace(self, namespace: str) -> "ForeseenCluster":
        later = copy(self)
        later.target = replace(self.target, namespace=namespace or self.target.namespace)
        return later

    def with_object(self, resource: Resource, manifest: Json) -> "ForeseenCluster":
        """In place of one that exists."""
        later = copy(self)
        later._objects = {**self._objects, (resource.qualified_name, ObjectName.of(manifest)): manifest}
        return later

    def with_new_crd(self, crd: Crd) -> "ForeseenCluster":
        later = self.with_object(CRDS, crd.manifest)
        later._new_kinds |= {crd.name}
        return later

    def with_view(self, kind: str, view: View, guessed: set[ObjectName] | None = None) -> "ForeseenCluster":
        """The view adds to `guessed` as objects pass through it."""
        later = copy(self)
        later._views = {**self._views, kind: (*self._views.get(kind, ()), view)}
        later._guesses += () if guessed is None else ((kind, guessed),)
        return later

    def with_deployed(self, crds: tuple[Crd, ...], objects: tuple[Document, ...]) -> "ForeseenCluster":
        later = copy(self)
        later.deployed = crds, objects
        return later

    def is_new(self, kind: str) -> bool:
        """Whether its CRD is yet to be made, so that nobody can tell which objects it will have."""
        return kind in self._new_kinds

    def without(self, uids: Iterable[str]) -> "ForeseenCluster":
        later = copy(self)
        later._gone |= frozenset(uids)
        return later

    @property
    def guessed(self) -> dict[str, set[ObjectName]]:
        """By kind, the objects read so far whose shape only a converter that does not run yet can tell."""
        found: dict[str, set[ObjectName]] = {}
        for kind, names in self._guesses:
            found.setdefault(kind, set()).update(names)
        return found

    def request(self, method: str, path: str, **options: Any) -> Json:
        if path.endswith("/selfsubjectaccessreviews"):
            return {"status": {"allowed": True}}
        if method != "GET":
            raise ValueError(f"a cluster that is only foreseen takes no {method}")
        key, memory = repr((path, options.get("query"), options.get("accept"))), self._memory
        if key in memory.replies:
            reply: Json = orjson.loads(memory.replies[key])
        else:
            reply = self._real.request(method, path, **options)
            if memory.room > 0:
                memory.replies[key] = orjson.dumps(reply)
                memory.room -= len(memory.replies[key])
        return self._with_foreseen_kinds(reply) if path == "/apis" else reply

    def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        kind = resource.qualified_name
        if found := self._objects.get((kind, ObjectName(namespace if resource.namespaced else "", name))):
            return found
        real, seen = self._reading(resource)
        found = None if kind in self._new_kinds else super().get(real, name, namespace)
        return seen(found) if found and self._stays(found) else None

    def _pager(
        self, resource: Resource, namespace: str = "", *, metadata_only: bool = False, **options: Any
    ) -> Fetch:
        kind, (real, seen) = resource.qualified_name, self._reading(resource)
        fetch = super()._pager(real, namespace, metadata_only=metadata_only, **options)

        def shown(item: Json) -> Json:
            return self._objects.get((kind, ObjectName.of(item))) or (item if metadata_only else seen(item))

        def page(paging: Mapping[str, object]) -> Json:
            if kind in self._new_kinds:
                return {"metadata": {"resourceVersion": "0"}}
            reply = fetch(paging)
            items = list(map(shown, filter(self._stays, reply.get("items") or ())))
            if resource == CRDS and not dig(reply, "metadata", "continue"):
                items += (self._objects[kind, ObjectName("", name)] for name in sorted(self._new_kinds))
            # Some readers edit what they are given.
            return reply | {"items": [item | {"metadata": dict(item["metadata"])} for item in items]}

        return page

    def create(self, resource: Resource, manifest: Json, *, dry_run: bool = False, **options: Any) -> Json:
        return manifest if dry_run else super().create(resource, manifest, **options)

    def patch(
        self,
        resource: Resource,
        name: ObjectName,
        kind: Patch,
        body: Any,
        *,
        dry_run: bool = False,
        **more: Any,
    ) -> Json:
        if not dry_run:
            return super().patch(resource, name, kind, body, **more)
        return self.get(resource, name.name, name.namespace) or {}

    def _stays(self, manifest: Json) -> bool:
        return dig(manifest, "metadata", "uid") not in self._gone

    def _reading(self, resource: Resource) -> tuple[Resource, Callable[[Json], Json]]:
        """What to ask the real cluster for, and what becomes of each object that it gives."""
        version, changes = resource.version, []
        for view in reversed(self._views.get(resource.qualified_name, ())):
            version, change = view(version)
            changes.append(change)

        def seen(manifest: Json) -> Json:
            for change in reversed(changes):
                manifest = change(manifest)
            return manifest

        return replace(resource, version=version), seen

    def _with_foreseen_kinds(self, discovery: Json) -> Json:
        crds = [Crd(found) for (kind, _), found in self._objects.items() if kind == CRDS.qualified_name]
        groups = {dig(group, "metadata", "name"): group for group in discovery.get("items") or ()}
        for crd in crds:
            group = groups.setdefault(crd.group, {"metadata": {"name": crd.group}})
            listed = {each["version"]: each.get("resources") or [] for each in group.get("versions") or ()}
            plural = crd.spec["names"]["plural"]
            entry = {"resource": plural, "responseKind": {"kind": crd.kind}, "scope": crd.spec["scope"]}
            group["versions"] = [
                {
                    "version": version,
                    "resources": [other for other in listed.get(version, ()) if other["resource"] != plural]
                    + ([entry | {"verbs": _VERBS}] if version in crd.served_versions else []),
                }
                for version in sorted({*listed, *crd.served_versions}, key=version_priority)
            ]
        return discovery | {"items": list(groups.values())}
