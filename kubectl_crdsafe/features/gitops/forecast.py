"""What one deployer will do to CRDs: which it writes, leaves stale, fails on or deletes.

No deployer takes crdsafe's precautions, and each has its own rules for a chart's `crds/` and for pruning.
What a new schema does to objects is for `judge`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry
from kubectl_crdsafe.crds.compare import desired_crd, spec_changes
from kubectl_crdsafe.crds.live import visible_crd_metadata
from kubectl_crdsafe.crds.rules.provenance import downgrade, winning_copy
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.features.gitops.deployment import (
    CrdsPolicy,
    Deployer,
    Deployment,
    Rendered,
    is_spared,
    is_tracked_by,
)
from kubectl_crdsafe.features.gitops.folders import Once
from kubectl_crdsafe.features.gitops.rendered import Renderer
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.markers import KEEP, sync_options
from kubectl_crdsafe.kube.objects import Json, ObjectName, labels_of
from kubectl_crdsafe.kube.release import is_marked_for
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.keep import ROLLBACK_WOULD_FAIL
from kubectl_crdsafe.releases.replaced import CRD_DROPPED
from kubectl_crdsafe.releases.stale import STALE_CRD
from kubectl_crdsafe.words import counted

_ANNOTATIONS_LIMIT = 256 << 10
_KEEP_IN_MANIFEST = (
    "An uninstall ignores marks on the live CRD, so first release a change that gives it "
    "`helm.sh/resource-policy: keep`, by a chart value or a post-renderer."
)


class DeployedCrds:
    """Those that are there before the change: the cluster's, or without one, the earlier checkout's."""

    def __init__(self, renderer: Renderer, rendered: Sequence[Rendered], unchanged: Iterable[Crd]) -> None:
        self.cluster = renderer.cluster
        self._renderer = renderer
        earlier = (crd for each in rendered for crd in each.earlier_crds)
        self._earlier = {crd.name: crd for crd in (*unchanged, *earlier)}
        self._crds: Once[Crd | None] = Once()
        self._listing: Once[dict[str, Json]] = Once()

    def named(self, names: Iterable[str]) -> dict[str, Crd]:
        return {crd.name: crd for crd in concurrently(self._crd, sorted(set(names))) if crd}

    def of_kind(self, group: str, kind: str) -> Crd | None:
        if not self.cluster:
            return next((c for c in self._earlier.values() if (c.group, c.kind) == (group, kind)), None)
        resource = self._renderer.resource_of(group, kind)
        return self._crd(resource.qualified_name) if resource else None

    def tracked_by(self, deployment: Deployment) -> set[str]:
        return {name for name, item in self._metadata().items() if is_tracked_by(item, deployment)}

    def count(self, crd: Crd) -> int | None:
        if self.cluster and crd.readable_version:
            with suppress(ClusterError):
                return self.cluster.count(crd.resource(crd.readable_version))[0]
        return None

    @property
    def flux_overwrites(self) -> bool:
        """Under server-side apply, Flux 2.8 and early 2.9 overwrite a CRD that they are only to create."""
        marks = labels_of(self._metadata().get("helmreleases.helm.toolkit.fluxcd.io", {}))
        return bool(re.match(r"v?2\.[89]\.", marks.get("app.kubernetes.io/version", "")))

    def _crd(self, name: str) -> Crd | None:
        cluster = self.cluster
        return self._crds.get(name, lambda: cluster.crd(name)) if cluster else self._earlier.get(name)

    def _metadata(self) -> dict[str, Json]:
        if cluster := self.cluster:
            return self._listing.get((), lambda: visible_crd_metadata(cluster))
        return {name: crd.manifest for name, crd in self._earlier.items()}


class Forecast:
    def __init__(self, invocation: Invocation, rendered: Rendered, deployed: DeployedCrds) -> None:
        self.rendered, self._invocation, self._deployed = rendered, invocation, deployed
        self._deployment, action = rendered.deployment, rendered.action
        fires = not action or action.runs_hooks
        verb = "install" if rendered.installs else "upgrade"
        copies = [
            crd
            for crd in rendered.source.crds
            if crd.placement is not Placement.HOOK or (fires and verb in crd.hook_events)
        ]
        names = sorted(name for name in {crd.name for crd in copies} if not invocation.policy.excludes(name))
        self._shipped = {name: winning_copy([c for c in copies if c.name == name]) for name in names}
        # The CRDs that it manages now, as its last manifest has them.
        self._held = {
            ObjectName.of(d.manifest).name: d for d in rendered.installed or () if is_crd(d.manifest)
        }
        self.leaving = {name for name in self._leaving() if not invocation.policy.excludes(name)}
        self.lives = deployed.named({*names, *self.leaving})
        # The CRDs that it writes. One from crds/ then counts as any file does.
        self.written = {
            name: replace(crd, placement=Placement.FILE) if crd.placement is Placement.CRDS_FOLDER else crd
            for name, crd in self._shipped.items()
            if crd.placement is not Placement.CRDS_FOLDER or self._writes_from_crds_folder(name)
        }

    def _writes_from_crds_folder(self, name: str) -> bool:
        action, by_flux = self.rendered.action, self._deployment.deployer is Deployer.FLUX
        overwrites = self.rendered.server_side and self._deployed.flux_overwrites and by_flux
        creates = overwrites or name not in self.lives
        policy = action.crds if action else CrdsPolicy.SKIP
        return policy is CrdsPolicy.REPLACE or (policy is CrdsPolicy.CREATE and creates)

    def is_overwritten_by_accident(self, name: str) -> bool:
        action, crd = self.rendered.action, self._shipped.get(name)
        in_folder = crd and crd.placement is Placement.CRDS_FOLDER
        creates = in_folder and action and action.crds is CrdsPolicy.CREATE
        return bool(creates and name in self.written and name in self.lives)

    def _leaving(self) -> set[str]:
        deployment, held = self._deployment, set(self._held)
        if deployment.deployer in (Deployer.FLUX, Deployer.ARGO) and not deployment.helm:
            held |= self._deployed.tracked_by(deployment)
        managed = Placement.TEMPLATE, Placement.FILE
        staying = {crd.name for crd in self.rendered.source.crds if crd.placement in managed}
        return held if self.rendered.teardown else held - staying

    def consequences(self, written_by_others: set[str]) -> Iterator[CrdEntry | Finding]:
        """All but the effects of a new schema."""
        for name, crd in self._shipped.items():
            if name in self.written:
                yield from filter(None, self._objections(crd, self.lives.get(name)))
            elif name not in written_by_others:
                yield from self._left_alone(crd, self.lives.get(name))
        for name in sorted(self.leaving & self.lives.keys()):
            live = self.lives[name]
            if live.terminating:
                continue
            if self._is_deleted(live):
                yield _deleted(self.rendered, name, self._deployed.count(live), self._protect(name))
                yield CrdEntry(name, Action.DELETE)
            elif name not in self._shipped and name not in written_by_others:
                yield self._dropped(live)
                yield CrdEntry(name, Action.SKIP, note="no longer deployed")

    def _dropped(self, live: Crd) -> Finding:
        deployer = self._deployment.deployer
        if deployer is Deployer.UNKNOWN and not is_spared(live.manifest, deployer):
            message = "it leaves the checkout, and whatever applies these files may prune it"
            remedy = f"To keep it, first run: {self._protect(live.name)}"
            return Finding(CRD_DROPPED, Severity.WARN, live.name, message, remedy)
        message = f"it is no longer deployed, and {deployer} leaves it in place"
        return Finding(CRD_DROPPED, Severity.INFO, live.name, message)

    def _objections(self, crd: Crd, live: Crd | None) -> Iterator[Finding | None]:
        rendered, held = self.rendered, set() if self.rendered.teardown else set(self._held)
        yield _too_large(self._deployment, crd)
        if live is None or (crd.name in self.leaving and self._is_deleted(live)):
            return
        yield _ownership_refused(rendered, crd, live, held)
        if crd.placement is Placement.TEMPLATE:
            yield _rollback_fails(rendered, crd, live)
            undone = _remediation_deletes(rendered, crd, live, held, self._protect(crd.name))
            yield undone if undone and self._deployed.count(live) != 0 else None

    def _left_alone(self, crd: Crd, live: Crd | None) -> Iterator[CrdEntry | Finding]:
        changes = spec_changes(live, desired_crd(crd, live, None))[0] if live else []
        if live and (not changes or downgrade(live, crd, (None, None))):
            yield CrdEntry(crd.name, Action.UNCHANGED)
            return
        yield CrdEntry(crd.name, Action.SKIP, note="left as it is")
        if live:
            lack = f"the deployed CRD lacks {counted(len(changes), 'change')}"
            yield _left_stale(self.rendered, crd.name, lack)
        elif self._deployed.cluster:
            yield _left_stale(self.rendered, crd.name, "the cluster lacks this CRD")

    def _is_deleted(self, live: Crd) -> bool:
        deployment, rendered = self._deployment, self.rendered
        is_marked_first = deployment.helm and deployment.helm.is_staged and not rendered.teardown
        if not rendered.deletes or is_marked_first:
            return False
        # Argo CD puts no mark of its own on a CRD, and prunes only what has one.
        if deployment.deployer is Deployer.ARGO and live.name not in self._deployed.tracked_by(deployment):
            return False
        return rendered.goes(self._held.get(live.name, live.as_stated), live.manifest)

    def _protect(self, name: str) -> str:
        return self._invocation.command("protect", name)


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
    hint = "With --base, the cluster's copy stands in for an encrypted file that has not changed."
    for gap in dict.fromkeys(deployment.gaps):
        remedy = hint if gap in deployment.encrypted else ""
        yield unreadable(deployment, f"{gap}, so it was checked without that", remedy)


def _left_stale(rendered: Rendered, name: str, difference: str) -> Finding:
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


def _ownership_refused(rendered: Rendered, crd: Crd, live: Crd, held: set[str]) -> Finding | None:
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
    by_terraform = deployment.deployer is Deployer.TERRAFORM
    line = "take_ownership = true" if by_terraform else "disableTakeOwnership: false"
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


def _too_large(deployment: Deployment, crd: Crd) -> Finding | None:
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


def _deleted(rendered: Rendered, name: str, count: int | None, protect: str) -> Finding:
    """`count` is how many objects it has, if that is known."""
    deployment = rendered.deployment
    objects = "all its objects" if count is None else f"its {counted(count, 'object')}"
    if rendered.teardown:
        cause = f"the {deployment.identity.kind} goes as {rendered.teardown}"
    else:
        cause = f"it leaves the {'templates' if deployment.helm else deployment.identity.kind}"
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


def _remediation_deletes(
    rendered: Rendered, crd: Crd, live: Crd, held: set[str], protect: str
) -> Finding | None:
    """For a templated CRD that has objects."""
    deployer, helm = rendered.deployment.deployer, rendered.deployment.helm
    remediation = rendered.action.remediation if rendered.action else ""
    comes_back = remediation == "rollback" and crd.name in held
    if comes_back or not rendered.goes_on_failure(crd.as_stated, live.manifest):
        return None
    if rendered.goes_on_failure(crd.as_stated, {"metadata": {"annotations": KEEP}}):
        marked = "its List" if remediation == "uninstall" and crd.list_annotations is not None else "the CRD"
        remedy = f"Turn that off, or have the chart give {marked} `helm.sh/resource-policy: keep`."
    elif helm and helm.is_staged:
        return None
    else:
        remedy = f"To keep it, first run: {protect}\n"
    message = f"it has objects, and if Helm fails, {deployer}'s {remediation} would delete it"
    return Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, remedy)


def _rollback_fails(rendered: Rendered, crd: Crd, live: Crd) -> Finding | None:
    rolls_back = rendered.action and rendered.action.remediation == "rollback"
    if rolls_back and crd.storage_version not in live.versions:
        message = "the storage version changes, so an automatic rollback would fail"
        return Finding(ROLLBACK_WOULD_FAIL, Severity.WARN, crd.name, message)
    return None
