"""Lifts some of a CRD's checks for a restore, and sees to it that they return."""

from kubectl_crdsafe.core.model.steps import ApplyCrd
from kubectl_crdsafe.core.write.run import Run, perform, recover
from kubectl_crdsafe.features.restore.model.restore import LiftRules, ReinstateRules
from kubectl_crdsafe.kube.markers import RULES_LIFTED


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
