"""What became of each waiver, in words and as data."""

from kubectl_crdsafe.core.model.plan import Plan, WaiverState
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import some_of


def waiver_lines(plan: Plan, *, verbose: bool) -> list[str]:
    """A policy that several releases share has many unused waivers, so those take one line."""
    lines, unused = [], []
    for waiver, state in plan.waiver_states.items():
        if state is WaiverState.EXPIRED:
            lines.append(f"{waiver} expired after {waiver.expires}, and no longer counts")
        elif state is WaiverState.UNUSED:
            unused.append(waiver)
        elif waiver.reason:
            lines.append(f"{waiver} is used: {' '.join(waiver.reason.split())}")
    return [*lines, f"Unused: {some_of(unused, limit=len(unused) if verbose else 3)}"] if unused else lines


def waivers_data(plan: Plan) -> list[Json]:
    return [
        {
            "rule": waiver.rule_id,
            "crd": waiver.crd or "",
            "path": waiver.path or "",
            "reason": waiver.reason,
            "expires": waiver.expires and waiver.expires.isoformat(),
            "state": state,
        }
        for waiver, state in plan.waiver_states.items()
    ]
