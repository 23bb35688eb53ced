"""Runs Helm, and the steps that surround it."""

import orjson

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.post_renderers import post_renderer
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.codec.stored_manifest import with_versions
from kubectl_crdsafe.execute.run import Run, perform, recover
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError, HelmError
from kubectl_crdsafe.model.helm_command import (
    CreateExtras,
    EditRelease,
    RecheckRender,
    RecordVersions,
    RunHelm,
    TearDown,
    VerifyCrds,
)
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.words import counted, some_of
from kubectl_crdsafe.schema.normalise import same_spec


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
    earlier = {revision.number for revision in store.history(step.revises)} if step.revises else set()
    run.console.progress("")
    code = _start(step, run)
    if code < 0 and step.revises:
        try:
            for revision in store.history(step.revises):
                if revision.number not in earlier and revision.status.startswith("pending-"):
                    store.mark_failed(revision, f"helm {step.arguments[0]} was interrupted")
                    run.console.note(
                        f"Revision {revision.number} was left pending, and is now marked as failed."
                    )
        except ClusterError as error:
            run.console.note(f"Release {step.revises} may be left pending: {error.problem}")
    return code if code >= 0 else 128 - code


def _start(step: RunHelm, run: Run) -> int:
    if not step.stand_ins:
        return run.helm.run(step.arguments)
    versions = run.helm.scratch / "stand-ins.json"
    versions.write_bytes(orjson.dumps({crd.name: crd.spec["versions"] for crd in step.stand_ins}))
    flags, env = post_renderer(run.helm, "kubectl_crdsafe.execute.stand_in", versions)
    code = run.helm.run((step.arguments[0], *flags, *step.arguments[1:]), env)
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
        live = run.cluster.crd(crd.name)
        return live is not None and not _is_same(crd, live)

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
        store.replace_manifest(
            release, with_versions(release.manifest, {step.crd.name: step.crd.spec["versions"]})
        )


@perform.register
def _edit_release(step: EditRelease, run: Run) -> None:
    ReleaseStore(run.cluster).replace_manifest(step.release, step.manifest)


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
        metadata = {
            **manifest.get("metadata", {}),
            "namespace": name.namespace if resource.namespaced else "",
        }
        try:
            run.cluster.create(resource, {**manifest, "metadata": metadata})
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


@perform.register
def _verify(step: VerifyCrds, run: Run) -> None:
    if problems := [found for found in concurrently(lambda crd: _problem(crd, run), step.crds) if found]:
        restore = f" To bring it back: {run.backups[-1].undo_command}" if run.backups else ""
        raise ClusterError("; ".join(problems), f"Look at it with: {run.program} status.{restore}")


@recover.register
def _say_how_things_stand(step: VerifyCrds, run: Run) -> None:
    now = concurrently(lambda crd: run.cluster.crd(crd.name), step.crds)
    states: dict[str, list[str]] = {}
    for planned, live in zip(step.crds, now, strict=True):
        written = run.crds.get(planned.name)
        if live is None or live.terminating:
            state = "absent"
        elif written and written.spec != planned.spec:
            state = "at the new version" if live.spec == written.spec else "changed again by Helm"
        else:
            state = "as before" if live.spec == planned.spec else "changed by Helm"
        states.setdefault(state, []).append(planned.name)
    for state, names in states.items():
        run.console.note(f"{counted(len(names), 'CRD')} {state}: {some_of(names)}")


def _problem(planned: Crd, run: Run) -> str | None:
    live = run.cluster.crd(planned.name)
    if live is None or live.terminating:
        return f"{planned.name} was deleted"
    if run.crds.get(planned.name, planned).metadata.get("uid") not in (None, live.metadata["uid"]):
        return f"{planned.name} was deleted and created again"
    try:
        if version := live.readable_version:
            next(run.cluster.list(live.resource(version), metadata_only=True, page_size=1), None)
    except ClusterError as error:
        # Without --wait, the controller behind a conversion webhook may simply not be up yet.
        if live.conversion_webhook is None and not (isinstance(error, ApiError) and error.status == 403):
            return error.problem
        run.console.note(f"Not verified: {error.problem}")
    return None


@perform.register
def _tear_down(step: TearDown, run: Run) -> None:
    cluster = run.cluster
    propagation = step.options.cascade.capitalize()
    concurrently(
        lambda found: cluster.delete(found.resource, found.name, found.uid, propagation), step.objects
    )
    remaining = [*step.dependents, *step.objects]

    def pending() -> str | None:
        while remaining:
            found = remaining[-1]
            live = cluster.get(found.resource, found.name.name, found.name.namespace)
            if live and live["metadata"]["uid"] == found.uid:
                held = ", ".join(live["metadata"].get("finalizers") or ()) or "the garbage collector"
                return f"{found} to go; it is held by {held}"
            remaining.pop()
        # An object made since the plan is in no backup, and must not go with its CRD.
        for crd in step.emptied:
            resource = crd.resource(crd.readable_version or crd.storage_version)
            if late := next(cluster.list(resource, metadata_only=True, page_size=1), None):
                return f"{crd.kind} {ObjectName.of(late)} to go; it is new since the plan"
        return None

    run.wait(pending, step.options.timeout, step.if_stuck)
