"""Reads a long list several namespaces at a time, since the server decodes one list on one core.

All parts are read at the first page's resource version, and must add up to the count that it gave. If they do
not, the plain list supplies the rest: objects can outlive their namespace, and a version can be compacted.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.paging import fitting_page_size, pages
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.model.errors import ApiError
from kubectl_crdsafe.model.objects import NAMESPACES, Json, ObjectName, Resource, dig

_AT_ONCE = 4
_FIRST_PAGE = 100
# Below these, the extra requests cost more than they save.
_FEWEST_OBJECTS = 2000
_FEWEST_PER_NAMESPACE = 20
# For each object: about what checking it takes, and what a server takes that reads etcd and not its cache.
_CHECK_SECONDS = 0.0001
_SLOW_SERVER_SECONDS = 0.0002


def every_object(cluster: Cluster, resource: Resource) -> Iterator[Json]:
    """The same objects as `cluster.list`, each once."""
    whole = cluster.pager(resource)
    first, seconds = _timed(lambda: whole({"limit": _FIRST_PAGE}))
    remaining = dig(first, "metadata", "remainingItemCount") or 0
    worthwhile = resource.namespaced and remaining >= _FEWEST_OBJECTS and first.get("items")
    if worthwhile and (namespaces := _namespaces(cluster, remaining, seconds)):
        yield from _by_namespace(cluster, resource, first, namespaces)
        return
    for page in pages(whole, first):
        yield from page.pop("items")


def _namespaces(cluster: Cluster, objects: int, first_page_seconds: float) -> list[str]:
    """In etcd's order. Empty if a request for each would not pay, or if they cannot be listed."""
    try:
        _, round_trip = _timed(cluster.read_version)
        affordable = int(objects * _CHECK_SECONDS * _AT_ONCE / round_trip)
        most = min(affordable, objects // _FEWEST_PER_NAMESPACE)
        if not most or first_page_seconds - round_trip < _FIRST_PAGE * _SLOW_SERVER_SECONDS:
            return []
        page = cluster.pager(NAMESPACES, metadata_only=True)({"limit": most})
    except ApiError:
        return []
    if dig(page, "metadata", "continue"):
        return []
    return sorted((item["metadata"]["name"] for item in page.get("items") or ()), key=_key_prefix)


def _timed(request: Callable[[], Json]) -> tuple[Json, float]:
    began = time.perf_counter()
    return request(), time.perf_counter() - began


def _key_prefix(namespace: str) -> str:
    return f"{namespace}/"


def _by_namespace(cluster: Cluster, resource: Resource, first: Json, namespaces: list[str]) -> Iterator[Json]:
    version, missing = first["metadata"]["resourceVersion"], first["metadata"]["remainingItemCount"]
    given = {ObjectName.of(item) for item in first["items"]}
    reached = _key_prefix(ObjectName.of(first["items"][-1]).namespace)
    # Together, the pages in flight take the memory of one ordinary page.
    limit = max(1, fitting_page_size(first["items"]) // _AT_ONCE)
    snapshot = {"limit": limit, "resourceVersion": version, "resourceVersionMatch": "Exact"}
    yield from first.pop("items")

    finished = set()
    ahead = [namespace for namespace in namespaces if _key_prefix(namespace) >= reached]
    for namespace, reply in _in_advance(lambda name: cluster.pager(resource, name)(snapshot), ahead):
        try:
            opening = reply.result()
        except ApiError:
            break
        for page in pages(cluster.pager(resource, namespace), opening):
            items = [item for item in page.pop("items") if ObjectName.of(item) not in given]
            if dig(page, "metadata", "resourceVersion") == version:
                missing -= len(items)
            yield from items
        finished.add(namespace)
    if missing == 0 and finished.issuperset(ahead):
        return
    for item in cluster.list(resource):
        name = ObjectName.of(item)
        if name.namespace not in finished and name not in given:
            yield item


def _in_advance(request: Callable[[str], Json], names: Iterable[str]) -> Iterator[tuple[str, Future[Json]]]:
    started: deque[tuple[str, Future[Json]]] = deque()
    for name in names:
        started.append((name, in_background(partial(request, name))))
        if len(started) > _AT_ONCE:
            yield started.popleft()
    while started:
        yield started.popleft()
