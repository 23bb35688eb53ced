"""Builds the one-folder bundle, which needs no Python."""

import shutil
import subprocess
import sys
from pathlib import Path

import click

from distribution import linux
from distribution.crdsafe_entry import PROGRAMS
from distribution.layout import BUILD, PROJECT


def build_bundle() -> Path:
    if sys.platform == "linux":
        linux.check_tools()
    options = [
        "--noconfirm",
        "--clean",
        "--log-level=WARN",
        f"--distpath={BUILD}",
        f"--workpath={BUILD / 'pyinstaller'}",
    ]
    if subprocess.call([sys.executable, "-m", "PyInstaller", *options, PROJECT / "distribution/bundle.spec"]):
        raise click.ClickException(
            "PyInstaller failed, as it says above. It needs a Python with a shared library: "
            "on Debian and Ubuntu install libpython3-dev, and with pyenv build with --enable-shared."
        )
    bundle = BUILD / "bundle"
    if sys.platform == "linux":
        contents = bundle.rename(BUILD / "pyinstaller/bundle/_internal")
        bundle.mkdir()
        contents.rename(bundle / "_internal")
        linux.build_launcher(bundle / "kubectl-crdsafe")
    [built] = bundle.glob("kubectl-crdsafe*")
    # Copies, because krew refuses links.
    for name in PROGRAMS.keys() - {built.stem}:
        shutil.copy(built, built.with_stem(name))
    return bundle
