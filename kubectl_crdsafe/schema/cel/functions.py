"""The registry of Kubernetes' CEL functions, and the small libraries: conversions, sums and formats.

The binding has no opaque types, so a URL, an address or a version is a canonical string. That is safe
because the server type-checks every rule. A function reports a CEL error by raising ValueError. The runtime
bounds only a rule's loops, so the bytes that one run may build are counted here.
"""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from kubectl_crdsafe.schema import embedded, go_values
from kubectl_crdsafe.schema.cel.values import Duration, Timestamp, timestamp
from kubectl_crdsafe.schema.formats import FORMATS

DOUBT = "not supported: "
T = TypeVar("T")
Implementation = TypeVar("Implementation", bound=Callable[..., Any])
_MAX_BUILT_BYTES = 16 * 2**20
_spent = ContextVar("spent", default=0)


class Function(NamedTuple):
    name: str
    # For a method, the first is the receiver.
    parameters: tuple[str, ...]
    is_method: bool
    implementation: Callable[..., Any]


REGISTRY: list[Function] = []


def cel_function(*signatures: str) -> Callable[[Implementation], Implementation]:
    """Registers a function under signatures such as `isURL(string)` or `<string>.find(string)`."""

    def register(implementation: Implementation) -> Implementation:
        for signature in signatures:
            receiver, _, call = signature.removeprefix("<").rpartition(">.")
            name, _, arguments = call.removesuffix(")").partition("(")
            parameters = tuple(filter(None, (receiver, *arguments.split(", "))))
            REGISTRY.append(Function(name, parameters, bool(receiver), implementation))
        return implementation

    return register


def required(value: T | None) -> T:
    if value is None:
        raise ValueError("malformed value")
    return value


@cel_function("_doubt(string)")
def doubt(what: str) -> Any:
    raise ValueError(DOUBT + what)


@cel_function("_int(string)")
def _int(text: str) -> int:
    number = int(required(re.fullmatch(r"[-+]?[0-9]+", text))[0])
    return required(number if -(2**63) <= number < 2**63 else None)


@cel_function("_double(string)")
def _double(text: str) -> float:
    if re.fullmatch(r"(?i)[-+]?(inf|infinity)|nan", text):
        return float(text)
    if re.match(r"(?i)[-+]?0x", text):
        doubt("double() of a hexadecimal number")
    number = float(required(re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text))[0])
    return required(number if abs(number) != float("inf") else None)


@cel_function("_bool(string)")
def _bool(text: str) -> bool:
    return required(re.fullmatch("(1|t|T|true|TRUE|True)|0|f|F|false|FALSE|False", text))[1] is not None


@cel_function("_seconds(string)")
def _seconds(text: str) -> str:
    """Go prints a duration without the zeros that C++ pads its fraction with."""
    return re.sub(r"(\.\d*?)0+s", r"\1s", text)


@cel_function("_digits(string)")
def _digits(text: str) -> str:
    return required(re.fullmatch("[0-9]+", text))[0]


@cel_function("_duration(string)")
def _duration(text: str) -> Duration:
    return Duration(required(go_values.parse_go_duration(text)))


@cel_function("_timestamp(string)")
def _timestamp(text: str) -> Timestamp:
    return required(timestamp(go_values.parse_timestamp(text)))


@cel_function("_sum(list)")
def _sum(items: list[Any]) -> Any:
    if isinstance(items[0], str):
        return Duration(sum(required(go_values.parse_go_duration(item)) for item in items))
    total = items[0]
    for item in items[1:]:  # Python's own sum() corrects rounding errors that Go keeps.
        total += item
    return required(total if isinstance(total, float) or -(2**63) <= total < 2**63 else None)


def _as_prefix(is_name: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda text: is_name(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text)


_NAMED_FORMATS: dict[str, Callable[[str], bool]] = {
    "dns1123Label": embedded.is_dns1123_label,
    "dns1123Subdomain": embedded.is_dns1123_subdomain,
    "dns1035Label": embedded.is_dns1035_label,
    "dns1123LabelPrefix": _as_prefix(embedded.is_dns1123_label),
    "dns1123SubdomainPrefix": _as_prefix(embedded.is_dns1123_subdomain),
    "dns1035LabelPrefix": _as_prefix(embedded.is_dns1035_label),
    "qualifiedName": embedded.is_qualified_name,
    "labelValue": embedded.is_label_value,
    **{name: FORMATS[name] for name in ("uri", "uuid", "byte", "date", "datetime")},
}
REGISTRY += [Function(f"format.{name}", (), False, name.__str__) for name in _NAMED_FORMATS]


# These two return a list of at most one item, which the rewritten rule turns into an optional.
@cel_function("_named(string)")
def _named(name: str) -> list[str]:
    return [name] if name in _NAMED_FORMATS else []


@cel_function("_validate(string, string)")
def _validate(name: str, text: str) -> list[list[str]]:
    return [] if _NAMED_FORMATS[name](text) else [[f"not a valid {name}"]]


def reset_spending() -> None:
    _spent.set(0)


@cel_function("_spend(int)")
def spend(size: int) -> bool:
    _spent.set(_spent.get() + max(size, 0))
    if _spent.get() > _MAX_BUILT_BYTES:
        doubt(f"building values past the limit of {_MAX_BUILT_BYTES >> 20} MiB")
    return True
