"""Regular expressions as Go reads them. Python's `re` differs on `$`, `\\d`, `\\pL` and much else."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """The RE2 program for `pattern`. Raises ValueError if there is none."""
    import re2

    options = re2.Options()
    options.log_errors = False
    # Go accepts far larger programs than RE2 does by default.
    options.max_mem = 128 << 20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None


def matches(pattern: str, text: str) -> bool:
    # Objects of a kind repeat the same few short values, and a search costs ten times a look-up.
    return _matches_short(pattern, text) if len(text) <= 128 else _search(pattern, text)


def _search(pattern: str, text: str) -> bool:
    return compile_pattern(pattern).search(text) is not None


_matches_short = lru_cache(maxsize=4096)(_search)
