"""What a YAML scalar means to kubectl, which resolves it with go-yaml v2 and passes it through JSON."""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

STANDARD_TAG = "tag:yaml.org,2002:"

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **dict.fromkeys([".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"], math.inf),
    **dict.fromkeys(["-.inf", "-.Inf", "-.INF"], -math.inf),
}
_INTEGER = re.compile(
    r"(?P<sign>[-+]?)(?:0[xX](?P<hex>[0-9a-fA-F]+)|0[bB](?P<binary>[01]+)|0[oO]?(?P<octal>[0-7]+)"
    r"|(?P<decimal>0|[1-9][0-9]{0,19}))|0b(?P<signed_binary>[-+][01]+)"
)
_BASES = {"hex": 16, "decimal": 10, "octal": 8, "binary": 2, "signed_binary": 2}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# After a leading dot, an underscore counts only between digits.
_DOT_FLOAT = re.compile(r"\.[0-9](_?[0-9])*([eE][-+]?[0-9](_?[0-9])*)?")
_TAGGED_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
_INT64, _UINT64 = range(-(2**63), 2**63), range(2**64)


def resolve_plain(text: str) -> Scalar:
    """The meaning of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _finite(text, text) if _DOT_FLOAT.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and (form := match.lastgroup):
        number = int((match["sign"] or "") + match[form], _BASES[form])
        if number in _INT64 or (number in _UINT64 and "+" not in digits):
            return number
    return _finite(digits, text) if _FLOAT.fullmatch(digits) else text


def _finite(digits: str, otherwise: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else otherwise


def resolve_tagged(text: str, tag: str) -> Scalar:
    """The meaning of a tagged scalar. A tag that go-yaml does not know leaves it a string."""
    name = tag.removeprefix(STANDARD_TAG) if tag.startswith(STANDARD_TAG) else ""
    if name == "binary":
        return _decode_binary(text)
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"a value tagged !!{name} is not one")
    return float(value) if name == "float" and isinstance(value, int) else value


def _decode_binary(text: str) -> str:
    try:
        data = base64.b64decode(re.sub("[\r\n]", "", text), validate=True)
    except ValueError:
        raise ValueError("a value tagged !!binary is not base64") from None
    # Go's JSON encoder writes one replacement character for each byte that is not UTF-8.
    return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))


def json_value(value: Scalar) -> Scalar:
    """The value after a trip through Go's JSON, where a number is an int64 if it can be, or else a double."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity or NaN, so .inf and .nan need quotes")
        if not value.is_integer():
            return value
        value = int(value) if abs(value) < 2**53 else _shortest_integer(value)
    return float(value) if isinstance(value, int) and value not in _INT64 else value


def _shortest_integer(value: float) -> int:
    """Go prints the fewest digits that identify a double, and pads them with zeros."""
    return int(Decimal(repr(value)))


def json_key(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value in _INT64:
        return str(value)
    if isinstance(value, float):
        return _float_key(value)
    raise ValueError("a key must be a string, a number or a boolean")


def _float_key(value: float) -> str:
    """Go's shortest `%g` of a 32-bit float."""
    single = _to_single(value)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    digits = next(count for count in range(1, 10) if _to_single(float(f"{single:.{count}g}")) == single)
    scientific = f"{single:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{float(scientific):.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 6 else scientific


def _to_single(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
