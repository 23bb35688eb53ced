"""What one deployer will do to CRDs: which it writes, which it leaves stale, and which it deletes."""

from collections.abc import Iterator
from dataclasses import replace

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.plan import Action, CrdEntry
from kubectl_crdsafe.crds.decide.compare import spec_changes
from kubectl_crdsafe.crds.decide.desired import desired_crd
from kubectl_crdsafe.crds.rules.provenance import CRD_DROPPED, downgrade, winning_copy
from kubectl_crdsafe.features.gitops.model.deployment import CrdsPolicy, Deployer
from kubectl_crdsafe.features.gitops.model.render import Rendered
from kubectl_crdsafe.features.gitops.read.deployed import DeployedCrds
from kubectl_crdsafe.features.gitops.rules import deployers
from kubectl_crdsafe.features.gitops.rules.marks import is_spared
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.words import counted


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
            ObjectName.of(d.manifest).name: d.manifest for d in rendered.installed or () if is_crd(d.manifest)
        }
        self.leaving = {name for name in self._leaving() if not invocation.policy.excludes(name)}
        self.lives = deployed.named({*names, *self.leaving})
        # The CRDs that it writes. One from crds/ then counts as any file does.
        self.written = {
            name: replace(crd, placement=Placement.FILE) if crd.placement is Placement.CRDS_FOLDER else crd
            for name, crd in self._shipped.items()
            if crd.placement is not Placement.CRDS_FOLDER or self._writes_entry(name)
        }

    def _writes_entry(self, name: str) -> bool:
        suspect = self.rendered.server_side and self._deployed.flux_overwrites
        return deployers.writes_from_crds_folder(
            self.rendered, exists=name in self.lives, create_overwrites=suspect
        )

    def is_overwritten_by_accident(self, name: str) -> bool:
        action, crd = self.rendered.action, self._shipped.get(name)
        creates = (
            action and action.crds is CrdsPolicy.CREATE and crd and crd.placement is Placement.CRDS_FOLDER
        )
        return bool(creates and name in self.written and name in self.lives)

    def _leaving(self) -> set[str]:
        deployment, held = self._deployment, set(self._held)
        if deployment.deployer in (Deployer.FLUX, Deployer.ARGO) and not deployment.helm:
            held |= self._deployed.tracked_by(deployment)
        staying = {
            crd.name
            for crd in self.rendered.source.crds
            if crd.placement in (Placement.TEMPLATE, Placement.FILE)
        }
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
                yield deployers.deleted(self.rendered, name, self._deployed.count(live), self._protect(name))
                yield CrdEntry(name, Action.DELETE)
            elif name not in self._shipped and name not in written_by_others:
                message = f"it is no longer deployed, and {self._deployment.deployer} leaves it in place"
                unsure = self._deployment.deployer is Deployer.UNKNOWN and not is_spared(
                    live.manifest, Deployer.UNKNOWN
                )
                if unsure:
                    message = "it leaves the checkout, and whatever applies these files may prune it"
                remedy = f"To keep it, first run: {self._protect(name)}" * unsure
                yield Finding(CRD_DROPPED, Severity.WARN if unsure else Severity.INFO, name, message, remedy)
                yield CrdEntry(name, Action.SKIP, note="no longer deployed")

    def _objections(self, crd: Crd, live: Crd | None) -> Iterator[Finding | None]:
        rendered, held = self.rendered, set() if self.rendered.teardown else set(self._held)
        yield deployers.too_large(self._deployment, crd)
        if live is None or (crd.name in self.leaving and self._is_deleted(live)):
            return
        yield deployers.ownership_refused(rendered, crd, live, held)
        if crd.placement is Placement.TEMPLATE:
            yield deployers.rollback_fails(rendered, crd, live)
            undone = deployers.remediation_deletes(rendered, crd, live, held, self._protect(crd.name))
            yield undone if undone and self._deployed.count(live) != 0 else None

    def _left_alone(self, crd: Crd, live: Crd | None) -> Iterator[CrdEntry | Finding]:
        changes = spec_changes(live, desired_crd(crd, live, None))[0] if live else []
        if live and (not changes or downgrade(live, crd, (None, None))):
            yield CrdEntry(crd.name, Action.UNCHANGED)
            return
        yield CrdEntry(crd.name, Action.SKIP, note="left as it is")
        if live or self._deployed.cluster:
            lack = (
                f"the deployed CRD lacks {counted(len(changes), 'change')}"
                if live
                else "the cluster lacks this CRD"
            )
            yield deployers.left_stale(self.rendered, crd.name, lack)

    def _is_deleted(self, live: Crd) -> bool:
        deployment, teardown = self._deployment, bool(self.rendered.teardown)
        if not (teardown or (deployment.prunes and self.rendered.change.after)):
            return False
        if deployment.helm:
            # An upgrade asks the live CRD, and an uninstall the stored manifest.
            marked: Json = self._held[live.name] if teardown else live.manifest
            return not (is_kept(marked) or (deployment.helm.is_staged and not teardown))
        # Argo CD puts no mark of its own on a CRD, and prunes only what has one.
        if deployment.deployer is Deployer.ARGO and live.name not in self._deployed.tracked_by(deployment):
            return False
        return not is_spared(live.manifest, deployment.deployer, on_removal=teardown)

    def _protect(self, name: str) -> str:
        return self._invocation.command("protect", name)
