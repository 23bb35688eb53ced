"""`diff`: the plan, with no write."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kubectl_crdsafe.gather.manifests import read_manifests
from kubectl_crdsafe.model.objects import Document
from kubectl_crdsafe.model.plan import Heading, Outcome, Plan
from kubectl_crdsafe.plan.crd_plan import HelmPart, crd_plan
from kubectl_crdsafe.plan.rules.provenance import left_behind
from kubectl_crdsafe.workflows.crd_plan import plan_crds, with_server_verdict
from kubectl_crdsafe.workflows.invocation import Invocation
from kubectl_crdsafe.workflows.sources import SourceRequest, load_offline, load_source, read_once
from kubectl_crdsafe.workflows.survey import survey_offline


@dataclass(frozen=True)
class DiffRequest:
    source: SourceRequest
    # Compare with this, and not with a cluster.
    baseline: SourceRequest | None = None
    objects: tuple[str, ...] = ()
    migrate: bool = False
    ask_server: bool = False


def diff(invocation: Invocation, request: DiffRequest) -> Plan:
    manifests = tuple(read_manifests(request.objects)) if request.objects else None
    if request.baseline:
        source, baseline = load_offline(request.source, request.baseline)
        survey = survey_offline(invocation, source, baseline, manifests)
        before, after = (side.chart.version if side.chart else "" for side in (baseline, source))
        dropped = HelmPart(findings=tuple(left_behind(baseline, source, invocation.policy)))
        return crd_plan(
            Heading(before=before, after=after), survey, invocation.policy, dropped, migrate=request.migrate
        )
    return _against_cluster(invocation, request, manifests or ())


def for_any_cluster(request: DiffRequest) -> Callable[[Invocation], Outcome]:
    """Reads the input now, so that every cluster is compared with the same."""
    manifests = tuple(read_manifests(request.objects))
    settled = replace(request, source=read_once(request.source))
    return lambda invocation: Outcome(_against_cluster(invocation, settled, manifests))


def _against_cluster(invocation: Invocation, request: DiffRequest, manifests: tuple[Document, ...]) -> Plan:
    source, release = load_source(invocation, request.source)
    plan = plan_crds(invocation, source, release=release, manifests=manifests, migrate=request.migrate)
    return with_server_verdict(invocation, plan) if request.ask_server else plan
