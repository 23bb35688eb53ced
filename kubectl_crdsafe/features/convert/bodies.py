"""What a merge patch or a JSON patch does to an object, and what it has to become when the object changes.

A patch is no whole object, so it is not checked by itself. A new patch is right if patching the converted
object gives just what converting the patched object does.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any

from kubectl_crdsafe.features.convert.destinations import PLACEHOLDER
from kubectl_crdsafe.features.convert.files import Spot, is_manifest
from kubectl_crdsafe.features.convert.shapes import Converter
from kubectl_crdsafe.kube.objects import Json, ObjectPath, dig
from kubectl_crdsafe.kube.values import ABSENT, missing_values, same_json, value_at
from kubectl_crdsafe.schema.defaulting import node_at
from kubectl_crdsafe.schema.node import Node

# An object as its file has it, and as it is to be.
Pair = tuple[Json, Json]
# A place, and the scalar that is put there. None removes all that is there.
Write = tuple[ObjectPath, Any]
# A placeholder, since those too may turn out to be anything.
UNKNOWN = "${unknown}"
_IDENTITY = {"allowNameChange": ("metadata", "name"), "allowKindChange": ("kind",)}


class UnsureError(Exception):
    """The message says why a patch cannot be followed."""


def schema_of(manifest: Json, converter: Converter) -> Node:
    to = converter.destination(manifest)
    return Node(to.crd.schema(to.version) if to else {})


def missing_place(node: Node, path: ObjectPath) -> ObjectPath:
    """As much of the path as leads to a field that the schema lacks, if one does."""
    for end, step in enumerate(map(str, path), 1):
        # A `$` starts a directive of a merge patch.
        is_free = step.startswith("$") or PLACEHOLDER.search(step)
        if is_free or (node.is_resource and step in ("apiVersion", "kind", "metadata")):
            break
        if not (child := node.items or node.child(step)):
            return path[:end] if node.type == "object" and not node.preserves_unknown else ()
        node = child
    return ()


def field_steps(text: str) -> ObjectPath:
    """Of a replacement's field path."""
    return tuple(step.strip("[]") for step in re.findall(r"\[[^]]*]|[^.[]+", text))


def is_untouched(path: ObjectPath, pair: Pair, converter: Converter) -> bool:
    """Whether the new schema has a place there, and no value has moved from it or to it."""
    root = schema_of(pair[1], converter)
    has_place = node_at(root, path).schema or any(
        node_at(root, path[:end]).preserves_unknown for end in range(len(path))
    )
    return bool(has_place or path[0] == "metadata") and same_json(
        *(value_at(side, path, None) for side in pair)
    )


def followed(body: Any, pair: Pair, converter: Converter, warnings: list[str]) -> Any:
    """The body as it is to be, but for its apiVersion."""
    if isinstance(body, list):
        operations = []
        for operation in body:
            new, pair = _operation(operation, pair, converter, warnings)
            operations.append(new)
        return operations
    if not isinstance(body, dict):
        raise UnsureError("it is not a patch")
    was, now = pair
    if body.get("$patch") == "delete" or not (to := converter.destination(now)):
        return body
    wanted = _converted(_merged(was, body), converter, warnings)
    # A label that it removes is null, which no rewrite accepts.
    borrowed = ("apiVersion", "kind"), ("apiVersion", "kind", "metadata")
    candidates = (_rewritten(body, now, keys, to.crd.name, converter) for keys in borrowed)
    for candidate in chain([body], candidates):
        if same_json(_merged(now, candidate), wanted):
            return candidate
    raise UnsureError("the rewrite does not give a patch with the same effect")


def _rewritten(body: Json, manifest: Json, borrowed: Collection[str], crd: str, converter: Converter) -> Json:
    """The rewrite sees the object's values under the `borrowed` keys, and the patch keeps its own."""
    result = converter.run(body | {key: manifest.get(key) for key in borrowed}, crd)
    return {k: body[k] if k in borrowed else v for k, v in result.items() if k in body or k not in borrowed}


def _converted(manifest: Json, converter: Converter, warnings: list[str]) -> Json:
    found = converter.convert_patched(manifest) if is_manifest(manifest) else None
    if found and found.doubt:
        raise UnsureError(f"once it is applied, {found.doubt}")
    warnings += found.warnings if found else ()
    return found.manifest if found else manifest


def patched(manifest: Json, bodies: Iterable[Spot]) -> Json:
    """As far as it can be applied."""
    for body in (each.value for each in bodies):
        if isinstance(body, dict):
            manifest = _merged(manifest, body)
        for operation in body if isinstance(body, list) else ():
            manifest = _applied(manifest, operation) or manifest
    return manifest


def can_apply(manifest: Json, bodies: Iterable[Spot]) -> bool:
    for operation in (each.value for body in bodies for each in body.items):
        if (after := _applied(manifest, operation)) is None:
            return False
        manifest = after
    return True


def writes_of(body: Any, options: Any = None) -> Iterator[Write]:
    """A merge patch states a name and a kind, and writes them only if its `options` say so."""
    if isinstance(body, dict):
        kept = [path for option, path in _IDENTITY.items() if not dig(options, option)]
        yield from (each for each in _leaves((), body) if each[0] not in (*kept, ("metadata", "namespace")))
    for operation in body if isinstance(body, list) else ():
        verb, path = dig(operation, "op"), steps_of(str(dig(operation, "path")))
        if verb == "move":
            yield steps_of(str(operation.get("from"))), None
        if verb in ("copy", "move"):
            yield path, UNKNOWN
        elif verb != "test":
            value = dig(operation, "value")
            yield from [(path, None)] if isinstance(value, dict) else ()
            yield from _leaves(path, value)


def _leaves(path: ObjectPath, value: Any) -> Iterator[Write]:
    if path[-1:] == ("$patch",):
        yield path[:-1], None
    elif isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves((*path, key), member)
    else:
        yield path, value


def _merged(manifest: Json, body: Json) -> Json:
    """A patch cannot rename its object. In a custom resource, it replaces a list whole."""

    def merged(value: Any, patch: Any) -> Any:
        if not isinstance(patch, dict):
            return patch
        base = value if isinstance(value, dict) and patch.get("$patch") != "replace" else {}
        gone = {key for key, each in patch.items() if each is None or dig(each, "$patch") == "delete"}
        fields = base | {key: merged(base.get(key), each) for key, each in patch.items()}
        return {key: each for key, each in fields.items() if key not in gone and key != "$patch"}

    result: Json = merged(
        manifest, {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "metadata")}
    )
    marks = {key: value for key in ("labels", "annotations") if (value := dig(body, "metadata", key))}
    return merged(result, {"metadata": marks}) if marks else result


def _operation(operation: Any, pair: Pair, converter: Converter, warnings: list[str]) -> tuple[Any, Pair]:
    """The operation as it is to be, and both objects after it."""
    was, now = pair
    pointers = [dig(operation, key) for key in ("path", "from") if isinstance(dig(operation, key), str)]
    if (after := _applied(was, operation)) is None or operation["op"] == "test":
        # Another patch may make its place.
        if all(is_untouched(steps_of(pointer), pair, converter) for pointer in pointers):
            return operation, pair
    else:
        wanted, other = _converted(after, converter, warnings), now
        if same_json(after, was):
            # It repeats a value, so only an object without that shows where it has gone.
            with suppress(UnsureError):
                other = _converted(_applied(was, operation | {"op": "remove"}) or was, converter, [])
        differing = [
            path for sides in ((other, wanted), (wanted, other)) for path, _, _ in missing_values(*sides)
        ]
        own = steps_of(operation["path"])
        # The same steps into a list or a value, under what may be another name.
        paths = [own, *differing, *((*path, *own[-1:]) for path in differing)]
        paths += [(*path, *own[end:]) for path in differing for end in range(len(own))]
        for path in paths:
            candidate = operation | ({} if path == own else {"path": _pointer(path)})
            values = [
                value
                for value in (operation.get("value", ABSENT), value_at(wanted, path))
                if value is not ABSENT
            ]
            for each in (
                [candidate | {"value": value} for value in values] if "value" in operation else [candidate]
            ):
                if same_json(_applied(now, each), wanted):
                    return each, (after, wanted)
    raise UnsureError(f"its path {' and '.join(pointers)} cannot be followed for certain")


def steps_of(pointer: str) -> ObjectPath:
    steps = (step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
    return tuple(int(step) if step.isdecimal() else -1 if step == "-" else step for step in steps) or ("",)


def _pointer(path: ObjectPath) -> str:
    return "".join(
        "/" + ("-" if step == -1 else str(step).replace("~", "~0").replace("/", "~1")) for step in path
    )


def _applied(manifest: Json, operation: Any) -> Json | None:
    """A copy after one operation of a JSON patch, or None if that fails."""
    result = deepcopy(manifest)

    def located(pointer: str) -> tuple[Any, Any]:
        *way, last = steps_of(pointer)
        holder: Any = result
        for step in way:
            holder = holder[str(step) if isinstance(holder, dict) else step]
        return holder, str(last) if isinstance(holder, dict) else last

    try:
        verb, value = operation["op"], operation.get("value")
        if verb in ("copy", "move"):
            holder, key = located(operation["from"])
            value = holder.pop(key) if verb == "move" else holder[key]
        holder, key = located(operation["path"])
        if verb == "remove":
            del holder[key]
        elif isinstance(holder, list) and verb not in ("replace", "test"):
            holder.insert(len(holder) if key == -1 else key, value)
        elif verb != "test":
            holder[key] = value
    except (LookupError, TypeError, AttributeError):
        return None
    return result
