"""Any write to an object erases the values that only an older stored version shows, and so does a move."""

from collections.abc import Collection
from dataclasses import replace

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.crds.read.stranded import stranded_losses
from kubectl_crdsafe.crds.rules.migration import stranded_findings
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName


def with_hidden_values(
    invocation: Invocation, plan: Plan, live: Crd, then: Crd, doing: str, names: Collection[ObjectName] | None
) -> Plan:
    """`then` is the CRD at the time of the write, and `names` the objects, unless it may be any."""
    losses = stranded_losses(invocation.cluster, live, then)
    findings = stranded_findings(then, (loss for loss in losses if names is None or loss[0] in names), doing)
    plan = replace(plan, findings=invocation.policy.judge((*plan.findings, *findings)))
    return replace(plan, steps=()) if plan.blockers else plan
