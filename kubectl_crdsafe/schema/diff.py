"""Where two schemas differ, keyword by keyword. What a difference means is for the rules to say.

They are compared as the server stores them, so a default, an empty keyword or an enum's order is none.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Each, Json, SchemaPath, dig
from kubectl_crdsafe.kube.values import same_json
from kubectl_crdsafe.schema.formats import unfit_bound

COMBINATORS = ("allOf", "anyOf", "oneOf")
CEL_RULES = "x-kubernetes-validations"
_BOUNDS = ("minimum", "maximum", "multipleOf")
PRESERVE = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
_INT_OR_STRING = "x-kubernetes-int-or-string"
# No keyword of a schema: it stands for a type, format and bound that stop fitting together.
UNFIT_BOUND = "unfit bound"
ANY_TYPE = frozenset(("array", "boolean", "integer", "number", "object", "string"))
# The server keeps these in every resource, whether or not the schema names them.
_IMPLICIT: Json = {
    "apiVersion": {"type": "string"},
    "kind": {"type": "string"},
    "metadata": {"type": "object"},
}
_INT_OR_STRING_SPELLED_OUT = [{"type": "integer"}, {"type": "string"}]

# Pointers in Go, whose zero value is stored.
_ZERO_COUNTS = {
    *_BOUNDS,
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("default", "example", "additionalProperties", "additionalItems", "items", "not"),
}


def same_spec(one: Crd, other: Crd) -> bool:
    return same_json(normalise_spec(one.spec), normalise_spec(other.spec)) and all(
        one.schema(name) == other.schema(name)
        or same_json(normalise_schema(one.schema(name)), normalise_schema(other.schema(name)))
        for name in one.versions
    )


def normalise_spec(spec: Json) -> Json:
    """Everything but the schemas, which are large and mostly need no look. Versions are keyed by name."""
    normal = _without_empty(spec)
    kind = spec["names"]["kind"]
    normal["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **_without_empty(spec["names"])}
    normal["conversion"] = _conversion(spec.get("conversion") or {})
    normal["versions"] = {version["name"]: _version(version) for version in spec["versions"]}
    return normal


def _conversion(conversion: Json) -> Json:
    normal = {"strategy": "None", **_without_empty(conversion)}
    if config := dig(conversion, "webhook", "clientConfig"):
        config = _without_empty(config)
        if "service" in config:
            config["service"] = {"port": 443, **_without_empty(config["service"])}
        normal["webhook"] = {**_without_empty(conversion["webhook"]), "clientConfig": config}
    return normal


def _version(version: Json) -> Json:
    normal = {"served": False, "storage": False, **_without_empty(version)}
    if columns := normal.get("additionalPrinterColumns"):
        normal["additionalPrinterColumns"] = [_without_empty(column) for column in columns]
    subresources = normal.pop("subresources", {})
    # `status: {}` is what switches the subresource on.
    if present := {name: _without_empty(value) for name, value in subresources.items() if value is not None}:
        normal["subresources"] = present
    normal.pop("schema", None)
    return normal


def _normalise_node(node: Json) -> Json:
    """One schema node, leaving the nodes below it as they are."""
    normal = {k: v for k, v in node.items() if v or (v is not None and k in _ZERO_COUNTS)}
    for bound in normal.keys() & _BOUNDS:
        if abs(normal[bound]) > 2**53:
            normal[bound] = float(normal[bound])
    if CEL_RULES in normal:
        normal[CEL_RULES] = [_without_empty(rule) for rule in normal[CEL_RULES]]
    return normal


def normalise_schema(node: Any) -> Any:
    if not isinstance(node, dict):
        return {} if node is None else node
    normal = _normalise_node(node)
    for keyword, value in normal.items():
        if keyword == "properties":
            normal[keyword] = {name: normalise_schema(child) for name, child in value.items()}
        elif keyword in ("items", "not", "additionalProperties"):
            normal[keyword] = normalise_schema(value)
        elif keyword in COMBINATORS:
            normal[keyword] = [normalise_schema(child) for child in value]
    return normal


def _without_empty(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value}


_UNORDERED = ("required", "enum", "x-kubernetes-list-map-keys", "x-kubernetes-validations", *COMBINATORS)
_WALKED = ("type", _INT_OR_STRING, "properties", "items", "additionalProperties")


@frozen
class Difference:
    """One keyword that differs at one place in a schema. None stands for absent."""

    path: SchemaPath
    keyword: str
    old: Any
    new: Any
    # For a field that comes or goes: the side that lacks it stores it all the same, unchecked.
    preserved: bool = False


def diff_schemas(old: Json, new: Json) -> list[Difference]:
    return list(_diff_node(old, new, (), resource=True))


def canonical(value: Any) -> bytes:
    """A key under which equal JSON values are equal."""
    whole = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
    return orjson.dumps(whole, option=orjson.OPT_SORT_KEYS)


def accepted_types(node: Json) -> frozenset[str]:
    if node.get(_INT_OR_STRING):
        return frozenset(("integer", "string"))
    if node.get("type") == "number":
        return frozenset(("integer", "number"))
    return frozenset((node["type"],)) if node.get("type") else ANY_TYPE


def _diff_node(
    old: Json,
    new: Json,
    path: SchemaPath,
    *,
    resource: bool = False,
    open_: tuple[bool, bool] = (False, False),
) -> Iterator[Difference]:
    """`open_` says, for each side, whether an enclosing node keeps this one's unknown fields."""
    if old == new:
        return
    old, new = _prepared(old), _prepared(new)
    was, now = accepted_types(old), accepted_types(new)
    if was != now:
        yield Difference(path, "type", was, now)
        if not was & now:
            return
    for keyword in sorted((old.keys() | new.keys()).difference(_WALKED)):
        if not _same(keyword, old.get(keyword), new.get(keyword)):
            yield Difference(path, keyword, old.get(keyword), new.get(keyword))
    if (bound := unfit_bound(new)) and not unfit_bound(old):
        yield Difference(path, UNFIT_BOUND, None, bound)
    open_ = (open_[0] or PRESERVE in old, open_[1] or PRESERVE in new)
    yield from _diff_fields(old, new, path, resource or (EMBEDDED in old and EMBEDDED in new), open_)
    yield from _diff_members(old, new, path, open_)


def _prepared(node: Json) -> Json:
    normal = _normalise_node(node)
    if _INT_OR_STRING in normal and normal.get("anyOf") == _INT_OR_STRING_SPELLED_OUT:
        del normal["anyOf"]
    return normal


def _same(keyword: str, old: Any, new: Any) -> bool:
    if keyword in COMBINATORS:
        old, new = ([normalise_schema(branch) for branch in side or []] for side in (old, new))
    elif keyword == "not":
        old, new = (side and normalise_schema(side) for side in (old, new))
    if keyword in _UNORDERED:
        return sorted(map(canonical, old or [])) == sorted(map(canonical, new or []))
    return same_json(old, new)


def _diff_fields(
    old: Json, new: Json, path: SchemaPath, resource: bool, open_: tuple[bool, bool]
) -> Iterator[Difference]:
    implicit = _IMPLICIT if resource else {}
    before, after = ({**implicit, **node.get("properties", {})} for node in (old, new))
    for name in {**before, **after}:
        if name in before and name in after:
            kept = name in implicit
            yield from _diff_node(before[name] or {}, after[name] or {}, (*path, name), open_=(kept, kept))
        elif name in after:
            yield Difference((*path, name), "properties", None, after[name] or {}, open_[0] or _is_map(old))
        else:
            yield Difference((*path, name), "properties", before[name] or {}, None, open_[1] or _is_map(new))


def _is_map(node: Json) -> bool:
    return node.get("additionalProperties", False) is not False


def _diff_members(old: Json, new: Json, path: SchemaPath, open_: tuple[bool, bool]) -> Iterator[Difference]:
    for keyword, each in ("items", Each.ITEM), ("additionalProperties", Each.VALUE):
        before, after = old.get(keyword), new.get(keyword)
        if isinstance(before, dict) and isinstance(after, dict):
            # A list passes its preserving on to its items; a map does not.
            inherited = open_ if each is Each.ITEM else (False, False)
            yield from _diff_node(before, after, (*path, each), open_=inherited)
        elif before != after:
            yield Difference(path, keyword, before, after, open_[1] if after is None else open_[0])
