"""Adds to a blocked plan the route by way of published charts, where one upgrade jumps too far."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.crds.decide.crd_plan import Survey
from kubectl_crdsafe.crds.decide.route import Number, number_of, stops_between
from kubectl_crdsafe.crds.model.chart import ChartRequest
from kubectl_crdsafe.crds.model.route import Gap, Stop
from kubectl_crdsafe.crds.read.chart_files import chart_version, chart_words, pinned
from kubectl_crdsafe.crds.read.charts import render_release, render_template
from kubectl_crdsafe.crds.rules.route import gap_finding, gap_of, in_order_of_action, route_lines
from kubectl_crdsafe.errors import CrdsafeError, HelmError

# How Helm says that a repository or a registry has no version in a range.
_NONE_IN_RANGE = ("no chart version found", "not found in", "could not locate a version")


def with_route(invocation: Invocation, plan: Plan, survey: Survey) -> Plan:
    blocked = {finding.crd for finding in plan.blockers}
    found = (gap_of(a, survey.users) for a in survey.assessments)
    gaps = sorted(filter(None, found), key=lambda gap: gap.live.name not in blocked)
    if survey.source.going_back or not (gaps and gaps[0].live.name in blocked):
        return replace(plan, findings=in_order_of_action(plan.findings))
    finding = gap_finding(gaps, plan.blockers, *_route(invocation, plan, survey, gaps))
    return replace(plan, findings=in_order_of_action((finding, *plan.findings)))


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
    lines = list(route_lines(gaps, stops, target, partial(_upgrade, invocation, survey), invocation.suggest))
    if any(flag.startswith(("--values", "--set")) for flag in request.render_flags):
        lines[0] += "  # add your values, here and below"
    return lines, ""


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
            command = (
                "upgrade",
                "--install",
                release.name.name,
                f"--namespace={release.stored_as.namespace}",
            )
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
    return invocation.suggest(
        "helm", "crdsafe", "upgrade", release.name.name, *chart, "-n", release.stored_as.namespace
    )
