"""One version of a CRD, and the steps that the API server takes an object through at that version.

Most stored objects are pruned and defaulted already, so a quick look comes first and spares them that work.
"""

from functools import cached_property
from typing import Any, NamedTuple

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.values import is_below
from kubectl_crdsafe.schema.cel.rules import KEYWORD, Rules
from kubectl_crdsafe.schema.defaulting import Gain, apply_defaults
from kubectl_crdsafe.schema.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.hits import Effect, Failure, Hit, Undecided
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.openapi import OpenApi, unreadable_checks
from kubectl_crdsafe.schema.pruning import Loss, prune

_SCALARS = frozenset((str, int, float, bool))


class Decoded(NamedTuple):
    pruned: Json
    losses: list[Loss]
    # Pruned, then defaulted.
    value: Json
    gains: list[Gain]


class Version:
    def __init__(self, crd: Crd, name: str) -> None:
        self.name = name
        self.root = Node(crd.schema(name))
        self.openapi = OpenApi(self.root)
        # A CRD that was born as v1beta1 can still have pruning switched off.
        self.prunes = not crd.spec.get("preserveUnknownFields")
        self._api_version = f"{crd.group}/{name}"

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.root)

    def is_version_of(self, manifest: Json) -> bool:
        return manifest.get("apiVersion") == self._api_version

    def decode(self, manifest: Json) -> Decoded:
        """The object at this version. Without a webhook, converting it only changes its label."""
        if not self.is_version_of(manifest):
            manifest = {**manifest, "apiVersion": self._api_version}
        if is_settled(self.root, manifest):
            return Decoded(manifest, [], manifest, [])
        pruned, losses = prune(self.root, manifest) if self.prunes else (manifest, [])
        return Decoded(pruned, losses, *apply_defaults(self.root, pruned))

    def unevaluable(self) -> list[Undecided]:
        patterns = [
            (node.path, *found) for node in self.root.walk() for found in unreadable_checks(node.schema)
        ]
        rules = [
            (rule.node.path, KEYWORD, rule.text, why) for rule in self.rules if (why := rule.compile_error())
        ]
        return [Undecided(self.name, *check) for check in patterns + rules]

    def lost(self, loss: Loss, *, expendable: bool) -> Hit:
        return Hit(Effect.LOSES_DATA, self.name, loss.path, loss.schema_path, loss.keyword, "", expendable)

    def gained(self, gain: Gain) -> Hit:
        return Hit(Effect.GAINS_DEFAULT, self.name, gain.path, gain.schema_path, "default")

    def failed(self, failure: Failure) -> Hit | Undecided:
        path, schema_path, keyword, rule, doubt, erred = failure
        if doubt:
            return Undecided(self.name, schema_path, keyword, rule, doubt)
        return Hit(Effect.INVALID, self.name, path, schema_path, keyword, rule, erred=erred)


def is_settled(node: Node, value: Any) -> bool:
    """True only where it is sure that pruning and defaulting would not change `value`, which is no scalar."""
    if type(value) is list:
        items = node.items
        return items is not None and all(type(item) in _SCALARS or is_settled(items, item) for item in value)
    if type(value) is not dict:
        return node.nullable
    if (node.is_resource and node.path) or not node.defaulted_names <= value.keys():
        return False
    properties, values = node.properties, node.values
    if properties and values:
        return False
    for key, member in value.items():
        child = properties.get(key) or values
        if node.is_resource and key in RESOURCE_FIELDS and child not in node.defaulted_children:
            continue
        if child is None:
            if not node.preserves_unknown:
                return False
        elif type(member) not in _SCALARS and not is_settled(child, member):
            return False
    return True


def without_echoes(failures: list[Failure]) -> list[Failure]:
    """Drops the rules that break only because a value below them is missing or malformed."""
    causes = [failure.path for failure in failures if failure.keyword in ("type", "required", "format")]
    return [
        failure
        for failure in failures
        if failure.keyword != KEYWORD
        or not (failure.erred or failure.doubt)
        or not any(is_below(path, failure.path) for path in causes)
    ]
