import os
import shutil
import subprocess

from tests.support import binaries
from tests.support.mounts import with_private_mounts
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


def test_the_workflows_check_without_a_c_library_passes_the_bundle_and_fails_one_with_no_glibc(
    sh, krew_folder
):
    with_private_mounts(sh, ":")
    check = "sh", PROJECT / "distribution/smoke/no_libc.sh"
    env = {"KUBECONFIG": os.devnull, "PATH": f"{os.defpath}:/usr/sbin"}
    sh.run(*check, krew_folder, env=env)

    shutil.copytree(
        krew_folder, sh.home / "part", ignore=shutil.ignore_patterns("glibc"), copy_function=os.link
    )
    assert "cannot start" in sh.run(*check, "part", env=env, expect=1).err
