"""The last lines of a blocked report: the way on, or else what must be settled first."""

from collections.abc import Iterator, Sequence

from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.plan import Plan, Way
from kubectl_crdsafe.core.report.causes import cause_lines
from kubectl_crdsafe.core.report.style import printable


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
        yield opening if steps else f"First: {opening}"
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
