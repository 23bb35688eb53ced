"""What the Helm commands share: running a plan that has Helm as one of its steps."""

from kubectl_crdsafe.execute.helm import run_helm
from kubectl_crdsafe.model.errors import ExitCode
from kubectl_crdsafe.model.helm_command import RunHelm
from kubectl_crdsafe.model.plan import Action, Plan
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.crd_plan import with_server_verdict
from kubectl_crdsafe.workflows.invocation import Invocation


def run_guarded(invocation: Invocation, plan: Plan, helm: RunHelm) -> int:
    if not (plan.crds or plan.findings or any(step is not helm for step in plan.steps)):
        # No CRD is involved, so there is nothing to say.
        return run_helm(helm, invocation.start_run())
    if not invocation.dry_run:
        return carry_out(with_server_verdict(invocation, plan), invocation).exit_code()
    if carry_out(plan, invocation).plan.blockers:
        return ExitCode.BLOCKED
    code = run_helm(helm, invocation.start_run())
    if code and any(entry.action is Action.CREATE for entry in plan.crds):
        invocation.console.note("Helm's dry run cannot know kinds that a real run would create first.")
    return code
