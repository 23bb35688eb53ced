"""Finds the `x-kubernetes-validations` rules that reach an object, and runs them.

The CEL runtime is imported only once a rule has to be compiled, so a CRD without rules never loads it.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from kubectl_crdsafe.kube.objects import Each, Json, ObjectPath
from kubectl_crdsafe.schema.cel.rewrite import rewrite, tokenize
from kubectl_crdsafe.schema.cel.values import Duration, spellings, to_cel
from kubectl_crdsafe.schema.hits import Failure
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.openapi import LIST_TYPE, map_list_key

KEYWORD = "x-kubernetes-validations"


def is_transition(rule: str) -> bool:
    return "oldSelf" in rule and "oldSelf" in tokenize(rule)


class _Subject:
    """The value that a node's rules see as `self`."""

    def __init__(self, node: Node, value: Any) -> None:
        self._node, self._value = node, value
        self.unreadable: set[str] = set()
        self.typed = to_cel(node, value, "self", self.unreadable)

    @cached_property
    def sorted(self) -> Any:
        """The same with its set and map lists sorted, or None if they are."""
        value = _sort(self._node, self._value)
        return None if value == self._value else to_cel(self._node, value, "self", set())


def _sort(node: Node | None, value: Any) -> Any:
    if node and isinstance(value, dict):
        return {key: _sort(node.child(key), member) for key, member in value.items()}
    if node and isinstance(value, list):
        items = [_sort(node.items, item) for item in value]
        return sorted(items, key=partial(json.dumps, sort_keys=True)) if _is_unordered(node) else items
    return value


def _is_unordered(node: Node) -> bool:
    return node.schema.get(LIST_TYPE) in ("set", "map")


class CompiledRule:
    def __init__(self, node: Node, declaration: Json) -> None:
        self.node = node
        self.text: str = declaration.get("rule") or ""
        self.optional_old_self = bool(declaration.get("optionalOldSelf"))
        self.is_transition = is_transition(self.text)
        self._programs: dict[bool, Any] = {}

    @cached_property
    def _words(self) -> set[str]:
        return set(tokenize(self.text))

    def runs(self, has_old: bool) -> bool:
        return has_old or self.optional_old_self or not self.is_transition

    def compile_error(self, has_old: bool = True) -> str:
        if has_old not in self._programs:
            self._programs[has_old] = self._compile(has_old)
        program = self._programs[has_old]
        return program if isinstance(program, str) else ""

    def failure(self, subject: _Subject, path: ObjectPath, has_old: bool) -> Failure | None:
        """Where there is an old value, it is this same value: an update that changes nothing."""
        from kubectl_crdsafe.schema.cel.runtime import RuleResult, evaluate

        if reason := self.compile_error(has_old):
            verdict = RuleResult(doubt=reason)
        elif subject.unreadable and (self.is_transition or subject.unreadable & self._words):
            verdict = RuleResult(doubt="it reads a value that does not fit its type or format")
        else:
            program = self._programs[has_old]
            verdict = evaluate(program, subject.typed, self._zeros)
            reordered = self._may_compare_sets and subject.sorted
            if reordered and evaluate(program, reordered, self._zeros) != verdict:
                verdict = RuleResult(doubt="it depends on the order in a set or map list")
        if verdict.holds:
            return None
        return Failure(path, self.node.path, KEYWORD, self.text, verdict.doubt, verdict.erred)

    @cached_property
    def _may_compare_sets(self) -> bool:
        """Kubernetes ignores the order of set and map lists even inside the objects that a rule compares."""
        reads_order = "isSorted" in self._words or re.search(r"\w\[\??\d", self.text)
        compares = self._words & {"==", "!=", "in", "sets", "distinct", "indexOf", "lastIndexOf", "includes"}
        nested = (node for node in self.node.walk() if node is not self.node)
        return bool(compares) and not reads_order and any(map(_is_unordered, nested))

    def _compile(self, has_old: bool) -> Any:
        from kubectl_crdsafe.schema.cel.runtime import compile_rule

        optional = "optional.of(self)" if has_old else "optional.none()"
        try:
            old_self = optional if self.optional_old_self else "self"
            return compile_rule(rewrite(self.text, old_self, self._unordered()))
        except ValueError as error:
            return f"the rule does not compile: {error}"

    def _unordered(self) -> dict[str, bool]:
        kinds: dict[str, set[bool]] = {}
        for node in self.node.walk():
            name = node.path[-1] if node.path else ""
            words = (
                ("self", "oldSelf") if node is self.node else spellings(name) if isinstance(name, str) else ()
            )
            for word in words if node.type == "array" else ():
                kinds.setdefault(word, set()).add(_is_unordered(node))
        return {word: all(unordered) for word, unordered in kinds.items() if any(unordered)}

    @cached_property
    def _zeros(self) -> list[Any]:
        if "sum" not in self._words:
            return [0]
        durations = any(node.schema.get("format") == "duration" for node in self.node.walk())
        return [0, 0.0, Duration(0)] if durations or "duration" in self._words else [0, 0.0]


class Rules:
    """The wanted rules at and below a node. Branches without any are left out, so no object walks them."""

    def __init__(self, node: Node, wanted: Callable[[CompiledRule], bool] = lambda rule: True) -> None:
        self._node = node
        declared = (CompiledRule(node, declaration) for declaration in node.schema.get(KEYWORD) or ())
        self._own = [rule for rule in declared if rule.text.strip() and wanted(rule)]
        below = (Rules(child, wanted) for child in node.children_with(KEYWORD))
        self._below: list[Rules] = [rules for rules in below if rules]

    def __iter__(self) -> Iterator[CompiledRule]:
        yield from self._own
        for rules in self._below:
            yield from rules

    def __bool__(self) -> bool:
        return bool(self._own or self._below)

    def failures(
        self, value: Any, *, has_old: bool, unless: Any = None, path: ObjectPath = ()
    ) -> Iterator[Failure]:
        """Skips each part of `value` that is the same in `unless`."""
        if value is None or value is unless or value == unless:
            return
        if running := [rule for rule in self._own if rule.runs(has_old)]:
            subject = _Subject(self._node, value)
            yield from filter(None, (rule.failure(subject, path, has_old) for rule in running))
        for rules in self._below:
            in_list = rules._node.path[-1] is Each.ITEM
            others = {} if unless is None else dict(rules._node.members(unless))
            for key, member in rules._node.members(value):
                paired = has_old and (not in_list or self._has_key(member))
                yield from rules.failures(member, has_old=paired, unless=others.get(key), path=(*path, key))

    def _has_key(self, item: Any) -> bool:
        """The server pairs an item with its old value only by the keys of a map list."""
        schema = self._node.schema
        if schema.get(LIST_TYPE) != "map" or not isinstance(item, dict):
            return False
        return len(map_list_key(schema, item)) == len(schema.get("x-kubernetes-list-map-keys") or ())
