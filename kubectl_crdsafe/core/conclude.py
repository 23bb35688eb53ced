"""The end of a command that writes: if it went well, its backup is closed to later tries."""

from dataclasses import replace

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Outcome
from kubectl_crdsafe.core.model.steps import SaveBackup
from kubectl_crdsafe.core.write import backup, tries  # noqa: F401 (it registers its step)
from kubectl_crdsafe.core.write.run import perform


def conclude(outcome: Outcome, invocation: Invocation) -> Outcome:
    if outcome.exit_code() or invocation.dry_run:
        return outcome
    if not outcome.executed:
        # An earlier try may have been killed after its last write. Its undo is this command's.
        run = invocation.start_run()
        tries.begin(tries.attempt_at(outcome.plan), run)
        if run.saved:
            perform(SaveBackup(), run)
            outcome = replace(outcome, backups=tuple(run.backups))
    tries.finish(outcome.backups)
    return outcome
