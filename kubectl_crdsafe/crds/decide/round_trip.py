"""Where in a plan the conversion webhook is rehearsed: once storage has moved, and before any rewrite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.steps import ApplyCrd, MigrateObjects, Step
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.rehearsal import RehearseConversion
from kubectl_crdsafe.kube.crd import Crd


def converted_from(live: Crd, coming: Crd) -> tuple[str, ...]:
    """The stored versions whose objects a write under `coming` takes through a webhook."""
    others = (name for name in live.stored_versions if name != coming.storage_version)
    return tuple(name for name in others if name in coming.versions and coming.conversion_webhook is not None)


def with_storage_rehearsals(plan: Plan, assessments: Iterable[Assessment], policy: Policy) -> Plan:
    steps = list(plan.steps)
    for assessment in assessments:
        live, desired = assessment.comparison.live, assessment.comparison.desired
        if not (live and assessment.comparison.moves_storage and assessment.relies_on_webhook):
            continue
        if (at := _switch_among(steps, desired)) is None:
            continue
        switch = steps[at]
        crd = switch.crd if isinstance(switch, ApplyCrd) else desired
        migrates = any(isinstance(step, MigrateObjects) and step.target == crd.name for step in steps)
        rehearsal = RehearseConversion(crd, converted_from(live, crd), policy, migrates, live.storage_version)
        steps.insert(at + 1, rehearsal)
    return replace(plan, steps=tuple(steps))


def _switch_among(steps: Sequence[Step], desired: Crd) -> int | None:
    """The position of the step that moves storage. Where no write of crdsafe's does, Helm's does."""
    writes = (
        at
        for at, step in enumerate(steps)
        if isinstance(step, ApplyCrd)
        and (step.target, step.crd.storage_version) == (desired.name, desired.storage_version)
    )
    return next(writes, next((at for at, step in enumerate(steps) if step.deploys), None))


def with_rehearsal_before(plan: Plan, migration: MigrateObjects, live: Crd, policy: Policy) -> Plan:
    rehearsal = RehearseConversion(migration.crd, converted_from(live, migration.crd), policy, migrates=True)
    at = plan.steps.index(migration)
    return replace(plan, steps=(*plan.steps[:at], rehearsal, *plan.steps[at:]))
