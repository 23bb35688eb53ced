"""Takes back what a command and its schemas did to a live object, and leaves every other difference alone.

The journal says what the command did. A value counts as pruned if a schema that the CRD has had since the
backup has no place for it. Where the CRD was rolled back by other means, the sign is a field that is gone but
still has an owner in `managedFields`: an edit takes the ownership away with the value, and pruning does not.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kubectl_crdsafe.features.restore.saved import Check, SavedKind
from kubectl_crdsafe.kube.added_values import unmarked, without_additions
from kubectl_crdsafe.kube.backup import ObjectChange, Why, last_seen, standing_promises
from kubectl_crdsafe.kube.lookup import Catalog
from kubectl_crdsafe.kube.objects import Json, ObjectPath, dig
from kubectl_crdsafe.kube.values import (
    ABSENT,
    Draft,
    content,
    is_blank,
    lists_still_short,
    missing_values,
    overlaid,
    places_in,
    reverted,
    same_json,
    traits_of,
    value_at,
    values_of,
    with_values,
    without,
)
from kubectl_crdsafe.schema.cel.rewrite import tokenize
from kubectl_crdsafe.schema.cel.rules import KEYWORD, is_transition
from kubectl_crdsafe.schema.cel.values import spellings
from kubectl_crdsafe.schema.defaulting import apply_defaults, is_default, node_at
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import Pruner

# `oldSelf` as a whole, and not just one of its fields.
_WHOLE = re.compile(r"\b(self|oldSelf)\b(?!\s*\.\??\w+\b(?!\s*\())")


@dataclass
class Recovered:
    manifest: Json
    paths: list[ObjectPath] = field(default_factory=list)
    # Pruned values whose list item was removed, or edited past recognition. Position alone is no evidence.
    unplaced: list[ObjectPath] = field(default_factory=list)


class Recovery:
    def __init__(self, kind: SavedKind) -> None:
        version = self._version = kind.resource.version
        self._root = Node(kind.crd.schema(version)) if kind.crd and version in kind.crd.versions else None
        self._pruners = [Pruner(crd, version) for crd in kind.since]
        self._kind = kind
        self._unfit = Pruner(kind.crd, version, alone=True) if kind.crd and kind.has_saved_crd else None

    def wanted(self, saved: Json) -> Json:
        """The object to go back to. One that was saved in mid-command may hold that command's work."""
        saved = self._as_last_written(saved)
        if self._unfit and self._unfit.paths(saved):
            saved = self.fitted(self._undone(saved, without_additions(saved)).manifest)
        return saved

    def left_out(self, saved: Json) -> list[ObjectPath]:
        """What someone put into a field that only a later CRD has. A default is nobody's."""
        last = self._as_last_written(saved)
        if not (self._unfit and self._unfit.paths(last)):
            return []
        theirs = self._undone(last, without_additions(last)).manifest
        roots = [Node(crd.schema(self._version)) for crd in self._kind.since if self._version in crd.versions]
        return [
            path
            for path in sorted(self._unfit.paths(theirs), key=str)
            if path[0] != "status" and not is_blank(value := value_at(theirs, path))
            if not any(is_default(node_at(root, path), value) for root in roots)
        ]

    def _as_last_written(self, saved: Json) -> Json:
        lines = () if self._kind.as_found else self._kind.changes(saved["metadata"]["uid"])
        if late := last_seen([line for line in lines if line.before["apiVersion"] == saved["apiVersion"]]):
            saved = self._undone(saved, late).manifest
        if (last := last_seen(lines)) and last is not late and not self._kind.is_converted:
            # Read at a version that came later, which hides what it has no place for.
            newer = values_of(self._undone(last, last).manifest)
            saved = with_values(saved, overlaid(values_of(saved), newer))
        return saved | {"apiVersion": self._kind.resource.api_version}

    def fitted(self, manifest: Json, but: Json | None = None) -> Json:
        """Without what only a later CRD had a place for, unless `but` has that too."""
        paths = self._unfit.paths(manifest) if self._unfit else ()
        unfit = [p for p in paths if value_at(manifest, p) is not None and value_at(but, p) is ABSENT]
        return without(manifest, unfit)

    def changes(self, saved: Json) -> list[ObjectChange]:
        """What the command did to it, at the version that it was saved at."""
        lines = self._kind.changes(saved["metadata"]["uid"])
        due = (*standing_promises(lines), *(change for change in lines if change.why is Why.LOST))
        return [
            change for change in lines if change in due and change.before["apiVersion"] == saved["apiVersion"]
        ]

    def is_replaced(self, saved: Json) -> bool:
        """Whether the command was to replace it, and was killed before it could note with what."""
        return any(change.after is None for change in self.changes(saved)[-1:])

    def _undone(self, saved: Json, live: Json) -> Recovered:
        changes, rolled_back = self.changes(saved), self._kind.rollbacks.rolled_back(saved)
        if not same_json(values_of(saved), values_of(rolled_back)):
            # Helm goes back to the old manifest, from which the object had departed.
            changes.append(ObjectChange(Why.PROMISED, saved, rolled_back))
        if not changes:
            return Recovered(live)
        now, values = values_of(live), values_of(unmarked(live))
        for change in reversed(changes):
            before, after = values_of(change.before), values_of(change.after or change.before)
            bare = Draft(values)
            for path, _, there in missing_values(before, after):
                if there is ABSENT and is_default(
                    node_at(self._root, path), value_at(bare.value, path, None)
                ):
                    bare.set(path, ABSENT)
            values = reverted(bare.value, before, after)
        first, afters = values_of(changes[0].before), (values_of(c.after or c.before) for c in changes)
        if short := [path for after in afters for path in lists_still_short(values, first, after)]:
            # What the command added may be the only place left that has the item.
            values = overlaid(values_of(unmarked(live)), values)
        values = values_of(self.fitted(with_values(live, values), but=live))
        differences = (*missing_values(values, now), *missing_values(now, values))
        paths = list(dict.fromkeys(path for path, _, _ in differences))
        return Recovered(with_values(live, values), paths, list(dict.fromkeys(short)))

    def recover(self, saved: Json, live: Json) -> Recovered:
        lost = {path for pruner in self._pruners for path in pruner.paths(saved)}
        if self._kind.since:
            for entry in dig(live, "metadata", "managedFields") or []:
                lost.update(_still_owned(content(saved), live, entry.get("fieldsV1") or {}, ()))
        if saved["metadata"]["uid"] in self._kind.recreated:
            # Since the first pass, the newer controller may have erased what it does not know.
            for path, value, there in missing_values(content(saved), live):
                if there is ABSENT and not is_blank(value) and path[0] != "status":
                    lost.add(path)
        merge = _Merge(lost, self._undone(saved, live))
        if lost:
            merge.result.manifest = merge.value(saved, merge.result.manifest, (), self._root)
        return merge.result

    def refusing(self, live: Json, recovered: Recovered) -> frozenset[Check]:
        """The rules that could refuse the values that come back."""
        return frozenset(rules_in_the_way(self._version, self._root, live, recovered.manifest))


def _still_owned(saved: Json, live: Json, fields: Json, path: ObjectPath) -> Iterator[ObjectPath]:
    for key, value in saved.items():
        if (below := fields.get(f"f:{key}")) is None:
            continue
        if key not in live:
            yield (*path, key)
        elif isinstance(value, dict) and isinstance(live[key], dict):
            yield from _still_owned(value, live[key], below, (*path, key))


class _Merge:
    """Paths here are those of the saved object."""

    def __init__(self, lost: set[ObjectPath], result: Recovered) -> None:
        self.result = result
        self._lost = lost
        self._lost_below = defaultdict[ObjectPath, list[ObjectPath]](list)
        for path in lost:
            for length in range(len(path) + 1):
                self._lost_below[path[:length]].append(path)

    def value(self, saved: Any, live: Any, path: ObjectPath, node: Node | None) -> Any:
        if path not in self._lost_below or same_json(saved, live):
            return live
        if path in self._lost and _is_left_by_pruning(live, node):
            self.result.paths.append(path)
            return saved
        if isinstance(saved, dict) and isinstance(live, dict):
            members = {
                key: self.value(value, live.get(key, ABSENT), (*path, key), node and node.child(key))
                for key, value in saved.items()
            }
            return live | {key: value for key, value in members.items() if value is not ABSENT}
        if isinstance(saved, list) and isinstance(live, list):
            return self._items(saved, live, path, node)
        return live

    def _items(self, saved: list[Any], live: list[Any], path: ObjectPath, node: Node | None) -> list[Any]:
        remains = [self._remains(item, (*path, index)) for index, item in enumerate(saved)]
        keys = node.schema.get("x-kubernetes-list-map-keys") if node else None
        places, merged = places_in(remains, live, keys or ["name"]), list(live)
        catalog = Catalog(map(traits_of, live) if len(places) < len(saved) else ())
        for index, item in enumerate(saved):
            here = (*path, index)
            if (place := places.get(index)) is not None:
                merged[place] = self.value(item, live[place], here, node and node.items)
            elif not catalog.having_all(traits_of(item)):
                self.result.unplaced += sorted(self._lost_below.get(here, ()), key=str)
        return merged

    def _remains(self, saved: Any, path: ObjectPath) -> Any:
        """What pruning left of a saved value."""
        if path not in self._lost_below:
            return saved
        if path in self._lost:
            return {}
        if isinstance(saved, list):
            return [self._remains(item, (*path, index)) for index, item in enumerate(saved)]
        return {k: self._remains(v, (*path, k)) for k, v in saved.items() if (*path, k) not in self._lost}


def _is_left_by_pruning(live: Any, node: Node | None) -> bool:
    """A pruned value is absent, or emptied where its type changed. The restored schema then defaults it."""
    if live is ABSENT or _is_hollow(live):
        return True
    if node is None:
        return False
    unset = node.default if node.default is not None else {}
    return same_json(live, apply_defaults(node, unset)[0])


def _is_hollow(value: Any) -> bool:
    return value == {} or (isinstance(value, list) and bool(value) and all(item == {} for item in value))


def rules_in_the_way(version: str, node: Node | None, old: Any, new: Any) -> Iterator[Check]:
    """The rules on `oldSelf` that could refuse `new`, which is `old` with values put back in place."""
    if node is None or new is None or same_json(old, new):
        return
    # Nothing has moved, so list items pair up by position.
    before, after = _members(old), _members(new)
    changed = [key for key in after if not same_json(before.get(key), after[key])]
    for declared in node.schema.get(KEYWORD) or ():
        text = declared.get("rule") or ""
        runs = old is not None or declared.get("optionalOldSelf")
        if runs and is_transition(text) and _reads(text, node, changed):
            yield Check(version, node.path, text)
    for key in changed:
        yield from rules_in_the_way(version, node.child(key), before.get(key), after[key])


def _members(value: Any) -> dict[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}


def _reads(text: str, node: Node, fields: list[Any]) -> bool:
    if not node.properties or _WHOLE.search(text):
        return True
    return not set(tokenize(text)).isdisjoint(word for field in fields for word in spellings(field))


def overwritten(saved: Json, live: Json) -> Json:
    """The live object with the saved content, labels and annotations."""
    marks = ("labels", "annotations")
    metadata = {key: value for key, value in live["metadata"].items() if key not in marks}
    metadata |= {key: saved["metadata"][key] for key in marks if key in saved["metadata"]}
    return {**saved, "metadata": metadata}
