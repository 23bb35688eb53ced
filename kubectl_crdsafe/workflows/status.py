"""`status`: the state of one cluster's CRDs. It writes nothing and prints nothing."""

from collections.abc import Sequence

from kubectl_crdsafe.gather.live_crds import named_crds
from kubectl_crdsafe.gather.status import all_crds, crd_facts
from kubectl_crdsafe.model.status import Status
from kubectl_crdsafe.plan.rules.risks import status_of
from kubectl_crdsafe.workflows.invocation import Invocation


def read_status(invocation: Invocation, names: Sequence[str] = ()) -> Status:
    cluster = invocation.cluster
    found = named_crds(cluster, names) if names else all_crds(cluster)
    facts, unchecked = crd_facts(cluster, [crd for crd in found if not invocation.policy.excludes(crd.name)])
    statuses = tuple(status_of(each, invocation.suggest) for each in facts)
    return Status(invocation.heading(), statuses, tuple(unchecked))
