"""Chart values: merged as the deployers merge them before they call Helm, and kept out of reports.

Any value may be a secret. So Helm gets them in a file, and only assigned integers on its command line. A
report is scrubbed of those known to be secret, since a chart may put one in a name or an error.
"""

import base64
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.core.findings import AffectedObject, Finding
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.errors import CrdsafeError, HelmError, HelmRefusalError, InputError
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.releases.render import RENDERING

_PLAIN = r"(?:\\.|[^\\,])*"
_STEP = re.compile(r"\[(\d{1,4})\]|((?:\\.|[^\\.\[])+)", re.DOTALL)
_WORDS = {"true": True, "false": False, "null": None}
_WITHHELD = "(withheld)"
# A shorter one turns up inside other words by chance.
_DISTINCTIVE = 8
_ASSIGNMENT = re.compile(rf"((?:\\.|[^\\=,])+)=(?:\{{((?:\\.|[^\\}}])*)\}}|({_PLAIN}))(?:,|\Z)", re.DOTALL)
_ITEM = re.compile(rf"({_PLAIN}),", re.DOTALL)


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
        steps = [int(index) if index else _unescaped(key) for index, key in _STEP.findall(found[1])]
        _put(values, steps, value)
        position = found.end()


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


def leaves(value: Any) -> Iterator[str]:
    """The strings in a tree of values, and the numbers that are long enough to be a secret."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, str) or (type(value) is int and value > 9999):
        yield str(value)


def without_helms_words(error: CrdsafeError, to_see: str = "Run helm template to see them.") -> CrdsafeError:
    """A template can fail with a value in any encoding, so only the place of the failure is kept."""
    if not (isinstance(error, HelmRefusalError) and error.output and error.doing == RENDERING):
        return error
    if place := re.search(r"[\w./-]*templates/[\w./-]+(:\d+)?", error.problem):
        cause = f" at {place[0]}"
    elif "values don't meet the specifications" in error.output:
        cause = ": the values do not fit its schema"
    elif "chart requires kubeVersion" in error.problem:
        return error
    else:
        cause = ""
    return HelmError(
        f"cannot {RENDERING}{cause}", f"Helm's words are withheld, as they may quote a secret value. {to_see}"
    )


def scrubbed(plan: Plan, secrets: Collection[str]) -> Plan:
    """The names of CRDs stay, since waivers go by them."""
    spellings = {text for secret in secrets for text in _spellings(secret) if text}
    if not spellings:
        return plan
    names = {entry.name for entry in plan.crds} | {finding.crd for finding in plan.findings}
    words = sorted(spellings | names - {""}, key=len, reverse=True)
    pattern = re.compile(
        "|".join(re.escape(w) if len(w) >= _DISTINCTIVE else rf"(?<!\w){re.escape(w)}(?!\w)" for w in words)
    )

    def clean(text: str) -> str:
        return pattern.sub(lambda found: found[0] if found[0] in names else _WITHHELD, text)

    def clean_object(found: AffectedObject) -> AffectedObject:
        name = ObjectName(clean(found.name.namespace), clean(found.name.name))
        return replace(found, name=name, path=clean(found.path))

    def clean_finding(finding: Finding) -> Finding:
        return replace(
            finding,
            message=clean(finding.message),
            remedy=clean(finding.remedy),
            path=clean(finding.path),
            rewrite=clean(finding.rewrite),
            objects=tuple(map(clean_object, finding.objects)),
        )

    release, before, after = map(clean, (plan.heading.release, plan.heading.before, plan.heading.after))
    return replace(
        plan,
        heading=replace(plan.heading, release=release, before=before, after=after),
        crds=tuple(replace(entry, note=clean(entry.note)) for entry in plan.crds),
        findings=tuple(map(clean_finding, plan.findings)),
        unchecked=tuple(replace(u, reason=clean(u.reason), path=clean(u.path)) for u in plan.unchecked),
    )


def _spellings(secret: str) -> set[str]:
    secret = secret.strip()
    return {secret, secret.lower(), secret.upper(), base64.b64encode(secret.encode()).decode()}
