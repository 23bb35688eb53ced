"""Gives a finding that hurts objects the `--rewrite` that gets past it, or else the form of one."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.crds.evidence import Harm, Tally
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.rewriter import may_rewrite
from kubectl_crdsafe.crds.rules.changes import Change
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Document, Each, Json, ObjectName, SchemaPath, dig, format_path
from kubectl_crdsafe.schema.diff import accepted_types
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.successors import candidates, successor
from kubectl_crdsafe.shell import NOTHING, Spelled, spell
from kubectl_crdsafe.words import some_of

_UNKNOWN = "IS_REFUSED"
_IS_INTEGER = '(type == "number" and . == floor)'
_SIZES = {
    f"{end}{measure}": values
    for end in ("min", "max")
    for measure, values in (("Length", "strings"), ("Items", "arrays"), ("Properties", "objects"))
}


def with_offers(
    findings: Iterable[Finding], assessment: Assessment, charts_own: Sequence[Document]
) -> Iterator[Finding]:
    live, desired, evidence = assessment.comparison.live, assessment.comparison.desired, assessment.evidence
    tallies = evidence.tallies.items() if evidence else ()
    # No rewrite reaches what the chart itself renders.
    rendered = {check.origin for check in assessment.manifests if not check.from_files}
    hurting = {
        (change.rule, change.version, change.path): (change, tally)
        for (change, harm), tally in tallies
        if harm is Harm.HURT and any(found.origin not in rendered for found in tally.objects)
    }
    if live and live.conversion_webhook is not None and desired.conversion_webhook is not None:
        # A program runs only on what is hurt where it is read, so a view alone gets no offer.
        as_read = {key: found for key, found in hurting.items() if key[1] == live.readable_version}
        hurting = hurting if as_read and not assessment.programs else as_read
    alone = len({change.path for change, _ in hurting.values()}) == 1 and not assessment.programs
    removals = [change for change, _ in hurting.values() if change.rule is FIELD_REMOVED]
    for finding in findings:
        found = hurting.get((finding.rule, finding.version, finding.path))
        if live and found and finding.blocks:
            change, tally = found
            lacking: SchemaPath = ()
            if change in removals:
                change = _deciding([each for each in removals if each.path == change.path], live, desired)
                lacking = _lacking_beside(change, tally, hurting.values())
            yield _offering(finding, change, tally, live, desired, alone, charts_own, lacking)
        else:
            yield finding


def _deciding(removals: Sequence[Change], live: Crd, desired: Crd) -> Change:
    """Of one field's removals from several versions, the one to make the offer for all of them from."""
    converts = desired.conversion_webhook is not None
    home = live.readable_version if converts else desired.storage_version
    first, *others = sorted(removals, key=lambda change: change.version != home)
    fitting = candidates(first.schema_path, *_schemas(first, live, desired))
    # Often only one version has the descriptions that name the successor.
    named = (c for c in (first, *others) if successor(c.schema_path, *_schemas(c, live, desired)) in fitting)
    return next(named, first)


def _lacking_beside(removal: Change, losing: Tally, hurting: Iterable[tuple[Change, Tally]]) -> SchemaPath:
    """The one field beside it that is now required, and that just those objects lack."""

    def who(tally: Tally) -> tuple[int, set[ObjectName]]:
        return tally.count, {found.name for found in tally.objects}

    hits = (tally.samples.get(Effect.INVALID) for _, tally in hurting if who(tally) == who(losing))
    missing = {hit.schema_path for hit in hits if hit and hit.keyword == "required"}
    beside = [path for path in missing if path[:-1] == removal.schema_path[:-1]]
    return beside[0] if len(beside) == 1 else ()


def _schemas(change: Change, live: Crd, desired: Crd) -> tuple[Json, Json]:
    return live.schema_or_stored(change.version), desired.schema(change.version)


def _offering(
    finding: Finding,
    change: Change,
    tally: Tally,
    live: Crd,
    desired: Crd,
    alone: bool,
    charts_own: Sequence[Document],
    lacking: SchemaPath,
) -> Finding:
    hit = tally.samples.get(Effect.INVALID) or tally.samples[Effect.LOSES_DATA]
    if not any(map(may_rewrite, _subjects(hit))):
        return finding
    prefix, finding = f"{desired.name}=", replace(finding, needs_apply=True)
    if change.rule is not FIELD_REMOVED:
        form = _fixing(hit, Node(desired.schema(hit.version)), alone)
        filling = "Put a jq test for the refused values in place of IS_REFUSED.\n" if _UNKNOWN in form else ""
        advice = f"To have a jq program do that, add: {rewrite_flag(prefix + form)}\n{filling}"
        return replace(finding, remedy=f"{finding.remedy}\n{advice}")
    old, new = _schemas(change, live, desired)
    remedy, program = carrying_over(change.schema_path, old, new, prefix, alone, lacking)
    hurt = {found.name.name for found in tally.objects}
    held = [document.manifest for document in charts_own if ObjectName.of(document.manifest).name in hurt]
    heir = successor(change.schema_path, old, new) if held else None
    if heir and any(_states(manifest, heir) for manifest in held):
        first = f"The chart states {format_path(heir)} itself. Give it the live value first."
        return replace(finding, remedy=f"{first}\n{remedy}")
    flag = rewrite_flag(prefix + program) if program else NOTHING
    return replace(finding, remedy=remedy, rewrite=program, go_on_with=flag)


def _subjects(hit: Hit) -> list[SchemaPath]:
    """What would have to change. A CEL rule at the root is often about the name or the status alone."""
    read = () if hit.schema_path else re.findall(r"\bself((?:\.\w+)*)", hit.rule)
    return [tuple(fields.split(".")[1:]) for fields in read] or [hit.schema_path]


def _states(value: object, path: SchemaPath) -> bool:
    """A list is stated whole."""
    if not path or not isinstance(path[0], str):
        return value is not None
    return _states(dig(value, path[0]), path[1:])


def carrying_over(
    path: SchemaPath, old: Json, new: Json, prefix: str = "", alone: bool = False, lacking: SchemaPath = ()
) -> tuple[str, str]:
    """The remedy for a field that the schema `new` lacks, and its program if that is ready to run."""
    if (heir := successor(path, old, new)) and may_rewrite(heir):
        program = _moving(path, heir, alone)
        return f"To carry the values over, add: {rewrite_flag(prefix + program)}\n", program
    gone, wanted = Node(old).at(path), Node(new).at(lacking)
    as_json = bool(gone and wanted and gone.type in ("object", "array") and wanted.type == "string")
    form = _moving(path, (*path[:-1], "NEW_FIELD"), alone, as_json)
    remedy = f"If another field takes its place, add: {rewrite_flag(prefix + form)}\n"
    if lacking:
        how = " It takes a string, so this writes the value as JSON." if as_json else ""
        remedy = f"The same objects lack {format_path(lacking)}, which is now required.{how}\n{remedy}"
    if fitting := [format_path(found) for found in candidates(path, old, new) if may_rewrite(found)]:
        unsure = f"The schemas name no sure successor. New and of the same type: {some_of(fitting)}."
        remedy = f"{unsure}\n{remedy}"
    return remedy, ""


def rewrite_flag(value: str) -> Spelled:
    return spell("--rewrite", value)


def setting(path: SchemaPath, value: str) -> str:
    """A program that sets the field where it is missing, and makes no parent for it."""
    lacking = f"objects | select(has({json.dumps(path[-1])}) | not)"
    return f"({_spelled(path[:-1])} | {lacking} | {_spelled(path[-1:])}) |= {value}"


def _fixing(hit: Hit, root: Node, alone: bool) -> str:
    """The form of a program that sets the values which fail this check, and no others."""
    path = hit.schema_path
    if hit.keyword == "properties":
        return _moving(path, (*path[:-1], "NEW_FIELD"), alone=False)
    if hit.keyword == "required":
        return setting(path, "NEW_VALUE")
    node = root.at(path)
    if not (refused := node and _refused(hit.keyword, node)):
        # Where an object has one such value and no other fault, the program meets only refused ones.
        is_sure = alone and not any(isinstance(step, Each) for step in path)
        refused = "values" if is_sure else f"values | select({_UNKNOWN})"
    return f"({_spelled(path)} | {refused}) |= NEW_VALUE"


def _refused(keyword: str, node: Node) -> str:
    """A jq filter that passes just the values which fail the keyword, if jq can tell."""
    schema, limit = node.schema, json.dumps(node.schema.get(keyword))
    if keyword in _SIZES:
        return f"{_SIZES[keyword]} | select(length {'<' if keyword.startswith('min') else '>'} {limit})"
    if keyword in ("minimum", "maximum"):
        equal = "=" if schema.get(f"exclusive{keyword.title()}") else ""
        return f"numbers | select(. {'<' if keyword == 'minimum' else '>'}{equal} {limit})"
    if keyword == "type":
        types = accepted_types(schema) - {"integer"} if node.type == "number" else accepted_types(schema)
        fits = (_IS_INTEGER if name == "integer" else f'type == "{name}"' for name in sorted(types))
        # Only in a list is a null refused. Elsewhere it is a value that is not set.
        is_set = "" if node.path[-1:] == (Each.ITEM,) and not node.nullable else "values | "
        return f"{is_set}select({' or '.join(fits)} | not)"
    keys = ", ".join(_spelled((key,)) for key in schema.get("x-kubernetes-list-map-keys") or ()) or "."
    return {
        "enum": f"values | select(IN({limit[1:-1]}) | not)",
        "pattern": f"strings | select(test({limit}) | not)",
        "multipleOf": f"numbers | select(. % {limit} != 0)" if node.type == "integer" else "",
        "x-kubernetes-list-type": f"arrays | select(length > (unique_by([{keys}]) | length))",
    }.get(keyword, "")


def _moving(old: SchemaPath, new: SchemaPath, alone: bool, as_json: bool = False) -> str:
    """Unless this is the only harm, the program also meets objects that lack the field."""
    depth = max((at + 1 for at, step in enumerate(old) if isinstance(step, Each)), default=0)
    source, target = _spelled(old[depth:]), _spelled(new[depth:])
    value = f"({source} | tojson)" if as_json else source
    move = f"{target} = {value} | del({source})"
    if depth:
        return f"({_spelled(old[:depth])} | select({source} != null)) |= ({move})"
    return move if alone else f"if {source} != null then {move} end"


def _spelled(path: SchemaPath) -> str:
    def step(name: str | Each) -> str:
        if isinstance(name, Each):
            return "[]?"
        return f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f".{json.dumps(name)}"

    return "." + "".join(map(step, path)).removeprefix(".")
