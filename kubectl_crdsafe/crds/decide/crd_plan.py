"""Assembles the findings and the ordered steps for a set of CRDs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.core.model.cascade import is_made_again
from kubectl_crdsafe.core.model.digest import digest_of, spec_digest
from kubectl_crdsafe.core.model.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.model.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.steps import ApplyCrd, AwaitCrds, SaveBackup, SaveBeforeOverwriting, Step
from kubectl_crdsafe.core.rules.backups import OBJECTS_NOT_SAVED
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
from kubectl_crdsafe.crds.rules.retirement import retirement_findings, unseen_dependents
from kubectl_crdsafe.crds.rules.rewrite import rewrite_findings
from kubectl_crdsafe.crds.rules.rewrite_offers import with_offers
from kubectl_crdsafe.kube.crd import Crd, Placement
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
    backup: SaveBackup = field(default_factory=SaveBackup)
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
        *_backup(writing, helm.backup, policy),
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
    entries = (*(_entry(a, policy, migrate) for a in survey.assessments), *helm.entries)
    executable = survey.server_minor is not None and (even_if_blocked or not any(f.blocks for f in findings))
    mended = tuple(document for assessment in survey.assessments for document in assessment.mended)
    return Plan(
        heading, entries, findings, (*gaps, *helm.unchecked), steps if executable else (), mended=mended
    )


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
    comparison, evidence, release = assessment.comparison, assessment.evidence, survey.release
    yield from comparison.findings
    if comparison.writes:
        yield from filter(None, [names.conflict(comparison.desired, comparison.live)])
    yield from retirement_findings(assessment, survey.users, migrate=migrate)
    yield from conversion_findings(assessment, survey.source, release, migrate=migrate)
    harm = harm_findings(assessment, survey.server_minor)
    # `restore` takes no rewrite.
    yield from harm if survey.source.going_back and not release else with_offers(harm, assessment)
    yield from rewrite_findings(assessment, release)
    yield from manifest_findings(assessment, server_side=bool(release and release.server_side))
    unreadable = survey.server_minor is not None and evidence and evidence.gap and not evidence.listed
    if unreadable and any(policy.allows(c.rule, comparison.name, c.path) for c in comparison.changes):
        yield Finding(OBJECTS_NOT_SAVED, Severity.WARN, comparison.name, "its objects cannot be backed up")


def _backup(writing: Sequence[Assessment], extra: SaveBackup, policy: Policy) -> list[SaveBackup]:
    crds: dict[str, Crd] = {crd.name: crd for crd in (*extra.crds, *extra.objects_of)}
    with_objects = {crd.name: crd for crd in extra.objects_of}
    for assessment in writing:
        if live := assessment.comparison.live:
            crds[live.name] = live
            if assessment.comparison.needs_evidence and assessment.evidence and assessment.evidence.listed:
                with_objects[live.name] = live
    written = (live for assessment in writing if (live := assessment.comparison.live))
    others = {crd.name: crd for crd in (*written, *extra.as_precaution) if crd.name not in with_objects}
    others = others if policy.saves_everything else {}
    dependents = {found for assessment in writing for found in assessment.dependents}
    at_risk = (
        (found.resource, {"metadata": found.metadata}) for found in dependents if not is_made_again(found)
    )
    crds, singles = others | crds, (*extra.objects, *at_risk)
    changes = (assessment.comparison for assessment in writing)
    moves = any(c.live and c.desired.storage_version not in c.live.versions for c in changes)
    step = SaveBeforeOverwriting if any(assessment.rewrite for assessment in writing) else SaveBackup
    save = step(tuple(crds.values()), tuple(with_objects.values()), singles, moves, tuple(others.values()))
    return [save] if crds or singles else []
