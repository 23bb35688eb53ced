"""Assembles the findings and the ordered steps for a set of CRDs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.model.assessment import Assessment, Comparison
from kubectl_crdsafe.model.crd import Crd, Placement
from kubectl_crdsafe.model.evidence import VersionUsers
from kubectl_crdsafe.model.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.model.helm_command import RunHelm
from kubectl_crdsafe.model.objects import Resource
from kubectl_crdsafe.model.plan import CrdEntry, Heading, Plan
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.release import owning_release
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.model.steps import AwaitCrds, SaveBackup, Step
from kubectl_crdsafe.plan.rules.conversion import conversion_findings
from kubectl_crdsafe.plan.rules.harm import OBJECTS_NOT_SAVED, harm_findings, unchecked
from kubectl_crdsafe.plan.rules.hook_jobs import hook_job_findings
from kubectl_crdsafe.plan.rules.manifests import manifest_findings
from kubectl_crdsafe.plan.rules.provenance import name_conflict
from kubectl_crdsafe.plan.rules.retirement import retirement_findings
from kubectl_crdsafe.plan.stages import stages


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
    served: tuple[Resource, ...] = ()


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


def crd_plan(heading: Heading, survey: Survey, policy: Policy, helm: HelmPart, *, migrate: bool) -> Plan:
    writing = [assessment for assessment in survey.assessments if assessment.comparison.writes]
    routes = [stages(a, _manager(a.comparison), survey.release, policy, migrate) for a in writing]
    firsts = [route.first for route in routes if route.first]
    stand_ins = tuple(route.stand_in for route in routes if route.stand_in)
    steps = (
        *_backup(writing, helm.backup),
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
    findings = policy.judge(
        (
            *(finding for a in survey.assessments for finding in _findings(a, survey, policy, migrate)),
            *(finding for route in routes for finding in route.findings),
            *hook_job_findings(survey.source),
            *helm.findings,
        )
    )
    gaps = [gap for assessment in survey.assessments for gap in unchecked(assessment)]
    gaps += [Unchecked("", reason) for reason in survey.users.unreadable]
    entries = (*map(_entry, survey.assessments), *helm.entries)
    executable = survey.server_minor is not None and not any(finding.blocks for finding in findings)
    return Plan(heading, entries, findings, tuple(gaps), steps if executable else ())


def _manager(comparison: Comparison) -> str:
    """Apply as whoever would otherwise apply it, so that their next plain apply meets no conflict."""
    live = comparison.live
    from_chart = comparison.desired.placement not in (Placement.FILE, Placement.CLUSTER)
    helms = "helm" in live.managers_of("versions") if live else owning_release(comparison.desired.manifest)
    return "helm" if from_chart or helms else "kubectl"


def _entry(assessment: Assessment) -> CrdEntry:
    comparison, evidence = assessment.comparison, assessment.evidence
    counted = evidence and not evidence.gap and (comparison.needs_evidence or evidence.object_count)
    checked = evidence.object_count if evidence and counted else None
    descriptions = comparison.descriptions_changed if comparison.writes else 0
    return CrdEntry(comparison.name, comparison.action, checked, descriptions, comparison.note)


def _findings(assessment: Assessment, survey: Survey, policy: Policy, migrate: bool) -> Iterator[Finding]:
    comparison, release = assessment.comparison, survey.release
    yield from comparison.findings
    if comparison.writes:
        incoming = [a.comparison.desired.resource("") for a in survey.assessments if a.comparison.writes]
        replaced = {resource.qualified_name for resource in incoming}
        staying = [resource for resource in survey.served if resource.qualified_name not in replaced]
        yield from filter(None, [name_conflict(comparison.desired, [*staying, *incoming])])
    yield from retirement_findings(assessment, survey.users, migrate=migrate)
    yield from conversion_findings(assessment, survey.source, release, migrate=migrate)
    yield from harm_findings(assessment, survey.server_minor)
    yield from manifest_findings(assessment, server_side=bool(release and release.server_side))
    unreadable = survey.server_minor is not None and assessment.evidence and assessment.evidence.gap
    if unreadable and any(policy.allows(change.rule, comparison.name) for change in comparison.changes):
        yield Finding(OBJECTS_NOT_SAVED, Severity.WARN, comparison.name, "its objects cannot be backed up")


def _backup(writing: Sequence[Assessment], extra: SaveBackup) -> list[SaveBackup]:
    crds: dict[str, Crd] = {crd.name: crd for crd in (*extra.crds, *extra.objects_of)}
    with_objects = {crd.name: crd for crd in extra.objects_of}
    for assessment in writing:
        if live := assessment.comparison.live:
            crds[live.name] = live
            if assessment.comparison.needs_evidence and assessment.evidence and not assessment.evidence.gap:
                with_objects[live.name] = live
    singles = extra.objects
    changes = (assessment.comparison for assessment in writing)
    moves = any(c.live and c.desired.storage_version not in c.live.versions for c in changes)
    save = SaveBackup(tuple(crds.values()), tuple(with_objects.values()), singles, undo_migrates=moves)
    return [save] if crds or singles else []
