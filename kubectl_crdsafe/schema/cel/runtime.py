"""Compiles and runs one rule. Only this module and the checker load the CEL runtime.

It has list functions, such as `sort` and `distinct`, that Kubernetes 1.34 still refuses in a new rule. It
gives up on a rule that loops 10,000 times or more on one value.
"""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cel_expr_python import cel

# Importing a library registers its functions.
from kubectl_crdsafe.schema.cel import network, quantity, semver, strings  # noqa: F401
from kubectl_crdsafe.schema.cel.functions import DOUBT, REGISTRY, reset_spending

EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_RUNTIME_LIMIT = re.compile(r"\w+: (Non-CEL value|Unexpected value type|Integer value|invalid regular)")
# The runtime reads the machine's own database, which a small image lacks.
_UNKNOWN_ZONE = re.compile(r"\w+: Invalid timezone")
_NO_OVERLOAD = "No matching overloads"


class RuleResult(NamedTuple):
    holds: bool = False
    # The rule ended in an error, which the server counts as a failure.
    erred: bool = False
    # Why crdsafe cannot tell.
    doubt: str = ""


@cache
def _environment() -> Any:
    overloads: dict[str, list[Any]] = {}
    for number, function in enumerate(REGISTRY):
        parameters = [getattr(cel.Type, name.upper()) for name in function.parameters]
        overload = cel.Overload(
            f"k{number}", cel.Type.DYN, parameters, function.is_method, function.implementation
        )
        overloads.setdefault(function.name, []).append(overload)
    functions = [cel.FunctionDecl(name, declared) for name, declared in overloads.items()]
    extensions = ", ".join(f"{{name: {name}}}" for name in EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"extensions: [{extensions}]"),
        variables={"self": cel.Type.DYN, "_zero": cel.Type.DYN},
        extensions=[cel.CelExtension("kubernetes", functions)],
    )


@lru_cache(maxsize=2048)
def compile_rule(source: str) -> Any:
    """The program for a rewritten rule. Raises ValueError if there is none."""
    try:
        program = _environment().compile(source, disable_check=True)
    except RuntimeError as error:
        raise ValueError(re.sub(r".*<input>:[-:\d]* ", "", str(error).partition("\n")[0])) from None
    try:
        _environment().compile(source)
    except RuntimeError as error:
        # Without the schema's types the checker is right only about unknown names.
        if unknown := re.search(r"undeclared reference to '([^']*)'", str(error)):
            raise ValueError(f"{unknown[1]} is not known") from None
    return program


def evaluate(program: Any, value: Any, zeros: list[Any]) -> RuleResult:
    """The sum of an empty list takes its type from the checker, so each of `zeros` that fits must agree."""
    try:
        results = [_run(program, {"self": value, "_zero": zero}) for zero in zeros]
    except RuntimeError as error:
        budget = "budget" in str(error)
        return RuleResult(doubt="it loops too often" if budget else "the CEL runtime cannot run it")
    fitting = [result for result in results if _NO_OVERLOAD not in str(result)] or results
    verdicts = set(map(_verdict, fitting))
    return verdicts.pop() if len(verdicts) == 1 else RuleResult(doubt="the type of an empty sum is not known")


def _run(program: Any, variables: dict[str, Any]) -> bool | str:
    reset_spending()
    result = program.eval(data=variables)
    if result.type() not in (cel.Type.BOOL, cel.Type.ERROR):
        return f"{DOUBT}a result that is not true or false"
    outcome: bool | str = result.value()
    return outcome


def _verdict(result: bool | str) -> RuleResult:
    if isinstance(result, bool):
        return RuleResult(holds=result)
    if result.partition(": ")[2].startswith(DOUBT) or result.startswith(DOUBT):
        return RuleResult(doubt=f"{result.partition(DOUBT)[2]} is not supported")
    # The message itself can quote a value, so it goes no further.
    if _RUNTIME_LIMIT.match(result):
        return RuleResult(doubt="the CEL runtime cannot take a value or pattern")
    if _UNKNOWN_ZONE.match(result):
        return RuleResult(doubt="this machine does not know its time zone; install tzdata, or set TZDIR")
    return RuleResult(erred=True)
