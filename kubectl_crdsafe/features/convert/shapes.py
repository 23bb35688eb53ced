"""What one object becomes at its destination, or why that is not certain.

It is certain if the result fits the new schema, and the old schema, where that is known, gives each of its
values the same place, type and default. A rewrite runs only on an object for which that is not so, which is
why a second run changes nothing.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import orjson

from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.findings import Suggest
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.accounting import Account, by_kind
from kubectl_crdsafe.crds.evidence import Tally
from kubectl_crdsafe.crds.rewrite import drop_in_words
from kubectl_crdsafe.crds.rewrite_check import judged_drops
from kubectl_crdsafe.crds.rewrite_offers import carrying_over, rewrite_flag, setting
from kubectl_crdsafe.crds.rewriter import harmful, result_of, without_new_nulls
from kubectl_crdsafe.crds.rules.changes import failed_check
from kubectl_crdsafe.crds.rules.fields import DEFAULT_CHANGED
from kubectl_crdsafe.features.convert.destinations import PLACEHOLDER, Destination, Destinations
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, ObjectName, ObjectPath, SchemaPath, dig, format_path, place_of
from kubectl_crdsafe.kube.values import ABSENT, contains, content, same_json, value_at
from kubectl_crdsafe.schema.defaulting import apply_defaults, node_at
from kubectl_crdsafe.schema.diff import accepted_types, normalise_schema
from kubectl_crdsafe.schema.hits import Hit
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.replay import Admission
from kubectl_crdsafe.schema.successors import successor

# Checks that an object may pass only once all its patches are applied.
_OF_THE_WHOLE = ("required", "minProperties", "minItems", "oneOf", "anyOf")
SIGNED = "SOPS has signed its values", "Decrypt it, convert it, and encrypt it again."


@frozen
class Converted:
    # The original, if there is a doubt.
    manifest: Json
    doubt: str = ""
    way_on: str = ""
    warnings: tuple[str, ...] = ()


class Converter:
    def __init__(
        self, destinations: Destinations, policy: Policy, minor: int | None, suggest: Suggest
    ) -> None:
        self.destinations, self._policy, self._minor, self._suggest = destinations, policy, minor, suggest
        self._program = cache(JqProgram)
        self._moves: dict[tuple[str, str], _Move] = {}
        self._patched: dict[bytes, Converted | None] = {}
        # A program that does not compile is bad input, whether or not an object needs it.
        for name in {rewrite.crd for rewrite in policy.rewrites if rewrite.one_off}:
            self._program(self.programs(name), name)

    def programs(self, crd: str) -> tuple[str, ...]:
        return tuple(rewrite.jq for rewrite in self._policy.rewrites if rewrite.crd == crd)

    def destination(self, manifest: Json) -> Destination | None:
        return self.destinations.of(manifest["apiVersion"], manifest["kind"])

    def convert(self, manifest: Json, *, is_partial: bool = False) -> Converted | None:
        """None for a kind that has no destination."""
        if (to := self.destination(manifest)) is None:
            return None
        if (key := (manifest["apiVersion"], manifest["kind"])) not in self._moves:
            self._moves[key] = _Move(manifest["apiVersion"], to, self._minor, self._policy)
        move, moved = self._moves[key], manifest | {"apiVersion": to.api_version}
        if to.is_namesake and (move.hits(moved, is_partial) or not any(content(manifest).values())):
            return None
        if to.doubt:
            return Converted(manifest, to.doubt, to.way_on)
        if dig(manifest, "sops", "mac"):
            return _signed(move, manifest)
        if not (doubt := move.doubt(moved, moved, is_partial)):
            return Converted(moved)
        if programs := self.programs(to.crd.name):
            found = self._rewritten(move, moved, programs, is_partial)
            return replace(found, manifest=manifest) if found.doubt else found
        return Converted(manifest, doubt, self._way_on(move, moved, is_partial))

    def convert_patched(self, manifest: Json) -> Converted | None:
        """Whole if it can be, since a rewrite may add what is required. If not, a later patch may."""
        # What one patch makes, the next one meets.
        if (key := orjson.dumps(manifest)) not in self._patched:
            found = self.convert(manifest)
            self._patched[key] = self.convert(manifest, is_partial=True) if found and found.doubt else found
        return self._patched[key]

    def misfit(self, manifest: Json, converted: Json) -> str:
        """Why what was converted as a part is not right as a whole, if it is not."""
        move = self._moves.get((manifest["apiVersion"], manifest["kind"]))
        return move.doubt(manifest, converted, is_partial=False) if move else ""

    def run(self, manifest: Json, crd: str) -> Json:
        """What the rewrites make of it, unjudged."""
        result = result_of(self._program(self.programs(crd), crd), manifest) if self.programs(crd) else ""
        return manifest if isinstance(result, str) else without_new_nulls(manifest, result)

    def _rewritten(
        self, move: "_Move", moved: Json, programs: tuple[str, ...], is_partial: bool
    ) -> Converted:
        name, correct = move.to.crd.name, "Correct the rewrite, or change the object by hand."
        program, hurts = self._program(programs, name), move.hits(moved, is_partial)
        if isinstance(result := result_of(program, moved), str):
            return Converted(moved, f"the rewrite {result}", correct)
        account = Account(program, moved, result, move.old or Node({}), move.new)
        if fault := account.null_fault(hurts):
            return Converted(moved, f"the rewrite {fault}", correct)
        result = without_new_nulls(moved, result)
        if doubt := move.doubt(moved, result, is_partial):
            return Converted(moved, f"after the rewrite, {doubt}", correct)
        dropped = {kind: Tally() for kind in by_kind(account.drops(hurts))}
        for tally in dropped.values():
            tally.add(ObjectName.of(moved))
        findings = self._policy.judge(judged_drops(name, dropped, programs, self._policy))
        words = {format_path(kind[0]): drop_in_words(kind) for kind in dropped}
        said = [(words[found.path], found) for found in findings]
        for message, found in said:
            if found.blocks:
                return Converted(moved, message, found.advice)
        kept = [value for _, value in _placeholders(result)]
        for path, value in _placeholders(moved):
            if value not in kept and not any(format_path(path).startswith(found.path) for found in findings):
                return Converted(
                    moved, f"the rewrite changes {format_path(path)}, which is filled in later", correct
                )
        return Converted(result, warnings=tuple(message for message, _ in said))

    def _way_on(self, move: "_Move", moved: Json, is_partial: bool) -> str:
        crd, version, old = move.to.crd, move.to.version, move.old.schema if move.old else {}
        unknown = dict.fromkeys(
            hit.schema_path for hit in move.hits(moved, is_partial) if hit.keyword == "properties"
        )
        programs = tuple(carrying_over(path, old, move.new.schema)[1] for path in unknown)
        relies = any(move.changed_defaults(moved, moved))
        programs += (move.stating_defaults,) if relies else ()
        waiver = f"To do without the old defaults, add: --allow {DEFAULT_CHANGED.id}:{crd.name}"
        if programs and all(programs) and not self._rewritten(move, moved, programs, is_partial).doubt:
            flags = " ".join(rewrite_flag(f"{crd.name}={program}") for program in programs)
            if not unknown:
                return f"To write the old defaults out, add: {flags}\n{waiver}"
            advice = f"To carry the values over, add: {flags}"
        else:
            advice = f"Change it by hand, or add: {rewrite_flag(f'{crd.name}=JQ')}"
        advice += f"\n{waiver}" if relies else ""
        if move.changes_api and crd.conversion_webhook is not None:
            shows = f"A cluster that serves {version} shows the shape that its webhook gives"
        elif self.destinations.is_chart or move.is_only_relabelled:
            return advice
        else:
            shows = f"If the cluster has it at {move.to.api_version}, this shows it in the new shape"
        name = ObjectName.of(moved)
        where = ("-n", name.namespace) if name.namespace else ()
        get = self._suggest(
            "kubectl", "get", f"{crd.kind.lower()}.{version}.{crd.group}", name.name, *where, "-o", "yaml"
        )
        return f"{shows}: {get}\n{advice}"


class _Move:
    """From one apiVersion of a kind to its destination."""

    def __init__(self, api_version: str, to: Destination, minor: int | None, policy: Policy) -> None:
        self.to, self._minor, self.changes_api = to, minor, api_version != to.api_version
        self._policy = policy
        self._places: dict[SchemaPath, SchemaPath] = {}
        self._api_version, self._admission = api_version, Admission(to.crd)
        self.new = Node(to.crd.schema(to.version))
        self.old = Node(to.origin.schema(api_version.rpartition("/")[2])) if to.origin else None

    @property
    def is_only_relabelled(self) -> bool:
        """With both versions served and no webhook, the server just hides what does not fit."""
        served = (f"{self.to.crd.group}/{version}" for version in self.to.crd.served_versions)
        return self.changes_api and self._api_version in served

    @cached_property
    def stating_defaults(self) -> str:
        """One program for every object of the kind, which writes out each old default that does not stay."""
        nodes = [node for node in (self.old.walk() if self.old else ()) if node.default is not None]
        nodes = [node for node in nodes if node.path[0] != "status" and isinstance(node.path[-1], str)]
        places = [(node, new) for node in nodes if (new := self.new.at(self._place_now(node.path)))]
        changed = [new.path for old, new in places if not contains(new.default, old.default)]
        # A parent that is there only by its own default has to be written out first.
        due = (
            (old, new) for old, new in places if any(path[: len(new.path)] == new.path for path in changed)
        )
        return " | ".join(setting(new.path, json.dumps(old.default)) for old, new in due)

    def _place_now(self, path: SchemaPath) -> SchemaPath:
        """That of the field's successor, if it has gone and has one."""
        if path not in self._places:
            is_gone = not self.new.at(path)
            heir = successor(path, self.old.schema, self.new.schema) if self.old and is_gone else None
            self._places[path] = heir or path
        return self._places[path]

    def hits(self, manifest: Json, is_partial: bool) -> list[Hit]:
        """What the new schema prunes or refuses. A placeholder is judged by where it stands."""
        return [
            hit
            for hit in harmful(self._admission.predict(manifest).hits, self.to.crd, self._minor)
            if not (is_partial and (hit.rule or hit.keyword in _OF_THE_WHOLE))
            if not (
                _is_filled_later(manifest, hit)
                and self._is_checked_alike(hit.path[:-1] if hit.keyword == "properties" else hit.path)
            )
        ]

    def doubt(self, before: Json, after: Json, is_partial: bool) -> str:
        """`after` is `before`, or what a rewrite has made of it."""
        version = self.to.api_version
        for hit in self.hits(after, is_partial):
            path = format_path(hit.path)
            if _is_filled_later(after, hit):
                return f"{path} is filled in later, and so cannot be checked against {version}"
            if hit.keyword == "properties":
                return f"{version} has no field {path}"
            if hit.keyword == "required":
                return f"{version} requires {path}"
            return f"{path} fails {failed_check(hit)} in {version}"
        if not self.changes_api:
            return ""
        for check in self._admission.predict(after).undecided:
            if not self._is_checked_alike(tuple(s if isinstance(s, str) else 0 for s in check.schema_path)):
                return f"a check of {format_path(check.schema_path)} in {version} cannot be evaluated"
        return next(self._disagreements(self.old, before, after), "") if self.old else ""

    def _is_checked_alike(self, path: ObjectPath) -> bool:
        if not self.changes_api:
            return True
        old, new = (_checks(node_at(root, path)) for root in (self.old, self.new))
        return bool(self.old and old == new)

    def _disagreements(self, old: Node, before: Json, after: Json) -> Iterator[str]:
        was, now = self._api_version, self.to.api_version
        if self.to.origin and self.to.origin.spec["scope"] != self.to.crd.spec["scope"]:
            yield f"the kind has another scope in {now}"
        is_converted = self.to.crd.conversion_webhook is not None
        for path, value in _values({key: value for key, value in content(before).items() if key != "status"}):
            if value is None or not same_json(value, value_at(after, path)):
                continue
            one, other = node_at(old, path).schema, node_at(self.new, path).schema
            is_pruned = not one and not any(
                node_at(old, path[:end]).preserves_unknown for end in range(len(path))
            )
            if (one and not other) or (other and is_pruned):
                yield f"only {was if one else now} describes {format_path(path)}"
            elif is_converted and accepted_types(one) != accepted_types(other):
                yield f"{format_path(path)} has another type in {now}, so the webhook may change it"
            elif isinstance(value, str) and PLACEHOLDER.search(value) and not self._is_checked_alike(path):
                yield f"{format_path(path)} is filled in later, and {now} checks it otherwise"
        for path in self.changed_defaults(before, after):
            how = "has none" if node_at(self.new, path).default is None else "has another"
            yield f"it relies on the default of {format_path(path)}, and {now} {how}"

    def changed_defaults(self, before: Json, after: Json) -> Iterator[ObjectPath]:
        """Where the object leaves a field out, and that will mean something else."""
        if not (self.old and self.changes_api):
            return
        (meant, gains), (means, _) = apply_defaults(self.old, before), apply_defaults(self.new, after)
        for was, _ in gains:
            place = node_at(self.old, was).path
            heir = self._place_now(place)
            path = was if heir == place else (*was[:-1], *map(str, heir[len(was) - 1 :]))
            is_open = (
                path[0] != "status" and value_at(after, path, None) is None and node_at(self.new, path).schema
            )
            if (
                is_open
                and value_at(means, was[:-1]) is not ABSENT
                and not contains(value_at(means, path), value_at(meant, was))
                and not self._policy.allows(DEFAULT_CHANGED, self.to.crd.name, format_path(place_of(path)))
            ):
                yield path


def _signed(move: _Move, manifest: Json) -> Converted:
    """Its values may be encrypted, but its keys are not."""
    if move.changes_api:
        return Converted(manifest, *SIGNED)
    for hit in move.hits(manifest, is_partial=True):
        if hit.keyword == "properties" and hit.path[0] != "sops":
            lack = f"{move.to.api_version} has no field {format_path(hit.path)}"
            return Converted(manifest, f"{lack}, and {SIGNED[0]}", SIGNED[1])
    return Converted(manifest)


def _checks(node: Node) -> Any:
    """Its schema without the prose."""

    def bare(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        return {k: bare(v) for k, v in schema.items() if not (k == "description" and isinstance(v, str))}

    return bare(normalise_schema(node.schema))


def _values(value: Any, path: ObjectPath = ()) -> Iterator[tuple[ObjectPath, Any]]:
    """All that is below it, at any depth."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), member
            yield from _values(member, (*path, key))


def _placeholders(value: Any) -> Sequence[tuple[ObjectPath, str]]:
    return [
        (path, text) for path, text in _values(value) if isinstance(text, str) and PLACEHOLDER.search(text)
    ]


def _is_filled_later(manifest: Json, hit: Hit) -> bool:
    if hit.keyword == "properties":
        return bool(PLACEHOLDER.search(str(hit.path[-1])))
    value = value_at(manifest, hit.path)
    return bool(PLACEHOLDER.search(value) if isinstance(value, str) else hit.rule and _placeholders(value))
