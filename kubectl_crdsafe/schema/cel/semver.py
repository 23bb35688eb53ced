"""Kubernetes' CEL library for semantic versions. A version is its text, less the build."""

import re
from typing import Any

from kubectl_crdsafe.schema.cel.functions import cel_function, required

_NUMBER = "(?:0|[1-9][0-9]*)"
_LABEL = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SYNTAX = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_LABEL}(?:\.{_LABEL})*)?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def _parse(text: str, normalize: bool) -> str | None:
    if normalize:
        parts = [_without_zeros(part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    if not (found := _SYNTAX.fullmatch(text)):
        return None
    core, _, release = found[1].partition("-")
    numbers = [label for label in f"{core}.{release}".split(".") if label.isdigit()]
    return found[1] if all(len(number) <= 20 and int(number) < 2**64 for number in numbers) else None


def _without_zeros(part: str) -> str:
    if len(part) <= 1:
        return part
    part = part.lstrip("0")
    return part if part[:1].isdigit() else f"0{part}"


def _precedence(version: str) -> tuple[Any, ...]:
    core, _, release = version.partition("-")
    labels = [(0, int(label)) if label.isdigit() else (1, label) for label in release.split(".")]
    return *map(int, core.split(".")), not release, labels


@cel_function("isSemver(string)", "isSemver(string, bool)")
def _is_semver(text: str, normalize: bool = False) -> bool:
    return _parse(text, normalize) is not None


@cel_function("semver(string)", "semver(string, bool)")
def _semver(text: str, normalize: bool = False) -> str:
    return required(_parse(text, normalize))


@cel_function("<string>.major()")
def _major(version: str) -> Any:
    return _precedence(version)[0]


@cel_function("<string>.minor()")
def _minor(version: str) -> Any:
    return _precedence(version)[1]


@cel_function("<string>.patch()")
def _patch(version: str) -> Any:
    return _precedence(version)[2]


@cel_function("<string>.isGreaterThan(string)")
def _is_greater(left: str, right: str) -> bool:
    return _precedence(left) > _precedence(right)


@cel_function("<string>.isLessThan(string)")
def _is_less(left: str, right: str) -> bool:
    return _precedence(left) < _precedence(right)


@cel_function("<string>.compareTo(string)")
def _compare(left: str, right: str) -> int:
    return _is_greater(left, right) - _is_less(left, right)
