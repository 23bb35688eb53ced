"""`make arm64`: the checks that need no cluster, on the arm64 wheels under qemu.

Python and glibc are conda-forge's, at the versions that a release is built on.
"""

import os
import subprocess
import sys

from tests.support import binaries
from tests.support.shell import PROJECT

PYTHON, GLIBC = "3.12", "2.28"
TESTS = "tests/unit/schema", "tests/unit/codec"


def install(folder):
    """Returns the emulated Python, and the environment that it and its children need."""
    qemu = binaries.from_conda_forge("qemu-execve-aarch64", "10", "qemu-execve-aarch64")
    specs = f"python={PYTHON}", f"sysroot_linux-aarch64={GLIBC}"
    prefix = binaries.cached(
        f"arm64-{PYTHON}-{GLIBC}", lambda into: binaries.install(specs, into, "linux-aarch64")
    )
    uv = sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:", f"--target={folder}"
    target = f"--python-platform=aarch64-manylinux_{GLIBC.replace('.', '_')}", f"--python-version={PYTHON}"
    wanted = (
        "--constraint=constraints.txt",
        "--requirement=pyproject.toml",
        "cryptography",
        "hypothesis",
        "pytest",
    )
    subprocess.run([*uv, *target, *wanted], cwd=PROJECT, check=True)
    [sysroot] = prefix.glob("*/sysroot")
    env = {"QEMU_LD_PREFIX": str(sysroot), "QEMU_EXECVE": str(qemu), "KUBECONFIG": os.devnull}
    return [qemu, prefix / "bin/python"], os.environ | env | {"PYTHONPATH": f"{folder}:{PROJECT}"}


def main():
    python, env = install(PROJECT / "build/arm64")
    describe = "import platform as p; print(p.machine(), p.python_version(), *p.libc_ver())"
    crdsafe = "-c", "from kubectl_crdsafe.cli.main import main; main()"
    for command in (
        [*python, "-c", describe],
        ["sh", "distribution/smoke/run.sh", *python, *crdsafe],
        [*python, "-m", "pytest", "-q", "-m", "not long", *TESTS],
    ):
        if code := subprocess.call(command, cwd=PROJECT, env=env):
            sys.exit(code)


if __name__ == "__main__":
    main()
