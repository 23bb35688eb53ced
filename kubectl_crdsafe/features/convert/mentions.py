"""Finds outdated kinds where no manifest can be edited: in templates, in values, and in references."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from kubectl_crdsafe.features.convert.files import Spot, is_manifest
from kubectl_crdsafe.features.convert.shapes import Converter
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.values import value_at

_FIELD = re.compile(
    r"""(?:^|\s)\#.*|(?<![\w.])(?P<key>apiVersion|group|version|kind)["']?[ \t]*:[ \t]*["']?
    (?P<value>(?:\$\{.*?\}|\{\{.*?\}\}|[\w./-])+)""",
    re.VERBOSE,
)
_VERSION = r"v\d+(?:(?:alpha|beta)\d+)?"
# As a Kyverno policy spells a kind. The group may be left out, and a subresource may follow.
_KIND_PATH = re.compile(
    rf"""(?:^|\s)\#.*|(?<![\w./*-])(?:(?P<group>[a-z0-9.-]+)/)?
    (?P<version>{_VERSION})/(?P<kind>[A-Z]\w*)(?:/[\w*]+)?(?![\w./-])""",
    re.VERBOSE,
)
_TOP_LEVEL_KIND = re.compile(r"^kind *:", re.MULTILINE)


def is_joined(text: str) -> bool:
    """Of two manifests with no `---` between them, the second hides the first."""
    return len(_TOP_LEVEL_KIND.findall(text)) > 1


def in_text(text: str, converter: Converter) -> Iterator[tuple[int, str]]:
    """Each with its line, counted from 0. A version goes with the nearest kind in its own column."""
    fields = [(found, found.start() - text.rfind("\n", 0, found.start())) for found in _FIELD.finditer(text)]
    kinds = [(found, column) for found, column in fields if found["key"] == "kind"]
    for index, (found, column) in enumerate(fields):
        if found["key"] in ("apiVersion", "version") and kinds:
            *_, kind = min(
                (at != column, abs(each.start() - found.start()), each["value"]) for each, at in kinds
            )
            if found["key"] == "apiVersion":
                said = _outdated(found["value"], kind, converter)
            else:
                beside = (fields[at][0] for step in (-1, 1, -2, 2) if 0 <= (at := index + step) < len(fields))
                group = next((each["value"] for each in beside if each["key"] == "group"), "")
                said = _outdated_version(group, found["value"], kind, converter)
            if said:
                yield text.count("\n", 0, found.start()), said
    for found in _KIND_PATH.finditer(text):
        group, version, kind = found.groups("")
        if said := _outdated_version(group, version, kind, converter):
            yield text.count("\n", 0, found.start()), said


def in_value(spot: Spot, handled: Collection[Spot], converter: Converter) -> Iterator[tuple[Spot, str]]:
    """`handled` are the objects and patches, of which only what is further in counts."""

    def below(value: Any, steps: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if isinstance(value, str) and ("apiVersion" in value or _KIND_PATH.fullmatch(value)):
            yield from ((steps, said) for _, said in in_text(value, converter))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from below(item, (*steps, index))
        elif isinstance(value, dict) and not is_crd(value):
            api_version, kind = value.get("apiVersion"), value.get("kind")
            group, version = value.get("group"), str(value.get("version") or "")
            if api_version is None and version and (group or steps[-1:] == ("target",)):
                api_version = f"{group or converter.destinations.group_of(str(kind), version)}/{version}"
            if isinstance(api_version, str) and isinstance(kind, str):
                # The items of a typed list need not state their own kind.
                kind = (
                    kind.removesuffix("List")
                    if value.get("items") and not is_manifest(value_at(value, ("items", 0)))
                    else kind
                )
                said = _outdated(api_version, kind, converter, is_whole="metadata" in value)
                yield from [(steps, said)] if said else ()
            for key, member in value.items():
                # What the server has written there, it writes again.
                if key not in ("metadata", "status"):
                    yield from below(member, (*steps, key))

    for steps, said in below(spot.value, ()):
        if (found := Spot(spot.path, spot.file, (*spot.place, *steps))) not in handled:
            yield found, said


def _outdated_version(group: str, version: str, kind: str, converter: Converter) -> str:
    """As a selector names a kind, which may be without its group."""
    if not re.fullmatch(_VERSION, version):
        return ""
    group = group or converter.destinations.group_of(kind, version)
    return _outdated(f"{group}/{version}", kind, converter, is_whole=False)


def _outdated(api_version: str, kind: str, converter: Converter, *, is_whole: bool = True) -> str:
    if (to := converter.destinations.of(api_version, kind)) is None or to.is_namesake:
        return ""
    if to.doubt:
        return f"{kind} {api_version}, where {to.doubt}"
    if to.api_version != api_version:
        return f"{kind} {api_version}, which is wanted at {to.api_version}"
    return (
        f"{kind} {api_version}, which the rewrite may be for"
        if is_whole and converter.programs(to.crd.name)
        else ""
    )
