"""Kubernetes' CEL library for quantities.

`isInteger` depends on how a quantity was written: `1` is one, `1000m` is not, and yet the two are equal.
So a quantity is the list [nano-units as text, mark], and the mark is `0` or `0.0`, which CEL holds equal.
"""

import math
import re
from fractions import Fraction
from typing import Any

from kubectl_crdsafe.schema.cel.functions import cel_function, doubt, required

Quantity = list[Any]
_NANO = 10**9
_MAX_INT64 = 2**63 - 1
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_SYNTAX = re.compile(r"([-+]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([-+]?[0-9]+))")


def _pack(nanos: int, whole: bool) -> Quantity:
    return [str(nanos), 0 if whole else 0.0]


def _unpack(quantity: Quantity | int) -> tuple[int, bool]:
    if isinstance(quantity, int):
        return quantity * _NANO, True
    return int(quantity[0]), isinstance(quantity[1], int)


def _parse(text: str) -> Quantity | None:
    if not text or not (found := _SYNTAX.fullmatch(text)):
        return None
    sign, written, fraction, suffix, exponent = found.groups("")
    digits = written.lstrip("0") or "0"
    amount = Fraction(int(digits + fraction), 10 ** len(fraction))
    if suffix in _BINARY:
        amount = min(amount * 2 ** _BINARY[suffix], Fraction(_MAX_INT64))
        fits = whole = not fraction and len(digits) + _BINARY[suffix] * 3 // 10 <= 14
    else:
        power = int(exponent) if exponent else _DECIMAL[suffix]
        if abs(power) > 1000:
            doubt("a quantity with such an exponent")
        amount *= Fraction(10) ** power
        fits = len(digits + fraction) <= 18 and power - len(fraction) >= -9
        whole = fits and power >= len(fraction)
    if not fits and not written + fraction:
        return None
    return _pack(math.ceil(amount * _NANO) * (-1 if sign == "-" else 1), whole)


@cel_function("isQuantity(string)")
def _is_quantity(text: str) -> bool:
    return _parse(text) is not None


@cel_function("quantity(string)")
def _quantity(text: str) -> Quantity:
    return required(_parse(text))


@cel_function("sign(list)", "<list>.sign()")
def _sign(quantity: Quantity) -> int:
    return _compare(quantity, 0)


@cel_function("<list>.compareTo(list)")
def _compare(left: Quantity, right: Quantity | int) -> int:
    difference = _unpack(left)[0] - _unpack(right)[0]
    return (difference > 0) - (difference < 0)


@cel_function("<list>.isGreaterThan(list)")
def _is_greater(left: Quantity, right: Quantity) -> bool:
    return _compare(left, right) > 0


@cel_function("<list>.isLessThan(list)")
def _is_less(left: Quantity, right: Quantity) -> bool:
    return _compare(left, right) < 0


@cel_function("<list>.isInteger()")
def _is_integer(quantity: Quantity) -> bool:
    nanos, whole = _unpack(quantity)
    return whole and abs(nanos) <= _MAX_INT64 * _NANO


@cel_function("<list>.asInteger()")
def _as_integer(quantity: Quantity) -> int:
    return required(_unpack(quantity)[0] // _NANO if _is_integer(quantity) else None)


@cel_function("<list>.asApproximateFloat()")
def _as_float(quantity: Quantity) -> float:
    nanos = _unpack(quantity)[0]
    return nanos / _NANO if nanos.bit_length() < 1050 else math.inf * _sign(quantity)


@cel_function("<list>.add(list)", "<list>.add(int)")
def _add(left: Quantity, right: Quantity | int) -> Quantity:
    (first, first_whole), (second, second_whole) = _unpack(left), _unpack(right)
    if not second:
        return left
    return _pack(first + second, second_whole and (first_whole or not first))


@cel_function("<list>.sub(list)", "<list>.sub(int)")
def _subtract(left: Quantity, right: Quantity | int) -> Quantity:
    nanos, whole = _unpack(right)
    return _add(left, _pack(-nanos, whole))
