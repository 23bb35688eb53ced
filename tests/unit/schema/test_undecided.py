"""A check that cannot be evaluated never counts as passed, and is not held against a change that keeps it."""

import sys

import pytest

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.schema.hits import Prediction
from kubectl_crdsafe.schema.replay import Admission, Replay
from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.differential.judge import RULES
from tests.support.differential.keyword_table import NULLABLE, NUMBER, array, set_of


def ruled(schema, text):
    return {**schema, RULES: [{"rule": text}]}


def definition(**fields):
    return Crd(crd(spec=obj(**fields)))


UNCOMPILABLE = {
    "pattern": ({**STRING, "pattern": "(?=a)"}, "pattern"),
    "pattern under not": ({**STRING, "not": {"pattern": "(?=a)"}}, "not"),
    "type": ({"type": "text"}, "type"),
    "syntax": (ruled(STRING, "self =="), RULES),
    "open bracket": (ruled(STRING, "size(self"), RULES),
    "unknown function": (ruled(STRING, "true || self.isFromTheFuture()"), RULES),
    "transformMap": (ruled(STRING, "size([self].transformMap(i, x, x)) == 1"), RULES),
    "error wording": (ruled(STRING, "format.uri().validate(self).value()[0] != ''"), RULES),
}


@pytest.mark.parametrize("check", UNCOMPILABLE)
class TestUncompilable:
    def test_a_new_one_is_undecided_where_it_reaches_an_object(self, check):
        schema, keyword = UNCOMPILABLE[check]
        replay = Replay(definition(x=STRING), definition(x=schema))

        reached = replay.predict(widget(spec={"x": "a"}))

        assert [(found.schema_path, found.keyword) for found in reached.undecided] == [
            (("spec", "x"), keyword)
        ]
        assert reached == Prediction(undecided=replay.unevaluable())
        assert reached == Admission(definition(x=schema)).predict(widget(spec={"x": "a"}))
        assert replay.predict(widget(spec={})) == Prediction()

    def test_an_unchanged_one_is_only_listed(self, check):
        schema, _ = UNCOMPILABLE[check]
        replay = Replay(definition(x=schema), definition(x=schema, y={**INTEGER, "default": 1}))

        assert not replay.predict(widget(spec={"x": "a"})).undecided
        assert len(replay.unevaluable()) == 1


def test_an_unchanged_rule_is_undecided_once_its_value_changes():
    old, new = (
        definition(x=ruled(obj(y=y), "self.isFromTheFuture()")) for y in (INTEGER, {**INTEGER, "default": 1})
    )

    assert Replay(old, new).predict(widget(spec={"x": {}})).undecided
    assert not Replay(old, new).predict(widget(spec={"x": {"y": 2}})).undecided


@pytest.mark.parametrize(
    ("schema", "rule", "value"),
    [
        (array(INTEGER), "self.all(x, self.exists_one(y, x == y))", list(range(200))),
        (STRING, "size(self) == 1", "secret\0"),
        ({**STRING, "format": "byte"}, "size(self) > 0", "secret+/"),
        ({**STRING, "format": "date"}, "string(self) != ''", "2024-01-02"),
        (NUMBER, "'%e'.format([self]) != ''", 1.5),
        (STRING, "self.matches(self)", "(?=secret)"),
        (STRING, "timestamp(0).getHours(self) == 0", "Nowhere/secret"),
        (STRING, "self", "secret"),
        (
            array(obj(s=set_of(INTEGER))),
            "self.all(a, self.exists_one(b, a == b))",
            [{"s": [1, 2]}, {"s": [2, 1]}],
        ),
        (set_of(INTEGER), "size(self + [1]) == 2", [1]),
        (obj(a={"x-kubernetes-preserve-unknown-fields": True}), "self == self", {"a": 2**70}),
    ],
)
def test_what_the_runtime_would_get_wrong_is_undecided(schema, rule, value):
    prediction = Replay(definition(x=schema), definition(x=ruled(schema, rule))).predict(
        widget(spec={"x": value})
    )

    assert not prediction.hits
    assert [found.rule for found in prediction.undecided] == [rule]
    assert "secret" not in repr(prediction)


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("self.sort() == [1, 2, 2] && self.distinct() == [2, 1] && self.slice(1, 2) == [1]", True),
        ("[self].flatten() == self.reverse() && lists.range(2) == [0, 1] && self.includes(1)", True),
        ("self.sortBy(x, -x)[0] == 1", False),
    ],
)
def test_list_functions_of_newer_servers_are_decided(rule, holds):
    prediction = Admission(definition(x=ruled(array(INTEGER), rule))).predict(widget(spec={"x": [2, 1, 2]}))

    assert (len(prediction.hits), prediction.undecided) == (0 if holds else 1, ())


def test_nulls_never_reach_a_python_function():
    """The binding gives up a reference to None each time, which in the end aborts Python 3.11."""
    admission = Admission(definition(x=ruled(array(NULLABLE), "self.sum() == 1 || self.indexOf(null) == 0")))
    manifest, references = widget(spec={"x": [None] * 40}), sys.getrefcount(None)

    assert all(admission.predict(manifest) == Prediction() for _ in range(100))
    assert sys.getrefcount(None) > references - 3000
