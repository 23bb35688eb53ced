"""`unstick` as text, JSON and Markdown.

The text draws the tree of what waits for what, then each cause with its evidence. The JSON has the fields of
every report, then the diagnosis before and what remains after.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.controllers import Controller
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.data import outcome_data
from kubectl_crdsafe.core.report.markdown import Page
from kubectl_crdsafe.core.report.style import Style, printable
from kubectl_crdsafe.core.report.text import (
    MAX_ALIKE,
    MAX_FINDINGS,
    count_text,
    heading_text,
    limited,
    paragraphs,
    unchecked_lines,
)
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.features.unstick import stuck
from kubectl_crdsafe.features.unstick.decisions import Decision, Decisions, FinalizerGroup, UnstickOutcome
from kubectl_crdsafe.features.unstick.steps import DeleteObject, Nudge, RemoveFinalizer
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.durations import age_text
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted, some_of

_COLOURS = {
    Controller.RUNNING: "green",
    Controller.FAILING: "red",
    Controller.UNKNOWN: "yellow",
    Controller.ABSENT: "cyan",
}
_MAX_EVIDENCE = 6


def assessment_text(assessment: Decisions, heading: Heading | None, style: Style) -> str:
    """Without a heading, this is a later look in the same run."""
    title = heading_text(heading) if heading else "Now:"
    explained = {o.crd.name for o in assessment.diagnosis.obstacles if isinstance(o, stuck.DeadConversion)}
    blocks = [
        [style.paint(title, "bold")],
        [printable(note) for note in assessment.diagnosis.notes if heading],
        _Tree(assessment, style).lines(),
        *(list(_decision(decision, style)) for decision in assessment.decisions),
        unchecked_lines([u for u in assessment.diagnosis.unchecked if u.crd not in explained], style),
    ]
    return paragraphs(blocks)


@frozen
class _Node:
    text: str
    children: Sequence["_Node"] = ()

    def lines(self) -> Iterator[str]:
        yield self.text
        for position, child in enumerate(self.children, 1):
            branch, trunk = ("└─ ", "   ") if position == len(self.children) else ("├─ ", "│  ")
            for number, line in enumerate(child.lines()):
                yield (trunk if number else branch) + line


class _Tree:
    def __init__(self, assessment: Decisions, style: Style) -> None:
        self._diagnosis = assessment.diagnosis
        self._style = style
        self._drawn: set[LiveObject] = set()
        # An obstacle that holds several trees is named once, below them all.
        self._obstacles: defaultdict[LiveObject, list[stuck.Obstacle]] = defaultdict(list)
        trees = {root: self._diagnosis.beneath([root]) for root in self._diagnosis.roots}
        self._shared: list[tuple[stuck.Obstacle, int]] = []
        for obstacle in self._diagnosis.obstacles:
            roots = [root for root, tree in trees.items() if not tree.isdisjoint(obstacle.holds)]
            if len(roots) == 1:
                self._obstacles[roots[0]].append(obstacle)
            elif roots:
                self._shared.append((obstacle, len(roots)))
        held = ((found, group) for group in assessment.groups for found in group.objects)
        self._controllers = {(found, group.finalizer): group.judgement.controller for found, group in held}

    def lines(self) -> list[str]:
        trees = [line for node in self._nodes(self._diagnosis.roots, None) for line in node.lines()]
        shared = (
            f"{count:,} of these are held by the {_obstacle_title(each)}" for each, count in self._shared
        )
        return [*trees, *(self._style.paint(line, "red") for line in shared)]

    def _nodes(self, objects: Iterable[LiveObject], parent: LiveObject | None) -> list[_Node]:
        waits_for = self._diagnosis.waits_for
        nodes: list[_Node] = []
        alike: Counter[tuple[str, str]] = Counter()
        undeleted = []
        # Owners come first, so that a dependent is drawn under its owner and not beside it.
        ordered = sorted(objects, key=lambda f: (-len(self._diagnosis.beneath([f])), f.type_and_name, f.name))
        for found in ordered:
            if found in self._drawn:
                continue
            self._drawn.add(found)
            look = found.resource.plural, self._held_by(found)
            alike[look] += found.deleting and not waits_for[found]
            if not (found.deleting or self._style.verbose):
                undeleted.append(found.type_and_name)
            elif waits_for[found] or alike[look] <= MAX_ALIKE or self._style.verbose:
                nodes.append(self._node(found, parent))
        for (plural, held_by), count in alike.items():
            if count > MAX_ALIKE and not self._style.verbose:
                nodes.append(_Node(printable(f"{count - MAX_ALIKE:,} more {plural}") + held_by))
        if undeleted:
            nodes.append(_Node(self._style.paint(f"not yet deleted: {some_of(undeleted)}", "dim")))
        return nodes

    def _node(self, found: LiveObject, parent: LiveObject | None) -> _Node:
        diagnosis, style = self._diagnosis, self._style
        inside = parent and found.name.namespace == (parent.name.namespace or parent.name.name)
        state = f"deleting for {age_text(diagnosis.age(found))}" if found.deleting else "not yet deleted"
        text = f"{printable(found.type_and_name if inside else str(found))}  {style.paint(state, 'dim')}"
        children = self._nodes(diagnosis.waits_for[found], found)
        children += (_Node(style.paint(_obstacle_title(each), "red")) for each in self._obstacles[found])
        if style.verbose or diagnosis.refusals or not children:
            said = diagnosis.conditions.get(found, ())
            children += (_Node(style.paint(f"Kubernetes says: {message}", "dim")) for message in said)
        return _Node(text + self._held_by(found), children)

    def _held_by(self, found: LiveObject) -> str:
        painted = [self._style.paint(f, _COLOURS[self._controllers[found, f]]) for f in found.finalizers]
        return f"  held by {', '.join(painted)}" if painted else ""


def _obstacle_title(obstacle: stuck.Obstacle) -> str:
    if isinstance(obstacle, stuck.DeadAdmission):
        return f"dead admission webhook {obstacle.webhook} of {obstacle.configuration}"
    if isinstance(obstacle, stuck.DeadConversion):
        return f"dead conversion webhook of crd/{obstacle.crd.name}"
    if isinstance(obstacle, stuck.MissingVersion):
        return f"missing version {obstacle.version} of crd/{obstacle.crd}"
    if isinstance(obstacle, stuck.MissingParameters):
        return f"missing parameters of {obstacle.binding}"
    if isinstance(obstacle, stuck.MissingNamespace):
        return f"missing namespace {obstacle.name}"
    if isinstance(obstacle, stuck.SpecFinalizer):
        return f"finalizer {obstacle.name} in the spec of {obstacle.namespace}"
    assert isinstance(obstacle, stuck.DeadApiService)
    return f"unavailable {obstacle.api_service}"


def _decision(decision: Decision, style: Style) -> Iterator[str]:
    cause = decision.cause
    if isinstance(cause, FinalizerGroup):
        controller = cause.judgement.controller
        verdict = style.paint(f"controller {controller}", _COLOURS[controller])
        yield f"{style.paint(cause.finalizer, 'bold')} on {counted(len(cause.objects), 'object')}: {verdict}"
        yield from limited([f"- {line}" for line in cause.judgement.evidence], _MAX_EVIDENCE, style)
    elif cause:
        # The tree above and the finding below both name a webhook.
        is_webhook = isinstance(cause, stuck.DeadAdmission)
        title = "dead admission webhook" if is_webhook else _obstacle_title(cause)
        yield style.paint(title[0].upper() + title[1:], "bold")
        yield printable(f"    - {cause.error}")
    elif decision.steps:
        yield style.paint("Left by an earlier run", "bold")
    else:
        yield style.paint("Refused by the server", "bold")
    yield from _findings(decision.findings, style)


def _findings(findings: Sequence[Finding], style: Style) -> Iterator[str]:
    shown = findings if style.verbose else findings[:MAX_FINDINGS]
    for finding in shown:
        label, colour = ("BLOCK", "red") if finding.blocks else ("warn", "yellow")
        label, colour = ("allow", "cyan") if finding.waived else (label, colour)
        harm, *more = finding.message.split("\n")
        yield f"    {style.paint(f'{label:<5}', colour)}  {finding.rule.id}  {printable(harm)}"
        yield from (" " * 11 + printable(line.strip()) for line in (*more, *finding.advice.splitlines()))
    if len(shown) < len(findings):
        yield style.paint(f"    and {len(findings) - len(shown):,} more (-v lists them)", "dim")


def ending_text(ended: UnstickOutcome, next_command: str, style: Style) -> str:
    outcome, plan = ended.outcome, ended.outcome.plan
    steps = plan.steps[: outcome.done] if outcome.executed else plan.steps
    said = {(finding.rule, finding.crd) for finding in ended.first.findings}
    news = [finding for finding in plan.blockers if (finding.rule, finding.crd) not in said]
    moved = ended.last.diagnosis.waits_for.keys() != ended.first.diagnosis.waits_for.keys()
    remains = _Tree(ended.last, style).lines() if outcome.done or moved else []
    listed = list(limited(_step_lines(steps, style), 4 * MAX_FINDINGS, style))
    failed = [f"{step.describe()}: {why}" for step, why in ended.failures.items() if outcome.error]
    unfinished = list(limited(failed, MAX_FINDINGS, style))
    blocks = [
        listed and ["Done:" if outcome.executed else "Steps:", *listed],
        unfinished and ["Not finished:", *unfinished],
        remains and ["What remains:", *remains],
        [] if outcome.error else list(_findings(news, style)),
    ]
    lines = [style.paint(_verdict(ended), "red" if ended.stuck or outcome.error else "green")]
    lines += [printable(saved.announcement()) for saved in outcome.backups]
    lines += filter(None, [count_text(outcome)])
    if not outcome.executed and steps:
        lines.append(printable(f"Next: {next_command}"))
    return paragraphs(blocks) + "\n".join(lines) + "\n"


def _step_lines(steps: Sequence[Step], style: Style) -> list[str]:
    if style.verbose:
        return [step.describe() for step in steps]

    def wording(step: Step) -> str:
        if isinstance(step, RemoveFinalizer):
            return f"remove {step.finalizer} from"
        return "delete" if isinstance(step, DeleteObject) else step.describe()

    alike: dict[str, list[Step]] = {}
    for step in steps:
        if not isinstance(step, Nudge | SaveBackup):
            alike.setdefault(wording(step), []).append(step)
    lines = []
    for words, same in alike.items():
        first = same[0].describe()
        lines.append(f"{words} {counted(len(same), 'object')}" if same[1:] and words != first else first)
    return lines


def _verdict(ended: UnstickOutcome) -> str:
    outcome, first, last = ended.outcome, ended.first.diagnosis, ended.last.diagnosis
    if last.waits_for:
        unchanged = "" if outcome.done or outcome.error else " Nothing was changed."
        return f"{'Still stuck' if outcome.executed else 'Stuck'}: {some_of(last.roots)}.{unchanged}"
    if first.waits_for:
        return f"Gone: {some_of(first.roots)}."
    return "Nothing is stuck among what could be checked." if last.unchecked else "Nothing is stuck."


def unstick_data(ended: UnstickOutcome) -> Json:
    data = outcome_data(ended.outcome)
    for step, entry in zip(ended.outcome.plan.steps, data["steps"], strict=True):
        if entry["status"] != "done":
            entry["status"] = "failed" if step in ended.failures else "planned"
    return data | {"diagnosis": _assessment_data(ended.first), "remaining": _assessment_data(ended.last)}


def _assessment_data(assessment: Decisions) -> Json:
    diagnosis = assessment.diagnosis
    return {
        "roots": [found.uid for found in diagnosis.roots],
        "objects": [_object_data(found, diagnosis) for found in diagnosis.waits_for],
        "finalizers": [
            {
                "name": group.finalizer,
                "controller": group.judgement.controller,
                "evidence": group.judgement.evidence,
                "holds": [found.uid for found in group.objects],
            }
            for group in assessment.groups
        ],
        "obstacles": [
            {
                "description": _obstacle_title(obstacle),
                "error": obstacle.error,
                "holds": sorted(found.uid for found in obstacle.holds),
            }
            for obstacle in diagnosis.obstacles
        ],
        "notes": diagnosis.notes,
    }


def _object_data(found: LiveObject, diagnosis: stuck.Diagnosis) -> Json:
    return {
        "uid": found.uid,
        "apiVersion": found.resource.api_version,
        "kind": found.resource.kind,
        **vars(found.name),
        "deletionTimestamp": found.metadata.get("deletionTimestamp"),
        "finalizers": found.metadata.get("finalizers") or [],
        "waitsFor": [child.uid for child in diagnosis.waits_for[found]],
        "conditions": diagnosis.conditions.get(found, ()),
    }


def unstick_page(ended: UnstickOutcome, next_command: str, style: Style) -> Page:
    outcome = ended.outcome
    before = assessment_text(ended.first, None, style).partition("\n")[2]
    after = assessment_text(ended.last, None, style).partition("\n")[2] if outcome.done else ""
    due = outcome.plan.steps and not outcome.executed
    title = "What held the deletion" if outcome.done else "What holds the deletion"
    blocks = [
        markdown.heading_block(outcome.plan.heading),
        markdown.ending_block(outcome),
        *markdown.finding_blocks(outcome.plan, style),
        markdown.unchecked_block(outcome.plan.unchecked),
        markdown.preformatted(before, title),
        markdown.preformatted(after, "What remains"),
        markdown.steps_block(outcome.plan.steps, outcome.done),
        markdown.paragraph(f"Next: {markdown.code(next_command)}" if due else ""),
    ]
    return Page(markdown.prose(_verdict(ended)), blocks)
