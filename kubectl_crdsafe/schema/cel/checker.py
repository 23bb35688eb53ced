"""Type-checks a rule against its schema, as the server does before it accepts a CRD.

The checker has no object types without protobuf, so each object is an opaque type, and each field that the
rule names a method on it. It is not Go's checker, and it lacks Kubernetes' functions. What it does not know
gets a type that fits everything, and only the complaints that Go would make too are passed on.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from cel_expr_python import cel

from kubectl_crdsafe.kube.objects import Json, format_path
from kubectl_crdsafe.schema.cel.rewrite import MACROS, tokenize
from kubectl_crdsafe.schema.cel.runtime import EXTENSIONS
from kubectl_crdsafe.schema.cel.values import spellings
from kubectl_crdsafe.schema.node import Node

_SCALARS = {"string": "string", "integer": "int", "number": "double", "boolean": "bool"}
_FORMATS = {"byte": "bytes", "duration": "duration", "date": "timestamp", "date-time": "timestamp"}
_TEXT = {"type": "string"}
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_COMPLAINT = re.compile(r"^(?:\w+: )?ERROR: <input>:[-\d]+:[-\d]+: (.*)", re.MULTILINE)
_NO_OVERLOAD = re.compile(r"found no matching overload for '(.*?)' applied to '\((.*)\)'")
# Go ranks numbers of different types, and is more lenient with null and with types as values.
_DISPUTED = re.compile(r"\*error\*|null|type\(|'_[<>]=?_' applied to '\((u?int|double), (u?int|double)\)")
# Kubernetes adds no overloads to these, nor to the operators.
_STANDARD = ("size", "startsWith", "endsWith", "matches", "contains", "@in")
# The first words of the types that a rule can name, such as `net.IP`.
_PACKAGES = ("google", "kubernetes", "net")


def compile_fault(node: Node, expression: str, result: str, *, optional_old_self: bool = False) -> str:
    """Why no server compiles it to give the type `result`. Empty if one may."""
    config: Json = {"extensions": [{"name": name} for name in EXTENSIONS]}
    _, complaints = _compile(expression, config, disable_check=True)
    if complaints:
        # The parser's limits are lower than Go's.
        return next((words for words in complaints if not re.search("limit|exceed", words)), "")
    tokens = tokenize(expression)
    if _may_have_unknown_macro(tokens):
        return ""
    source, fields = _with_methods(tokens)
    types = _Types(fields)
    own = types.of(node)
    old = _type("optional_type", own) if optional_old_self else own
    config["variables"] = [{"name": "self", **own}, {"name": "oldSelf", **old}]
    config["functions"] = list(types.methods())
    program, complaints = _compile(source, config)
    if program is None:
        # A value of unknown type takes on that of its neighbour, which can make up a mismatch further on.
        is_typed = all(_missing_name(words, tokens) or _mismatch(words) for words in complaints)
        certain = [_missing_name(words, tokens) for words in complaints]
        certain += map(_mismatch, complaints) if is_typed else ()
        return next(filter(None, certain), "")
    given = program.return_type().name().lower()
    return "" if given in (result, "dyn") else f"it gives {given}, and must give {result}"


def _compile(source: str, config: Json, *, disable_check: bool = False) -> tuple[Any, list[str]]:
    try:
        return _environment(json.dumps(config)).compile(source, disable_check=disable_check), []
    except RuntimeError as error:
        return None, _COMPLAINT.findall(str(error))


@lru_cache(maxsize=64)
def _environment(config: str) -> Any:
    """Making one costs far more than a rule does, and a project repeats its types from CRD to CRD."""
    return cel.NewEnv(config=cel.NewEnvConfigFromYaml(config))


def _may_have_unknown_macro(tokens: list[str]) -> bool:
    """Its first argument would name a variable, of a type that is not known here."""
    return any(
        (opener, comma) == ("(", ",") and name not in MACROS and first not in ("self", "oldSelf")
        for name, opener, first, comma in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False)
        if _WORD.fullmatch(name) and _WORD.fullmatch(first)
    )


def _with_methods(tokens: list[str]) -> tuple[str, set[str]]:
    """The rule with `.name` spelled `._get_name()`, and those names."""
    source, fields = "", set()
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if before in (".", ".?") and after != "(" and _WORD.fullmatch(token):
            fields.add(token)
            source += f"_get_{token}()" + ("._unknown()" if before == ".?" else "")
        elif token in ("has", "orValue") and after == "(":
            # The macro wants a field. And `orValue` would lend its argument's type to a value that has none.
            source += f" _{token}"
        else:
            source += "." if token in (".", ".?") else token if before == "." else f" {token}"
    return source, fields


def _type(name: str, *parameters: Json) -> Json:
    return {"type_name": name, "params": list(parameters)}


class _Types:
    """The types of a schema's nodes, as far down as these fields lead."""

    def __init__(self, fields: set[str]) -> None:
        value = {"type_name": "V", "is_type_param": True}
        of_map = _type("map", _type("string"), value), value
        # With two overloads that fit it, a dyn gives a dyn, and not a type that is still open.
        spare = _type("nothing"), _type("dyn")
        self._getters = {field: {"map": of_map, "spare": spare} for field in fields}

    def of(self, node: Node) -> Json:
        if node.schema.get("x-kubernetes-int-or-string"):
            return _type("dyn")
        if node.type == "array" and node.items:
            return _type("list", self.of(node.items))
        if node.type == "object" and node.values is None:
            return self._object(node)
        if node.type == "object" and node.values and not (node.properties or node.is_resource):
            return _type("map", _type("string"), self.of(node.values))
        formatted = _FORMATS.get(node.schema.get("format", "")) if node.type == "string" else None
        return _type(formatted or _SCALARS.get(node.type, "dyn"))

    def _object(self, node: Node) -> Json:
        name, fields = f"the object at {format_path(node.path)}", node.properties
        if node.is_resource:
            declared = fields["metadata"].schema.get("properties") if "metadata" in fields else None
            names = {**(declared or {}), "name": _TEXT, "generateName": _TEXT}
            implied = {
                "apiVersion": _TEXT,
                "kind": _TEXT,
                "metadata": {"type": "object", "properties": names},
            }
            fields = fields | Node({"properties": implied}, node.path).properties
        for field, child in fields.items():
            for spelling in self._getters.keys() & spellings(field):
                self._getters[spelling][name] = _type(name), self.of(child)
        return _type(name)

    def methods(self) -> Iterator[Json]:
        yield {"name": "_has", "overloads": [{"id": "_has", "args": [_type("dyn")], "return": _type("bool")}]}
        for field, getters in self._getters.items():
            overloads = [
                {"id": f"_get{number}_{field}", "target": target, "return": result}
                for number, (target, result) in enumerate(getters.values())
            ]
            yield {"name": f"_get_{field}", "overloads": overloads}


def _missing_name(complaint: str, tokens: list[str]) -> str:
    if (found := _NO_OVERLOAD.match(complaint)) and found[1].startswith("_get_"):
        is_plain = not (found[2].startswith(("optional", "map")) or _DISPUTED.search(complaint))
        return f"{found[2]} has no field {found[1].removeprefix('_get_')}" if is_plain else ""
    if not (undeclared := re.match(r"undeclared reference to '(\w+)'", complaint)):
        return ""
    name = undeclared[1]
    is_function = re.search(rf"(^| ){name} (\. \w+ )?\(", " ".join(tokens))
    is_variable = name in tokens and not is_function and name not in _PACKAGES
    return f"{name} is not defined, and a field is reached through self" if is_variable else ""


def _mismatch(complaint: str) -> str:
    if _DISPUTED.search(complaint):
        return ""
    if not (found := _NO_OVERLOAD.match(complaint)):
        return complaint if "cannot be the range of a comprehension" in complaint else ""
    function, operands = found.groups()
    is_standard = function in _STANDARD or not re.search("[a-z]", function)
    return f"{function.strip('_@')} does not take ({operands})" if is_standard else ""
