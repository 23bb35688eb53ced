"""Edits to `managedFields`, which keep server-side apply working after crdsafe has written.

A forced apply leaves behind what earlier managers set, and leaves them co-owning what did not change, so that
the next plain Helm 4 upgrade would conflict with them. So a CRD's entries are folded into one beforehand.
"""

from collections.abc import Collection
from copy import deepcopy

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import ARGO_SYNC_OPTIONS, FLUX_PRUNE, OWN_MANAGER, RESOURCE_POLICY
from kubectl_crdsafe.kube.objects import CRDS, Json, dig

# Those who applied an earlier copy of the same manifest: all that they set is superseded.
_INSTALLERS = ("helm", "kubectl", "kubectl-client-side-apply")
_GUARDS = (RESOURCE_POLICY, ARGO_SYNC_OPTIONS, FLUX_PRUNE)


def folded_managers(live: Crd, desired: Crd, manager: str) -> list[Json] | None:
    """The `managedFields` to set before applying `desired` as `manager`; None if they will do as they are."""
    # Where none are recorded, the server too takes all that is there for the work of one stranger.
    entries: list[Json] = live.metadata.get("managedFields") or [
        _entry("before-first-apply", "Update", {"f:spec": _field_set(live.spec)})
    ]
    claimed = _claimed(live, desired)
    ours: Json = {}
    others = []
    for entry in deepcopy(entries):
        fields = entry.get("fieldsV1") or {}
        if entry.get("subresource"):
            others.append(entry)
        elif entry["manager"] in _INSTALLERS:
            _merge_field_sets(ours, fields)
        else:
            _merge_field_sets(ours, _take(fields, claimed))
            others += [entry] if fields else []
    others = _with_guards(others, ours, desired)
    folded = [_entry(manager, "Apply", ours), *others]
    return None if _ownership(folded) == _ownership(entries) else folded


def _claimed(live: Crd, desired: Crd) -> Json:
    """What the apply speaks for, as a field set in which `True` is a whole subtree."""
    spec: Json = {f"f:{key}": True for key in live.spec.keys() | desired.spec.keys()}
    # A controller or CA injector must stay the owner of what it wrote, or Helm's apply would drop it.
    if "conversion" in desired.carried:
        del spec["f:conversion"]
    elif "caBundle" in desired.carried:
        webhook = {"f:conversionReviewVersions": True, "f:clientConfig": {"f:service": True, "f:url": True}}
        spec["f:conversion"] = {"f:strategy": True, "f:webhook": webhook}
    metadata = {}
    for section in "labels", "annotations":
        keys = desired.metadata.get(section) or {}
        metadata[f"f:{section}"] = {f"f:{key}": True for key in keys if key not in _GUARDS}
    return {"f:spec": spec, "f:metadata": metadata}


def _with_guards(others: list[Json], ours: Json, desired: Crd) -> list[Json]:
    """Give carried guards a second owner, since Helm 4 drops what only `helm` owns and the chart lacks."""
    guards: Json = {}
    for section in "labels", "annotations":
        owned = dig(ours, "f:metadata", f"f:{section}") or {}
        if keys := [key for key in desired.carried if key in _GUARDS and f"f:{key}" in owned]:
            _merge_field_sets(guards, {"f:metadata": {f"f:{section}": {f"f:{key}": {} for key in keys}}})
    if not guards:
        return others
    own = next((e for e in others if e["manager"] == OWN_MANAGER and not e.get("subresource")), None)
    if own is None:
        return [*others, _entry(OWN_MANAGER, "Update", guards)]
    _merge_field_sets(own["fieldsV1"], guards)
    return others


def _entry(manager: str, operation: str, fields: Json) -> Json:
    return {
        "manager": manager,
        "operation": operation,
        "apiVersion": CRDS.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }


def _ownership(entries: list[Json]) -> dict[tuple[str, ...], object]:
    return {(e["manager"], e["operation"], e.get("subresource", "")): e.get("fieldsV1") for e in entries}


def _field_set(value: object) -> Json:
    return {f"f:{key}": _field_set(child) for key, child in value.items()} if isinstance(value, dict) else {}


def _merge_field_sets(into: Json, fields: Json) -> None:
    for key, children in fields.items():
        _merge_field_sets(into.setdefault(key, {}), children)


def _take(fields: Json, claimed: Json) -> Json:
    """Remove the claimed part of a field set, and return it."""
    taken = {}
    for key in fields.keys() & claimed.keys():
        if claimed[key] is True:
            taken[key] = fields.pop(key)
        elif part := _take(fields[key], claimed[key]):
            taken[key] = part
            if not fields[key].keys() - {"."}:
                del fields[key]
    return taken


def relabelled(entries: list[Json], api_version: str, staying: Collection[str]) -> list[Json]:
    """Server-side apply fails on an object once an entry names a version that is gone."""
    moved = [e if e.get("apiVersion") in staying else {**e, "apiVersion": api_version} for e in entries]
    return _merged(moved)


def handed_back(entries: list[Json], saved: list[Json]) -> list[Json]:
    """`entries` with what a restore wrote given to those who owned it, whose next apply would conflict."""
    written: Json = {}
    for entry in entries:
        if entry.get("manager") == OWN_MANAGER:
            _merge_field_sets(written, entry.get("fieldsV1") or {})
    theirs = [entry for entry in entries if entry.get("manager") != OWN_MANAGER]
    returned = [{**entry, "fieldsV1": _common(entry.get("fieldsV1") or {}, written)} for entry in saved]
    return _merged([*theirs, *(entry for entry in returned if entry["fieldsV1"])])


def handed_over(entries: list[Json], prefix: str) -> list[Json]:
    """`entries` with what was written under `prefix` and a manager's name given to that manager's apply."""
    handed = []
    for entry in entries:
        if entry.get("manager", "").startswith(prefix):
            entry = {**entry, "manager": entry["manager"].removeprefix(prefix), "operation": "Apply"}
        handed.append(entry)
    return _merged(handed)


def _merged(entries: list[Json]) -> list[Json]:
    """The server would keep only one of two entries that it takes for the same manager."""
    merged: dict[tuple[str, ...], Json] = {}
    for entry in deepcopy(entries):
        version = "" if entry.get("operation") == "Apply" else entry.get("apiVersion", "")
        key = (*(entry.get(part, "") for part in ("manager", "operation", "subresource")), version)
        if (first := merged.setdefault(key, entry)) is not entry:
            _merge_field_sets(first.setdefault("fieldsV1", {}), entry.get("fieldsV1") or {})
    return list(merged.values())


def _common(fields: Json, other: Json) -> Json:
    common = {}
    for key in fields.keys() & other.keys():
        below = _common(fields[key], other[key])
        if below or not fields[key]:
            common[key] = below
    return common
