"""What the server will refuse of a CRD itself, told without asking it.

The rule cannot be waived, so only what every server refuses is named. The rest is left to a dry run: a key
that only an older server lacks; a rule's cost, its unknown functions, and its types where it uses Kubernetes'
own functions or an optional field; list and map types; what is inside `allOf`, `anyOf`, `oneOf` and `not`; a
default's format and rules; other names, columns, conversion and admission.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.server_verdict import CORRECT_THE_CRD, SERVER_REFUSES
from kubectl_crdsafe.crds.shape import unknown_keys
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import Each, Json, ObjectPath, SchemaPath, format_path
from kubectl_crdsafe.schema.cel.rules import KEYWORD
from kubectl_crdsafe.schema.formats import compile_pattern
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.openapi import OpenApi
from kubectl_crdsafe.schema.pruning import prune
from kubectl_crdsafe.words import some_of

_MOST_FAULTS = 5
_LONGEST_QUOTE = 120
_TYPES = ("object", "array", "string", "integer", "number", "boolean")
# The API's types have these, but a CRD may not use them.
_FORBIDDEN = ("$ref", "$schema", "id", "definitions", "dependencies", "patternProperties", "uniqueItems")
# Every version of the server holds a default to these.
_DEFAULT_CHECKS = {
    *("type", "enum", "required", "pattern", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}


class Redeployed(NamedTuple):
    """A CRD as Helm or another deployer sends it: whole, and whether or not it has changed."""

    crd: Crd
    server_side: bool


class _Fault(NamedTuple):
    path: SchemaPath
    words: str


def predicted_refusals(
    comparison: Comparison, *, applied: bool, redeployed: Redeployed | None, dry_run_follows: bool
) -> Iterator[Finding]:
    """`applied` says that crdsafe writes it, which is server-side. Where a dry run follows, that decides."""
    desired, live = comparison.desired, comparison.live
    ours = list(unknown_keys(desired.manifest)) if applied else []
    if not dry_run_follows:
        yield from _keys_finding(desired, live, ours, server_side=True)
    if redeployed:
        theirs = [path for path in unknown_keys(redeployed.crd.manifest) if path not in ours]
        yield from _keys_finding(redeployed.crd, live, theirs, server_side=redeployed.server_side)
    if comparison.writes and not dry_run_follows:
        yield from islice(_invalid(desired, live), _MOST_FAULTS)


def _keys_finding(
    crd: Crd, live: Crd | None, paths: list[ObjectPath], server_side: bool
) -> Iterator[Finding]:
    if paths and live and live.placement is Placement.CLUSTER:
        # A newer server knows more keys, and has shown it by storing them.
        stored = {path[-1] for path in unknown_keys(live.manifest)}
        paths = [path for path in paths if path[-1] not in stored]
    if not paths:
        return
    keys = some_of([format_path(path) for path in paths], limit=_MOST_FAULTS)
    outcome = "a server-side apply of the CRD will fail" if server_side else "the server will drop it"
    found = _predicted(crd, f"Kubernetes has no such key, so {outcome}: {keys}")
    remedy = "Check its spelling and indentation, or take it out."
    yield replace(found, severity=Severity.BLOCK if server_side else Severity.WARN, remedy=remedy)


def _predicted(crd: Crd, message: str) -> Finding:
    return Finding(SERVER_REFUSES, Severity.BLOCK, crd.name, message, CORRECT_THE_CRD, predicted=True)


def _invalid(desired: Crd, live: Crd | None) -> Iterator[Finding]:
    name = f"{desired.spec['names']['plural']}.{desired.group}"
    if desired.name != name:
        yield _predicted(desired, f"the server will refuse the CRD, as its name must be {name}")
    said = set()
    for version in desired.versions:
        new, old = (
            desired.schema(version),
            live.schema(version) if live and version in live.versions else None,
        )
        for node in _changed(new, old) if new != old else ():
            faults = list(_rule_faults(node))
            if (others := list(_schema_faults(node))) and not _is_tolerated(live):
                faults += others
            for fault in (fault for fault in faults if fault not in said):
                said.add(fault)
                path = format_path(fault.path)
                message = f"the server will refuse the CRD, as {path} of {version} {fault.words}"
                yield replace(_predicted(desired, message), version=version, path=path)


def _changed(schema: Json, old: Json | None, path: SchemaPath = ()) -> Iterator[Node]:
    yield Node(schema, path)
    before = _children(old or {})
    for step, child in _children(schema).items():
        if child != before.get(step):
            yield from _changed(child, before.get(step), (*path, step))


def _children(schema: Json) -> dict[str | Each, Json]:
    """Bare schemas: a `Node` for each one that has not changed would be most of the work."""
    members = {Each.ITEM: schema.get("items"), Each.VALUE: schema.get("additionalProperties")}
    fields = {name: child or {} for name, child in (schema.get("properties") or {}).items()}
    return fields | {step: child for step, child in members.items() if isinstance(child, dict)}


def _is_tolerated(live: Crd | None) -> bool:
    """The server asks less of a CRD that it already holds with such faults, as one born as v1beta1 may."""
    if live is None or live.placement is not Placement.CLUSTER:
        return False
    nodes = (node for version in live.versions for node in _changed(live.schema(version), None))
    return any(any(_schema_faults(node)) for node in nodes)


def _rule_faults(node: Node) -> Iterator[_Fault]:
    for declared in node.schema.get(KEYWORD) or ():
        from kubectl_crdsafe.schema.cel.checker import compile_fault

        optional = bool(declared.get("optionalOldSelf"))
        for key, result in ("rule", "bool"), ("messageExpression", "string"):
            text = declared.get(key)
            if text and (why := compile_fault(node, text, result, optional_old_self=optional)):
                yield _Fault(node.path, f"has a {key} that does not compile, {_quoted(text)}: {why}")


def _quoted(text: str) -> str:
    line = " ".join(text.split())
    return json.dumps(
        line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]} ...", ensure_ascii=False
    )


def _schema_faults(node: Node) -> Iterator[_Fault]:
    for words in _structure(node), _pattern(node.schema), _default(node):
        if words:
            yield _Fault(node.path, words)


def _structure(node: Node) -> str:
    schema = node.schema
    if not (node.type or node.preserves_unknown or schema.get("x-kubernetes-int-or-string")):
        return "has no type"
    if node.type and node.type not in _TYPES:
        return f"has the type {node.type}, which is none of {', '.join(_TYPES)}"
    if node.type == "array" and node.items is None:
        return "is an array without items"
    if schema.get("properties") and schema.get("additionalProperties") not in (None, True):
        return "has both properties and additionalProperties"
    return next((f"has {key}, which no CRD may use" for key in _FORBIDDEN if schema.get(key)), "")


def _pattern(schema: Json) -> str:
    pattern = schema.get("pattern")
    # Go knows more Unicode classes than RE2 does, and takes larger programs.
    if not pattern or "\\p" in pattern.lower():
        return ""
    try:
        compile_pattern(pattern)
    except ValueError as error:
        return "" if "large" in str(error) else f"has a pattern that does not compile: {error}"
    return ""


def _default(node: Node) -> str:
    # The server does not look below a map, and has other rules for metadata.
    if node.default is None or {Each.VALUE, "metadata"} & set(node.path):
        return ""
    for loss in prune(node, node.default)[1] if isinstance(node.default, dict) else ():
        if loss.keyword == "properties":
            return f"has a default with {format_path(loss.path)}, which its schema lacks"
    for failure in OpenApi(node).failures(node.default):
        if failure.keyword in _DEFAULT_CHECKS and not failure.doubt:
            place = f" at {format_path(failure.path)}" if failure.path else ""
            return f"has a default that fails `{failure.keyword}`{place}"
    return ""
