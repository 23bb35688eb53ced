"""What an object lacks after a conversion webhook has taken it to another version and back.

A faithful converter in Go does not return the same JSON. It leaves out zero values, may reorder what it held
in a map, and spells durations, quantities and times in its own way. None of that is a loss.
"""

import re
from collections.abc import Hashable, Iterator
from typing import Any

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import ANYWHERE, Catalog, Positions, each_position
from kubectl_crdsafe.kube.objects import Each, Json, ObjectPath, SchemaPath, dig
from kubectl_crdsafe.kube.values import content, value_at
from kubectl_crdsafe.schema.defaulting import is_default, meanings_of, means_the_same
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.node import Node, identity

# The keyword of a hit whose place holds another value, and not merely its default.
_CHANGED = "changed"


class RoundTrip:
    def __init__(self, crd: Crd | None, version: str) -> None:
        self._version, self._root = version, Node(crd.schema(version) if crd else {})

    def losses(self, sent: Json, returned: Json) -> list[Hit]:
        """Both are at this version. A value that comes back as another is lost too."""
        hits = list(self._lost(self._root, content(sent), returned, ()))
        for part in "labels", "annotations":
            # Converters keep notes of their own there, so only a key that is gone counts.
            gone = (dig(sent, "metadata", part) or {}).keys() - (dig(returned, "metadata", part) or {}).keys()
            hits += (self._hit(Node({}, ("metadata", part, k)), ("metadata", part, k)) for k in sorted(gone))
        return hits

    def dropped(self, sent: Json, written: Json) -> list[Hit]:
        """What a write has left out of the content. Admission may change a value, and status goes apart."""
        hits = self._lost(self._root, content(sent), written, ())
        return [hit for hit in hits if hit.keyword != _CHANGED and not hit.expendable]

    def unseen(self, stored: Json, view: Json) -> list[Hit]:
        """Where there is no way back to compare by: the values whose words are nowhere in another version."""
        shown = {**content(view), "annotations": dig(view, "metadata", "annotations") or {}}
        moved = (leaf for leaf in _leaves(Node({}), shown, ()) if value_at(stored, leaf[1]) != leaf[2])
        words = {word for _, path, value in moved for word in _words((path, value))}
        return [
            self._hit(node, path)
            for node, path, value in _leaves(self._root, content(stored), ())
            if path[0] != "status" and value_at(view, path) != value and not _words(value) <= words
        ]

    def _lost(self, node: Node, was: Any, now: Any, path: ObjectPath) -> Iterator[Hit]:
        if now is None:
            if _says_something(node, was):
                yield self._hit(node, path)
        elif isinstance(was, dict) and isinstance(now, dict):
            for key, value in was.items():
                yield from self._lost(_child(node, key), value, now.get(key), (*path, key))
        elif isinstance(was, list) and isinstance(now, list):
            yield from self._lost_items(_child(node, 0), was, now, path)
        elif was not in (None, "", [], {}) and not means_the_same(node, was, now):
            yield self._hit(node, path, "conversion" if is_default(node, now) else _CHANGED)

    def _lost_items(self, node: Node, was: list[Any], now: list[Any], path: ObjectPath) -> Iterator[Hit]:
        unclaimed, unmatched, catalog = (1 << len(now)) - 1, [], None

        def first_whole(item: Any, among: Positions) -> int | None:
            whole = (at for at in each_position(among) if not any(self._lost(node, item, now[at], path)))
            return next(whole, None)

        for index, item in enumerate(was):
            # While the items keep their order and their values, nothing needs looking up.
            if catalog or (at := first_whole(item, unclaimed & -unclaimed)) is None:
                catalog = catalog or Catalog(_traits(node, other, ()) for other in now)
                at = first_whole(item, unclaimed & _may_hold(catalog, node, item, ()))
            if at is None:
                unmatched.append(index)
            else:
                unclaimed ^= 1 << at
        rest = (now[at] for at in each_position(unclaimed))
        for index in unmatched:
            if (other := next(rest, None)) is None and not isinstance(was[index], dict | list | None):
                # No converter leaves an item out for being zero.
                yield self._hit(node, (*path, index))
            else:
                yield from self._lost(node, was[index], other, (*path, index))

    def _hit(self, node: Node, path: ObjectPath, keyword: str = "conversion") -> Hit:
        is_status = path[0] == "status"
        return Hit(Effect.LOSES_DATA, self._version, path, node.path, keyword, expendable=is_status)


def _child(node: Node, key: str | int) -> Node:
    return node.child(key) or Node({}, (*node.path, Each.ITEM if isinstance(key, int) else key))


def _traits(node: Node, value: Any, place: SchemaPath) -> Iterator[Hashable]:
    """The places that hold something, and what each plain value means. The order of a list is no trait."""
    if value is None:
        return
    yield (place,)
    if isinstance(value, dict | list):
        for step, child, member in _members(node, value):
            yield from _traits(child, member, (*place, step))
    else:
        yield from ((place, meaning) for meaning in meanings_of(node, value))


def _may_hold(catalog: Catalog, node: Node, value: Any, place: SchemaPath) -> Positions:
    """The items that could hold all of `value` at that place. Every other one has lost some of it."""
    if value in (None, "", [], {}):
        return ANYWHERE
    if isinstance(value, dict | list):
        found = catalog.having((place,))
        for step, child, member in _members(node, value):
            found &= _may_hold(catalog, child, member, (*place, step))
    else:
        found = 0
        for meaning in meanings_of(node, value):
            found |= catalog.having((place, meaning))
    if _says_something(node, value):
        return found
    # It may be left out. Within a list, what stands at its place may belong to another item.
    return ANYWHERE if Each.ITEM in place else found | ~catalog.having((place,))


def _members(node: Node, value: Json | list[Any]) -> Iterator[tuple[str | Each, Node, Any]]:
    if isinstance(value, dict):
        return ((key, _child(node, key), member) for key, member in value.items())
    return ((Each.ITEM, _child(node, 0), item) for item in value)


def _leaves(node: Node, value: Any, path: ObjectPath) -> Iterator[tuple[Node, ObjectPath, Any]]:
    if not _says_something(node, value):
        return
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(_child(node, key), member, (*path, key))
    else:
        yield node, path, value


def _words(value: object) -> set[str]:
    return set(re.findall(r"\d+|[^\W\d_]+", str(value).lower()))


def _says_something(node: Node, value: Any) -> bool:
    """Whether the object means anything else without this value."""
    if not value or identity(value) == identity(node.default):
        return False
    if isinstance(value, dict):
        return any(_says_something(_child(node, key), member) for key, member in value.items())
    return True
