"""Who has set which value of a live object, as its `managedFields` say.

A default is nobody's, and what admission made of a manager's value is still that manager's.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from kubectl_crdsafe.kube.objects import Json, dig
from kubectl_crdsafe.kube.paths import ObjectPath
from kubectl_crdsafe.kube.values import ABSENT, contains, same_json, value_at, values_of

HELM_MANAGERS = ("helm",)


@dataclass(frozen=True)
class Owners:
    """The field sets at one place of an object: those that an applier has applied, and everybody else's."""

    applied: Sequence[Json]
    others: Sequence[Json]

    @classmethod
    def of(cls, live: Json, managers: tuple[str, ...] = HELM_MANAGERS) -> "Owners":
        """`managers` begin the names of the field managers that the applier goes by."""
        own = (entry for entry in _entries(live) if entry["manager"].startswith(managers))
        return cls(
            [entry["fieldsV1"] for entry in own if entry.get("operation") == "Apply"],
            [entry["fieldsV1"] for entry in _entries(live) if not entry["manager"].startswith(managers)],
        )

    def below(self, *names: str) -> "Owners":
        def step(field_sets: Sequence[Json]) -> list[Json]:
            return [found for fields in field_sets if (found := dig(fields, *names)) is not None]

        return Owners(step(self.applied), step(self.others))

    @property
    def is_whole(self) -> bool:
        """Whether the value here is owned in one piece, as an atomic map is."""
        every = (*self.applied, *self.others)
        return bool(every) and not any(every)


@dataclass(frozen=True)
class OthersValue:
    manager: str
    path: ObjectPath
    value: Any
    # What each of the given manifests has in that place, or ABSENT.
    stated: tuple[Any, ...]


def others_values(live: Json, *manifests: Json) -> Iterator[OthersValue]:
    """The values, labels and annotations that someone other than Helm has set. Status is left out."""
    values = {key: value for key, value in values_of(live).items() if key != "status"}
    everyones = Owners([], [entry["fieldsV1"] for entry in _entries(live)])
    for entry in _entries(live):
        if not entry["manager"].startswith(HELM_MANAGERS):
            for path, value, stated in _owned(entry["fieldsV1"], everyones, (), values, manifests):
                yield OthersValue(entry["manager"], path, value, stated)


def _owned(
    fields: Json, everyones: Owners, path: ObjectPath, live: Any, stated: tuple[Any, ...]
) -> Iterator[tuple[ObjectPath, Any, tuple[Any, ...]]]:
    if everyones.is_whole:
        yield path, live, stated
    for name, below in fields.items():
        if name.startswith("f:"):
            place: str | int | None = name[2:]
            there = tuple(value_at(each, (name[2:],)) for each in stated)
        elif (key := item_key(name)) is not ABSENT:
            place = next(
                (at for at, item in enumerate(listed(live)) if same_json(key_like(key, item), key)), None
            )
            there = tuple(
                next((item for item in listed(each) if has_key(item, key)), ABSENT) for each in stated
            )
        else:
            continue
        if place is not None and (value := value_at(live, (place,))) is not ABSENT:
            yield from _owned(below, everyones.below(name), (*path, place), value, there)


def is_set_by_others(live: Json, path: ObjectPath) -> bool:
    """Whether they have a part in that value, or in the list or atomic map that it is in."""
    owners = Owners.of(live)
    for key in takewhile(lambda key: isinstance(key, str), path):
        owners = owners if owners.is_whole else owners.below(f"f:{key}")
    return bool(owners.others)


def item_key(name: str) -> Any:
    """Only in a keyed list or a set do managers own single items. Any other name gives ABSENT."""
    return json.loads(name[2:]) if name.startswith(("k:", "v:")) else ABSENT


def key_like(key: Any, item: Any) -> Any:
    return {name: dig(item, name) for name in key} if isinstance(key, dict) else item


def has_key(stated: Any, key: Any) -> bool:
    """A manifest may leave part of a key to its default, as with a port's protocol."""
    return contains(key | stated if isinstance(key, dict) and isinstance(stated, dict) else stated, key)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _entries(live: Json) -> list[Json]:
    entries = live["metadata"].get("managedFields") or ()
    return [entry for entry in entries if "manager" in entry and entry.get("fieldsV1")]
