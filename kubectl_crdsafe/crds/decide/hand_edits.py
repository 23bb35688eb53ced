"""The values that others have set in a chart's own custom resource, and that Helm takes away.

`before` and `after` are the object's manifests in the two revisions.
"""

from collections.abc import Iterator

from kubectl_crdsafe.kube.field_owners import is_set_by_others, others_values
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.paths import ObjectPath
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


def is_edited(live: Json, before: Json, path: ObjectPath) -> bool:
    value, stated = value_at(live, path), value_at(before, path)
    is_filler = stated is ABSENT and is_blank(value)
    # The journal's copies do not say who has set what.
    is_theirs = "managedFields" not in live["metadata"] or is_set_by_others(live, path)
    return is_theirs and not (is_filler or contains(value, stated))


def is_taken_up(value: object, before: Json, after: Json) -> bool:
    """Whether the chart now states that value itself, perhaps under another name."""
    return any(same_json(value, new) for _, new, _ in missing_values(content(after), content(before)))


def never_stated(live: Json, before: Json, left: Json) -> Iterator[ObjectPath]:
    """Those that are gone from `left`, whoever or whatever put them there."""
    for path, value, there in missing_values(values_of(live), values_of(left)):
        if (
            there is ABSENT
            and value_at(before, path) is ABSENT
            and not is_blank(value)
            and path[-1] != LAST_APPLIED
        ):
            yield path


def overwritten(live: Json, before: Json, after: Json, left: Json) -> Iterator[ObjectPath]:
    for path, value, there in missing_values(values_of(live), values_of(left)):
        is_kept = _is_within(value, there) or (there is ABSENT and is_taken_up(value, before, after))
        if is_edited(live, before, path) and not is_kept and path[-1] != LAST_APPLIED:
            yield path


def carried_in_vain(live: Json, before: Json, after: Json, rewritten: Json) -> Iterator[ObjectPath]:
    """Those that a rewrite moves, if the chart then states another value where it has put one."""
    new = missing_values(content(rewritten), content(live))
    if any(not same_json(value, value_at(after, path, value)) for path, value, _ in new):
        for theirs in others_values(live, rewritten):
            if not same_json(theirs.value, theirs.stated[0]) and is_edited(live, before, theirs.path):
                yield theirs.path


def _is_within(items: object, stated: object) -> bool:
    """Whether the chart has taken up all that someone added to a list."""
    if not (isinstance(items, list) and isinstance(stated, list)):
        return False
    return all(any(contains(item, other) for other in stated) for item in items)
