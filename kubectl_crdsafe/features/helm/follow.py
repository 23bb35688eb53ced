"""`upgrade --follow-route`: each stop of a route as an ordinary guarded upgrade, with an undo of its own.

It keeps no state. Before each stop the route is found afresh from the cluster as it is, so the same command
goes on after a kill, or after whatever a person had to do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.advice import corrected, with_flags
from kubectl_crdsafe.core.carry_out import carry_out_parts
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Errand, Outcome, Plan, Way
from kubectl_crdsafe.core.steps import Scope, Step, require_permissions
from kubectl_crdsafe.crds.migration_plan import migration_plan
from kubectl_crdsafe.crds.server_verdict import asking_server
from kubectl_crdsafe.errors import ClusterError, ExitCode, tolerating
from kubectl_crdsafe.features.helm.upgrade import upgrade
from kubectl_crdsafe.kube.managing_tools import FLUX_HELM_RELEASE, flux_helm_release
from kubectl_crdsafe.kube.objects import ObjectName, dig
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.kube.workloads import is_ready, replaced_workloads
from kubectl_crdsafe.releases.chart_request import prepared
from kubectl_crdsafe.releases.movers import ByHelm
from kubectl_crdsafe.releases.published import Published, Pulled
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.releases.route import Leg, Route, Router, takes_away
from kubectl_crdsafe.releases.upgrade import Upgrade, UpgradeCommand
from kubectl_crdsafe.releases.writers import has_old_pods
from kubectl_crdsafe.words import counted


def follow_route(invocation: Invocation, command: UpgradeCommand) -> int:
    command = replace(command, chart=prepared(invocation.helm, command.chart))
    name, target = ObjectName(invocation.namespace, command.head[-1]), Pulled.of(command.chart)
    store = ReleaseStore(invocation.cluster)
    published = Published(invocation.helm, command.chart.published) if command.chart.published else None
    ahead: Sequence[Leg] = ()
    taken: set[str] = set()
    while True:
        mover = ByHelm(invocation, command)
        router = Router(mover, published, server=None if invocation.dry_run else invocation.cluster)
        current = store.current(name)
        # A routine upgrade does not wait, since it may be the cure for a controller that is down.
        waits = taken or takes_away(router.plan(invocation.on(invocation.cluster), target))
        if current and waits and not invocation.dry_run:
            _await_controller(invocation, current, command.options.timeout)
        route = router.route(invocation, current.chart_version if current else "", target)
        leg, is_last = route.legs[0], len(route.legs) == 1
        if leg.chart.version in taken:
            problem = f"the stop at {leg.chart.version} did not leave the CRDs as its chart has them"
            raise ClusterError(problem, "Stop whatever changes them back, then run the same command again.")
        if not route.goes_through:
            return upgrade(invocation, command)
        if list(map(_outline, route.legs)) != list(map(_outline, ahead)):
            _show(invocation, route, changed=bool(ahead))
        is_routine = is_last and not (
            leg.way.first or leg.way.flags or command.migrate or takes_away(leg.plan)
        )
        if current and not is_routine and _is_left_to_flux(invocation, current):
            return ExitCode.BLOCKED
        if _errands_for_a_person(leg) or leg.way.accepted:
            return _stop_for_a_person(invocation, leg, mover, is_last=is_last)
        if invocation.dry_run and (leg.way.first or not is_last):
            halts = any(_errands_for_a_person(each) or each.way.accepted for each in route.legs)
            return ExitCode.BLOCKED if halts else ExitCode.OK
        if not invocation.dry_run:
            require_permissions(invocation.cluster, _own_steps(route), is_first=not taken)
        for errand in (each for each in leg.way.first if not each.migrates):
            invocation.console.note(f"warning: this is still to do. {errand.advice}: {errand.command}")
        taken.add(leg.chart.version)
        ahead = route.legs[1:]
        if (code := _take(invocation, mover.at(leg.chart), leg)) or is_last:
            return code


def _outline(leg: Leg) -> object:
    return leg.chart.version, leg.way.flags


def _show(invocation: Invocation, route: Route, *, changed: bool) -> None:
    if len(route.instructions) > 1 or route.legs[0].way.flags or changed:
        title = "The rest of the route has changed. It has" if changed else "The route has"
        steps = "".join(f"  {line}\n" for line in route.text.splitlines())
        invocation.console.note(f"{title} {counted(len(route.legs), 'stop')}:\n{steps}")


def _is_left_to_flux(invocation: Invocation, current: Release) -> bool:
    """It would take the release back to the version that it pins, after a migration that cannot be undone."""
    if not (name := flux_helm_release(manifests_of(current))):
        return False
    served = discover(invocation.cluster).preferred
    resource = next((r for r in served if (r.group, r.kind) == FLUX_HELM_RELEASE), None)
    with tolerating(403):
        live = resource and invocation.cluster.get(resource, name.name, name.namespace)
        if live and not dig(live, "spec", "suspend"):
            steps = invocation.command("outdated", "--release", str(current.name))
            invocation.console.note(
                f"Flux deploys this release, and would take it back, so nothing was changed. Suspend "
                f"HelmRelease {name}, or take the steps that this prints: {steps}"
            )
            return True
    return False


def _own_steps(route: Route) -> Iterator[Step]:
    for leg in route.legs:
        yield from (step for errand in leg.way.first if errand.migrates for step in errand.steps)
        yield from leg.plan.steps


def _errands_for_a_person(leg: Leg) -> tuple[Errand, ...]:
    due = (errand for errand in leg.way.first if not errand.migrates)
    return tuple(errand for errand in due if any(found.blocks for found in errand.findings))


def _stop_for_a_person(invocation: Invocation, leg: Leg, mover: ByHelm, *, is_last: bool) -> int:
    """A waiver or a rewrite goes with that stop's own command, so that no later stop gets it."""
    errands, accepted = _errands_for_a_person(leg), leg.way.accepted
    blocks = (*(found for errand in errands for found in errand.findings if found.blocks), *accepted)
    if accepted:
        advice = f"To accept every block and go to {leg.chart.version}, run"
        errands = *leg.way.first, Errand(advice, mover.steps(leg)[0].command, (), accepted)
    plan = replace(
        leg.plan,
        findings=tuple(corrected(found, leg.way) for found in blocks),
        unchecked=(),
        way_on=Way(errands),
    )
    invocation.console.show_plan(plan)
    invocation.console.show_outcome(Outcome(plan))
    if not (accepted and is_last):
        invocation.console.note("Then run the command with --follow-route again, which goes on from there.")
    return ExitCode.BLOCKED


def _take(invocation: Invocation, command: UpgradeCommand, leg: Leg) -> int:
    invocation = with_flags(invocation, leg.way.offers)
    command = replace(command, migrate=command.migrate or "--migrate" in leg.way.offers)
    names = [name for errand in leg.way.first for name in errand.migrates]
    if not names:
        return upgrade(invocation, command)
    rendered = Upgrade(invocation, command)
    last = partial(asking_server(rendered.written), invocation, ())

    def migration() -> Plan:
        """As a part of the upgrade, so that one undo covers both from the start."""
        release = leg.plan.survey.release
        scope = Scope(releases=(release.before,) if release and release.before else ())
        return replace(migration_plan(invocation, names), heading=leg.plan.heading, leads_to=scope)

    return carry_out_parts([migration], last, invocation).exit_code()


def _await_controller(invocation: Invocation, current: Release, timeout: float) -> None:
    """The next stop may take away what the last one's controller has yet to convert or upgrade."""
    cluster = invocation.cluster
    workloads = replaced_workloads(manifests_of(current), (), current.name.namespace)

    def pending() -> str | None:
        for workload, labels in workloads.items():
            live = cluster.get(workload.resource, workload.name.name, workload.name.namespace)
            if live and (has_old_pods(cluster, workload, labels, False) or not is_ready(live)):
                return f"{workload} to roll out"
        return None

    again = "Get it running, then run the same command again. Without --follow-route, it does not wait."
    invocation.start_run().wait(pending, timeout, again)
