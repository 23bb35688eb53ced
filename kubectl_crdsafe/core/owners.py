"""Finds what an owner reference means today, and patches an object's owners.

A reference holds a uid, and an owner that is created anew has another. So the owner is taken to be the object
that has that kind and name now.
"""

from collections.abc import Callable
from functools import cached_property, partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch, retry_on_conflict
from kubectl_crdsafe.clients.discovery import Discovery, discover
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, dig, group_version_of


class OwnerLookup:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._uids: dict[tuple[str, str, str], str] = {}

    def current(self, reference: Json, namespace: str) -> Json | None:
        """The reference with today's uid, at a served version. None if the owner is gone, or going."""
        resource = self._resource(reference)
        if resource is None:
            # Where the kind's server is down, the owner may well be there.
            return reference if reference["apiVersion"] in self._discovery.stale else None
        key = (resource.qualified_name, namespace if resource.namespaced else "", reference["name"])
        if key not in self._uids:
            owner = self._cluster.get(resource, reference["name"], namespace)
            if owner is None or dig(owner, "metadata", "deletionTimestamp"):
                return None
            self._uids[key] = owner["metadata"]["uid"]
        return {**reference, "apiVersion": resource.api_version, "uid": self._uids[key]}

    def for_place(self, reference: Json, dependent: ObjectName) -> Json | None:
        """The same, and None too where the owner is namespaced and the dependent is not."""
        resource = self._resource(reference)
        out_of_reach = resource and resource.namespaced and not dependent.namespace
        return None if out_of_reach else self.current(reference, dependent.namespace)

    @cached_property
    def _discovery(self) -> Discovery:
        return discover(self._cluster)

    def _resource(self, reference: Json) -> Resource | None:
        kind = (group_version_of(reference)[0], reference["kind"])
        at_any_version = (r for r in self._discovery.resources if (r.group, r.kind) == kind)
        return self._discovery.resource_of(reference) or next(at_any_version, None)


def patch_owners(
    cluster: Cluster,
    found: LiveObject,
    change: Callable[[Json], Json],
    objection: Callable[[Json, Json], str] | None = None,
) -> str:
    """Patches the metadata that `change` gives for the live object. Returns why it could not, if so.

    A later object of the same name is left alone. `objection` is shown the object before and after a dry run.
    """

    def write() -> str:
        live = cluster.get(found.resource, found.name.name, found.name.namespace)
        if live is None or found.uid not in ("", live["metadata"]["uid"]):
            return ""
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"], **change(live)}
        send = partial(cluster.patch, found.resource, found.name, Patch.MERGE, {"metadata": metadata})
        if objection and (refusal := objection(live, send(dry_run=True))):
            return refusal
        send()
        return ""

    try:
        return retry_on_conflict(write, statuses=(404, 409))
    except ApiError as error:
        if error.is_outage:
            raise
        return error.message
