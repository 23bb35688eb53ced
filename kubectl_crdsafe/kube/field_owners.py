"""Who has set which value of a live object, and so what Helm or a deployer leaves of it in an upgrade.

`managedFields` tell. A default is nobody's, and what admission made of a value is still its manager's.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.markers import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.kube.objects import Json, ObjectPath, dig
from kubectl_crdsafe.kube.values import ABSENT, contains, same_json, value_at, values_of, with_values

HELM_MANAGERS = ("helm",)
_Side = tuple[Any, ObjectPath]
_HELMS_MARKS = (MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE)


@frozen
class Owners:
    """The field sets at one place of an object: those that an applier has applied, and everybody else's."""

    applied: Sequence[Json]
    others: Sequence[Json]

    @classmethod
    def of(cls, live: Json, managers: tuple[str, ...] = HELM_MANAGERS, *, updates: bool = False) -> "Owners":
        """`managers` begin the applier's names. With `updates`, what it wrote client-side counts too."""
        own = (entry for entry in _entries(live) if entry["manager"].startswith(managers))
        applied = [entry["fieldsV1"] for entry in own if updates or entry.get("operation") == "Apply"]
        others = [entry["fieldsV1"] for entry in _entries(live) if not entry["manager"].startswith(managers)]
        return cls(applied, others)

    def below(self, *names: str) -> "Owners":
        def step(field_sets: Sequence[Json]) -> list[Json]:
            return [found for fields in field_sets if (found := dig(fields, *names)) is not None]

        return Owners(step(self.applied), step(self.others))

    @property
    def items(self) -> list[str]:
        """The names of the items here that have an owner."""
        names = (name for fields in (*self.applied, *self.others) for name in fields)
        return [name for name in dict.fromkeys(names) if item_key(name) is not ABSENT]

    def names_of(self, items: list[Any]) -> list[str] | None:
        """For each item its name, which is empty if it has no owner. None if two have one key."""
        places = {name: place_in(items, item_key(name)) for name in self.items}
        names = [next((name for name in places if places[name] == at), "") for at in range(len(items))]
        keys = [item_key(name) for name in places]
        is_doubled = any(sum(same_json(_key_like(key, item), key) for item in items) > 1 for key in keys)
        return None if is_doubled else names

    @property
    def is_whole(self) -> bool:
        """Whether the value here is owned in one piece, as an atomic map is."""
        every = (*self.applied, *self.others)
        return bool(every) and not any(every)


@frozen
class OthersValue:
    manager: str
    # When that manager last wrote the object. It is empty if that was through a subresource.
    time: str
    path: ObjectPath
    value: Any
    # For each of the given manifests, what it has in that place or ABSENT, and as much of the way as it has.
    stated: tuple[Any, ...]
    places: tuple[ObjectPath, ...]


def others_values(live: Json, *manifests: Json) -> Iterator[OthersValue]:
    """The values, labels and annotations that someone other than Helm has set. Status is left out."""
    sides = [(values_of({"metadata": {}} | each) | {"status": ABSENT}, ()) for each in (live, *manifests)]
    everyones = Owners([], [entry["fieldsV1"] for entry in _entries(live)])
    for entry in _entries(live):
        if not entry["manager"].startswith(HELM_MANAGERS):
            for (value, path), *others in _owned(entry["fieldsV1"], everyones, sides):
                stated, places = tuple(side[0] for side in others), tuple(side[1] for side in others)
                yield OthersValue(entry["manager"], entry.get("time") or "", path, value, stated, places)


def _owned(fields: Json, everyones: Owners, sides: Sequence[_Side]) -> Iterator[Sequence[_Side]]:
    """The first side is the live object's."""
    if everyones.is_whole:
        yield sides
    for name, below in fields.items():
        further = [_member(*side, name) for side in sides]
        if further[0][0] is not ABSENT:
            yield from _owned(below, everyones.below(name), further)


def _member(holder: Any, path: ObjectPath, name: str) -> _Side:
    key, step = item_key(name), name.removeprefix("f:")
    at = None if key is ABSENT else place_in(listed(holder), key)
    place = step if at is None else at
    value = value_at(holder, (place,), None)
    return (ABSENT, path) if value is None or value is ABSENT else (value, (*path, place))


def is_set_by_others(live: Json, path: ObjectPath) -> bool:
    """Whether they have a part in that value, or in the list or atomic map that it is in."""
    owners = Owners.of(live)
    for key in takewhile(lambda key: isinstance(key, str), path):
        owners = owners if owners.is_whole else owners.below(f"f:{key}")
    return bool(owners.others)


def item_key(name: str) -> Any:
    """Only in a keyed list or a set do managers own single items. Any other name gives ABSENT."""
    return json.loads(name[2:]) if name.startswith(("k:", "v:")) else ABSENT


def place_in(items: list[Any], key: Any) -> int | None:
    """An item that states the whole key comes before one that leaves part of it to its default."""
    whole = (at for at, item in enumerate(items) if same_json(_key_like(key, item), key))
    return next(whole, next((at for at, item in enumerate(items) if _has_key(item, key)), None))


def _key_like(key: Any, item: Any) -> Any:
    return {name: dig(item, name) for name in key} if isinstance(key, dict) else item


def _has_key(stated: Any, key: Any) -> bool:
    """A manifest may leave part of a key to its default, as with a port's protocol."""
    return contains(key | stated if isinstance(key, dict) and isinstance(stated, dict) else stated, key)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _entries(live: Json) -> list[Json]:
    entries = live["metadata"].get("managedFields") or ()
    return [entry for entry in entries if "manager" in entry and entry.get("fieldsV1")]


def as_helm_leaves_it(live: Json, before: Json, after: Json, *, server_side: bool) -> Json:
    """`before` and `after` are its manifests in the two revisions. Any conflict counts as forced."""
    if server_side:
        return as_applied(live, before, after, HELM_MANAGERS)
    return with_values(live, _patched(values_of(live), _as_sent(before, live), _as_sent(after, live)))


def as_applied(live: Json, before: Json, after: Json, managers: tuple[str, ...]) -> Json:
    """`managers` begin the names of the field managers whose values the applier takes for its own."""
    sides = values_of(live), _as_sent(before, live), _as_sent(after, live)
    return with_values(live, _applied(*sides, Owners.of(live, managers)))


def as_replaced(live: Json, after: Json) -> Json:
    """Under `--force`."""
    return with_values(live, _as_sent(after, live) | {key: live[key] for key in ("status",) if key in live})


def _as_sent(manifest: Json, live: Json) -> Json:
    """Its values, with the marks that Helm adds to everything."""
    values, held = values_of({"metadata": {}} | manifest), values_of(live)["metadata"]
    marks = {
        part: stated | {key: held[part][key] for key in _HELMS_MARKS if key in held[part]}
        for part, stated in values["metadata"].items()
    }
    return values | {"metadata": marks}


def _patched(live: Any, before: Any, after: Any) -> Any:
    """Client-side, Helm sends only the difference between the manifests, whatever the object holds."""
    if same_json(before, after):
        return live
    if not isinstance(after, dict):
        return after
    now, was = _mapping(live), _mapping(before)
    return _present((key, _patched(*_each(key, now, was, after))) for key in {**now, **after})


def _applied(live: Any, before: Any, after: Any, owners: Owners) -> Any:
    """Server-side, every stated value is sent, and a dropped one stays where someone else has set it.

    What a failed revision applied is in neither manifest, and is dropped too.
    """
    if after is ABSENT and before is ABSENT and not owners.applied:
        return live
    if after is ABSENT and not owners.others:
        return ABSENT
    is_atomic = owners.is_whole and after != {}
    if isinstance(live, dict) and (after is ABSENT or isinstance(after, dict)) and not is_atomic:
        was, stated = _mapping(before), _mapping(after)
        sides = {key: _each(key, live, was, stated) for key in {**live, **stated}}
        return _present((key, _applied(*each, owners.below(f"f:{key}"))) for key, each in sides.items())
    if isinstance(live, list) and owners.others and owners.items:
        keys = [(item_key(name), owners.below(name)) for name in owners.items]
        return _merged_list(live, listed(before), listed(after), keys)
    return live if after is ABSENT else after


def _merged_list(
    live: list[Any], before: list[Any], after: list[Any], keys: list[tuple[Any, Owners]]
) -> list[Any]:
    """`keys` are those of the items that have owners."""
    merged, places = list(after), []
    for item in live:
        key = _key_like(keys[0][0], item)
        owners = next((each for theirs, each in keys if same_json(theirs, key)), Owners([], []))
        was = next((each for each in before if _has_key(each, key)), ABSENT)
        at = next((at for at, each in enumerate(after) if _has_key(each, key)), None)
        left = _applied(item, was, ABSENT if at is None else after[at], owners)
        if at is None and owners.applied and all(fields and "." not in fields for fields in owners.others):
            # Having edited an item does not make it theirs.
            left = ABSENT
        if at is not None:
            merged[at] = left
        elif isinstance(left, dict):
            left = left | key
        places.append((at, left))
    # The stated items keep their order, and any other stays behind those that it followed in that order.
    due, result, taken = sorted(at for at, _ in places if at is not None), [], 0
    for at, left in places:
        if at is None and left is not ABSENT:
            result.append(left)
        elif due and at == due[0]:
            result, taken = result + merged[taken : at + 1], due.pop(0) + 1
    return result + merged[taken:]


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _each(key: str, live: Json, before: Json, after: Json) -> tuple[Any, Any, Any]:
    return live.get(key, ABSENT), before.get(key, ABSENT), after.get(key, ABSENT)


def _present(members: Iterable[tuple[str, Any]]) -> Json:
    return {key: value for key, value in members if value is not ABSENT}
