"""Debian's packages, for the few programs that conda-forge lacks. They are unpacked, and never installed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import binaries


def unpacked(*packages):
    """A folder with these packages' files, and none of what they depend on."""
    if not shutil.which("apt-get"):
        pytest.skip(f"needs apt-get, to download {' and '.join(packages)}")
    return binaries.cached("-".join(["debian", *packages]), lambda folder: _unpack(packages, folder))


def _unpack(packages, folder):
    with tempfile.TemporaryDirectory() as scratch:
        # With lists of its own, apt needs no root and changes nothing on the machine.
        Path(scratch, "partial").mkdir()
        apt = "apt-get", "-qq", f"-oDir::State::lists={scratch}", f"-oDir::Cache={scratch}"
        for command in ["update"], ["download", *packages]:
            subprocess.run([*apt, *command], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, folder], check=True)
