"""The engine's two questions: what a CRD change does to a live object, and what a CRD does to a new one."""

from collections.abc import Iterator
from functools import cached_property

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.hits import Effect, Hit, Prediction, Undecided
from kubectl_crdsafe.model.objects import Json, dig, group_version_of
from kubectl_crdsafe.schema.engine.defaulting import apply_defaults
from kubectl_crdsafe.schema.engine.node import Node, identity
from kubectl_crdsafe.schema.engine.pruning import Loss
from kubectl_crdsafe.schema.engine.version import Version


class Replay:
    def __init__(self, old: Crd, new: Crd) -> None:
        self._old, self._new = old, new
        self._before = {name: Version(old, name) for name in old.versions}
        self._after = {name: Version(new, name) for name in new.versions}
        self._routes: dict[str, tuple[list[Version], list[_Step]]] = {}

    def predict(self, manifest: Json) -> Prediction:
        read_at = group_version_of(manifest)[1]
        if read_at not in self._routes:
            self._routes[read_at] = self._route(read_at)
        stores, steps = self._routes[read_at]
        stored = manifest
        for version in stores:
            stored = apply_defaults(version.root, version.receive(stored)[0])[0]
        found = dict.fromkeys(outcome for step in steps for outcome in step.outcomes(manifest, stored))
        return Prediction(
            tuple(outcome for outcome in found if isinstance(outcome, Hit)),
            tuple(outcome for outcome in found if isinstance(outcome, Undecided)),
        )

    def unevaluable(self) -> tuple[Undecided, ...]:
        return tuple(check for name in self._new.served_versions for check in self._after[name].unevaluable)

    def _route(self, read_at: str) -> tuple[list[Version], list["_Step"]]:
        old, new = self._old, self._new
        if old.conversion_webhook is not None or new.conversion_webhook is not None:
            baselines = {read_at: read_at} if read_at in new.versions else {}
            stores = []
        else:
            in_use = {*old.served_versions, *old.stored_versions}
            kept = {*new.served_versions, *old.stored_versions, new.storage_version}
            baselines = {name: name for name in new.versions if name in in_use and name in kept}
            if new.storage_version != old.storage_version:
                baselines[new.storage_version] = read_at
            if not baselines.keys() & new.served_versions:
                baselines |= dict.fromkeys(new.served_versions, read_at)
            stores = [
                n for n in dict.fromkeys((old.storage_version, new.storage_version)) if n in new.versions
            ]
        steps = [
            _Step(self._before[baseline], self._after[name], name in new.served_versions)
            for name, baseline in baselines.items()
        ]
        return [self._after[name] for name in stores], steps


class _Step:
    def __init__(self, before: Version, after: Version, served: bool) -> None:
        self.before, self.after, self.served = before, after, served

    def outcomes(self, manifest: Json, stored: Json) -> Iterator[Hit | Undecided]:
        before, after = self.before, self.after
        pruned, losses = after.receive(manifest)
        gains = apply_defaults(after.root, pruned)[1]
        if losses:
            for loss in after.receive(before.receive(manifest)[0])[1]:
                yield after.lost(loss, expendable=_is_expendable(loss, before.root))
        if gains:
            had = {gain.path for gain in apply_defaults(before.root, before.receive(manifest)[0])[1]}
            for gain in gains:
                if gain.path not in had:
                    yield Hit(Effect.GAINS_DEFAULT, after.name, gain.path, gain.schema_path, "default")
        if not self.served:
            return
        failures = after.openapi.failures(apply_defaults(after.root, after.receive(stored)[0])[0])
        if failures:
            was = before.openapi.failures(apply_defaults(before.root, before.receive(manifest)[0])[0])
            known = {(failure.path, failure.keyword, failure.rule) for failure in was}
            for failure in failures:
                if (failure.path, failure.keyword, failure.rule) not in known:
                    yield after.undecided(failure) if failure.doubt else after.invalid(failure)


def _is_expendable(loss: Loss, root: Node) -> bool:
    if loss.value is None or loss.path[0] == "status":
        return True
    node: Node | None = root
    for key in loss.path:
        node = node and node.child(key)
    if node is None or node.default is None:
        return False
    return bool(identity(loss.value) == identity(apply_defaults(node, node.default)[0]))


class Admission:
    def __init__(self, crd: Crd) -> None:
        self._crd = crd

    @cached_property
    def _versions(self) -> dict[str, Version]:
        return {name: Version(self._crd, name) for name in self._crd.versions}

    def predict(self, manifest: Json) -> Prediction:
        version = self._versions[group_version_of(manifest)[1]]
        pruned, losses = version.receive(manifest)
        created = apply_defaults(version.root, pruned)[0]
        if dig(self._crd.versions[version.name], "subresources", "status") is not None:
            created = {key: value for key, value in created.items() if key != "status"}
            losses = [loss for loss in losses if loss.path[0] != "status"]
        failures = version.openapi.failures(created)
        hits = [
            version.lost(loss, expendable=loss.value is None) for loss in losses if loss.keyword != "nullable"
        ]
        hits += [version.invalid(failure) for failure in failures if not failure.doubt]
        return Prediction(
            tuple(hits), tuple(version.undecided(failure) for failure in failures if failure.doubt)
        )
