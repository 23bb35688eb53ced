"""The ways in which Helm deletes or rewrites a CRD behind the user's back."""

from kubectl_crdsafe.model.findings import Severity
from kubectl_crdsafe.plan.rules.registry import rule

HELM_DELETES_CRD = rule(
    "helm-deletes-crd",
    Severity.BLOCK,
    "Helm would delete the CRD, and every object with it",
    """When a CRD leaves a release, crdsafe marks it to be kept, warns and goes on. It blocks where that
    mark would not hold: an uninstall, a hook that is a `List`, and `--atomic` on a first install, with
    `--force`, or with a template that states another resource policy.
    Waiving it for a named CRD lets Helm delete the CRD, after a backup.""",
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
    """The live CRD is ahead of the release, as after a failed upgrade or an `apply`, and objects rely on
    that. The rollback would put the release's older copy back without a check.""",
)
TEARDOWN_BY_HELM = rule(
    "teardown-left-to-helm",
    Severity.WARN,
    "The release has pre-delete hooks, so its custom resources are not deleted first",
    """The hooks must run before anything is deleted. If the controller then goes before the finalizers clear,
    `unstick --release NAME` finishes the job.""",
)
