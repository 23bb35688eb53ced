"""Which writes the server refuses for an object that has become invalid, down to storing it again unchanged.

From 1.30 the server overlooks a failure in a value that an update leaves as it was. But it reads the stored
object with the defaults of the version that it was stored at, and the update with those of the storage
version. So a new default is a change, and everything that encloses it has to be valid.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.kube.objects import Each, Json, format_path
from kubectl_crdsafe.schema import embedded
from kubectl_crdsafe.schema.cel.rules import KEYWORD, is_transition
from kubectl_crdsafe.schema.defaulting import Gain, apply_defaults
from kubectl_crdsafe.schema.hits import Failure, Hit, Prediction, Undecided
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.openapi import LIST_TYPE
from kubectl_crdsafe.schema.transition import Version, without_echoes

# From Kubernetes 1.30 on, a write may keep a failure in a value that it leaves unchanged.
_RATCHETING_MINOR = 30
# A server checks the string formats of the release before its own, so that it can be rolled back.
_NAME_FORMATS, _NAME_FORMATS_MINOR = ("k8sshortname", "k8slongname"), 35
_RANGES_MINOR = 36
_IMMUTABLE = re.compile(r"self((?:\.\w+)*)==oldSelf\1|oldSelf((?:\.\w+)*)==self\2")


def consequence(hit: Hit, new: Crd, server_minor: int | None) -> str:
    """A short phrase for an invalid hit. An unknown server is taken to be a current one."""
    has_status = new.has_status_subresource(hit.version)
    in_status = has_status and hit.path[:1] == ("status",)
    lineage = _lineage(hit, new)

    if hit.keyword == LIST_TYPE:
        failing = "a server-side apply that carries the duplicates will fail"
    elif not _ratchets(server_minor) or is_transition(hit.rule) or _is_never_overlooked(hit, lineage):
        # A write to the status runs every CEL rule, but checks no other part of the schema.
        but = " but to its status" if has_status and not in_status and not hit.rule else ""
        failing = f"every write{but} will fail, finalizer removal included"
    elif hit.keyword == "type":
        failing = "every server-side apply will fail until a patch repairs it"
    else:
        failing = f"edits {_guarded(lineage)} will fail"
    return failing if is_transition(hit.rule) or in_status else f"{failing}, and so will re-creating it"


def is_enforced(hit: Hit, new: Crd, server_minor: int | None) -> bool:
    """The engine checks the formats of the newest Kubernetes, some of which older servers ignore."""
    if hit.keyword != "format" or server_minor is None or server_minor >= _RANGES_MINOR:
        return True
    node = _lineage(hit, new)[-1]
    if node.type in ("integer", "number"):
        return False
    is_name = str(node.schema.get("format")).replace("-", "") in _NAME_FORMATS
    return not is_name or server_minor >= _NAME_FORMATS_MINOR


def _ratchets(server_minor: int | None) -> bool:
    return server_minor is None or server_minor >= _RATCHETING_MINOR


def _lineage(hit: Hit, crd: Crd) -> list[Node]:
    """The nodes from the root down to the one whose check fails."""
    nodes = [Node(crd.schema(hit.version))]
    for step in hit.schema_path[:-1] if hit.keyword == "required" else hit.schema_path:
        nodes.append(nodes[-1].children[step])
    return nodes


def _is_never_overlooked(hit: Hit, lineage: list[Node]) -> bool:
    # Every write changes the root, if only its metadata.
    if len(lineage) == 1 or hit.erred or hit.keyword == embedded.KEYWORD:
        return True
    keys = lineage[-2].schema.get("x-kubernetes-list-map-keys") or ()
    return hit.keyword == "required" and hit.schema_path[-1] in keys


def _guarded(lineage: list[Node]) -> str:
    """What a write must leave alone. The server cannot pair up items without keys, so then the whole list."""
    for node in lineage[:-1]:
        if Each.ITEM in node.children and node.schema.get(LIST_TYPE) != "map":
            return f"to the list {format_path(node.path)}"
    node = lineage[-1]
    return f"under {format_path(node.path)}" if node.type in ("object", "array") else "to that value"


class Rewriting:
    def __init__(self, crd: Crd, stored_at: str | None, server_minor: int | None) -> None:
        """`stored_at` is the version that etcd holds the objects at, or None if they come converted."""
        self._crd, self._server_minor = crd, server_minor
        self._stored = Version(crd, stored_at) if stored_at else None
        self._target = Version(crd, crd.storage_version)
        self._has_status = crd.has_status_subresource(crd.storage_version)
        self._transitions = [rule for rule in self._target.rules if rule.is_transition]

    def predict(self, manifest: Json) -> Prediction:
        """The checks that make the server refuse an empty patch of this object."""
        target = self._target
        old, _, new, gains = target.decode(self._as_stored(manifest))
        if self._has_status:
            # An update keeps the stored status, without new defaults.
            new = {
                key: old[key] if key == "status" else new[key] for key in new if key != "status" or key in old
            }
            gains = [gain for gain in gains if gain.path[0] != "status"]
        failures = [*target.openapi.failures(new), *target.rules.failures(new, has_old=True)]
        standing = [found for found in failures if not self._is_overlooked(found, old, new)]
        standing += self._upset_transitions(gains)
        outcomes = map(target.failed, without_echoes(standing))
        crd, minor = self._crd, self._server_minor
        return Prediction.of(o for o in outcomes if isinstance(o, Undecided) or is_enforced(o, crd, minor))

    def _as_stored(self, manifest: Json) -> Json:
        if self._stored is None:
            return manifest
        if self._stored.is_version_of(manifest):
            return self._stored.decode(manifest).value
        defaulted: Json = apply_defaults(self._stored.root, manifest)[0]
        return defaulted

    def _is_overlooked(self, failure: Failure, old: Json, new: Json) -> bool:
        if failure.keyword == LIST_TYPE:
            return any(known.keyword == LIST_TYPE for known in self._target.openapi.failures(old))
        if is_transition(failure.rule) or failure.erred or failure.keyword == embedded.KEYWORD:
            return False
        if not _ratchets(self._server_minor):
            return False
        node = self._target.root
        was: Any = old
        now: Any = new
        for key in failure.path[:-1] if failure.keyword == "required" else failure.path:
            if (child := _paired_child(node, was, key)) is None:
                break
            node, was, now = child, was[key], now[key]
        return _is_unchanged(node, was, now)

    def _upset_transitions(self, gains: list[Gain]) -> Iterator[Failure]:
        """Rules are evaluated with `oldSelf` equal to `self`, which a new default below them makes untrue."""
        # A value that comes from a default has no old value to be compared with.
        new = PathSet(gain.path for gain in gains)
        for rule in self._transitions:
            at = rule.node.path
            for gain in gains:
                path, below = gain.path[: len(at)], gain.schema_path[len(at) :]
                if gain.schema_path[: len(at)] != at or new.has_above(path):
                    continue
                text = "".join(rule.text.split())
                if immutable := _IMMUTABLE.fullmatch(text):
                    fields = (immutable[1] or immutable[2] or "").split(".")[1:]
                    if all(field == step for field, step in zip(fields, below, strict=False)):
                        yield Failure(path, at, KEYWORD, rule.text)
                elif str(below[0]) in text or re.search(r"oldSelf(?!\.\w+\b(?!\())", text):
                    yield Failure(path, at, KEYWORD, rule.text, "a new default makes it see a change")


def _paired_child(node: Node, old: Any, key: str | int) -> Node | None:
    """The schema of a member that the server can pair with its old value."""
    if isinstance(key, int):
        keys = node.schema.get("x-kubernetes-list-map-keys") if node.schema.get(LIST_TYPE) == "map" else None
        return node.items if keys and isinstance(old[key], dict) and old[key].keys() >= set(keys) else None
    described = key in node.properties or isinstance(node.schema.get("additionalProperties"), dict)
    return node.child(key) if described and isinstance(old, dict) and key in old else None


def _is_unchanged(node: Node, old: Any, new: Any) -> bool:
    """As the server sees it: a member that it cannot pair, such as an unknown field, counts as changed."""
    if old != new:
        return False
    if isinstance(new, dict) or (isinstance(new, list) and node.schema.get(LIST_TYPE) == "map"):
        members = new.items() if isinstance(new, dict) else enumerate(new)
        return all(
            (child := _paired_child(node, old, key)) is not None and _is_unchanged(child, member, member)
            for key, member in members
        )
    return True
