"""The values that a `--rewrite` does not carry over, and whether its own words say that it means to.

A value counts as carried if it turns up elsewhere in the result, or if the result depends on it: the program
is run again with that value altered. So a change of unit, type or structure needs no explaining.
The same goes for a map's key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, Protocol

from kubectl_crdsafe.crds.map_keys import FEW, SHIFTED, KeyProbe
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.kube.objects import (
    Each,
    Json,
    ObjectPath,
    SchemaPath,
    format_path,
    group_version_of,
    place_of,
)
from kubectl_crdsafe.kube.values import ABSENT, Draft, value_at
from kubectl_crdsafe.schema.defaulting import node_at
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.node import Node, identity

# A comment, a field's name, a quoted one, an interpolation, another string, a bracket or an assignment.
_TOKEN = re.compile(
    r"""\#.*|\.(?P<name>[A-Za-z_]\w*)
    |(?:\.|[\w.\]?]\[|(?<=[\w\]])\[|\bhas\(|\bgetpath\(\[(?:"[^"]*",\s*)*)\s*"(?P<quoted>[^"\\]*)"
    |"(?P<text>(?:[^"\\]|\\.)*)"|\bdel(?:paths)?\s*\(|[()]|[=!<>]=|[={]""",
    re.VERBOSE,
)
MARKS = ("labels", "annotations")
# Those of `to_entries`, and of every object.
_COMMON_NAMES = {"key", "value", "apiVersion", "kind", "metadata", "name", "namespace", *MARKS}
_OPPOSITES = {"true": "false", "false": "true", "True": "False", "False": "True"}
# Checks that only dropping members can satisfy.
_TOO_MANY = ("maxItems", "maxProperties", "x-kubernetes-list-type")
_NOWHERE = PathSet(())


class Program(Protocol):
    text: str

    def __call__(self, manifest: Json) -> Json | str:
        """The result, or why there is none, in words that follow `the program`."""


class NullFault(str):
    """The fault, where it is a null in place of a value."""

    # The value that the null overwrites, if it does.
    over: ObjectPath = ()


class Intent(Enum):
    # The value is the old default, or is refused by the new CRD and gets a replacement.
    HARMLESS = auto()
    # The program deletes or sets that very field, and shows no sign of a slip.
    STATED = auto()
    DOUBTFUL = auto()
    # It carries the value of a map's entry, and not its key.
    KEYLESS = auto()


@frozen
class Drop:
    hit: Hit
    intent: Intent
    # A name in the program that neither schema has, which is the likely cause.
    unknown_name: str = ""


# What one finding is about: the field, the intent, and the unknown name.
DropKind = tuple[SchemaPath, Intent, str]


def by_kind(drops: Iterable[Drop]) -> dict[DropKind, list[Hit]]:
    kinds = defaultdict(list)
    for drop in drops:
        kinds[drop.hit.schema_path, drop.intent, drop.unknown_name].append(drop.hit)
    return kinds


@frozen
class Wording:
    """The fields that a program names. No result can tell a misspelt guard from a deliberate `del`."""

    deleted: frozenset[str]
    # Those that it names outside a `del`.
    used: frozenset[str]
    assigns: bool


@cache
def wording_of(program: str) -> Wording:
    deleted: set[str] = set()
    used: set[str] = set()
    # For each open bracket, whether it is that of a `del`.
    brackets: list[bool] = []
    assigns = False
    for token in _TOKEN.finditer(program):
        names = deleted if any(brackets) else used
        if name := token["name"] or token["quoted"]:
            names.add(name)
            if token[0].startswith(("has(", "getpath(")):
                brackets.append(False)
        elif token["text"] is not None:
            names.update(re.findall(r"\\\([^)]*\.(\w+)", token["text"]))
        elif token[0] == ")":
            del brackets[-1:]
        elif token[0] in ("=", "{"):
            assigns = True
        elif token[0].endswith("(") and not token[0].startswith("#"):
            brackets.append(token[0] != "(")
    return Wording(frozenset(deleted), frozenset(used), assigns)


def field_name(path: ObjectPath | SchemaPath) -> str:
    """For an item of a list, that of the list."""
    return next((step for step in reversed(path) if isinstance(step, str)), "")


class Account:
    """What `program` did to one object, whose schema was `old` and will be `new`."""

    def __init__(self, program: Program, manifest: Json, result: Json, old: Node, new: Node) -> None:
        self._program, self._manifest, self._result = program, manifest, result
        self._old, self._new = old, new
        self._before, self._after = _content(manifest), _content(result)
        self._gone = _differing(self._before, self._after)
        self._come = _differing(self._after, self._before)
        self._refills: dict[Any, tuple[Json, set[ObjectPath]]] = {}

    def drops(self, hurts: Collection[Hit]) -> tuple[Drop, ...]:
        """`hurts` are what the new CRD does to the object as it was."""
        refusals = [found for found in hurts if found.effect is Effect.INVALID]
        refused = PathSet(found.path for found in refusals)
        limits = PathSet(found.schema_path for found in refusals if found.keyword in _TOO_MANY)
        values = (self.drop_at(path, refused, limits) for path in self._widest(self._lost))
        keys = (self._hit(entry, (*self._field_of(entry[:-1]), Each.VALUE)) for entry in self._lost_keys())
        return (*values, *(Drop(hit, Intent.KEYLESS) for hit in keys))

    def null_fault(self, hurts: Collection[Hit]) -> str:
        """jq reads a missing field as null, so a null beside a loss means that it read the wrong one."""
        lost = [path for path in self._lost if not self._is_replaced(path)]
        is_lost, hurt = set(lost).__contains__, PathSet(hit.path for hit in hurts)
        for path in self._gone:
            for end in range(1, len(path) + 1):
                # `.new = .old` does this to an object that has `.new` already, and nobody means it.
                nulled = self._before[path] is not None and value_at(self._result, path[:end]) is None
                if nulled and (is_lost(path) or not hurt.touches(path)):
                    fault = NullFault(f"overwrites {format_path(place_of(path[:end]))} with null")
                    fault.over = path[:end]
                    return fault
        moved = {field_name(path) for path in self._gone if self._before[path] is None}
        nulls = [path for path in self._come if self._after[path] is None and field_name(path) not in moved]
        if lost and nulls:
            dropped, filled = (format_path(place_of(p)) for p in (next(self._widest(lost)), nulls[0]))
            return NullFault(f"drops {dropped} and fills {filled} with null")
        return ""

    def drop_at(self, path: ObjectPath, refused: PathSet = _NOWHERE, limits: PathSet = _NOWHERE) -> Drop:
        """The new CRD refuses the values at `refused`, and wants fewer members at `limits`."""
        wording, name, node = wording_of(self._program.text), field_name(path), node_at(self._old, path)
        is_default = identity(node.default) == identity(value_at(self._manifest, path))
        hit = self._hit(path, place_of(path))
        thinned = limits.touches(hit.schema_path)
        if wording.assigns and (unknown := self._unknown_name):
            return Drop(hit, Intent.DOUBTFUL, unknown)
        if thinned or self._is_replaced(path):
            harmless = is_default or refused.touches(path)
            return Drop(hit, Intent.HARMLESS if harmless and not thinned else Intent.STATED)
        # What it takes out of a list or a map goes by the name of that, and not by what is in it.
        holders = {field_name(path[:end]) for end, step in enumerate(path) if isinstance(step, int)}
        deletes = not wording.deleted.isdisjoint({name, *holders}) or not wording.assigns
        if (wording.assigns and name in wording.used) or not (deletes or is_default):
            return Drop(hit, Intent.DOUBTFUL)
        return Drop(hit, Intent.HARMLESS if is_default else Intent.STATED)

    def drawn_from(self, places: Collection[ObjectPath]) -> list[ObjectPath]:
        """Where the result holds something that comes from the values at these places."""
        theirs = PathSet(places)
        sources = list(filter(theirs.touches, self._before))
        probed = self._probe(self._manifest, sources, removing=True)
        drawn = (path for found in probed for path in found or ())
        return [path for path in dict.fromkeys(drawn) if not theirs.touches(path)]

    def _hit(self, path: ObjectPath, place: SchemaPath) -> Hit:
        return Hit(Effect.LOSES_DATA, group_version_of(self._manifest)[1], path, place, "rewrite")

    @cached_property
    def _uncarried(self) -> set[ObjectPath]:
        """The values that are gone from their place, and have no part in the result."""
        arrivals = Counter(_mark(path, self._after[path]) for path in self._come)
        unmatched = defaultdict(list)
        for path in self._gone:
            value = self._before[path]
            if arrivals[mark := _mark(path, value)]:
                arrivals[mark] -= 1
            elif value is not None and not (value in ({}, []) and value_at(self._result, path, None)):
                unmatched[self._field_of(path)].append(path)
        return {path for alike in unmatched.values() for path in self._ignored(alike)}

    @cached_property
    def _lost(self) -> list[ObjectPath]:
        values = {path: identity(self._before[path]) for path in self._gone if path in self._uncarried}
        held = self._may_be_held(set(values.values()))
        return [path for path, value in values.items() if not (value in held and self._is_held_already(path))]

    def _lost_keys(self) -> list[ObjectPath]:
        """The entries whose values have moved on without their keys. A schema's own field is no entry."""
        carried = defaultdict(set)
        for path, value in self._gone.items():
            if value is not None and path not in self._uncarried:
                for end in range(1, len(path) + 1):
                    carried[path[:end]].add(str(value))
        entries = [
            entry
            for entry, values in carried.items()
            if isinstance(key := entry[-1], str)
            # An entry may repeat its key as a value.
            and key not in values
            and key not in node_at(self._old, entry[:-1]).properties
            and value_at(self._result, entry) is ABSENT
        ]

        # A key that the program names may be a field that no schema declares, and recur in every item.
        names, named = wording_of(self._program.text).used, defaultdict(list)
        for entry in entries:
            if entry[-1] in names:
                named[self._likeness(entry)].append(entry)
        others = [(entry,) for entry in entries if entry[-1] not in names]

        def run(manifest: Json) -> dict[ObjectPath, Any] | None:
            return None if isinstance(result := self._program(manifest), str) else _content(result)

        def has_fallback(group: Sequence[ObjectPath]) -> bool:
            """`.port // 80` reads the key, though it gives the same without it where the port is 80."""
            return run(edited(self._manifest, dict.fromkeys(group, ABSENT))) == self._after

        unread = KeyProbe(run, self._manifest, self._after).unread
        lost = unread(others)
        lost += (group for group in unread([*map(tuple, named.values())]) if not has_fallback(group))
        return [entry for group in lost for entry in group]

    def _likeness(self, entry: ObjectPath) -> tuple[object, ...]:
        """The same for one key at one depth, anywhere below the last field that the schema describes."""
        described = max((node_at(self._old, entry[:end]).path for end in range(len(entry))), key=len)
        return described, len(entry), entry[-1]

    def _field_of(self, path: ObjectPath) -> SchemaPath:
        """The same for every item of a list, and for every entry of what the schema calls a map."""
        nodes = (node_at(self._old, path[:end]) for end in range(1, len(path) + 1))
        return tuple(
            node.path[-1] if node.path else step for node, step in zip(nodes, place_of(path), strict=True)
        )

    def _ignored(self, paths: Sequence[ObjectPath]) -> list[ObjectPath]:
        """Those that the result does not depend on. A try for each item of a long list would be slow."""
        matters = False
        for found in self._probe(self._manifest, paths):
            # A program that fails on another value has parsed this one.
            matters |= found is None or bool(found)
            if _is_one_for_one(paths, found or ()) or (matters and len(paths) == 1):
                return []
        half = len(paths) // 2
        return [*self._ignored(paths[:half]), *self._ignored(paths[half:])] if matters else list(paths)

    @cached_property
    def _untouched(self) -> dict[Any, list[ObjectPath]]:
        """The fields that the program left alone, by their value."""
        fields = defaultdict(list)
        for path, value in self._after.items():
            if path not in self._come and isinstance(path[-1], str):
                fields[identity(value)].append(path)
        return fields

    def _may_be_held(self, values: set[Any]) -> set[Any]:
        """Where many values have an untouched twin, one try shows which of those the program fills at all."""
        twins = {twin: value for value in values for twin in self._untouched.get(value, ())}
        if len(set(twins.values())) <= FEW:
            return values
        if isinstance(result := self._program(edited(self._manifest, dict.fromkeys(twins, ABSENT))), str):
            return values
        return {value for twin, value in twins.items() if identity(value_at(result, twin)) == value}

    def _is_held_already(self, path: ObjectPath) -> bool:
        """Whether an equal value stands where the program would have put this one."""
        value = identity(self._before[path])
        if value not in self._refills:
            self._refills[value] = self._refilled(value)
        bare, refilled = self._refills[value]
        return bool(refilled) and any(refilled.intersection(f or ()) for f in self._probe(bare, [path]))

    def _refilled(self, value: Any) -> tuple[Json, set[ObjectPath]]:
        """The object without the untouched fields of this value, and those that the program refills."""
        twins = self._untouched.get(value, [])
        bare = edited(self._manifest, dict.fromkeys(twins, ABSENT))
        result = self._program(bare) if twins else bare
        refilled = {twin for twin in twins if identity(value_at(result, twin)) == value}
        return (bare if refilled else self._manifest), refilled

    def _probe(
        self, manifest: Json, paths: Sequence[ObjectPath], *, removing: bool = False
    ) -> Iterator[list[ObjectPath] | None]:
        """For each way to alter these values, what the result then lacks, or None if there is no result."""
        others = {path: _other_values(self._before[path], node_at(self._old, path)) for path in paths}
        # Removing a value shows only that the program sees its key, which is enough if it can be no other.
        others = {path: [*each, ABSENT] if removing or not each else each for path, each in others.items()}
        altered = PathSet(paths)
        for turn in range(max(map(len, others.values()), default=0)):
            changes = {path: values[turn % len(values)] for path, values in others.items()}
            if isinstance(result := self._program(edited(manifest, changes)), str):
                # That it cannot do without a value does not show that it keeps it.
                yield [] if ABSENT in changes.values() else None
                continue
            leaves = _content(result)
            # An item that is no longer filtered out only moves those after it.
            missing = _by_shape(self._after) - _by_shape(leaves) if len(leaves) > len(self._after) else None
            yield [
                path
                for path, value in _differing(self._after, leaves).items()
                if value is not None
                and (missing is None or missing[place_of(path), identity(value)])
                and not (value in ({}, []) and (value_at(result, path, None) or altered.has_below(path)))
            ]

    def _is_replaced(self, path: ObjectPath) -> bool:
        """As against removed. In a list of another length, the same index is another item."""
        lists = (path[:end] for end, step in enumerate(path) if isinstance(step, int))
        same_size = (len(value_at(self._manifest, at)) == len(value_at(self._result, at)) for at in lists)
        return value_at(self._result, path, None) is not None and all(same_size)

    def _widest(self, lost: Sequence[ObjectPath]) -> Iterator[ObjectPath]:
        """In place of its values, the highest field that is gone with all that it held."""
        kept = {path for path, value in self._before.items() if value is not None}.difference(lost)
        holders = {path[:end] for path in kept for end in range(len(path))}

        def widest(path: ObjectPath) -> ObjectPath:
            above = (path[:end] for end in range(1, len(path)) if path[:end] not in holders)
            return next((place for place in above if value_at(self._result, place, None) is None), path)

        return iter(dict.fromkeys(map(widest, lost)))

    @cached_property
    def _unknown_name(self) -> str:
        held = {step for path, _ in _leaves(self._manifest) for step in path}
        marks = {path[-1] for path in self._after if path[0] == "metadata"}
        names = wording_of(self._program.text).used - _COMMON_NAMES - held - marks
        for root in self._old, self._new:
            names -= {name for node in root.walk() for name in node.properties} if names else set()
        return min(names, default="")


def edited(manifest: Json, changes: Mapping[ObjectPath, Any]) -> Json:
    """A copy with these values set, or removed where they are ABSENT."""
    draft = Draft(manifest)
    for path, value in changes.items():
        # A list keeps its length, so that the other paths stay true.
        is_item = isinstance(value_at(draft.value, path[:-1]), list)
        draft.set(path, None if value is ABSENT and is_item else value)
    return draft.value


def overlaps(one: ObjectPath | SchemaPath, other: ObjectPath | SchemaPath) -> bool:
    return one[: len(other)] == other[: len(one)]


def _is_one_for_one(altered: Sequence[ObjectPath], changed: Sequence[ObjectPath]) -> bool:
    """Whether as many values of the result changed as were altered, and in a map, under the same keys."""
    if not len(changed) == len(altered) > FEW:
        return False
    keys = {step for path in altered for step in path if isinstance(step, str)}
    return keys - set(altered[0]).intersection(*altered) <= {step for path in changed for step in path}


def _content(manifest: Json) -> dict[ObjectPath, Any]:
    """The values that a program may change."""
    body = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind", "status")}
    marks = {key: found for key in MARKS if (found := value_at(manifest, ("metadata", key), None))}
    return {path: value for path, value in _leaves(body | {"metadata": marks}) if path != ("metadata",)}


def _leaves(value: Any, path: ObjectPath = ()) -> Iterator[tuple[ObjectPath, Any]]:
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, (*path, key))
    else:
        yield path, value


def _differing(one: Mapping[ObjectPath, Any], other: Mapping[ObjectPath, Any]) -> dict[ObjectPath, Any]:
    return {at: value for at, value in one.items() if identity(other.get(at, ABSENT)) != identity(value)}


def _by_shape(leaves: Mapping[ObjectPath, Any]) -> Counter[tuple[SchemaPath, Any]]:
    return Counter((place_of(path), identity(value)) for path, value in leaves.items())


def _mark(path: ObjectPath, value: Any) -> object:
    """What a moved value is known by. `true` or 1 may turn up by chance, so those need the same name too."""
    is_telling = isinstance(value, str | int | float) and not isinstance(value, bool) and len(str(value)) > 3
    return value if is_telling else (field_name(path), identity(value))


def _other_values(value: Any, node: Node) -> list[Any]:
    """Not "" or 0, since a test for those is one for presence, and carries nothing."""
    choices = node.schema.get("enum") or ()
    if choices == [value]:
        others: list[Any] = []
    elif isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int | float):
        others = [value + 1, value // 2]
    elif isinstance(value, str):
        others = [value.translate(SHIFTED), f"{value}1", _OPPOSITES.get(value, value)]
    else:
        others = []
    return [other for other in (*choices, *others) if other != value]
