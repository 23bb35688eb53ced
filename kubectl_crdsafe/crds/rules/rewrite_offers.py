"""Gives a finding that hurts objects the `--rewrite` that gets past it, or else the form of one."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.changes import Change
from kubectl_crdsafe.crds.model.evidence import Harm
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.paths import Each, SchemaPath
from kubectl_crdsafe.schema.diff import accepted_types
from kubectl_crdsafe.schema.engine.node import Node


def with_offers(findings: Iterable[Finding], assessment: Assessment) -> Iterator[Finding]:
    live, desired, evidence = assessment.comparison.live, assessment.comparison.desired, assessment.evidence
    tallies = evidence.tallies.items() if evidence else ()
    # No rewrite reaches what the chart itself renders.
    rendered = {check.origin for check in assessment.manifests if not check.from_files}
    hurting = {
        (change.rule, change.version, change.path): change
        for (change, harm), tally in tallies
        if harm is Harm.HURT and any(found.origin not in rendered for found in tally.objects)
    }
    alone = len({change.path for change in hurting.values()}) == 1 and not assessment.programs
    for finding in findings:
        change = hurting.get((finding.rule, finding.version, finding.path))
        yield (
            _offering(finding, change, live, desired, alone)
            if live and change and finding.blocks
            else finding
        )


def _offering(finding: Finding, change: Change, live: Crd, desired: Crd, alone: bool) -> Finding:
    path, prefix = change.schema_path, f"{desired.name}="
    if change.rule is not FIELD_REMOVED:
        operator = "//=" if change.keyword == "required" else "|="
        form = rewrite_flag(f"{prefix}{_spelled(path)} {operator} NEW_VALUE")
        return replace(finding, remedy=f"{finding.remedy}\nTo have a jq program do that, add: {form}\n")
    old = live.schema(change.version if change.version in live.versions else live.storage_version)
    remedy, program = carrying_over(path, old, desired.schema(change.version), prefix, alone)
    return replace(
        finding, remedy=remedy, rewrite=program, go_on_with=program and rewrite_flag(prefix + program)
    )


def carrying_over(
    path: SchemaPath, old: Json, new: Json, prefix: str = "", alone: bool = False
) -> tuple[str, str]:
    """The remedy for a field that the schema `new` lacks, and its program if that is ready to run."""
    if successor := _successor(path, Node(old), Node(new)):
        program = _moving(path, successor, alone)
        return f"To carry the values over, add: {rewrite_flag(prefix + program)}\n", program
    form = _moving(path, (*path[:-1], "NEW_FIELD"), alone)
    return f"If another field takes its place, add: {rewrite_flag(prefix + form)}\n", ""


def rewrite_flag(value: str) -> str:
    return f"--rewrite {shlex.quote(value)}"


def _successor(path: SchemaPath, old_root: Node, new_root: Node) -> SchemaPath | None:
    """The one new field that plainly takes the place of the removed one, beside it or further down."""
    old, new = _at(old_root, path[:-1]), _at(new_root, path[:-1])
    if old is None or new is None or (gone := old.children.get(path[-1])) is None:
        return None
    added = [node for node in _added(old, new) if _holds(node, gone)]
    beside = [node for node in added if node.path[:-1] == path[:-1]]
    rivals = [n for name, n in old.properties.items() if name not in new.properties and n is not gone]
    for candidates, competing in (
        ([node for node in added if node.path[-1] == path[-1]], []),
        ([node for node in beside if _named_alike(node, gone)], [n for n in rivals if _named_alike(n, gone)]),
        (beside, rivals),
    ):
        if len(candidates) == 1 and not any(_holds(candidates[0], rival) for rival in competing):
            return candidates[0].path
    return None


def _at(node: Node | None, path: SchemaPath) -> Node | None:
    for step in path:
        node = node and node.children.get(step)
    return node


def _added(old: Node | None, new: Node) -> Iterator[Node]:
    for name, node in new.properties.items():
        if (before := old.properties.get(name) if old else None) is None:
            yield node
        yield from _added(before, node)


def _holds(new: Node, old: Node) -> bool:
    return accepted_types(new.schema) == accepted_types(old.schema) and all(
        step in new.children and _holds(new.children[step], child) for step, child in old.children.items()
    )


def _named_alike(one: Node, other: Node) -> bool:
    shorter, longer = sorted((str(node.path[-1]).lower() for node in (one, other)), key=len)
    return shorter in longer


def _moving(old: SchemaPath, new: SchemaPath, alone: bool) -> str:
    """Unless this is the only harm, the program also meets objects that lack the field."""
    depth = max((at + 1 for at, step in enumerate(old) if isinstance(step, Each)), default=0)
    source, target = _spelled(old[depth:]), _spelled(new[depth:])
    move = f"{target} = {source} | del({source})"
    if depth:
        return f"({_spelled(old[:depth])} | select({source} != null)) |= ({move})"
    return move if alone else f"if {source} != null then {move} end"


def _spelled(path: SchemaPath) -> str:
    def step(name: str | Each) -> str:
        if isinstance(name, Each):
            return "[]?"
        return f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f".{json.dumps(name)}"

    return "".join(map(step, path)) or "."
