"""What the Helm commands share: carrying out a plan that has Helm as one of its steps."""

from kubectl_crdsafe.core import tries
from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.backup import after_a_backup
from kubectl_crdsafe.core.carry_out import Further, carry_out, take_up_earlier_try
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.leftovers import with_leftovers
from kubectl_crdsafe.core.plan import Action, Outcome, Plan
from kubectl_crdsafe.core.report.closing import leftover_lines
from kubectl_crdsafe.crds.server_verdict import asking_server, with_server_verdict
from kubectl_crdsafe.errors import CrdsafeError, ExitCode
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.releases.source import HelmOptions
from kubectl_crdsafe.releases.steps import RunHelm, run_helm


@frozen
class ReleaseCommand:
    """`helm rollback` or `helm uninstall`."""

    arguments: tuple[str, ...]
    # The same with `--help`, for which Helm only parses it: a mistyped flag shows before any write.
    rehearsal: tuple[str, ...]
    options: HelmOptions


def run_with_helm(
    invocation: Invocation, plan: Plan, helm: RunHelm, replan: Replan, further: Further | None = None
) -> int:
    steps = after_a_backup(plan.steps, invocation.policy, plan.leads_to)
    involved = plan.crds or plan.findings or any(step is not helm for step in steps)
    if not (involved or invocation.policy.expected_plan):
        # No CRD or custom resource is involved, so there is nothing to say.
        run = invocation.start_run()
        if not invocation.dry_run:
            take_up_earlier_try(plan, run)
        if not (code := run_helm(helm, run)):
            tries.finish(run.backups)
        if not invocation.dry_run:
            ran = Outcome(plan, True, len(plan.steps), error=CrdsafeError("helm failed") if code else None)
            for line in leftover_lines(with_leftovers(ran, invocation, run)):
                invocation.console.note(line)
        return code
    if not invocation.dry_run:
        return carry_out(
            with_server_verdict(invocation, plan), invocation, asking_server(replan), further
        ).exit_code()
    if carry_out(plan, invocation, replan, further).plan.blockers:
        return ExitCode.BLOCKED
    code = run_helm(helm, invocation.start_run())
    if code and any(entry.action is Action.CREATE for entry in plan.crds):
        invocation.console.note("Helm's dry run cannot know kinds that a real run would create first.")
    return code
