"""Each kind of change gets its rule, and each rule has a case where it must stay silent."""

import pytest

from kubectl_crdsafe.core.plan import Action
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.planning import compared

OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
INT_OR_STRING = {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]}
RELAXED = "constraint-relaxed"


def text(**keywords):
    return {**STRING, **keywords}


def number(**keywords):
    return {**INTEGER, **keywords}


def array(items=STRING, **keywords):
    return {"type": "array", "items": items, **{k.replace("_", "-"): v for k, v in keywords.items()}}


def mapping(values):
    return {"type": "object", "additionalProperties": values}


def cel(*rules, **extra):
    return text(**{"x-kubernetes-validations": [{"rule": rule, **extra} for rule in rules]})


def rules_for(old, new):
    return [change.rule.id for change in compared(crd(spec=obj(f=old)), crd(spec=obj(f=new))).changes]


@pytest.mark.parametrize(
    ("wide", "narrow", "rule", "reversed_rule"),
    [
        (obj(a=STRING, b=STRING), obj(a=STRING), "field-removed", "field-added"),
        (OPEN, {**OPEN, **obj(a=STRING)}, "field-constrained", RELAXED),
        (OPEN, {"type": "object"}, "unknown-fields-pruned", RELAXED),
        (mapping(STRING), {"type": "object"}, "unknown-fields-pruned", "field-constrained"),
        ({"type": "number"}, INTEGER, "type-changed", RELAXED),
        (INT_OR_STRING, STRING, "type-changed", RELAXED),
        (obj(a=STRING), STRING, "type-changed", "type-changed"),
        (text(nullable=True), STRING, "nullable-removed", RELAXED),
        (obj(a=STRING), {**obj(a=STRING), "required": ["a"]}, "required-added", RELAXED),
        (STRING, text(enum=["a"]), "enum-narrowed", RELAXED),
        (text(enum=["a", "b"]), text(enum=["a"]), "enum-narrowed", RELAXED),
        (INTEGER, number(minimum=0), "bound-tightened", RELAXED),
        (number(maximum=5), number(maximum=4), "bound-tightened", RELAXED),
        (number(maximum=5), number(maximum=5, exclusiveMaximum=True), "bound-tightened", RELAXED),
        (number(multipleOf=2), number(multipleOf=4), "bound-tightened", RELAXED),
        (STRING, text(minLength=1), "bound-tightened", RELAXED),
        (STRING, text(maxLength=0), "bound-tightened", RELAXED),
        (array(), array(maxItems=3), "bound-tightened", RELAXED),
        (mapping(STRING), {**mapping(STRING), "minProperties": 1}, "bound-tightened", RELAXED),
        (STRING, text(pattern="^a"), "pattern-changed", RELAXED),
        (text(pattern="^b"), text(pattern="^a"), "pattern-changed", "pattern-changed"),
        (number(format="int64"), number(format="int32"), "format-changed", RELAXED),
        (STRING, text(oneOf=[{"minLength": 1}]), "combinator-changed", RELAXED),
        (
            text(anyOf=[{"pattern": "a"}, {"pattern": "b"}]),
            text(anyOf=[{"pattern": "a"}]),
            "combinator-changed",
            RELAXED,
        ),
        (
            text(allOf=[{"pattern": "a"}]),
            text(allOf=[{"pattern": "a"}, {"pattern": "b"}]),
            "combinator-changed",
            RELAXED,
        ),
        (STRING, text(**{"not": {"enum": ["a"]}}), "combinator-changed", RELAXED),
        (array(), array(x_kubernetes_list_type="set"), "list-type-changed", "merging-changed"),
        (OPEN, {**OPEN, "x-kubernetes-map-type": "atomic"}, "merging-changed", "merging-changed"),
        (OPEN, {**OPEN, "x-kubernetes-embedded-resource": True}, *["embedded-resource-changed"] * 2),
        (STRING, cel("self != ''"), "cel-rule-added", RELAXED),
        (STRING, text(default=""), "default-changed", "default-changed"),
        (STRING, text(**{"x-kubernetes-future": 1}), "unknown-change", "unknown-change"),
        (array(mapping(obj(a=STRING))), array(mapping({"type": "object"})), "field-removed", "field-added"),
    ],
)
def test_narrowing_is_told_from_widening(wide, narrow, rule, reversed_rule):
    assert rules_for(wide, narrow) == [rule]
    assert rules_for(narrow, wide) == [reversed_rule]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (text(enum=["a", "b"]), text(enum=["b", "a"])),
        (
            {**obj(a=STRING, b=STRING), "required": ["a", "b"]},
            {**obj(b=STRING, a=STRING), "required": ["b", "a"]},
        ),
        (cel("self != 'a'", "self != 'b'"), cel("self != 'b'", "self != 'a'")),
        (number(minimum=1), number(minimum=1.0)),
        (number(maximum=2**63 - 1), number(maximum=9223372036854776000)),
        (STRING, text(nullable=False, default=None, description="", enum=[], pattern="")),
        ({"type": "object"}, {"type": "object", "properties": {}, "required": []}),
        (cel("true"), cel("true", message="")),
    ],
)
def test_order_spelling_and_what_the_server_drops_are_no_change(one, other):
    assert compared(crd(spec=obj(f=one)), crd(spec=obj(f=other))).action is Action.UNCHANGED


@pytest.mark.parametrize(
    ("old", "new"),
    [(STRING, text(description="A name.")), (cel("self != 'a b'"), cel("self  !=\n 'a b'", message="no"))],
)
def test_wording_is_written_but_only_counted(old, new):
    comparison = compared(crd(spec=obj(f=old)), crd(spec=obj(f=new)))

    assert (comparison.action, comparison.changes, comparison.descriptions_changed) == (Action.UPDATE, (), 1)


def test_space_inside_a_cel_string_is_meaning():
    assert "cel-rule-added" in rules_for(cel("self != 'a b'"), cel("self != 'ab'"))


def test_constraints_inside_a_new_optional_field_narrow_nothing():
    strict = {**obj(name=text(minLength=3, default="abc")), "required": ["name"]}

    assert rules_for(obj(a=STRING), obj(a=STRING, b=strict)) == ["field-added"]


def test_naming_what_every_resource_has_is_no_change_but_constraining_the_name_is():
    def root(**properties):
        made = crd()
        made["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] |= properties
        return made

    assert compared(root(kind=STRING, metadata={"type": "object"}), root()).changes == ()
    changes = compared(root(), root(metadata=obj(name=text(maxLength=5)))).changes
    assert [(change.rule.id, change.path) for change in changes] == [("field-constrained", ".metadata.name")]


def test_server_defaults_are_no_change():
    live = crd(conversion={"strategy": "None"}, versions=[version(), version("v2", storage=False)])
    live["spec"]["names"] |= {"singular": "widget", "listKind": "WidgetList"}
    versions = [version("v2", storage=False, subresources={}, deprecated=False), version()]

    assert compared(live, crd(preserveUnknownFields=False, versions=versions)).action is Action.UNCHANGED


V2 = version("v2", storage=False)
NAMES = {"kind": "Widget", "plural": "widgets"}
COLUMN = {"name": "Size", "type": "integer", "jsonPath": ".spec.size"}
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://127.0.0.1"}}}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"scope": "Cluster"}, ["immutable-field-changed"]),
        ({}, {"names": {**NAMES, "kind": "Thing"}}, ["immutable-field-changed"]),
        ({"names": {**NAMES, "shortNames": ["w"]}}, {}, ["names-changed"]),
        ({}, {"versions": [version(), V2]}, ["version-added"]),
        ({"versions": [version(), V2]}, {}, ["version-removed"]),
        (
            {"versions": [version(), V2]},
            {"versions": [version(), {**V2, "served": False}]},
            ["version-unserved"],
        ),
        ({}, {"versions": [version(deprecated=True)]}, ["version-deprecated"]),
        (
            {"versions": [version(), V2]},
            {"versions": [version(storage=False), version("v2")]},
            ["storage-version-changed"],
        ),
        ({}, {"conversion": WEBHOOK}, ["conversion-changed"]),
        ({}, {"versions": [version(subresources={"status": {}})]}, ["subresource-changed"]),
        ({}, {"versions": [version(additionalPrinterColumns=[COLUMN])]}, ["printer-columns-changed"]),
        (
            {"versions": [version(selectableFields=[{"jsonPath": ".spec.size"}])]},
            {},
            ["selectable-fields-changed"],
        ),
        ({}, {"metadata": {"labels": {"a": "b"}}}, ["metadata-changed"]),
        ({"metadata": {"labels": {"added-by": "someone"}}}, {}, []),
        ({"preserveUnknownFields": True}, {}, ["unknown-change"]),
        ({}, {"versions": [version(novelty=1)]}, ["unknown-change"]),
    ],
)
def test_changes_outside_the_schema(old, new, expected):
    assert [change.rule.id for change in compared(crd(**old), crd(**new)).changes] == expected
