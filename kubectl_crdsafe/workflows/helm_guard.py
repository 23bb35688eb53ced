"""What the Helm commands share: plan from three sides, then run Helm as one of the steps."""

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.gather.teardown import may_have_objects
from kubectl_crdsafe.model.errors import ExitCode
from kubectl_crdsafe.model.helm_command import HelmOptions, RunHelm
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.plan import Action, Plan
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.model.steps import Step
from kubectl_crdsafe.plan.release_guard import ReleaseGuard, leaving_names, unprotectable
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.crd_plan import plan_survey, survey_cluster, with_server_verdict
from kubectl_crdsafe.workflows.invocation import Invocation


def guarded_plan(
    invocation: Invocation,
    source: Source,
    release: ReleaseTarget,
    options: HelmOptions,
    helm_steps: tuple[Step, ...],
    *,
    migrate: bool,
) -> Plan:
    cluster = invocation.cluster
    survey = survey_cluster(invocation, source, release)
    comparisons = [assessment.comparison for assessment in survey.assessments]
    leaving = [
        crd
        for crd in concurrently(cluster.crd, leaving_names(release, source))
        if crd and not crd.terminating
    ]
    exposed = {
        c.name
        for c in comparisons
        if c.live and unprotectable(c, release, options) and may_have_objects(cluster, c.live)
    }
    cannot_take_back = bool(leaving) and options.atomic and invocation.helm.major == 3
    guard = ReleaseGuard(release, comparisons, leaving, exposed, options, invocation.policy, cannot_take_back)
    return plan_survey(invocation, survey, guard.part(helm_steps), migrate=migrate)


def run_guarded(invocation: Invocation, plan: Plan, helm: RunHelm) -> int:
    if not (plan.crds or plan.findings or any(step is not helm for step in plan.steps)):
        # No CRD is involved, so there is nothing to say.
        invocation.console.progress("")
        return invocation.helm.run(helm.arguments)
    if not invocation.dry_run:
        return carry_out(with_server_verdict(invocation, plan), invocation).exit_code()
    if carry_out(plan, invocation).plan.blockers:
        return ExitCode.BLOCKED
    code = invocation.helm.run(helm.arguments)
    if code and any(entry.action is Action.CREATE for entry in plan.crds):
        invocation.console.note("Helm's dry run cannot know kinds that a real run would create first.")
    return code


def if_helm_fails(invocation: Invocation, release: ObjectName) -> str:
    rollback = invocation.command("rollback", release.name, "-n", release.namespace)
    return f"Mend what Helm reports and run the same command again, or go back with: {rollback}"
