"""What a deployer does to a CRD, beyond applying it: leaving it stale, failing on it, or deleting it."""

from collections.abc import Iterator

import orjson

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.rules.deletion import HELM_DELETES_CRD, ROLLBACK_WOULD_FAIL
from kubectl_crdsafe.crds.rules.state import STALE_CRD
from kubectl_crdsafe.features.gitops.model.deployment import CrdsPolicy, Deployer, Deployment
from kubectl_crdsafe.features.gitops.model.render import Rendered
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import is_kept, sync_options
from kubectl_crdsafe.kube.release import is_marked_for
from kubectl_crdsafe.words import counted

RELEASE_UNREADABLE = rule(
    "release-unreadable",
    Severity.BLOCK,
    "A release of `--gitops` or `--terraform-plan` could not be fetched, decrypted or rendered",
    """So nothing says that it is safe. Where only some of its values are out of reach, it is also checked
    without them. The waiver names the release.""",
)


def unreadable(deployment: Deployment, problem: str, remedy: str) -> Finding:
    return Finding(RELEASE_UNREADABLE, Severity.BLOCK, deployment.identity.subject, problem, remedy)


def gap_findings(deployment: Deployment) -> Iterator[Finding]:
    for gap in dict.fromkeys(deployment.gaps):
        remedy = "With --base, the cluster's copy stands in for an encrypted file that has not changed."
        yield unreadable(deployment, f"{gap}, so it was checked without that", remedy * ("encrypted" in gap))


def left_stale(rendered: Rendered, name: str, difference: str) -> Finding:
    deployer = rendered.deployment.deployer
    action = "install" if rendered.installs else "upgrade"
    remedy = {
        Deployer.FLUX: f"To have Flux apply it, add under spec: `{action}: {{crds: CreateReplace}}`",
        Deployer.ARGO: "To have Argo CD apply it, set under helm: `skipCrds: false`",
    }.get(deployer, "Before the helm_release, run: `kubectl crdsafe apply CHART --release NAME`")
    message = f"{deployer} leaves the chart's crds/ alone, and {difference}"
    return Finding(STALE_CRD, Severity.WARN, name, message, remedy)


OWNERSHIP_REFUSED = rule(
    "ownership-refused",
    Severity.BLOCK,
    "The deployer would fail on a CRD that exists already",
    """Helm stops with `invalid ownership metadata` when a template brings a CRD that lacks the release's
    marks, as after a move from `crds/`. A new `kubernetes_manifest` stops with `Cannot create resource that
    already exists`.""",
)


def ownership_refused(rendered: Rendered, crd: Crd, live: Crd, held: set[str]) -> Finding | None:
    """`held` are the CRDs in the release's manifest."""
    deployment, action = rendered.deployment, rendered.action
    if deployment.must_create:
        message = "it exists, so Terraform would fail with `Cannot create resource that already exists`"
        return Finding(OWNERSHIP_REFUSED, Severity.BLOCK, crd.name, message, "Add an import block for it.")
    if not (action and deployment.helm) or action.takes_ownership or crd.placement is not Placement.TEMPLATE:
        return None
    release = deployment.helm.name
    if crd.name in held or is_marked_for(live.manifest, release):
        return None
    line = (
        "take_ownership = true"
        if deployment.deployer is Deployer.TERRAFORM
        else "disableTakeOwnership: false"
    )
    return Finding(
        OWNERSHIP_REFUSED,
        Severity.BLOCK,
        crd.name,
        f"it is not the release's, so {deployment.deployer} would fail with `invalid ownership metadata`",
        f"Set `{line}`, or first run: "
        f"`kubectl crdsafe apply CHART --release {release.name} -n {release.namespace}`",
    )


TOO_LARGE = rule(
    "too-large-to-apply",
    Severity.BLOCK,
    "Argo CD would fail to apply the CRD client-side",
    "It keeps a copy of the manifest in an annotation, and the server takes 256 KiB of annotations at most.",
)
_ANNOTATIONS_LIMIT = 256 << 10


def too_large(deployment: Deployment, crd: Crd) -> Finding | None:
    options = set(sync_options(crd.annotations))
    client_side = deployment.client_side or "ServerSideApply=false" in options
    if not client_side or options & {"ServerSideApply=true", "Replace=true"}:
        return None
    copy = orjson.dumps(crd.manifest)
    # Go writes each of these as a six-byte escape.
    size = len(copy) + 5 * sum(map(copy.count, b"<>&")) + len(orjson.dumps(crd.annotations))
    if size <= _ANNOTATIONS_LIMIT:
        return None
    message = f"it takes {size >> 10} KiB, so the sync would fail with `metadata.annotations: Too long`"
    remedy = "Add under spec.syncPolicy: `syncOptions: [ServerSideApply=true]`"
    return Finding(TOO_LARGE, Severity.BLOCK, crd.name, message, remedy)


CRD_PRUNED = rule(
    "crd-pruned",
    Severity.BLOCK,
    "Flux, Argo CD or Terraform would delete the CRD, and every object with it",
    """It leaves a Kustomization that prunes, an Application that tracks it, or Terraform's configuration.
    It only warns where all of a release goes and the CRD has no objects. A waiver must name the CRD.""",
)
_KEEP_IN_MANIFEST = (
    "An uninstall ignores marks on the live CRD, so first release a change that gives it "
    "`helm.sh/resource-policy: keep`, by a chart value or a post-renderer."
)


def deleted(rendered: Rendered, name: str, count: int | None, protect: str) -> Finding:
    """`count` is how many objects it has, if that is known."""
    deployment = rendered.deployment
    objects = "all its objects" if count is None else f"its {counted(count, 'object')}"
    cause = f"{deployment.identity.kind} goes as {rendered.teardown}" if rendered.teardown else ""
    cause = (
        f"the {cause}"
        if cause
        else "it leaves the templates"
        if deployment.helm
        else f"it leaves the {deployment.identity.kind}"
    )
    remedy = f"To keep it, first run: {protect}\n"
    if deployment.helm and rendered.teardown:
        remedy = _KEEP_IN_MANIFEST
    elif deployment.deployer is Deployer.TERRAFORM and not deployment.helm:
        remedy = "To keep it, use a `moved` block, or a `removed` block with `destroy = false`."
    return Finding(
        HELM_DELETES_CRD if deployment.helm else CRD_PRUNED,
        Severity.WARN if rendered.teardown and count == 0 else Severity.BLOCK,
        name,
        f"{cause}, so {deployment.deployer} would delete it with {objects}",
        remedy,
        object_count=count or 0,
    )


def remediation_deletes(
    rendered: Rendered, crd: Crd, live: Crd, held: set[str], protect: str
) -> Finding | None:
    """For a templated CRD that has objects."""
    remediation, helm = rendered.action.remediation if rendered.action else "", rendered.deployment.helm
    if is_kept(crd.manifest) or not remediation:
        return None
    if remediation == "uninstall":
        remedy = "Turn that off, or have the chart give the CRD `helm.sh/resource-policy: keep`."
    elif crd.name in held or is_kept(live.manifest) or (helm and helm.is_staged):
        return None
    else:
        remedy = f"To keep it, first run: {protect}\n"
    message = (
        f"it has objects, and if Helm fails, {rendered.deployment.deployer}'s {remediation} would delete it"
    )
    return Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, remedy)


def rollback_fails(rendered: Rendered, crd: Crd, live: Crd) -> Finding | None:
    if (
        rendered.action
        and rendered.action.remediation == "rollback"
        and crd.storage_version not in live.versions
    ):
        message = "the storage version changes, so an automatic rollback would fail"
        return Finding(ROLLBACK_WOULD_FAIL, Severity.WARN, crd.name, message)
    return None


def writes_from_crds_folder(rendered: Rendered, *, exists: bool, create_overwrites: bool) -> bool:
    policy = rendered.action.crds if rendered.action else CrdsPolicy.SKIP
    overwrites = create_overwrites and rendered.server_side and rendered.deployment.deployer is Deployer.FLUX
    return policy is CrdsPolicy.REPLACE or (policy is CrdsPolicy.CREATE and (overwrites or not exists))
