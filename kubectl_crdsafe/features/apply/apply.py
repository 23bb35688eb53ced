"""`diff` and `apply`. Both make the same plan, and only `apply` carries it out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubectl_crdsafe.codec.editable import UNEDITABLE
from kubectl_crdsafe.core.advice import Replan, advised
from kubectl_crdsafe.core.carry_out import carry_out, reviewed
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Outcome, Plan
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.crds.server_verdict import asking_server, with_server_verdict
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.apply.fixed_files import write_fixed
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.catch_up import catch_up_plan
from kubectl_crdsafe.releases.movers import ByApply, ByHelm
from kubectl_crdsafe.releases.plan import CrdPlan, plan_crds, with_controller_harm, with_ways_on
from kubectl_crdsafe.releases.replaced import left_behind
from kubectl_crdsafe.releases.request import SourceRequest, load_offline, load_source, read_once
from kubectl_crdsafe.releases.route import with_route
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import HelmPart, crd_plan, require_rewritten_crds, survey_offline
from kubectl_crdsafe.shell import Spelled
from kubectl_crdsafe.words import counted


@frozen
class DiffRequest:
    source: SourceRequest
    # Compare with this, and not with a cluster.
    baseline: SourceRequest | None = None
    objects: tuple[str, ...] = ()
    migrate: bool = False
    ask_server: bool = False
    # Where to write the `objects` that a rewrite fixes.
    output_dir: Path | None = None


def diff(invocation: Invocation, request: DiffRequest) -> Plan:
    manifests = tuple(read_manifests(request.objects)) if request.objects else None
    if request.output_dir and not (manifests and invocation.policy.rewrites):
        problem = "--output-dir is for the manifests that a rewrite fixes"
        raise InputError(problem, "Add --objects and --rewrite.")
    if request.baseline:
        plan = _against_baseline(invocation, request, request.baseline, manifests)
    else:
        plan = _against_cluster(invocation, request, manifests or ())
    if request.output_dir and manifests:
        written, left = write_fixed(manifests, plan.fixed, request.objects, request.output_dir)
        for document in left:
            where = f"{document.file or 'standard input'}:{document.line}"
            invocation.console.note(f"{where}: this manifest is left: {UNEDITABLE}. Change it by hand.")
        invocation.console.note(f"Wrote {counted(len(written), 'rewritten file')} to {request.output_dir}.")
    return plan


def _against_baseline(
    invocation: Invocation, request: DiffRequest, other: SourceRequest, manifests: tuple[Document, ...] | None
) -> Plan:
    source, baseline = load_offline(request.source, other)
    require_rewritten_crds(invocation.policy, source)
    heading = Heading(before=_version(baseline), after=_version(source))

    def replan(tried: Invocation, flags: Sequence[Spelled]) -> Plan:
        survey, policy = survey_offline(tried, source, baseline, manifests), tried.policy
        dropped = HelmPart(findings=tuple(left_behind(baseline, source, policy)))
        plan = crd_plan(heading, survey, policy, dropped, migrate=request.migrate or "--migrate" in flags)
        return reviewed(with_ways_on(tried, plan, survey) if plan.blockers else plan, policy)

    return advised(invocation, replan(invocation, ()), replan)


def _version(source: Source) -> str:
    return source.chart.version if source.chart else ""


def for_any_cluster(request: DiffRequest) -> Callable[[Invocation], Outcome]:
    """Reads the input now, so that every cluster is compared with the same."""
    manifests = tuple(read_manifests(request.objects))
    settled = replace(request, source=read_once(request.source))
    return lambda invocation: Outcome(_against_cluster(invocation, settled, manifests))


def _against_cluster(invocation: Invocation, request: DiffRequest, manifests: tuple[Document, ...]) -> Plan:
    asks = request.ask_server
    draft = _planner(invocation, request.source, manifests, migrate=request.migrate, dry_run_follows=asks)

    def replan(tried: Invocation, flags: Sequence[Spelled]) -> Plan:
        plan = draft(tried, flags)
        if isinstance(plan, CrdPlan) and not request.source.installed:
            plan = with_controller_harm(tried, plan, plan.survey.source)
        return reviewed(with_server_verdict(tried, plan) if asks else plan, tried.policy)

    return _routed(invocation, request.migrate, advised(invocation, replan(invocation, ()), replan))


def apply(invocation: Invocation, request: SourceRequest, *, migrate: bool) -> Outcome:
    replan = asking_server(_planner(invocation, request, (), migrate=migrate, dry_run_follows=True))
    return carry_out(replan(invocation, ()), invocation, replan, partial(_routed, invocation, migrate))


def _planner(
    invocation: Invocation,
    request: SourceRequest,
    manifests: tuple[Document, ...],
    *,
    migrate: bool,
    dry_run_follows: bool,
) -> Replan:
    if request.installed:
        draft = partial(catch_up_plan, request=request)
    else:
        source, release = load_source(invocation, request)
        draft = partial(plan_crds, source=source, release=release)
    return lambda tried, flags: draft(
        tried, manifests=manifests, migrate=migrate or "--migrate" in flags, dry_run_follows=dry_run_follows
    )


def _routed(invocation: Invocation, migrate: bool, plan: Plan) -> Plan:
    """A release gets past a stop only with that stop's controller, so its route is one of upgrades."""
    if not (isinstance(plan, CrdPlan) and plan.blockers and (chart := plan.survey.source.request)):
        return plan
    if (release := plan.survey.release) is None:
        return with_route(invocation, plan, ByApply(invocation, chart, migrate))
    return with_route(invocation, plan, ByHelm.of(invocation, release.stored_as, chart, migrate=migrate))
