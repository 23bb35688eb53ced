"""CRDs whose converter comes with the chart, where Flux or Argo CD deploys that.

Such a CRD is never applied before the deploy, since its objects could then not be read. What has to happen
to it first is done at its present version, or else there is no route.
"""

from collections.abc import Iterator, Sequence

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.rewriter import harmful
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.unguarded import kept_for_helm
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING, needed_early
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.webhook_service import rendered_services
from kubectl_crdsafe.schema.replay import Admission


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


def _is_written_by(installed: Installed, assessment: Assessment) -> bool:
    return installed.replaces_crds or assessment.comparison.desired.placement is not Placement.CRDS_FOLDER


def untried_names(installed: Installed, plan: CrdPlan) -> list[str]:
    """Those that the deployer writes itself, so that no command of crdsafe's comes between."""
    converted = converted_by_the_chart(installed, plan)
    return sorted(name for name, each in converted.items() if _is_written_by(installed, each))


def too_early(invocation: Invocation, installed: Installed, plan: CrdPlan) -> Iterator[Finding]:
    """Those that cannot wait for the deploy."""
    for name, assessment in converted_by_the_chart(installed, plan).items():
        comparison, work = assessment.comparison, _work_before(installed, plan, assessment)
        if not (work or (_is_written_by(installed, assessment) and comparison.dropped_stored)):
            continue
        message = f"before the deploy it must {work or 'be migrated'}, but its converter comes only with that"
        found = Finding(WEBHOOK_MISSING, Severity.BLOCK, name, message, _in_order(installed))
        if not work and comparison.live and comparison.live.storage_version not in comparison.removed:
            found = found.fixed_by("Migrate first", invocation.command("migrate", name))
        yield found


def _work_before(installed: Installed, plan: CrdPlan, assessment: Assessment) -> str:
    """What must be done to the CRD before the deploy, other than a migration."""
    desired, is_written = assessment.comparison.desired, _is_written_by(installed, assessment)
    live = assessment.comparison.live or desired
    own = [document.manifest for document in instances(plan.survey.source.objects, desired)]
    if is_written:
        # Helm writes them right after the CRD, and does not wait for its webhook.
        own_fail = bool(own and assessment.webhook_absence and installed.deployer is Deployer.FLUX)
    else:
        own_fail = _refuses(live, own, plan.survey.server_minor)
    if assessment.rewrites_objects:
        return "have its objects rewritten"
    if own_fail or needed_early(assessment):
        return "take the chart's own objects"
    if not is_written:
        return ""
    if live.readable_version not in desired.served_versions:
        return "have its converter tried, as the version that is stored now stops being served"
    if assessment.dependents:
        return "have ownerReferences repointed"
    return "keep a version for Helm" if desired.name in kept_for_helm(installed, plan) else ""


def _refuses(crd: Crd, manifests: Sequence[Json], server_minor: int | None) -> bool:
    return any(harmful(Admission(crd).predict(each).hits, crd, server_minor) for each in manifests)


def _in_order(installed: Installed) -> str:
    if installed.deployer is Deployer.FLUX:
        return f"Suspend {installed.declared_by}, and let `helm crdsafe upgrade` put the two in order."
    return (
        f"Protect the CRD, and have {installed.declared_by} leave it out of one sync to that version. "
        "Once the new controller runs, apply the CRD with `kubectl crdsafe apply`."
    )
