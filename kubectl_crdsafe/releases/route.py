"""An upgrade that jumps over API versions, and the published chart versions to stop at on the way.

Objects get from one API version to the next only through a CRD that serves both. The stops are found by
bisection, which pulls and renders charts, so it is done only for a plan that is blocked.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.crds.evidence import Harm
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.errors import CrdsafeError, HelmError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.chart import chart_version, chart_words, pinned
from kubectl_crdsafe.releases.render import render_release, render_template
from kubectl_crdsafe.releases.source import ChartRequest
from kubectl_crdsafe.releases.survey import Survey
from kubectl_crdsafe.releases.wedged import VersionUsers
from kubectl_crdsafe.words import counted, numbered, some_of

Number = tuple[int, ...]
# How Helm says that a repository or a registry has no version in a range.
_NONE_IN_RANGE = ("no chart version found", "not found in", "could not locate a version")
# What must be settled before anything else can be, and what can only follow. Other blocks come between.
_FIRST = ("crd-terminating", "foreign-owner", "downgrade", "immutable-field-changed", "version-gap")
_LAST = ("objects-stranded", "stored-version-removed")


@dataclass(frozen=True)
class Gap:
    live: Crd
    desired: Crd
    # Whether the objects do not fit the new version, which has no webhook to convert them.
    needs_converter: bool
    # The other releases whose manifests use each version.
    users: Mapping[str, list[ObjectName]]

    @property
    def shares_a_version(self) -> bool:
        return not set(self.live.served_versions).isdisjoint(self.desired.served_versions)


@dataclass(frozen=True)
class Stop:
    chart_version: str
    crds: Mapping[str, Crd]


# The newest published chart from the first number up to, but not including, the second.
Newest = Callable[[Number, Number], Stop | None]


def number_of(version: str) -> Number:
    found = re.match(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(int(part) for part in found.groups("0")) if found else (0, 0, 0)


def stops_between(gaps: Sequence[Gap], installed: str, target: str, newest: Newest) -> list[Stop] | None:
    """Each stop is the last chart that still serves the versions which the objects are at by then."""
    at = {gap.live.name: gap.live.storage_version for gap in gaps}
    stops: list[Stop] = []

    def is_reachable(stop: Stop) -> bool:
        return all(name in stop.crds and at[name] in stop.crds[name].served_versions for name in at)

    while any(at[gap.live.name] not in gap.desired.served_versions for gap in gaps):
        major, minor, patch = number_of(stops[-1].chart_version if stops else installed)
        stop = _last(is_reachable, (major, minor, patch + 1), number_of(target), newest)
        if stop is None or at == (onward := {name: stop.crds[name].preferred_version or "" for name in at}):
            return None
        at = onward
        stops.append(stop)
    return stops if all(_is_converted(gap, stops) for gap in gaps if gap.needs_converter) else None


def _is_converted(gap: Gap, stops: Sequence[Stop]) -> bool:
    crds = (stop.crds[gap.live.name] for stop in stops)
    converting = (crd for crd in crds if crd.conversion_webhook is not None)
    return any(crd.storage_version != gap.live.storage_version for crd in converting)


def _last(holds: Callable[[Stop], bool], low: Number, high: Number, newest: Newest) -> Stop | None:
    """A registry does not list its versions through Helm, so it is the range of numbers that is halved."""
    best = None
    while low < high:
        cut = _between(low, high)
        if (found := newest(low, cut)) and not holds(found):
            high = number_of(found.chart_version)
        else:
            best, low = found or best, cut
    return best


def _between(low: Number, high: Number) -> Number:
    """Above `low`, and at most `high`."""
    at = next(position for position, part in enumerate(low) if part != high[position])
    return (*low[:at], (low[at] + high[at] + 1) // 2, 0, 0)[:3]


def with_route(invocation: Invocation, plan: Plan, survey: Survey) -> Plan:
    blocked = {finding.crd for finding in plan.blockers}
    found = (_gap_of(a, survey.users) for a in survey.assessments)
    gaps = sorted(filter(None, found), key=lambda gap: gap.live.name not in blocked)
    if survey.source.going_back or not (gaps and gaps[0].live.name in blocked):
        return replace(plan, findings=_in_order_of_action(plan.findings))
    finding = _gap_finding(gaps, plan.blockers, *_route(invocation, plan, survey, gaps))
    return replace(plan, findings=_in_order_of_action((finding, *plan.findings)))


def _in_order_of_action(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    order = [*_FIRST, "", *_LAST]

    def place(finding: Finding) -> int:
        if not finding.blocks:
            return len(order)
        return order.index(finding.rule.id if finding.rule.id in order else "")

    return tuple(sorted(findings, key=place))


def _gap_of(assessment: Assessment, users: VersionUsers) -> Gap | None:
    comparison, evidence = assessment.comparison, assessment.evidence
    live, desired = comparison.live, comparison.desired
    if not (live and evidence and desired.served_versions and live.storage_version in comparison.retiring):
        return None
    hurt = any(harm is Harm.HURT and c.version != live.storage_version for c, harm in evidence.tallies)
    using = {version: names for (crd, version), names in users.releases.items() if crd == live.name}
    gap = Gap(live, desired, hurt and desired.conversion_webhook is None, using)
    is_in_use = evidence.may_have_objects or using
    return gap if is_in_use and (gap.needs_converter or not gap.shares_a_version) else None


VERSION_GAP = rule(
    "version-gap",
    Severity.BLOCK,
    "Old and new share no served version, or the objects need a converter that the new CRD lacks",
    """It explains the CRD's other blocks, and goes when they do. For a chart from a repository or registry it
    names the published versions to stop at.""",
    waivable=False,
)


def _gap_finding(gaps: list[Gap], others: Sequence[Finding], route: list[str], searched: str) -> Finding:
    """`others` are the plan's blocks. `searched` is what a search for a route came to, if it found none."""
    gap = max(gaps, key=lambda gap: gap.needs_converter)
    live, desired = gap.live, gap.desired
    old, new = live.storage_version, desired.preferred_version
    parts = []
    if not gap.shares_a_version:
        now, afterwards = some_of(live.served_versions), some_of(desired.served_versions)
        parts.append(f"old and new share no served version: it serves {now} now and {afterwards} afterwards")
    if gap.needs_converter:
        lacking = "neither CRD has a" if live.conversion_webhook is None else "the new CRD has no"
        parts.append(f"its {old} objects do not fit {new}, and {lacking} webhook to convert them")
    if len(gaps) > 1:
        parts.append(f"the same goes for {counted(len(gaps) - 1, 'more CRD')}")
    message = "; ".join(parts)
    flags = "--rewrite and --migrate" if gap.needs_converter else "--migrate"
    straight = f"settle the other blocks, with {flags}."
    if route:
        remedy = f"Take this route:\n{numbered(route)}Or go straight there, and {straight}"
        return Finding(VERSION_GAP, Severity.BLOCK, live.name, message, remedy, old)
    converts = f", convert between them with a webhook and store {new}" if gap.needs_converter else ""
    message += f". A stop on the way must serve both {old} and {new}{converts}{searched}"
    # It goes with the other blocks, so their flags are all that it takes.
    flag = "--migrate" if all(found.go_on_with for found in others) else ""
    remedy = f"Upgrade to such a stop, or {straight}"
    return Finding(VERSION_GAP, Severity.BLOCK, live.name, message, remedy, old, go_on_with=flag)


def _route(invocation: Invocation, plan: Plan, survey: Survey, gaps: list[Gap]) -> tuple[list[str], str]:
    """The steps, or else what the search came to."""
    request, target = survey.source.request, plan.heading.after
    if not (request and request.published):
        return [], ""
    try:
        with closing(Helm(None)) as helm:
            newest = partial(_newest, invocation, helm, survey, request.published)
            stops = stops_between(gaps, plan.heading.before, target, newest)
    except CrdsafeError as error:
        return [], f", and the search for one failed: {error.problem}"
    if not stops:
        return [], ", and no such version of the chart was found"
    lines = list(_route_lines(gaps, stops, target, partial(_upgrade, invocation, survey), invocation.suggest))
    if any(flag.startswith(("--values", "--set")) for flag in request.render_flags):
        lines[0] += "  # add your values, here and below"
    return lines, ""


def _route_lines(
    gaps: Sequence[Gap], stops: Sequence[Stop], target: str, upgrade: Callable[[str], str], suggest: Suggest
) -> Iterator[str]:
    """`upgrade` gives the command for one version of the chart."""
    stored = {gap.live.name: gap.live.storage_version for gap in gaps}
    for stop in stops:
        yield upgrade(stop.chart_version)
        if moved := [name for name in stored if stop.crds[name].storage_version != stored[name]]:
            yield suggest("crdsafe", "migrate", *moved)
        stored = {name: stop.crds[name].storage_version for name in stored}
        moves: dict[str, set[str]] = {}
        for gap in gaps:
            crd = stop.crds[gap.live.name]
            releases = moves.setdefault(f"{crd.group}/{crd.preferred_version}", set())
            releases.update(str(name) for names in gap.users.values() for name in names)
        for version, releases in moves.items():
            named = f", and with them upgrade {some_of(sorted(releases), limit=10)}" if releases else ""
            yield f"Change your manifests to {version}{named}."
    yield upgrade(target)


def _newest(
    invocation: Invocation, helm: Helm, survey: Survey, published: ChartRequest, low: Number, high: Number
) -> Stop | None:
    bounds = ", ".join(f"{sign}{'.'.join(map(str, number))}" for sign, number in ((">=", low), ("<", high)))
    flags = (flag for flag in published.pull_flags if not flag.startswith("--version="))
    invocation.console.progress(f"Looking for a route: versions {bounds}")
    try:
        chart = pinned(helm, replace(published, pull_flags=(*flags, f"--version={bounds}")))
    except HelmError as error:
        if any(phrase in error.output for phrase in _NONE_IN_RANGE):
            return None
        raise
    version = chart_version(Path(chart.reference)).version
    if not low <= number_of(version) < high:
        raise HelmError(f"asked for a version {bounds}, Helm fetched {version}")
    try:
        if release := survey.release:
            namespace = release.stored_as.namespace
            command = ("upgrade", "--install", release.name.name, f"--namespace={namespace}")
            source = render_release(invocation.helm, chart, command, invocation.cluster)[0]
        else:
            source = render_template(helm, chart, invocation.cluster if survey.server_minor else None)
    except HelmError:
        # No upgrade could stop at a version that does not render with these values.
        return Stop(version, {})
    return Stop(version, {crd.name: crd for crd in source.crds})


def _upgrade(invocation: Invocation, survey: Survey, version: str) -> str:
    chart = (*chart_words(survey.source, version), "--migrate")
    if (release := survey.release) is None:
        return invocation.suggest("crdsafe", "apply", *chart)
    namespace = release.stored_as.namespace
    return invocation.suggest("helm", "crdsafe", "upgrade", release.name.name, *chart, "-n", namespace)
