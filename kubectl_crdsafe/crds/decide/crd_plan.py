"""Assembles the findings and the ordered steps for a set of CRDs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.core.model.digest import digest_of, spec_digest
from kubectl_crdsafe.core.model.findings import Finding, Unchecked
from kubectl_crdsafe.core.model.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import ApplyCrd, AwaitCrds, Step
from kubectl_crdsafe.crds.decide.desired import desired_crd
from kubectl_crdsafe.crds.decide.stages import stages
from kubectl_crdsafe.crds.model.assessment import Assessment, Comparison
from kubectl_crdsafe.crds.model.evidence import VersionUsers
from kubectl_crdsafe.crds.model.helm_command import RunHelm
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.crds.rules.conversion import conversion_findings
from kubectl_crdsafe.crds.rules.harm import harm_findings, unchecked
from kubectl_crdsafe.crds.rules.hook_jobs import hook_job_findings
from kubectl_crdsafe.crds.rules.manifests import manifest_findings
from kubectl_crdsafe.crds.rules.provenance import NameHolders
from kubectl_crdsafe.crds.rules.retirement import retirement_findings, unseen_dependents, user_findings
from kubectl_crdsafe.crds.rules.rewrite import drop_findings, rewrite_findings
from kubectl_crdsafe.crds.rules.rewrite_offers import with_offers
from kubectl_crdsafe.crds.rules.writers import rollback_findings, writer_findings
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.objects import Resource
from kubectl_crdsafe.kube.release import owning_release


@dataclass(frozen=True)
class Survey:
    """Everything that was gathered for one source."""

    source: Source
    release: ReleaseTarget | None
    assessments: tuple[Assessment, ...]
    # None without a cluster.
    server_minor: int | None = None
    users: VersionUsers = field(default_factory=VersionUsers)
    # What the cluster serves, where a new name could conflict with it.
    served: tuple[Resource | Crd, ...] = ()


@dataclass(frozen=True)
class HelmPart:
    """What a Helm command adds to the plan."""

    entries: tuple[CrdEntry, ...] = ()
    findings: tuple[Finding, ...] = ()
    scope: Scope = field(default_factory=Scope)
    # Run before any CRD is applied, after all are, and last.
    guards: tuple[Step, ...] = ()
    helm: tuple[Step, ...] = ()
    closing: tuple[Step, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()


def crd_plan(
    heading: Heading,
    survey: Survey,
    policy: Policy,
    helm: HelmPart,
    *,
    migrate: bool,
    even_if_blocked: bool = False,
) -> Plan:
    """A blocked plan has no steps, unless the caller needs to see what they would be."""
    writing = [assessment for assessment in survey.assessments if assessment.comparison.writes]
    routes = [stages(a, _manager(a.comparison), survey.release, policy, migrate) for a in writing]
    firsts = [route.first for route in routes if route.first]
    stand_ins = tuple(route.stand_in for route in routes if route.stand_in)
    steps = (
        *helm.guards,
        *firsts,
        *([AwaitCrds(tuple(step.target for step in firsts))] if firsts else []),
        *(step for route in routes for step in route.before_helm),
        *(
            replace(step, stand_ins=stand_ins) if stand_ins and isinstance(step, RunHelm) else step
            for step in helm.helm
        ),
        *(step for route in routes for step in route.after_helm),
        *helm.closing,
    )
    names = NameHolders(survey.served, [assessment.comparison.desired for assessment in writing])
    findings = policy.judge(
        (
            *(
                finding
                for a in survey.assessments
                for finding in _findings(a, survey, names, policy, migrate)
            ),
            *(finding for route in routes for finding in route.findings),
            *hook_job_findings(survey.source),
            *survey.source.findings,
            *helm.findings,
        )
    )
    gaps = [gap for assessment in survey.assessments for gap in unchecked(assessment)]
    gaps += [Unchecked("", reason) for reason in survey.users.unreadable]
    gaps += unseen_dependents(survey.assessments)
    gaps += (Unchecked(a.comparison.name, gap) for a in writing for gap in a.writers.gaps)
    entries = (*(_entry(a, policy, migrate) for a in survey.assessments), *helm.entries)
    executable = survey.server_minor is not None and (even_if_blocked or not any(f.blocks for f in findings))
    mended = tuple(document for assessment in survey.assessments for document in assessment.mended)
    plan = Plan(heading, entries, findings, (*gaps, *helm.unchecked), mended=mended)
    return replace(plan, steps=steps, leads_to=helm.scope) if executable else plan


def applying(source: Crd, live: Crd) -> ApplyCrd:
    """The step that makes a live CRD equal to `source`, for a write that needs no evidence."""
    desired = desired_crd(source, live, None)
    return ApplyCrd(desired, live, _manager(Comparison(desired, live, Action.UPDATE)))


def _manager(comparison: Comparison) -> str:
    """Apply as whoever would otherwise apply it, so that their next plain apply meets no conflict."""
    live = comparison.live
    from_chart = comparison.desired.placement not in (Placement.FILE, Placement.CLUSTER)
    helms = "helm" in live.managers_of("versions") if live else owning_release(comparison.desired.manifest)
    return "helm" if from_chart or helms else "kubectl"


def _entry(assessment: Assessment, policy: Policy, migrate: bool) -> CrdEntry:
    comparison, evidence = assessment.comparison, assessment.evidence
    counted = evidence and not evidence.gap and (comparison.needs_evidence or evidence.object_count)
    checked = evidence.object_count if evidence and counted else None
    descriptions = comparison.descriptions_changed if comparison.writes else 0
    rewrites = [rewrite.jq for rewrite in policy.rewrites if rewrite.crd == comparison.name]
    digest = digest_of(spec_digest(comparison.live), spec_digest(comparison.desired), rewrites, migrate)
    return CrdEntry(comparison.name, comparison.action, checked, descriptions, comparison.note, digest)


def _findings(
    assessment: Assessment, survey: Survey, names: NameHolders, policy: Policy, migrate: bool
) -> Iterator[Finding]:
    comparison, release = assessment.comparison, survey.release
    yield from comparison.findings
    if comparison.writes:
        yield from filter(None, [names.conflict(comparison.desired, comparison.live)])
    yield from retirement_findings(assessment, migrate=migrate)
    yield from user_findings(comparison, survey.users)
    yield from conversion_findings(assessment, survey.source, release, migrate=migrate)
    harm = harm_findings(assessment, survey.server_minor)
    # `restore` takes no rewrite.
    yield from (
        harm
        if survey.source.going_back and not (release and release.rendered)
        else with_offers(harm, assessment, instances(survey.source.objects, assessment.comparison.desired))
    )
    yield from rollback_findings(assessment, release)
    yield from rewrite_findings(
        assessment, f"Helm release {release.name}" if release and release.rendered else ""
    )
    yield from drop_findings(assessment, policy)
    yield from writer_findings(assessment, release)
    yield from manifest_findings(assessment, server_side=bool(release and release.server_side))
