"""A CRD that holds objects both as they are and as a new CRD wants them, for as long as they are rewritten.

It keeps the checks that the two agree on. It adds no default, so objects read just as they did.
"""

from functools import reduce

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.schema.diff import (
    CEL_RULES,
    COMBINATORS,
    EMBEDDED,
    PRESERVE,
    accepted_types,
    normalise_schema,
)
from kubectl_crdsafe.schema.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.openapi import LIST_TYPE

_ANYTHING: Json = {PRESERVE: True, "nullable": True}
_MEMBERS = ("items", "additionalProperties")
_LIST_KEYS = "x-kubernetes-list-map-keys"


def with_both_shapes(live: Crd, desired: Crd) -> Crd:
    """`live`, with wider schemas. Without a webhook, an object must also fit where it goes next."""
    onward = [] if desired.conversion_webhook is not None else [desired.storage_version]

    def widened(name: str) -> Json:
        targets = (desired.schema(v) for v in dict.fromkeys((name, *onward)) if v in desired.versions)
        schema = reduce(_either, map(normalise_schema, targets), normalise_schema(live.schema(name)))
        return {**live.versions[name], "schema": {"openAPIV3Schema": schema}}

    return live.with_spec(versions=list(map(widened, live.versions)))


def with_new_versions(both: Crd, desired: Crd) -> Crd:
    """`both`, also serving the versions that `desired` brings. Without a webhook they hold both shapes."""

    def added(name: str) -> Json:
        version = {**desired.versions[name], "storage": False}
        if desired.conversion_webhook is not None:
            return version
        stored = normalise_schema(both.schema(both.storage_version))
        schema = _either(stored, normalise_schema(desired.schema(name)))
        return version | {"schema": {"openAPIV3Schema": schema}}

    served = desired.served_versions
    kept = ({**v, "served": v["served"] or name in served} for name, v in both.versions.items())
    new = (added(name) for name in desired.versions if name not in both.versions)
    return both.with_spec(versions=[*kept, *new])


def _either(old: Json, new: Json) -> Json:
    if old == new:
        return old
    if _clash(old, new):
        return _ANYTHING
    node = {key: value for key, value in old.items() if key == "default" or new.get(key) == value}
    node |= {key: True for key in (PRESERVE, "nullable") if key in old or key in new}
    # The server estimates what a CEL rule costs from these.
    bounds = old.keys() & new.keys() & {"maxItems", "maxLength", "maxProperties"}
    node |= {key: max(old[key], new[key]) for key in bounds}
    node |= {key: _either(old[key], new[key]) for key in _MEMBERS if isinstance(old.get(key), dict)}
    node["properties"] = {name: _field(name, old, new) for name in {**_fields(old), **_fields(new)}}
    node["required"] = [name for name in old.get("required", ()) if name in new.get("required", ())]
    # A rule that compares with `oldSelf` would refuse the very change that is wanted.
    shared = (rule for rule in old.get(CEL_RULES, ()) if rule in new.get(CEL_RULES, ()))
    node[CEL_RULES] = [rule for rule in shared if "oldSelf" not in rule["rule"]]
    unfit = {CEL_RULES, "not", *COMBINATORS} if _loses_a_type(old, node) else set()
    if not _can_identify_items(old, node):
        unfit |= {LIST_TYPE, _LIST_KEYS}
    return {key: value for key, value in node.items() if key not in unfit and (value or key in old)}


def _clash(old: Json, new: Json) -> bool:
    def outline(node: Json) -> object:
        members = ["a schema" if isinstance(node.get(key), dict) else node.get(key) for key in _MEMBERS]
        return accepted_types(node), node.get(EMBEDDED), members

    return outline(old) != outline(new)


def _fields(node: Json) -> Json:
    return node.get("properties") or {}


def _field(name: str, old: Json, new: Json) -> Json:
    before, after = _fields(old).get(name), _fields(new).get(name)
    if before is not None and after is not None:
        return _either(before, after)
    if PRESERVE in (old if before is None else new) and name not in RESOURCE_FIELDS:
        return _ANYTHING
    return _without_rules(before or {key: value for key, value in (after or {}).items() if key != "default"})


def _without_rules(node: Json) -> Json:
    """Under the wider bounds of its ancestors, a rule may cost more than the server allows."""
    members = {key: _without_rules(node[key]) for key in _MEMBERS if isinstance(node.get(key), dict)}
    fields = {name: _without_rules(child) for name, child in _fields(node).items()}
    return {key: value for key, value in node.items() if key != CEL_RULES} | members | {"properties": fields}


def _loses_a_type(old: Json, merged: Json) -> bool:
    pairs = [(child, _fields(merged).get(name) or child) for name, child in _fields(old).items()]
    pairs += [(old[key], merged[key]) for key in _MEMBERS if isinstance(old.get(key), dict) and key in merged]
    return merged is _ANYTHING or any(was is not now and _loses_a_type(was, now) for was, now in pairs)


def _can_identify_items(old: Json, merged: Json) -> bool:
    items = merged.get("items") or {}
    keys = [_fields(items).get(name) for name in old.get(_LIST_KEYS, ())]
    agreed = all(merged.get(key) == old.get(key) for key in (LIST_TYPE, _LIST_KEYS))
    return agreed and all(node is not _ANYTHING for node in (items, *keys))
