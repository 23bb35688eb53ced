"""The second half of every command that writes: show the plan, confirm it, execute it, count what is left.

Only the plan that was approved runs, whether by `--expect-plan` or at the prompt. A command that ends well
closes its backup to later tries.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.core import tries
from kubectl_crdsafe.core.advice import Replan, advised
from kubectl_crdsafe.core.backup import SaveBackup, after_a_backup, save, unsavable
from kubectl_crdsafe.core.count import counted_outcome
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.leftovers import with_leftovers
from kubectl_crdsafe.core.plan import PLAN_DIFFERS_ID, Action, Heading, Outcome, Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.core.runner import execute
from kubectl_crdsafe.core.steps import require_permissions
from kubectl_crdsafe.errors import CrdsafeError, HelmError

Planner = Callable[[], Plan]
# Adds more advice to a blocked plan, which has its straight way on by then.
Further = Callable[[Plan], Plan]

PLAN_DIFFERS = rule(
    PLAN_DIFFERS_ID,
    Severity.BLOCK,
    "The plan is not the one that `--expect-plan` names",
    """It is for another cluster, release or chart version, a CRD is different before or after, or something
    else is blocked or waived. A run that stopped partway has changed the cluster, and so the plan too.""",
    waivable=False,
)


def reviewed(plan: Plan, policy: Policy) -> Plan:
    """A finished plan as it is shown: with its backup and waivers, and blocked if another was approved."""
    steps = after_a_backup(plan.steps, policy, plan.leads_to)
    plan = replace(plan, steps=steps, waivers=policy.waivers)
    if policy.expected_plan in (None, plan.digest):
        return plan
    message = f"plan {policy.expected_plan} was approved, and this is plan {plan.digest}"
    remedy = f"Review this plan. If it is right, run again with: --expect-plan {plan.digest}"
    differs = Finding(PLAN_DIFFERS, Severity.BLOCK, "", message, remedy)
    return replace(plan, findings=(differs, *plan.findings))


def carry_out(
    plan: Plan, invocation: Invocation, replan: Replan | None = None, further: Further | None = None
) -> Outcome:
    """`replan` serves to find the way past a block, and to look again after a question."""
    run = invocation.start_run()
    again = partial(replan, invocation, ()) if replan else None

    def advise(blocked: Plan) -> Plan:
        if replan:
            blocked = advised(invocation, blocked, lambda tried, flags: _savable(replan(tried, flags), tried))
        return further(blocked) if further else blocked

    return _ended(_carried_out(plan, invocation, run, again, advise), invocation, run)


def carry_out_parts(
    first: Sequence[Planner],
    last: Planner,
    invocation: Invocation,
    after_helm_fails: Planner | None = None,
    then: Sequence[Planner] = (),
) -> Outcome:
    """Several plans as one command, where each can be made only once the one before is done.

    Each is shown and agreed to by itself, unless it is empty. One backup, count and report cover them all.
    `last` is shown all the same if it is the only one, or has a new warning about objects.
    """
    run = invocation.start_run()
    done: Outcome | None = None
    try:
        for make in (*first, last, *then):
            plan = make()
            if plan.steps or plan.blockers or (make is last and (not done or _has_news(plan, done.plan))):
                outcome = _carried_out(plan, invocation, run, make)
                if after_helm_fails and isinstance(outcome.error, HelmError) and not interrupts.received():
                    done = _with_fixing(done, after_helm_fails, invocation, run)
                done = _joined(done, outcome) if done else outcome
                if outcome.exit_code() or invocation.dry_run:
                    break
    except CrdsafeError as error:
        if done is None:
            raise
        done = replace(done, error=error)
    assert done
    return _ended(done, invocation, run)


def _has_news(plan: Plan, earlier: Plan) -> bool:
    said = {(found.rule.id, found.crd) for found in earlier.findings}
    warnings = (found for found in plan.findings if found.severity is Severity.WARN and found.objects)
    return any((found.rule.id, found.crd) not in said for found in warnings)


def _with_fixing(done: Outcome | None, make: Planner, invocation: Invocation, run: Run) -> Outcome | None:
    """Helm's failure stays the one to report, whatever becomes of this."""
    try:
        plan = make()
        fixed = _carried_out(plan, invocation, run, make) if plan.steps else None
    except CrdsafeError as error:
        fixed = Outcome(Plan(Heading()), error=error)
    if fixed and fixed.error:
        invocation.console.note(f"Could not put back what Helm took: {fixed.error.problem}")
    if not fixed or fixed.exit_code():
        return done
    return _joined(done, fixed) if done else fixed


def _joined(before: Outcome, after: Outcome) -> Outcome:
    entries = {e.name: e for e in (*before.plan.crds, *after.plan.crds)}
    entries |= {e.name: e for e in before.plan.crds if e.action is not Action.UNCHANGED}
    plan = replace(
        after.plan,
        heading=before.plan.heading,
        crds=tuple(entries.values()),
        findings=(*after.plan.findings, *before.plan.findings),
        steps=(*before.plan.steps, *after.plan.steps),
        is_account=True,
    )
    executed = before.executed or after.executed
    return replace(after, plan=plan, executed=executed, done=before.done + after.done)


def _carried_out(
    plan: Plan, invocation: Invocation, run: Run, plan_again: Planner | None, advise: Further | None = None
) -> Outcome:
    plan = _savable(plan, invocation)
    plan = advise(plan) if advise and plan.blockers else plan
    invocation.console.show_plan(plan)
    if not plan.steps or invocation.dry_run:
        return Outcome(plan)
    require_permissions(invocation.cluster, plan.steps, is_first=not run.has_begun)
    if not (invocation.yes or invocation.ask(f"Make these changes in {plan.heading.context}?")):
        raise CrdsafeError(f"declined, so nothing {'more ' if run.has_begun else ''}was changed")
    # A question can stay open for hours, while people go on writing objects.
    if plan_again and not invocation.yes:
        fresh = plan_again()
        shown, plan = plan, _savable(fresh, invocation)
        if _as_shown(plan) != _as_shown(shown):
            invocation.console.note("The cluster changed while the question was open.")
            return _carried_out(fresh, invocation, run, plan_again, advise)
    run.has_begun = True
    return execute(plan, run)


def _savable(plan: Plan, invocation: Invocation) -> Plan:
    plan = reviewed(plan, invocation.policy)
    if not (plan.steps and isinstance(first := plan.steps[0], SaveBackup)):
        return plan
    gaps = unsavable(invocation.cluster, first.of, invocation.suggest, only_saves=len(plan.steps) == 1)
    return replace(plan, findings=(*invocation.policy.judge(gaps), *plan.findings))


def _as_shown(plan: Plan) -> object:
    """Someone who is there to be asked also hears of a new warning or step, which the digest leaves out."""
    warned = {(f.rule.id, f.crd, f.path) for f in plan.findings}
    return plan.digest, warned, [step.describe() for step in plan.steps]


def _ended(outcome: Outcome, invocation: Invocation, run: Run) -> Outcome:
    if outcome.executed:
        outcome = with_leftovers(counted_outcome(outcome, run), invocation, run)
    if not (outcome.exit_code() or invocation.dry_run):
        if not outcome.executed:
            take_up_earlier_try(outcome.plan, run)
            outcome = replace(outcome, backups=tuple(run.backups))
        tries.finish(outcome.backups)
    invocation.console.show_outcome(outcome)
    return outcome


def take_up_earlier_try(plan: Plan, run: Run) -> None:
    """For a plan with nothing to save. If an earlier try did its writes, this command has their undo."""
    tries.begin(tries.attempt_at(plan), run)
    if run.earlier and not run.saved:
        save(SaveBackup(), run)
