import os
import subprocess

from tests.support import binaries
from tests.support.shell import PROJECT


def test_actionlint_accepts_the_workflows():
    workflows = sorted((PROJECT / ".github/workflows").iterdir())
    actionlint = binaries.from_conda_forge("actionlint", "1.7", "actionlint")
    shellcheck = binaries.from_conda_forge("shellcheck", "0.11", "shellcheck")
    done = subprocess.run(
        [actionlint, f"-shellcheck={shellcheck}", *workflows], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_workflows_smoke_check_passes_the_bundle_and_fails_a_program_that_checks_nothing(sh, krew_folder):
    check, no_cluster = ["sh", PROJECT / "distribution/smoke/run.sh"], {"KUBECONFIG": os.devnull}
    sh.run(*check, krew_folder / "kubectl-crdsafe", env=no_cluster)
    sh.run(*check, "true", expect=1)
