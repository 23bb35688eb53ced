"""`apply`."""

from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Outcome, Plan
from kubectl_crdsafe.crds.catch_up import catch_up_plan
from kubectl_crdsafe.crds.planning import plan_crds, with_server_verdict
from kubectl_crdsafe.crds.sources import SourceRequest, load_source


def apply(invocation: Invocation, request: SourceRequest, *, migrate: bool) -> Outcome:
    if request.installed:

        def catch_up() -> Plan:
            return with_server_verdict(invocation, catch_up_plan(invocation, request, migrate=migrate))

        return carry_out(catch_up(), invocation, plan_again=catch_up)
    source, release = load_source(invocation, request)

    def plan() -> Plan:
        return with_server_verdict(
            invocation, plan_crds(invocation, source, release=release, migrate=migrate)
        )

    return carry_out(plan(), invocation, plan_again=plan)
