"""A change of each schema keyword, with values on both sides of it."""

from tests.support.builders import INTEGER, STRING, obj
from tests.support.differential.judge import ABSENT, Case
from tests.support.differential.samples import FORMATS

NUMBER, BOOLEAN = {"type": "number"}, {"type": "boolean"}
ANY = {"x-kubernetes-preserve-unknown-fields": True}
OPEN = {"type": "object", **ANY}
EMBEDDED = {**OPEN, "x-kubernetes-embedded-resource": True}
INT_OR_STRING = {"x-kubernetes-int-or-string": True}
NULLABLE = {**STRING, "nullable": True}
PAIR = obj(a=STRING, b=INTEGER)
POD = {"apiVersion": "v1", "kind": "Pod"}
EVERY_TYPE = ["a", 1, 1.5, True, None, {}, {"a": "x"}, [], ["a"], [{"a": "x"}], 2**63 - 1, 1e19]


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def mapping(values, **keywords):
    return {"type": "object", "additionalProperties": values, **keywords}


def set_of(items):
    return {**array(items), "x-kubernetes-list-type": "set"}


def map_list(items, *keys):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}
    return {**array({**items, "required": list(keys)}), **keyed}


def adding(schema, values, **keywords):
    return Case(schema, {**schema, **keywords}, values)


PRUNING = [
    Case(STRING, None, ["a", ABSENT]),
    Case(None, STRING, ["a", ABSENT]),
    Case(PAIR, obj(a=STRING), [{"a": "x"}, {"b": 0}, {"a": "x", "b": 1, "c": 2}]),
    Case(array(PAIR), array(obj(a=STRING)), [[], [{"a": "x"}, {"b": 1}]]),
    Case(mapping(PAIR), mapping(obj(a=STRING)), [{"k": {"b": 1}, "007": {"b": 1}}, {"k": {"a": "x"}}]),
    Case(mapping(STRING), obj(a=STRING), [{"a": "x"}, {"a": "x", "b": "y"}]),
    Case(OPEN, obj(a=STRING), [{"a": "x"}, {"a": "x", "b": {"c": 1}}]),
    Case(OPEN, {**obj(a=PAIR), **ANY}, [{"a": {"c": 1}, "d": {"e": None}}, {"a": {"b": 1}}]),
    Case(OPEN, mapping(True), [{"a": 1, "b": None}, {"a": {"b": 1}}, {"a": [{"b": 1}]}]),
    Case(OPEN, mapping(True, properties={"a": PAIR}), [{"a": {"b": 1}, "c": 1}, {"c": {"d": 1}}]),
    Case(OPEN, mapping(False), [{}, {"a": 1}]),
    Case(array(OPEN), array(PAIR, **ANY), [[{"a": "x", "c": 1}]]),
    Case(PAIR, OPEN, [{"a": "x"}]),
    Case(NULLABLE, STRING, [None, "a"]),
    Case(mapping(NULLABLE), mapping(STRING), [{"a": None, "b": "x"}]),
    Case(array(NULLABLE), array(STRING), [["a", None], ["a"]]),
    *(
        Case({**ANY, "nullable": True}, new, EVERY_TYPE)
        for new in (
            STRING,
            INTEGER,
            NUMBER,
            BOOLEAN,
            PAIR,
            array(STRING),
            INT_OR_STRING,
            {**STRING, "format": "date"},
        )
    ),
]

EMBEDDED_RESOURCES = [
    Case(
        OPEN,
        EMBEDDED,
        [
            *(
                POD,
                {},
                {"kind": "Pod"},
                {**POD, "kind": "a b"},
                {**POD, "apiVersion": "a/b/c"},
                {**POD, "kind": 1},
            ),
            *(
                {**POD, "metadata": metadata}
                for metadata in (
                    *({"name": "A b"}, {"name": "a/b"}, {"namespace": "A"}, {"colour": "red"}, {"name": 1}),
                    *({"labels": {"a": "b c"}}, {"labels": {"a": 1}}, {"annotations": {"A.b/c": "d e"}}),
                    *({"annotations": {"a b": ""}}, {"finalizers": ["a b"]}, {"generation": -1}),
                )
            ),
        ],
    ),
    Case(
        EMBEDDED,
        {**obj(spec=PAIR), "x-kubernetes-embedded-resource": True},
        [{**POD, "spec": {}, "other": 1}],
    ),
    Case(EMBEDDED, obj(metadata=obj()), [{**POD, "metadata": {"name": "a"}}]),
]

DEFAULTING = [
    adding(STRING, [ABSENT, "b", ""], default="a"),
    adding(BOOLEAN, [ABSENT, True], default=False),
    Case(None, {**obj(a={**STRING, "default": "x"}), "default": {}}, [ABSENT]),
    Case(array(PAIR), array(obj(a={**STRING, "default": "x"}, b=INTEGER)), [[{}, {"a": "y"}], []]),
    Case(mapping(obj()), mapping(obj(a={**INTEGER, "default": 0})), [{"k": {}}, {}]),
    Case(NULLABLE, {**STRING, "default": "a"}, [None]),
    Case(NULLABLE, {**NULLABLE, "default": "a"}, [None, ABSENT]),
    Case(array(NULLABLE), array({**STRING, "default": "a"}), [[None, "b"]]),
    Case(mapping(NULLABLE), mapping({**STRING, "default": "a"}), [{"k": None}]),
    Case({**STRING, "default": "a"}, {**STRING, "default": "b"}, [ABSENT]),
    Case(obj(), {**obj(a={**STRING, "default": "x"}), "required": ["a"]}, [{}]),
]

NUMBERS = [-3, -1, -0.5, 0, 0.3, 0.5, 1, 1.5, 2, 3, 4.5, 2**53 + 1]
VALIDATION = [
    adding(STRING, ["a", "b", "A", ""], enum=["a", ""]),
    adding(NULLABLE, [None, "a"], enum=["a", None]),
    adding(NUMBER, NUMBERS, enum=[1, 4.5]),
    adding(INT_OR_STRING, [1, "1", 65, "A"], enum=[1, "A"]),
    adding(ANY, EVERY_TYPE, enum=[True, {"a": "x"}, ["a"]]),
    adding(STRING, ["ab", "éé", "😀😀", "abc", "a"], minLength=2, maxLength=2),
    *(
        adding(STRING, ["abc", "abc\n", "x abc", "é", "٣", "3", "ABC", "a\u00a0"], pattern=pattern)
        for pattern in (
            "^abc$",
            "abc",
            r"^\d$",
            r"^\pL+$",
            r"^\w+\z",
            "(?i)^[[:lower:]]+$",
            r"\s",
            r"\Qx a\E",
            "^.$",
        )
    ),
    *(
        adding(NUMBER, NUMBERS, **bounds)
        for bounds in (
            *({"minimum": 1}, {"maximum": 1}, {"minimum": 0.5}, {"maximum": -0.5}, {"maximum": 2**53}),
            *({"minimum": 1, "exclusiveMinimum": True}, {"maximum": 1.5, "exclusiveMaximum": True}),
            *({"multipleOf": 2}, {"multipleOf": 1.5}, {"multipleOf": 0.1}),
        )
    ),
    adding(INTEGER, [-1, 0, 3, 4], minimum=0, multipleOf=3),
    adding(array(STRING), [[], ["a"], ["a", "b"]], minItems=1, maxItems=1),
    adding(mapping(STRING), [{}, {"a": ""}, {"a": "", "b": ""}], minProperties=1, maxProperties=1),
    adding(PAIR, [{}, {"a": ""}, {"a": "", "b": 0}], required=["a", "b"]),
    Case(mapping(STRING), mapping({**STRING, "maxLength": 1}), [{"007": "ab", "a/b": "ab", "ok": "a"}]),
    *(
        adding(
            PAIR,
            [{}, {"a": "x"}, {"b": 1}, {"a": "x", "b": 1}],
            **{name: [{"required": [key]} for key in "ab"]},
        )
        for name in ("allOf", "anyOf", "oneOf")
    ),
    adding(PAIR, [{}, {"a": "x"}, {"a": "y"}], **{"not": {"properties": {"a": {"enum": ["x"]}}}}),
    adding(NULLABLE, [None, "a", "::1", "1.2.3.4"], anyOf=[{"format": "ipv4"}, {"format": "ipv6"}]),
    adding(INT_OR_STRING, [1, "a", "5%"], anyOf=[INTEGER, STRING], pattern="%$"),
    Case(array(STRING), set_of(STRING), [["a", "b"], ["a", "b", "a", "a"]]),
    Case(array(INT_OR_STRING), set_of(INT_OR_STRING), [[1, "1"], [1, 1]]),
    *(
        Case(
            array(PAIR),
            map_list(PAIR, *keys),
            [[{"a": "x", "b": 1}, {"a": "x", "b": b}] for b in (1, 2)] + [[{}]],
        )
        for keys in ("a", "ab")
    ),
    # Already invalid: once for the same reason, once for another.
    Case({**STRING, "maxLength": 3}, {**STRING, "maxLength": 2}, ["abcd", "abc"]),
    Case({**PAIR, "required": ["a"]}, {**PAIR, "required": ["a", "b"]}, [{}, {"b": 1}]),
]

STRING_FORMATS = [
    *(adding(STRING, texts, format=name) for name, texts in FORMATS.items()),
    *(adding(STRING, ["", "?"], format=name) for name in ("password", "unheard-of")),
]
