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
        comparison, is_written = assessment.comparison, _is_written_by(installed, assessment)
        live, desired = comparison.live or comparison.desired, comparison.desired
        own = [document.manifest for document in instances(plan.survey.source.objects, desired)]
        # Helm writes them right after the CRD, and does not wait for its webhook.
        meets_no_webhook = (
            is_written and own and assessment.webhook_absence and installed.deployer is Deployer.FLUX
        )
        work = {
            "have its objects rewritten": assessment.rewrites_objects,
            "take the chart's own objects": needed_early(assessment)
            or meets_no_webhook
            or (not is_written and _refuses(live, own, plan.survey.server_minor)),
            "have its converter tried, as the version that is stored now stops being served": is_written
            and live.readable_version not in desired.served_versions,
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
        if not due and live.storage_version not in comparison.removed:
            found = found.mended_by("Migrate first", invocation.command("migrate", name))
        yield found


def _refuses(crd: Crd, manifests: Sequence[Json], server_minor: int | None) -> bool:
    return any(harmful(Admission(crd).predict(each).hits, crd, server_minor) for each in manifests)


def _in_order(installed: Installed) -> str:
    if installed.deployer is Deployer.FLUX:
        return f"Suspend {installed.declared_by}, and let `helm crdsafe upgrade` put the two in order."
    return (
        f"Protect the CRD, and have {installed.declared_by} leave it out of one sync to that version. "
        "Once the new controller runs, apply the CRD with `kubectl crdsafe apply`."
    )
