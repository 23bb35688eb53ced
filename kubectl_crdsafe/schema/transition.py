"""The steps that the server takes an object through at one version, and what a new CRD changes about them.

Most stored objects are pruned and defaulted already, so a quick look comes first and spares them that work.
A change is not blamed for what was wrong before, so whatever is found is looked for under the old schema too.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.kube.objects import Json, ObjectPath, SchemaPath
from kubectl_crdsafe.kube.values import value_at
from kubectl_crdsafe.schema.cel.rules import KEYWORD, CompiledRule, Rules, is_transition
from kubectl_crdsafe.schema.defaulting import Gain, apply_defaults, is_default, node_at
from kubectl_crdsafe.schema.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.hits import Effect, Failure, Hit, Undecided
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.openapi import OpenApi, unreadable_checks
from kubectl_crdsafe.schema.pruning import Loss, prune

_SCALARS = frozenset((str, int, float, bool))

# What decides the type that a rule sees a value as.
_TYPING = (
    "type",
    "format",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
)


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
        nodes = self.root.walk()
        patterns = [(node.path, *found) for node in nodes for found in unreadable_checks(node.schema)]
        rules = [
            (rule.node.path, KEYWORD, rule.text, why) for rule in self.rules if (why := rule.compile_error())
        ]
        return [Undecided(self.name, *check) for check in patterns + rules]

    def lost(self, loss: Loss, *, expendable: bool) -> Hit:
        place = self.name, loss.path, loss.schema_path, loss.keyword
        return Hit(Effect.LOSES_DATA, *place, expendable=expendable, is_blank=not loss.value)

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
    causes = PathSet(each.path for each in failures if each.keyword in ("type", "required", "format"))
    return [
        failure
        for failure in failures
        if failure.keyword != KEYWORD
        or not (failure.erred or failure.doubt)
        or not causes.has_below(failure.path)
    ]


class Transition:
    def __init__(self, before: Version, after: Version, *, served: bool) -> None:
        self.before, self.after, self.served = before, after, served

    @cached_property
    def changes_nothing(self) -> bool:
        old, new = self.before, self.after
        return old.name == new.name and old.prunes == new.prunes and old.root.schema == new.root.schema

    def reshaping(self, manifest: Json, decoded: Decoded) -> Iterator[Hit]:
        """The values that the object loses and gains."""
        if not decoded.losses and not decoded.gains:
            return
        was = self.before.decode(manifest)
        # Only what this version used to show can be lost through it.
        losses = self.after.decode(was.pruned).losses if was.losses else decoded.losses
        for loss in losses:
            if loss not in was.losses:
                yield self.after.lost(loss, expendable=self._is_expendable(loss))
        had = {gain.path for gain in was.gains}
        yield from (self.after.gained(gain) for gain in decoded.gains if gain.path not in had)

    def rejections(self, manifest: Json, value: Json) -> list[Hit | Undecided]:
        """The checks that `value`, the object after the change, fails and that `manifest` did not."""
        failures = self.after.openapi.failures(value)
        failures += self._changed_rules.failures(value, has_old=True)
        # A rule that did not change can give a new answer only for a value that did.
        if self.after.rules:
            seen = manifest if self.before.is_version_of(manifest) else self.before.decode(manifest).value
            failures += self.after.rules.failures(value, has_old=True, unless=seen)
        if not failures:
            return []
        was = self.before.decode(manifest).value
        # The server skips CEL after some failures; here it always runs, so that no failure hides another.
        known = self.before.openapi.failures(was)
        if any(failure.keyword == KEYWORD for failure in failures):
            known += self.before.rules.failures(was, has_old=True)
        at_path: dict[tuple[ObjectPath, str], list[Failure]] = {}
        for failure in known:
            at_path.setdefault((failure.path, failure.keyword), []).append(failure)
        fresh = []
        for failure in failures:
            earlier = at_path.get((failure.path, failure.keyword), ())
            if not any(self._excuses(old, failure, was, value) for old in earlier):
                fresh.append(failure)
        return [self.after.failed(failure) for failure in without_echoes(fresh)]

    def _excuses(self, old: Failure, new: Failure, was: Json, value: Json) -> bool:
        is_new = (new.schema_path, new.rule) in self._changed_texts
        if old.doubt or new.doubt:
            is_same_check = old.rule == new.rule and not is_new
            return is_same_check and value_at(was, new.path) == value_at(value, new.path)
        if old.rule == new.rule:
            return True
        # An object is not blamed for failing a rule's replacement, unless that would stop every write.
        replaced = (old.schema_path, old.rule) not in self._kept_texts and is_new
        return replaced and new.erred <= old.erred and is_transition(new.rule) <= is_transition(old.rule)

    def _is_expendable(self, loss: Loss) -> bool:
        if loss.value is None or loss.path[0] == "status":
            return True
        return is_default(node_at(self.before.root, loss.path), loss.value)

    @cached_property
    def _changed_rules(self) -> Rules:
        old = {_key(rule): rule.node for rule in self.before.rules}
        return Rules(self.after.root, lambda rule: _is_retyped(old.get(_key(rule)), rule.node))

    @cached_property
    def _changed_texts(self) -> set[tuple[SchemaPath, str]]:
        return {(rule.node.path, rule.text) for rule in self._changed_rules}

    @cached_property
    def _kept_texts(self) -> set[tuple[SchemaPath, str]]:
        return {(rule.node.path, rule.text) for rule in self.after.rules}


def _key(rule: CompiledRule) -> tuple[SchemaPath, str, bool]:
    return rule.node.path, rule.text, rule.optional_old_self


def _is_retyped(old: Node | None, new: Node) -> bool:
    if old is None or any(old.schema.get(keyword) != new.schema.get(keyword) for keyword in _TYPING):
        return True
    shared = old.children.keys() & new.children.keys()
    # A field that was preserved without a schema is not new: it has been given a type.
    if len(shared) < len(new.children) and (old.preserves_unknown or old.values or new.values):
        return True
    return any(_is_retyped(old.children[step], new.children[step]) for step in shared)
