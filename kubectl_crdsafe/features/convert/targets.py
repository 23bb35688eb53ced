"""Which objects a patch may select.

Kustomize selects by the name, labels and annotations that an object has by then, and the layers below may
have changed those. So each has a set of possible values here, and a patch is for an object if any one fits.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kubectl_crdsafe.features.convert.bodies import UNKNOWN, Write, writes_of
from kubectl_crdsafe.features.convert.destinations import PLACEHOLDER
from kubectl_crdsafe.features.convert.files import Spot, documents, is_manifest, is_readable, objects_in
from kubectl_crdsafe.features.convert.layers import Layers, Reach, entries
from kubectl_crdsafe.features.convert.patches import Patch, fits
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig

_SELECTORS = {"labelSelector": "labels", "annotationSelector": "annotations"}
_REQUIREMENT = re.compile(
    r"\s*(?P<lacks>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)|\s+(?P<verb>in|notin)\s*\((?P<values>[\w\s.,-]*)\))?\s*"
)
# Any later patch may meet the namespace that a deployer gives to its kustomization.
_BEFORE_NAMESPACE = ("patches", "patchesStrategicMerge")
# Kustomize's own, which `buildMetadata` turns on.
_BUILD_MARKS = re.compile(r".*config\.kubernetes\.io/.*")


@dataclass(frozen=True, eq=False)
class _Stamp:
    """What a layer writes into the kind and metadata of the objects that it selects."""

    reach: Reach
    selects: Json
    writes: Sequence[Write]


class _Metadata:
    """All that an object's may be by the time that a patch meets it."""

    def __init__(self, manifest: Json, affixes: Collection[tuple[str, str]]) -> None:
        self._manifest, self._affixes = manifest, affixes
        self.writes: list[Write] = []

    def _written(self, *path: str) -> list[Any]:
        return [value for at, value in self.writes if ("metadata", *path)[: len(at)] == at]

    @property
    def names(self) -> set[str]:
        bare = [ObjectName.of(self._manifest).name, *filter(None, self._written("name"))]
        return {f"{prefix}{name}{suffix}" for name in bare for prefix, suffix in self._affixes}

    def has_name(self, selects: Json) -> bool:
        names = self.names
        if "name" not in selects or any(UNKNOWN in name for name in names):
            return True
        open_names = [name for name in names if PLACEHOLDER.search(name)]
        if open_names and PLACEHOLDER.search(selects["name"]):
            return selects["name"] in names
        return bool(open_names) or any(fits(selects, "name", name) for name in names)

    def has_namespace(self, selects: Json) -> bool:
        """One that states none may be put in any."""
        return any(
            not each or PLACEHOLDER.search(str(each)) or fits(selects, "namespace", str(each))
            for each in (ObjectName.of(self._manifest).namespace, *self._written("namespace"))
        )

    def has_marks(self, selects: Json) -> bool:
        return all(
            self._meets(field, requirement)
            for key, field in _SELECTORS.items()
            for requirement in re.split(r",(?![^(]*\))", selects.get(key, ""))
        )

    def _meets(self, field: str, requirement: str) -> bool:
        """One that is not understood may be met."""
        if not (found := _REQUIREMENT.fullmatch(requirement)) or _BUILD_MARKS.fullmatch(key := found["key"]):
            return True
        values = [dig(self._manifest, "metadata", field, key), *self._written(field, key)]
        # Kustomize reads an unquoted `true` or `1.0` as it is spelled, which is lost here.
        if any(
            each is not None and (not isinstance(each, str) or PLACEHOLDER.search(each)) for each in values
        ):
            return True
        if not (found["sign"] or found["verb"]):
            return any((each is None) == bool(found["lacks"]) for each in values)
        listed = [each.strip() for each in (found["value"] or found["values"] or "").split(",")]
        is_negated = found["sign"] == "!=" or found["verb"] == "notin"
        return any((each in listed) != is_negated for each in values)


class Targets:
    def __init__(self, layers: Layers, patches: Sequence[Patch]) -> None:
        self._files = layers.files
        self._bodies = {body for patch in patches for body in patch.bodies}
        # A patch is there once for each kustomization that shares it.
        self.uses: dict[Spot, list[Patch]] = defaultdict(list)
        self._stamps: dict[Spot | None, list[_Stamp]] = defaultdict(list)
        for patch in patches:
            self.uses[patch.spot].append(patch)
            if writes := [each for each in patch.writes if each[0][:1] in ((), ("kind",), ("metadata",))]:
                self._stamps[patch.layer].append(_Stamp(patch.reach, patch.selects, writes))
        for top, reach in layers.uses():
            if writes := list(_writes_of_layer(top, layers)):
                self._stamps[top].append(_Stamp(reach, {}, writes))
        self._objects_of, self._by_kind = cache(self._read), cache(self._sort)
        self._stamps_in, self._metadata = cache(self._gather), cache(self._stamped)
        self._is_name_known, self._kind_changes = cache(self._has_namesake), cache(self._gather_kinds)

    def of(self, patch: Patch, *, given: bool, kinds: Collection[str] | None = None) -> Iterator[Spot]:
        """The objects in the given files or in the others that it may select, whatever their apiVersion."""
        for spot in self._candidates(patch, given, kinds):
            metadata = self._metadata(spot, patch.reach)
            if patch.listed_in in _BEFORE_NAMESPACE and not metadata.has_namespace(patch.selects):
                continue
            if metadata.has_marks(patch.selects) and (
                metadata.has_name(patch.selects) or self.is_aimless(patch)
            ):
                yield spot

    def is_given(self, spot: Spot) -> bool:
        return spot.path in self._files.given

    def is_aimless(self, patch: Patch) -> bool:
        """No object has its name. Any might get it in a way that is not known here, so it is for all."""
        is_narrow = not patch.selects.keys().isdisjoint(("kind", "group", "version"))
        return is_narrow and "name" in patch.selects and not self._is_name_known(patch.spot)

    def is_for_these_alone(self, patch: Patch) -> bool:
        """Whether it selects nothing from a chart or a remote base."""
        names = (self._metadata(base, patch.reach).names for base in patch.bases)
        return patch.reach.sees_all or any(patch.selects.get("name") in each for each in names)

    def _has_namesake(self, spot: Spot) -> bool:
        """In any of the kustomizations that share the patch. One that is out of sight may have any name."""
        uses = self.uses[spot]
        return not all(patch.reach.sees_all for patch in uses) or any(
            self._metadata(each, patch.reach).has_name(patch.selects)
            for given in (True, False)
            for patch in uses
            for each in self._candidates(patch, given)
        )

    def _candidates(self, patch: Patch, given: bool, kinds: Collection[str] | None = None) -> Iterator[Spot]:
        selects = patch.selects
        is_loose = patch.reach.is_guess and "group" not in selects
        if is_loose and patch.bodies and is_manifest(body := patch.bodies[0].value):
            # Among all the files, a selector with no kind would match far more than it ever meets.
            selects = {"kind": body["kind"]} | selects
        # An earlier patch may turn another kind into this one.
        makers = [each for each, made in self._kind_changes(patch.reach) if fits(selects, "kind", made)]
        for kind, spots in self._by_kind(patch.reach, given).items():
            if (kinds is None or kind in kinds) and any(
                fits(each, "kind", kind) for each in (selects, *makers)
            ):
                yield from spots

    def _gather_kinds(self, reach: Reach) -> list[tuple[Json, str]]:
        stamps = self._stamps_in(reach)
        return [(each.selects, str(kind)) for each in stamps for at, kind in each.writes if at == ("kind",)]

    def _sort(self, reach: Reach, given: bool) -> dict[str, list[Spot]]:
        by_kind = defaultdict(list)
        for path in sorted(path for path in reach.files if (path in self._files.given) == given):
            for spot in self._objects_of(path):
                by_kind[spot.value["kind"]].append(spot)
        return by_kind

    def _read(self, path: Path) -> list[Spot]:
        found = (each for top in documents(path, self._files.get(path)) for each in objects_in(top))
        return [each for each in found if each not in self._bodies]

    def _gather(self, reach: Reach) -> list[_Stamp]:
        return [stamp for layer in (None, *reach.layers) for stamp in self._stamps.get(layer, ())]

    def _stamped(self, spot: Spot, reach: Reach) -> _Metadata:
        """One stamp may make another select the object, so this goes on until none is new."""
        metadata = _Metadata(spot.value, reach.files[spot.path])
        kinds = [spot.value["kind"], *(made for _, made in self._kind_changes(reach))]
        waiting = {
            stamp
            for stamp in self._stamps_in(reach)
            if spot.path in stamp.reach.files and any(fits(stamp.selects, "kind", kind) for kind in kinds)
        }
        while met := {s for s in waiting if metadata.has_name(s.selects) and metadata.has_marks(s.selects)}:
            metadata.writes += [write for stamp in met for write in stamp.writes]
            waiting -= met
        return metadata


def _writes_of_layer(top: Spot, layers: Layers) -> Iterator[Write]:
    labels = [top / "commonLabels", *(each / "pairs" for each in entries(top, "labels"))]
    for field, spots in ("labels", labels), ("annotations", [top / "commonAnnotations"]):
        for spot in spots:
            yield from writes_of({"metadata": {field: spot.value or {}}})
    if entries(top, "transformers") or not is_readable(top.file):
        yield ("metadata", "namespace"), UNKNOWN
    for key in "namespace", "targetNamespace":
        yield from [(("metadata", "namespace"), value)] if (value := (top / key).value) else ()
    plugins = (plugin for entry in entries(top, "transformers") for plugin in layers.plugins(entry)[0])
    if any(dig(plugin.value, "apiVersion") != "builtin" for plugin in plugins):
        yield ("metadata",), UNKNOWN
