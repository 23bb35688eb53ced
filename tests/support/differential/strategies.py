"""Hypothesis strategies for structural schemas, edits to them, and values of roughly their shape."""

import copy

from hypothesis import strategies as st

from tests.support.differential.judge import RULES
from tests.support.differential.keyword_table import ANY, EMBEDDED, INT_OR_STRING, OPEN, POD
from tests.support.differential.samples import FORMATS

NAMES = st.sampled_from(["a", "b", "c", "x-y", "namespace"])
SIZES = st.integers(0, 3)
INTEGERS = st.integers(-2, 6)
NUMBERS = st.one_of(INTEGERS, st.sampled_from([-0.5, 0.1, 0.3, 1.5, 2.5]))
TEXTS = st.text("abA1-é \n", max_size=4)
SCALARS = {"string": TEXTS, "integer": INTEGERS, "number": NUMBERS, "boolean": st.booleans()}
JSON = st.recursive(
    st.one_of(st.none(), *SCALARS.values()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
SCALAR_RULES = {
    "string": ["size(self) > 1", "self.startsWith('a')", "self.lowerAscii() == self", "self == oldSelf"],
    "integer": ["self % 2 == 0", "6 / self > 1", "self >= oldSelf"],
    "number": ["self * 2.0 > 1.0", "self < 2"],
    "boolean": ["self"],
}


def one_of(*options):
    return st.sampled_from(options)


@st.composite
def schemas(draw, depth=3):
    kinds = [*SCALARS, "string", "int-or-string", "any"]
    if depth:
        kinds = [
            "object",
            "array",
            "object",
            "map",
            "object",
            "array",
            "open",
            "embedded",
            *kinds[: 9 - 2 * depth],
        ]
    match draw(st.sampled_from(kinds)):
        case "object":
            fields = st.dictionaries(NAMES, schemas(depth - 1), min_size=1, max_size=3)
            schema = {"type": "object", "properties": draw(fields)}
        case "array":
            schema = {"type": "array", "items": draw(schemas(depth - 1)), "maxItems": 4}
        case "map":
            schema = {"type": "object", "additionalProperties": draw(schemas(depth - 1)), "maxProperties": 4}
        case "string":
            schema = {"type": "string", "maxLength": 80}
        case other:
            special = {"open": OPEN, "embedded": EMBEDDED, "any": ANY, "int-or-string": INT_OR_STRING}
            schema = dict(special.get(other, {"type": other}))
    for _ in range(draw(one_of(0, 0, 0, 1, 2))):
        schema |= draw(keywords(schema))
    return schema


def keywords(schema):
    """One more keyword that the server allows on this node."""
    kind = schema.get("type")
    options = [*_OPTIONS.get(kind, lambda schema: [])(schema), st.just({"nullable": True})]
    if kind in SCALARS:
        options += [
            _one("enum", st.lists(SCALARS[kind], min_size=1, max_size=3)),
            _one("default", SCALARS[kind]),
            _one("not", _one("enum", st.lists(SCALARS[kind], min_size=1, max_size=3))),
        ]
        if "format" not in schema:
            options.append(one_rule(SCALAR_RULES[kind]))
    return st.one_of(options)


def _one(keyword, operands):
    return operands.map(lambda operand: {keyword: operand})


def one_rule(texts):
    return st.sampled_from(texts).map(lambda text: {RULES: [{"rule": text}]})


def _combined(branches):
    return st.dictionaries(
        one_of("allOf", "anyOf", "oneOf"), st.lists(branches, min_size=1, max_size=2), min_size=1, max_size=1
    )


def _string_options(schema):
    checks = [
        _one("minLength", SIZES),
        _one("maxLength", SIZES),
        _one("pattern", one_of("^a", "b$", r"^\w*$", r"\pL\d", "^.{0,2}$", "(?i)^a+$")),
    ]
    return [*checks, _combined(st.one_of(checks)), _one("format", st.sampled_from(sorted(FORMATS)))]


def _number_options(schema):
    bounds = SCALARS[schema["type"]]
    checks = [
        st.fixed_dictionaries({"minimum": bounds, "exclusiveMinimum": st.booleans()}),
        st.fixed_dictionaries({"maximum": bounds, "exclusiveMaximum": st.booleans()}),
        _one("multipleOf", bounds.filter(lambda factor: factor > 0)),
    ]
    return [*checks, _combined(st.one_of(checks))]


def _array_options(schema):
    items = schema["items"]
    options = [
        _one("minItems", SIZES),
        _one("maxItems", SIZES),
        st.just({"default": []}),
        one_rule(["size(self) != 1"]),
    ]
    if items.get("type") in SCALARS and not items.get("nullable"):
        options += [
            st.just({"x-kubernetes-list-type": "set"}),
            one_rule(["self.isSorted()", "self.min() == self[0]"]),
        ]
    keys = [name for name, field in items.get("properties", {}).items() if field.get("type") in SCALARS]
    if keys:
        keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys[:2]}
        options.append(st.just({**keyed, "items": {**items, "required": keys[:2]}}))
    return options


def _object_options(schema):
    options = [_one("minProperties", SIZES), _one("maxProperties", SIZES)]
    fields = schema.get("properties")
    if not fields:
        return options
    required = _one(
        "required", st.lists(st.sampled_from(sorted(fields)), min_size=1, max_size=2, unique=True)
    )
    options += [required, _combined(required), st.just({"default": {}}), st.just(ANY)]
    for name, field in fields.items():
        spelled = {"x-y": "x__dash__y", "namespace": "__namespace__"}.get(name, name)
        if field.get("type") in ("integer", "number"):
            options.append(one_rule([f"self.{spelled} > 1", f"!has(self.{spelled}) || self.{spelled} < 3"]))
        elif field.get("type") in SCALARS:
            options.append(one_rule([f"has(self.{spelled})", f"!self.?{spelled}.hasValue()"]))
    return options


_OPTIONS = {
    "string": _string_options,
    "integer": _number_options,
    "number": _number_options,
    "array": _array_options,
    "object": _object_options,
}


def _nodes(schema):
    for child in (
        *schema.get("properties", {}).values(),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if child:
            yield from _nodes(child)
    yield schema


@st.composite
def edited(draw, schema):
    schema = copy.deepcopy(schema)
    for _ in range(draw(one_of(1, 2, 3))):
        node = draw(st.sampled_from(list(_nodes(schema))))
        edit = draw(one_of("tighten", "remove", "tighten", "add", "relax", "replace", "tighten"))
        loose = sorted(node.keys() & {"nullable", "default", "enum", "required", "pattern", "format", RULES})
        if edit == "remove" and node.get("properties"):
            del node["properties"][draw(st.sampled_from(sorted(node["properties"])))]
        elif edit == "add" and node.get("type") == "object" and "additionalProperties" not in node:
            field = draw(one_of({"type": "integer"}, {"type": "integer", "default": 1}))
            node.setdefault("properties", {})[draw(NAMES)] = dict(field)
        elif edit == "relax" and loose:
            del node[draw(st.sampled_from(loose))]
        elif edit == "replace":
            replacement = draw(schemas(1))
            node.clear()
            node.update(replacement)
        else:
            node.update(copy.deepcopy(draw(keywords(node))))
    return schema


@st.composite
def near(draw, texts):
    """One of the texts, perhaps with a character added, dropped or replaced."""
    text = draw(st.sampled_from(texts))
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(st.text("019afzTZ.:/-+%@ é", max_size=1)) + text[at + draw(one_of(0, 1)) :]


@st.composite
def values(draw, schema):
    kind = schema.get("type")
    if schema.get("nullable") and draw(one_of(False, False, True)):
        return None
    if kind == "array":
        return draw(st.lists(values(schema["items"]), min_size=draw(one_of(1, 0, 2)), max_size=3))
    if kind == "object":
        return draw(_objects(schema))
    if "enum" in schema and draw(st.booleans()):
        return draw(st.sampled_from(schema["enum"]))
    if "format" in schema:
        return draw(near(FORMATS[schema["format"]]))
    return draw(SCALARS.get(kind, TEXTS | INTEGERS if schema.get("x-kubernetes-int-or-string") else JSON))


@st.composite
def _objects(draw, schema):
    if "additionalProperties" in schema:
        return draw(st.dictionaries(NAMES, values(schema["additionalProperties"]), min_size=1, max_size=2))
    value = dict(POD) if schema.get("x-kubernetes-embedded-resource") else {}
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        value |= draw(st.dictionaries(NAMES, JSON, max_size=2))
    for name, field in schema.get("properties", {}).items():
        if draw(one_of(True, True, True, False)):
            value[name] = draw(values(field))
    return value
