"""Runs schema changes on a real API server, and lists where the engine predicted something else.

Many cases share one CRD, each under its own field of `.spec`, because every schema change means a wait.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from kubectl_crdsafe.schema.consequences import is_enforced
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.replay import Admission, Replay
from tests.support.builders import crd, obj, widget
from tests.support.differential.server import RefusedError, complaints, segments

ABSENT = object()
RULES = "x-kubernetes-validations"
SHAPING = (
    *("type", "default", "nullable", "x-kubernetes-preserve-unknown-fields"),
    *("x-kubernetes-int-or-string", "x-kubernetes-embedded-resource"),
)


class Case(NamedTuple):
    """One field before and after a change (None where it does not exist), and values for it."""

    old: dict | None
    new: dict | None
    values: list


class Judge:
    def __init__(self, widgets):
        self.widgets = widgets
        self.disagreements = []
        self.refusals = []
        self.undecided = []
        # What the server did, so that a test can tell that its cases reach each outcome.
        self.tally = Counter()

    def run(self, cases):
        cases = {f"c{number}": case for number, case in enumerate(cases)}
        for side in ("new", "old"):
            self._drop_refused(cases, side)
        manifests = {
            f"{field}-{number}": self._widget(field, number, value)
            for field, case in cases.items()
            for number, value in enumerate(case.values)
        }
        # Objects are stored under the old shape with no checks, so that some are invalid from the start.
        self.widgets.install(self._crd({field: unchecked(case.old) for field, case in cases.items()}))
        self.widgets.clear()
        for manifest in manifests.values():
            self.widgets.create(manifest)
        old = self._install(cases, "old")
        before = self.widgets.list()
        had = {name: self._verdict(live, _case(cases, name).old) for name, live in before.items()}
        new = self._install(cases, "new")
        after = self.widgets.list()
        replay, admission = Replay(old, new), Admission(new)
        minor = int(self.widgets.plane.api("GET", "/version")["minor"])

        def enforced(prediction):
            return replace(prediction, hits=tuple(h for h in prediction.hits if is_enforced(h, new, minor)))

        for name, manifest in manifests.items():
            case = _case(cases, name)
            faults = list(self._judge_creation(enforced(admission.predict(manifest)), manifest))
            if name in before:
                prediction = enforced(replay.predict(before[name]))
                faults += self._judge_change(prediction, before[name], after[name], had[name], case)
            if faults:
                value = json.dumps(manifest["spec"], ensure_ascii=False)
                self.disagreements.append(f"{faults}\n  value {value}\n  old {case.old}\n  new {case.new}")
        self.tally.update(cases=len(cases), created=len(manifests), replayed=len(before))

    def _widget(self, field, number, value):
        spec = {field: {} if value is ABSENT else {"x": value}}
        return widget(self.widgets.group, f"{field}-{number}", spec)

    def _crd(self, schemas):
        fields = {field: obj() if schema is None else obj(x=schema) for field, schema in schemas.items()}
        return crd(self.widgets.group, obj(**fields))

    def _install(self, cases, side):
        return self.widgets.install(self._crd({field: getattr(case, side) for field, case in cases.items()}))

    def _drop_refused(self, cases, side):
        while True:
            try:
                return self._install(cases, side)
            except RefusedError as refusal:
                named = set(re.findall(r"properties\[(c\d+)\]", str(refusal)))
                if not named:
                    raise
                for field in named:
                    reason = re.search(rf"properties\[{field}\](.{{,400}})", str(refusal))[1]
                    self.refusals.append(f"{reason}\n  {getattr(cases.pop(field), side)}")

    def _verdict(self, live, schema):
        """Re-creating an object never runs transition rules, so those are judged by an update."""
        text = json.dumps(schema)
        found = set() if "optionalOldSelf" in text else complaints(self.widgets.recreate(live))
        return found | complaints(self.widgets.rewrite(live)) if "oldSelf" in text else found

    def _judge_creation(self, prediction, manifest):
        response = self.widgets.create({**manifest, "metadata": {"name": "new"}}, dry_run=True)
        refused = complaints(response)
        warned = re.findall(r'unknown field \\"(.*?)\\"', response.headers.get("Warning", ""))
        if response.status != 400:
            lost = _paths(prediction, Effect.LOSES_DATA)
            yield from _mismatches("unknown on create", lost, set(map(segments, warned)))
        yield from self._judge_validity("on create", prediction, refused, set())

    def _judge_change(self, prediction, before, after, had, case):
        lost, gained = set(), set()
        _compare(before["spec"], after["spec"], ("spec",), lost, gained)
        gains = _paths(prediction, Effect.GAINS_DEFAULT)
        yield from _mismatches("lost", _paths(prediction, Effect.LOSES_DATA) - gains, lost)
        yield from _mismatches("gained", {path for path in gains if not _under(path[:-1], gains)}, gained)
        refused = self._verdict(after, case.new)
        yield from self._judge_validity("after the change", prediction, refused, had)
        outcomes = {"lost": lost, "gained": gained, "was invalid": had, "made invalid": refused and not had}
        self.tally.update(outcome for outcome, seen in outcomes.items() if seen)

    def _judge_validity(self, when, prediction, refused, had):
        hits = [hit for hit in prediction.hits if hit.effect is Effect.INVALID]
        self.undecided += prediction.undecided
        if hits and not refused:
            yield f"false alarm {when}: {hits}"
        if refused and not had and not hits and not prediction.undecided:
            yield f"missed {when}: {refused}"
        if not hits and (had or prediction.undecided):
            # Old failures can hide rules, but nothing hides a schema keyword.
            fresh = {path for path, message in refused if "rule" not in message} - {path for path, _ in had}
            if fresh and not any(not path for path, _ in had | refused):
                yield f"missed {when}, in an object that was invalid elsewhere: {fresh}"
        elif not any(not path for path, _ in refused):
            yield from _misplaced(when, hits, refused, exact=not had and not prediction.undecided)


def _misplaced(when, hits, refused, *, exact):
    """The server must name each path that the engine names, and for an object that was valid, no other."""
    named = {path for path, _ in refused}
    ran_rules = any("rule" in message for _, message in refused)
    for hit in hits:
        path = _plain(hit.path)
        if (ran_rules or hit.keyword != RULES) and not any(_under(other, {path}) for other in named):
            yield f"the server does not name {hit} {when}: {refused}"
        if ran_rules and hit.keyword == RULES:
            failed = any(at == path and f"failed rule: {hit.rule.strip()}" in said for at, said in refused)
            if failed == hit.erred:
                yield f"false and error are mixed up in {hit} {when}: {refused}"
    if exact and (missed := [path for path in named if not _under(path, {_plain(hit.path) for hit in hits})]):
        yield f"the engine does not name {missed} {when}: {refused}"


def _case(cases, name):
    return cases[name.partition("-")[0]]


def _plain(path):
    return segments(".".join(map(str, path)))


def _paths(prediction, effect):
    return {_plain(hit.path) for hit in prediction.hits if hit.effect is effect}


def _under(path, ancestors):
    return any(path[: len(ancestor)] == ancestor for ancestor in ancestors)


def _mismatches(what, predicted, seen):
    if missed := [path for path in seen if not _under(path, predicted)]:
        yield f"{what}, but not predicted: {missed}"
    if false := [path for path in predicted if not any(_under(other, {path}) for other in seen)]:
        yield f"predicted, but not {what}: {false}"


def _compare(before, after, path, lost, gained):
    if isinstance(before, dict) and isinstance(after, dict):
        lost.update(_plain((*path, key)) for key in before.keys() - after.keys())
        gained.update(_plain((*path, key)) for key in after.keys() - before.keys())
        for key in before.keys() & after.keys():
            _compare(before[key], after[key], (*path, key), lost, gained)
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            _compare(old, new, (*path, index), lost, gained)
    elif before != after:
        (gained if before is None else lost).add(_plain(path))


def unchecked(schema):
    """The schema with only the keywords that prune and default."""
    if not isinstance(schema, dict):
        return schema
    kept = {keyword: schema[keyword] for keyword in SHAPING if keyword in schema}
    kept |= {
        keyword: unchecked(schema[keyword])
        for keyword in ("items", "additionalProperties")
        if keyword in schema
    }
    if "properties" in schema:
        kept["properties"] = {name: unchecked(child) for name, child in schema["properties"].items()}
    return kept
