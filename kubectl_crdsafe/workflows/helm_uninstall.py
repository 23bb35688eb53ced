"""`helm crdsafe uninstall`."""

from collections.abc import Sequence

from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource
from kubectl_crdsafe.gather.teardown import inventory
from kubectl_crdsafe.model.helm_command import ReleaseCommand, RunHelm
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.plan.uninstall import UninstallPlanner
from kubectl_crdsafe.workflows.helm_guard import run_guarded
from kubectl_crdsafe.workflows.invocation import Invocation


def uninstall(
    invocation: Invocation, names: Sequence[str], command: ReleaseCommand, *, keep_crds: bool
) -> int:
    options = command.options
    invocation.helm.output(command.rehearsal, "uninstall")
    store = ReleaseStore(invocation.cluster)
    planner = UninstallPlanner(options, invocation.policy, keep_crds, record_resource())
    releases = [ObjectName(invocation.namespace, name) for name in dict.fromkeys(names)]
    for release in releases:
        history = store.history(release)
        # For any other, Helm deletes nothing, and its own message is the right one.
        if history and history[-1].status != "uninstalled":
            found = inventory(
                invocation.cluster,
                store.read(release, history[-1].number),
                cascades=options.cascade != "orphan",
                gone=planner.torn_down,
            )
            unstick = invocation.command("unstick", "--release", release.name, "-n", release.namespace)
            planner.add(
                found, f"The controller is still installed. See what holds the objects with: {unstick}"
            )
    label = ", ".join(map(str, releases))
    run = RunHelm(command.arguments, label)
    return run_guarded(invocation, planner.plan(invocation.heading(label), run), run)
