"""Kubernetes' CEL library for regular expressions, and the string functions that differ in C++."""

from kubectl_crdsafe.schema.cel.functions import cel_function, doubt, spend
from kubectl_crdsafe.schema.formats import compile_pattern


def _check_range(holds: bool) -> None:
    if not holds:
        raise ValueError("index out of range")


@cel_function("<string>._substring(int)", "<string>._substring(int, int)")
def _substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    _check_range(0 <= start <= end <= len(text))
    return text[start:end]


@cel_function("<string>._split(string)", "<string>._split(string, int)")
def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    if limit == 0:
        return []
    if separator:
        return text.split(separator, limit - 1 if limit > 0 else -1)
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


@cel_function("<string>._replace(string, string)", "<string>._replace(string, string, int)")
def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    times = text.count(old) if limit < 0 else min(limit, text.count(old))
    spend(times * (len(new) - len(old)))
    return text.replace(old, new, limit)


@cel_function("<string>._indexOf(string)", "<string>._indexOf(string, int)")
def _index_of(text: str, part: str, offset: int = 0) -> int:
    if not part:
        return offset
    _check_range(offset >= 0)
    return text.find(part, offset)


@cel_function("<string>._lastIndexOf(string)", "<string>._lastIndexOf(string, int)")
def _last_index_of(text: str, part: str, offset: int | None = None) -> int:
    if offset is None:
        return text.rfind(part)
    if not part:
        return offset
    _check_range(offset >= 0)
    return text.rfind(part, 0, offset + len(part)) if offset < len(text) else -1


@cel_function("<string>.findAll(string)", "<string>.findAll(string, int)")
def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    try:
        program = compile_pattern(pattern)
    except ValueError:
        doubt("this regular expression")
    found: list[str] = []
    end = -1
    for match in program.finditer(text):
        if len(found) == limit:
            break
        # Go skips an empty match that touches the one before it.
        if match.end() > end:
            found.append(match[0])
        end = match.end()
    return found


@cel_function("<string>.find(string)")
def _find(text: str, pattern: str) -> str:
    return "".join(_find_all(text, pattern, 1))
