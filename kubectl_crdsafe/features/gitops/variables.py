"""Flux's `${variable}`, which it substitutes in the text of each manifest after a build."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import ParseError, load_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document, annotations_of, labels_of

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
# An escaped dollar, or an expression, which may hold others.
_EXPRESSION = re.compile(r"\$\$|\$\{((?:\$\{[^}]*\}|[^}])*)\}")
_PARTS = re.compile(r"(\w+)(:[-=+?]|=|:|\^\^?|,,?|##?|%%?|/[/#%]?|)(.*)", re.DOTALL)


def names_in(text: bytes) -> set[str]:
    return {name.decode() for name in re.findall(rb"\$\{#?(\w+)", text)}


def undefined_in(document: Document, variables: Mapping[str, str]) -> set[str]:
    """Those that have no default either."""
    text = "" if _is_exempt(document) else str(document.manifest).replace("$$", "")
    return set(re.findall(r"\$\{(\w+)\}", text)) - variables.keys()


def _is_exempt(document: Document) -> bool:
    return "disabled" in (
        labels_of(document.manifest).get(_SWITCH),
        annotations_of(document.manifest).get(_SWITCH),
    )


def substituted(document: Document, variables: Mapping[str, str] | None) -> Document:
    manifest = document.manifest
    if variables is None or _is_exempt(document) or "$" not in str(manifest):
        return document
    try:
        # On the text, since `replicas: ${count}` is to become a number.
        (result,) = load_documents(_expanded(dump_documents([manifest]), variables), document.origin)
    except (ValueError, ParseError):
        raise InputError(
            f"cannot substitute the variables in a {manifest['kind']} of {document.origin}",
            f"Write a dollar sign as $$, or annotate it with {_SWITCH}: disabled.",
        ) from None
    return replace(document, manifest=result)


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return _EXPRESSION.sub(lambda found: "$" if found[1] is None else _value(found[1], variables), text)


def _value(expression: str, variables: Mapping[str, str]) -> str:
    if expression.startswith("#"):
        return str(len(variables.get(expression[1:], "")))
    if not (parts := _PARTS.fullmatch(expression)) or (parts[3] and not parts[2]):
        raise ValueError(expression)
    value, operator, argument = variables.get(parts[1], ""), parts[2], _expanded(parts[3], variables)
    if operator == ":":
        start, _, length = argument.partition(":")
        return value[int(start) :][: int(length) if length else None]
    if operator.startswith(("^", ",")):
        end = 1 if len(operator) == 1 else len(value)
        return (value[:end].upper() if "^" in operator else value[:end].lower()) + value[end:]
    if operator.startswith(("#", "%")):
        return _trimmed(value, operator, argument)
    if operator.startswith("/"):
        old, _, new = argument.partition("/")
        pattern = {"/#": "^{}", "/%": "{}$"}.get(operator, "{}").format(re.escape(old))
        return re.sub(pattern, lambda _: new, value, count=0 if operator == "//" else 1)
    return value or argument


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Without the shortest start or end that matches, or under a doubled operator the longest."""
    cuts = [(value[:n], value[n:]) for n in range(len(value) + 1)]
    cuts = cuts if "#" in operator else [(end, start) for start, end in reversed(cuts)]
    rests = [rest for cut, rest in cuts if fnmatchcase(cut, pattern)]
    return rests[0 if len(operator) == 1 else -1] if rests else value
