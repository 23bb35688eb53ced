"""Follows the patches of a kustomization, and all else in it that selects objects, to where those go.

A patch is no whole object, so it is not checked by itself. A new patch is right if patching the converted
object gives just what converting the patched object does. The same lists of patches are found in Flux's
Kustomization and HelmRelease, and in Argo CD's Application.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from kubectl_crdsafe.codec.editable import Editable
from kubectl_crdsafe.features.convert.files import KUSTOMIZATIONS, Checkout, Spot, is_manifest
from kubectl_crdsafe.features.convert.shapes import Converted, Converter
from kubectl_crdsafe.kube.objects import Json, ObjectName, ObjectPath, dig, format_path, group_version_of
from kubectl_crdsafe.kube.values import ABSENT, content, missing_values, same_json, value_at
from kubectl_crdsafe.schema.defaulting import node_at
from kubectl_crdsafe.schema.node import Node

_BY_HAND = "Change it by hand, together with the objects that it is for."
_DEPLOYERS = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("argoproj.io", "Application"),
}
_PATCH_LISTS = ("patches", "patchesJson6902", "patchesStrategicMerge")
# A label may well be called `kind` or `version`.
_LABELS = ("metadata", "pairs", "labels", "annotations", "commonLabels", "commonAnnotations")
_API_KEYS = ("apiVersion", "group", "version")
_FIELD_SPEC = {"group", "version", "kind", "path", "create", "fieldSpecs"}
# A base as its file has it, and as it is to be.
_Pair = tuple[Json, Json]


class _UnsureError(Exception):
    """The message says why a patch cannot be followed."""


@dataclass(eq=False)
class Patch:
    """A patch, one end of a replacement, or any other selector."""

    spot: Spot
    # Where its selector is, and its documents. Inline, those are in the string at `inline`.
    selector: Spot | None = None
    bodies: Sequence[Spot] = ()
    inline: Spot | None = None
    field_paths: Sequence[str] = ()
    # Nothing shows what is done with the objects that it selects, as in a plugin's settings.
    is_opaque: bool = False
    # The string that holds all of the above, for a transformer that is itself inline.
    holder: Spot | None = None
    # The files that its objects can be in, or None for any. Others may be out of sight.
    reach: frozenset[Path] | None = None
    sees_all: bool = True
    # The outcome of `follow`.
    bases: list[Spot] = field(default_factory=list)
    changes: dict[Spot, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def held(self) -> list[Spot]:
        return _within(self.holder) if self.holder else []

    @property
    def selects(self) -> Json:
        """Without a selector, a patch is for the object that it names."""
        stated = self.selector.value if self.selector else self.bodies[0].value if self.bodies else {}
        group, version = group_version_of(stated)
        named = {"group": group, "version": version, "name": dig(stated, "metadata", "name")}
        return {
            key: str(value)
            for key, value in (named | stated).items()
            if value and isinstance(value, str | int)
        }


def patches_in(files: Checkout) -> Iterator[Patch]:
    for path, file in {**files.given, **files.other_kustomizations()}.items():
        for index, value in enumerate(file.values):
            top, kind = Spot(path, file, (index,)), dig(value, "kind")
            group = group_version_of(value)[0] if isinstance(value, dict) else ""
            if path.name in KUSTOMIZATIONS or group == "kustomize.config.k8s.io":
                layers = set[Path]()
                reach, sees_all = _reach(top, files, layers)
                for patch in (*_patches_of(top, files), *_other_selectors(top, layers, files)):
                    yield patch if kind == "Component" else replace(patch, reach=reach, sees_all=sees_all)
            elif (group, str(kind)) in _DEPLOYERS:
                yield from _deployed_patches(top / "spec", files)


def _deployed_patches(spec: Spot, files: Checkout) -> Iterator[Patch]:
    for renderer in (spec / "postRenderers").items:
        for patch in _patches_of(renderer / "kustomize", files):
            # Its objects come from the chart.
            patch.reach = frozenset()
            yield patch
    for source in spec, spec / "source", *(spec / "sources").items:
        for patch in _patches_of(source if source is spec else source / "kustomize", files):
            # The path starts at the repository's root, which is somewhere above, if it is this one.
            named = str((source / "path").value or "").strip("/").replace("\0", "")
            folders = (Path(os.path.normpath(above / named)) for above in spec.path.parents)
            if named.strip(".") and (folder := next(filter(os.path.isdir, folders), None)):
                inner = (
                    Spot(path, file, (0,))
                    for path, file in files.given.items()
                    if path.name in KUSTOMIZATIONS
                )
                reaches = [_reach(top, files, set())[0] for top in inner if folder in top.path.parents]
                patch.reach = frozenset(path for path in files.given if folder in path.parents).union(
                    *reaches
                )
            yield patch


def _reach(top: Spot, files: Checkout, seen: set[Path]) -> tuple[frozenset[Path], bool]:
    reach, sees_all = set[Path](), not any(dig(top.value, key) for key in ("helmCharts", "generators"))
    seen.add(top.path)
    for entry in _entries(top, "resources", "bases", "components"):
        if (inner := _kustomization_in(path := _named_by(entry), files)) is None:
            reach, sees_all = reach | {path}, sees_all and path in files.given
        elif inner.path not in seen:
            below, is_whole = _reach(inner, files, seen)
            reach, sees_all = reach | below, sees_all and is_whole
    return frozenset(reach), sees_all


def _entries(top: Spot, *keys: str) -> list[Spot]:
    return [each for key in keys for each in (top / key).items]


def _kustomization_in(folder: Path, files: Checkout) -> Spot | None:
    paths = (folder / name for name in KUSTOMIZATIONS)
    return next((Spot(path, file, (0,)) for path in paths if (file := files.get(path))), None)


def _named_by(entry: Spot, top: Spot | None = None) -> Path:
    """In a transformer, a path starts at the kustomization `top` that uses it."""
    return Path(os.path.realpath((top or entry).path.parent / str(entry.value).replace("\0", "")))


def _is_readable(file: Editable | None) -> bool:
    return file is not None and all(part.is_readable for part in file.parts)


def _documents(path: Path, file: Editable | None) -> list[Spot]:
    """None of them, unless all can be read."""
    if file is None or not _is_readable(file):
        return []
    return [Spot(path, file, (index,)) for index in range(len(file.values))]


@cache
def _within(text: Spot) -> list[Spot]:
    """The documents in a string, which are the same ones for all that share it."""
    return _documents(text.path, Editable(text.value.encode()))


def _patches_of(top: Spot, files: Checkout) -> Iterator[Patch]:
    for entry in _entries(top, *_PATCH_LISTS):
        yield from _patch_at(entry, entry if isinstance(entry.value, str) else entry / "patch", top, files)
    yield from _replacements_of(top, top, files)


def _patch_at(entry: Spot, text: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    """`text` is where it is, if it is inline."""
    named = entry if isinstance(entry.value, str) else entry / "path"
    selector = entry / "target" if isinstance((entry / "target").value, dict) else None
    inline, bodies = None, []
    if isinstance(named.value, str) and (file := files.get(path := _named_by(named, top))):
        bodies = _documents(path, file)
    elif isinstance(text.value, str):
        inline, bodies = text, _within(text)
    elif isinstance(text.value, list) or (is_manifest(entry.value) and not selector):
        # Flux's own, older lists hold the patches themselves.
        bodies = [text if isinstance(text.value, list) else entry]
    if selector:
        yield Patch(entry, selector, bodies, inline)
    else:
        yield from (Patch(inline or body, None, [body], inline) for body in bodies if is_manifest(body.value))


def _replacements_of(owner: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    for entry in (owner / "replacements").items:
        path = _named_by(entry / "path", top)
        for held in _documents(path, files.get(path)) if (entry / "path").value else [entry]:
            for replacement in held.items or [held]:
                source = replacement / "source"
                ends = [(source, [(source / "fieldPath").value])]
                for target in (replacement / "targets").items:
                    ends += [(target / "select", [each.value for each in (target / "fieldPaths").items])]
                    ends += [(rejected, []) for rejected in (target / "reject").items]
                for end, paths in ends:
                    if isinstance(end.value, dict):
                        yield Patch(end, end, field_paths=[each for each in paths if isinstance(each, str)])
    for entry in (owner / "vars").items:
        if isinstance((entry / "objref").value, dict):
            yield Patch(
                entry, entry / "objref", field_paths=[str(dig(entry.value, "fieldref", "fieldpath") or "")]
            )


def _other_selectors(top: Spot, layers: Collection[Path], files: Checkout) -> Iterator[Patch]:
    """In the rest of a kustomization, and in the files that it names. `layers` are it and its bases."""
    yield from _selectors_in(top, skipped=(*_PATCH_LISTS, "replacements", "vars"))
    # These are handed up, and so also apply to the objects of an overlay.
    for layer in (each for path in sorted(layers) for each in _documents(path, files.get(path))):
        for entry in (*_entries(layer, "configurations", "crds"), layer / "openapi" / "path"):
            for document in _documents(path := _named_by(entry), files.get(path)) if entry.value else ():
                yield from _selectors_in(document)
    for entry in _entries(top, "transformers", "generators", "validators"):
        path, is_inline = _named_by(entry), isinstance(entry.value, str) and ": " in entry.value
        inner = None if is_inline else _kustomization_in(path, files)
        paths = sorted(_reach(inner, files, set())[0]) if inner else [path]
        held = [_within(entry)] if is_inline else [_documents(each, files.get(each)) for each in paths]
        for plugin in (each for documents in held for each in documents):
            for patch in _selectors_of_plugin(plugin, top, files):
                yield replace(patch, holder=entry if is_inline else None)
        is_read = held[0] if is_inline else all(_is_readable(files.get(each)) for each in paths)
        if entry.place[-2] == "transformers" and not is_read:
            # It could select anything.
            yield Patch(entry)


def _selectors_of_plugin(plugin: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    match dig(plugin.value, "apiVersion") == "builtin" and dig(plugin.value, "kind"):
        case False:
            yield from (replace(patch, is_opaque=True) for patch in _selectors_in(plugin))
        case "PatchTransformer":
            yield from _patch_at(plugin, plugin / "patch", top, files)
        case "PatchJson6902Transformer":
            yield from _patch_at(plugin, plugin / "jsonOp", top, files)
        case "PatchStrategicMergeTransformer":
            for entry in (*_entries(plugin, "paths"), plugin / "patches"):
                yield from _patch_at(entry, entry, top, files)
        case "ReplacementTransformer":
            yield from _replacements_of(plugin, top, files)
        case _:
            yield from _selectors_in(plugin)


def _selectors_in(spot: Spot, skipped: Collection[str] = ()) -> Iterator[Patch]:
    """At any depth. Of these, only kustomize's field specs say what they do."""
    keys = spot.value if isinstance(spot.value, dict) else ()
    for inner in spot.items or [spot / key for key in keys if key not in skipped]:
        if isinstance(value := inner.value, dict):
            if inner.place[-1] in _LABELS:
                continue
            stated = {key for key, each in value.items() if isinstance(each, str)}
            has_fields = isinstance(inner.place[-1], int) and ("path" in stated or "fieldSpecs" in value)
            if has_fields and value.keys() <= _FIELD_SPEC:
                yield Patch(inner, inner)
            elif ("kind" in stated or {"group", "version"} <= stated) and "metadata" not in value:
                yield Patch(inner, inner, is_opaque=True)
        yield from _selectors_in(inner)


def find_bases(patch: Patch, objects: Sequence[Spot], converter: Converter) -> list[Spot]:
    """The objects that it selects at their old version or their new one."""
    selects = patch.selects
    is_loose = patch.reach is None and "group" not in selects
    if is_loose and patch.bodies and is_manifest(body := patch.bodies[0].value):
        # Among all the files, a selector with no kind would match far more than it ever meets.
        selects = {"kind": body["kind"]} | selects

    def is_selected(manifest: Json) -> bool:
        if not _fits(selects, "kind", manifest["kind"]):
            return False
        to = converter.destinations.of(_pinned(selects, group_version_of(manifest)[0]), manifest["kind"])
        is_there = to is not None and not to.doubt and manifest["apiVersion"] == to.api_version
        own = converter.destination(manifest)
        will_be = own and patch.selector and _has_api(selects, {"apiVersion": own.api_version})
        return bool(is_there or will_be or _has_api(selects, manifest))

    found = [
        each for each in objects if patch.reach is None or each.path in patch.reach if is_selected(each.value)
    ]
    named = [each for each in found if _fits(selects, "name", ObjectName.of(each.value).name)]
    # A kustomization in between may have added a prefix or a suffix.
    return named or [each for each in found if ObjectName.of(each.value).name in selects.get("name", "")]


def _pinned(selects: Json, group: str) -> str:
    """`group` is for a selector that names none."""
    return f"{selects.get('group', group)}/{selects.get('version', '')}"


def _fits(selects: Json, key: str, value: str) -> bool:
    with suppress(re.error):
        return key not in selects or bool(re.fullmatch(selects[key], value))
    return False


def _has_api(selects: Json, manifest: Json) -> bool:
    group, version = group_version_of(manifest)
    return _fits(selects, "group", group) and _fits(selects, "version", version)


def follow(patch: Patch, converted: Mapping[Spot, Converted], converter: Converter) -> tuple[str, str]:
    """Fills in its changes. Gives the doubt and the way on, if it cannot."""
    selects = patch.selects
    pairs = [(base.value, converted[base].manifest) for base in patch.bases if not converted[base].doubt]
    kind = selects.get("kind", "")
    # With no group, v1 may well be that of a built-in kind.
    group = converter.destinations.group_of(kind) if selects.get("version", "v1") != "v1" else ""
    to = converter.destinations.of(_pinned(selects, group), kind)
    is_stale = to and not to.is_namesake and not _has_api(selects, {"apiVersion": to.api_version})
    if to and is_stale and not (patch.bases and (patch.sees_all or "name" in selects)):
        doubt = f"it may be for a {kind} outside these files, and is not for {to.api_version}"
        return doubt, "Give its base too. If that is a chart or a remote base, change both at once by hand."
    if not pairs:
        return "", ""
    try:
        changes = {
            body: _agreed([_body(patch, body.value, pair, converter) for pair in pairs])
            for body in patch.bodies
        }
        is_changed = any(not same_json(was, now) for was, now in pairs)
        if is_changed and not patch.bodies and patch.spot != patch.selector and not patch.field_paths:
            raise _UnsureError("its text is not among these files, or cannot be read")
        for pair in pairs:
            for path in patch.field_paths:
                _check_field_path(path, pair, converter)
            if patch.spot == patch.selector and "path" in selects and not same_json(*pair):
                _check_field_spec(selects, pair, converter)
        if patch.selector:
            selector = _agreed([_selector(patch, now) for _, now in pairs])
            # Key by key, since one selector can hold others.
            changes |= {patch.selector / key: selector[key] for key in _API_KEYS if key in selector}
            # If it is stale and selects nothing, its objects have been converted before it.
            selected = [_has_api(selects, was) for was, _ in pairs]
            if not all(selected) and (any(selected) or selector == patch.selector.value):
                raise _UnsureError("it would start to select objects that its group or version now keeps out")
        changes = {spot: value for spot, value in changes.items() if not same_json(spot.value, value)}
        is_reshaped = any(not same_json(content(was), content(now)) for was, now in pairs)
        if patch.is_opaque and (changes or is_reshaped):
            raise _UnsureError("nothing shows what is done with the objects that it selects")
    except _UnsureError as error:
        return str(error), _BY_HAND
    patch.changes = changes
    return "", ""


def _agreed(results: list[Any]) -> Any:
    if not all(same_json(result, results[0]) for result in results):
        raise _UnsureError("it would have to change in another way for each of its objects")
    return results[0]


def _selector(patch: Patch, manifest: Json) -> Json:
    assert patch.selector
    selector, selects = dict(patch.selector.value), patch.selects
    if "apiVersion" in selector:
        return selector | {"apiVersion": manifest["apiVersion"]}
    for key, value in zip(("group", "version"), group_version_of(manifest), strict=True):
        if not _fits(selects, key, value):
            if not re.fullmatch(r"[\w.-]+", selects[key]):
                raise _UnsureError(f"its {key} is a pattern that {value} does not match")
            selector[key] = value
    return selector


def _check_field_path(text: str, pair: _Pair, converter: Converter) -> None:
    """By the steps before any that picks from a list."""
    path = tuple(re.split(r"\.(?:\[|\*|\d+\b)|\[", text)[0].strip(".").split("."))
    if path[0] not in ("", "metadata") and not _is_untouched(path, pair, converter):
        raise _UnsureError(f"it names {format_path(path)}, which does not stay as it is")


def _check_field_spec(selects: Json, pair: _Pair, converter: Converter) -> None:
    """Its path goes through every item of a list, and need not say so."""
    root, path = _schema_of(pair[1], converter), ObjectPath()
    for step in re.split(r"(?<!\\)/", selects["path"].strip("/")):
        path += (0,) if node_at(root, path).schema.get("type") == "array" else ()
        path += (step.replace("\\/", "/").removesuffix("[]"),)
    whole = path[: path.index(0)] if 0 in path else path
    stays = same_json(*(value_at(side, whole, None) for side in pair))
    # Without a kind, it is for whichever objects have the field.
    if not stays or ("kind" in selects and not _is_untouched(path, pair, converter)):
        raise _UnsureError(f"it names {selects['path']}, which does not stay as it is")


def _schema_of(manifest: Json, converter: Converter) -> Node:
    to = converter.destination(manifest)
    return Node(to.crd.schema(to.version) if to else {})


def _is_untouched(path: ObjectPath, pair: _Pair, converter: Converter) -> bool:
    """Whether the new schema has a place there, and no value has moved from it or to it."""
    root = _schema_of(pair[1], converter)
    has_place = node_at(root, path).schema or any(
        node_at(root, path[:end]).preserves_unknown for end in range(len(path))
    )
    return bool(has_place or path[0] == "metadata") and same_json(
        *(value_at(side, path, None) for side in pair)
    )


def _body(patch: Patch, body: Any, pair: _Pair, converter: Converter) -> Any:
    if isinstance(body, list):
        operations = []
        for operation in body:
            followed, pair = _operation(patch, operation, pair, converter)
            operations.append(followed)
        return operations
    if not isinstance(body, dict):
        raise _UnsureError("it is not a patch")
    was, now = pair
    moved = body | {"apiVersion": now["apiVersion"]} if "apiVersion" in body else body
    if body.get("$patch") == "delete" or not (to := converter.destination(now)):
        return moved
    wanted = _converted(patch, _merged(was, body), converter)
    whole = {"apiVersion": now["apiVersion"], "kind": now["kind"], **moved}
    rewritten = {k: v for k, v in converter.run(whole, to.crd.name).items() if k in moved or k not in whole}
    for candidate in moved, rewritten:
        if same_json(_merged(now, candidate), wanted):
            return candidate
    raise _UnsureError("the rewrite does not give a patch with the same effect")


def _converted(patch: Patch, manifest: Json, converter: Converter) -> Json:
    found = converter.convert(manifest, is_partial=True) if is_manifest(manifest) else None
    if found and found.doubt:
        raise _UnsureError(f"once it is applied, {found.doubt}")
    patch.warnings += found.warnings if found else ()
    return found.manifest if found else manifest


def patched(manifest: Json, patch: Patch) -> Json:
    """As far as it can be applied."""
    for body in (each.value for each in patch.bodies):
        if isinstance(body, dict):
            manifest = _merged(manifest, body)
        for operation in body if isinstance(body, list) else ():
            manifest = _applied(manifest, operation) or manifest
    return manifest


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


def _operation(patch: Patch, operation: Any, pair: _Pair, converter: Converter) -> tuple[Any, _Pair]:
    """The operation as it is to be, and both objects after it."""
    was, now = pair
    pointers = [dig(operation, key) for key in ("path", "from") if isinstance(dig(operation, key), str)]
    if (after := _applied(was, operation)) is None or operation["op"] == "test":
        # Another patch may make its place.
        if all(_is_untouched(_steps(pointer), pair, converter) for pointer in pointers):
            return operation, pair
    else:
        wanted = _converted(patch, after, converter)
        differing = [
            path for sides in ((now, wanted), (wanted, now)) for path, _, _ in missing_values(*sides)
        ]
        own = _steps(operation["path"])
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
    raise _UnsureError(f"its path {' and '.join(pointers)} cannot be followed for certain")


def _steps(pointer: str) -> ObjectPath:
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
        *way, last = _steps(pointer)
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
