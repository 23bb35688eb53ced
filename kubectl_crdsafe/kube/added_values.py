"""An object that has the new shape of a rewrite beside the old one, and that says which is which.

The annotation lets a later run, on any machine, take the additions off and run the program afresh. It goes
by field and digest, since list items shift. It holds no value, since controllers copy annotations.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import orjson

from kubectl_crdsafe.kube.markers import ADDED
from kubectl_crdsafe.kube.objects import Json, ObjectPath, annotations_of
from kubectl_crdsafe.kube.values import (
    ABSENT,
    Draft,
    content,
    missing_values,
    reverted,
    value_at,
    values_of,
    with_value,
    with_values,
    without,
)

# A path with None for each item of a list.
Field = tuple[str | None, ...]


def with_both(old: Json, new: Json, live: Json, onto: Json | None = None) -> Json:
    """`old` with the content that only `new` has, and with what `live` must keep.

    `onto` has lost the old shape already, and so gets the whole change.
    """
    added, marks = Draft(old), defaultdict[Field, set[str]](set)
    for path, value, there in missing_values(content(new), content(old)):
        if there is ABSENT:
            added.set(path, value)
            marks[_field(path)].add(_digest(value))
    both = added.value
    if onto:
        both = with_values(onto, reverted(values_of(onto), values_of(new), values_of(old)))
    return with_kept_additions(_marked(both, marks), live)


def as_additions(live: Json, paths: Iterable[ObjectPath], carried: Iterable[Json]) -> Json:
    """For values in the new shape that have no mark. One that is in none of `carried` counts as edited."""
    marks = {_field(path): set[str]() for path in paths}
    for result, field in product(carried, marks):
        marks[field] |= {_digest(value_at(result, path)) for path in _places(result, field)}
    return _marked(live, marks | _marks(live))


def without_additions(live: Json) -> Json:
    return without(unmarked(live), (path for path, _ in _additions(live)))


def with_kept_additions(manifest: Json, live: Json) -> Json:
    """Someone who writes the new shape has the last word. So has a value whose old shape has gone."""
    kept = Draft(manifest)
    for path, is_edited in _additions(live):
        if is_edited or value_at(kept.value, path, None) is None:
            kept.set(path, value_at(live, path))
    return kept.value


def has_edited_additions(live: Json) -> bool:
    return any(is_edited for _, is_edited in _additions(live))


def has_erased_additions(live: Json) -> bool:
    return any(not any(_places(content(live), field)) for field in _marks(live))


def unmarked(live: Json) -> Json:
    return _annotated(live, None)


def _additions(live: Json) -> Iterator[tuple[ObjectPath, bool]]:
    """Each value in an added field, and whether it is another than was added."""
    for field, digests in _marks(live).items():
        for path in _places(content(live), field):
            yield path, _digest(value_at(live, path)) not in digests


def _marks(live: Json) -> dict[Field, set[str]]:
    # Anyone who may edit the object can put anything there.
    with suppress(ValueError, TypeError, LookupError):
        entries = orjson.loads(annotations_of(live).get(ADDED, "[]"))
        return {tuple(field): set(digests) for field, digests in entries if isinstance(field[-1], str)}
    return {}


def _marked(manifest: Json, marks: Mapping[Field, set[str]]) -> Json:
    noted = orjson.dumps([[field, sorted(marks[field])] for field in sorted(marks, key=str)])
    return _annotated(manifest, noted.decode()) if marks else manifest


def _field(path: ObjectPath) -> Field:
    return tuple(key if isinstance(key, str) else None for key in path)


def _places(value: Any, field: Field, path: ObjectPath = ()) -> Iterator[ObjectPath]:
    if not field:
        yield path
    elif field[0] is None and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _places(item, field[1:], (*path, index))
    elif isinstance(value, dict) and isinstance(key := field[0], str) and key in value:
        yield from _places(value[key], field[1:], (*path, key))


def _annotated(manifest: Json, marks: str | None) -> Json:
    values = values_of(manifest)
    return with_values(manifest, with_value(values, ("metadata", "annotations", ADDED), marks or ABSENT))


def _digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]
