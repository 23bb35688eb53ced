"""Helm's release records, read where Helm keeps them: in Secrets, or with HELM_DRIVER in ConfigMaps."""

import base64
import gzip
import os
import zlib
from collections import defaultdict
from collections.abc import Callable

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.objects import CONFIG_MAPS, SECRETS, Json, ObjectName, Resource, labels_of
from kubectl_crdsafe.model.release import Release, Revision

_ATTEMPTS = 3
_DRIVERS = {"": SECRETS, "secret": SECRETS, "configmap": CONFIG_MAPS}


def record_resource() -> Resource:
    driver = os.environ.get("HELM_DRIVER", "").lower().removesuffix("s")
    if driver not in _DRIVERS:
        raise ClusterError(
            f"cannot read Helm releases from the {driver!r} storage driver",
            "Apply the CRDs with `kubectl crdsafe apply CHART`, then run plain Helm.",
        )
    return _DRIVERS[driver]


def in_effect(history: list[Revision]) -> Revision | None:
    """The revision that an upgrade starts from: the last deployed one, or else the last."""
    if not history or history[-1].status == "uninstalled":
        return None
    return next((revision for revision in reversed(history) if revision.status == "deployed"), history[-1])


class ReleaseStore:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def histories(self, namespace: str = "", name: str = "") -> dict[ObjectName, list[Revision]]:
        """Each release's revisions, oldest first. No record is downloaded."""
        selector = f"owner=helm,name={name}" if name else "owner=helm"
        histories = defaultdict(list)
        for item in self._cluster.list(record_resource(), namespace, labels=selector, metadata_only=True):
            labels = labels_of(item)
            if labels.get("version", "").isdigit():
                release = ObjectName(item["metadata"]["namespace"], labels.get("name", ""))
                histories[release].append(Revision(release, int(labels["version"]), labels.get("status", "")))
        return {release: sorted(found, key=lambda r: r.number) for release, found in histories.items()}

    def history(self, release: ObjectName) -> list[Revision]:
        return self.histories(release.namespace, release.name).get(release, [])

    def current(self, release: ObjectName) -> Release | None:
        revision = in_effect(self.history(release))
        return self.read(revision.release, revision.number) if revision else None

    def read(self, release: ObjectName, revision: int) -> Release:
        return self._read(release, revision)[0]

    def replace_manifest(self, planned: Release, manifest: str) -> None:
        """Change the manifest of a stored revision, provided it still is what the plan saw."""

        def replaced(stored: Release) -> Json:
            if stored.manifest not in (planned.manifest, manifest):
                raise ClusterError(f"release {planned.name} changed meanwhile", "Run the command again.")
            return {**stored.record, "manifest": manifest}

        self._edit(planned.name, planned.revision, replaced)

    def mark_failed(self, revision: Revision, description: str) -> None:
        """End a pending revision as Helm ends one that fails."""

        def failed(stored: Release) -> Json:
            info = stored.record["info"]
            ending = {"status": "failed", "description": description}
            return {**stored.record, "info": info | ending if info["status"] == revision.status else info}

        self._edit(revision.release, revision.number, failed)

    def _edit(self, release: ObjectName, revision: int, edited: Callable[[Release], Json]) -> None:
        resource = record_resource()
        for attempts_left in reversed(range(_ATTEMPTS)):
            stored, resource_version = self._read(release, revision)
            if (record := edited(stored)) == stored.record:
                return
            packed = base64.b64encode(gzip.compress(orjson.dumps(record)))
            data = base64.b64encode(packed) if resource is SECRETS else packed
            metadata = {"resourceVersion": resource_version, "labels": {"status": record["info"]["status"]}}
            patch = {"metadata": metadata, "data": {"release": data.decode()}}
            try:
                self._cluster.patch(resource, _record_name(release, revision), Patch.MERGE, patch)
                return
            except ApiError as error:
                if error.status != 409 or not attempts_left:
                    raise

    def _read(self, release: ObjectName, revision: int) -> tuple[Release, str]:
        resource, name = record_resource(), _record_name(release, revision)
        holder = self._cluster.get(resource, name.name, name.namespace) or {}
        try:
            packed = base64.b64decode(holder["data"]["release"])
            packed = base64.b64decode(packed) if resource is SECRETS else packed
            record = orjson.loads(gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed)
        except (KeyError, ValueError, OSError, EOFError, zlib.error) as error:
            raise ClusterError(
                f"revision {revision} of release {release} is missing or damaged",
                f"Look at: helm history {release.name} -n {release.namespace}",
            ) from error
        return Release(record), holder["metadata"]["resourceVersion"]


def _record_name(release: ObjectName, revision: int) -> ObjectName:
    return ObjectName(release.namespace, f"sh.helm.release.v1.{release.name}.v{revision}")
