"""Which finalizers may be removed, and why the others may not.

Removing one skips its controller's cleanup, so that controller must be gone, or the user must name the
finalizer. Those known to guard something outside their object, which no backup holds, need a waiver too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from kubectl_crdsafe.core.cascade import cascade_findings
from kubectl_crdsafe.core.controllers import Controller
from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Rule, Severity, rule
from kubectl_crdsafe.features.unstick.decisions import Consent, Decision, FinalizerGroup
from kubectl_crdsafe.features.unstick.steps import RemoveFinalizer
from kubectl_crdsafe.features.unstick.stuck import Diagnosis
from kubectl_crdsafe.kube.durations import age_text
from kubectl_crdsafe.kube.live_object import FOREGROUND, LiveObject, is_kubernetes_own
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted, some_of

_VOLUMES = ("persistentvolumeclaims", "persistentvolumes")
_VOLUME_DATA = "the volume and its data, perhaps while in use"
# What may leak: the patterns of a finalizer's name, or of the API group of the object that it holds.
_GUARDED = {
    _VOLUME_DATA: (
        "kubernetes.io/pv*",
        "external-provisioner*",
        "external-attacher/*",
        "provisioner.storage.kubernetes.io/*",
        "*longhorn.io*",
        "*openebs.io*",
        "*trident.netapp.io*",
        "*linstor*",
        "*portworx*",
        "*topolvm*",
        "*objectbucket.io*",
        "*objectstorage.k8s.io*",
    ),
    "the snapshot or backup in the storage system": ("*snapshot.storage.*", "*velero.io*"),
    "Ceph pools and disks, which may still be serving data": ("*rook.io*",),
    "the cloud load balancer, its addresses and its firewall rules": (
        "service.kubernetes.io/load-balancer-cleanup",
        "*ingress.k8s.aws*",
        "*service.k8s.aws*",
        "*elbv2.k8s.aws*",
        "*networking.gke.io*",
        "gke.networking.io/*",
    ),
    "the cloud resources that Crossplane manages": ("*crossplane.io*", "*upbound.io*"),
    "the Google Cloud resources that Config Connector manages": ("*cnrm.cloud.google.com*",),
    "the Azure resources behind it": ("*azure.com*",),
    "the machines and networks of a Cluster API cluster": ("*cluster.x-k8s.io*",),
    "the cloud instances of its nodes": ("*karpenter.*", "*machine.openshift.io*"),
    "the AWS resources behind it": ("*.k8s.aws*", "*.amazonaws.com*"),
    "the clusters and machines that it provisioned": (
        "*gardener.cloud*",
        "*hive.openshift.io*",
        "*metal3.io*",
        "*provisioning.cattle.io*",
    ),
    "the infrastructure that Terraform or Pulumi made": (
        "*terraform.io*",
        "*tf.contrib.fluxcd.io*",
        "*pulumi.com*",
    ),
    "the hosted database or service instance": (
        "*atlas.mongodb.com*",
        "*aiven.io*",
        "*services.cloud.sap.com*",
    ),
    "everything that the Argo CD application deployed": ("*finalizer.argocd.argoproj.io*",),
    "everything that it deployed": (
        "kustomize.toolkit.fluxcd.io",
        "helm.toolkit.fluxcd.io",
        "*fleet.cattle.io*",
        "*kappctrl.k14s.io*",
        "helm.sdk.operatorframework.io/*",
    ),
    "the dependents that were meant to outlive it": ("orphan",),
}


CLEANUP_SKIPPED = rule(
    "cleanup-skipped",
    Severity.WARN,
    "A finalizer is removed without its controller",
    """Whatever the controller would have cleaned up stays, and Kubernetes deletes what the object owned. Each
    object is saved first, with those dependents that no controller would make again.""",
)


def decide_on_group(
    group: FinalizerGroup, diagnosis: Diagnosis, consent: Consent, barred: set[LiveObject]
) -> Decision:
    """`barred` are the objects behind an obstacle that stays."""
    finalizer = group.finalizer
    leaks = [*_leaks(group, diagnosis, consent), *_cascades(group, diagnosis, consent)]
    if finalizer == FOREGROUND and finalizer not in consent.finalizers:
        return Decision(group, (_foreground(group, diagnosis),))
    if held := _held(group, consent):
        return Decision(group, (held, *leaks))
    young = {found for found in group.objects if diagnosis.age(found) < consent.min_age}
    findings = [*leaks, *([too_recent(finalizer, young, diagnosis, consent)] if young else [])]
    guarded = any(leak.blocks for leak in leaks)
    due = [f for f in group.objects if not (guarded or f in young or f in barred or f in diagnosis.refusals)]
    objects = counted(len(due), "object")
    dependents = diagnosis.going_with(due)
    if dependents or (due and not leaks):
        message = f"removing it from {objects} skips whatever its controller would clean up"
        if dependents:
            going = counted(len(dependents), "live dependent")
            message += f"\nKubernetes then deletes {going}: {some_of(dependents)}"
        findings.append(about(CLEANUP_SKIPPED, finalizer, due, message))
    steps = tuple(RemoveFinalizer(found, finalizer) for found in due)
    question = f"Remove {finalizer} from {objects} (controller {group.judgement.controller})?"
    return Decision(group, tuple(findings), steps, question)


FINALIZER_HELD = rule(
    "finalizer-held",
    Severity.BLOCK,
    "A finalizer's controller may still be there",
    """The controller is running or failing, or the evidence leaves doubt. Removing the finalizer skips
    whatever it cleans up, so fix the controller if you can. To remove the finalizer all the same, name it
    with --finalizer, which also leaves every other finalizer alone.""",
    waivable=False,
)


def _held(group: FinalizerGroup, consent: Consent) -> Finding | None:
    finalizer, controller, workload = group.finalizer, group.judgement.controller, group.judgement.workload
    if finalizer in consent.finalizers or (controller is Controller.ABSENT and not consent.finalizers):
        return None
    force = f"To remove it all the same: --finalizer {spell(finalizer)}"
    kubectl = workload and f"kubectl -n {workload.name.namespace}"
    target = workload and f"{workload.kind.lower()}/{workload.name.name}"
    if controller is Controller.ABSENT:
        message, remedy = "--finalizer limits this run to other finalizers", "Name this one too."
    elif is_kubernetes_own(finalizer):
        message, remedy = "Kubernetes has not released it", f"Fix what it waits for. {force}"
    elif workload and controller is Controller.FAILING:
        message = "its controller is there, but not working"
        remedy = (
            f"Fix the controller first: {kubectl} describe {target}\n"
            "It will then carry out every pending deletion, with all that those clean up.\n" + force
        )
    elif controller is Controller.RUNNING:
        message = "its controller is running, and has not released it"
        has_logs = workload and workload.kind != "CronJob"
        remedy = f"See why: {kubectl} logs {target}\n{force}" if has_logs else force
    else:
        message, remedy = "its controller may still be there", force
    return about(FINALIZER_HELD, finalizer, group.objects, message, remedy)


def _foreground(group: FinalizerGroup, diagnosis: Diagnosis) -> Finding:
    if idle := [found for found in group.objects if not diagnosis.waits_for[found]]:
        remedy = "A dead conversion webhook anywhere can stall the garbage collector: `status` finds those."
        return about(FINALIZER_HELD, FOREGROUND, idle, "no dependent that blocks it was found", remedy)
    message = "Kubernetes will remove it after the dependents listed above"
    return replace(about(FINALIZER_HELD, FOREGROUND, group.objects, message), severity=Severity.WARN)


DELETION_RECENT = rule(
    "deletion-recent",
    Severity.BLOCK,
    "A deletion began too recently to be called stuck",
    "A controller gets --min-age to do its work. Run the command again later, or lower --min-age.",
    waivable=False,
)


def too_recent(finalizer: str, young: set[LiveObject], diagnosis: Diagnosis, consent: Consent) -> Finding:
    wait = consent.min_age - min(map(diagnosis.age, young))
    message = f"the deletion of {counted(len(young), 'object')} began under {age_text(consent.min_age)} ago"
    remedy = f"Run this again in {age_text(wait + 1)}, or lower --min-age."
    return about(DELETION_RECENT, finalizer, young, message, remedy)


EXTERNAL_RESOURCE = rule(
    "external-resource",
    Severity.BLOCK,
    "A finalizer guards storage, cloud resources or a cascade",
    """Without the finalizer the object goes, and what it stood for stays, unmanaged and perhaps still
    billed. Bring the controller back, or delete those resources by hand. It also blocks if a volume or
    a claim would go with the object. A waiver names the finalizer or the CRD of its objects.""",
)


def _leaks(group: FinalizerGroup, diagnosis: Diagnosis, consent: Consent) -> Iterator[Finding]:
    guarding = defaultdict(list)
    for found in group.objects:
        if leak := _what_it_guards(group.finalizer, found):
            guarding[leak].append(found)
    if owners := [found for found in group.objects if any(map(_holds_data, diagnosis.going_with([found])))]:
        lost = some_of([found for found in diagnosis.going_with(owners) if _holds_data(found)])
        guarding[f"the contents of {lost}, which Kubernetes then deletes"] = owners
    allows = partial(consent.policy.allows, EXTERNAL_RESOURCE)
    for leak, objects in guarding.items():
        allowed = allows(group.finalizer) or all(allows(found.resource.qualified_name) for found in objects)
        finding = about(EXTERNAL_RESOURCE, group.finalizer, objects, f"removing it may leak or lose {leak}")
        yield replace(finding, waived=allowed)


def _what_it_guards(finalizer: str, found: LiveObject) -> str | None:
    """Any finalizer keeps a volume from being reclaimed, and people add their own for just that."""
    return what_may_leak(finalizer, found.resource.group) or (_VOLUME_DATA if _holds_data(found) else None)


def what_may_leak(finalizer: str, group: str) -> str | None:
    """The finalizer's own name is asked first, since it is the more exact."""
    for name in finalizer, group:
        for leak, patterns in _GUARDED.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return leak
    return None


def _holds_data(found: LiveObject) -> bool:
    """Whether deleting it destroys more than its manifest, which is all that a backup has."""
    return found.resource.qualified_name in _VOLUMES


def _cascades(group: FinalizerGroup, diagnosis: Diagnosis, consent: Consent) -> Iterator[Finding]:
    above = diagnosis.above(group.objects)
    deletion = replace(diagnosis.deletion, objects=(*group.objects, *sorted(above, key=str)))
    # Their contents go in any case.
    emptied = {found.name.name for found in above if found.is_namespace}
    for finding in cascade_findings(deletion, "To keep it, first remove its owner reference."):
        if finding.blocks and finding.crd not in emptied:
            yield replace(finding, waived=consent.policy.allows(finding.rule, finding.crd))


def about(
    broken: Rule, subject: str, objects: Collection[LiveObject], message: str, remedy: str = ""
) -> Finding:
    names = sorted(found.name for found in objects)[:MAX_LISTED_OBJECTS]
    count, listed = len(objects), tuple(map(AffectedObject, names))
    return Finding(broken, broken.severity, subject, message, remedy, object_count=count, objects=listed)
