"""Spells printed commands and flags for the shell that the user will paste them into.

That is a POSIX shell, and on Windows PowerShell. One spelling serves PowerShell 7 and Windows PowerShell 5.1.
They differ in how they hand a word to a program: from 7.3 on it arrives as it is, while earlier versions put
it into the program's command line unescaped, and so lose its double quotes. Such a word is given both ways.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from functools import reduce

# PowerShell splits `-x.y` and `-x:y`, and may read a word that starts with a digit as a number.
_BARE = re.compile(r"-[A-Za-z]+|(--[A-Za-z]|[A-Za-z_/]|\.[/\\])[\w./\\:=+-]*", re.ASCII)
# The typographic ones end a string too.
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")
# Python counts four control characters as spaces, which PowerShell does not.
_SPACE = re.compile(r"[^\S\x1c-\x1f]")
_PASSES_WORDS_WHOLE = "$PSNativeCommandArgumentPassing -in 'Standard','Windows'"


class Spelled(str):
    """Words as the user's shell takes them. It keeps them, so that no code reads the text back."""

    words: tuple[str, ...] = ()


NOTHING = Spelled()


def spell(*words: str) -> Spelled:
    text = Spelled(" ".join(map(_for_powershell if _is_powershell() else shlex.quote, words)))
    text.words = words
    return text


def words_of(flags: Iterable[Spelled]) -> list[str]:
    return [word for flag in flags for word in flag.words]


def in_turn(*commands: str) -> str:
    """One line, in which each command runs only if the one before it succeeded."""
    if not (commands and _is_powershell()):
        return " && ".join(commands)
    # Windows PowerShell has no `&&`.
    return reduce(lambda rest, command: f"{command}; if ($?) {{ {rest} }}", reversed(commands))


def _is_powershell() -> bool:
    if (chosen := os.environ.get("CRDSAFE_SHELL", "").lower()) in ("posix", "powershell"):
        return chosen == "powershell"
    # Git Bash and MSYS2 set this.
    return sys.platform == "win32" and not os.environ.get("MSYSTEM")


def _for_powershell(word: str) -> str:
    if _BARE.fullmatch(word):
        return word
    if word == "--%":
        # Quoted or not, it is dropped, and changes how the words after it are passed.
        return "$(throw 'PowerShell cannot pass --% to a program.')"
    escaped = _for_old_powershell(word)
    if escaped == word:
        return _literal(word)
    otherwise = _literal(escaped) if escaped else "throw 'This command needs PowerShell 7.3 or later.'"
    return f"$(if ({_PASSES_WORDS_WHOLE}) {{ {_literal(word)} }} else {{ {otherwise} }})"


def _for_old_powershell(word: str) -> str | None:
    """What to give a PowerShell before 7.3, so that the program gets this word. None if nothing will do.

    It puts double quotes around a word with a space that it takes to be outside of any. In counting those,
    5.1 includes the escaped ones and 7 does not. Only 7 doubles a backslash before its closing quote.
    """
    parts = word.split('"')
    is_spaced = bool(_SPACE.search(word))
    if not word or (is_spaced and word.endswith("\\")):
        return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", word) + '"' if len(parts) == 1 else None
    if is_spaced and not _SPACE.search("".join(parts[::2])):
        return None
    return re.sub(r'(\\*)"', r'\1\1\\"', word)


def _literal(text: str) -> str:
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", text) + "'"
