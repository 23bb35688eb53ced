r"""Keeps text from being a command to the CI runner that reads a job's output.

GitHub's runner obeys `::name::` after a line's leading whitespace, and `##[name]` anywhere. Azure's obeys
`##vso[name]` anywhere, and warns of a bare `##vso`. One character of such an opening is written as `\u003a`
or `\u0023`. JSON and double-quoted YAML decode those, so one rule serves every format.
"""

import re

# A runner ends a line only at CR or LF, and its reader drops a byte-order mark. `::1` is an address.
_OPENING = re.compile(r"(?<![^\r\n])(?:[^\S\r\n]|\ufeff)*:(?=:[^\W\d])|##(?=\[|vso)")


class OwnCommands(str):
    """Lines that crdsafe means the runner to obey. The foreign text within them is defused already."""

    def __str__(self) -> str:
        # `print` would otherwise hand on a plain string.
        return self


def defused(text: str) -> str:
    if "::" not in text and "##" not in text:
        return text
    return _OPENING.sub(lambda found: f"{found[0][:-1]}\\u{ord(found[0][-1]):04x}", text)
