"""Merges chart values as the deployers do before they call Helm, so that none goes on a command line."""

import re
from collections.abc import Iterator
from typing import Any

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json

_PLAIN = r"(?:\\.|[^\\,])*"
_ASSIGNMENT = re.compile(rf"((?:\\.|[^\\=,])+)=(?:\{{((?:\\.|[^\\}}])*)\}}|({_PLAIN}))(?:,|\Z)", re.DOTALL)
_STEP = re.compile(r"\[(\d{1,4})\]|((?:\\.|[^\\.\[])+)", re.DOTALL)
_ITEM = re.compile(rf"({_PLAIN}),", re.DOTALL)
_WORDS = {"true": True, "false": False, "null": None}


class SetInteger(int):
    """Templates get an integer from `--set`, but a float from a values file, and cannot compare the two."""


def parse_values(text: bytes | str, origin: str) -> Json:
    values: Json = {}
    for document in load_documents(text, origin):
        if not isinstance(document, dict):
            raise InputError(f"{origin} holds no mapping of values", "Correct it.")
        values = merged(values, document)
    return values


def merged(base: Json, over: Json) -> Json:
    """A mapping that only `over` has is shared and not copied. Flux's `targetPath` relies on that."""
    both = (key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict))
    return base | over | {key: merged(base[key], over[key]) for key in both}


def assign(values: Json, name: str, text: str, *, as_string: bool = False) -> None:
    """What Helm's `--set NAME=TEXT` does, or `--set-string`."""

    def typed(word: str) -> Any:
        word = _unescaped(word)
        if not as_string and re.fullmatch(r"0|[-+]\d{1,18}|[1-9]\d{0,17}", word):
            return SetInteger(word)
        return word if as_string else _WORDS.get(word.lower(), word)

    line, position = f"{name}={text}", 0
    while position < len(line):
        if not (found := _ASSIGNMENT.match(line, position)):
            raise InputError(f"Helm could not set {name} to its value", r"Write each comma in it as \,")
        value = typed(found[3]) if found[2] is None else list(map(typed, _ITEM.findall(found[2] + ",")))
        _put(
            values,
            [int(index) if index else _unescaped(key) for index, key in _STEP.findall(found[1])],
            value,
        )
        position = found.end()


def escaped(text: str) -> str:
    return re.sub(r"[\\,.=\[\]{}]", r"\\\g<0>", text)


def integer_flags(value: Any, path: str = "") -> Iterator[str]:
    """The flags that make integers again of those that were assigned."""
    if isinstance(value, SetInteger):
        yield f"--set={path[1:]}={value}"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from integer_flags(item, f"{path}.{escaped(key)}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from integer_flags(item, f"{path}[{index}]")


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def _put(holder: Any, steps: list[Any], value: Any) -> Any:
    if not steps:
        return value
    step, *rest = steps
    if isinstance(step, int):
        holder = holder if isinstance(holder, list) else []
        holder += [None] * (step + 1 - len(holder))
        holder[step] = _put(holder[step], rest, value)
    else:
        holder = holder if isinstance(holder, dict) else {}
        holder[step] = _put(holder.get(step), rest, value)
    return holder
