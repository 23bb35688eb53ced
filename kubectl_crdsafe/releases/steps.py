"""The step that runs Helm, and those that edit a release's records around it.

Helm decides what to patch and delete by the stored manifest. So crdsafe edits that to steer a run, and
afterwards makes it say again what the chart rendered.
"""

from dataclasses import field, replace

import orjson

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.clients.helm import post_renderer
from kubectl_crdsafe.clients.release_store import ReleaseStore, as_stored
from kubectl_crdsafe.codec.stored_manifest import (
    swapping_conversions,
    with_versions,
    without_default_keep,
    without_hiding,
)
from kubectl_crdsafe.core.deeds import Deed
from kubectl_crdsafe.core.latecomers import following
from kubectl_crdsafe.core.run import Run, foresee, perform, recover
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.core.tries import noting_revisions
from kubectl_crdsafe.errors import ClusterError, HelmError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource
from kubectl_crdsafe.kube.release import Release, record_name


@frozen
class RunHelm(Step):
    action = "helm"
    deploys = True
    deletes = True
    routine = True
    # Never shown: they may hold secrets.
    arguments: tuple[str, ...]
    release: str
    # How to try again, as an imperative phrase. The very same command may be wrong once Helm has begun.
    again: str = "run the same command again."
    # The release that gets a new revision, if one does, and the recipe of that revision.
    revises: ObjectName | None = None
    recipe: str = ""
    # Templated CRDs whose versions, and any `carried` conversion, Helm is to apply in place of the chart's.
    stand_ins: tuple[Crd, ...] = ()
    # Whether Helm is to find keep on every CRD that it renders, where a mark on the live CRD would not hold.
    keeps_crds: bool = False
    # By CRD, the CA that a controller wrote, which Helm is to apply in place of the chart's.
    ca_bundles: tuple[tuple[str, str], ...] = ()
    # The resource policies that objects have from their `List`, as `with_policies` takes them.
    list_policies: tuple[tuple[str, ...], ...] = ()
    # Whether standard output is for crdsafe's own report, so that Helm must keep off it.
    quiet: bool = False
    # Whether a failure makes Helm apply an earlier revision's CRDs.
    atomic: bool = False
    deeds: tuple[Deed, ...] = field(default=(), kw_only=True)

    @property
    def target(self) -> str:
        return self.release

    def describe(self) -> str:
        return f"run helm {self.arguments[0]}"

    @property
    def irreversible(self) -> bool:
        return self.arguments[0] == "uninstall"


@perform.register
def _run_helm_or_fail(step: RunHelm, run: Run) -> None:
    if not (code := run_helm(step, run)):
        return
    command = f"helm {step.arguments[0]}"
    if interrupts.received():
        raise HelmError(f"{command} was interrupted", f"To finish, {step.again}", exit_code=code)
    raise HelmError(f"{command} failed", f"Fix what Helm reports, then {step.again}", exit_code=code)


def run_helm(step: RunHelm, run: Run) -> int:
    """Helm's exit code. A rollback, unlike an upgrade, dies of an interrupt with its revision pending."""
    store = ReleaseStore(run.cluster)
    earlier = store.history(step.revises) if step.revises else []
    run.console.progress("")
    watched = run.saved_at if run.attempt.hooks or step.atomic else ()
    with following(watched, run), noting_revisions(step.revises, step.recipe, earlier, run):
        code = _start(step, run)
    if code < 0 and step.revises:
        try:
            for revision in store.history(step.revises):
                if revision.is_pending and all(revision.number != old.number for old in earlier):
                    store.mark_failed(revision, f"helm {step.arguments[0]} was interrupted")
                    note = f"Revision {revision.number} was left pending, and is now marked as failed."
                    run.console.note(note)
        except ClusterError as error:
            run.console.note(f"Release {step.revises} may be left pending: {error.problem}")
    return code if code >= 0 else 128 - code


def _start(step: RunHelm, run: Run) -> int:
    if not (step.stand_ins or step.keeps_crds or step.ca_bundles):
        return run.helm.run(step.arguments, quiet=step.quiet)
    versions = {crd.name: crd.spec["versions"] for crd in step.stand_ins}
    edits = run.helm.scratch / "edits.json"
    conversions = {c.name: c.spec.get("conversion") for c in step.stand_ins if "conversion" in c.carried}
    wanted = {"versions": versions, "keep": step.keeps_crds, "caBundles": dict(step.ca_bundles)}
    wanted["policies"] = step.list_policies if run.helm.version.post_rendering_unwraps_lists else ()
    edits.write_bytes(orjson.dumps(wanted | {"conversions": conversions, "heldBack": {}}))
    flags, env = post_renderer(run.helm, "kubectl_crdsafe.releases.stand_in", edits)
    code = run.helm.run((step.arguments[0], *flags, *step.arguments[1:]), env, quiet=step.quiet)
    run.held_conversions = orjson.loads(edits.read_bytes())["heldBack"]
    if code == 0:
        # Later steps go on from what Helm wrote, which has the CA of its real render.
        run.crds |= {crd.name: live for crd in step.stand_ins if (live := run.cluster.crd(crd.name))}
    return code


@frozen
class EditRelease(Step):
    """Change the manifest in a stored revision, which is what Helm decides deletions by."""

    action = "edit-release"
    release: Release
    manifest: str
    purpose: str
    holder: Resource
    # With None, the hooks stay as they are.
    hooks: list[Json] | None = field(default=None, hash=False)
    # For an edit that only serves the coming run of Helm, or without which Helm would delete another's CRD.
    never_undone: bool = field(default=False, kw_only=True)
    deeds: tuple[Deed, ...] = field(default=(), kw_only=True)

    @property
    def scope(self) -> Scope:
        record = LiveObject.named(self.holder, record_name(self.release.stored_as, self.release.revision))
        return Scope(replaced=() if self.never_undone else (record,))

    @property
    def target(self) -> str:
        return str(self.release.name)

    def describe(self) -> str:
        return f"{self.purpose} in the stored manifest of release {self.release.name}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.holder, self.release.stored_as.namespace),)


@perform.register
def _edit_release(step: EditRelease, run: Run) -> None:
    ReleaseStore(run.cluster).replace_manifest(step.release, step.manifest, step.hooks)


@foresee.register
def _edited(step: EditRelease, cluster: ForeseenCluster) -> ForeseenCluster:
    return with_record(
        cluster, replace(step.release, record=step.release.record | {"manifest": step.manifest})
    )


def with_record(cluster: ForeseenCluster, release: Release) -> ForeseenCluster:
    return cluster.with_object(*as_stored(cluster, release))


@frozen
class ReleaseStep(Step):
    """A step on a release's records, which it looks up only when its turn comes."""

    release: ObjectName

    @property
    def target(self) -> str:
        return str(self.release)


@frozen
class RevertRelease(ReleaseStep):
    """Undo the edits to the last stored manifest that were only for one run of Helm, if it is still there."""

    action = "edit-release"
    routine = True

    def describe(self) -> str:
        return f"leave the stored manifest of release {self.release} as the chart rendered it"


@perform.register(RevertRelease)
@recover.register(RevertRelease)
def _revert_release(step: RevertRelease, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    if history := store.history(step.release):
        last = store.read(step.release, history[-1].number)
        if (manifest := without_default_keep(without_hiding(last.manifest))) != last.manifest:
            store.replace_manifest(last, manifest)


@frozen
class RecordVersions(ReleaseStep):
    """Once a stand-in has served its purpose, make the new revision say what the chart said."""

    action = "edit-release"
    crd: Crd

    def describe(self) -> str:
        return f"record the final versions of {self.crd.name} in release {self.release}"


@perform.register
def _record_versions(step: RecordVersions, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    if release := store.current(step.release):
        store.replace_manifest(release, _stating(release.manifest, step.crd, run))


@recover.register
def _record_new_webhook(step: RecordVersions, run: Run) -> None:
    """Helm 3 patches a CRD by comparing manifests, so a rollback undoes only what the last one states."""
    name = step.crd.name
    live = run.cluster.crd(name) if name in run.held_conversions else None
    if live and live.webhook_address == step.crd.webhook_address:
        store = ReleaseStore(run.cluster)
        for revision in store.history(step.release)[-1:]:
            last = store.read(step.release, revision.number)
            store.replace_manifest(last, _stating(last.manifest, live, run))


def _stating(manifest: str, crd: Crd, run: Run) -> str:
    """The manifest with this CRD's versions, and with the conversion that Helm was kept from applying."""
    manifest = with_versions(manifest, {crd.name: crd.spec["versions"]})
    if crd.name in run.held_conversions:
        manifest, _ = swapping_conversions(manifest, {crd.name: run.held_conversions[crd.name]})
    return manifest
