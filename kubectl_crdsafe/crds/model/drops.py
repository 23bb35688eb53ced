"""The values that a `--rewrite` does not carry over, and whether its own words say that it means to."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Protocol

from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.paths import ObjectPath, SchemaPath
from kubectl_crdsafe.schema.hits import Hit

# A comment, a field's name, a quoted one, an interpolation, another string, a bracket or an assignment.
_TOKEN = re.compile(
    r"""\#.*|\.(?P<name>[A-Za-z_]\w*)
    |(?:\.|[\w.\]?]\[|(?<=[\w\]])\[|\bhas\(|\bgetpath\(\[(?:"[^"]*",\s*)*)\s*"(?P<quoted>[^"\\]*)"
    |"(?P<text>(?:[^"\\]|\\.)*)"|\bdel(?:paths)?\s*\(|[()]|[=!<>]=|[={]""",
    re.VERBOSE,
)


class Intent(Enum):
    # The value is the old default, or is refused by the new CRD and gets a replacement.
    HARMLESS = auto()
    # The program deletes or sets that very field, and shows no sign of a slip.
    STATED = auto()
    DOUBTFUL = auto()


@dataclass(frozen=True)
class Drop:
    hit: Hit
    intent: Intent
    # A name in the program that neither schema has, which is the likely cause.
    unknown_name: str = ""


@dataclass(frozen=True)
class Wording:
    """The fields that a program names. No result can tell a misspelt guard from a deliberate `del`."""

    deleted: frozenset[str]
    # Those that it names outside a `del`.
    used: frozenset[str]
    assigns: bool


@cache
def wording_of(program: str) -> Wording:
    deleted: set[str] = set()
    used: set[str] = set()
    # For each open bracket, whether it is that of a `del`.
    brackets: list[bool] = []
    assigns = False
    for token in _TOKEN.finditer(program):
        names = deleted if any(brackets) else used
        if name := token["name"] or token["quoted"]:
            names.add(name)
            brackets += [False] * token[0].startswith(("has(", "getpath("))
        elif token["text"] is not None:
            names.update(re.findall(r"\\\([^)]*\.(\w+)", token["text"]))
        elif token[0] == ")":
            del brackets[-1:]
        elif not token[0].startswith("#"):
            brackets += [token[0] != "("] * token[0].endswith("(")
            assigns |= token[0] in ("=", "{")
    return Wording(frozenset(deleted), frozenset(used), assigns)


def field_name(path: ObjectPath | SchemaPath) -> str:
    """For an item of a list, that of the list."""
    return next((step for step in reversed(path) if isinstance(step, str)), "")


# What one finding is about: the field, the intent, and the unknown name.
DropKind = tuple[SchemaPath, Intent, str]


def by_kind(drops: Iterable[Drop]) -> dict[DropKind, list[Hit]]:
    kinds = defaultdict(list)
    for drop in drops:
        kinds[drop.hit.schema_path, drop.intent, drop.unknown_name].append(drop.hit)
    return kinds


class NullFault(str):
    """The fault, where it is a null in place of a value."""

    # The value that the null overwrites, if it does.
    over: ObjectPath = ()


class Program(Protocol):
    text: str

    def __call__(self, manifest: Json) -> Json | str:
        """The result, or why there is none, in words that follow `the program`."""
