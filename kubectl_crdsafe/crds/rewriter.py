"""Runs a program on the objects that a change would hurt or take a default from, and judges the results."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from kubectl_crdsafe.crds.accounting import MARKS, Account, Drop, NullFault, Program, edited
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rules.changes import failed_check
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.added_values import unmarked, with_kept_additions, without_additions
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.kube.objects import (
    Json,
    ObjectName,
    ObjectPath,
    Resource,
    SchemaPath,
    dig,
    format_path,
    group_version_of,
)
from kubectl_crdsafe.kube.values import ABSENT, content, same_json, value_at, with_value
from kubectl_crdsafe.schema.consequences import is_enforced
from kubectl_crdsafe.schema.defaulting import apply_defaults
from kubectl_crdsafe.schema.diff import PRESERVE
from kubectl_crdsafe.schema.hits import Effect, Hit, Prediction
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.replay import Admission, Replay


@frozen
class Rewritten:
    manifest: Json
    # What the change still does to it.
    prediction: Prediction = field(default_factory=Prediction)
    # Why the result cannot be used, in words that follow `the program`. `manifest` is then the original.
    fault: str = ""
    # The values that the program does not carry over.
    dropped: tuple[Drop, ...] = ()
    # Whether all that it has of the old shape is defaults, which is also how an erased field reads.
    by_default: bool = False


class Rewriter:
    def __init__(
        self, program: Program, live: Crd, desired: Crd, minor: int | None, replacements: Replacements
    ) -> None:
        self._program, self._live, self._desired = program, live, desired
        self._minor, self._replacements = minor, replacements
        self._replay, self._admission = Replay(live, desired), Admission(desired)
        # The old schema would excuse what it fails or prunes as well, such as a misspelt field.
        self._from_scratch = {name: Replay(_unchecked_at(live, name), desired) for name in live.versions}
        self._schemas: dict[str, tuple[Node, Node]] = {}

    def of_live(self, manifest: Json) -> Rewritten | None:
        """None where the object is to stay as it is."""
        found = self.weigh_live(manifest)
        return found if found and (found.fault or found.manifest is not manifest) else None

    def weigh_live(self, manifest: Json) -> Rewritten | None:
        """As `of_live`, but an object that stays as it is comes back itself if an old default is dropped."""
        found = self._attempt(manifest)
        if not found or found.fault or found.manifest is manifest:
            return found
        # Until the final CRD is in place, the server fills in the old defaults again.
        read_back, gains = apply_defaults(self._roots(manifest)[0], found.manifest)
        if gains and (again := self._attempt(read_back)) and again.manifest is not read_back:
            fault = f"would change it again once {format_path(gains[0].schema_path)} has its old default back"
            return Rewritten(manifest, self._replay.predict(manifest), fault)
        return found

    def _attempt(self, manifest: Json) -> Rewritten | None:
        caused = self._replay.predict(manifest)
        fixed = set(self._replacements.fixed(manifest, caused.hits, self._replay))
        hits = [hit for hit in caused.hits if hit not in fixed]
        hurts, defaults = self._harmful(hits), _old_defaults(manifest, hits)
        if not (hurts or defaults):
            return None
        result = result_of(self._program, manifest)
        if isinstance(result, str) and hurts:
            return Rewritten(manifest, caused, result)
        if isinstance(result, str):
            # It may have the new shape already, which a program need not expect.
            account = self._account(manifest, edited(manifest, dict.fromkeys(defaults, ABSENT)))
            return Rewritten(manifest, caused, dropped=tuple(account.drop_at(p) for p in defaults))
        if hurts and same_json(result, manifest):
            return None
        account = self._account(manifest, result)
        drawn = account.drawn_from(defaults)
        if not (hurts or any(_is_vacant(manifest, path) for path in drawn)):
            is_held = any(value_at(manifest, path) is not ABSENT for path in drawn)
            left = (account.drop_at(path) for path in defaults if not is_held)
            lost = (
                drop for drop in left if drop.unknown_name or value_at(result, drop.hit.path, None) is None
            )
            return Rewritten(manifest, caused, dropped=tuple(lost))
        # A read cannot tell a default from a stated value, so it never takes the place of another value.
        hurt = PathSet(hit.path for hit in hurts)
        unhurt = (path for path in drawn if not hurt.touches(path))
        kept = {path: value for path in unhurt if (value := value_at(manifest, path, None)) is not None}
        if fault := account.null_fault(hurts):
            return Rewritten(manifest, caused, fault)
        dropped = tuple(drop for drop in account.drops(hurts) if drop.hit.path not in kept)
        found = self._judged(manifest, without_new_nulls(manifest, edited(result, kept)), caused, hurts)
        return found if found.fault else replace(found, dropped=dropped, by_default=not hurts)

    def _judged(self, manifest: Json, result: Json, caused: Prediction, hurts: Sequence[Hit]) -> Rewritten:
        predict = self._from_scratch[group_version_of(manifest)[1]].predict
        before, after = predict(manifest), predict(result)
        if fault := _new_harm(self._harmful(after.hits), (*before.hits, *caused.hits)):
            return Rewritten(manifest, caused, fault)
        standing, harms = set(map(_key, after.hits)), set(hurts)
        remaining = tuple(hit for hit in caused.hits if _key(hit) in standing)
        undecided = (c for c in after.undecided if c in caused.undecided or c not in before.undecided)
        # Whatever is left of the harm blocks, unless it is waived. Even then no second run may rewrite again.
        left = [hit for hit in remaining if hit in harms]
        is_idle = left and all(value_at(result, hit.path) == value_at(manifest, hit.path) for hit in hurts)
        repeats = is_idle and self._program(result) != result
        result = edited(result, {hit.path: ABSENT for hit in left if hit.keyword == "properties"})
        if any(hit.keyword != "properties" for hit in left) and self._program(result) != result:
            return Rewritten(manifest, caused, f"leaves {format_path(left[0].schema_path)} to be fixed")
        if repeats:
            path = format_path(left[0].schema_path)
            return Rewritten(
                manifest, caused, f"does nothing for {path}, and changes the object on every run"
            )
        return Rewritten(result, Prediction(remaining, tuple(undecided)))

    def of_file(self, manifest: Json) -> Rewritten | None:
        """A manifest also moves to a version that is served, where no webhook has to convert it."""
        desired, version = self._desired, group_version_of(manifest)[1]
        moved = manifest
        if version not in desired.served_versions:
            if desired.conversion_webhook is not None or not desired.preferred_version:
                return None
            moved = {**manifest, "apiVersion": desired.resource(desired.preferred_version).api_version}
        stored = self._replay.predict(manifest).hits if version in self._live.versions else ()
        hurts = self._harmful((*self._admission.predict(moved).hits, *stored))
        result = result_of(self._program, moved) if hurts else moved
        if isinstance(result, str):
            return Rewritten(manifest, fault=result)
        account = Account(self._program, moved, result, self._roots(manifest)[0], self._roots(moved)[1])
        result = without_new_nulls(moved, result)
        after = self._harmful(self._admission.predict(result).hits)
        if fault := account.null_fault(hurts) or _new_harm(after, hurts):
            return Rewritten(manifest, fault=fault)
        return None if same_json(result, manifest) else Rewritten(result, dropped=account.drops(hurts))

    def _account(self, manifest: Json, result: Json) -> Account:
        return Account(self._program, manifest, result, *self._roots(manifest))

    def _roots(self, manifest: Json) -> tuple[Node, Node]:
        """The object's old schema and its new one."""
        if (version := group_version_of(manifest)[1]) not in self._schemas:
            old, new = (Node(crd.schema_or_stored(version)) for crd in (self._live, self._desired))
            self._schemas[version] = old, new
        return self._schemas[version]

    def _harmful(self, hits: Iterable[Hit]) -> list[Hit]:
        return harmful(hits, self._desired, self._minor)


@frozen
class PlannedRewrite:
    """What the steps of one rewrite share."""

    # The CRD that holds both shapes.
    crd: Crd
    rewriter: Rewriter = field(repr=False, compare=False)
    # The objects that the plan found. The steps go by what is there when they run.
    count: int
    names: tuple[ObjectName, ...]
    # The release's own objects, each with the values that only the new CRD has a place for.
    helms: Mapping[ObjectName, Mapping[ObjectPath, object]] = field(default_factory=dict, compare=False)

    @property
    def resource(self) -> Resource:
        return self.crd.resource(self.crd.readable_version or self.crd.storage_version)

    def result(self, old: Json) -> Rewritten | None:
        """By now Helm or a person may have moved one field of several, which `.new = .old` would null."""
        found = self.rewriter.of_live(old)
        if not (found and isinstance(found.fault, NullFault) and (path := found.fault.over)):
            return found
        again = self.result(with_value(old, path, ABSENT)) if isinstance(path[-1], str) else None
        if again is None or again.fault:
            return found
        return replace(again, manifest=with_value(again.manifest, path, value_at(old, path)))

    def afresh(self, live: Json) -> Rewritten | None:
        """The result for the object without its additions. No default takes the place of one of those."""
        found = self.result(old := without_additions(live))
        is_carried = content(old) != content(live)
        return None if found and found.by_default and is_carried else found

    def stated(self, manifest: Json) -> Rewritten | None:
        """The result, if the object has more of the old shape than its defaults."""
        found = self.result(without_additions(manifest))
        return None if found and found.by_default else found

    def leaves(self, manifest: Json) -> Json:
        found = self.afresh(manifest)
        return with_kept_additions(found.manifest, manifest) if found else unmarked(manifest)


def harmful(hits: Iterable[Hit], crd: Crd, server_minor: int | None) -> list[Hit]:
    counting = (hit for hit in hits if hit.effect is not Effect.GAINS_DEFAULT and not hit.expendable)
    return [hit for hit in counting if is_enforced(hit, crd, server_minor)]


def _old_defaults(manifest: Json, hits: Iterable[Hit]) -> list[ObjectPath]:
    """Where the object would lose a value that equals the old default."""
    lost = dict.fromkeys(hit.path for hit in hits if hit.expendable and hit.path[0] != "status")
    return [path for path in lost if value_at(manifest, path, None) is not None]


def _is_vacant(manifest: Json, path: ObjectPath) -> bool:
    """The end of a list is not: every further run would add to it."""
    missing = (step for end, step in enumerate(path, 1) if value_at(manifest, path[:end], None) is None)
    return isinstance(next(missing, None), str)


def result_of(program: Program, manifest: Json, free: Collection[str] = ()) -> Json | str:
    """What the program makes of an object, or what is wrong with that. It may change the `free` metadata."""
    result = program(manifest)
    if isinstance(result, str):
        return result
    if result.get("kind") != manifest["kind"] or group_version_of(result)[0] != group_version_of(manifest)[0]:
        return "changes the kind or the group"
    was, now = manifest.get("metadata") or {}, result.get("metadata")
    for key in {**was, **(now if isinstance(now, dict) else {})}:
        if key not in (*MARKS, *free) and was.get(key) != dig(now, key):
            return f"changes .metadata.{key}"
    for key in MARKS:
        marks = dig(now, key) or {}
        if not (isinstance(marks, dict) and all(isinstance(value, str) for value in marks.values())):
            return f"puts something other than strings in .metadata.{key}"
    if result.get("status") not in (None, manifest.get("status")):
        return "changes .status"
    return result | {key: manifest[key] for key in ("apiVersion", "status") if key in manifest}


def may_rewrite(path: SchemaPath) -> bool:
    """Whether `result_of` lets a program change a value there."""
    if path[:1] == ("metadata",):
        return any(step in MARKS for step in path[1:2])
    return path[:1] not in (("status",), ("kind",), ("apiVersion",))


def without_new_nulls(manifest: Json, result: Json) -> Json:
    return edited(result, {path: ABSENT for path in _new_nulls(manifest, result) if path[0] != "status"})


def _new_nulls(old: Any, new: Any, path: ObjectPath = ()) -> Iterator[ObjectPath]:
    """jq reads a missing field as null, so copying one makes a null that stands for nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from ((*path, key) for key, value in new.items() if value is None and key not in old)
        for key, value in old.items():
            yield from _new_nulls(value, new.get(key), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _new_nulls(was, now, (*path, index))


def _key(hit: Hit) -> tuple[object, ...]:
    return hit.effect, hit.version, hit.path, hit.keyword, hit.rule


def _new_harm(hits: Iterable[Hit], known: Iterable[Hit]) -> str:
    earlier = set(map(_key, known))
    if (hit := next((hit for hit in hits if _key(hit) not in earlier), None)) is None:
        return ""
    path = format_path(hit.schema_path)
    if hit.keyword == "properties":
        return f"sets {path}, which {hit.version} does not have"
    return f"makes {path} fail {failed_check(hit)} in {hit.version}"


def _unchecked_at(crd: Crd, version: str) -> Crd:
    anything = {"schema": {"openAPIV3Schema": {"type": "object", PRESERVE: True}}}
    versions = [v | anything if name == version else v for name, v in crd.versions.items()]
    return crd.with_spec(versions=versions)
