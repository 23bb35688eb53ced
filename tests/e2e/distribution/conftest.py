"""What a user starts from: a fresh clone, or what `make dist` builds in one. Each is made once per run."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.distribution.users import DOWNLOAD_URL, git, pip_settings
from tests.support import binaries
from tests.support.shell import PROJECT, Shell


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Fills a folder that all of xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, fill):
        folder, failure = shared / name, shared / f"{name}.failure"
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder.exists() or failure.exists()):
                try:
                    fill(folder)
                except Exception as error:
                    failure.write_text(str(error))
        if failure.exists():
            pytest.fail(f"cannot make the {name}: {failure.read_text()}", pytrace=False)
        return folder

    return make


@pytest.fixture(scope="session")
def repository(once):
    """A git repository of the working tree as it is now."""

    def commit(folder):
        ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "bin", "build", "dist", "tests")
        shutil.copytree(PROJECT, folder, ignore=ignored)
        shutil.copy(PROJECT / ".gitignore", folder)
        for command in ["init"], ["add", "."], ["commit", "--message=Snapshot"]:
            git(folder, *command)

    return once("repository", commit)


@pytest.fixture(scope="session")
def dist(once, repository):
    def build(folder):
        git(folder.parent, "clone", repository, folder)
        binutils = binaries.common("objdump", "binutils", "2.46").parent
        # The clone borrows this environment's tools instead of setting up its own.
        settings = [f"BIN={Path(sys.executable).parent}", "READY=", f"DOWNLOAD_URL={DOWNLOAD_URL}"]
        env = {**os.environ, **pip_settings(), "PATH": os.pathsep.join([*os.get_exec_path(), str(binutils)])}
        done = subprocess.run(
            ["make", "dist", *settings], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        # Nothing that was built may lean on what it was built from.
        for path in folder.iterdir():
            if path.is_dir() and path.name != "dist":
                shutil.rmtree(path)

    return once("release", build) / "dist"


@pytest.fixture(scope="session")
def krew_folder(once, dist):
    """The krew archive, unpacked."""
    [archive] = dist.glob("kubectl-crdsafe-*.tar.gz")
    return once("krew-store", lambda folder: shutil.unpack_archive(archive, folder))


@pytest.fixture(scope="session")
def helm_folder(once, dist):
    """The Helm archive, unpacked."""
    [archive] = dist.glob("crdsafe-*.tgz")
    return once("helm-archive", lambda folder: shutil.unpack_archive(archive, folder))


@pytest.fixture
def own_programs(plane, tmp_path):
    """A shell with the checkout's programs, to compare with."""
    return Shell(plane, tmp_path / "checkout")
