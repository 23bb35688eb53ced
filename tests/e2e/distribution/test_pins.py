"""constraints.txt gives each platform a whole set of wheels. uv resolves them, since pip's markers are always
those of the machine that it runs on."""

import os
import subprocess
import sys

import pytest
import yaml
from packaging.utils import canonicalize_name

from distribution.install_plugin import NEWEST, OLDEST
from tests.support.shell import PROJECT

JOB = yaml.safe_load((PROJECT / ".github/workflows/release.yaml").read_text())["jobs"]["bundle"]
TARGETS = {entry["platform"]: entry["wheels"] for entry in JOB["strategy"]["matrix"]["include"]}


def uv(platform, python, *arguments):
    """With the choice of wheels that the release makes."""
    command = [sys.executable, "-m", "uv", "pip", *arguments, "--quiet", "--only-binary=:all:"]
    command += [f"--python-platform={TARGETS[platform]}", f"--python-version={python}"]
    command += [f"--python={sys.executable}", "--constraint=constraints.txt"]
    env = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": JOB["env"]["MACOSX_DEPLOYMENT_TARGET"]}
    done = subprocess.run(command, input="pyinstaller", cwd=PROJECT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pins(text):
    lines = (line.partition("==") for line in text.splitlines() if not line.lstrip().startswith("#"))
    return {(canonicalize_name(name), version) for name, _, version in lines}


@pytest.mark.parametrize("platform", TARGETS)
def test_all_that_a_platform_needs_is_pinned_and_has_a_wheel(platform):
    for minor in range(OLDEST[1], NEWEST[1] + 1):
        needed = pins(uv(platform, f"3.{minor}", "compile", "pyproject.toml", "-"))
        assert needed - pins((PROJECT / "constraints.txt").read_text()) == set()
        # PyInstaller needs this on Windows alone, so it shows that the platform's markers were used.
        assert ("pefile" in dict(needed)) == platform.startswith("windows")


@pytest.mark.long
@pytest.mark.parametrize("platform", ["darwin-amd64", "darwin-arm64"])
def test_the_release_takes_no_wheel_that_needs_more_than_macos_13(platform, tmp_path):
    uv(platform, "3.12", "install", "--requirement=pyproject.toml", f"--target={tmp_path}")
    lines = (line for path in tmp_path.glob("*.dist-info/WHEEL") for line in path.read_text().splitlines())
    assert max(int(line.split("macosx_")[1].split("_")[0]) for line in lines if "macosx_" in line) == 13
