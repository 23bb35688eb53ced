"""The values of a release's manifest that a stale CRD has pruned from the live object."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.field_owners import HELM_MANAGERS
from kubectl_crdsafe.kube.live_object import last_spec_write
from kubectl_crdsafe.kube.objects import Json, group_version_of
from kubectl_crdsafe.kube.paths import ObjectPath

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


def as_stored_by(crd: Crd, manifest: Json) -> Json:
    # Imported late: most runs of `status` need no part of the engine.
    from kubectl_crdsafe.schema.engine.node import Node
    from kubectl_crdsafe.schema.engine.pruning import prune

    if crd.spec.get("preserveUnknownFields"):
        return manifest
    onward = [crd.storage_version] if crd.conversion_webhook is None else []
    for version in dict.fromkeys((group_version_of(manifest)[1], *onward)):
        manifest = prune(Node(crd.schema(version)), manifest)[0]
    return manifest


def pruned_paths(
    wanted: Json, live: Json, crd: Crd, applied: Callable[[], Sequence[Json]]
) -> tuple[ObjectPath, ...]:
    """`wanted` is the manifest as the mended CRD would store it, and `crd` the live one.

    `applied` gives the object's manifest in each revision since it was created, oldest first.
    """
    unknown = dict(absent_values(wanted, as_stored_by(crd, wanted)))
    by_helm = last_spec_write(live["metadata"], lambda manager: manager.startswith(HELM_MANAGERS))
    # A CRD that knows a field now may not have when Helm wrote.
    updated_since = crd.metadata.get("generation", 1) > 1 and last_spec_write(crd.metadata) >= by_helm
    absent = dict(absent_values(wanted, live))
    # Go programs leave out zero values when they write an object back.
    doubtful = {path for path, value in absent.items() if value and path not in unknown}
    were_pruned = (
        doubtful
        and updated_since
        and last_spec_write(live["metadata"]) == by_helm
        and _only_helm_edited(live, applied)
    )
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
    return all(
        item[key] == other[key]
        for key in item.keys() & other.keys()
        if not isinstance(item[key], dict | list)
    )
