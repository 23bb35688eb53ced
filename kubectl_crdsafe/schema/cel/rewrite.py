"""Rewrites a rule where the C++ runtime lacks a function of Kubernetes' Go runtime, or disagrees with it.

Functions on lists are spelled in CEL, because the binding crashes when it hands Python a null or an optional.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

_TOKEN = re.compile(
    r"""\s+ | //[^\n]*
    | (?P<token>
        (?:[bB]?[rR]|[rR][bB])(?P<raw>'''|\"\"\"|'|").*?(?P=raw)
      | [bB]?(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)
      | \d+(?:\.\d+)?[eE][-+]?\d+ | \w+ | \.\? | [=!<>]= | && | \|\| | .
    )""",
    re.VERBOSE | re.DOTALL,
)
_MAX_NESTING = 100
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ARITHMETIC = {"+", "-", "*", "/", "%"}

# A macro names a value, which the rule can then use many times over.
MACROS = {
    *("all", "exists", "exists_one", "existsOne", "filter", "map", "transformList"),
    *("optMap", "optFlatMap", "bind"),
}
_ITEM_BYTES = 32

# By name and number of arguments. `_r` is the receiver and `_a` the argument.
_METHODS = {
    ("isSorted", 0): "_r == _r.sort()",
    ("min", 0): "_r.sort()[0]",
    ("max", 0): "_r.sort()[size(_r) - 1]",
    ("sum", 0): "size(_r) == 0 ? _zero : _sum(_r.map(x, type(x) in [int, uint, double] ? x : string(x)))",
    ("indexOf", 1): "type(_r) == list ? (_r.transformList(i, x, x == _a, i) + [-1])[0] : _r._indexOf(_a)",
    ("lastIndexOf", 1): (
        "type(_r) == list ? ([-1] + _r.transformList(i, x, x == _a, i)).reverse()[0] : _r._lastIndexOf(_a)"
    ),
    ("includes", 1): "type(_r) == list ? _a in _r : _r == _a",
    ("join", 1): "_spend(size(_r) * size(_a)) ? _r.join(_a) : ''",
    ("unwrapOpt", 0): "_r.map(x, x.hasValue(), x.value())",
    ("validate", 1): "_validate(_r, _a)[?0]",
    ("getMilliseconds", 0): (
        "_r.getMilliseconds() + (type(_r) == google.protobuf.Duration ? _r.getSeconds() * 1000 : 0)"
    ),
    ("format", 1): (
        "_a.all(x, type(x) in [string, int, bool]) ? _r.format(_a) : _doubt('format() of this type')"
    ),
}
_CUTS_AND_SEARCHES = ("substring", "split", "indexOf", "lastIndexOf")
_RENAMED = {
    ("existsOne", 2): "exists_one",
    ("exists_one", 3): "existsOne",
    ("replace", 2): "_replace",
    ("replace", 3): "_replace",
    **{(name, count): f"_{name}" for name in _CUTS_AND_SEARCHES for count in (1, 2)},
}
_PERMUTED = "type(_r) == list && type(_a) == list && size(_r) == size(_a) && sets.contains(_r, _a)"
_OPERATORS = {*_ARITHMETIC, "==", "!=", "<", "<=", ">", ">=", "&&", "||", "!", "?", ":", "in"}
_BYTES = f"type(_a) in [string, bytes] ? size(_a) : type(_a) == list ? size(_a) * {_ITEM_BYTES} : 0"
_COUNTED = f"_spend({_BYTES}) ? _a : _a"
_FUNCTIONS = {
    **{
        name: f"type(_a) == string ? _{name}(_a) : {name}(_a)"
        for name in ("bool", "int", "double", "duration", "timestamp")
    },
    "uint": "uint(type(_a) == string ? _digits(_a) : _a)",
    # Go prints the zone that the timestamp was written in, which the C++ runtime does not keep.
    "string": (
        "type(_a) == google.protobuf.Timestamp ? _doubt('string() of a timestamp') : "
        "type(_a) == google.protobuf.Duration ? _seconds(string(_a)) : string(_a)"
    ),
    "lists.range": f"_spend(_a > 1000000 ? 1000000000 : _a * {_ITEM_BYTES}) ? lists.range(_a) : []",
    "optional.unwrap": "_a.map(x, x.hasValue(), x.value())",
    "format.named": "_named(_a)[?0]",
}


def tokenize(rule: str) -> list[str]:
    return [found["token"] for found in _TOKEN.finditer(rule) if found["token"]]


def rewrite(rule: str, old_self: str, unordered: dict[str, bool]) -> str:
    """The rule for the C++ runtime, with `old_self` for `oldSelf`. Raises ValueError if there is none.

    `unordered` has the names of set and map lists, and whether every list of that name is one.
    """
    tokens = tokenize(rule)
    _refuse_unsupported("".join(tokens), tokens)
    rewriter = _Rewriter(iter(tokens), old_self, unordered, counts=not MACROS.isdisjoint(tokens))
    return ", ".join(rewriter.expressions(closer=None))


def _refuse_unsupported(text: str, tokens: list[str]) -> None:
    depths = accumulate((token in _CLOSERS) - (token in _CLOSERS.values()) for token in tokens)
    if max(depths, default=0) > _MAX_NESTING:
        raise ValueError(f"it nests deeper than the limit of {_MAX_NESTING} levels")
    calls = [name for name, after in pairwise(tokens) if after == "("]
    for name in ("transformMap", "transformMapEntry"):
        if name in calls:
            raise ValueError(f"{name}() is not supported")
    verdicts = re.findall(r"\)\.hasValue\(\)|\)[=!]=optional\.none\(\)|optional\.none\(\)[=!]=", text)
    if calls.count("validate") > len(verdicts):
        raise ValueError("the wording of a format's errors is not known")


class _Rewriter:
    def __init__(
        self, tokens: Iterator[str], old_self: str, unordered: dict[str, bool], counts: bool
    ) -> None:
        self._tokens, self._old_self, self._unordered = tokens, old_self, unordered
        self._counts = counts

    def expressions(self, closer: str | None) -> list[str]:
        """The comma-separated expressions up to `closer`. Each is operands and operators in turn."""
        expressions = [[""]]
        for token in self._tokens:
            parts = expressions[-1]
            if token == closer:
                break
            if token == ",":
                expressions.append([""])
            elif token in _OPERATORS and not parts[-1].endswith("."):
                parts += [token, ""]
            else:
                parts[-1] = self._extend(parts[-1], token)
        else:
            if closer:
                raise ValueError(f"a {closer} is missing")
        return [self._counted(parts) for parts in expressions if parts != [""]]

    def _counted(self, parts: list[str]) -> str:
        """Under a macro, `+` can double a value again and again."""
        joined = self._join(parts)
        return _bind(_COUNTED, _a=joined) if self._counts and "+" in parts else joined

    def _extend(self, operand: str, token: str) -> str:
        if token not in _CLOSERS:
            # The space keeps two words apart, for the compiler to reject.
            return f"{operand} {token}" if operand[-1:].isalnum() and token[0].isalnum() else operand + token
        inner = self.expressions(_CLOSERS[token])
        if token == "(" and operand:
            return self._call(operand, inner)
        return f"{operand}{token}{', '.join(inner)}{_CLOSERS[token]}"

    def _call(self, callee: str, arguments: list[str]) -> str:
        receiver, dot, name = callee.rpartition(".")
        signature = name, len(arguments)
        if callee in _FUNCTIONS and len(arguments) == 1:
            return _bind(_FUNCTIONS[callee], _a=arguments[0])
        if receiver and signature in _METHODS:
            operands = dict(zip(("_r", "_a"), (self._resolve(receiver), *arguments), strict=False))
            return _bind(_METHODS[signature], **operands)
        if receiver and arguments and name in ("map", "transformList"):
            arguments = [*arguments[:-1], _bind(_COUNTED, _a=arguments[-1])]
        return f"{receiver}{dot}{_RENAMED.get(signature, name)}({', '.join(arguments)})"

    def _resolve(self, operand: str) -> str:
        return re.sub(r"^oldSelf\b", self._old_self, operand)

    def _join(self, parts: list[str]) -> str:
        names = [operand.rpartition(".")[2] for operand in parts]
        parts = list(map(self._resolve, parts))
        for at in reversed(range(0, len(parts) - 1, 2)):
            # Kubernetes ignores order, and merges, where the left operand is a set or map list.
            if names[at] not in self._unordered or parts[at - 1 : at] == ["+"]:
                continue
            operator, following = parts[at + 1], parts[at + 3 : at + 4]
            if operator == "+" or (operator in ("==", "!=") and following == ["+"]):
                raise ValueError("adding to a set or map list is not supported")
            if operator in ("==", "!=") and parts[at + 2]:
                equal = "true" if self._unordered[names[at]] else "_doubt('comparing these lists')"
                body = _bind(f"_r == _a || {_PERMUTED} && {equal}", _r=parts[at], _a=parts[at + 2])
                parts[at : at + 3] = [body if operator == "==" else f"!{body}"]
        return " ".join(filter(None, parts))


def _bind(body: str, **operands: str) -> str:
    for name, operand in reversed(operands.items()):
        body = f"cel.bind({name}, {operand}, {body})"
    return body
