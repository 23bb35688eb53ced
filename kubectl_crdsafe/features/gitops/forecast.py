"""What one deployer will do to CRDs: which it writes, leaves stale, fails on or deletes.

No deployer takes crdsafe's precautions, and each has its own rules for a chart's `crds/` and for pruning.
What a new schema does to objects is for `judge`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry
from kubectl_crdsafe.crds.compare import desired_crd, spec_changes
from kubectl_crdsafe.crds.rules.provenance import downgrade, winning_copy
from kubectl_crdsafe.features.gitops import marks
from kubectl_crdsafe.features.gitops.declarations import CHART
from kubectl_crdsafe.features.gitops.deployed import Deployed
from kubectl_crdsafe.features.gitops.deployment import (
    CrdsPolicy,
    Deployer,
    Deployment,
)
from kubectl_crdsafe.features.gitops.gaps import unreadable
from kubectl_crdsafe.features.gitops.rendered import Rendered
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.markers import KEEP, is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName
from kubectl_crdsafe.kube.release import is_marked_for
from kubectl_crdsafe.releases.client_side import ARGO_SERVER_SIDE, too_large
from kubectl_crdsafe.releases.deletions import CRD_RECREATED, HELM_DELETES_CRD, UNHOOK
from kubectl_crdsafe.releases.keep import ROLLBACK_WOULD_FAIL
from kubectl_crdsafe.releases.replaced import CRD_DROPPED
from kubectl_crdsafe.releases.stale import STALE_CRD
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.words import counted

_KEEP_IN_MANIFEST = (
    "An uninstall ignores marks on the live CRD, so first release a change that gives it "
    "`helm.sh/resource-policy: keep`, by a chart value or a post-renderer."
)


class Forecast:
    def __init__(self, invocation: Invocation, rendered: Rendered, deployed: Deployed) -> None:
        self.rendered, self._invocation, self._deployed = rendered, invocation, deployed
        self._deployment, action = rendered.deployment, rendered.action
        self._by_argo = self._deployment.deployer is Deployer.ARGO
        fires = not action or action.runs_hooks
        verb = "install" if rendered.installs else "upgrade"
        copies = defaultdict(list)
        for crd in rendered.source.crds:
            is_due = crd.placement is not Placement.HOOK or (fires and verb in crd.hook_events)
            if is_due and not invocation.policy.excludes(crd.name):
                copies[crd.name].append(crd)
        self._shipped = {name: self._winner(copies[name]) for name in sorted(copies)}
        # The CRDs that it manages now, as its last manifest has them.
        self._held = {
            ObjectName.of(d.manifest).name: d for d in rendered.installed or () if is_crd(d.manifest)
        }
        self.leaving = {name for name in self._leaving() if not invocation.policy.excludes(name)}
        self.lives = deployed.named({*copies, *self.leaving}, rendered)
        self.written = {
            name: self._as_written(crd, self.lives.get(name))
            for name, crd in self._shipped.items()
            if self._writes(crd, self.lives.get(name))
        }

    def _winner(self, copies: list[Crd]) -> Crd:
        applied = [crd for crd in copies if crd.placement is not Placement.CRDS_FOLDER]
        return applied[-1] if self._by_argo and applied else winning_copy(copies)

    def _as_written(self, crd: Crd, live: Crd | None) -> Crd:
        """One from crds/ counts as any file does."""
        action, in_folder = self.rendered.action, crd.placement is Placement.CRDS_FOLDER
        is_whole = self._by_argo and markers.is_replaced_by_argo(crd.manifest, self._deployment.sync_options)
        if action and not (self._by_argo or self.rendered.server_side):
            is_whole = action.crds is CrdsPolicy.REPLACE if in_folder else action.force
        crd = crd.as_replacement() if is_whole and live and live.conversion_webhook is not None else crd
        return replace(crd, placement=Placement.FILE) if in_folder else crd

    def _writes(self, crd: Crd, live: Crd | None) -> bool:
        if crd.placement is not Placement.CRDS_FOLDER:
            return not marks.is_skipped(crd.manifest, live.manifest if live else None, self._deployment)
        policy = self.rendered.action.crds if self.rendered.action else CrdsPolicy.SKIP
        return policy is CrdsPolicy.REPLACE or (
            policy is CrdsPolicy.CREATE and (not live or self._overwrites)
        )

    @cached_property
    def _flux(self) -> marks.FluxVersion:
        by_flux = self._deployment.deployer is Deployer.FLUX
        return self._deployed.flux_version(self._deployment) if by_flux else ()

    @property
    def _overwrites(self) -> bool:
        """Under server-side apply, Flux 2.8 and 2.9 overwrite a CRD that they are only to create."""
        rendered, helm = self.rendered, self._deployment.helm
        if not (helm and self._deployment.deployer is Deployer.FLUX):
            return False
        # An upgrade keeps to the way of the install, which only the release's record shows.
        as_installed = (
            rendered.earlier is not None and helm.upgrade.server_side is None and helm.install.server_side
        )
        return bool(rendered.server_side or as_installed) and self._flux[:2] in ((), (2, 8), (2, 9))

    def overwrite_note(self, name: str) -> str:
        action, crd = self.rendered.action, self._shipped.get(name)
        creates = (
            crd and crd.placement is Placement.CRDS_FOLDER and action and action.crds is CrdsPolicy.CREATE
        )
        if not (creates and name in self.written and name in self.lives):
            return ""
        unknown = "" if self._flux else "Flux's version is not known, and "
        return f"{unknown}Flux 2.8 and 2.9 apply it even under `crds: Create`; `Skip` stops that"

    @property
    def is_strict(self) -> bool:
        """Whether it is certain to apply server-side, and so to fail on an unknown key."""
        deployment = self._deployment
        if not self.written or deployment.is_prerendered or deployment.deployer is Deployer.UNKNOWN:
            return False
        if self._by_argo:
            return any(
                markers.is_applied_server_side(crd.manifest, deployment.sync_options)
                for crd in self.written.values()
            )
        return self.rendered.server_side and not (deployment.helm and self._flux < (2, 8))

    def goes(self, stored: Document, live: Json) -> bool:
        return self.rendered.goes(stored, live, () if self._deployment.helm else self._flux)

    def _leaving(self) -> set[str]:
        deployment, held = self._deployment, set(self._held)
        if deployment.deployer in (Deployer.FLUX, Deployer.ARGO) and not deployment.helm:
            held |= self._deployed.tracked_by(deployment)
        managed = Placement.TEMPLATE, Placement.FILE
        staying = {crd.name for crd in self.rendered.source.crds if crd.placement in managed}
        return held if self.rendered.teardown else (held - staying) | self._idle_hooks()

    def _idle_hooks(self) -> set[str]:
        """Argo CD takes a live object that only a hook names for one that has left, whatever marks it has."""
        hooks = (
            crd for crd in self._shipped.values() if self._by_argo and markers.is_argo_hook(crd.manifest)
        )
        return {crd.name for crd in hooks if not markers.runs_in_argo_sync(crd.manifest)}

    def consequences(self, written_by_others: set[str], accepted: set[str]) -> Iterator[CrdEntry | Finding]:
        """All but the effects of a new schema. `accepted` are the CRDs that passed the server's dry run."""
        for name, crd in self._shipped.items():
            live = self.lives.get(name)
            if name in self.written:
                yield from filter(None, self._objections(crd, live))
                yield from filter(None, [self._recreated(crd, live, is_accepted=name in accepted)])
            elif crd.placement is not Placement.CRDS_FOLDER:
                yield CrdEntry(
                    name, Action.SKIP, note=f"marked so that {self._deployment.deployer} does not write it"
                )
            elif name not in written_by_others:
                yield from self._left_alone(crd, live)
        for name in sorted(self.leaving & self.lives.keys()):
            live = self.lives[name]
            if live.terminating:
                continue
            if self._is_deleted(live):
                yield _deleted(
                    self.rendered, name, self._deployed.count(live), self._protect(name), name in self.written
                )
                yield CrdEntry(name, Action.DELETE)
            elif name not in self._shipped and name not in written_by_others:
                yield self._dropped(live)
                yield CrdEntry(name, Action.SKIP, note="no longer deployed")

    def is_made_anew(self, name: str) -> bool:
        """Whether it is deleted first, or by force for an update that no server accepts."""
        crd, live = self.written.get(name), self.lives.get(name)
        if not (crd and live):
            return False
        is_other = (crd.kind, crd.spec["scope"]) != (live.kind, live.spec["scope"])
        is_forced = is_other and marks.is_forced(crd.manifest, live.manifest, self._deployment)
        return is_forced or (name in self.leaving and self._is_deleted(live))

    def _recreated(self, crd: Crd, live: Crd | None, *, is_accepted: bool) -> Finding | None:
        deployer = self._deployment.deployer
        if self._by_argo and markers.is_argo_hook(crd.manifest):
            cause = "it is a hook, which Argo CD deletes at a sync"
            remedy = UNHOOK
        elif live and not is_accepted and marks.is_forced(crd.manifest, live.manifest, self._deployment):
            # A label can be refused too.
            has_marks = (
                crd.labels.items() <= live.labels.items()
                and crd.annotations.items() <= live.annotations.items()
            )
            if (
                has_marks
                and same_spec(live, desired_crd(crd, live, None))
                and not _too_large(self._deployment, crd)
            ):
                return None
            cause = f"it is applied by force, so if the server refuses the update, {deployer} deletes it"
            remedy = (
                "Turn force off for it. Or have the server accept the update first, with --dry-run=server."
            )
        else:
            return None
        count = self._deployed.count(live) if live else 0
        message, severity = (
            f"{cause}, with {_its_objects(count)}",
            Severity.WARN if count == 0 else Severity.BLOCK,
        )
        return Finding(CRD_RECREATED, severity, crd.name, message, remedy, object_count=count or 0)

    def _dropped(self, live: Crd) -> Finding:
        deployer = self._deployment.deployer
        is_templated = live.name in self._held and "/templates/" in self._held[live.name].origin
        if self._deployment.identity.kind == CHART and is_templated and self._deployed.count(live) != 0:
            problem = (
                f"{live.name} leaves its templates, so if Helm deploys it, that goes with all its objects"
            )
            if not is_kept(live.manifest):
                return unreadable(
                    self._deployment, problem, f"To keep it, first run: {self._protect(live.name)}\n"
                )
        if deployer is Deployer.UNKNOWN and not marks.is_spared(live.manifest, self._deployment):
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
        # Argo CD puts no mark of its own on a CRD, and prunes only what has one. Its cascade spares all.
        is_tracked = marks.may_be_tracked(live.manifest, deployment) or (
            live.name in self._idle_hooks() and not markers.is_argo_hook(live.manifest)
        )
        if self._by_argo and (rendered.teardown or not is_tracked):
            return False
        return self.goes(self._held.get(live.name, live.as_stated), live.manifest)

    def _protect(self, name: str) -> str:
        return self._invocation.command("protect", name)


def _left_stale(rendered: Rendered, name: str, difference: str) -> Finding:
    deployer = rendered.deployment.deployer
    action = "install" if rendered.installs else "upgrade"
    remedy = {
        Deployer.FLUX: f"To have Flux apply it, add under spec: `{action}: {{crds: CreateReplace}}`",
        Deployer.ARGO: "To have Argo CD apply it, set under helm: `skipCrds: false`",
        Deployer.HELM: "Before the upgrade, run: `kubectl crdsafe apply CHART --release NAME`",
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
    line = "--take-ownership" if deployment.deployer is Deployer.HELM else line
    return Finding(
        OWNERSHIP_REFUSED,
        Severity.BLOCK,
        crd.name,
        f"it is not the release's, so {deployment.deployer} would fail with `invalid ownership metadata`",
        f"Set `{line}`, or first run: "
        f"`kubectl crdsafe apply CHART --release {release.name} -n {release.namespace or 'NAMESPACE'}`",
    )


def _too_large(deployment: Deployment, crd: Crd) -> Finding | None:
    if deployment.deployer is Deployer.ARGO and not deployment.is_prerendered:
        is_client_side = markers.is_applied_client_side(crd.manifest, deployment.sync_options)
        return too_large(crd, ARGO_SERVER_SIDE) if is_client_side else None
    return too_large(crd, "Set `server_side_apply = true`.") if deployment.client_side else None


CRD_PRUNED = rule(
    "crd-pruned",
    Severity.BLOCK,
    "Flux, Argo CD or Terraform would delete the CRD, and every object with it",
    """It leaves a Kustomization that prunes, an Application that tracks it, or Terraform's configuration.
    It only warns where all of a release goes and the CRD has no objects. A waiver must name the CRD.""",
)


def _its_objects(count: int | None) -> str:
    return "all its objects" if count is None else f"its {counted(count, 'object')}"


def _deleted(rendered: Rendered, name: str, count: int | None, protect: str, comes_back: bool) -> Finding:
    """`count` is how many objects it has, if that is known."""
    deployment, objects = rendered.deleter, _its_objects(count)
    is_replaced = comes_back and deployment.deployer is Deployer.TERRAFORM
    if rendered.teardown:
        cause = f"the {deployment.identity.kind} goes as {rendered.teardown}"
    else:
        cause = f"it leaves the {'templates' if deployment.helm else deployment.identity.kind}"
    remedy = f"To keep it, first run: {protect}\n"
    if deployment.helm and rendered.teardown:
        remedy = _KEEP_IN_MANIFEST
    elif deployment.deployer is Deployer.TERRAFORM and not deployment.helm:
        remedy = "To keep it, use a `moved` block, or a `removed` block with `destroy = false`."
        remedy = "Remove what forces the replacement, such as `force_new`." if is_replaced else remedy
    return Finding(
        HELM_DELETES_CRD if deployment.helm else CRD_RECREATED if is_replaced else CRD_PRUNED,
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
