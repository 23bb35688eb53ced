"""Finds the way past a plan's blocks by planning it, so that a command is printed only if it goes through.

Findings only propose: a flag that loses nothing, a command to run first, or a waiver. Each proposal is tried
by making the plan again, with the flags, and against the cluster as those commands would leave it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.findings import Command, Finding, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.options import parse_rewrite
from kubectl_crdsafe.core.plan import Errand, Plan, Way
from kubectl_crdsafe.core.policy import parse_waiver
from kubectl_crdsafe.core.run import foresee
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import CrdsafeError, InterruptError, UnreachableError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.shell import NOTHING, Spelled, spell, words_of
from kubectl_crdsafe.words import counted

# Makes a command's plan again, with these flags added. Those that belong to a policy are in it already.
Replan = Callable[[Invocation, Sequence[Spelled]], Plan]
_MOST_PLANS = 10


def after_steps(cluster: ForeseenCluster, plan: Plan) -> ForeseenCluster:
    return reduce(lambda so_far, step: foresee(step, so_far), plan.steps or plan.withheld, cluster)


def values_of(flags: Iterable[Spelled], name: str) -> list[str]:
    return [flag.words[1] for flag in flags if flag.words[0] == name]


def with_flags(invocation: Invocation, flags: Sequence[Spelled]) -> Invocation:
    policy = invocation.policy
    # `move` takes a bare program, and reads that itself.
    rewrites = map(parse_rewrite, values_of(flags, "--rewrite")) if invocation.verb != "move" else ()
    policy = replace(
        policy,
        waivers=(*policy.waivers, *map(parse_waiver, values_of(flags, "--allow"))),
        exclude=(*policy.exclude, *values_of(flags, "--exclude")),
        rewrites=(*policy.rewrites, *rewrites),
    )
    return replace(invocation, policy=policy)


def advised(invocation: Invocation, plan: Plan, replan: Replan) -> Plan:
    """A blocked plan with its way on, and without the offers that came to nothing."""
    if not plan.blockers:
        return plan
    invocation.console.progress("Looking for a way on")
    way = find_way(invocation, plan, replan).way
    return replace(plan, findings=tuple(corrected(f, way) for f in plan.findings), way_on=way)


def corrected(finding: Finding, way: Way) -> Finding:
    if (why := way.in_vain.get(finding.run_first or finding.go_on_with)) is None:
        return finding
    return replace(finding, remedy=why, rewrite="", go_on_with=NOTHING, run_first="")


@frozen
class Arrival:
    way: Way
    # The plan at the end of the way, and the cluster that it is made against.
    plan: Plan
    invocation: Invocation


def find_way(invocation: Invocation, plan: Plan, replan: Replan, first: Sequence[Errand] = ()) -> Arrival:
    """`first` are errands that the plan already takes for done."""
    search = _Search(invocation, plan, replan, set(map(_subject, plan.blockers)), list(first))
    for _ in range(_MOST_PLANS):
        try:
            if not search.advance():
                break
        except (InterruptError, UnreachableError):
            raise
        except CrdsafeError as error:
            return search.arrival(error)
    return search.arrival()


@dataclass
class _Search:
    invocation: Invocation
    plan: Plan
    replan: Replan
    # The subjects of the blocks that the search began with.
    at_first: set[tuple[str, ...]]
    errands: list[Errand]
    # Each flag that loses nothing, with the blocks that proposed it.
    offers: dict[Spelled, list[Finding]] = field(default_factory=dict)
    accepted: list[Finding] = field(default_factory=list)
    in_vain: dict[str, str] = field(default_factory=dict)

    def advance(self) -> bool:
        """Takes the best proposals that are left, and plans again. False if there is none."""
        if not (self._withdraw() or self._run_first() or self._add_offers() or self._accept()):
            return False
        flags = (*self.offers, *self._waivers)
        self.plan = self.replan(with_flags(self.invocation, flags), flags)
        return True

    def arrival(self, failure: CrdsafeError | None = None) -> Arrival:
        blocks = () if failure else self._blocks
        obstacles = [found for found in blocks if not self._is_way_past(found)] or blocks
        way = Way(
            _with_one_migration(self.errands, self.invocation),
            tuple(self.offers),
            tuple(self.accepted),
            tuple(corrected(found, Way(in_vain=self.in_vain)) for found in obstacles),
            failure,
            tuple(self._guesses()),
            self.in_vain,
        )
        return Arrival(way, self.plan, self.invocation)

    @property
    def _waivers(self) -> tuple[Spelled, ...]:
        return Way(accepted=tuple(self.accepted)).waivers

    @property
    def _guessed(self) -> dict[str, set[ObjectName]]:
        cluster = self.invocation.foreseen
        return cluster.guessed if cluster else {}

    def _guesses(self) -> Iterable[Unchecked]:
        for crd, names in sorted(self._guessed.items()):
            if names:
                objects = counted(len(names), "object")
                yield Unchecked(crd, f"{objects} can be checked only once a converter has reshaped them")

    @property
    def _blocks(self) -> list[Finding]:
        """A command that runs first is taken to do what it is proposed for. A guess blocks nothing."""
        done = {_subject(found) for errand in self.errands for found in errand.findings}
        guessed = self._guessed

        def is_guess(finding: Finding) -> bool:
            names = {found.name for found in finding.objects if not found.origin}
            return bool(names) and names <= guessed.get(finding.crd, set())

        def narrowed(finding: Finding) -> Finding:
            """A waiver for the whole CRD would also accept whatever the guesses turn out to lose."""
            if not (guessed.get(finding.crd) and finding.path) or finding.accept_with:
                return finding
            waiver = spell("--allow", f"{finding.rule.id}:{finding.crd}:{finding.path}")
            return replace(finding, accept_with=waiver)

        blocks = (found for found in self.plan.blockers if not found.explains_others)
        return [narrowed(found) for found in blocks if _subject(found) not in done and not is_guess(found)]

    def _is_way_past(self, finding: Finding) -> bool:
        return bool(finding.waiver) and finding.waiver not in self._waivers

    def _withdraw(self) -> bool:
        """A flag that leaves its block standing, or brings one that nothing gets past, yields to a waiver."""
        for flag, proposers in self.offers.items():
            crds, own = {found.crd for found in proposers}, set(map(_subject, proposers))
            brought = (b for b in self._blocks if b.crd in crds and _subject(b) not in self.at_first)
            final = [b for b in brought if not (b.waiver or b.go_on_with or b.run_first)]
            if all(found.waiver for found in proposers) and (final or own & set(map(_subject, self._blocks))):
                why = f": {final[0].message}" if final else ""
                self.in_vain[flag] = f"{flag.words[0]} would not get past it{why}."
                del self.offers[flag]
                return True
        return False

    def _run_first(self) -> bool:
        due: dict[str, list[Finding]] = {}
        for found in self._blocks:
            if found.run_first and found.run_first not in self.in_vain:
                due.setdefault(found.run_first, []).append(found)
        before = len(self.errands)
        for command, findings in due.items():
            tried = rehearsed(self.invocation, command)
            if tried.obstacle:
                self.in_vain[command] = f"`{command}` would help, but is blocked too: {tried.obstacle}"
            else:
                self.invocation = tried.afterwards
                errand = replace(Errand.of(findings), accepted=tried.accepted, steps=tried.steps)
                self.errands.append(replace(errand, command=tried.command))
        return len(self.errands) > before

    def _add_offers(self) -> bool:
        tried = {*self.offers, *self.in_vain}
        due = [found for found in self._blocks if found.go_on_with and found.go_on_with not in tried]
        for found in due:
            self.offers.setdefault(found.go_on_with, []).append(found)
        return bool(due)

    def _accept(self) -> bool:
        """Waivers are of no use while another block has none."""
        due = self._blocks if all(map(self._is_way_past, self._blocks)) else []
        self.accepted += due
        return bool(due)


def _subject(finding: Finding) -> tuple[str, ...]:
    """What a finding is about, which stays the same from one plan to the next."""
    return finding.rule.id, finding.crd, finding.version, finding.path


def _with_one_migration(errands: Sequence[Errand], invocation: Invocation) -> tuple[Errand, ...]:
    """It comes last, once nobody writes at the old version any more."""
    others, due = [e for e in errands if not e.migrates], [e for e in errands if e.migrates]
    command = invocation.command("migrate", *(name for errand in due for name in errand.migrates))
    findings = tuple(found for errand in due for found in errand.findings)
    steps = tuple(step for errand in due for step in errand.steps)
    return *others, *(replace(errand, command=command, findings=findings, steps=steps) for errand in due[:1])


@frozen
class Rehearsed:
    """What planning a proposed command came to."""

    # With the flags that it needs.
    command: str
    afterwards: Invocation
    # The blocks that those flags waive, and else why it cannot go through.
    accepted: tuple[Finding, ...] = ()
    obstacle: str = ""
    steps: tuple[Step, ...] = ()


def rehearsed(invocation: Invocation, command: str) -> Rehearsed:
    """One that is not crdsafe's own, or that makes no plan, is taken on trust."""
    if not (isinstance(command, Command) and invocation.rehearse):
        return Rehearsed(command, invocation)
    cluster, spelled, accepted = ForeseenCluster.of(invocation.cluster), [], list[Finding]()
    steps: list[Step] = []
    for words in command.calls:
        try:
            plan = invocation.rehearse(invocation.on(cluster), words)
        except (InterruptError, UnreachableError):
            raise
        except CrdsafeError as error:
            return Rehearsed(command, invocation, obstacle=f"{error.problem}. {error.next_step}".strip())
        way = Way.of(plan) if plan else Way()
        if way.first or not way.goes_through:
            return Rehearsed(command, invocation, obstacle=way.why_not)
        accepted += way.accepted
        spelled.append(invocation.command(*words, *words_of(way.flags)))
        if plan:
            cluster = after_steps(cluster, plan)
            steps += plan.steps or plan.withheld
    return Rehearsed(Command.chain(spelled), invocation.on(cluster), tuple(accepted), steps=tuple(steps))
