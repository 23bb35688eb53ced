"""Which new field takes the place of a removed one. Only the schemas' descriptions can say.

Names and types cannot: `keepData` and `wipeOnDelete` are both booleans, and `image` is part of many names.
"""

import re
from collections.abc import Iterator

from kubectl_crdsafe.kube.objects import Json, SchemaPath
from kubectl_crdsafe.schema.diff import accepted_types
from kubectl_crdsafe.schema.node import Node

# Each captures the rest of the sentence.
_REST = r" ((?:[^.]|\.(?=\w))+)"
_POINTS_ON = re.compile(
    r"(?:\bdeprecated\b.*?\buse|\buse(?= [^,]* instead\b)|(?:renamed|moved) to"
    rf"|(?:replaced|superseded) (?:by|with)|in favou?r of){_REST}"
)
_POINTS_BACK = re.compile(
    r"\b(?:replaces|supersedes|(?:renamed|moved) from|replacement for|(?:successor|new name) (?:of|to|for)"
    rf"|(?:formerly|previously|was)(?: called| named| known as)|formerly|previously){_REST}"
)
_ONLY_A_NAME = re.compile(
    r"(?:(?:the|new|old|former|deprecated|removed|field) )*\.?([\w.-]+)(?: field)?(?: instead)?(?:$|[,;)])"
)
_NEGATION = re.compile(r"(?:\bnot|n't|\bnever)(?: an?| the| be)? (?:use|replace|renamed|moved|successor)")
# Where only one of two names has such a word, the value has to be converted.
_UNITS_AND_OPPOSITES = re.compile(
    r"(?:milli)?sec(?:ond)?|m|milli|minute|hour|day|byte|[kmg]i?b?|percent|disabled?|no|skip|insecure"
)
_FILLER = re.compile(
    r"an?|the|is|of|to|for|on|if|this|it|whether|optional|required|deprecated|field|flag|feature|value|enables?"
)


def successor(path: SchemaPath, old: Json, new: Json) -> SchemaPath | None:
    """The new field that the descriptions tie to the removed one, where they tie neither to a third."""
    parents = Node(old).at(path[:-1]), Node(new).at(path[:-1])
    if (gone := Node(old).at(path)) is None or parents[0] is None or parents[1] is None:
        return None
    before, after = list(_fields(parents[0])), list(_fields(parents[1]))
    heirs = [node for node in after if _are_linked(gone, node)]
    if len(heirs) != 1 or heirs[0].path not in candidates(path, old, new):
        return None
    (heir,) = heirs
    if any(_are_linked(node, heir) for node in before if node.path != path):
        return None
    is_plain = _names_only(_POINTS_ON, gone, heir) or _names_only(_POINTS_BACK, heir, gone)
    agree = _qualifiers(gone) == _qualifiers(heir)
    return heir.path if agree and (is_plain or _read_alike(gone, heir)) else None


def candidates(path: SchemaPath, old: Json, new: Json) -> list[SchemaPath]:
    """The new fields, beside the removed one or further down, that could hold its value. Nearest first."""
    gone, parent = Node(old).at(path), Node(new).at(path[:-1])
    if gone is None or parent is None:
        return []
    known = {node.path for node in _fields(Node(old).at(path[:-1]))}
    fitting = (node for node in _fields(parent) if node.path not in known and _holds(node, gone))
    return [node.path for node in sorted(fitting, key=lambda n: (not _are_linked(gone, n), len(n.path)))]


def _fields(parent: Node | None) -> Iterator[Node]:
    for node in parent.properties.values() if parent else ():
        yield node
        yield from _fields(node)


def _holds(new: Node, old: Node) -> bool:
    return accepted_types(new.schema) == accepted_types(old.schema) and all(
        step in new.children and _holds(new.children[step], child) for step, child in old.children.items()
    )


def _are_linked(old: Node, new: Node) -> bool:
    """Loosely, since any hint of a third field is reason not to offer a move."""
    return _read_alike(old, new) or _mentions(_POINTS_ON, old, new) or _mentions(_POINTS_BACK, new, old)


def _mentions(cue: re.Pattern[str], speaker: Node, other: Node) -> bool:
    names = (name for rest in cue.findall(_words(speaker)) for name in re.findall(r"\w[\w.-]*", rest))
    return any(_is_called(other, name) for name in names)


def _names_only(cue: re.Pattern[str], speaker: Node, other: Node) -> bool:
    """Not so "use the image of the template", which is about some other `image`."""
    said = _words(speaker)
    names = (found[1] for rest in cue.findall(said) if (found := _ONLY_A_NAME.match(rest)))
    return not _NEGATION.search(said) and any(_is_called(other, name) for name in names)


def _is_called(node: Node, name: str) -> bool:
    steps = [step.lower() for step in node.path if isinstance(step, str)]
    return steps[-len(name.split(".")) :] == name.split(".")


def _read_alike(one: Node, other: Node) -> bool:
    """Go's comments begin with the field's own name, so that is left out."""
    first, second = (_words(n).removeprefix(f"{n.path[-1]} ".lower()).rstrip(".") for n in (one, other))
    return first == second and sum(not _FILLER.fullmatch(word) for word in re.findall(r"\w+", first)) > 1


def _words(node: Node) -> str:
    unquoted = re.sub("[`\"]|(?<!\\w)'|'(?!\\w)", "", node.schema.get("description") or "")
    return " ".join(unquoted.lower().split())


def _qualifiers(node: Node) -> set[str]:
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(node.path[-1]))
    words = (part.lower().removesuffix("s") for part in parts)
    return set(filter(_UNITS_AND_OPPOSITES.fullmatch, words))
