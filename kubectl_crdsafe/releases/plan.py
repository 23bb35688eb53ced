"""The CRD plan that `diff`, `apply`, `restore` and the Helm commands share: gather, then plan.

The description of a release's undo is here too, since features cannot import each other: the Helm commands
make it, and `restore` puts it among its own plans.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from kubectl_crdsafe.core.findings import Finding, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Plan
from kubectl_crdsafe.core.policy import Allowance
from kubectl_crdsafe.core.steps import Step, denied
from kubectl_crdsafe.crds.hidden_values import with_hidden_values
from kubectl_crdsafe.crds.migration_plan import with_migration_checks, with_stranded_values
from kubectl_crdsafe.crds.retirement import with_dependents
from kubectl_crdsafe.crds.round_trip import with_storage_rehearsals
from kubectl_crdsafe.crds.rules.provenance import DOWNGRADE, FOREIGN_OWNER
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName
from kubectl_crdsafe.releases.keep import CrdKeeper
from kubectl_crdsafe.releases.leaps import with_gap
from kubectl_crdsafe.releases.replaced import abandoned_findings, with_replacements
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, redeployment
from kubectl_crdsafe.releases.survey import HelmPart, Survey, crd_plan, require_rewritten_crds, survey_cluster
from kubectl_crdsafe.releases.takeover import with_takeovers
from kubectl_crdsafe.releases.webhook_service import with_own_webhooks
from kubectl_crdsafe.releases.writers import with_writers
from kubectl_crdsafe.shell import NOTHING


@dataclass(frozen=True)
class CrdPlan(Plan):
    # What it was drawn from, which a route goes on from.
    survey: Survey = field(repr=False, compare=False, kw_only=True)


def plan_crds(
    invocation: Invocation,
    source: Source,
    *,
    release: ReleaseTarget | None = None,
    manifests: tuple[Document, ...] = (),
    migrate: bool = False,
    helm_steps: tuple[Step, ...] = (),
    dry_run_follows: bool = True,
) -> Plan:
    """A release's next render is planned from three sides: live CRDs, the stored release, the render."""
    require_rewritten_crds(invocation.policy, source)
    source = with_own_webhooks(invocation, source, release)
    survey = survey_cluster(invocation, source, release, manifests)
    cluster = invocation.cluster
    # A plan that is only shown may be carried out by another account.
    may_not = None if invocation.verb == "diff" else partial(denied, cluster)
    assessments = with_dependents(cluster, survey.assessments, may_not)
    assessments = tuple(with_writers(cluster, a, source, release) for a in assessments)
    asks_server = dry_run_follows and not cluster.is_foreseen
    survey = replace(survey, assessments=assessments, dry_run_follows=asks_server)
    helm = HelmPart()
    if release and release.rendered:
        helm = CrdKeeper(invocation, survey, release, helm_steps).part()
        helm = replace(helm, findings=(*helm.findings, *abandoned_findings(invocation, survey, release)))
    before = release.chart.version if release and release.chart else ""
    after = source.chart.version if source.chart else ""
    heading = invocation.heading(str(release.name) if release else "", before, after)
    plan: Plan = CrdPlan(
        **vars(crd_plan(heading, survey, invocation.policy, helm, migrate=migrate)), survey=survey
    )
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
    return with_gap(with_replacements(invocation, plan, survey), survey)


def with_controller_harm(invocation: Invocation, plan: Plan, source: Source) -> Plan:
    """Judges the `crds/` entries that crdsafe leaves alone, and that Argo CD or Flux may well apply.

    Only for `diff`, which is their gate. A command that writes skips the entry, and hurts nothing.
    """
    foreign = {finding.crd for finding in plan.findings if finding.rule is FOREIGN_OWNER}
    skipped = foreign & {entry.name for entry in plan.crds if entry.action is Action.SKIP}
    owners = {name: managing_tool(live) for name, live in invocation.cluster.crds(sorted(skipped)).items()}
    tools = {name: tool for name, tool in owners.items() if tool in ("Argo CD", "Flux")}
    if not tools:
        return plan
    policy = invocation.policy
    applying = policy.allowing(Allowance(FOREIGN_OWNER, silent=True), Allowance(DOWNGRADE, silent=True))
    left_to_them = Source(tuple(crd for crd in source.crds if crd.name in tools), source.chart)
    theirs = plan_crds(replace(invocation, policy=replace(applying, rewrites=())), left_to_them)
    checked = {entry.name: entry.objects_checked for entry in theirs.crds}

    def with_count(entry: CrdEntry) -> CrdEntry:
        if entry.name not in tools:
            return entry
        return replace(entry, objects_checked=checked[entry.name], note=f"left to {tools[entry.name]}")

    found = (_if_applied(f, tools[f.crd]) for f in theirs.findings)
    return replace(plan, crds=tuple(map(with_count, plan.crds))).adding(policy, found, theirs.unchecked)


def _if_applied(finding: Finding, tool: str) -> Finding:
    if not finding.blocks:
        return finding
    # The finding's own remedy is for a CRD that crdsafe writes, and would do nothing here.
    remedy = (
        "Correct the objects first. For the ways to apply it with crdsafe, add: "
        f"--allow {FOREIGN_OWNER.id}:{finding.crd}\n"
        f"If {tool} takes this CRD from another source, add: --exclude {finding.crd}\n"
    )
    message = f"once {tool} applies it, {finding.message}"
    return replace(finding, message=message, remedy=remedy, rewrite="", go_on_with=NOTHING, run_first="")


class ReleaseRollback(Protocol):
    def is_newcomer(self, saved: Json) -> bool:
        """Whether the command's own run of Helm created the saved object."""

    def rolled_back(self, saved: Json) -> Json:
        """The saved object as Helm leaves it when it takes the release back."""


@frozen
class Rollbacks:
    each: tuple[ReleaseRollback, ...] = ()

    def is_newcomer(self, saved: Json) -> bool:
        return any(rollback.is_newcomer(saved) for rollback in self.each)

    def rolled_back(self, saved: Json) -> Json:
        for rollback in self.each:
            saved = rollback.rolled_back(saved)
        return saved


@frozen
class ReleaseUndo:
    # What stands in its way, and what is to come, for the first plan to show.
    findings: tuple[Finding, ...] = ()
    to_come: tuple[Unchecked, ...] = ()
    # The release as it is now. Its versions must stay served until Helm has taken it back.
    current: ReleaseTarget | None = None
    # The custom resources that Helm will delete, and that the saved CRDs therefore need not fit.
    leaving: tuple[LiveObject, ...] = ()
    # Each can be made only once the one before is done.
    plans: tuple[Callable[[], Plan], ...] = ()
    # The group, kind and name of each hook that Helm will delete and create anew.
    hooks: frozenset[tuple[str, str, str]] = frozenset()
    rollbacks: Rollbacks = field(default_factory=Rollbacks)
    # The Services of the revisions that Helm goes back to.
    services: frozenset[ObjectName] = frozenset()
    # The releases as they stand, so that the first backup's undo covers Helm's part too.
    befores: tuple[ReleaseBefore, ...] = ()
