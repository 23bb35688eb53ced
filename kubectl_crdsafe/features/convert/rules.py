"""Selectors that are only named, and hold no object back: ignore rules, and patch targets in a template.

Once an ignore rule misses, Argo CD or Flux overwrites the field that it was to leave alone.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kubectl_crdsafe.features.convert.bodies import steps_of
from kubectl_crdsafe.features.convert.deployers import GROUPS, deployments_of
from kubectl_crdsafe.features.convert.files import Spot, documents, is_readable, without_actions
from kubectl_crdsafe.features.convert.layers import OUT_OF_SIGHT, Layers, entries
from kubectl_crdsafe.features.convert.patches import PATCH_LISTS, Patch, selection
from kubectl_crdsafe.features.convert.selectors import lost_field, outdated_pin
from kubectl_crdsafe.features.convert.shapes import Converted, Converter
from kubectl_crdsafe.features.convert.targets import Targets
from kubectl_crdsafe.kube.objects import Json, ObjectPath, format_path, place_of
from kubectl_crdsafe.kube.values import ABSENT, missing_values

# These narrow what a jq path gives, but do not change where it leads.
_JQ_FILTER = re.compile(r"[|\s]*select\((?:[^()]|\([^()]*\))*\)|\?|\s*\|\s*(?=\.)")
_JQ_STEP = re.compile(r"""\.(\w+)|\.?\[?"([^"]*)"]?|\.?\[[-\d:]*]""")


@dataclass(eq=False)
class Rule(Patch):
    subject: str = "this ignore rule"

    @cached_property
    def selects(self) -> Json:
        if self.selector:
            return selection(self.selector.value) if isinstance(self.selector.value, dict) else {}
        # Argo CD takes globs, and no group for the core one.
        stated = {"group": ""} | selection(self.spot.value)
        return {key: value.replace("*", ".*") for key, value in stated.items() if value != "*"}

    @property
    def paths(self) -> Iterator[ObjectPath]:
        yield from (steps_of(str(each.value)) for each in entries(self.spot, "jsonPointers", "paths"))
        for each in entries(self.spot, "jqPathExpressions"):
            text = _JQ_FILTER.sub("", str(each.value))
            for run in re.finditer(rf"(?:^|(?=\.spec\b))(?:{_JQ_STEP.pattern})+", text):
                yield tuple(name or quoted or 0 for name, quoted in _JQ_STEP.findall(run[0]))


def rules_in(layers: Layers, patches: Sequence[Patch]) -> Iterator[Rule]:
    """Wherever they stand, since Helm values and patches hold them too."""
    for inline in dict.fromkeys(body for patch in patches for body in patch.bodies if body.holder):
        yield from _rules_of(inline, layers, ())
    for path, file in layers.files.seen.items():
        if not is_readable(file) and GROUPS.search(file.text):
            for top in documents(path, without_actions(file)):
                yield from _rules_of(top, layers, () if top.value in file.values else PATCH_LISTS)
        elif "ignoreDifferences" in file.text or "driftDetection" in file.text:
            yield from (rule for top in documents(path, file) for rule in _rules_of(top, layers, ()))


def _rules_of(top: Spot, layers: Layers, patch_lists: Sequence[str]) -> Iterator[Rule]:
    paths = [path for each in deployments_of(top) for path in each.paths]
    reach = layers.at(paths) if paths else OUT_OF_SIGHT
    for each in top.mappings():
        key = each.place[-2] if each.place[1:] and isinstance(each.place[-1], int) else None
        if "status" in each.place:
            continue
        if key == "ignoreDifferences" or each.value.keys() & {"jsonPointers", "jqPathExpressions"}:
            yield Rule(each, reach=reach)
        elif key == "ignore" and "paths" in each.value:
            yield Rule(each, each / "target", reach=reach)
        elif key in patch_lists:
            yield Rule(each, each / "target", reach=reach, subject="this patch of a template")


def miss(rule: Rule, converted: Mapping[Spot, Converted], targets: Targets, converter: Converter) -> str:
    """Why it would no longer match, if so."""
    if to := outdated_pin(rule, converter):
        return f"its group or version misses {to.crd.kind}, which is wanted at {to.api_version}"
    paths = list(rule.paths)
    if lost := lost_field(rule, paths, targets, converter, is_rule=True):
        return f"it names {lost}"
    for base in rule.bases:
        for gone, _, now in missing_values(base.value, converted[base].manifest):
            if now is ABSENT and any(place_of(path[: len(gone)]) == place_of(gone) for path in paths):
                return f"it names {format_path(gone)}, which the rewrite moves"
    return ""
