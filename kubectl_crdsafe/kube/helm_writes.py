"""What Helm, or a deployer, makes of a live custom resource when it goes from one manifest to the next."""

from collections.abc import Iterable
from typing import Any

from kubectl_crdsafe.kube.field_owners import HELM_MANAGERS, Owners, has_key, item_key, key_like, listed
from kubectl_crdsafe.kube.markers import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.values import ABSENT, same_json, values_of, with_values

_HELMS_MARKS = (MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE)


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
        return _present(
            (key, _applied(*_each(key, live, was, stated), owners.below(f"f:{key}")))
            for key in {**live, **stated}
        )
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
        key = key_like(keys[0][0], item)
        owners = next((each for theirs, each in keys if same_json(theirs, key)), Owners([], []))
        was = next((each for each in before if has_key(each, key)), ABSENT)
        at = next((at for at, each in enumerate(after) if has_key(each, key)), None)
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
