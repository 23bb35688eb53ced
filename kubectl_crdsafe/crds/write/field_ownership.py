"""Rewrites a CRD's `managedFields` so that one server-side apply makes it equal to its source.

A forced apply leaves behind what earlier managers set, and leaves them co-owning what did not change,
so that the next plain Helm 4 upgrade would conflict with them.
"""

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
            merge_field_sets(ours, fields)
        else:
            merge_field_sets(ours, _take(fields, claimed))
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
    metadata = {
        f"f:{section}": {
            f"f:{key}": True for key in desired.metadata.get(section) or {} if key not in _GUARDS
        }
        for section in ("labels", "annotations")
    }
    return {"f:spec": spec, "f:metadata": metadata}


def _with_guards(others: list[Json], ours: Json, desired: Crd) -> list[Json]:
    """Give carried guards a second owner, since Helm 4 drops what only `helm` owns and the chart lacks."""
    guards: Json = {}
    for section in "labels", "annotations":
        owned = dig(ours, "f:metadata", f"f:{section}") or {}
        if keys := [key for key in desired.carried if key in _GUARDS and f"f:{key}" in owned]:
            merge_field_sets(guards, {"f:metadata": {f"f:{section}": {f"f:{key}": {} for key in keys}}})
    if not guards:
        return others
    own = next((e for e in others if e["manager"] == OWN_MANAGER and not e.get("subresource")), None)
    if own is None:
        return [*others, _entry(OWN_MANAGER, "Update", guards)]
    merge_field_sets(own["fieldsV1"], guards)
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


def merge_field_sets(into: Json, fields: Json) -> None:
    for key, children in fields.items():
        merge_field_sets(into.setdefault(key, {}), children)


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
