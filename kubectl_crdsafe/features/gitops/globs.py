"""The two kinds of glob that deployers use: in one `*` crosses a slash, and in the other only `**`."""

import re
from functools import cache

_TOKEN = re.compile(r"\\(.)|\[([!^]?)([^\]]+)\]|(\*\*/|\*+|.)", re.DOTALL)


def matches(path: str, pattern: str, *, crosses_slashes: bool = False) -> bool:
    """A pattern that is malformed matches nothing."""
    compiled = _compiled(pattern, crosses_slashes)
    return bool(compiled and compiled.fullmatch(path))


def escaped(path: str) -> str:
    return re.sub(r"[*?\[{\\]", r"\\\g<0>", path)


def top_of(pattern: str) -> str:
    """The part of a glob before the first name that has a wildcard."""
    return re.sub(r"/?[^/]*[*?\[{].*", "", pattern) or "."


@cache
def _compiled(pattern: str, crosses_slashes: bool) -> re.Pattern[str] | None:
    one = "." if crosses_slashes else "[^/]"
    meanings = {"?": one, "*": f"{one}*", "**/": ".*/" if crosses_slashes else "(?:.*/)?", "{": "(?:"}
    pieces, depth = [], 0
    for literal, negation, members, token in _TOKEN.findall(pattern):
        if members:
            pieces.append(f"[{'^' * len(negation)}{'-'.join(map(re.escape, members.split('-')))}]")
        elif depth and token in (",", "}"):
            pieces.append("|" if token == "," else ")")
            depth -= token == "}"
        else:
            pieces.append(meanings.get(token) or (".*" if "*" in token else re.escape(literal + token)))
            depth += token == "{"
    try:
        return re.compile("".join(pieces), re.DOTALL)
    except re.error:
        return None
