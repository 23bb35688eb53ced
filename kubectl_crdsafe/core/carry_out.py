"""The second half of every command that writes: show the plan, confirm it, execute it."""

from collections.abc import Callable

from kubectl_crdsafe.core.conclude import conclude
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Outcome, Plan
from kubectl_crdsafe.core.rules.approval import reviewed
from kubectl_crdsafe.core.write.permissions import require_permissions
from kubectl_crdsafe.errors import CrdsafeError


def carry_out(plan: Plan, invocation: Invocation, plan_again: Callable[[], Plan] | None = None) -> Outcome:
    plan = reviewed(plan, invocation.policy)
    invocation.console.show_plan(plan)
    if plan.blockers or not plan.steps or invocation.dry_run:
        outcome = Outcome(plan)
    else:
        # Imported late: it loads every kind of step, and most runs write nothing.
        from kubectl_crdsafe.core.write.runner import execute

        require_permissions(invocation.cluster, plan.steps)
        _confirm(plan, invocation)
        # A question can stay open for hours, while people go on writing objects.
        if plan_again and not invocation.yes:
            fresh = plan_again()
            if _as_shown(fresh) != _as_shown(plan):
                invocation.console.note("The cluster changed while the question was open.")
                return carry_out(fresh, invocation, plan_again)
            plan = reviewed(fresh, invocation.policy)
        outcome = execute(plan, invocation.start_run())
    outcome = conclude(outcome, invocation)
    invocation.console.show_outcome(outcome)
    return outcome


def _as_shown(plan: Plan) -> object:
    """Someone who is there to be asked also hears of a new warning or step, which the digest leaves out."""
    warned = {(f.rule.id, f.crd, f.path) for f in plan.findings}
    return plan.digest, warned, [step.describe() for step in plan.steps]


def _confirm(plan: Plan, invocation: Invocation) -> None:
    if not (invocation.yes or invocation.ask(f"Make these changes in {plan.heading.context}?")):
        raise CrdsafeError("declined, so nothing was changed")
