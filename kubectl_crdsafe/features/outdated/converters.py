"""CRDs whose converter comes with the chart, where Flux or Argo CD deploys that.

Such a CRD is never applied before the deploy, since its objects could then not be read. What has to happen
to it first is done at its present version, or else there is no route.
"""

from collections.abc import Iterator

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.unguarded import kept_for_helm
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING, needed_early
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.webhook_service import rendered_services


def converted_by_the_chart(installed: Installed, plan: CrdPlan) -> dict[str, Assessment]:
    """The CRDs whose objects need a conversion that only this chart's controller may know."""
    services = rendered_services(plan.survey.source.objects, installed.name.namespace)

    def is_new(change: Comparison) -> bool:
        served = change.live.served_versions if change.live else ()
        is_unknown = change.changes_converter or change.desired.storage_version not in served
        return is_unknown and change.desired.webhook_service in services

    return {
        a.comparison.name: a for a in plan.survey.assessments if a.relies_on_webhook and is_new(a.comparison)
    }


def is_written_by(installed: Installed, assessment: Assessment) -> bool:
    return installed.replaces_crds or assessment.comparison.desired.placement is not Placement.CRDS_FOLDER


def too_early(invocation: Invocation, installed: Installed, plan: CrdPlan) -> Iterator[Finding]:
    """Those that cannot wait for the deploy."""
    for name, assessment in converted_by_the_chart(installed, plan).items():
        comparison, is_written = assessment.comparison, is_written_by(installed, assessment)
        work = {
            "have its objects rewritten": assessment.rewrites_objects,
            "serve a new version for the chart's own objects": needed_early(assessment),
            "have ownerReferences repointed": is_written and assessment.dependents,
            "keep a version for Helm": is_written and name in kept_for_helm(installed, plan),
        }
        due = [what for what, is_due in work.items() if is_due]
        if not (due or (is_written and comparison.dropped_stored)):
            continue
        message = (
            f"before the deploy it must {(*due, 'be migrated')[0]}, but its converter comes only with that"
        )
        found = Finding(WEBHOOK_MISSING, Severity.BLOCK, name, message, _in_order(installed))
        if not due and comparison.live and comparison.live.storage_version not in comparison.removed:
            found = found.mended_by("Migrate first", invocation.command("migrate", name))
        yield found


def _in_order(installed: Installed) -> str:
    if installed.deployer is Deployer.FLUX:
        return f"Suspend {installed.declared_by}, and let `helm crdsafe upgrade` put the two in order."
    return (
        f"Protect the CRD, and have {installed.declared_by} leave it out of one sync to that version. "
        "Once the new controller runs, apply the CRD with `kubectl crdsafe apply`."
    )
