"""Lists many kinds at once, by metadata only, and carries on past those that cannot be read.

A custom kind stops listing if its conversion webhook is down, or if etcd holds an object at a version that
the CRD lacks. Only the server's own words tell which.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.core.findings import Suggest
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.markers import AWAITING_OWNERS, RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.kube.objects import Json, Resource, annotations_of

# "to an invalid group/version" is another matter: a `managedFields` entry names a version that is gone.
_MISSING_VERSION = re.compile(r"(?:from an|has) invalid group/version: [\w.-]+/([a-z0-9-]+)")


def is_conversion_failure(error: ClusterError) -> bool:
    return isinstance(error, ApiError) and "conversion webhook for" in error.message


def missing_version(words: str) -> str | None:
    """The version that etcd holds an object at, although the CRD does not have it."""
    found = _MISSING_VERSION.search(words)
    return found[1] if found else None


def missing_version_harm(version: str) -> str:
    return f"etcd holds objects at {version}, which the CRD lacks, so lists fail"


def put_version_back(crd: str, version: str, suggest: Suggest) -> str:
    """A command. The version's own schema is lost, so it gets one that prunes nothing, and is not served."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    entry = {"name": version, "served": False, "storage": False, "schema": schema}
    patch = json.dumps([{"op": "add", "path": "/spec/versions/-", "value": entry}], separators=(",", ":"))
    return suggest("kubectl", "patch", "crd", crd, "--type=json", "-p", patch)


def missing_version_advice(crd: str, version: str, suggest: Suggest) -> str:
    return (
        f"Put {version} back with: {put_version_back(crd, version, suggest)}\n"
        f"Before you remove it again, run: {suggest('crdsafe', 'migrate', crd, '--always')}"
    )


class Scan:
    """One look at the cluster. Each kind is listed at most once in each namespace.

    Objects that are to be written are read `as_stored`, since a write through another version erases the
    values that its schema lacks. Of a list, only those are held that `wanted` picks.
    """

    def __init__(
        self, cluster: Cluster, *, as_stored: bool = False, wanted: Callable[[LiveObject], object] = bool
    ) -> None:
        self.cluster, self._as_stored, self._wanted = cluster, as_stored, wanted
        self.discovery = discover(cluster)
        self.objects: dict[str, LiveObject] = {}
        # By kind and namespace.
        self.failures: dict[tuple[str, str], ClusterError] = {}
        # Apart from those, the kinds or versions that have gone since discovery.
        self.gone: dict[tuple[str, str], ClusterError] = {}
        self._asked: set[tuple[str, str]] = set()
        self._versions: dict[str, list[Resource]] = {}
        for resource in self.discovery.resources:
            if resource.api_version not in self.discovery.stale:
                self._versions.setdefault(resource.qualified_name, []).append(resource)

    def versions(self, kind: str) -> list[Resource]:
        """The served versions of `plural.group`, the preferred one first."""
        return self._versions.get(kind, [])

    def everything(self, namespace: str = "") -> None:
        self.list(self.kinds(namespace), namespace)

    def kinds(self, namespace: str = "") -> Sequence[str]:
        """Every kind that can be deleted, except Events, which are many and hold nothing up."""
        return [
            kind
            for kind, (resource, *_) in self._versions.items()
            if {"list", "delete"} <= set(resource.verbs)
            and kind not in ("events", "events.events.k8s.io")
            and (resource.namespaced or not namespace)
        ]

    def list(self, kinds: Iterable[str], namespace: str = "") -> None:
        def covered(kind: str) -> bool:
            everywhere = (kind, "") in self._asked and (kind, "") not in self.failures
            return everywhere or (kind, namespace) in self._asked

        due = [kind for kind in kinds if not covered(kind)]
        self._asked |= {(kind, namespace) for kind in due}
        for listed in concurrently(lambda kind: self._list(kind, namespace), due):
            for found in listed:
                self.objects.setdefault(found.uid, found)

    def get(self, kind: str, name: str, namespace: str) -> LiveObject | None:
        versions = self.versions(kind)
        if not versions and any(resource.qualified_name == kind for resource in self.discovery.resources):
            problem = f"cannot read {kind}: their API server does not answer"
            raise ClusterError(problem, "See which one with: kubectl get apiservices")
        for resource in versions:
            try:
                manifest = self.cluster.get(resource, name, namespace)
            except ApiError as error:
                if resource is versions[-1] or not is_conversion_failure(error):
                    raise
            else:
                found = manifest and LiveObject.of(resource, manifest)
                return self.objects.setdefault(found.uid, found) if found else None
        return None

    def readdress(self, kind: str, version: str) -> None:
        """From now on, reach the objects of a kind at this version."""
        for uid, found in self.objects.items():
            if found.resource.qualified_name == kind:
                self.objects[uid] = replace(found, resource=replace(found.resource, version=version))

    def _list(self, kind: str, namespace: str) -> tuple[LiveObject, ...]:
        """Without its conversion webhook, a kind still reads at the version that it is stored in."""
        versions = self.versions(kind)
        may_differ = self._as_stored and len(versions) > 1 and not is_built_in(versions[0].group)
        if crd := may_differ and self.cluster.crd(kind):
            versions = sorted(versions, key=lambda resource: resource.version != crd.storage_version)
        for resource in versions:
            try:
                items = self.cluster.list(resource, namespace, metadata_only=True)
                listed = tuple(filter(self._wanted, (LiveObject.of(resource, _slimmed(i)) for i in items)))
            except ApiError as error:
                (self.gone if error.status == 404 else self.failures)[kind, namespace] = error
                if not is_conversion_failure(error):
                    break
            else:
                self.failures.pop((kind, namespace), None)
                return listed
        return ()


def _slimmed(item: Json) -> Json:
    """Drop the bulky parts that no diagnosis reads, since a scan holds every object of a cluster."""
    metadata, annotations = item["metadata"], annotations_of(item)
    needed = RELEASE_NAME, RELEASE_NAMESPACE, AWAITING_OWNERS
    metadata["annotations"] = {key: annotations[key] for key in needed if key in annotations}
    if not metadata.get("deletionTimestamp"):
        metadata.pop("managedFields", None)
    return item
