"""`helm crdsafe rollback`, planned like an upgrade whose render is the earlier revision's stored manifest.

Helm trips over objects that were kept and versions that go, so the last record may be edited before it runs.
"""

from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource, release_before
from kubectl_crdsafe.codec.stored_manifest import including, with_api_versions
from kubectl_crdsafe.core.cascade import live_objects
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.helm.commands import ReleaseCommand, run_with_helm
from kubectl_crdsafe.kube.crd import Placement, instances
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, group_version_of
from kubectl_crdsafe.kube.release import Release, is_marked_for
from kubectl_crdsafe.releases.deletions import dropped_manifests
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.render import chart_of, documents_of, firing_hooks, source_of
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, installed_crds
from kubectl_crdsafe.releases.steps import EditRelease, RunHelm
from kubectl_crdsafe.releases.wedged import wedge_findings


def rollback(
    invocation: Invocation, name: str, revision: int, command: ReleaseCommand, *, migrate: bool
) -> int:
    """Revision 0 is the one before the last, as for Helm."""
    release = ObjectName(invocation.namespace, name)
    plan, helm = rollback_plan(invocation, release, revision, command, migrate=migrate)

    def replan(tried: Invocation, flags: Sequence[str]) -> Plan:
        return rollback_plan(tried, release, revision, command, migrate=migrate or "--migrate" in flags)[0]

    return run_with_helm(invocation, plan, helm, replan)


def rollback_plan(
    invocation: Invocation, release: ObjectName, revision: int, command: ReleaseCommand, *, migrate: bool
) -> tuple[Plan, RunHelm]:
    name, store = release.name, ReleaseStore(invocation.cluster)
    history = store.history(release)
    numbers = [found.number for found in history]
    if not numbers:
        remedy = "List the releases with: helm list --all-namespaces"
        raise InputError(f"release {release} was not found", remedy)
    wanted = revision or numbers[-1] - 1
    if wanted not in numbers:
        remedy = f"Look at: helm history {name} -n {release.namespace}"
        raise InputError(f"release {release} has no revision {wanted or 'before its first'}", remedy)
    options = command.options
    invocation.helm.output(command.rehearsal, "roll back")
    # A rollback starts from the last revision, even a failed one.
    last, earlier = store.read(release, numbers[-1]), store.read(release, wanted)
    documents = documents_of(earlier.manifest, f"revision {wanted}")
    hooks = firing_hooks(earlier, options, "rollback")
    source = source_of((*documents, *hooks), chart_of(earlier))
    # Even a failed rollback adds a revision, after which "the one before the last" is another.
    again = f"run the command again with the revision named: rollback {name} {wanted}"
    deeds = (Deed(Aim.ROLL_BACK, str(release)),)
    helm = RunHelm(
        command.arguments, str(release), again, revises=release, recipe=earlier.recipe, deeds=deeds
    )
    if findings := _wedges(invocation, last, earlier, hooks, source):
        return Plan(invocation.heading(str(release)), findings=findings), helm
    server_side = earlier.server_side and "--server-side=false" not in command.arguments
    target = replace(
        release_target(release, last, earlier), runs_helm=True, options=options, server_side=server_side
    )
    must_be_new = bool(hooks) and invocation.helm.version.hooks_must_be_new
    target = replace(target, hooks_must_be_new=must_be_new, before=release_before(release, history, last))
    steps: tuple[Step, ...] = () if options.dry_run else (helm,)
    templated = (crd for crd in source.crds if crd.placement is Placement.TEMPLATE)
    returning = [crd.manifest for crd in templated if crd.name not in installed_crds(target)]
    others = [d.manifest for d in dropped_manifests(documents, target.installed, release.namespace)]
    # Helm 4 takes the live object for the old one, and its client-side patch of a CRD is then refused.
    is_client_side = not (server_side and last.server_side)
    refuses = bool(returning or others) and (
        invocation.helm.version.rollback_refuses_kept_objects or is_client_side
    )
    listing: tuple[Step, ...] = ()
    if refuses and (returning := [*returning, *_kept(invocation, others, last)]):
        manifest = including(last.manifest, returning)
        purpose = "list the returning objects"
        listing = (EditRelease(last, manifest, purpose, record_resource(), never_undone=True),)
        last = replace(last, record=last.record | {"manifest": manifest})
    if steps and earlier.server_side:
        steps = _at_returning_versions(steps, last, target, source)
    source, steps = replace(source, going_back=True), (*listing, *steps)
    return plan_crds(invocation, source, release=target, migrate=migrate, helm_steps=steps), helm


def _at_returning_versions(
    steps: tuple[Step, ...], last: Release, target: ReleaseTarget, source: Source
) -> tuple[Step, ...]:
    """Helm 4 reads each object at the last revision's version, after it has applied a CRD that lacks that."""
    moves = {
        (found.manifest["apiVersion"], crd.kind): f"{crd.group}/{crd.preferred_version}"
        for crd in source.crds
        if crd.placement is Placement.TEMPLATE and crd.preferred_version
        for found in instances(target.installed, crd)
        if group_version_of(found.manifest)[1] not in crd.served_versions
    }
    if not moves:
        return steps
    manifest, holder = with_api_versions(last.manifest, moves), record_resource()
    edited = replace(last, record=last.record | {"manifest": manifest})
    edit = EditRelease(last, manifest, "name the returning versions", holder, never_undone=True)
    back = EditRelease(edited, last.manifest, "name the chart's versions again", holder, never_undone=True)
    return (edit, *steps, back)


def _kept(invocation: Invocation, manifests: list[Json], release: Release) -> list[Json]:
    """Those that left the release and are there all the same, as they were kept or have been restored."""
    found = live_objects(Scan(invocation.cluster), manifests, release.stored_in) if manifests else []
    marked = (each for each in found if is_marked_for({"metadata": each.metadata}, release.name))
    ours = {(each.resource.kind, each.name.name) for each in marked}
    return [each for each in manifests if (each.get("kind"), ObjectName.of(each).name) in ours]


def _wedges(
    invocation: Invocation, last: Release, earlier: Release, hooks: tuple[Document, ...], source: Source
) -> tuple[Finding, ...]:
    """Helm looks up the objects of both revisions, but only once the earlier one's CRDs are back."""
    returning = {(f"{crd.group}/{name}", crd.kind) for crd in source.crds for name in crd.served_versions}

    def findings(release: Release, hooks: tuple[Document, ...], *flags: str) -> list[Finding]:
        documents = (*documents_of(release.manifest, f"revision {release.revision}"), *hooks)
        due = (
            d for d in documents if (d.manifest.get("apiVersion"), d.manifest.get("kind")) not in returning
        )
        return wedge_findings(invocation, release.stored_as, due, *flags)

    return (*findings(last, ()), *findings(earlier, hooks, "--revision", str(earlier.revision)))
