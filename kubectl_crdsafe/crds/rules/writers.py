"""A rewrite beside a controller that would erase its result."""

from collections.abc import Iterator

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.source import ReleaseTarget
from kubectl_crdsafe.crds.rules.conversion import can_hold_converter_back
from kubectl_crdsafe.crds.rules.deletion import ROLLBACK_HURTS
from kubectl_crdsafe.kube.crd import Placement, crd_names
from kubectl_crdsafe.words import some_of

CONTROLLER_OVERWRITES = rule(
    "controller-overwrites",
    Severity.BLOCK,
    "A controller updates the objects that a rewrite changes, and no run of Helm replaces it first",
    """A controller that writes whole objects back erases every field that it does not know. With the old
    field gone too, the value would be lost. Under the waiver the new shape must still last for a moment
    before the old one goes, and a rollout that outlasts `--timeout` is not waited for.""",
)


def keeps_both_shapes(assessment: Assessment, release: ReleaseTarget | None) -> bool:
    """Whether the CRD can hold both shapes while Helm runs. For a template that takes the post-renderer."""
    comparison, placement = assessment.comparison, assessment.comparison.desired.placement
    if not (release and release.runs_helm) or placement is Placement.HOOK:
        return False
    needs_new_converter = comparison.changes_converter and not can_hold_converter_back(assessment)
    return not needs_new_converter and (release.can_post_render or placement is not Placement.TEMPLATE)


def writer_findings(assessment: Assessment, release: ReleaseTarget | None) -> Iterator[Finding]:
    writers = assessment.writers
    if writers.staying:
        names, cause = writers.staying, "and no run of Helm replaces it"
        remedy = "Stop it first, or rewrite them in the `helm crdsafe upgrade` that replaces it."
    elif writers.replaced and writers.running and not keeps_both_shapes(assessment, release):
        names = tuple(map(str, writers.replaced))
        cause = "and Helm applies the final CRD before it replaces that"
        remedy = "Scale it to zero first."
    else:
        return
    message = f"{some_of(names)} updates its objects and may erase their new shape, {cause}"
    yield Finding(CONTROLLER_OVERWRITES, Severity.BLOCK, assessment.comparison.name, message, remedy)


def rollback_findings(assessment: Assessment, release: ReleaseTarget | None) -> Iterator[Finding]:
    name, rewrites = assessment.comparison.name, assessment.evidence and assessment.evidence.rewritten.count
    if not (rewrites and release and release.options.atomic) or keeps_both_shapes(assessment, release):
        return
    if name in crd_names(release.after_failure):
        message = "if the upgrade fails, --atomic puts the old CRD back, which rewritten objects do not fit"
        yield Finding(ROLLBACK_HURTS, Severity.BLOCK, name, message, "Run it once without --atomic.")
