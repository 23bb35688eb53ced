"""Explains each saved value that an object no longer has, or else calls it lost.

A value is explained if a finding that was shown names it, or if a step promised to drop it and what the step
promised in its place is there. It is someone else's edit if the CRD has had a place for it all along and the
object has been written since. Anything else is a loss.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity, rule
from kubectl_crdsafe.kube.backup import ObjectChange, Why, last_seen, standing_promises
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.kube.objects import (
    Json,
    ObjectName,
    ObjectPath,
    Resource,
    SchemaPath,
    format_path,
    place_of,
)
from kubectl_crdsafe.kube.values import (
    ABSENT,
    contains,
    content,
    is_blank,
    missing_values,
    same_json,
    value_at,
    values_of,
)
from kubectl_crdsafe.schema.defaulting import differences, is_default, node_at
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import Pruner
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted


@dataclass
class Losers:
    count: int = 0
    objects: list[AffectedObject] = field(default_factory=list)


@dataclass
class CountSheet:
    """The count so far. It holds names and numbers, never objects."""

    objects: int = 0
    changed_by_others: int = 0
    # By kind and path. The path of a whole object is empty.
    losses: defaultdict[tuple[str, str], Losers] = field(default_factory=lambda: defaultdict(Losers))
    hurt: set[int] = field(default_factory=set)
    # The kinds whose values were compared at a version before that stopped being served.
    compared: set[Resource] = field(default_factory=set)

    def note_loss(self, kind: str, name: ObjectName, paths: list[ObjectPath]) -> None:
        """The empty path stands for the whole object."""
        self.hurt.add(hash((kind, name)))
        firsts = {_spelled(place_of(p)): p for p in paths[::-1]}
        for place, path in firsts.items():
            losers = self.losses[kind, place]
            loser = AffectedObject(name, _spelled(path), Effect.LOSES_DATA)
            if loser not in losers.objects:
                losers.count += 1
                if len(losers.objects) < MAX_LISTED_OBJECTS:
                    losers.objects.append(loser)


def _spelled(path: SchemaPath | ObjectPath) -> str:
    return format_path(path) if path else ""


VALUE_LOST = rule(
    "value-lost",
    Severity.BLOCK,
    "A saved object or value is gone, and nothing explains it",
    """Every command that writes compares the cluster with its backup afterwards, also when it has failed. No
    finding that was shown names this loss, no manifest asks for it, and it is nobody's edit. The command
    exits 1, and its undo brings the values back. `backup --compare` names edits too.""",
    waivable=False,
)


def loss_findings(sheet: CountSheet, undo: str) -> Iterator[Finding]:
    for (kind, path), losers in sheet.losses.items():
        objects = counted(losers.count, "object")
        verb = "is" if losers.count == 1 else "are"
        message = f"{path} is gone from {objects}" if path else f"{objects} {verb} gone"
        finding = Finding(VALUE_LOST, Severity.BLOCK, kind, message, f"To bring it back: {undo}\n", path=path)
        yield replace(finding, object_count=losers.count, objects=tuple(losers.objects))


class Announcements:
    """The losses of one kind that the user was told of."""

    def __init__(self, findings: Iterable[Finding], kind: str) -> None:
        self._findings = [_Announcement(finding) for finding in findings if finding.crd == kind]

    def name_object(self, name: ObjectName) -> bool:
        return any(each.is_whole and each.names(name) for each in self._findings)

    def name_value(self, name: ObjectName, path: ObjectPath) -> bool:
        spelled = format_path(path)
        return any(each.place.match(spelled) and each.names(name) for each in self._findings if each.place)

    def name_place(self, path: ObjectPath) -> bool:
        return any(each.place.match(format_path(path)) for each in self._findings if each.place)


class _Announcement:
    def __init__(self, finding: Finding) -> None:
        self._names = {found.name for found in finding.objects if found.effect is Effect.LOSES_DATA}
        # A list that was cut short stands for the objects that it leaves out too.
        self._of_all = finding.loses_all or bool(self._names and finding.count_beyond(finding.objects) > 0)
        self.is_whole = not finding.path
        pattern = re.escape("" if finding.path == "." else finding.path)
        pattern = pattern.replace(r"\[\*\]", r"\[\d+\]").replace(r"\.\*", r'(\.[\w$-]+|\[".*?"\])')
        self.place = re.compile(pattern + r"(?=[.\[]|$)") if finding.path else None

    def names(self, name: ObjectName) -> bool:
        return self._of_all or name in self._names


@dataclass
class Comparison:
    lost: list[ObjectPath] = field(default_factory=list)
    # Those that went as a finding said, where only the journal can tell the undo so.
    accepted: list[ObjectPath] = field(default_factory=list)
    # Whether someone else has changed the object.
    edited: bool = False


class ValueCount:
    def __init__(
        self,
        version: str,
        saved: Crd | None,
        since: Sequence[Crd],
        announced: Announcements,
        erased_by_writes: Announcements,
        *,
        converts: bool,
    ) -> None:
        """`since` are the other states that the CRD has had during the run, up to the present one."""
        self._announced, self._erased_by_writes = announced, erased_by_writes
        self._root = Node(saved.schema(version)) if saved and version in saved.versions else None
        self._trip = RoundTrip(saved, version) if saved and self._root and converts else None
        self._before = Pruner(saved, version) if saved else None
        self._since = [Pruner(crd, version) for crd in since]
        self._later_roots = [Node(crd.schema(version)) for crd in since if version in crd.versions]

    def compare(self, saved: Json, live: Json, changes: Sequence[ObjectChange]) -> Comparison:
        """`changes` are the journal's lines on that object."""
        promises, late = standing_promises(changes), last_seen(changes)
        now, name, missing = values_of(live), ObjectName.of(saved), self._missing(saved, live)
        last = late or saved
        differing = [path for path, _, _ in missing_values(values_of(last), now)] if late else missing
        pruned = self._pruned(last, now, differing)
        pruned |= set(self._taken_back(late, changes) if late else ())
        pruned |= {path for path in differing if self._is_erased_by_writes(last, now, path)}
        missing |= {path: value_at(last, path) for path in pruned}
        dropped = PathSet(path for promise in promises for path in _dropped(promise))
        broken = PathSet(p for each in promises if self._is_broken(each, live, last) for p in _dropped(each))
        pruned_tops = PathSet(pruned)
        without_place = cache(lambda: self._since[-1].paths(saved) if self._since else set())
        found = Comparison()
        for path, value in missing.items():
            if value is None:
                continue
            if dropped.touches(path):
                there = value_at(now, path)
                is_gone = there is ABSENT or self._is_default(path, there)
                if is_gone and not is_blank(value) and broken.touches(path):
                    found.lost.append(path)
            elif path in pruned or (_is_unwritten(saved, live, path) and self._is_stated(saved, path)):
                if not self._announced.name_value(name, path):
                    found.lost.append(path)
                elif late or path not in without_place():
                    found.accepted.append(path)
            elif not pruned_tops.has_above(path):
                found.edited |= not _is_unwritten(saved, live, path)
        found.edited |= _has_gained(saved, live, promises)
        return found

    def _missing(self, saved: Json, live: Json) -> dict[ObjectPath, Any]:
        """A value that is only spelled anew is there, and so is a list that a converter has reordered."""
        was, now = values_of(saved), values_of(live)
        paths = [] if was == now else [path for path, _, _ in differences(self._root, was, now)]
        if paths and self._trip and _is_unwritten(saved, live, ("spec",)):
            converted = (hit.path for hit in self._trip.losses(content(was), now))
            # Converters keep notes of their own among the annotations.
            marks = (p for p in paths if p[0] == "metadata" and not _is_unwritten(saved, live, p))
            paths = [*marks, *converted]
        return {path: value_at(was, path) for path in paths}

    def _is_broken(self, promise: ObjectChange, live: Json, last: Json) -> bool:
        """What was kept until the CRD had changed is open to edits, unless that CRD has no place for it."""
        if not (promise.after and is_unkept(promise, live)):
            return False
        had_only_the_new = any(value_at(last, path) is ABSENT for path in _dropped(promise))
        is_taken_back = had_only_the_new and any(present.paths(promise.after) for present in self._since[-1:])
        return is_taken_back or is_unkept(promise, last)

    def _pruned(self, saved: Json, now: Json, differing: Collection[ObjectPath]) -> set[ObjectPath]:
        """What the present CRD prunes may still show at this version, but only until the next write."""
        if not self._since:
            return set()
        *passed, present = (pruner.paths(saved) for pruner in self._since)
        earlier = {path for paths in passed for path in paths}
        if (present or earlier) and self._before:
            present, earlier = (paths - self._before.paths(saved) for paths in (present, earlier))
        # Where the field is back, someone may have set it anew, or part of it.
        gone = [path for path in differing if earlier and self._is_unset(now, path)]
        tops = ((path[:end], path) for path in gone for end in range(len(path) + 1) if path[:end] in earlier)
        is_unset = cache(lambda top: self._is_unset(now, top))
        return present | {top if is_unset(top) else path for top, path in tops}

    def _is_erased_by_writes(self, saved: Json, now: Json, path: ObjectPath) -> bool:
        is_named = self._erased_by_writes.name_place(path)
        return is_named and self._is_unset(now, path) and self._is_stated(saved, path)

    def _is_unset(self, now: Json, path: ObjectPath) -> bool:
        """Pruning empties a value whose type has changed, and a read fills a default in."""
        there = value_at(now, path)
        parts = there if isinstance(there, list) else [there]
        return there is ABSENT or all(part == {} for part in parts) or self._is_default(path, there)

    def _is_default(self, path: ObjectPath, value: Any) -> bool:
        return is_default(node_at(self._root, path), value)

    def _taken_back(self, late: Json, changes: Sequence[ObjectChange]) -> Iterator[ObjectPath]:
        """What others put into a field that came and went during the run, as under `--atomic`."""
        each = [pruner.paths(late) for pruner in self._since]
        for path in each[-1] - set.intersection(*each) if each else ():
            value = value_at(late, path)
            is_ours = any(contains(value, value_at(c.after, path)) for c in changes if c.why is Why.PROMISED)
            is_filled_in = any(is_default(node_at(root, path), value) for root in self._later_roots)
            if not (is_ours or is_filled_in or is_blank(value) or path[0] == "status"):
                yield path

    def _is_stated(self, saved: Json, path: ObjectPath) -> bool:
        """Unlike part of a default, which reads fill in, and a blank value, which a converter leaves out."""
        tops = (path[:length] for length in range(1, len(path) + 1))
        is_filled_in = any(self._is_default(top, value_at(saved, top)) for top in tops)
        return not (is_filled_in or is_blank(value_at(saved, path)))


def is_unkept(promise: ObjectChange, live: Json) -> bool:
    """Whether a value that was promised is absent, or still as it was. Any other is an edit."""
    if promise.after is None:
        return False
    before, after, now = values_of(promise.before), values_of(promise.after), values_of(live)
    return any(
        (there is ABSENT or same_json(there, value_at(before, path)))
        and not is_blank(value)
        and path[0] not in ("metadata", "status")
        for top, new, _ in missing_values(after, before)
        for path, value, there in missing_values(new, value_at(now, top), top)
    )


def _dropped(promise: ObjectChange) -> list[ObjectPath]:
    if promise.after is None:
        return [()]
    return [path for path, _, _ in missing_values(values_of(promise.before), values_of(promise.after))]


def _is_unwritten(saved: Json, live: Json, path: ObjectPath) -> bool:
    """Whether nobody can have edited that part. The generation leaves out metadata, and often status."""
    mark = "resourceVersion" if path[0] in ("metadata", "status") else "generation"
    return mark in saved["metadata"] and saved["metadata"][mark] == live["metadata"].get(mark)


def _has_gained(saved: Json, live: Json, promises: Sequence[ObjectChange]) -> bool:
    if saved["metadata"].get("resourceVersion") == live["metadata"].get("resourceVersion"):
        return False
    if promises:
        # The step has moved the generation itself, so a new default cannot be told from an edit.
        expected = promises[-1].after or live
        return any(there is not ABSENT for *_, there in missing_values(values_of(expected), values_of(live)))
    gained = missing_values(values_of(live), values_of(saved))
    return any(not _is_unwritten(saved, live, path) for path, _, _ in gained)


def lost_in_move(move: ObjectChange, twin: Json) -> list[ObjectPath]:
    """`move.before` is the original as the program left it, and so has all that the twin should."""
    was, given, now = values_of(move.before), values_of(move.after or twin), values_of(twin)
    return [
        path
        for path, value, there in missing_values(was, now)
        # A value that the twin had when the original went, and has otherwise now, was edited there.
        if not is_blank(value) and (there is ABSENT or not same_json(value, value_at(given, path)))
    ]
