"""Gives commands their own view of files at fixed paths, and leaves the machine's untouched."""

import shutil
import subprocess

import pytest


def with_private_mounts(sh, script):
    """Each later command of `sh` runs in a new mount namespace, after `script`. Skips without one."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    run, prefix = sh.run, ("unshare", "-rm", "sh", "-ec", f'{script}; exec "$@"', "sh")
    sh.run = lambda *command, **options: run(*prefix, *command, **options)
