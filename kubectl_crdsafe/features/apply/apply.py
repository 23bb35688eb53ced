"""`diff` and `apply`. Both make the same plan, and only `apply` carries it out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kubectl_crdsafe.core.carry_out import carry_out, reviewed
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Outcome, Plan
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.crds.rewrite_check import write_mended
from kubectl_crdsafe.crds.server_verdict import with_server_verdict
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.catch_up import catch_up_plan
from kubectl_crdsafe.releases.plan import plan_crds, with_controller_harm, with_ways_on
from kubectl_crdsafe.releases.replaced import left_behind
from kubectl_crdsafe.releases.request import SourceRequest, load_offline, load_source, read_once
from kubectl_crdsafe.releases.survey import HelmPart, crd_plan, require_rewritten_crds, survey_offline
from kubectl_crdsafe.words import counted


@dataclass(frozen=True)
class DiffRequest:
    source: SourceRequest
    # Compare with this, and not with a cluster.
    baseline: SourceRequest | None = None
    objects: tuple[str, ...] = ()
    migrate: bool = False
    ask_server: bool = False
    # Where to write the `objects` that a rewrite mends.
    output_dir: Path | None = None


def diff(invocation: Invocation, request: DiffRequest) -> Plan:
    manifests = tuple(read_manifests(request.objects)) if request.objects else None
    if request.output_dir and not (manifests and invocation.policy.rewrites):
        problem = "--output-dir is for the manifests that a rewrite mends"
        raise InputError(problem, "Add --objects and --rewrite.")
    if request.baseline:
        plan = _against_baseline(invocation, request, request.baseline, manifests)
    else:
        plan = _against_cluster(invocation, request, manifests or ())
    if request.output_dir and manifests:
        written = write_mended(manifests, plan.mended, request.objects, request.output_dir)
        invocation.console.note(f"Wrote {counted(len(written), 'mended file')} to {request.output_dir}.")
    return plan


def _against_baseline(
    invocation: Invocation, request: DiffRequest, other: SourceRequest, manifests: tuple[Document, ...] | None
) -> Plan:
    source, baseline = load_offline(request.source, other)
    policy = invocation.policy
    require_rewritten_crds(policy, source)
    survey = survey_offline(invocation, source, baseline, manifests)
    before, after = (side.chart.version if side.chart else "" for side in (baseline, source))
    dropped = HelmPart(findings=tuple(left_behind(baseline, source, policy)))
    plan = crd_plan(Heading(before=before, after=after), survey, policy, dropped, migrate=request.migrate)
    return reviewed(with_ways_on(invocation, plan, survey) if plan.blockers else plan, policy)


def for_any_cluster(request: DiffRequest) -> Callable[[Invocation], Outcome]:
    """Reads the input now, so that every cluster is compared with the same."""
    manifests = tuple(read_manifests(request.objects))
    settled = replace(request, source=read_once(request.source))
    return lambda invocation: Outcome(_against_cluster(invocation, settled, manifests))


def _against_cluster(invocation: Invocation, request: DiffRequest, manifests: tuple[Document, ...]) -> Plan:
    migrate, asks = request.migrate, request.ask_server
    if request.source.installed:
        plan = catch_up_plan(invocation, request.source, manifests, migrate=migrate, dry_run_follows=asks)
    else:
        source, release = load_source(invocation, request.source)
        plan = plan_crds(
            invocation, source, release=release, manifests=manifests, migrate=migrate, dry_run_follows=asks
        )
        plan = with_controller_harm(invocation, plan, source)
    return reviewed(with_server_verdict(invocation, plan) if asks else plan, invocation.policy)


def apply(invocation: Invocation, request: SourceRequest, *, migrate: bool) -> Outcome:
    if request.installed:
        draft = partial(catch_up_plan, invocation, request, migrate=migrate)
    else:
        source, release = load_source(invocation, request)
        draft = partial(plan_crds, invocation, source, release=release, migrate=migrate)

    def plan() -> Plan:
        return with_server_verdict(invocation, draft())

    return carry_out(plan(), invocation, plan_again=plan)
