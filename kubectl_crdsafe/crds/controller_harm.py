"""Judges the `crds/` entries that crdsafe would leave alone, and that Argo CD or Flux may well apply."""

from dataclasses import replace

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.plan import Action, CrdEntry, Plan
from kubectl_crdsafe.core.model.policy import Waiver
from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.crds.planning import plan_crds
from kubectl_crdsafe.crds.read.live_crds import read_crds
from kubectl_crdsafe.crds.rules.provenance import DOWNGRADE, FOREIGN_OWNER
from kubectl_crdsafe.kube.managing_tools import managing_tool

_REASONS_TO_SKIP = (FOREIGN_OWNER, DOWNGRADE)


def with_controller_harm(invocation: Invocation, plan: Plan, source: Source) -> Plan:
    """Only for `diff`, which is their gate. A command that writes skips the entry, and hurts nothing."""
    foreign = {finding.crd for finding in plan.findings if finding.rule is FOREIGN_OWNER}
    skipped = foreign & {entry.name for entry in plan.crds if entry.action is Action.SKIP}
    owners = {live.name: managing_tool(live) for live in read_crds(invocation.cluster, skipped)}
    tools = {name: tool for name, tool in owners.items() if tool in ("Argo CD", "Flux")}
    if not tools:
        return plan
    policy = invocation.policy
    waivers = (*policy.waivers, *(Waiver(rule.id) for rule in _REASONS_TO_SKIP))
    theirs = plan_crds(
        replace(invocation, policy=replace(policy, waivers=waivers, rewrites=())),
        Source(tuple(crd for crd in source.crds if crd.name in tools), source.chart),
    )
    checked = {entry.name: entry.objects_checked for entry in theirs.crds}

    def with_count(entry: CrdEntry) -> CrdEntry:
        if entry.name not in tools:
            return entry
        return replace(entry, objects_checked=checked[entry.name], note=f"left to {tools[entry.name]}")

    found = (_if_applied(f, tools[f.crd]) for f in theirs.findings if f.rule not in _REASONS_TO_SKIP)
    plan = replace(
        plan,
        crds=tuple(map(with_count, plan.crds)),
        findings=policy.judge((*plan.findings, *found)),
        unchecked=(*plan.unchecked, *theirs.unchecked),
    )
    return replace(plan, steps=()) if plan.blockers else plan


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
    return replace(finding, message=message, remedy=remedy, rewrite="", go_on_with="", run_first="")
