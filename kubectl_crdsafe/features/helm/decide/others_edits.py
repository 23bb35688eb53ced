"""What the rollback of an undo does to the values that others have set in one of the release's objects.

Helm writes every value that the old manifest states, and not just those that the command changed. Even for a
moment that can stop pods or give up a load balancer, so Helm gets a manifest that spares the rest.
"""

import base64
from collections.abc import Sequence
from typing import Any

from kubectl_crdsafe.core.decide.controllers import applies_manifests
from kubectl_crdsafe.kube.field_owners import OthersValue, Owners, item_key, listed, others_values, place_in
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, dig
from kubectl_crdsafe.kube.values import (
    ABSENT,
    missing_values,
    same_json,
    value_at,
    values_of,
    with_value,
    with_values,
)
from kubectl_crdsafe.schema.engine.node import Node
from kubectl_crdsafe.schema.spellings import means_the_same

_QUANTITY = Node({"x-kubernetes-int-or-string": True})


class OthersEdits:
    def __init__(
        self, live: Json, back: Json, starts: Sequence[Json], began: str, *, server_side: bool
    ) -> None:
        """`back` is its manifest in the revision to go back to, and `starts` those in the later ones.

        A revision that lacks the object has an empty one. `began` is when the command first ran Helm.
        """
        self._live, self._began, self._server_side = live, began, server_side
        self._back, *self._starts = map(_as_stored, (back, *starts))
        # The values that the rollback would overwrite although the command did not, and those that must go.
        self.kept: list[OthersValue] = []
        self.lost: list[OthersValue] = []
        for theirs in others_values(live, self._back, *self._starts):
            if (group := self._group_of(theirs)) is not None:
                group.append(theirs)

    def _group_of(self, theirs: OthersValue) -> list[OthersValue] | None:
        back, *since = theirs.stated
        if back is ABSENT:
            gone = theirs.path[len(theirs.places[0]) : len(theirs.places[-1])]
            # Server-side, a map stays for what others have in it, and an item of a list does not.
            goes = any(isinstance(step, int) or not self._server_side for step in gone) or not self._back
            return self.lost if goes and not same_json(theirs.value, since[-1]) else None
        if same_json(theirs.value, back):
            return None
        # A scale has no time, and always stays. Helm's `stringData` leaves a value with its earlier owner.
        is_helms = self._live["kind"] == "Secret" and same_json(theirs.value, since[-1])
        is_earlier = theirs.time < self._began and not is_helms
        return self.kept if is_earlier or all(same_json(back, each) for each in since) else self.lost

    @property
    def loses_persons_edit(self) -> bool:
        """A controller sets its values again."""
        return any(map(_is_persons_edit, self.lost))

    @property
    def has_company(self) -> bool:
        return any(theirs.path[0] != "metadata" for theirs in others_values(self._live)) or bool(self.lost)

    def stand_in(self) -> Json | None:
        """The manifest for Helm to apply, if that is not the old one."""
        if not self._back:
            return None
        live, back, *since = (
            values_of({"metadata": {}} | m) for m in (self._live, self._back, *self._starts)
        )
        marks = {part: _only(live["metadata"][part], keys) for part, keys in back["metadata"].items()}
        live = _only(live | {"metadata": marks, "status": back.get("status")}, back)
        values = self._spared(Owners.of(self._live, updates=True), live, back, *since)
        values |= {"metadata": {part: dig(values, "metadata", part) or {} for part in marks}}
        kept = {theirs.path for theirs in self.kept}
        for theirs in others_values(self._live, values):
            if theirs.path in kept and theirs.stated[0] is not ABSENT:
                values = with_value(values, theirs.places[0], theirs.value)
        return None if same_json(values, back) else with_values(self._back, values)

    def _spared(self, owners: Owners, live: Any, back: Any, *since: Any) -> Any:
        """`back`, where each part that all revisions agree on is in a form that Helm will not write."""
        if all(same_json(back, each) for each in since):
            if not owners.others and _is_as_stated(live, back):
                return back
            return _still_owned(back, owners) if self._server_side else live
        sides = live, back, *since
        if isinstance(back, dict) and isinstance(live, dict) and not owners.is_whole:
            parts = {
                k: self._spared(owners.below(f"f:{k}"), *(value_at(s, (k,)) for s in sides)) for k in back
            }
            return {key: part for key, part in parts.items() if part is not ABSENT}
        if not (isinstance(back, list) and owners.items and (names := owners.names_of(back))):
            return back
        items = []
        for item, name in zip(back, names, strict=True):
            if name:
                items.append(self._spared(owners.below(name), *(_item(side, name) for side in sides)))
            elif not all(item in listed(each) for each in since):
                items.append(item)
        return [item for item in items if item is not ABSENT]


def _is_as_stated(live: Any, stated: Any) -> bool:
    """A removal, or a scale to zero, leaves no owner to tell of it."""
    return all(
        value in (None, "", [], {})
        if there is ABSENT
        else value is None or means_the_same(_QUANTITY, value, there)
        for _, value, there in missing_values(stated, live)
    )


def _still_owned(stated: Any, owners: Owners) -> Any:
    """To apply just that changes nothing."""
    if not any(owners.applied):
        return stated if owners.applied else ABSENT
    if isinstance(stated, dict):
        parts = {key: _still_owned(value, owners.below(f"f:{key}")) for key, value in stated.items()}
        return {key: part for key, part in parts.items() if part is not ABSENT}
    if isinstance(stated, list) and (names := owners.names_of(stated)):
        items = (_still_owned(item, owners.below(name)) for item, name in zip(stated, names, strict=True))
        return [item for item in items if item is not ABSENT]
    return stated


def _only(members: Json, keys: Json) -> Json:
    return {key: value for key, value in members.items() if key in keys}


def _item(items: Any, name: str) -> Any:
    at = place_in(listed(items), item_key(name))
    return ABSENT if at is None else items[at]


def _is_persons_edit(theirs: OthersValue) -> bool:
    is_own = theirs.manager.startswith((OWN_MANAGER, "before-first-apply"))
    # Such as the time of a `rollout restart`.
    is_note = str(theirs.path[-1]).startswith("kubectl.kubernetes.io/")
    # As after `rollout undo`, or an edit that was tried and taken back.
    back, *_, last = theirs.stated
    is_charts = same_json(theirs.value, last) or (back is not ABSENT and _is_as_stated(theirs.value, back))
    return applies_manifests(theirs.manager) and not (is_own or is_note or is_charts)


def _as_stored(manifest: Json) -> Json:
    """The server moves a Secret's plain values in among the encoded ones."""
    if not (manifest.get("kind") == "Secret" and isinstance(plain := manifest.get("stringData"), dict)):
        return manifest
    encoded = {key: base64.b64encode(str(text or "").encode()).decode() for key, text in plain.items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": (manifest.get("data") or {}) | encoded}
