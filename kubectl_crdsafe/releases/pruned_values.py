"""Finds the values of a release's manifest that a stale CRD pruned from live objects, and puts them back.

Pruning leaves no trace, so a missing value counts only if the CRD does not know it, or if the CRD has changed
since Helm wrote and nobody else can have removed it. No value that an object has is changed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cache
from itertools import pairwise
from typing import Any

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently, retry_on_conflict
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.field_owners import HELM_MANAGERS
from kubectl_crdsafe.kube.live_object import LiveObject, epoch, last_spec_write
from kubectl_crdsafe.kube.objects import (
    Document,
    Json,
    ObjectName,
    ObjectPath,
    Resource,
    format_path,
    group_version_of,
)
from kubectl_crdsafe.kube.release import Release, Revision, owning_release
from kubectl_crdsafe.kube.values import value_at, with_missing
from kubectl_crdsafe.releases.records import InstalledRelease
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import prune
from kubectl_crdsafe.words import some_of

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


@frozen
class PutValuesBack(Step):
    """Give one of a release's objects the values of its manifest that a stale CRD pruned."""

    action = "put-values-back"
    release: Release = field(compare=False, repr=False)
    resource: Resource
    name: ObjectName
    uid: str
    paths: tuple[ObjectPath, ...]
    manifest: Json = field(compare=False, repr=False)

    @property
    def target(self) -> str:
        return f"{self.resource.qualified_name}/{self.name}"

    def describe(self) -> str:
        return f"put {some_of([*map(format_path, self.paths)])} back into {self.resource.kind} {self.name}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.resource, self.name.namespace, self.name.name),)

    @property
    def scope(self) -> Scope:
        patched = LiveObject.named(self.resource, self.name, self.uid)
        return Scope(patched=(patched,), edits=((self.resource.qualified_name, self),))

    def leaves(self, live: Json) -> Json:
        paths = self.paths if live["metadata"]["uid"] == self.uid else ()
        return with_missing(live, ((path, value_at(self.manifest, path)) for path in paths))


@perform.register
def _put_back(step: PutValuesBack, run: Run) -> None:
    def write() -> None:
        live = run.cluster.get(step.resource, step.name.name, step.name.namespace)
        if live is None or live["metadata"]["uid"] != step.uid:
            return
        if due := {path: value for path, value in absent_values(step.manifest, live) if path in step.paths}:
            due["metadata", "resourceVersion"] = live["metadata"]["resourceVersion"]
            patch = [{"op": "add", "path": _pointer(path), "value": value} for path, value in due.items()]
            # Strict, so that a server with the old schema refuses the values and does not drop them.
            run.cluster.patch(step.resource, step.name, Patch.JSON, patch, manager="helm", strict=True)

    retry_on_conflict(write)


def _pointer(path: ObjectPath) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def pruned_values(
    cluster: Cluster, releases: Iterable[InstalledRelease], lives: Iterable[Crd], fixed: Mapping[str, Crd]
) -> tuple[list[PutValuesBack], list[Unchecked]]:
    """`fixed` has the copies that are to replace stale CRDs. What those lack too is the chart's fault."""
    changed = (crd for crd in lives if crd.name in fixed or crd.metadata.get("generation", 1) > 1)
    changing = {(crd.group, crd.kind): crd for crd in changed}
    gaps: list[Unchecked] = []

    @cache
    def revisions(history: tuple[Revision, ...]) -> list[tuple[Release, tuple[Document, ...]]]:
        done = [revision for revision in history if revision.status in ("deployed", "superseded")]
        records = (found for _, found in ReleaseStore(cluster).read_each(done) if isinstance(found, Release))
        in_order = sorted(records, key=lambda record: record.revision)
        return [(record, manifests_of(record)) for record in in_order]

    def look(pair: tuple[InstalledRelease, Json]) -> PutValuesBack | None:
        installed, manifest = pair
        release = installed.record
        group, version = group_version_of(manifest)
        crd = changing[group, manifest["kind"]]
        final = fixed.get(crd.name, crd)
        if version not in crd.served_versions or version not in final.served_versions:
            return None
        name = ObjectName.of(manifest, release.name.namespace)
        try:
            live = cluster.get(_fullest(crd, version), name.name, name.namespace) if name.name else None
        except ApiError as error:
            gaps.append(Unchecked(crd.name, "forbidden" if error.status == 403 else error.problem))
            return None
        if not live or live["metadata"].get("deletionTimestamp"):
            return None
        if owning_release(live) not in (None, release.name):
            return None
        wanted, resource = as_stored_by(final, manifest), _fullest(final, version)
        paths = _pruned_paths(
            wanted, live, crd, lambda: _applied(revisions(installed.history), crd, name, live)
        )
        if not paths:
            return None
        return PutValuesBack(release, resource, ObjectName.of(live), live["metadata"]["uid"], paths, wanted)

    manifests = ((each, document.manifest) for each in releases for document in each.documents)
    due = [pair for pair in manifests if (group_version_of(pair[1])[0], str(pair[1].get("kind"))) in changing]
    return list(filter(None, concurrently(look, due))), gaps


def _applied(
    revisions: Iterable[tuple[Release, tuple[Document, ...]]], crd: Crd, name: ObjectName, live: Json
) -> list[Json]:
    manifests: list[Json] = []
    for record, documents in revisions:
        found = [d.manifest for d in instances(documents, crd)]
        own = [manifest for manifest in found if ObjectName.of(manifest, record.name.namespace) == name]
        is_edit = own and record.deployed_at >= epoch(live["metadata"]["creationTimestamp"])
        manifests = [*manifests, own[-1]] if is_edit else own[-1:]
    return manifests


def _fullest(crd: Crd, version: str) -> Resource:
    """Without a webhook, a write through another version than the storage one erases what that lacks."""
    return crd.resource(version if crd.conversion_webhook is not None else crd.readable_version or version)


def as_stored_by(crd: Crd, manifest: Json) -> Json:
    if crd.spec.get("preserveUnknownFields"):
        return manifest
    onward = [crd.storage_version] if crd.conversion_webhook is None else []
    for version in dict.fromkeys((group_version_of(manifest)[1], *onward)):
        manifest = prune(Node(crd.schema(version)), manifest)[0]
    return manifest


def _pruned_paths(
    wanted: Json, live: Json, crd: Crd, applied: Callable[[], Sequence[Json]]
) -> tuple[ObjectPath, ...]:
    """`wanted` is the manifest as the fixed CRD would store it, and `crd` the live one.

    `applied` gives the object's manifest in each revision since it was created, oldest first.
    """
    unknown = dict(absent_values(wanted, as_stored_by(crd, wanted)))
    by_helm = last_spec_write(live["metadata"], lambda manager: manager.startswith(HELM_MANAGERS))
    # A CRD that knows a field now may not have when Helm wrote.
    updated_since = crd.metadata.get("generation", 1) > 1 and last_spec_write(crd.metadata) >= by_helm
    absent = dict(absent_values(wanted, live))
    # Go programs leave out zero values when they write an object back.
    doubtful = {path for path, value in absent.items() if value and path not in unknown}
    helm_wrote_last = last_spec_write(live["metadata"]) == by_helm
    were_pruned = doubtful and updated_since and helm_wrote_last and _only_helm_edited(live, applied)
    return tuple(path for path in absent if path in unknown or (were_pruned and path in doubtful))


def _only_helm_edited(live: Json, applied: Callable[[], Sequence[Json]]) -> bool:
    """A removal leaves no trace in `managedFields`, but unlike pruning it raises the generation."""
    edits: int = live["metadata"].get("generation", 1) - 1
    if not edits:
        return True
    # A change to a value that the object lacks may have been pruned, and then was no edit.
    content = {key: value for key, value in live.items() if key not in _NOT_CONTENT}
    return edits <= sum(was != now for was, now in pairwise(_within(each, content) for each in applied()))


def _within(value: Any, live: Any) -> Any:
    if isinstance(value, dict) and isinstance(live, dict):
        return {key: _within(member, live[key]) for key, member in value.items() if key in live}
    if isinstance(value, list) and isinstance(live, list):
        return [*map(_within, value, live), *value[len(live) :]]
    return value


def absent_values(wanted: Json, live: Json) -> Iterator[tuple[ObjectPath, Any]]:
    return _absent({key: value for key, value in wanted.items() if key not in _NOT_CONTENT}, live, ())


def _absent(wanted: Any, live: Any, path: ObjectPath) -> Iterator[tuple[ObjectPath, Any]]:
    if isinstance(wanted, dict) and isinstance(live, dict):
        for key, value in wanted.items():
            if key in live:
                yield from _absent(value, live[key], (*path, key))
            elif value is not None:
                yield (*path, key), value
    elif isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        for index, (item, other) in enumerate(zip(wanted, live, strict=True)):
            if _is_same_item(item, other):
                yield from _absent(item, other, (*path, index))


def _is_same_item(item: Any, other: Any) -> bool:
    """Position alone is no evidence, since a list may have been edited."""
    if not (isinstance(item, dict) and isinstance(other, dict)):
        return True
    scalars = (key for key in item.keys() & other.keys() if not isinstance(item[key], dict | list))
    return all(item[key] == other[key] for key in scalars)
