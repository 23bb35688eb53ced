"""The second half of every command that writes: show the plan, confirm it, execute it."""

from collections.abc import Callable

from kubectl_crdsafe.execute.permissions import require_permissions
from kubectl_crdsafe.model.errors import CrdsafeError
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.workflows.invocation import Invocation


def carry_out(plan: Plan, invocation: Invocation, plan_again: Callable[[], Plan] | None = None) -> Outcome:
    invocation.console.show_plan(plan)
    if plan.blockers or not plan.steps or invocation.dry_run:
        outcome = Outcome(plan)
    else:
        # Imported late: it loads every kind of step, and most runs write nothing.
        from kubectl_crdsafe.execute.runner import execute

        require_permissions(invocation.cluster, plan.steps)
        _confirm(plan, invocation)
        # A question can stay open for hours, while people go on writing objects.
        if plan_again and not invocation.yes and (latest := plan_again()).blockers:
            invocation.console.note("The cluster changed while the question was open.")
            return carry_out(latest, invocation)
        outcome = execute(plan, invocation.start_run())
    invocation.console.show_outcome(outcome)
    return outcome


def _confirm(plan: Plan, invocation: Invocation) -> None:
    if invocation.yes:
        return
    if not invocation.console.interactive:
        raise CrdsafeError("there is no terminal to ask on, so nothing was changed", "Add --yes to go ahead.")
    if not invocation.console.ask(f"Make these changes in {plan.heading.context}?"):
        raise CrdsafeError("declined, so nothing was changed")
