"""`apply` and `diff` with no chart: bring the CRDs up to the charts that are installed.

Helm never upgrades what is in `crds/`, so those CRDs fall behind their release and prune its newer values.
"""

from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Plan
from kubectl_crdsafe.crds.hidden_values import with_hidden_values
from kubectl_crdsafe.crds.live import visible_crd_metadata
from kubectl_crdsafe.crds.rules.provenance import winning_copy
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.pruned_values import pruned_values
from kubectl_crdsafe.releases.records import InstalledRelease, Releases, release_target
from kubectl_crdsafe.releases.render import chart_of
from kubectl_crdsafe.releases.request import SourceRequest
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.stale import ShippedCrd, ShippedCrds, Standing


def catch_up_plan(
    invocation: Invocation,
    request: SourceRequest,
    manifests: tuple[Document, ...] = (),
    *,
    migrate: bool,
    dry_run_follows: bool = True,
) -> Plan:
    """One plan for all the releases, since they share CRDs and use each other's."""
    cluster, policy = invocation.cluster, invocation.policy
    invocation.console.progress("Reading the installed charts")
    only = ObjectName(invocation.namespace, request.release) if request.release else None
    releases = Releases(cluster, (), only)
    if releases.unread and not releases.installed:
        raise ClusterError(releases.unread[0], "The releases' records are needed, since no chart was given.")
    charts = ShippedCrds(
        cluster,
        invocation.helm,
        releases.installed,
        request.installed_charts,
        lambda name: not policy.excludes(name),
    )
    used = {name for name in _crds_in_use(invocation, releases.installed) if not policy.excludes(name)}
    lives = list(cluster.crds(sorted(charts.names | used)).values())
    shipped = charts.beside(lives)
    # A rewrite passes through a schema that has more than the chart's, and must resume from there.
    rewritten = {rewrite.crd for rewrite in policy.rewrites if rewrite.one_off}
    due = [each for each in shipped if each.is_due or each.copy.name in rewritten]
    copies = tuple(each.copy for each in due)
    winners = {copy.name: winning_copy([c for c in copies if c.name == copy.name]) for copy in copies}
    record = releases.installed[0].record if only else None
    owners = {each.copy.name: each.release.name for each in due if winners[each.copy.name] is each.copy}
    source = Source(copies, chart_of(record) if record else None, releases=owners)
    target = release_target(record.name, record, None) if record else None
    plan = plan_crds(
        invocation,
        source,
        release=target,
        manifests=manifests,
        migrate=migrate,
        dry_run_follows=dry_run_follows,
    )
    written = {entry.name: winners[entry.name] for entry in plan.crds if entry.action is Action.UPDATE}
    values, gaps = pruned_values(cluster, releases.installed, lives, written)
    for live in lives:
        if names := {step.name for step in values if step.resource.qualified_name == live.name}:
            then = written.get(live.name, live)
            plan = with_hidden_values(invocation, plan, live, then, "putting other values back", names)
    left = {each.copy.name: _entry(each) for each in shipped if each.copy.name not in winners}
    gaps += (*charts.gaps, *(Unchecked("", problem) for problem in releases.unread))
    plan = replace(plan, heading=replace(plan.heading, before=""), crds=(*plan.crds, *left.values()))
    return replace(plan, unchecked=(*plan.unchecked, *gaps), steps=(*plan.steps, *values))


def _crds_in_use(invocation: Invocation, releases: Sequence[InstalledRelease]) -> set[str]:
    groups = {group_version_of(document.manifest)[0] for each in releases for document in each.documents}
    return {name for name in visible_crd_metadata(invocation.cluster) if name.partition(".")[2] in groups}


def _entry(shipped: ShippedCrd) -> CrdEntry:
    if shipped.standing is Standing.CURRENT:
        return CrdEntry(shipped.copy.name, Action.UNCHANGED)
    return CrdEntry(shipped.copy.name, Action.SKIP, note=shipped.standing.value)
