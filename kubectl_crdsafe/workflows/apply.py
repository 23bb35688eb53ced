"""`apply`."""

from functools import partial

from kubectl_crdsafe.model.plan import Outcome
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.crd_plan import plan_crds, with_server_verdict
from kubectl_crdsafe.workflows.invocation import Invocation
from kubectl_crdsafe.workflows.sources import SourceRequest, load_source


def apply(invocation: Invocation, request: SourceRequest, *, migrate: bool) -> Outcome:
    source, release = load_source(invocation, request)
    plan = partial(plan_crds, invocation, source, release=release, migrate=migrate)
    return carry_out(with_server_verdict(invocation, plan()), invocation, plan_again=plan)
