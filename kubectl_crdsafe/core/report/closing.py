"""The last lines of a report.

After a plan that passes, they name what it does and what has not gone. After one that is blocked, they give
the way on, or else what must be settled first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.plan import STORAGE_CHANGED_ID, Action, Outcome, Plan, Way
from kubectl_crdsafe.core.report.causes import cause_lines
from kubectl_crdsafe.core.report.style import printable
from kubectl_crdsafe.words import counted, some_of

_CRD_AIMS = {Action.DELETE: Aim.DELETE_CRD, Action.CREATE: Aim.CREATE_CRD, Action.UPDATE: Aim.UPDATE_CRD}


def deeds_text(outcome: Outcome) -> str:
    """`12 objects copied, 2 CRDs created`. It holds no foreign text."""
    counts: Counter[Aim] = Counter()
    for deed in _deeds(outcome):
        counts[deed.aim] += deed.count
    parts = []
    for aim in filter(counts.get, Aim):
        noun, done, to_do = aim.value
        subject = counted(counts[aim], noun) if noun else ""
        parts.append(f"{subject} {done if outcome.executed else f'to {to_do}'}".lstrip())
    return ", ".join(parts) or counted(len(outcome.plan.steps), "step")


def _deeds(outcome: Outcome) -> set[Deed]:
    plan = outcome.plan
    if plan.steps and all(isinstance(step, SaveBackup) for step in plan.steps):
        return {Deed(Aim.BACK_UP, entry.name) for entry in plan.crds}
    deeds = {deed for step in plan.steps for deed in step.deeds}
    # A CRD that is only marked or migrated has a better word than "updated".
    named = set() if any(step.deploys for step in plan.steps) else {deed.subject for deed in deeds}
    named -= {step.applies.name for step in plan.steps if step.applies}
    moves_storage = {found.crd for found in plan.findings if found.rule.id == STORAGE_CHANGED_ID}
    for entry in plan.crds:
        is_left_out = entry.name in (outcome.undeleted_crds if entry.action is Action.DELETE else named)
        if entry.action in _CRD_AIMS and not is_left_out:
            deeds.add(Deed(_CRD_AIMS[entry.action], entry.name))
        if entry.action is Action.UPDATE and entry.name in moves_storage:
            deeds.add(Deed(Aim.CHANGE_STORAGE, entry.name))
    return deeds


def leftover_lines(outcome: Outcome) -> list[str]:
    held = [f"{left.name} (held by {some_of(left.held_by)})" for left in outcome.leftovers if left.held_by]
    slow = [left.name for left in outcome.leftovers if not left.held_by]
    lines = [
        f"Still terminating: {some_of(held)}" if held else "",
        f"Kubernetes is still deleting {some_of(slow)}, which can take a while." if slow else "",
        f"If that lasts, run: {outcome.next_command}" if outcome.leftovers else "",
    ]
    return [printable(line) for line in lines if line]


def closing_lines(plan: Plan, command_line: str) -> list[str]:
    """With no `command_line`, they give only flags."""
    return list(map(printable, _lines(plan, Way.of(plan), command_line))) if plan.blockers else []


def said_in_closing(plan: Plan, *, verbose: bool) -> set[str]:
    """The advice that the findings need not give too. A route takes the place of all of it."""
    way = Way.of(plan)
    if way.obstacles and way.obstacles[0].explains_others and not verbose:
        return {advice for found in plan.findings for advice in (found.remedy, found.waiver)}
    if not way.goes_through:
        return {found.remedy for found in way.obstacles[:1]}
    offered = (found.remedy for found in plan.blockers if found.go_on_with in way.offers)
    return {*way.flags, *offered, *(found.remedy for errand in way.first for found in errand.findings)}


def _lines(plan: Plan, way: Way, command_line: str) -> Iterator[str]:
    if way.failure:
        yield from f"Past that, it would fail: {way.failure.problem}\n{way.failure.next_step}".splitlines()
    elif way.obstacles:
        yield from _met(way.obstacles[:1], plan, way)
        opening, *steps = way.obstacles[0].remedy.splitlines() or [""]
        yield opening if steps or plan.conclusion else f"First: {opening}"
        yield from (f"  {step}" for step in steps)
    else:
        yield from _met(
            [*(f for errand in way.first for f in (*errand.findings, *errand.accepted)), *way.accepted],
            plan,
            way,
        )
        for errand in way.first:
            yield from (f"{errand.advice}:", f"  {errand.command}")
        if way.flags:
            further = " further" if any(found.waived for found in plan.findings) else ""
            purpose = "accept every block and go on" if way.accepted else f"go on with no{further} loss"
            yield f"{'Then, to' if way.first else 'To'} {purpose}, {'run' if command_line else 'add'}:"
            yield "  " + " ".join(filter(None, (command_line, *way.flags)))


def _met(findings: Sequence[Finding], plan: Plan, way: Way) -> Iterator[str]:
    """The blocks that show only further on. Nobody is to accept one unseen."""
    shown = {(found.rule.id, found.crd, found.path) for found in plan.blockers}
    unseen = [found for found in findings if (found.rule.id, found.crd, found.path) not in shown]
    if unseen:
        yield (
            f"With {' '.join(way.offers)}, it would also meet:" if way.offers else "Past that, it would meet:"
        )
    yield from (f"  BLOCK  {line}" for line in cause_lines(unseen))
