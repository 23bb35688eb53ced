"""Takes the checks that would refuse what was saved out of a CRD, for as long as that is put back.
Lifts some of a CRD's checks for a restore, and sees to it that they return.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.apply import ApplyCrd, applying
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.features.restore.objects import RestoreObjects
from kubectl_crdsafe.features.restore.recovery import without
from kubectl_crdsafe.features.restore.saved import TransitionRule
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import RULES_LIFTED
from kubectl_crdsafe.schema.cel.rules import is_transition
from kubectl_crdsafe.schema.normalise import same_spec
from kubectl_crdsafe.words import counted, some_of


@dataclass(frozen=True)
class LiftRules(ApplyCrd):
    """`crd` lacks the rules and is marked, so that one write does both."""

    action = "lift-rules"

    def describe(self) -> str:
        return f"lift the {self.note} of {self.crd.name}"


@dataclass(frozen=True)
class ReinstateRules(ApplyCrd):
    """Due even if an earlier step fails."""

    action = "reinstate-rules"

    def describe(self) -> str:
        return f"put back the {self.note} of {self.crd.name}"


def with_rules_lifted(
    steps: Sequence[Step], saved: Mapping[str, Crd], lives: Mapping[str, Crd]
) -> list[Step]:
    in_force = {name: applying(saved[name], live) for name, live in lives.items()}
    result: list[Step] = []
    for step in steps:
        if isinstance(step, ApplyCrd):
            in_force[step.target] = step
        result += _around(step, in_force) if isinstance(step, RestoreObjects) else [step]
    return result


def _around(restore: RestoreObjects, in_force: Mapping[str, ApplyCrd]) -> Iterator[Step]:
    by_crd: dict[str, set[TransitionRule]] = defaultdict(set)
    for saved in restore.objects:
        if saved.in_the_way:
            by_crd[saved.kind.resource.qualified_name] |= saved.in_the_way
    lifts, returns = [], []
    for name, rules in sorted(by_crd.items()):
        whole, places = in_force[name], sorted({rule.place for rule in rules})
        noun = "immutability rule" if all(is_transition(rule.text) for rule in rules) else "check"
        note = f"{counted(len(rules), noun)} at {some_of(places)}"
        lax = without(whole.crd, rules)
        metadata = {**lax.metadata, "annotations": lax.annotations | {RULES_LIFTED: restore.backup.id}}
        marked = replace(lax, manifest={**lax.manifest, "metadata": metadata})
        lifts.append(LiftRules(marked, whole.live, whole.manager, note))
        returns.append(ReinstateRules(whole.crd, whole.live, whole.manager, note))
    wait = [AwaitCrds(tuple(sorted(by_crd)))] if by_crd else []
    yield from (*lifts, *wait, restore, *returns, *wait)


def is_left_lifted(live: Crd, saved: Crd) -> bool:
    """Whether all that it lacks is what a killed restore lifted."""
    return RULES_LIFTED in live.annotations and same_spec(without(live), without(saved))


@perform.register
def _lift(step: LiftRules, run: Run) -> None:
    # Said first, since a run that is killed prints no report.
    run.console.note(
        f"Lifting the {step.note} of {step.target}. If this run is killed, run it again to end that."
    )
    perform.dispatch(ApplyCrd)(step, run)


@recover.register
def _reinstate_regardless(step: ReinstateRules, run: Run) -> None:
    # The live CRD decides, as the reply to the write that lifted them may have been lost.
    begun = run.backups or step.target in run.crds
    if begun and (live := run.cluster.crd(step.target)) and RULES_LIFTED in live.annotations:
        run.crds[live.name] = live
        perform(step, run)
        run.console.note(f"Done all the same: {step.describe()}")
