"""What the rollback of an undo does to the values that others have set in one of the release's objects.

Helm writes every value that the old manifest states, and not just those that the command changed. Even for a
moment that can stop pods or give up a load balancer, so Helm is given a manifest that has their values.
"""

import base64
from collections.abc import Sequence
from typing import Any

from kubectl_crdsafe.core.decide.controllers import applies_manifests
from kubectl_crdsafe.kube.field_owners import OthersValue, listed, others_values
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, dig
from kubectl_crdsafe.kube.values import (
    ABSENT,
    is_blank,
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
        is_apart = all(same_json(back, each) for each in since) or "" < theirs.time < self._began
        return self.kept if is_apart else self.lost

    @property
    def loses_persons_edit(self) -> bool:
        """A controller sets its values again."""
        return any(map(_is_persons_edit, self.lost))

    def manifest(self) -> Json | None:
        """The old manifest with what is to stay, if that is another."""
        if not self._back:
            return None
        sides = [values_of({"metadata": {}} | each) for each in (self._live, self._back, *self._starts)]
        values = _as_left(*sides)
        kept = {theirs.path for theirs in self.kept}
        for theirs in others_values(self._live, values):
            if theirs.path in kept and theirs.stated[0] is not ABSENT:
                values = with_value(values, theirs.places[0], theirs.value)
        return None if same_json(values, sides[1]) else with_values(self._back, values)


def _as_left(live: Any, back: Any, *since: Any) -> Any:
    """Where all revisions agree, the live object counts. A removal, or a scale to zero, leaves no owner."""
    is_apart = all(same_json(back, each) for each in since)
    if live is ABSENT:
        return ABSENT if is_apart and not is_blank(back) else back
    if isinstance(back, dict) and isinstance(live, dict):
        members = {key: _as_left(*(value_at(side, (key,)) for side in (live, back, *since))) for key in back}
        return {key: value for key, value in members.items() if value is not ABSENT}
    if isinstance(back, list) and isinstance(live, list):
        names = [dig(item, "name") for item in back]
        if None not in names and len(set(map(str, names))) == len(names):
            items = [_as_left(*(_named(side, name) for side in (live, back, *since))) for name in names]
            return [item for item in items if item is not ABSENT]
        if is_apart and len(live) == len(back):
            return [_as_left(now, was, was) for now, was in zip(live, back, strict=True)]
    return live if is_apart and back is not None and not means_the_same(_QUANTITY, live, back) else back


def _named(items: Any, name: object) -> Any:
    return next((item for item in listed(items) if dig(item, "name") == name), ABSENT)


def _is_persons_edit(theirs: OthersValue) -> bool:
    is_own = theirs.manager.startswith((OWN_MANAGER, "before-first-apply"))
    # Such as the time of a `rollout restart`.
    is_note = str(theirs.path[-1]).startswith("kubectl.kubernetes.io/")
    is_charts = same_json(theirs.value, theirs.stated[-1])
    return applies_manifests(theirs.manager) and not (is_own or is_note or is_charts)


def _as_stored(manifest: Json) -> Json:
    """The server moves a Secret's plain values in among the encoded ones."""
    if not (manifest.get("kind") == "Secret" and isinstance(plain := manifest.get("stringData"), dict)):
        return manifest
    encoded = {key: base64.b64encode(str(text or "").encode()).decode() for key, text in plain.items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": (manifest.get("data") or {}) | encoded}
