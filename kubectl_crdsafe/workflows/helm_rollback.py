"""`helm crdsafe rollback`."""

from dataclasses import replace

from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource
from kubectl_crdsafe.codec.stored_manifest import including
from kubectl_crdsafe.gather.releases import release_target
from kubectl_crdsafe.gather.render import chart_of, documents_of, hooks_of, source_of
from kubectl_crdsafe.model.crd import Placement
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.helm_command import EditRelease, ReleaseCommand, RunHelm
from kubectl_crdsafe.model.markers import HELM_HOOK
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.steps import Step
from kubectl_crdsafe.plan.release_guard import installed_crds
from kubectl_crdsafe.workflows.crd_plan import plan_crds
from kubectl_crdsafe.workflows.helm_guard import run_guarded
from kubectl_crdsafe.workflows.invocation import Invocation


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
    hooks = [d for d in hooks_of(earlier) if options.fires(d.helm_annotations.get(HELM_HOOK, ""), "rollback")]
    source = source_of((*documents, *hooks), chart_of(earlier))
    target = replace(
        release_target(release, last, earlier),
        runs_helm=True,
        hooks_must_be_new=bool(hooks) and invocation.helm.major == 3,
        options=options,
    )
    # Even a failed rollback adds a revision, after which "the one before the last" is another.
    again = f"run the command again with the revision named: rollback {name} {wanted}"
    run = RunHelm(command.arguments, str(release), again, revises=release)
    steps: tuple[Step, ...] = () if options.dry_run else (run,)
    templated = (crd for crd in source.crds if crd.placement is Placement.TEMPLATE)
    returning = [crd.manifest for crd in templated if crd.name not in installed_crds(target)]
    if returning and invocation.helm.major == 3:
        # Helm 3 refuses to roll back to an object that exists and that the last revision does not list.
        edit = EditRelease(
            last, including(last.manifest, returning), "list the returning CRDs", record_resource()
        )
        steps = (edit, *steps)
    plan = plan_crds(
        invocation, replace(source, going_back=True), release=target, migrate=migrate, helm_steps=steps
    )
    return run_guarded(invocation, plan, run)
