"""The patches of a checkout, and all else that selects objects in a kustomization or a deployer."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kubectl_crdsafe.features.convert import deployers
from kubectl_crdsafe.features.convert.bodies import UNKNOWN, Write, steps_of, writes_of
from kubectl_crdsafe.features.convert.destinations import PLACEHOLDER
from kubectl_crdsafe.features.convert.files import (
    Checkout,
    Spot,
    documents,
    is_manifest,
    is_readable,
    objects_in,
    text_of,
    within,
)
from kubectl_crdsafe.features.convert.layers import OUT_OF_SIGHT, Layers, Reach, entries, named_by
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig, group_version_of

PATCH_LISTS = ("patches", "patchesJson6902", "patchesStrategicMerge")
# A label may well be called `kind` or `version`.
_LABELS = ("metadata", "pairs", "labels", "annotations", "commonLabels", "commonAnnotations")
_FIELD_SPEC = {"group", "version", "kind", "path", "create", "fieldSpecs"}
_KIND = re.compile(r"""^kind *: *["']?(\w+\b(?![{$]))?""", re.MULTILINE)


@frozen
class State:
    """An object, and the patches that have made it so."""

    manifest: Json
    patches: frozenset["Patch"] = frozenset()


@dataclass(eq=False)
class Patch:
    """A patch, one end of a replacement, or any other selector."""

    spot: Spot
    # Where its selector is, and its documents.
    selector: Spot | None = None
    bodies: Sequence[Spot] = ()
    field_paths: Sequence[str] = ()
    # Nothing shows what is done with the objects that it selects, as in a plugin's settings.
    is_opaque: bool = False
    # Its text cannot be read. If it has no selector either, `kinds` are those that the text shows.
    is_unread: bool = False
    kinds: str = ""
    # The kustomization that has it, and the files that its objects can be in.
    layer: Spot | None = None
    reach: Reach = OUT_OF_SIGHT
    # The key of the list that it is in, which says when it is applied.
    listed_in: str = ""
    # The given objects that it may select, and what following them comes to.
    bases: list[Spot] = field(init=False, default_factory=list)
    meets: dict[Spot, list[State]] = field(init=False, default_factory=dict)
    changes: dict[Spot, Any] = field(init=False, default_factory=dict)
    warnings: list[str] = field(init=False, default_factory=list)

    @cached_property
    def selects(self) -> Json:
        """Without a selector, a patch is for the object that it names."""
        if self.selector:
            return selection(self.selector.value)
        return selection({"kind": self.kinds} if self.is_unread else self.bodies[0].value)

    @cached_property
    def writes(self) -> list[Write]:
        """What it may leave in the objects that it selects."""
        options = dig(self.spot.value, "options")
        found = [write for body in self.bodies for write in writes_of(body.value, options)]
        if self.spot.place[-1] == "select":
            found += [(tuple(re.split(r"\.?\[", path)[0].split(".")), UNKNOWN) for path in self.field_paths]
        if self.is_field_spec:
            found.append((steps_of("/" + self.selects["path"].strip("/"))[:2], UNKNOWN))
        return [*found, (("metadata",), UNKNOWN)] if self.is_opaque else found

    @cached_property
    def earlier(self) -> list["Patch"]:
        """Those whose result it is applied to."""
        found = {each for states in self.meets.values() for state in states for each in state.patches}
        return sorted(found, key=lambda each: (each.spot.path, each.spot.line))

    @property
    def may_set_anything(self) -> bool:
        """Whether it may give its objects values, outside their metadata, that its text does not show."""
        is_filled = not self.bodies and any(path[0] != "metadata" for path, _ in self.writes)
        return self.is_opaque or self.is_unread or is_filled

    @property
    def is_field_spec(self) -> bool:
        return self.spot == self.selector and "path" in self.selects


def selection(stated: Json) -> Json:
    """What a selector asks for, or a patch that stands in for one."""
    group, version = group_version_of(stated)
    named = {"group": group, "version": version}
    named |= {key: dig(stated, "metadata", key) for key in ("name", "namespace")}
    return {
        key: str(value) for key, value in (named | stated).items() if value and isinstance(value, str | int)
    }


def fits(selects: Json, key: str, value: str) -> bool:
    """What is filled in later may be anything."""
    if key not in selects or PLACEHOLDER.search(selects[key]):
        return True
    with suppress(re.error):
        return bool(re.fullmatch(selects[key], value))
    return False


def patches_in(layers: Layers) -> list[Patch]:
    files = layers.files
    deployments = list(deployers.deployments_in(files))
    own = {top: list(_patches_of(top, files)) for top in (*layers.tops, *(d.settings for d in deployments))}
    on_deployers = [
        patch
        for patches in own.values()
        for patch in patches
        if any(fits(patch.selects, "kind", kind) for kind in deployers.KINDS)
    ]
    found = [
        patch for each in deployments for patch in _deployed(each, own[each.settings], on_deployers, layers)
    ]
    seen = {patch.spot for patch in found}
    found += [
        nested for patch in on_deployers for nested in _nested(patch, layers) if nested.spot not in seen
    ]
    # Of a deployer's settings, only the patches select anything.
    settings = {each.settings for each in deployments}
    for top, reach in layers.uses():
        if top not in settings:
            patches = (*_patches_of(top, files), *_other_selectors(top, reach, layers))
            found += [replace(patch, layer=top, reach=reach) for patch in patches]
    return found


def _deployed(
    deployment: deployers.Deployment, own: Sequence[Patch], on_deployers: Sequence[Patch], layers: Layers
) -> list[Patch]:
    """A deployer is itself an object, which a patch may give another path or more components."""
    settings, deployer = deployment.settings, deployment.deployer.value
    writes = [
        (place, value)
        for patch in on_deployers
        if fits(patch.selects, "kind", deployer["kind"])
        and fits(patch.selects, "name", ObjectName.of(deployer).name)
        for place, value in patch.writes
        if isinstance(value, str)
    ]
    components = [str(each.value) for each in entries(settings, "components")]
    components += [value for place, value in writes if place[-2:-1] == ("components",)]
    own = [Patch(settings, is_unread=True)] if isinstance(settings.value, str) else own
    reach = OUT_OF_SIGHT
    if deployment.paths and (own or components):
        paths = [*deployment.paths, *(value for place, value in writes if deployers.is_folder_field(place))]
        reach = layers.deployed(settings, list(dict.fromkeys(paths)), components)
    return [replace(patch, layer=settings, reach=reach) for patch in own]


def _nested(patch: Patch, layers: Layers) -> Iterator[Patch]:
    """Those that a patch adds to a deployer."""
    for body in patch.bodies:
        for part in body.items or [body]:
            for entry in (part / "value" if body.items else part).mappings():
                way = (*steps_of(str(dig(part.value, "path") or "")), *entry.place[len(part.place) :])
                if "patch" in entry.value and any(step in PATCH_LISTS for step in way):
                    reach = OUT_OF_SIGHT if "postRenderers" in way else layers.everything
                    for inner in _patch_at(entry, entry / "patch", entry, layers.files):
                        yield replace(inner, reach=reach)
                        yield from _nested(inner, layers)


def _patches_of(top: Spot, files: Checkout) -> Iterator[Patch]:
    for entry in entries(top, *PATCH_LISTS):
        found = _patch_at(entry, entry if isinstance(entry.value, str) else entry / "patch", top, files)
        yield from (replace(patch, listed_in=str(entry.place[-2])) for patch in found)
    # In an ApplicationSet, the whole list may be filled in later.
    yield from (Patch(top / key, is_unread=True) for key in PATCH_LISTS if isinstance((top / key).value, str))
    yield from _replacements_of(top, top, files)


def _patch_at(entry: Spot, text: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    """`text` is where it is, if it is inline."""
    named = entry if isinstance(entry.value, str) else entry / "path"
    selector = entry / "target" if isinstance((entry / "target").value, dict) else None
    if isinstance(named.value, str) and (file := files.take(path := named_by(named, top))):
        bodies, is_read = documents(path, file), is_readable(file)
    elif isinstance(text.value, str):
        file = text_of(text)
        bodies, is_read = within(text), is_readable(file)
    else:
        # Flux's own, older lists hold the patches themselves.
        file, is_read = None, isinstance(text.value, list) or (is_manifest(entry.value) and not selector)
        bodies = [text if isinstance(text.value, list) else entry] if is_read else []
    if selector:
        yield Patch(entry, selector, bodies, is_unread=not is_read)
    elif is_read and all(is_manifest(body.value) for body in bodies):
        yield from (Patch(each, None, [each]) for body in bodies for each in objects_in(body))
    elif entry.value is not None:
        kinds = _KIND.findall(file.text) if file else []
        yield Patch(entry, None, bodies, is_unread=True, kinds="|".join(kinds) if all(kinds) else "")


def _replacements_of(owner: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    for entry in (owner / "replacements").items:
        path = named_by(entry / "path", top)
        for held in documents(path, files.take(path)) if (entry / "path").value else [entry]:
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
            yield Patch(entry, entry / "objref", field_paths=[_field_of_var(entry.value)])


def _field_of_var(var: Any) -> str:
    """Kustomize ignores the case of these keys, and its own examples differ in it."""
    for name in ("fieldref", "fieldpath"):
        var = {key.lower(): each for key, each in var.items()}.get(name) if isinstance(var, dict) else None
    return str(var or "")


def _other_selectors(top: Spot, reach: Reach, layers: Layers) -> Iterator[Patch]:
    """In the rest of a kustomization, and in the files that it names."""
    yield from _selectors_in(top, skipped=(*PATCH_LISTS, "replacements", "vars"))
    # These are handed up, and so also apply to the objects of an overlay.
    for layer in sorted(reach.layers, key=lambda each: each.path):
        for entry in (*entries(layer, "configurations", "crds"), layer / "openapi" / "path"):
            for document in (
                documents(path := named_by(entry), layers.files.take(path)) if entry.value else ()
            ):
                yield from _selectors_in(document)
    for entry in entries(top, "transformers", "generators", "validators"):
        plugins, is_read = layers.plugins(entry)
        for plugin in plugins:
            yield from _selectors_of_plugin(plugin, top, layers.files)
        if entry.place[-2] == "transformers" and not is_read:
            yield Patch(entry, is_unread=True)


def _selectors_of_plugin(plugin: Spot, top: Spot, files: Checkout) -> Iterator[Patch]:
    match dig(plugin.value, "apiVersion") == "builtin" and dig(plugin.value, "kind"):
        case False:
            yield from (replace(patch, is_opaque=True) for patch in _selectors_in(plugin))
        case "PatchTransformer":
            yield from _patch_at(plugin, plugin / "patch", top, files)
        case "PatchJson6902Transformer":
            yield from _patch_at(plugin, plugin / "jsonOp", top, files)
        case "PatchStrategicMergeTransformer":
            for entry in (*entries(plugin, "paths"), plugin / "patches"):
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
