"""What a change is blamed for. tests/e2e/schema has the real server's word on each keyword."""

import copy
import subprocess
import sys

import pytest

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Each, format_path
from kubectl_crdsafe.schema.consequences import is_enforced
from kubectl_crdsafe.schema.hits import Effect, Hit, Prediction
from kubectl_crdsafe.schema.replay import Admission, Replay
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.differential.judge import RULES
from tests.support.differential.keyword_table import (
    ANY,
    EMBEDDED,
    NULLABLE,
    OPEN,
    POD,
    array,
    mapping,
    set_of,
)

PAIR = obj(a=STRING, b=INTEGER)


def predict(old, new, spec):
    return Replay(Crd(crd(spec=old)), Crd(crd(spec=new))).predict(widget(spec=spec))


def summary(prediction):
    assert not prediction.undecided
    return [f"{hit.effect} {format_path(hit.path)} {hit.rule or hit.keyword}" for hit in prediction.hits]


def ruled(schema, *texts):
    return {**schema, RULES: [{"rule": text} for text in texts]}


@pytest.mark.parametrize(
    ("old", "new", "value", "effect", "path", "schema_path", "keyword"),
    [
        (array(PAIR), array(obj()), [{"b": 1}], "loses-data", (0, "b"), (Each.ITEM, "b"), "properties"),
        (mapping(NULLABLE), mapping(STRING), {"k": None}, "loses-data", ("k",), (Each.VALUE,), "nullable"),
        (obj(), obj(a={**STRING, "default": ""}), {}, "gains-default", ("a",), ("a",), "default"),
        (PAIR, {**PAIR, "required": ["a"]}, {}, "invalid", ("a",), ("a",), "required"),
        ({"type": "boolean"}, {"x-kubernetes-int-or-string": True}, True, "invalid", (), (), "type"),
        (INTEGER, {**INTEGER, "format": "int32"}, 2**31, "invalid", (), (), "format"),
        (STRING, {**STRING, "format": "k8s-short-name"}, "A", "invalid", (), (), "format"),
        pytest.param(
            STRING, {**STRING, "format": "duration"}, "1" * 5000 + "s", "invalid", (), (), "format", id="long"
        ),
        (
            OPEN,
            {**ANY, "properties": {"a": obj()}},
            {"a": {"b": 1}},
            "loses-data",
            ("a", "b"),
            ("a", "b"),
            "properties",
        ),
        (array(STRING), set_of(STRING), ["a", "a"], "invalid", (1,), (), "x-kubernetes-list-type"),
        (
            OPEN,
            EMBEDDED,
            {**POD, "metadata": 1},
            "invalid",
            ("metadata",),
            (),
            "x-kubernetes-embedded-resource",
        ),
        (PAIR, {**PAIR, "allOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, "invalid", (), (), "allOf"),
        (mapping(STRING), mapping(INTEGER), {"007": "a"}, "invalid", ("007",), (Each.VALUE,), "type"),
    ],
)
def test_a_hit_names_the_value_and_the_keyword(old, new, value, effect, path, schema_path, keyword):
    hits = predict(obj(x=old), obj(x=new), {"x": value}).hits

    found = [(hit.effect, hit.version, hit.path, hit.schema_path, hit.keyword) for hit in hits]
    expected = (effect, "v1", ("spec", "x", *path), ("spec", "x", *schema_path), keyword)
    assert found == [expected]


def test_a_value_emptied_by_its_new_type_is_one_loss():
    prediction = predict(obj(x=PAIR), obj(x=STRING), {"x": {"a": "1", "b": 2}})

    assert summary(prediction) == ["loses-data .spec.x type", "invalid .spec.x type"]


@pytest.mark.parametrize(
    ("field", "value", "expendable"),
    [
        (INTEGER, 1, False),
        (NULLABLE, None, True),
        ({**INTEGER, "default": 1}, 1, True),
        ({**INTEGER, "default": 1}, 2, False),
        ({"x-kubernetes-preserve-unknown-fields": True, "default": 1}, True, False),
        ({**obj(a={**STRING, "default": "x"}), "default": {}}, {"a": "x"}, True),
    ],
)
def test_a_lost_null_or_default_is_expendable(field, value, expendable):
    (hit,) = predict(obj(x=field), obj(), {"x": value}).hits

    assert hit.expendable is expendable


def test_a_lost_status_is_expendable():
    old = crd()
    old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = PAIR

    prediction = Replay(Crd(old), Crd(crd())).predict({**widget(), "status": {"a": "x"}})

    assert prediction.hits == (
        Hit(Effect.LOSES_DATA, "v1", ("status",), ("status",), "properties", "", True),
    )


def test_switching_pruning_on_loses_unknown_fields():
    replay = Replay(Crd(crd(preserveUnknownFields=True)), Crd(crd()))

    assert summary(replay.predict(widget(spec={"colour": "red"}))) == ["loses-data .spec.colour properties"]


@pytest.mark.parametrize(
    ("old", "new", "blamed"),
    [
        pytest.param(ruled(PAIR, "self.b > 5"), ruled(PAIR, "self.b > 6"), [], id="reworded"),
        pytest.param(
            ruled(PAIR, "self.b > 5"), ruled(PAIR, "self.b > oldSelf.b"), ["self.b > oldSelf.b"], id="worse"
        ),
        pytest.param(
            ruled(PAIR, "self.b > 5"), ruled(PAIR, "self.b > 5", "self.b > 6"), ["self.b > 6"], id="added"
        ),
        pytest.param(
            ruled({**PAIR, "required": ["a"]}, "self.b > 5"), ruled(PAIR, "self.b > 5"), [], id="unmasked"
        ),
        pytest.param(
            {**PAIR, "required": ["a"]},
            ruled({**PAIR, "required": ["a"]}, "self.b > 5"),
            ["self.b > 5"],
            id="behind-an-old-failure",
        ),
    ],
)
def test_an_invalid_object_is_blamed_only_for_new_rules(old, new, blamed):
    assert [hit.rule for hit in predict(old, new, {"b": 1}).hits] == blamed


def test_a_rule_that_breaks_on_a_missing_field_does_not_echo_it():
    prediction = predict(PAIR, ruled({**PAIR, "required": ["a"]}, "self.a == 'x'"), {})

    assert summary(prediction) == ["invalid .spec.a required"]


def test_an_unchanged_rule_sees_a_new_default():
    old = ruled(PAIR, "!has(self.b)")
    new = ruled(obj(a=STRING, b={**INTEGER, "default": 1}), "!has(self.b)")

    assert summary(predict(old, new, {})) == ["gains-default .spec.b default", "invalid .spec !has(self.b)"]


def test_an_unchanged_rule_sees_a_new_type():
    old, new = (ruled(obj(n={"type": kind}), "type(self.n) == int") for kind in ("integer", "number"))

    assert summary(predict(old, new, {"n": 1})) == ["invalid .spec type(self.n) == int"]


def test_the_inputs_are_left_alone():
    old = Crd(crd(spec=obj(x=array(PAIR))))
    new = Crd(crd(spec=obj(x=array(ruled(obj(c={**obj(), "default": {}}), "has(self.c)")))))
    inputs = [old.manifest, new.manifest, widget(spec={"x": [{"a": "x"}]})]
    untouched = copy.deepcopy(inputs)

    assert Replay(old, new).predict(inputs[2]).hits
    assert Admission(new).predict(inputs[2]).hits
    assert inputs == untouched


def test_importing_the_engine_loads_no_heavy_library():
    script = "import sys, kubectl_crdsafe.schema.replay; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert not {"jsonschema_rs", "cel_expr_python", "re2"} & set(loaded.split())


class TestAdmission:
    def test_unknown_fields_are_named_and_defaults_are_not(self):
        admission = Admission(Crd(crd(spec=obj(a={**STRING, "default": "x"}, b=INTEGER))))

        prediction = admission.predict(widget(spec={"b": None, "colour": "red"}, lables={}))

        assert summary(prediction) == [
            "loses-data .spec.colour properties",
            "loses-data .metadata.lables properties",
        ]

    @pytest.mark.parametrize(("subresources", "count"), [({"status": {}}, 0), ({}, 2)])
    def test_a_status_subresource_discards_the_status(self, subresources, count):
        served = version(subresources=subresources)
        served["schema"]["openAPIV3Schema"]["properties"]["status"] = PAIR

        prediction = Admission(Crd(crd(versions=[served]))).predict({**widget(), "status": {"a": 1, "c": 1}})

        assert len(prediction.hits) == count

    def test_transition_rules_do_not_run(self):
        admission = Admission(Crd(crd(spec=ruled(PAIR, "self != oldSelf"))))

        assert admission.predict(widget(spec={})) == Prediction()


@pytest.mark.parametrize(("minor", "keywords"), [(35, {"maximum"}), (36, {"maximum", "format"})])
def test_a_bound_that_overflows_as_a_double_refuses_every_value(minor, keywords):
    new = obj(x={**INTEGER, "maximum": 2**63 - 1})

    hits = predict(obj(x=INTEGER), new, {"x": 1}).hits

    assert {hit.keyword for hit in hits if is_enforced(hit, Crd(crd(spec=new)), minor)} == keywords
