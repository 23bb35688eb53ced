"""The Kubernetes API in raw JSON. The client's typed models would drop fields that they do not know."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from typing import TypeVar
from urllib.parse import quote

from kubectl_crdsafe.clients.kubeconfig import resolve
from kubectl_crdsafe.clients.paging import Fetch, pages
from kubectl_crdsafe.clients.transport import JSON, Transport
from kubectl_crdsafe.model.connection import Connection
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.markers import OWN_MANAGER
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName, Resource, dig

_METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Patch(StrEnum):
    APPLY = "application/apply-patch+yaml"
    JSON = "application/json-patch+json"
    MERGE = "application/merge-patch+json"


def concurrently(request: Callable[[Item], Answer], items: Iterable[Item], workers: int = 8) -> list[Answer]:
    """The answers, in order. The first failure, or an interrupt, drops what has not started."""
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Cluster:
    def __init__(self, connection: Connection) -> None:
        self.target = resolve(connection)
        self.request = Transport(self.target, connection.request_timeout).request
        self._version: Json = {}

    def read_version(self) -> Json:
        return self.request("GET", "/version", doing="read the cluster's version")

    @property
    def git_version(self) -> str:
        # No cached_property: before Python 3.12 it has one lock, by which a silent cluster holds up the rest.
        self._version = self._version or self.read_version()
        return str(self._version.get("gitVersion", ""))

    @property
    def minor(self) -> int:
        if found := re.match(r"v?\d+\.(\d+)", self.git_version):
            return int(found[1])
        raise ClusterError(
            f"{self.target.server} (context {self.target.name}) gives no Kubernetes version",
            "Check that this is the address of a Kubernetes API server.",
        )

    def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        """None only where the server says that there is no such object."""
        try:
            doing = _doing("read", resource, name, namespace)
            return self.request("GET", path_of(resource, namespace, name), doing=doing)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def crd(self, name: str) -> Crd | None:
        manifest = self.get(CRDS, name)
        return Crd(manifest) if manifest else None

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
    ) -> Iterator[Json]:
        """Every object once, a page at a time. Built-in kinds come without `apiVersion` and `kind`."""
        fetch = self.pager(
            resource, namespace, labels=labels, fields=fields, metadata_only=metadata_only, retry=retry
        )
        for page in pages(fetch, page_size=page_size):
            yield from page.pop("items")

    def pager(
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
        )

    def count(self, resource: Resource) -> tuple[int, Json | None]:
        """How many objects a kind has, and the metadata of the first. It usually takes one short request."""
        page = self.pager(resource, metadata_only=True)({"limit": 1})
        items, remaining = page.get("items") or [], dig(page, "metadata", "remainingItemCount")
        if remaining is None and dig(page, "metadata", "continue"):
            remaining = sum(1 for _ in self.list(resource, metadata_only=True)) - len(items)
        return len(items) + (remaining or 0), next(iter(items), None)

    def create(
        self, resource: Resource, manifest: Json, *, dry_run: bool = False, strict: bool = False
    ) -> Json:
        """`strict` has the server refuse a field that it would otherwise drop."""
        name = ObjectName.of(manifest)
        return self.request(
            "POST",
            path_of(resource, name.namespace),
            doing=_doing("create", resource, name.name, name.namespace),
            query={
                "fieldManager": OWN_MANAGER,
                "dryRun": dry_run and "All",
                "fieldValidation": strict and "Strict",
            },
            body=manifest,
        )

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
        return self.request(
            "PATCH",
            path_of(resource, name.namespace, name.name, subresource),
            doing=_doing("update", resource, name.name, name.namespace),
            query={
                "fieldManager": manager,
                "force": kind is Patch.APPLY and "true",
                "fieldValidation": strict and "Strict",
                "dryRun": dry_run and "All",
            },
            body=body,
            content_type=kind,
        )

    def delete(self, resource: Resource, name: ObjectName, uid: str, propagation: str = "Background") -> None:
        """Delete the object with this uid. One that is gone, or was re-created, is left as it is."""
        if resource.qualified_name == CRDS.qualified_name:
            raise ValueError("crdsafe never deletes a CRD")
        try:
            self.request(
                "DELETE",
                path_of(resource, name.namespace, name.name),
                doing=_doing("delete", resource, name.name, name.namespace),
                body={"preconditions": {"uid": uid}, "propagationPolicy": propagation},
            )
        except ApiError as error:
            if error.status not in (404, 409):
                raise


def path_of(resource: Resource, namespace: str = "", name: str = "", subresource: str = "") -> str:
    root = ["apis", resource.group] if resource.group else ["api"]
    scope = ["namespaces", namespace] if namespace and resource.namespaced else []
    segments = [*root, resource.version, *scope, resource.plural, name, subresource]
    return "".join(f"/{quote(segment, safe='')}" for segment in segments if segment)


def _doing(verb: str, resource: Resource, name: str, namespace: str) -> str:
    return f"{verb} {resource.kind} {ObjectName(namespace if resource.namespaced else '', name)}"
