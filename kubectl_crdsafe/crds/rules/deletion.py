"""The ways in which Helm deletes or rewrites a CRD behind the user's back."""

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.kube.objects import Document, group_version_of

HELM_DELETES_CRD = rule(
    "helm-deletes-crd",
    Severity.BLOCK,
    "Helm would delete the CRD, and every object with it",
    """crdsafe keeps every CRD of a release through each run of Helm. When one leaves the release, it warns
    and goes on. It blocks an uninstall of a CRD that has other people's objects, and the few runs in which
    it cannot keep a CRD that has objects. Waiving it for a named CRD lets that CRD go, after a backup.""",
)
CRD_KEPT = rule(
    "crd-kept",
    Severity.WARN,
    "A CRD that Helm would have deleted stays",
    """It leaves the release, and crdsafe keeps it. Under `--fail-on warn` this takes the place of the warning
    of `helm-deletes-crd`, so that accepting it deletes nothing.""",
)
CA_OVERWRITTEN = rule(
    "ca-overwritten",
    Severity.BLOCK,
    "Helm would replace the CA that a controller wrote into the CRD",
    """Conversion would then fail, or Helm 4 would stop on a conflict. An upgrade gives Helm the live CA
    instead. That takes Helm's one post-renderer, so it cannot be done beside yours, or in a rollback.""",
)
HELM_WRITES_EXCLUDED = rule(
    "exclude-impossible",
    Severity.BLOCK,
    "An excluded CRD is a template, so Helm would write it anyway",
    "Only the chart's values can take a template out of a release. crdsafe then keeps the CRD.",
    waivable=False,
)
HOOK_CRD_EXISTS = rule(
    "hook-crd-exists",
    Severity.BLOCK,
    "A CRD that is a hook exists already",
    """Helm 3 can only create a hook, and never deletes a CRD to make room, so it would fail. Helm 4 updates
    it.""",
)
ROLLBACK_WOULD_FAIL = rule(
    "rollback-would-fail",
    Severity.WARN,
    "If the upgrade fails, its automatic rollback will fail too",
    """The server refuses an old CRD that lacks the new storage version, and Helm 3 refuses to take back a
    CRD that left the release and still exists. No object is lost, and `helm crdsafe rollback` handles
    both.""",
)
ROLLBACK_HURTS = rule(
    "rollback-hurts-objects",
    Severity.BLOCK,
    "If the upgrade fails, its automatic rollback will hurt objects",
    """The live CRD is ahead of the last deployed or superseded revision, as after a failed upgrade or an
    `apply`, and objects rely on that. The rollback would put that revision's copy back without a check.""",
)
TEARDOWN_BY_HELM = rule(
    "teardown-left-to-helm",
    Severity.WARN,
    "The release has pre-delete hooks, so its custom resources are not deleted first",
    """The hooks must run before anything is deleted. If the controller then goes before the finalizers clear,
    `unstick --release NAME` finishes the job.""",
)
CRDS_ENTRY_REFUSED = rule(
    "crds-entry-refused",
    Severity.BLOCK,
    "A file in the chart's `crds/` is no CRD, and the cluster would refuse it",
    """An install creates everything in `crds/`, so it would stop half way. With a waiver the entry is left
    out. A kustomization is always left out, with a warning.""",
)


def extras_finding(entry: Document, reason: str) -> Finding:
    if group_version_of(entry.manifest)[0] == "kustomize.config.k8s.io":
        return Finding(
            CRDS_ENTRY_REFUSED, Severity.WARN, "", f"{entry.origin} is for Kustomize, and is left out"
        )
    remedy = "Take the file out of crds/, or name it in .helmignore."
    return Finding(
        CRDS_ENTRY_REFUSED, Severity.BLOCK, "", f"{entry.origin} cannot be created: {reason}", remedy
    )
