"""The CRD stage that `diff`, `apply`, `restore` and the Helm commands share: gather, then plan."""

from dataclasses import replace

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.execute.permissions import require_permissions
from kubectl_crdsafe.execute.rehearsal import refusals
from kubectl_crdsafe.gather.render import source_of
from kubectl_crdsafe.gather.teardown import may_have_objects
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import Finding
from kubectl_crdsafe.model.objects import Document
from kubectl_crdsafe.model.plan import Plan
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.model.steps import ApplyCrd, Step
from kubectl_crdsafe.plan.crd_plan import HelmPart, Survey, crd_plan
from kubectl_crdsafe.plan.release_guard import ReleaseGuard, leaving_names, unprotectable
from kubectl_crdsafe.plan.rules.harm import harm_findings
from kubectl_crdsafe.plan.rules.server import server_refuses
from kubectl_crdsafe.schema.normalise import same_spec
from kubectl_crdsafe.workflows.invocation import Invocation
from kubectl_crdsafe.workflows.migrate import with_stranded_values
from kubectl_crdsafe.workflows.survey import survey_cluster


def plan_crds(
    invocation: Invocation,
    source: Source,
    *,
    release: ReleaseTarget | None = None,
    manifests: tuple[Document, ...] = (),
    migrate: bool = False,
    helm_steps: tuple[Step, ...] = (),
) -> Plan:
    """A release's next render is planned from three sides: live CRDs, the stored release, the render."""
    survey = survey_cluster(invocation, source, release, manifests)
    helm = (
        _guard(invocation, survey, release).part(helm_steps) if release and release.rendered else HelmPart()
    )
    before = release.chart.version if release and release.chart else ""
    after = source.chart.version if source.chart else ""
    heading = invocation.heading(str(release.name) if release else "", before, after)
    plan = crd_plan(heading, survey, invocation.policy, helm, migrate=migrate)
    return with_stranded_values(invocation, plan) if migrate and plan.steps else plan


def _guard(invocation: Invocation, survey: Survey, release: ReleaseTarget) -> ReleaseGuard:
    cluster, comparisons = invocation.cluster, [assessment.comparison for assessment in survey.assessments]
    dropped = concurrently(cluster.crd, leaving_names(release, survey.source))
    leaving = [crd for crd in dropped if crd and not crd.terminating]
    at_risk = (c.live for c in comparisons if c.live and unprotectable(c, release))
    exposed = {crd.name for crd in at_risk if may_have_objects(cluster, crd)}
    cannot_take_back = bool(leaving) and release.options.atomic and invocation.helm.major == 3
    lives = {crd.name: crd for crd in (*(c.live for c in comparisons if c.live), *leaving)}
    return ReleaseGuard(
        release,
        comparisons,
        leaving,
        exposed,
        invocation.policy,
        cannot_take_back,
        survey.source.looks_up_crds,
        _rollback_harm(invocation, release, lives) if release.options.atomic else {},
    )


def _rollback_harm(
    invocation: Invocation, release: ReleaseTarget, lives: dict[str, Crd]
) -> dict[str, Finding]:
    """Nothing can check an automatic rollback as it happens, so it is checked beforehand."""
    stored = source_of(release.installed, release.chart).crds
    behind = tuple(crd for crd in stored if crd.name in lives and not same_spec(crd, lives[crd.name]))
    if not behind:
        return {}
    survey = survey_cluster(invocation, Source(behind, going_back=True), ReleaseTarget(release.name))
    # The server refuses a CRD that lacks a stored version, and then nothing is hurt.
    accepted = (a for a in survey.assessments if not a.comparison.dropped_stored)
    harms = (found for a in accepted for found in harm_findings(a, survey.server_minor))
    return {found.crd: found for found in harms if found.blocks}


def with_server_verdict(invocation: Invocation, plan: Plan) -> Plan:
    """Dry-run the whole set, so that it is never left half applied."""
    applies = [step for step in plan.steps if isinstance(step, ApplyCrd)]
    if not applies:
        return plan
    # First, so that a refusal below is never merely a missing permission.
    require_permissions(invocation.cluster, applies if invocation.dry_run else plan.steps)
    invocation.console.progress("Asking the server for its verdict")
    refused = [
        server_refuses(name, words) for name, words in refusals(invocation.cluster, plan.steps).items()
    ]
    return replace(plan, findings=(*refused, *plan.findings), steps=()) if refused else plan
