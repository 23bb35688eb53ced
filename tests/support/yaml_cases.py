"""YAML whose meaning is in doubt. Unit tests check our reading of it, and end-to-end tests kubectl's."""

from hypothesis import strategies as st

SCALARS = {
    "=": "=",
    "y": True,
    "n": False,
    "on": True,
    "OFF": False,
    "oN": "oN",
    "~": None,
    "": None,
    "<<": "<<",
    "1e3": 1000,
    "1.0": 1,
    "-0.0": 0,
    "1.5": 1.5,
    ".5_0": 0.5,
    "._5": "._5",
    "0o17": 15,
    "017": 15,
    "08": 8,
    "0x_1F": 31,
    "0b-1": -1,
    "1__000": 1000,
    "1:30": "1:30",
    "2024-01-02": "2024-01-02",
    "\u0661\u0662": "\u0661\u0662",
    "9223372036854775807": 2**63 - 1,
    "9223372036854775808": 2.0**63,
    "9.007199254740993e18": 9007199254740993000,
    "0xffffffffffffffff": 2.0**64,
    "+0xffffffffffffffff": "+0xffffffffffffffff",
    "1e999": "1e999",
    "'1'": "1",
    r'''"é \'a\' \\'"''': "é 'a' \\'",
    "!!str 1": "1",
    "!!int '2'": 2,
    "!!float 1": 1,
    "!!bool 'y'": True,
    "!custom 3": "3",
    "! 4": "4",
    "!!binary aGk=": "hi",
    "!!binary 4oI=": "\ufffd\ufffd",
}

STRUCTURES = {
    "{200: a, y: b, 0x10: c, 'on': d}": {"200": "a", "true": "b", "16": "c", "on": "d"},
    "{1.0: a, 1e6: b, 1.23456789: c, .inf: d}": {"1": "a", "1e+06": "b", "1.2345679": "c", ".inf": "d"},
    "{a: 1, a: 2}": {"a": 2},
    "{a: 1, <<: {a: 2, b: 2}, b: 3}": {"a": 2, "b": 3},
    "{<<: [{a: 1}, {a: 2, b: 2}]}": {"a": 1, "b": 2},
    "{'<<': {a: 1}}": {"<<": {"a": 1}},
    "{!!merge <<: {a: 1}}": {"a": 1},
    "{base: &base {a: 1}, more: {<<: *base, b: 2}}": {"base": {"a": 1}, "more": {"a": 1, "b": 2}},
    "{&key k: 1, b: *key, &number 1.0: x, c: *number}": {"k": 1, "b": "k", "1": "x", "c": 1},
    "[&a 1, *a, &a 2, *a]": [1, 1, 2, 2],
    "!!set {a, b}": {"a": None, "b": None},
}

REFUSED = {
    ".inf": "no infinity",
    "[.NaN]": "no infinity",
    "{~: a}": "a key must be",
    "{[a]: b}": "a key must be",
    "{18446744073709551615: a}": "a key must be",
    "!!int 1.5": "!!int",
    "!!binary '*'": "not base64",
    "{<<: 1}": "<< takes a mapping",
    "*nowhere": "no anchor",
    "&loop [*loop]": "contains itself",
    "a\x00": "control characters",
}

_NUMBER_PARTS = [*"0178_.+-eExXoObBaF:", "0x", "0b", "0o", "00", "1e", "e-7", "9" * 9, "4294967296"]
_WORDS = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "~", "=", "inf", "nan"]

# Text that is a plain scalar after `key: `, and that looks more or less like a number or a keyword.
plain_scalars = st.one_of(
    st.lists(st.sampled_from(_NUMBER_PARTS), min_size=1, max_size=6).map("".join),
    st.builds(
        lambda word, case: case(word), st.sampled_from(_WORDS), st.sampled_from([str, str.upper, str.title])
    ),
    st.integers(-(2**65), 2**65).flatmap(lambda n: st.sampled_from([f"{n}", f"{n:#x}", f"{n:#o}", f"{n:_}"])),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
).filter(lambda text: text != "-" and not text.endswith(":") and not text.startswith(("---", "...")))

_SYNTAX = [*" \n\n\t\r#:-?'\"\\|>&*!%@`,[]{}a\0\x7f\x85\xa0\u2028\ufeffé😀", "---", "...", "<<", ": ", " #"]
_strings = st.one_of(plain_scalars, st.lists(st.sampled_from(_SYNTAX), max_size=8).map("".join), st.text())
_numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(-1e15, 1e15).filter(lambda n: not n.is_integer())
json_values = st.recursive(
    st.one_of(_strings, st.none() | st.booleans() | _numbers),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(_strings, inner, max_size=4),
    max_leaves=10,
)
