"""`helm crdsafe rollback`."""

from dataclasses import replace

from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource
from kubectl_crdsafe.codec.stored_manifest import including
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.core.model.steps import Step
from kubectl_crdsafe.crds.decide.release_guard import installed_crds
from kubectl_crdsafe.crds.model.helm_command import EditRelease, RunHelm
from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.crds.planning import plan_crds
from kubectl_crdsafe.crds.read.releases import release_target
from kubectl_crdsafe.crds.read.render import chart_of, documents_of, firing_hooks, source_of
from kubectl_crdsafe.crds.release_state import wedge_findings
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.helm.model.commands import ReleaseCommand
from kubectl_crdsafe.features.helm.running import run_guarded
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.kube.release import Release


def rollback(
    invocation: Invocation, name: str, revision: int, command: ReleaseCommand, *, migrate: bool
) -> int:
    """Revision 0 is the one before the last, as for Helm."""
    release, store = ObjectName(invocation.namespace, name), ReleaseStore(invocation.cluster)
    numbers = [found.number for found in store.history(release)]
    if not numbers:
        raise InputError(
            f"release {release} was not found", "List the releases with: helm list --all-namespaces"
        )
    wanted = revision or numbers[-1] - 1
    if wanted not in numbers:
        raise InputError(
            f"release {release} has no revision {wanted or 'before its first'}",
            f"Look at: helm history {name} -n {release.namespace}",
        )
    options = command.options
    invocation.helm.output(command.rehearsal, "roll back")
    # A rollback starts from the last revision, even a failed one.
    last, earlier = store.read(release, numbers[-1]), store.read(release, wanted)
    documents = documents_of(earlier.manifest, f"revision {wanted}")
    hooks = firing_hooks(earlier, options, "rollback")
    source = source_of((*documents, *hooks), chart_of(earlier))
    if findings := _wedges(invocation, last, earlier, hooks, source):
        return carry_out(Plan(invocation.heading(str(release)), findings=findings), invocation).exit_code()
    target = replace(
        release_target(release, last, earlier),
        runs_helm=True,
        hooks_must_be_new=bool(hooks) and invocation.helm.version.hooks_must_be_new,
        options=options,
    )
    # Even a failed rollback adds a revision, after which "the one before the last" is another.
    again = f"run the command again with the revision named: rollback {name} {wanted}"
    run = RunHelm(command.arguments, str(release), again, revises=release)
    steps: tuple[Step, ...] = () if options.dry_run else (run,)
    templated = (crd for crd in source.crds if crd.placement is Placement.TEMPLATE)
    returning = [crd.manifest for crd in templated if crd.name not in installed_crds(target)]
    if returning and invocation.helm.version.rollback_refuses_kept_objects:
        edit = EditRelease(
            last, including(last.manifest, returning), "list the returning CRDs", record_resource()
        )
        steps = (edit, *steps)
    plan = plan_crds(
        invocation, replace(source, going_back=True), release=target, migrate=migrate, helm_steps=steps
    )
    return run_guarded(invocation, plan, run)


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
