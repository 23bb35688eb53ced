"""Commands that a message offers."""

import shlex
from collections.abc import Callable

# Gives a whole command line, for the same cluster, from a program and its arguments.
Suggest = Callable[..., str]


def in_current_context(program: str, *words: str) -> str:
    return shlex.join((*(("kubectl", program) if program == "crdsafe" else (program,)), *words))
