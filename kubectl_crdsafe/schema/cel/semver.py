"""Kubernetes' CEL library for semantic versions. A version is its text, less the build."""

from semver import Version

from kubectl_crdsafe.schema.cel.functions import cel_function, required


def _parse(text: str, normalize: bool) -> str | None:
    if normalize:
        parts = [_without_zeros(part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    version = text.partition("+")[0]
    numbers = [label for label in version.replace("-", ".", 1).split(".") if label.isdigit()]
    fits = text.isascii() and all(len(number) <= 20 and int(number) < 2**64 for number in numbers)
    return version if fits and Version.is_valid(text) else None


def _without_zeros(part: str) -> str:
    if len(part) <= 1:
        return part
    part = part.lstrip("0")
    return part if part[:1].isdigit() else f"0{part}"


@cel_function("isSemver(string)", "isSemver(string, bool)")
def _is_semver(text: str, normalize: bool = False) -> bool:
    return _parse(text, normalize) is not None


@cel_function("semver(string)", "semver(string, bool)")
def _semver(text: str, normalize: bool = False) -> str:
    return required(_parse(text, normalize))


@cel_function("<string>.major()")
def _major(version: str) -> int:
    return Version.parse(version).major


@cel_function("<string>.minor()")
def _minor(version: str) -> int:
    return Version.parse(version).minor


@cel_function("<string>.patch()")
def _patch(version: str) -> int:
    return Version.parse(version).patch


@cel_function("<string>.isGreaterThan(string)")
def _is_greater(left: str, right: str) -> bool:
    return _compare(left, right) > 0


@cel_function("<string>.isLessThan(string)")
def _is_less(left: str, right: str) -> bool:
    return _compare(left, right) < 0


@cel_function("<string>.compareTo(string)")
def _compare(left: str, right: str) -> int:
    return Version.parse(left).compare(right)
