"""Runs Helm, and the steps that surround it."""

import orjson

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.post_renderers import post_renderer
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.codec.stored_manifest import (
    swapping_conversions,
    with_versions,
    without_default_keep,
    without_hiding,
    without_stand_ins,
)
from kubectl_crdsafe.core.write.latecomers import following
from kubectl_crdsafe.core.write.revisions import noting_revisions
from kubectl_crdsafe.core.write.run import Run, perform, recover
from kubectl_crdsafe.crds.model.helm_command import (
    EditRelease,
    RecheckRender,
    RecordVersions,
    RevertRelease,
    RunHelm,
)
from kubectl_crdsafe.errors import ApiError, ClusterError, HelmError
from kubectl_crdsafe.features.helm.model.commands import (
    CreateExtras,
    MarkFailed,
    ReturnManifests,
    ReturnRecord,
)
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName, in_namespace
from kubectl_crdsafe.schema.normalise import same_spec
from kubectl_crdsafe.words import some_of


@perform.register
def _run_helm(step: RunHelm, run: Run) -> None:
    if not (code := run_helm(step, run)):
        return
    command = f"helm {step.arguments[0]}"
    if interrupts.received():
        raise HelmError(f"{command} was interrupted", f"To finish, {step.again}", exit_code=code)
    raise HelmError(f"{command} failed", f"Mend what Helm reports, then {step.again}", exit_code=code)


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
                    run.console.note(
                        f"Revision {revision.number} was left pending, and is now marked as failed."
                    )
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
    edits.write_bytes(orjson.dumps(wanted | {"conversions": conversions, "heldBack": {}}))
    flags, env = post_renderer(run.helm, "kubectl_crdsafe.features.helm.write.stand_in", edits)
    code = run.helm.run((step.arguments[0], *flags, *step.arguments[1:]), env, quiet=step.quiet)
    run.held_conversions = orjson.loads(edits.read_bytes())["heldBack"]
    if code == 0:
        # Later steps go on from what Helm wrote, which has the CA of its real render.
        run.crds |= {crd.name: live for crd in step.stand_ins if (live := run.cluster.crd(crd.name))}
    return code


@perform.register
def _recheck_render(step: RecheckRender, run: Run) -> None:
    try:
        rendered = step.render()
    except HelmError as error:
        # Its own advice says that nothing was changed.
        raise HelmError(error.problem, exit_code=error.exit_code) from error

    def is_unchecked(crd: Crd) -> bool:
        if any(_is_same(crd, copy) for copy in step.planned if copy.name == crd.name):
            return False
        return run.cluster.crd(crd.name) is not None

    if unchecked := [crd.name for crd in rendered if is_unchecked(crd)]:
        raise ClusterError(
            f"now that the other CRDs are in place, the chart would also change {some_of(unchecked)}",
            "Run the same command again, to have that checked.",
        )


def _is_same(crd: Crd, other: Crd) -> bool:
    """A CA may be generated anew for each render."""

    def bare(side: Crd) -> Crd:
        return side.with_ca_bundle(None) if side.conversion_webhook else side

    return same_spec(bare(crd), bare(other))


@perform.register
def _record_versions(step: RecordVersions, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    if release := store.current(step.release):
        name = step.crd.name
        manifest = with_versions(release.manifest, {name: step.crd.spec["versions"]})
        if name in run.held_conversions:
            manifest, _ = swapping_conversions(manifest, {name: run.held_conversions[name]})
        store.replace_manifest(release, manifest)


@recover.register
def _record_new_webhook(step: RecordVersions, run: Run) -> None:
    """Helm 3 patches a CRD by comparing manifests, so a rollback undoes only what the last one states."""
    name = step.crd.name
    live = run.cluster.crd(name) if name in run.held_conversions else None
    if live and live.webhook_address == step.crd.webhook_address:
        store = ReleaseStore(run.cluster)
        for revision in store.history(step.release)[-1:]:
            last = store.read(step.release, revision.number)
            manifest = with_versions(last.manifest, {name: live.spec["versions"]})
            store.replace_manifest(
                last, swapping_conversions(manifest, {name: run.held_conversions[name]})[0]
            )


@perform.register
def _edit_release(step: EditRelease, run: Run) -> None:
    ReleaseStore(run.cluster).replace_manifest(step.release, step.manifest, step.hooks)


@perform.register(ReturnManifests)
@recover.register(ReturnManifests)
def _return_manifests(step: ReturnManifests, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    for number in filter(step.holds, (revision.number for revision in store.history(step.release))):
        stored = store.read(step.release, number)
        if (manifest := without_stand_ins(stored.manifest)) != stored.manifest:
            store.replace_manifest(stored, manifest)


@perform.register
def _mark_failed(step: MarkFailed, run: Run) -> None:
    description = f"left {step.revision.status}, and marked as failed by crdsafe repair"
    ReleaseStore(run.cluster).mark_failed(step.revision, description)


@perform.register
def _return_record(step: ReturnRecord, run: Run) -> None:
    ReleaseStore(run.cluster).create_uninstalled(step.saved, step.release, step.revision)


@perform.register
def _create_extras(step: CreateExtras, run: Run) -> None:
    discovery = discover(run.cluster)
    for manifest in step.manifests:
        name = ObjectName.of(manifest, step.namespace)
        if not (resource := discovery.resource_of(manifest)):
            raise ClusterError(
                f"crds/ holds {manifest.get('kind')} {name.name}, and the cluster does not serve that kind",
                "Use a chart version that fits this cluster.",
            )
        try:
            run.cluster.create(resource, in_namespace(manifest, resource, step.namespace))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


@perform.register(RevertRelease)
@recover.register(RevertRelease)
def _revert_release(step: RevertRelease, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    if history := store.history(step.release):
        last = store.read(step.release, history[-1].number)
        if (manifest := without_default_keep(without_hiding(last.manifest))) != last.manifest:
            store.replace_manifest(last, manifest)
