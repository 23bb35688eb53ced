"""A selector's group, version and field paths, which have to change with the objects that it is for.

A selector that misses its object fails in silence, and so does one that comes to select more. So each must
select afterwards just what it selects now.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from kubectl_crdsafe.features.convert.bodies import (
    Pair,
    UnsureError,
    can_apply,
    field_steps,
    followed,
    is_untouched,
    missing_place,
    patched,
    schema_of,
)
from kubectl_crdsafe.features.convert.destinations import PLACEHOLDER, Destination
from kubectl_crdsafe.features.convert.files import Spot, is_manifest, shown
from kubectl_crdsafe.features.convert.patches import Patch, fits, selection
from kubectl_crdsafe.features.convert.shapes import Converted, Converter
from kubectl_crdsafe.features.convert.targets import Targets
from kubectl_crdsafe.kube.objects import Json, ObjectPath, dig, format_path, group_version_of
from kubectl_crdsafe.kube.values import content, same_json, value_at
from kubectl_crdsafe.schema.defaulting import node_at
from kubectl_crdsafe.schema.node import Node

_BY_HAND = "Change it by hand, together with the objects that it is for."
_GIVE_THE_BASE = "Give its base too. If that is a chart or a remote base, change both at once by hand."
_API_KEYS = ("apiVersion", "group", "version")
_NOT_APPLIED = ("", "sops", "status")
# Why a patch is left, and the way on.
Doubt = tuple[str, str]


def is_base(patch: Patch, manifest: Json, converter: Converter) -> bool:
    """Whether it selects the object at its old version or its new one."""
    selects = patch.selects
    to = converter.destinations.of(_pinned(selects, group_version_of(manifest)[0]), manifest["kind"])
    is_there = to is not None and not to.doubt and manifest["apiVersion"] == to.api_version
    own = converter.destination(manifest)
    will_be = own and patch.selector and _has_api(selects, {"apiVersion": own.api_version})
    return bool(is_there or will_be or _has_api(selects, manifest))


def _pinned(selects: Json, group: str) -> str:
    """`group` is for a selector that names none."""
    return f"{selects.get('group', group)}/{selects.get('version', '')}"


def _has_api(selects: Json, manifest: Json) -> bool:
    group, version = group_version_of(manifest)
    return fits(selects, "group", group) and fits(selects, "version", version)


def named_kinds(patch: Patch, converter: Converter) -> Iterator[Destination]:
    """Where the kinds go that its selector spells out. With no kind, it is for all of its group."""
    selects, known = patch.selects, converter.destinations
    kinds = re.findall(r"\w+", selects.get("kind", ""))
    if not kinds and "group" in selects:
        kinds = [base.value["kind"] for base in patch.bases] or known.kinds_in(selects["group"])
    for kind in dict.fromkeys(kinds):
        to = known.of(_pinned(selects, known.group_of(kind, selects.get("version", ""))), kind)
        yield from [to] if to and not to.is_namesake else ()


def outdated_pin(patch: Patch, converter: Converter) -> Destination | None:
    """The first of those that its group or version keeps out."""
    found = named_kinds(patch, converter)
    return next((to for to in found if not _has_api(patch.selects, {"apiVersion": to.api_version})), None)


def lost_field(
    patch: Patch,
    paths: Sequence[ObjectPath],
    targets: Targets,
    converter: Converter,
    *,
    is_rule: bool = False,
) -> str:
    """Says which of the paths has no place in the objects that it is for. `follow` judges those that move."""
    selects, paths = patch.selects, [path for path in paths if path and path[0] not in _NOT_APPLIED]
    seen = (each.value for given in (True, False) if paths for each in targets.of(patch, given=given))
    types = sorted({(each["apiVersion"], each["kind"]) for each in seen})
    found = ((stated, converter.destinations.of(stated, kind)) for stated, kind in types)
    ways = [to for stated, to in found if to and (is_rule or to.api_version == stated)]
    if paths and not types and (is_rule or not patch.reach.sees_all):
        ways = list(named_kinds(patch, converter))
    for to in ways:
        if to.doubt or not _has_api(selects, {"apiVersion": to.api_version}):
            continue
        is_named = to.crd.kind in selects.get("kind", "") and (types or "group" in selects)
        is_aimed = is_named or (len(types) == 1 and not is_rule)
        for lost in filter(None, (missing_place(Node(to.crd.schema(to.version)), path) for path in paths)):
            # It may be meant for another kind, unless this one once had the field.
            known = (Node(crd.schema(name)) for crd in (to.crd, to.origin) if crd for name in crd.versions)
            if is_aimed or any(node_at(each, lost).schema for each in known):
                return f"{format_path(lost)}, which {to.api_version} does not have"
    return ""


def sets_lost_field(patch: Patch, targets: Targets, converter: Converter) -> Doubt | None:
    for body in patch.bodies:
        is_retyped = any(dig(each.value, "path") in ("/apiVersion", "/kind") for each in body.items)
        if is_retyped or dig(body.value, "$patch") == "delete":
            return None
    paths = [path for path, value in patch.writes if value is not None and patch.bodies]
    paths += map(field_steps, patch.field_paths if patch.spot.place[-1] == "select" else ())
    if lost := lost_field(patch, paths, targets, converter):
        return f"it sets {lost}", "Set the field that has taken its place, or remove it from the patch."
    return None


def follow(
    patch: Patch, converted: Mapping[Spot, Converted], targets: Targets, converter: Converter
) -> Doubt | None:
    """Fills in its changes."""
    if doubt := _lacks_base(patch, targets, converter):
        return doubt
    pairs = [
        pair
        for base in patch.bases
        if not converted[base].doubt
        for pair in _pairs(patch, base, converted[base], converter)
    ]
    if not (touched := [pair for pair in pairs if _is_touched(patch, pair, converter)]):
        return None
    try:
        changes = _changes(patch, touched, pairs, converter)
        _check_newly_selected(patch, changes, pairs, targets)
    except UnsureError as error:
        if targets.is_aimless(patch):
            name = patch.selects["name"]
            return f"no object is called {name}, so it may be for any of its kind, and {error}", _BY_HAND
        return str(error), _BY_HAND
    patch.changes = changes
    return None


def _pairs(patch: Patch, base: Spot, converted: Converted, converter: Converter) -> list[Pair]:
    """The object as the earlier patches leave it, and also as it is written, since they may pass it by."""
    pairs = [(base.value, converted.manifest), *_patched_pairs(patch, base, converter)]
    # Where an operation has no place, the build fails.
    return [pair for pair in pairs if can_apply(pair[0], patch.bodies)] or pairs


def _patched_pairs(patch: Patch, base: Spot, converter: Converter) -> Iterator[Pair]:
    for was in (state.manifest for state in patch.meets.get(base, ()) if state.patches):
        is_same = is_manifest(was) and all(was[key] == base.value[key] for key in ("apiVersion", "kind"))
        # Any doubt is that of an earlier patch.
        if is_same and (found := converter.convert_patched(was)) and not found.doubt:
            yield was, found.manifest


def _lacks_base(patch: Patch, targets: Targets, converter: Converter) -> Doubt | None:
    """For a patch that pins an old version."""
    if not (to := outdated_pin(patch, converter)):
        return None
    kind = to.crd.kind
    if not targets.is_for_these_alone(patch) or (not patch.bases and any(targets.of(patch, given=False))):
        return f"it may be for a {kind} outside these files, and is not for {to.api_version}", _GIVE_THE_BASE
    # Of the kustomizations that share a patch, some may have no object for it.
    if not any(each.bases for each in targets.uses[patch.spot]):
        return (
            f"it selects no {kind} in these files, and is not for {to.api_version}",
            "Change it or remove it.",
        )
    return None


def _is_touched(patch: Patch, pair: Pair, converter: Converter) -> bool:
    """Whether the object changes, or has moved without it, or the rewrite is for what it patches in."""
    was, now = pair
    if not same_json(was, now) or not _has_api(patch.selects, now):
        return True
    if any(_api_version(body.value, [pair], converter) for body in patch.bodies):
        return True
    if not ((to := converter.destination(now)) and converter.programs(to.crd.name)):
        return False
    whole = patched(now, patch.bodies)
    return bool(patch.field_paths) or not same_json(converter.run(whole, to.crd.name), whole)


def _changes(
    patch: Patch, touched: Sequence[Pair], pairs: Sequence[Pair], converter: Converter
) -> dict[Spot, Any]:
    if patch.is_unread:
        raise UnsureError("its text is not among these files, or cannot be read")
    changes: dict[Spot, Any] = {}
    for body in patch.bodies:
        new = _agreed([followed(body.value, pair, converter, patch.warnings) for pair in touched])
        if not same_json(new, body.value):
            _agreed([followed(body.value, pair, converter, []) for pair in pairs])
        api_version = _api_version(body.value, pairs, converter)
        changes[body] = new | {"apiVersion": api_version} if api_version else new
    for pair in touched:
        for path in patch.field_paths:
            _check_field_path(path, pair, converter)
        if patch.is_field_spec and not same_json(*pair):
            _check_field_spec(patch.selects, pair, converter)
    if patch.selector:
        selector = _agreed([_selector(patch, pair) for pair in pairs])
        # Key by key, since one selector can hold others.
        changes |= {patch.selector / key: selector[key] for key in _API_KEYS if key in selector}
    changes = {spot: value for spot, value in changes.items() if not same_json(spot.value, value)}
    is_reshaped = any(not same_json(content(was), content(now)) for was, now in pairs)
    if patch.is_opaque and (changes or is_reshaped):
        raise UnsureError("nothing shows what is done with the objects that it selects")
    return changes


def _check_newly_selected(
    patch: Patch, changes: Collection[Spot], pairs: Sequence[Pair], targets: Targets
) -> None:
    """If it is stale and selects nothing in any kustomization, its objects have been converted before it."""
    if not patch.selector or all(_has_api(patch.selects, was) for was, _ in pairs):
        return
    is_in_use = any(
        _has_api(patch.selects, base.value) for use in targets.uses[patch.spot] for base in use.bases
    )
    if is_in_use or not any(patch.selector / key in changes for key in _API_KEYS):
        raise UnsureError("it would start to select objects that its group or version now keeps out")
    patch.warnings.append("it may now apply to objects that moved before it, which it has been missing")


def _api_version(body: Any, pairs: Sequence[Pair], converter: Converter) -> str:
    """The one that a body is to have instead, if any. With a target, it need not state its objects' own."""
    if not isinstance(stated := dig(body, "apiVersion"), str):
        return ""
    own = [pair for pair in pairs if pair[0]["kind"] == body.get("kind")]
    to = converter.destination(body) if own else None
    wanted = {
        now["apiVersion"]
        if stated == was["apiVersion"] or (to and not to.doubt and to.api_version == now["apiVersion"])
        else stated
        for was, now in own or pairs
    }
    if own and len(wanted) > 1:
        wanted.discard(stated)
    return wanted.pop() if len(wanted) == 1 and stated not in wanted else ""


def disturbs_others(
    patch: Patch, due: Mapping[Spot, Any], converted: Mapping[Spot, Converted], targets: Targets
) -> Doubt | None:
    """Whether what is `due`, for any kustomization that shares it, is wrong for an object that stays."""
    is_reshaped = any(
        body in due and not same_json(_effect(body.value), _effect(due[body])) for body in patch.bodies
    )
    selects = patch.selects
    if patch.selector:
        keys = {key: due[spot] for key in _API_KEYS if (spot := patch.selector / key) in due}
        selects = selection(patch.selector.value | keys)
    elif patch.bodies and not patch.is_unread:
        selects = selection(due.get(patch.bodies[0], patch.bodies[0].value))
    if not is_reshaped and selects == patch.selects:
        return None
    if not targets.is_for_these_alone(patch):
        return "it has to change, and may also be for an object outside these files", _GIVE_THE_BASE
    for other in chain(targets.of(patch, given=True), targets.of(patch, given=False)):
        was, now = (_has_api(each, other.value) for each in (patch.selects, selects))
        if other not in converted and (was != now or (was and is_reshaped)):
            where = f"the {other.value['kind']} at {shown(other.path)}:{other.line}"
            way_on = _BY_HAND if targets.is_given(other) else _GIVE_THE_BASE
            return f"changing it would change what it does to {where}, which stays as it is", way_on
    return None


def _effect(body: Any) -> Any:
    return body | {"apiVersion": None} if isinstance(body, dict) else body


def _agreed(results: list[Any]) -> Any:
    if not all(same_json(result, results[0]) for result in results):
        raise UnsureError("it would have to change in another way for each of its objects")
    return results[0]


def _selector(patch: Patch, pair: Pair) -> Json:
    assert patch.selector
    selector, selects = dict(patch.selector.value), patch.selects
    for key, old, new in zip(("group", "version"), *map(group_version_of, pair), strict=True):
        if old != new and PLACEHOLDER.search(selects.get(key, "")):
            raise UnsureError(f"its {key} is filled in later")
        if not fits(selects, key, new) and "apiVersion" not in selector:
            if not re.fullmatch(r"[\w.-]+", selects[key]):
                raise UnsureError(f"its {key} is a pattern that {new} does not match")
            selector[key] = new
    return selector | {"apiVersion": pair[1]["apiVersion"]} if "apiVersion" in selector else selector


def _check_field_path(text: str, pair: Pair, converter: Converter) -> None:
    """By the steps before any that picks from a list, and by the schema for the rest, which it may create."""
    path = tuple(re.split(r"\.(?:\[|\*|\d+\b)|\[", text)[0].strip(".").split("."))
    if path[0] in ("", "metadata"):
        return
    if not is_untouched(path, pair, converter):
        raise UnsureError(f"it names {format_path(path)}, which does not stay as it is")
    if missing_place(schema_of(pair[1], converter), field_steps(text)):
        raise UnsureError(f"it names {text}, which {pair[1]['apiVersion']} does not have")


def _check_field_spec(selects: Json, pair: Pair, converter: Converter) -> None:
    """Its path goes through every item of a list, and need not say so."""
    root, path = schema_of(pair[1], converter), ObjectPath()
    for step in re.split(r"(?<!\\)/", selects["path"].strip("/")):
        path += (0,) if node_at(root, path).schema.get("type") == "array" else ()
        path += (step.replace("\\/", "/").removesuffix("[]"),)
    whole = path[: path.index(0)] if 0 in path else path
    stays = same_json(*(value_at(side, whole, None) for side in pair))
    # Without a kind, it is for whichever objects have the field.
    if not stays or ("kind" in selects and not is_untouched(path, pair, converter)):
        raise UnsureError(f"it names {selects['path']}, which does not stay as it is")
