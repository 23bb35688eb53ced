"""Helm's release records, read where Helm keeps them: in Secrets, or with HELM_DRIVER in ConfigMaps."""

import base64
import gzip
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, Patch, retry_on_conflict
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError, tolerating
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.objects import CONFIG_MAPS, SECRETS, Json, ObjectName, Resource, dig, labels_of
from kubectl_crdsafe.kube.release import Release, Revision, record_name

# A record is at most 1 MiB packed, and real charts pack about twentyfold.
_LARGEST_RECORD = 128 << 20
_DRIVERS = {"": SECRETS, "secret": SECRETS, "configmap": CONFIG_MAPS}


class DamagedRecordError(ClusterError):
    def __init__(self, release: ObjectName, revision: int, fault: str = "is missing or damaged") -> None:
        advice = f"Look at: helm history {release.name} -n {release.namespace}"
        super().__init__(f"revision {revision} of release {release} {fault}", advice)


def record_resource() -> Resource:
    driver = os.environ.get("HELM_DRIVER", "").lower().removesuffix("s")
    if driver not in _DRIVERS:
        problem = f"cannot read Helm releases from the {driver!r} storage driver"
        raise ClusterError(problem, "Apply the CRDs with `kubectl crdsafe apply CHART`, then run plain Helm.")
    return _DRIVERS[driver]


def in_effect(history: list[Revision]) -> Revision | None:
    """The revision that an upgrade starts from: the last deployed one, or else the last."""
    if not history or history[-1].status == "uninstalled":
        return None
    return next((revision for revision in reversed(history) if revision.status == "deployed"), history[-1])


def in_use(history: list[Revision]) -> list[Revision]:
    """The revision that an upgrade starts from, then the last, from which rollback and uninstall start."""
    current = in_effect(history)
    return list(dict.fromkeys((current, history[-1]))) if current else []


def last_successful(history: list[Revision]) -> Revision | None:
    """The revision that `--atomic` goes back to. A failed rollback marks a failed revision as superseded."""
    return next((found for found in reversed(history) if found.status in ("deployed", "superseded")), None)


def release_before(name: ObjectName, history: list[Revision], start: Release | None) -> ReleaseBefore:
    """`start` is the revision that Helm goes on from."""
    last = history[-1].number if history else 0
    if not (start and in_effect(history)):
        return ReleaseBefore(name, 0, last)
    return ReleaseBefore(name, start.revision, last, start.installed)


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
                number, written = int(labels["version"]), item["metadata"].get("resourceVersion", "")
                histories[release].append(Revision(release, number, labels.get("status", ""), written))
        return {release: sorted(found, key=lambda r: r.number) for release, found in histories.items()}

    def history(self, release: ObjectName) -> list[Revision]:
        return self.histories(release.namespace, release.name).get(release, [])

    def current(self, release: ObjectName) -> Release | None:
        revision = in_effect(self.history(release))
        return self.read(revision.release, revision.number) if revision else None

    def stored_at(self, release: ObjectName, revision: int) -> str:
        """By the server's clock. Empty if there is no such revision."""
        name = record_name(release, revision)
        holder = self._cluster.get(record_resource(), name.name, name.namespace)
        return dig(holder, "metadata", "creationTimestamp") or ""

    def find(self, release: ObjectName) -> Release | None:
        """The current revision, whether `release` has the namespace of its records or of its objects."""
        if found := self.current(release):
            return found
        histories = {}
        with tolerating(403):
            histories = self.histories(name=release.name)
        namesakes = (self.read(r.release, r.number) for r in map(in_effect, histories.values()) if r)
        return next((found for found in namesakes if found.name == release), None)

    def stored_as(self, release: ObjectName) -> ObjectName:
        """The name with the namespace of the records, given either that or the namespace of the objects."""
        found = None if in_effect(self.history(release)) else self.find(release)
        return found.stored_as if found else release

    def existing_history(self, release: ObjectName) -> list[Revision]:
        """Of a release that a user names, by either namespace."""
        if not in_effect(history := self.history(self.stored_as(release))):
            advice = "Name its namespace with -n, or look with: helm list -A"
            raise InputError(f"there is no release {release}", advice)
        return history

    def read(self, release: ObjectName, revision: int) -> Release:
        return self._read(release, revision)[0]

    def read_each(self, revisions: Sequence[Revision]) -> Iterator[tuple[Revision, Release | ClusterError]]:
        """In any order, and in few requests. A record that cannot be read does not stop the others."""
        due = {record_name(revision.release, revision.number): revision for revision in revisions}
        statuses = ",".join(sorted({revision.status for revision in revisions}))
        labels = f"owner=helm,status in ({statuses})"
        with suppress(ApiError):
            for holder in self._cluster.get_each(record_resource(), due, labels):
                revision = due.pop(ObjectName.of(holder))
                yield revision, _or_error(partial(unpacked, holder, revision.release, revision.number))
        for revision in due.values():
            yield revision, _or_error(partial(self.read, revision.release, revision.number))

    def replace_manifest(self, planned: Release, manifest: str, hooks: list[Json] | None = None) -> None:
        """Change the manifest and hooks of a stored revision, provided it still is what the plan saw."""

        def replaced(stored: Release) -> Json:
            if stored.manifest not in (planned.manifest, manifest):
                raise ClusterError(f"release {planned.name} changed meanwhile", "Run the command again.")
            return {**stored.record, "manifest": manifest, **({} if hooks is None else {"hooks": hooks})}

        self._edit(planned.stored_as, planned.revision, replaced)

    def mark_failed(self, revision: Revision, description: str) -> None:
        """End a pending revision as Helm ends one that fails."""

        def failed(stored: Release) -> Json:
            info = stored.record["info"]
            ending = {"status": "failed", "description": description}
            return {**stored.record, "info": info | ending if info["status"] == revision.status else info}

        self._edit(revision.release, revision.number, failed)

    def create_uninstalled(self, holder: Json, release: ObjectName, revision: int) -> None:
        """`holder` is the Secret or ConfigMap as it was saved."""
        record = unpacked(holder, release, revision).record
        record |= {"info": record["info"] | {"status": "uninstalled"}}
        labels = labels_of(holder) | {"status": "uninstalled"}
        metadata = {**vars(record_name(release, revision)), "labels": labels}
        try:
            self._cluster.create(record_resource(), holder | {"metadata": metadata, "data": _packed(record)})
        except ApiError as error:
            if not (error.resent and error.reason == "AlreadyExists"):
                raise

    def _edit(self, release: ObjectName, revision: int, edited: Callable[[Release], Json]) -> None:
        resource = record_resource()

        def write() -> None:
            stored, resource_version = self._read(release, revision)
            if (record := edited(stored)) == stored.record:
                return
            metadata = {"resourceVersion": resource_version, "labels": {"status": record["info"]["status"]}}
            patch = {"metadata": metadata, "data": _packed(record)}
            self._cluster.patch(resource, record_name(release, revision), Patch.MERGE, patch)

        retry_on_conflict(write)

    def _read(self, release: ObjectName, revision: int) -> tuple[Release, str]:
        name = record_name(release, revision)
        holder = self._cluster.get(record_resource(), name.name, name.namespace) or {}
        return unpacked(holder, release, revision), holder["metadata"]["resourceVersion"]


def as_stored(cluster: Cluster, release: Release) -> tuple[Resource, Json]:
    """The Secret or ConfigMap of that revision, with this record in it."""
    resource, name = record_resource(), record_name(release.stored_as, release.revision)
    return resource, (cluster.get(resource, name.name, name.namespace) or {}) | {
        "data": _packed(release.record)
    }


def _packed(record: Json) -> Json:
    packed = base64.b64encode(gzip.compress(orjson.dumps(record)))
    return {"release": (base64.b64encode(packed) if record_resource() is SECRETS else packed).decode()}


def unpacked(holder: Json, release: ObjectName, revision: int) -> Release:
    try:
        packed = base64.b64decode(holder["data"]["release"])
        packed = base64.b64decode(packed) if record_resource() is SECRETS else packed
        if packed.startswith(b"\x1f\x8b"):
            packed = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(_LARGEST_RECORD + 1)
        if len(packed) > _LARGEST_RECORD:
            raise DamagedRecordError(release, revision, f"unpacks to over {_LARGEST_RECORD >> 20} MiB")
        found = Release(orjson.loads(packed), release.namespace)
    except (KeyError, ValueError, OSError, EOFError, zlib.error) as error:
        raise DamagedRecordError(release, revision) from error
    if not found.is_well_formed:
        raise DamagedRecordError(release, revision)
    return found


def _or_error(read: Callable[[], Release]) -> Release | ClusterError:
    try:
        return read()
    except (ApiError, DamagedRecordError) as error:
        return error
