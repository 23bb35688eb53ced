"""What `unstick` makes of a diagnosis, and how a run ended.

One cause may be cleared while another blocks, so there is a decision for each and no single verdict.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kubectl_crdsafe.core.controllers import Judgement
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.plan import Outcome
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import ExitCode
from kubectl_crdsafe.features.unstick.bypass import Bypass
from kubectl_crdsafe.features.unstick.steps import ObjectStep, ResumeDeletion
from kubectl_crdsafe.features.unstick.stuck import Diagnosis, Obstacle
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import LiveObject


@frozen
class Consent:
    policy: Policy = field(default_factory=Policy)
    # If any are named, only these are removed, whatever their controller's state.
    finalizers: tuple[str, ...] = ()
    min_age: float = 0


@frozen
class FinalizerGroup:
    """The objects that one finalizer holds, and on whose controller the verdict is the same."""

    finalizer: str
    objects: tuple[LiveObject, ...]
    judgement: Judgement


@frozen
class Decision:
    """What is to be done about one cause. A person is asked about each on its own."""

    cause: FinalizerGroup | Obstacle | None
    findings: tuple[Finding, ...]
    steps: tuple[ObjectStep, ...] = ()
    question: str = ""

    @property
    def blocks(self) -> bool:
        return any(finding.blocks for finding in self.findings)


@frozen
class Decisions:
    diagnosis: Diagnosis
    decisions: tuple[Decision, ...] = ()

    @property
    def groups(self) -> list[FinalizerGroup]:
        return [d.cause for d in self.decisions if isinstance(d.cause, FinalizerGroup)]

    @property
    def obstructed(self) -> set[LiveObject]:
        """The objects behind an obstacle that stays, or that has yet to be bypassed."""
        bypassing = Bypass | ResumeDeletion
        standing = (d for d in self.decisions if d.blocks or any(isinstance(s, bypassing) for s in d.steps))
        return {found for d in standing if isinstance(d.cause, Obstacle) for found in d.cause.holds}

    @property
    def findings(self) -> list[Finding]:
        return [finding for decision in self.decisions for finding in decision.findings]


@dataclass(frozen=True)
class UnstickOutcome:
    # Its plan holds the steps of every round: those done, then those that failed or were only planned.
    outcome: Outcome
    first: Decisions
    last: Decisions
    failures: Mapping[Step, str] = field(default_factory=dict)

    @property
    def stuck(self) -> bool:
        """Whether any deletion still hangs."""
        return bool(self.last.diagnosis.waits_for)

    @property
    def exit_code(self) -> int:
        if self.outcome.error:
            return self.outcome.error.exit_code
        return ExitCode.BLOCKED if self.stuck else ExitCode.OK
