"""`helm crdsafe upgrade`, `install` and `diff`."""

from collections.abc import Sequence
from functools import partial

from kubectl_crdsafe.core.advice import advised
from kubectl_crdsafe.core.carry_out import reviewed
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.crds.server_verdict import asking_server
from kubectl_crdsafe.features.helm.commands import run_with_helm
from kubectl_crdsafe.releases.standing import ReadAhead
from kubectl_crdsafe.releases.upgrade import Upgrade, UpgradeCommand
from kubectl_crdsafe.shell import Spelled

FOLLOW_ROUTE = "--follow-route"


def upgrade(invocation: Invocation, command: UpgradeCommand, ahead: ReadAhead | None = None) -> int:
    rendered = Upgrade(invocation, command)
    writes = not command.options.dry_run
    plan, helm = rendered.planned(invocation, (), writes=writes, dry_run_follows=writes, ahead=ahead)
    follow = FOLLOW_ROUTE if invocation.verb == "upgrade" else ""
    routed = partial(_routed, invocation, rendered, follow=follow)
    return run_with_helm(invocation, plan, helm, rendered.written if writes else rendered.shown, routed)


def diff(invocation: Invocation, command: UpgradeCommand, *, ask_server: bool) -> Plan:
    rendered = Upgrade(invocation, command)
    draft = asking_server(partial(rendered.shown, dry_run_follows=True)) if ask_server else rendered.shown

    def replan(tried: Invocation, flags: Sequence[Spelled]) -> Plan:
        return reviewed(draft(tried, flags), tried.policy)

    plan = advised(invocation, replan(invocation, ()), replan)
    return _routed(invocation, rendered, plan)


def _routed(invocation: Invocation, rendered: Upgrade, plan: Plan, follow: str = "") -> Plan:
    # An upgrade that goes through does not wait for these to load.
    from kubectl_crdsafe.releases.movers import ByHelm
    from kubectl_crdsafe.releases.route import with_route

    return with_route(invocation, plan, ByHelm(invocation, rendered.command), follow)
