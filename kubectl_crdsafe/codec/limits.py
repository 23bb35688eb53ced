"""How much one input may ask of memory and of the stack."""

from collections.abc import Iterator
from itertools import chain, repeat

MAX_BYTES = 128 * 2**20
# Recursive code downstream has 1,000 frames, and orjson writes at most 255 levels.
MAX_DEPTH = 128
MAX_ALIASED_VALUES = 1_000_000
MAX_DOCUMENTS = 100_000
# Keys, values, and the starts and ends of collections.
MAX_ELEMENTS = 5_000_000


class LimitError(Exception):
    """The input is past a limit, which the message names."""


class TooDeepError(LimitError):
    def __init__(self) -> None:
        super().__init__(f"it nests deeper than the limit of {MAX_DEPTH} levels")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise TooDeepError


def element_allowance() -> Iterator[bool]:
    """True for each element that one input may have. An iterator, so that counting runs at the speed of C."""

    def refuse() -> bool:
        raise LimitError(f"it has more than the limit of {MAX_ELEMENTS:,} keys, values and brackets")

    return chain(repeat(True, MAX_ELEMENTS), iter(refuse, False))
