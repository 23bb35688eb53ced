"""One question put to several clusters."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from kubectl_crdsafe.errors import CrdsafeError, ExitCode

Answer = TypeVar("Answer")
# By context: the answer, or what prevented one.
Answers = Mapping[str, Answer | CrdsafeError]

# Blocked stays the verdict whatever an unreachable cluster would have said.
_WORST_FIRST = (ExitCode.BLOCKED, ExitCode.ERROR, ExitCode.CHANGES, ExitCode.OK)


def worst_exit_code(answers: Answers[Answer], exit_code: Callable[[Answer], int]) -> int:
    codes = (ExitCode.ERROR if isinstance(a, CrdsafeError) else exit_code(a) for a in answers.values())
    return min(codes, key=_WORST_FIRST.index)
