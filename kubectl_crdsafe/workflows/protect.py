"""`protect`: mark CRDs so that deployers spare them, on the cluster or in manifests."""

from collections.abc import Sequence

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.gather.live_crds import named_crds, release_crds
from kubectl_crdsafe.gather.manifests import read_manifests
from kubectl_crdsafe.gather.status import Releases
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.model.steps import AnnotateCrd
from kubectl_crdsafe.model.words import some_of
from kubectl_crdsafe.plan.protect import contested_options, live_guards, protected
from kubectl_crdsafe.plan.rules.risks import TERMINATING, UNINSTALL_DELETES, safe_uninstall, uninstall_harm
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.invocation import Invocation

_LIMITS = (
    "These marks do not stop kubectl delete, or Helm's uninstall of a CRD that the chart does not mark too.\n"
    "helm upgrade --force (--force-replace in Helm 4) wipes them."
)
_CONTESTED = (
    "not marked for Argo CD, since the manifest sets sync options and the next server-side apply would "
    "conflict.\nMark the manifest instead, with: kubectl crdsafe protect -f"
)


def protect(invocation: Invocation, names: Sequence[str], release: str) -> Outcome:
    cluster, owner = invocation.cluster, ObjectName(invocation.namespace, release)
    found = release_crds(cluster, owner) if release else named_crds(cluster, names)
    crds = [crd for crd in found if not invocation.policy.excludes(crd.name)]
    if not crds:
        problem = "--exclude leaves no CRD" if found else f"release {owner} has no CRD on the cluster"
        raise InputError(problem, "Name the CRDs to protect.")
    releases = Releases(cluster, crds)
    findings = [
        Finding(
            UNINSTALL_DELETES,
            Severity.WARN,
            crd.name,
            f"even so, {uninstall_harm(place)}",
            f"Uninstall with: {safe_uninstall(place, invocation.suggest)}",
        )
        for crd in crds
        for place in releases.templated[crd.name]
        if not place.kept
    ]
    too_late = "it is already being deleted, which no mark can stop"
    findings += (Finding(TERMINATING, Severity.WARN, crd.name, too_late) for crd in crds if crd.terminating)
    plan = Plan(
        invocation.heading(str(owner) if release else ""),
        tuple(map(_entry, crds)),
        tuple(findings),
        tuple(Unchecked("", problem) for problem in releases.unread),
        tuple(AnnotateCrd(crd, {**guards}, "protect") for crd in crds if (guards := live_guards(crd))),
    )
    outcome = carry_out(plan, invocation)
    if contested := [crd.name for crd in crds if contested_options(crd)]:
        invocation.console.note(f"{some_of(contested)}: {_CONTESTED}")
    invocation.console.note(_LIMITS)
    return outcome


def _entry(crd: Crd) -> CrdEntry:
    if live_guards(crd):
        deployers = "Helm and Flux" if contested_options(crd) else "Helm, Argo CD and Flux"
        return CrdEntry(crd.name, Action.UPDATE, note=f"keep from {deployers}")
    return CrdEntry(crd.name, Action.UNCHANGED)


def protect_manifests(paths: Sequence[str]) -> str:
    return dump_documents(protected(read_manifests(paths)))
