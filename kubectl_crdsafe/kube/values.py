"""The values in an object, how two states of one object differ, and how to take a change back.

Null is a value, so `ABSENT` stands for none. List items can move between two states, and so are matched by
name or content. Nothing here edits its arguments.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Generic, TypeVar

from kubectl_crdsafe.kube.lookup import Catalog, Positions
from kubectl_crdsafe.kube.objects import Json, ObjectPath, dig

ABSENT: Any = object()
Holder = TypeVar("Holder")
_ENVELOPE = ("apiVersion", "kind", "metadata")


def content(manifest: Json) -> Json:
    return {key: value for key, value in manifest.items() if key not in _ENVELOPE}


def values_of(manifest: Json) -> Json:
    """What people and controllers put into an object: its content, labels and annotations."""
    marks = {key: manifest["metadata"].get(key) or {} for key in ("labels", "annotations")}
    return {**content(manifest), "metadata": marks}


def with_values(manifest: Json, values: Json) -> Json:
    """The same object, holding these values in place of its own."""
    metadata = manifest["metadata"] | values["metadata"]
    metadata = {key: value for key, value in metadata.items() if value or key not in values["metadata"]}
    return {key: manifest[key] for key in _ENVELOPE if key in manifest} | values | {"metadata": metadata}


def same_json(one: Any, other: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but is not true."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(isinstance(value, str) or same_json(value, other[key]) for key, value in one.items())
    if isinstance(one, list):
        return all(map(same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def contains(whole: Any, part: Any) -> bool:
    """Whether `whole` is `part`, or that with more fields, as defaults and added values make it."""
    return next(missing_values(part, whole), None) is None


def traits_of(value: Any, path: ObjectPath = ()) -> Iterator[Hashable]:
    """A value contains another exactly if it has all the other's traits."""
    if isinstance(value, dict | list):
        yield path, "map" if isinstance(value, dict) else len(value)
        for key, member in _members(value).items():
            yield from traits_of(member, (*path, key))
    else:
        yield path, isinstance(value, bool), value


def missing_values(before: Any, after: Any, path: ObjectPath = ()) -> Iterator[tuple[ObjectPath, Any, Any]]:
    """Each value of `before` that `after` lacks or has otherwise, with what is there now, or ABSENT."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from missing_values(value, after.get(key, ABSENT), (*path, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from missing_values(*pair, (*path, index))
    elif not same_json(before, after):
        yield path, before, after


def is_blank(value: Any) -> bool:
    """Go programs leave such values out when they write an object back."""
    return all(map(is_blank, value.values())) if isinstance(value, dict) else not value


def is_below(path: ObjectPath, top: ObjectPath) -> bool:
    return path[: len(top)] == top


def value_at(value: Any, path: ObjectPath, otherwise: Any = ABSENT) -> Any:
    for key in path:
        is_item = isinstance(value, list) and isinstance(key, int) and key < len(value)
        if not (is_item or (isinstance(value, dict) and key in value)):
            return otherwise
        value = value[key]
    return value


class Draft(Generic[Holder]):
    """A value that takes many edits, and copies each map or list on their way only once."""

    def __init__(self, value: Holder) -> None:
        self.value = value
        self._copies: dict[int, Any] = {}

    def set(self, path: ObjectPath, value: Any) -> None:
        """ABSENT removes it. Where its parent is missing, nothing changes."""
        if not path:
            self.value = value
            return
        is_new = value_at(self.value, path) is ABSENT
        if is_new and (value is ABSENT or not isinstance(value_at(self.value, path[:-1]), dict)):
            return
        holder = self.value = self._own(self.value)
        for key in path[:-1]:
            holder[key] = self._own(holder[key])
            holder = holder[key]
        if value is ABSENT:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value

    def _own(self, holder: Any) -> Any:
        if id(holder) not in self._copies:
            holder = copy(holder)
            self._copies[id(holder)] = holder
        return holder


def with_each(holder: Holder, edits: Iterable[tuple[ObjectPath, Any]]) -> Holder:
    """A copy with those values set in turn, as `Draft.set` does."""
    draft = Draft(holder)
    for path, value in edits:
        draft.set(path, value)
    return draft.value


def with_value(holder: Any, path: ObjectPath, value: Any) -> Any:
    return with_each(holder, [(path, value)])


def with_missing(holder: Holder, values: Iterable[tuple[ObjectPath, Any]]) -> Holder:
    """Sets only those that it lacks."""
    draft = Draft(holder)
    for path, value in values:
        if value_at(draft.value, path) is ABSENT:
            draft.set(path, value)
    return draft.value


def without(holder: Holder, paths: Iterable[ObjectPath]) -> Holder:
    return with_each(holder, ((path, ABSENT) for path in paths))


def overlaid(earlier: Any, later: Any) -> Any:
    """`later` with all that only `earlier` has. Where that cannot be told, as in lists, `earlier` stays."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        merged = {key: overlaid(earlier[key], now) if key in earlier else now for key, now in later.items()}
        return earlier | merged
    holds_objects = isinstance(earlier, list) and any(isinstance(item, dict | list) for item in earlier)
    return earlier if holds_objects or type(earlier) is not type(later) else later


def reverted(live: Any, before: Any, after: Any) -> Any:
    """`live` without the change from `before` to `after`. What has been edited since stays as it is.

    The change may never have happened, or have been taken back already.
    """
    if same_json(before, after) or same_json(live, before):
        return live
    if (live is ABSENT and after is ABSENT) or _is_emptied(live, before):
        return before
    if isinstance(live, dict) and isinstance(after, dict) and (before is ABSENT or isinstance(before, dict)):
        was = _members(before)
        each = {k: reverted(*(side.get(k, ABSENT) for side in (live, was, after))) for k in {**live, **was}}
        return _like(live, each) or (ABSENT if before is ABSENT else {})
    if all(isinstance(side, list) for side in (live, before, after)):
        return _reverted_list(live, before, after)
    return before if live is not ABSENT and contains(live, _as_stored(after, live)) else live


def _reverted_list(live: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    if len(before) == len(after) and not _has_moved_items(before, after):
        undone = {at: reverted(live[at], before[i], after[i]) for i, at in _item_places(live, before, after)}
        return list((_members(live) | undone).values())
    if not contains(live, _as_stored(after, live)):
        return live
    # Each item that was there before keeps what it has gained since.
    places = {i: at for at, i in places_in(after, before).items()} | places_in(before, after)
    return [
        reverted(live[places[i]], item, after[places[i]]) if i in places else item
        for i, item in enumerate(before)
    ]


def lists_still_short(undone: Any, before: Any, after: Any) -> Iterator[ObjectPath]:
    """The lists that the change took an item from, and that were edited too much for it to go back in."""
    for path, was, now in missing_values(before, after):
        left = value_at(undone, path)
        are_lists = all(isinstance(side, list) for side in (was, now, left))
        if are_lists and not all(_have_likes(was, [*now, *left])):
            yield path


def _is_like(was: Any, now: Any) -> bool:
    name = dig(was, "name")
    return (
        (name is not None and same_json(name, dig(now, "name"))) or contains(was, now) or contains(now, was)
    )


def _have_likes(items: Sequence[Any], others: Sequence[Any]) -> Iterator[bool]:
    """For each item, whether it `_is_like` any of the others."""
    our_traits, their_traits = ([list(traits_of(item)) for item in side] for side in (items, others))
    ours, theirs = Catalog(our_traits), Catalog(their_traits)
    names = {_key(other, ["name"]) for other in others} - {None}
    containing: Positions = 0
    for traits in their_traits:
        containing |= ours.having_all(traits)
    for at, (item, traits) in enumerate(zip(items, our_traits, strict=True)):
        yield _key(item, ["name"]) in names or bool(containing >> at & 1 or theirs.having_all(traits))


def _has_moved_items(before: list[Any], after: list[Any]) -> bool:
    changed = [at for at, was in enumerate(before) if not same_json(was, after[at])]
    olds, news = ([side[at] for at in changed] for side in (before, after))
    if not set(map(_whole, olds)).isdisjoint(map(_whole, news)):
        return True
    strangers = [now for was, now in zip(olds, news, strict=True) if not _is_like(was, now)]
    return bool(strangers) and any(_have_likes(strangers, olds))


def _as_stored(sent: Any, live: Any) -> Any:
    """The server drops the null fields that a schema does not allow, as jq makes them of missing ones."""
    if not isinstance(sent, dict | list):
        return sent
    kept, is_list = _members(live), isinstance(sent, list)
    due = ((k, value) for k, value in _members(sent).items() if is_list or value is not None or k in kept)
    return _like(sent, {key: _as_stored(value, kept.get(key)) for key, value in due})


def _is_emptied(live: Any, before: Any) -> bool:
    """A schema that wants another type empties a value."""
    is_hollow = live in ({}, [{}] * len(live)) if isinstance(live, dict | list) else False
    return is_hollow and before is not ABSENT and type(live) is not type(before)


def _item_places(live: list[Any], before: list[Any], after: list[Any]) -> Iterable[tuple[int, int]]:
    """An item is known by all that it had after the change, or else by what the change left alone."""
    remains = [
        {key: value for key, value in now.items() if same_json(value, dig(was, key))}
        if isinstance(now, dict)
        else now
        for was, now in zip(before, after, strict=True)
    ]
    places = places_in(after, live)
    by_remains, taken = places_in(remains, live) if len(places) < len(after) else {}, set(places.values())
    places |= {i: at for i, at in by_remains.items() if i not in places and at not in taken}
    unplaced = set(range(len(after))) - places.keys()
    if len(live) == len(after) and all(i == at for i, at in places.items()) and len(unplaced) == 1:
        # Nothing has moved, so this one was edited where it is.
        places |= {i: i for i in unplaced}
    return places.items()


def places_in(saved: list[Any], live: list[Any], keys: Sequence[str] = ("name",)) -> dict[int, int]:
    """Each saved item's position in the live list, where that is beyond doubt."""
    if contains(live, saved):
        return {index: index for index in range(len(saved))}
    places: dict[int, int] = {}
    free: Positions = (1 << len(live)) - 1
    tests: list[Callable[[Any], Iterable[Hashable]]] = [
        lambda item: [_key(item, keys)],
        lambda item: [_whole(item)],
        traits_of,
    ]
    for traits in tests:
        if not free or len(places) == len(saved):
            break
        catalog, only, wanted, contested = Catalog(map(traits, live)), {}, 0, 0
        # An item without a key matches none.
        open_to_all = free & ~catalog.having(None)
        for index, item in enumerate(saved):
            if index not in places and (found := catalog.having_all(traits(item), open_to_all)):
                contested |= wanted & found
                wanted |= found
                if found == 1 << (last := found.bit_length() - 1):
                    only[index] = last
        for index, place in only.items():
            if not contested & (bit := 1 << place):
                places[index] = place
                free ^= bit
    return places


def _key(item: Any, names: Sequence[str]) -> Hashable:
    key = [dig(item, name) for name in names]
    return None if None in key else _whole(key)


def _whole(value: Any) -> Hashable:
    """The same for two values exactly if they are the same JSON."""
    return frozenset(traits_of(value))


def _members(value: Any) -> dict[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}


def _like(holder: Any, members: dict[Any, Any]) -> Any:
    present = {key: value for key, value in members.items() if value is not ABSENT}
    return list(present.values()) if isinstance(holder, list) else present
