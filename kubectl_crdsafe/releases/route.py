"""A route to a version of a chart: the published versions to stop at, and all that each stop takes.

Each stop is the newest chart that the cluster gets to without a leap. It is planned against the CRDs, objects
and release as the stop before would leave them, so a route is given only if every step of it goes through.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import Protocol

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.advice import Replan, after_steps, find_way, rehearsed, with_flags
from kubectl_crdsafe.core.controllers import applies_manifests, is_deployer
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Errand, Plan, Way
from kubectl_crdsafe.core.policy import Rewrite
from kubectl_crdsafe.core.report.causes import cause_lines
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.foresight import with_crd, with_edit
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.retirement import MANAGER_USES_VERSION, breaking_entries
from kubectl_crdsafe.crds.rewrite_offers import rewrite_flag
from kubectl_crdsafe.crds.server_verdict import refused_later
from kubectl_crdsafe.crds.version_writers import writers_at
from kubectl_crdsafe.errors import (
    ApiError,
    CrdsafeError,
    HelmError,
    InputError,
)
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, version_priority
from kubectl_crdsafe.releases.leaps import VERSION_GAP, Leap, api_of, gap_finding, leaps, release_leaps
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.published import Number, Published, Pulled, last_that, number_of
from kubectl_crdsafe.releases.steps import with_record
from kubectl_crdsafe.shell import Spelled, spell
from kubectl_crdsafe.words import counted, numbered, some_of

_MOST_STOPS = 10


class Mover(Protocol):
    """One way to take a cluster to a version of a chart, such as a Helm upgrade."""

    def planner(self, chart: Pulled) -> Replan:
        """It renders the chart, once for all the plans. Each of those is a `CrdPlan`."""

    def steps(self, leg: "Leg") -> Sequence["Instruction"]:
        """What takes the cluster there, once the leg's errands are done."""


@frozen
class Instruction:
    """One step of a route. A person carries out one that has no command."""

    command: str = ""
    advice: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.advice, self.command)))


@frozen
class Leg:
    """From wherever the cluster is by then to one version of the chart."""

    chart: Pulled
    way: Way
    # With the way's flags, once its errands are done.
    plan: CrdPlan = field(repr=False)
    cluster: ForeseenCluster = field(repr=False)

    @property
    def earlier(self) -> Sequence[Crd]:
        """The CRDs of the stop before it, if there is one."""
        return self.cluster.deployed[0] if self.cluster.deployed else ()


@frozen
class Route:
    # The last one reaches the target. It leaps, or does not go through, if no stop was found to help that.
    legs: tuple[Leg, ...]
    instructions: tuple[Instruction, ...]
    # Why there is no stop where one is needed.
    lack: str = ""

    @property
    def goes_through(self) -> bool:
        """A gap that no stop bridges is not leapt unasked, even where no value would be lost."""
        last = self.legs[-1]
        is_bridged = not (last.plan.blockers or last.way.flags) or not any(
            leap.is_gap for leap in leaps(last.plan.survey)
        )
        return last.way.goes_through and is_bridged

    @property
    def why_not(self) -> str:
        last = self.legs[-1]
        if gaps := [leap for leap in leaps(last.plan.survey) if leap.is_gap]:
            reason = f"{gaps[0].live.name}: {gap_finding(gaps, searched=f', and {self.lack}').message}."
        else:
            reason = last.way.why_not
        stops = some_of([leg.chart.version for leg in self.legs[:-1]], limit=_MOST_STOPS)
        return f"After a stop at {stops}: {reason}" if stops else reason

    @property
    def text(self) -> str:
        """Numbered steps, and below them what their waivers accept and what could not be checked yet."""
        lines: list[str] = []
        for leg in self.legs:
            accepted = (*(f for errand in leg.way.first for f in errand.accepted), *leg.way.accepted)
            if accepted:
                lines.append(
                    f"The waivers for {leg.chart.version} accept the following. Run that step without them "
                    "to see the other ways on.\n"
                )
                lines += (f"  {line}\n" for line in cause_lines(accepted))
            if unknown := [gap.crd for gap in leg.way.unchecked]:
                lines.append(
                    f"Only a converter knows the new shape of {some_of(unknown)}, so the stop at "
                    f"{leg.chart.version} may yet block.\n"
                )
        return numbered(list(map(str, self.instructions))) + "".join(lines)


class Router:
    """`published` is None for a chart that comes from no repository, which leaves nowhere to stop.

    A `server` is asked, in dry runs, whether it would take each stop's CRDs.
    """

    def __init__(
        self,
        mover: Mover,
        published: Published | None,
        files: Sequence[str] = (),
        server: Cluster | None = None,
    ) -> None:
        self._mover, self._published, self._files = mover, published, files or ["PATH"]
        self._server = server
        self._planners: dict[str, Replan | CrdsafeError] = {}
        self._passed_over: dict[str, CrdsafeError] = {}

    def plan(self, invocation: Invocation, chart: Pulled, flags: Sequence[Spelled] = ()) -> CrdPlan:
        if chart.version not in self._planners:
            invocation.console.progress(f"Planning version {chart.version}")
            try:
                self._planners[chart.version] = self._mover.planner(chart)
            except (HelmError, InputError) as error:
                self._planners[chart.version] = error
        if isinstance(planner := self._planners[chart.version], CrdsafeError):
            raise planner
        plan = planner(invocation, flags)
        assert isinstance(plan, CrdPlan)
        return plan

    def newest_that(self, holds: Callable[[Pulled], bool], low: Number, high: Number) -> Pulled | None:
        def verdict(chart: Pulled) -> bool | None:
            try:
                return holds(chart)
            except (HelmError, InputError) as error:
                # No upgrade could stop at a version that does not render with these values.
                self._passed_over[chart.version] = error
                return None

        return last_that(verdict, low, high, self._published.newest) if self._published else None

    def route(self, invocation: Invocation, installed: str, target: Pulled) -> Route:
        """A `--rewrite` is for one change, so only the first stop that it works at gets it."""
        policy, legs, lack = invocation.policy, list[Leg](), ""
        unspent = [rewrite for rewrite in policy.rewrites if rewrite.one_off]
        standing = tuple(rewrite for rewrite in policy.rewrites if not rewrite.one_off)
        here = replace(invocation.on(invocation.cluster), policy=replace(policy, rewrites=standing))
        while True:
            plan = self.plan(with_flags(here, _as_flags(unspent)), target)
            own = legs[-1].plan.survey.source.crds if legs else self._installed_crds(here, installed, plan)
            if not (jumps := list(release_leaps(plan.survey, own))) or len(legs) == _MOST_STOPS:
                break
            # The installed version is a stop too, if its own CRDs have not all arrived.
            start = legs[-1].chart.version if legs else installed
            try:
                stop = self._stop(here, jumps, own, start, target)
            except HelmError as error:
                stop, lack = None, f"the search for one failed: {error.problem}"
            if stop is None:
                lack = lack or self._none_found(start)
                break
            if due := self._working_at(here, stop, unspent):
                stop = self._leg(here, stop.chart, given=due)
                unspent = [rewrite for rewrite in unspent if rewrite not in due]
            legs.append(stop)
            here = here.on(_after(stop))
        legs = list(self._with_manifests_moved(invocation, [*legs, self._leg(here, target, plan, unspent)]))
        return Route(tuple(legs), tuple(self._instructions(legs)), lack)

    def _installed_crds(self, here: Invocation, version: str, plan: CrdPlan) -> Sequence[Crd]:
        """From the published chart, since a release's record lacks the `crds/` of its subcharts."""
        if self._published and version and takes_away(plan):
            with suppress(HelmError, InputError):
                if chart := self._published.matching(version):
                    return self.plan(here, chart).survey.source.crds
        return ()

    def _none_found(self, start: str) -> str:
        lack = "no such version of the chart was found" + (f" from {start} on" if start else "")
        if found := max(self._passed_over.items(), key=lambda each: number_of(each[0]), default=None):
            why = "does not render with these values" if isinstance(found[1], HelmError) else "is no stop"
            lack += f". Version {found[0]} {why}: {found[1].problem}"
        return lack

    def _working_at(self, here: Invocation, stop: Leg, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
        shipped = {crd.name for crd in stop.plan.survey.source.crds}
        if not (rewrites := [rewrite for rewrite in rewrites if rewrite.crd in shipped]):
            return []
        plan = self.plan(with_flags(here, _as_flags(rewrites)), stop.chart)
        seen = ((each.comparison.name, each.evidence) for each in plan.survey.assessments)
        names = {name for name, found in seen if found and found.rewritten.count and not found.rewrite_faults}
        return [rewrite for rewrite in rewrites if rewrite.crd in names]

    def _stop(
        self, here: Invocation, jumps: Sequence[Leap], own: Sequence[Crd], installed: str, target: Pulled
    ) -> Leg | None:
        """One that spares the objects every leap, or else one that at least leaves no gap."""
        plans: dict[str, CrdPlan] = {}

        def is_in_reach(counts: Callable[[Leap], bool], chart: Pulled) -> bool:
            plan = plans[chart.version] = plans.get(chart.version) or self.plan(here, chart)
            shipped = {crd.name for crd in plan.survey.source.crds}
            is_whole = shipped >= {jump.live.name for jump in jumps}
            return is_whole and not any(map(counts, release_leaps(plan.survey, own)))

        def goes_through(counts: Callable[[Leap], bool], chart: Pulled) -> bool:
            return (
                is_in_reach(counts, chart) and self._leg(here, chart, plans[chart.version]).way.goes_through
            )

        low = number_of(installed)
        for counts in (bool, lambda leap: leap.is_gap):
            if not any(map(counts, jumps)):
                break
            found = self.newest_that(partial(is_in_reach, counts), low, target.number)
            if found and not (leg := self._leg(here, found, plans[found.version])).way.goes_through:
                found = self.newest_that(partial(goes_through, counts), low, found.number)
                leg = self._leg(here, found, plans[found.version]) if found else leg
            if found and _gets_further(leg, jumps):
                return leg
        return None

    def _leg(
        self, here: Invocation, chart: Pulled, plan: CrdPlan | None = None, given: Sequence[Rewrite] = ()
    ) -> Leg:
        here, first = with_flags(here, _as_flags(given)), []
        plan = plan or self.plan(here, chart)
        if names := list(_left_in_storage(plan)):
            command = here.command("migrate", *names)
            if not ((tried := rehearsed(here, command)).obstacle or tried.accepted):
                here, first = tried.afterwards, [Errand("Migrate first", command, (), steps=tried.steps)]
                plan = self.plan(here, chart)
        # An upgrade only warns of these, and a route leaves nothing broken behind.
        fixing = [spell("--migrate")] * any(_breaks_apply(here, each) for each in plan.survey.assessments)
        plan = self.plan(here, chart, fixing) if fixing else plan
        arrival = find_way(here, plan, lambda tried, flags: self.plan(tried, chart, [*fixing, *flags]), first)
        assert isinstance(arrival.plan, CrdPlan)
        way = replace(arrival.way, offers=(*_as_flags(given), *fixing, *arrival.way.offers))
        if self._server and way.goes_through:
            way = replace(way, obstacles=tuple(refused_later(self._server, arrival.plan.steps)))
        return Leg(chart, way, arrival.plan, ForeseenCluster.of(arrival.invocation.cluster))

    def _with_manifests_moved(self, invocation: Invocation, legs: Sequence[Leg]) -> Iterator[Leg]:
        """An upgrade only warns of them. But a deployer's next sync would fail, so a route waits for that."""
        # By CRD, who applies at each version. Those who are told to move are taken to do so.
        appliers: dict[str, dict[tuple[str, str], Tally]] = {}
        for leg in legs:
            findings, onward = list[Finding](), dict[str, None]()
            for comparison in (each.comparison for each in leg.plan.survey.assessments):
                live, served = comparison.live, comparison.desired.served_versions
                if not (live and comparison.retiring and set(served) & set(live.served_versions)):
                    continue
                staying = min(set(served) & set(live.served_versions), key=version_priority)
                if live.name not in appliers:
                    appliers[live.name] = _appliers(invocation.cluster, live.name)
                for version, manager in [key for key in appliers[live.name] if key[0] in comparison.retiring]:
                    tally = appliers[live.name][staying, manager] = appliers[live.name].pop(
                        (version, manager)
                    )
                    findings.append(_still_applies(live.name, version, manager, tally))
                    onward[f"{live.group}/{staying}"] = None
            advice = f"Move your manifests to {some_of(list(onward))}, and apply them"
            command = invocation.command("convert", *self._files, "--write")
            errands = [Errand(advice, command, invocation.policy.judge(findings))] if findings else []
            yield replace(leg, way=replace(leg.way, first=(*errands, *leg.way.first)))

    def _instructions(self, legs: Sequence[Leg]) -> Iterator[Instruction]:
        for leg in legs:
            for errand in leg.way.first:
                yield Instruction(errand.command, "" if errand.migrates else errand.advice)
            yield from self._mover.steps(leg)


def takes_away(plan: CrdPlan) -> bool:
    """Whether a version or a converter goes."""
    return any(
        each.comparison.retiring or each.comparison.drops_converter for each in plan.survey.assessments
    )


def _breaks_apply(here: Invocation, assessment: Assessment) -> bool:
    """After an earlier stop, its controller may have written at any version."""
    is_later = bool(here.foreseen and here.foreseen.deployed)
    may_be_named = is_later and assessment.comparison.removed and assessment.may_have_objects
    return bool(may_be_named or breaking_entries(assessment))


def _as_flags(rewrites: Sequence[Rewrite]) -> list[Spelled]:
    return [rewrite_flag(f"{rewrite.crd}={rewrite.jq}") for rewrite in rewrites]


def _left_in_storage(plan: CrdPlan) -> Iterator[str]:
    """The CRDs that stop serving a version which etcd may hold. That only warns, but bars a migration."""
    for comparison in (each.comparison for each in plan.survey.assessments):
        live, unserved = comparison.live, set(comparison.retiring) - set(comparison.dropped_stored)
        if live and unserved & set(live.stored_versions) and live.storage_version not in comparison.retiring:
            yield live.name


def _appliers(cluster: Cluster, name: str) -> dict[tuple[str, str], Tally]:
    # If the objects cannot be listed, the plan says so.
    with suppress(ApiError):
        if crd := cluster.crd(name):
            writers = sorted(writers_at(cluster, crd, crd.served_versions).items())
            return {
                (version, manager): tally
                for (version, manager), tally in writers
                if applies_manifests(manager)
            }
    return {}


def _still_applies(crd: str, version: str, manager: str, tally: Tally) -> Finding:
    message = f"{manager} applies {counted(tally.count, 'object')} as {version}, which is to go"
    severity = Severity.BLOCK if is_deployer(manager) else Severity.WARN
    return with_objects(Finding(MANAGER_USES_VERSION, severity, crd, message, "", version), tally)


def _gets_further(leg: Leg, jumps: Sequence[Leap]) -> bool:
    """Nor may it go back: CRDs that were applied by hand may be ahead of it."""
    final = {(jump.live.name, version) for jump in jumps for version in jump.desired.served_versions}
    comparisons = [each.comparison for each in leg.plan.survey.assessments]
    if any((each.name, version) in final for each in comparisons for version in each.retiring):
        return False
    before = {jump.live.name: api_of(jump.live) for jump in jumps}
    due = (each for each in comparisons if each.action is not Action.SKIP)
    return any(each.name in before and api_of(each.desired) != before[each.name] for each in due)


def _after(leg: Leg) -> ForeseenCluster:
    plan, release = leg.plan, leg.plan.survey.release
    cluster = after_steps(leg.cluster, plan)
    # Helm, or the deployer, writes what the steps leave to it.
    for comparison in (each.comparison for each in plan.survey.assessments if each.comparison.writes):
        cluster = with_crd(cluster, comparison.desired)
    for kind, edit in plan.leads_to.edits:
        cluster = with_edit(cluster, kind, edit)
    certain = plan.leads_to.deletions[:1]
    cluster = cluster.without(found.uid for deletion in certain for found in deletion.objects)
    if release and release.record and release.coming:
        kept = {key: release.record.record[key] for key in ("version", "info")}
        cluster = with_record(cluster, replace(release.record, record=release.coming.record | kept))
    return cluster.with_deployed(plan.survey.source.crds, plan.survey.source.objects)


def with_route(invocation: Invocation, plan: Plan, mover: Mover, follow: str = "") -> Plan:
    """For a plan that has its straight way on. `follow` is the flag that would have crdsafe take a route."""
    if not (isinstance(plan, CrdPlan) and plan.way_on and (request := plan.survey.source.request)):
        return plan
    if not (request.published and (jumps := list(leaps(plan.survey)))):
        return plan
    server = invocation.cluster if plan.survey.dry_run_follows and invocation.verb != "diff" else None
    router = Router(mover, Published(invocation.helm, request.published), server=server)
    route, straight = router.route(invocation, plan.heading.before, Pulled.of(request)), plan.way_on
    others = tuple(found for found in plan.findings if found.rule is not VERSION_GAP)
    if len(route.legs) > 1 and route.goes_through:
        remedy = f"Take this route:\n{route.text}"
        if straight.goes_through and not (straight.accepted or straight.first):
            remedy += "To go straight there, which loses no value but gives clients no time to move, add: "
            remedy += f"{' '.join(straight.flags)}\n"
        else:
            remedy += "-v shows what it takes to go straight there.\n"
        if follow and not any(rewrite.one_off for rewrite in invocation.policy.rewrites):
            remedy += f"To have crdsafe take the route, add: {follow}\n"
        finding = gap_finding(jumps, remedy)
        return replace(plan, findings=(finding, *others), way_on=Way(obstacles=(finding,)))
    if len(others) == len(plan.findings):
        return plan
    searched = f". No route goes through. {route.why_not}" if len(route.legs) > 1 else f", and {route.lack}"
    return replace(plan, findings=(gap_finding(jumps, searched=searched), *others))
