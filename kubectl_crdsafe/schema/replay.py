"""The engine's two questions: what a CRD change does to a live object, and what a CRD does to a new one.

With no webhook to convert it, a live object is pruned and defaulted by every version that it passes through,
so a change of the storage version or the preferred one can hurt it although no schema has changed.
"""

from typing import NamedTuple

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, group_version_of
from kubectl_crdsafe.schema import embedded
from kubectl_crdsafe.schema.hits import Failure, Hit, Prediction, Undecided
from kubectl_crdsafe.schema.pruning import Loss
from kubectl_crdsafe.schema.transition import Transition, Version, without_echoes

_UNHARMED = Prediction()


class _Route(NamedTuple):
    # The versions that the object passes through in etcd: where it is now, then where it will be rewritten.
    stores: list[Version]
    transitions: list[Transition]


class Replay:
    """What replacing `old` by `new` does to live objects. What was wrong before is not reported."""

    def __init__(self, old: Crd, new: Crd) -> None:
        self._old, self._new = old, new
        self._before = {name: Version(old, name) for name in old.versions}
        self._after = {name: Version(new, name) for name in new.versions}
        self._routes: dict[str, _Route] = {}

    def predict(self, manifest: Json) -> Prediction:
        """`manifest` is an object as the server returned it, at any version of the old CRD."""
        read_at = group_version_of(manifest)[1]
        if read_at not in self._routes:
            self._routes[read_at] = self._route(read_at)
        stores, transitions = self._routes[read_at]
        decoded = {
            step.after: step.after.decode(manifest) for step in transitions if not step.changes_nothing
        }
        stored = manifest
        for version in stores:
            if stored is not manifest:
                stored = version.decode(stored).value
            elif version in decoded:
                stored = decoded[version].value
        outcomes: list[Hit | Undecided] = []
        for step in transitions:
            seen = decoded.get(step.after)
            if seen:
                outcomes += step.reshaping(manifest, seen)
            if stored is not manifest:
                seen = step.after.decode(stored)
            if seen and step.served:
                outcomes += step.rejections(manifest, seen.value)
        return Prediction.of(outcomes) if outcomes else _UNHARMED

    def unevaluable(self) -> tuple[Undecided, ...]:
        """The rules and patterns of the new CRD's served versions that cannot be compiled."""
        return tuple(check for name in self._new.served_versions for check in self._after[name].unevaluable())

    def _route(self, read_at: str) -> _Route:
        old, new = self._old, self._new
        if new.conversion_webhook is not None:
            stores, pairs = [], [(read_at, read_at)] if read_at in new.versions else []
        else:
            storage = dict.fromkeys((old.storage_version, new.storage_version))
            stores = [name for name in storage if name in new.versions]
            pairs = self._baselines(read_at)
        transitions = [
            Transition(self._before[baseline], self._after[name], served=name in new.served_versions)
            for name, baseline in pairs
        ]
        return _Route([self._after[name] for name in stores], transitions)

    def _baselines(self, read_at: str) -> list[tuple[str, str]]:
        """The new CRD's versions that matter to a stored object, each with an old one to compare it to."""
        old, new = self._old, self._new
        was_used = {*old.served_versions, *old.stored_versions, old.storage_version}
        is_used = {*new.served_versions, *old.stored_versions, old.storage_version}
        crossed = crossings(old, new, read_at)
        # A comparison with the object as it is now leaves nothing for another to find.
        in_use = was_used & is_used
        staying = (name for name in new.versions if name in in_use and crossed.get(name) != read_at)
        return [*((name, name) for name in staying), *crossed.items()]


def crossings(old: Crd, new: Crd, read_at: str) -> dict[str, str]:
    """The versions that objects newly pass through unconverted, each with the old one to compare it to.

    Any other new version may show less or ask more, since only a client that names it writes at it.
    """
    if new.conversion_webhook is not None:
        return {}
    if old.conversion_webhook is not None:
        # Every version used to get objects in its own shape, and now gets them as they are stored.
        return dict.fromkeys((*new.served_versions, new.storage_version), read_at)
    found = {}
    if new.preferred_version and new.preferred_version != old.preferred_version:
        found[new.preferred_version] = old.preferred_version or read_at
    if new.storage_version != old.storage_version:
        found[new.storage_version] = read_at
    if not set(old.served_versions) & set(new.served_versions):
        found |= dict.fromkeys(new.served_versions, read_at)
    return found


class Admission:
    """What creating an object under `crd` would do: the fields it would lose, and why it would be refused."""

    def __init__(self, crd: Crd) -> None:
        self._crd = crd
        self._versions = {name: Version(crd, name) for name in crd.versions}

    def predict(self, manifest: Json) -> Prediction:
        version = self._versions[group_version_of(manifest)[1]]
        _, losses, value, _ = version.decode(manifest)
        if self._crd.has_status_subresource(version.name):
            value = {key: member for key, member in value.items() if key != "status"}
            losses = [loss for loss in losses if loss.path[0] != "status"]
        losses = [*losses, *_unknown_metadata(manifest)]
        failures = [*version.openapi.failures(value), *version.rules.failures(value, has_old=False)]
        # Malformed metadata is dropped from a stored object, but refused in a request.
        failures += [Failure(*loss[:3]) for loss in losses if _is_malformed_metadata(loss)]
        # In a manifest, a null is a way to leave a field out.
        lost = [loss for loss in losses if loss.keyword != "nullable" and not _is_malformed_metadata(loss)]
        hits = [version.lost(loss, expendable=loss.value is None) for loss in lost]
        return Prediction.of([*hits, *map(version.failed, without_echoes(failures))])


def _unknown_metadata(manifest: Json) -> list[Loss]:
    metadata = manifest.get("metadata")
    return [
        Loss(("metadata", name), ("metadata", name), "properties", value)
        for name, value in (metadata.items() if isinstance(metadata, dict) else ())
        if not embedded.is_metadata_field(name)
    ]


def _is_malformed_metadata(loss: Loss) -> bool:
    in_metadata = loss.path[-2:-1] == ("metadata",)
    return loss.keyword == embedded.KEYWORD and (
        not in_metadata or embedded.is_metadata_field(str(loss.path[-1]))
    )
