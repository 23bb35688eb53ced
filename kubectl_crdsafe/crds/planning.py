"""The CRD stage that `diff`, `apply`, `restore` and the Helm commands share: gather, then plan."""

from dataclasses import replace
from functools import partial

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.core.model.steps import ApplyCrd, Step
from kubectl_crdsafe.core.write.permissions import denied, require_permissions
from kubectl_crdsafe.crds.decide.crd_plan import HelmPart, Survey, crd_plan
from kubectl_crdsafe.crds.decide.round_trip import with_storage_rehearsals
from kubectl_crdsafe.crds.hidden_values import with_hidden_values
from kubectl_crdsafe.crds.migrate import with_migration_checks, with_stranded_values
from kubectl_crdsafe.crds.model.rewrite import RewriteObjects
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.crds.read.dependents import with_dependents
from kubectl_crdsafe.crds.read.writers import with_writers
from kubectl_crdsafe.crds.release_guard import guard_release
from kubectl_crdsafe.crds.replaced import abandoned_findings, with_replacements
from kubectl_crdsafe.crds.rewriting import denied_rewrites, require_rewritten_crds
from kubectl_crdsafe.crds.route import with_route
from kubectl_crdsafe.crds.rules.retirement import STORED_VERSION_MISSING, missing_version_findings
from kubectl_crdsafe.crds.rules.server import server_refuses
from kubectl_crdsafe.crds.survey import redeployment, survey_cluster
from kubectl_crdsafe.crds.takeover import with_takeovers
from kubectl_crdsafe.crds.write.rehearsal import refusals
from kubectl_crdsafe.kube.objects import Document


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
    require_rewritten_crds(invocation.policy, source)
    survey = survey_cluster(invocation, source, release, manifests)
    cluster = invocation.cluster
    # A plan that is only shown may be carried out by another account.
    may_not = None if invocation.verb == "diff" else partial(denied, cluster)
    assessments = with_dependents(cluster, survey.assessments, may_not)
    survey = replace(
        survey, assessments=tuple(with_writers(cluster, a, source, release) for a in assessments)
    )
    helm = (
        guard_release(invocation, survey, release, helm_steps) if release and release.rendered else HelmPart()
    )
    if release and release.rendered:
        helm = replace(helm, findings=(*helm.findings, *abandoned_findings(invocation, survey, release)))
    before = release.chart.version if release and release.chart else ""
    after = source.chart.version if source.chart else ""
    heading = invocation.heading(str(release.name) if release else "", before, after)
    plan = crd_plan(heading, survey, invocation.policy, helm, migrate=migrate, even_if_blocked=migrate)
    plan = with_storage_rehearsals(plan, survey.assessments, invocation.policy)
    for assessment in survey.assessments:
        if (rewrite := assessment.rewrite) and (live := assessment.comparison.live):
            names = set(rewrite.names) if rewrite.count == len(rewrite.names) else None
            plan = with_hidden_values(invocation, plan, live, rewrite.crd, "the rewrite", names)
    plan = with_takeovers(invocation, plan, survey.assessments)
    if plan.blockers:
        plan = with_ways_on(invocation, plan, survey)
    if not migrate:
        return plan
    # A waiver that the report offers covers these losses too, so a blocked plan must show them.
    checked = with_stranded_values if plan.blockers else with_migration_checks
    return checked(invocation, plan, redeployment(source, release))


def with_ways_on(invocation: Invocation, plan: Plan, survey: Survey) -> Plan:
    """Adds the remedies that take more looking up than a plan which goes through should pay for."""
    return with_route(invocation, with_replacements(invocation, plan, survey), survey)


def with_server_verdict(invocation: Invocation, plan: Plan) -> Plan:
    """Dry-run the whole set, so that it is never left half applied."""
    plan = _with_missing_versions(invocation, plan)
    applies = [step for step in plan.steps if isinstance(step, ApplyCrd)]
    if not applies:
        return plan
    # First, so that a refusal below is never merely a missing permission.
    asked = [*applies, *(step for step in plan.steps if isinstance(step, RewriteObjects))]
    require_permissions(invocation.cluster, asked if invocation.dry_run else plan.steps)
    invocation.console.progress("Asking the server for its verdict")
    refused = [
        server_refuses(name, words) for name, words in refusals(invocation.cluster, plan.steps).items()
    ]
    refused += denied_rewrites(invocation.cluster, plan.steps)
    return replace(plan, findings=(*refused, *plan.findings), steps=()) if refused else plan


def _with_missing_versions(invocation: Invocation, plan: Plan) -> Plan:
    """Says how to mend the kinds that do not list for want of a version, unless this plan brings it back."""
    settled = {(f.crd, f.version) for f in plan.findings if f.rule is STORED_VERSION_MISSING}
    settled |= {
        (s.target, version) for s in plan.steps if isinstance(s, ApplyCrd) for version in s.crd.versions
    }
    found = missing_version_findings(plan.unchecked, invocation.suggest)
    return replace(plan, findings=(*plan.findings, *(f for f in found if (f.crd, f.version) not in settled)))
