"""An uninstall that takes a controller away from objects that still need it."""

from dataclasses import replace

from kubectl_crdsafe.core.model.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity
from kubectl_crdsafe.core.model.suggestions import Suggest
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.features.helm.model.finalizers import LosingController
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.words import counted, some_of

CONTROLLER_REMOVED = rule(
    "controller-removed",
    Severity.BLOCK,
    "An uninstall removes the controller of finalizers that other objects still hold",
    """Deleting those objects would then hang, and so would the uninstall of their releases. The release
    counts as the controller if it has the only workloads that may update them, or if it ships their CRD and
    no such workload is found. For objects that belong to no release it only warns.""",
)


def controller_removed(losing: LosingController, release: ObjectName, suggest: Suggest) -> Finding:
    objects, workload = losing.objects, losing.workload
    cause = (
        f"its controller, {workload.kind} {workload.name}, goes with release {release}"
        if workload
        else f"release {release} ships their CRD, and no controller was found outside it"
    )
    message = f"{counted(len(objects), 'object')} would keep the finalizer {losing.finalizer}: {cause}"
    found = Finding(
        CONTROLLER_REMOVED,
        Severity.WARN,
        objects[0].resource.qualified_name,
        message,
        "If they are to go too, delete them first.",
        object_count=len(objects),
        objects=tuple(AffectedObject(found.name) for found in objects[:MAX_LISTED_OBJECTS]),
    )
    if not losing.releases:
        return found
    message += f". Helm could then not finish uninstalling {some_of(losing.releases)}"
    commands = (suggest("helm", "crdsafe", "uninstall", r.name, "-n", r.namespace) for r in losing.releases)
    advice = "If those releases are to go too, uninstall them first, then run the same command again"
    return replace(found, severity=Severity.BLOCK, message=message).mended_by(advice, " && ".join(commands))
