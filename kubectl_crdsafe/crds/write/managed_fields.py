"""Edits to an object's `managedFields`, which keep server-side apply working after crdsafe has written."""

from collections.abc import Collection
from copy import deepcopy

from kubectl_crdsafe.crds.write.field_ownership import merge_field_sets
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json


def relabelled(entries: list[Json], api_version: str, staying: Collection[str]) -> list[Json]:
    """Server-side apply fails on an object once an entry names a version that is gone."""
    return _merged(
        [e if e.get("apiVersion") in staying else {**e, "apiVersion": api_version} for e in entries]
    )


def handed_back(entries: list[Json], saved: list[Json]) -> list[Json]:
    """`entries` with what a restore wrote given to those who owned it, whose next apply would conflict."""
    written: Json = {}
    for entry in entries:
        if entry.get("manager") == OWN_MANAGER:
            merge_field_sets(written, entry.get("fieldsV1") or {})
    theirs = [entry for entry in entries if entry.get("manager") != OWN_MANAGER]
    returned = [{**entry, "fieldsV1": _common(entry.get("fieldsV1") or {}, written)} for entry in saved]
    return _merged([*theirs, *(entry for entry in returned if entry["fieldsV1"])])


def handed_over(entries: list[Json], prefix: str) -> list[Json]:
    """`entries` with what was written under `prefix` and a manager's name given to that manager's apply."""
    return _merged(
        [
            {**entry, "manager": entry["manager"].removeprefix(prefix), "operation": "Apply"}
            if entry.get("manager", "").startswith(prefix)
            else entry
            for entry in entries
        ]
    )


def _merged(entries: list[Json]) -> list[Json]:
    """The server would keep only one of two entries that it takes for the same manager."""
    merged: dict[tuple[str, ...], Json] = {}
    for entry in deepcopy(entries):
        version = "" if entry.get("operation") == "Apply" else entry.get("apiVersion", "")
        key = (*(entry.get(part, "") for part in ("manager", "operation", "subresource")), version)
        if (first := merged.setdefault(key, entry)) is not entry:
            merge_field_sets(first.setdefault("fieldsV1", {}), entry.get("fieldsV1") or {})
    return list(merged.values())


def _common(fields: Json, other: Json) -> Json:
    common = {}
    for key in fields.keys() & other.keys():
        below = _common(fields[key], other[key])
        if below or not fields[key]:
            common[key] = below
    return common
