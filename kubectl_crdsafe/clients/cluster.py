"""One cluster's API, in raw JSON, with many requests at once but no more than a busy server should get.

The Kubernetes client's typed models would drop the fields that they do not know. A context's name and a
server's address can both change, so a cluster is told from another by the uid of its kube-system namespace.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import quote

from kubectl_crdsafe.clients.kubeconfig import Target, resolve
from kubectl_crdsafe.clients.lists import FIRST_PAGE, LARGEST_REPLY, PAGE_SIZE, Fetch, Watch, WriteLog, pages
from kubectl_crdsafe.clients.transport import JSON, Transport, in_background
from kubectl_crdsafe.errors import ApiError, ClusterError, tolerating
from kubectl_crdsafe.kube.admission_guard import DELETION_ALLOWED, is_guards_refusal
from kubectl_crdsafe.kube.backup import ClusterIdentity
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, Json, ObjectName, Resource, dig

# Requests in flight. The server queues what it cannot take yet, or says when to come back.
AT_ONCE = 32
# Fewer where each holds several copies of an object, which may be large.
OBJECTS_AT_ONCE = 8
_BATCH = 100
_ATTEMPTS = 20
Item = TypeVar("Item")
Answer = TypeVar("Answer")
_METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
# A list is given up once it has brought this many objects for each one that is wanted.
_LISTED_FOR_EACH = 3


def concurrently(
    request: Callable[[Item], Answer], items: Iterable[Item], workers: int = AT_ONCE
) -> list[Answer]:
    """The answers, in order. The first failure, or an interrupt, drops what has not started."""
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_advance(request: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """Like `concurrently`, for answers that are too large to hold all at once."""
    started: deque[Future[Answer]] = deque()
    for item in items:
        started.append(in_background(partial(request, item)))
        if len(started) >= AT_ONCE:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


def paced(
    write: Callable[[Item], Answer], items: Iterable[Item], rate: float
) -> Iterator[tuple[Item, Answer]]:
    """Each item with its answer, in order. Items are taken a batch at a time, so they can be a stream."""
    lock, next_turn = threading.Lock(), 0.0

    def in_turn(item: Item) -> Answer:
        nonlocal next_turn
        with lock:
            now = time.monotonic()
            turn = max(now, next_turn)
            next_turn = turn + 1 / rate
        time.sleep(turn - now)
        return write(item)

    stream = iter(items)
    while batch := list(islice(stream, _BATCH)):
        yield from zip(batch, concurrently(in_turn, batch, OBJECTS_AT_ONCE), strict=True)


def retry_on_conflict(
    write: Callable[[], Answer],
    *,
    statuses: Collection[int] = (409,),
    before_retry: Callable[[ApiError], object] = lambda _: None,
) -> Answer:
    """`write` or `before_retry` must read afresh. Either may raise to stop; the last conflict is raised."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return write()
        except ApiError as error:
            if error.status not in statuses:
                raise
            before_retry(error)
    return write()


class Patch(StrEnum):
    APPLY = "application/apply-patch+yaml"
    JSON = "application/json-patch+json"
    MERGE = "application/merge-patch+json"


class Cluster:
    # Whether it only shows how a cluster would be, so that no dry run can ask the server.
    is_foreseen = False

    def __init__(self, connection: Connection, target: Target | None = None) -> None:
        self.target = target or resolve(connection)
        self._transport = Transport(self.target, connection.request_timeout)
        self.log_in = self._transport.log_in
        self._version: Json = {}
        self._uid: str | None = None

    def request(self, method: str, path: str, **options: Any) -> Json:
        return self._transport.request(method, path, **options)

    @property
    def git_version(self) -> str:
        # No cached_property: before Python 3.12 it has one lock, by which a silent cluster holds up the rest.
        self._version = self._version or self.request("GET", "/version", doing="read the cluster's version")
        return str(self._version.get("gitVersion", ""))

    @property
    def minor(self) -> int:
        if found := re.match(r"v?\d+\.(\d+)", self.git_version):
            return int(found[1])
        problem = f"{self.target.server} (context {self.target.name}) gives no Kubernetes version"
        raise ClusterError(problem, "Check that this is the address of a Kubernetes API server.")

    @property
    def uid(self) -> str:
        """That of the kube-system namespace, or empty for an account that may not read it."""
        if self._uid is None:
            self._uid = dig(self.get_if_allowed(NAMESPACES, "kube-system"), "metadata", "uid") or ""
        return self._uid

    def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        """None only where the server says that there is no such object."""
        with tolerating(404):
            doing = _doing("read", resource, name, namespace)
            return self.request("GET", path_of(resource, namespace, name), doing=doing)
        return None

    def get_if_allowed(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        with tolerating(403):
            return self.get(resource, name, namespace)
        return None

    def list(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        page_size: int | None = None,
        retry: bool = True,
        as_of: Callable[[int], object] | None = None,
    ) -> Iterator[Json]:
        """Every object once, a page at a time. Built-in kinds come without `apiVersion` and `kind`.

        `as_of` is told the resourceVersion up to which the list shows every write.
        """
        fetch = self._pager(
            resource, namespace, labels=labels, fields=fields, metadata_only=metadata_only, retry=retry
        )
        for page in pages(fetch, page_size, opening=PAGE_SIZE if metadata_only else FIRST_PAGE):
            if as_of:
                as_of(written_at(page))
                as_of = None
            yield from page.pop("items")

    def watch(self, resource: Resource, since: int, log: WriteLog) -> Watch:
        """Every write to a custom kind after that resourceVersion, until the server ends the watch."""
        query = {"watch": "true", "resourceVersion": since}
        doing = f"watch {resource.qualified_name}"
        return Watch(partial(self._transport.stream, path_of(resource), doing=doing, query=query), log)

    def get_each(
        self, resource: Resource, names: Iterable[ObjectName], labels: str = "", *, if_allowed: bool = False
    ) -> Iterator[Json]:
        """Those that exist, in any order. Many are looked for in a list first, which `labels` can narrow."""
        due = dict.fromkeys(name if resource.namespaced else ObjectName("", name.name) for name in names)
        namespaces, most = {name.namespace for name in due}, _LISTED_FOR_EACH * len(due)
        namespace = namespaces.pop() if len(namespaces) == 1 else ""
        # A list can fail where single reads do not: for want of a right, or over another object.
        with suppress(ApiError):
            if len(due) > AT_ONCE and (labels or self._size(resource, namespace) <= most):
                for seen, item in enumerate(self.list(resource, namespace, labels=labels)):
                    if (name := ObjectName.of(item)) in due:
                        del due[name]
                        yield {"apiVersion": resource.api_version, "kind": resource.kind, **item}
                    if not due or seen > most:
                        break
                else:
                    due = due if labels else {}
        get = self.get_if_allowed if if_allowed else self.get
        yield from filter(None, in_advance(lambda name: get(resource, name.name, name.namespace), due))

    def _size(self, resource: Resource, namespace: str) -> int:
        """How many objects a list has at least."""
        page = self._pager(resource, namespace, metadata_only=True)({"limit": 1})
        return int(dig(page, "metadata", "remainingItemCount") or 0)

    def crd(self, name: str) -> Crd | None:
        manifest = self.get(CRDS, name)
        return Crd(manifest) if manifest else None

    def crds(self, names: Iterable[str], *, if_allowed: bool = False) -> dict[str, Crd]:
        """Those that exist, in the order given. With `if_allowed`, only those that this account may read."""
        wanted = [ObjectName("", name) for name in names if name]
        found = {crd.name: crd for crd in map(Crd, self.get_each(CRDS, wanted, if_allowed=if_allowed))}
        return {each.name: found[each.name] for each in wanted if each.name in found}

    def count(self, resource: Resource) -> tuple[int, Json | None]:
        """How many objects a kind has, and the metadata of the first. It usually takes one short request."""
        page = self._pager(resource, metadata_only=True)({"limit": 1})
        items, remaining = page.get("items") or [], dig(page, "metadata", "remainingItemCount")
        if remaining is None and dig(page, "metadata", "continue"):
            remaining = sum(1 for _ in self.list(resource, metadata_only=True)) - len(items)
        return len(items) + (remaining or 0), next(iter(items), None)

    def _pager(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        retry: bool = True,
    ) -> Fetch:
        return lambda paging: self.request(
            "GET",
            path_of(resource, namespace),
            doing=f"list {resource.qualified_name}",
            query={**paging, "labelSelector": labels, "fieldSelector": fields},
            accept=_METADATA_ONLY if metadata_only else JSON,
            retry=retry,
            most_bytes=None if paging.get("limit") in (None, 1) else LARGEST_REPLY,
        )

    def create(
        self, resource: Resource, manifest: Json, *, dry_run: bool = False, strict: bool = False
    ) -> Json:
        """`strict` has the server refuse a field that it would otherwise drop."""
        name = ObjectName.of(manifest)
        path = path_of(resource, name.namespace)
        doing = _doing("create", resource, name.name, name.namespace)
        query = {
            "fieldManager": OWN_MANAGER,
            "dryRun": dry_run and "All",
            "fieldValidation": strict and "Strict",
        }
        return self.request("POST", path, doing=doing, query=query, body=manifest)

    def patch(
        self,
        resource: Resource,
        name: ObjectName,
        kind: Patch,
        body: object,
        *,
        subresource: str = "",
        manager: str = OWN_MANAGER,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Json:
        """An apply is always forced: by then the plan has decided whose object this is."""
        path = path_of(resource, name.namespace, name.name, subresource)
        doing = _doing("update", resource, name.name, name.namespace)
        query = {
            "fieldManager": manager,
            "force": kind is Patch.APPLY and "true",
            "fieldValidation": strict and "Strict",
            "dryRun": dry_run and "All",
        }
        return self.request("PATCH", path, doing=doing, query=query, body=body, content_type=kind)

    def delete(self, resource: Resource, name: ObjectName, uid: str, propagation: str = "Background") -> None:
        """Delete the object with this uid. One that is gone, or was re-created, is left as it is."""
        if resource.qualified_name == CRDS.qualified_name:
            raise ValueError("a CRD is deleted only through delete_crd")
        self._delete(resource, name, {"uid": uid}, propagation)

    def delete_unchanged(self, resource: Resource, manifest: Json, propagation: str) -> None:
        """Delete a custom resource. It is a conflict if that has been written since it was read."""
        name, metadata = ObjectName.of(manifest), manifest["metadata"]
        preconditions = {key: metadata[key] for key in ("uid", "resourceVersion")}
        self._delete(resource, name, preconditions, propagation)

    def delete_crd(self, crd: Crd) -> None:
        """Delete it with all its objects. The caller has found it empty, or holds a waiver that names it."""
        name, uid = ObjectName("", crd.name), crd.metadata["uid"]
        try:
            self._delete(CRDS, name, {"uid": uid}, "Background")
        except ApiError as error:
            if not is_guards_refusal(error.message):
                raise
            release = {"metadata": {"uid": uid, "annotations": {DELETION_ALLOWED: uid}}}
            self.patch(CRDS, name, Patch.MERGE, release)
            self._delete(CRDS, name, {"uid": uid}, "Background")

    def _delete(self, resource: Resource, name: ObjectName, preconditions: Json, propagation: str) -> None:
        # A conflict over the uid alone means that the object is gone, and another has its name.
        gone = (404,) if "resourceVersion" in preconditions else (404, 409)
        doing = _doing("delete", resource, name.name, name.namespace)
        body = {"preconditions": preconditions, "propagationPolicy": propagation}
        with tolerating(*gone):
            self.request("DELETE", path_of(resource, name.namespace, name.name), doing=doing, body=body)


def path_of(resource: Resource, namespace: str = "", name: str = "", subresource: str = "") -> str:
    root = ["apis", resource.group] if resource.group else ["api"]
    scope = ["namespaces", namespace] if namespace and resource.namespaced else []
    segments = [*root, resource.version, *scope, resource.plural, name, subresource]
    return "".join(f"/{quote(segment, safe='')}" for segment in segments if segment)


def _doing(verb: str, resource: Resource, name: str, namespace: str) -> str:
    return f"{verb} {resource.kind} {ObjectName(namespace if resource.namespaced else '', name)}"


def begun(objects: Iterator[Json]) -> Iterator[Json]:
    """Asks for the first page now, while earlier kinds are being worked on. A failure waits its turn."""
    first = in_background(lambda: list(islice(objects, 1)))

    def in_full() -> Iterator[Json]:
        yield from first.result()
        yield from objects

    return in_full()


def identity_of(cluster: Cluster) -> ClusterIdentity:
    return ClusterIdentity(cluster.uid, cluster.target.server, cluster.target.name)
