"""Helm's install and update hook for a source tree: gives the plugin a Python environment of its own.

Whatever `python3` is at hand starts this, so it keeps to the standard library and the syntax of 3.6.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PLUGIN = Path(__file__).resolve().parents[1]
ENVIRONMENT = PLUGIN / ".helm-env"
WINDOWS = os.name == "nt"
SCRIPTS = ENVIRONMENT / ("Scripts" if WINDOWS else "bin")
PROGRAMS = ("helm-crdsafe", "crdsafe-helm")
# The CEL library has no wheel for a later Python.
OLDEST, NEWEST = (3, 11), (3, 14)
# Most of the Kubernetes client is never used, so importing is far quicker than letting pip compile it all.
WARM_UP = """
import importlib, pkgutil, kubernetes, kubectl_crdsafe, helm_plugin.main
for module in pkgutil.walk_packages(kubectl_crdsafe.__path__, "kubectl_crdsafe."):
    importlib.import_module(module.name)
"""


def stop(problem: str, next_step: str) -> SystemExit:
    # Helm keeps a plugin whose hook failed, and will not install over it.
    retry = "Before you install again, run: helm plugin uninstall crdsafe"
    return SystemExit(f"error: {problem}\n{next_step}\n{retry}")


def succeeds(*command: object, quiet: bool = False) -> bool:
    try:
        return (
            subprocess.call([str(word) for word in command], stderr=subprocess.DEVNULL if quiet else None)
            == 0
        )
    except OSError:
        return False


def suitable_python() -> str:
    chosen = os.environ.get("CRDSAFE_PYTHON")
    others = (f"python3.{minor}" for minor in range(NEWEST[1], OLDEST[1] - 1, -1))
    check = f"import sys; sys.exit(not {OLDEST} <= sys.version_info[:2] <= {NEWEST})"
    for python in [chosen] if chosen else [sys.executable, *others]:
        if succeeds(python, "-c", check, quiet=True):
            return python
    raise stop(
        f"installing from source needs Python 3.11 to 3.14, and {chosen or sys.executable} is not that",
        "Set CRDSAFE_PYTHON to one that is, or use a release archive, which needs none.",
    )


def create_environment() -> None:
    python = suitable_python()
    if not succeeds(python, "-I", "-m", "venv", "--clear", ENVIRONMENT):
        raise stop(
            f"{python} cannot create {ENVIRONMENT}",
            "Fix what it reports above. On Debian and Ubuntu, install python3-venv.",
        )


def install_source() -> None:
    # Editable, because Helm links a local folder and expects the plugin to follow it.
    options = ["--quiet", "--disable-pip-version-check", "--no-user", "--no-compile"]
    # Where a library has no wheel, pip would otherwise try to compile it, and fail obscurely.
    wanted = ["--only-binary=:all:", "--constraint", PLUGIN / "constraints.txt", "--editable", PLUGIN]
    python = [SCRIPTS / "python", "-I"]
    if not (
        succeeds(*python, "-m", "pip", "install", *options, *wanted) and succeeds(*python, "-c", WARM_UP)
    ):
        raise stop(
            "cannot install the libraries that crdsafe needs",
            "If pip finds no matching distribution, the library has no wheel for this system. There are "
            "wheels for glibc 2.28 and macOS 13 or later, on amd64 and arm64, and for Windows on amd64.\n"
            "Fix what is reported above, set CRDSAFE_PYTHON to another Python, or use a release archive.",
        )


def expose_programs() -> None:
    (PLUGIN / "bin").mkdir(exist_ok=True)
    for name in PROGRAMS:
        shutil.copy(SCRIPTS / (f"{name}.exe" if WINDOWS else name), PLUGIN / "bin")


def main() -> None:
    print(f"Setting up crdsafe in {ENVIRONMENT}", file=sys.stderr)
    # A working environment is kept, so an update that cannot download leaves the libraries in place.
    if os.environ.get("CRDSAFE_PYTHON") or not succeeds(SCRIPTS / "python", "-c", "import pip", quiet=True):
        create_environment()
    install_source()
    expose_programs()


if __name__ == "__main__":
    main()
