"""Finds the real Helm, even where `helm` or HELM_BIN leads to the `crdsafe-helm` stand-in."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from kubectl_crdsafe.errors import HelmError

# The stand-in is a script that calls it, its console script, or a program of the bundle.
_STAND_IN_MARKS = (b"crdsafe-helm", b"helm_plugin.shim", b"crdsafe_entry")
# Helm is several times this size, so it is never read.
_LARGEST_STAND_IN = 8 << 20


def find_helm() -> str:
    name = os.environ.get("HELM_BIN") or "helm"
    if named := _programs(name):
        for program in (*named, *_programs("helm")):
            if not _is_stand_in(Path(program)):
                return program
    problem = f"Helm is needed, and {name} {'leads only to crdsafe-helm' if named else 'was not found'}"
    raise HelmError(problem, "Install Helm 3 or 4 on PATH, or set HELM_BIN to it.")


def become_helm(program: str, arguments: list[str]) -> NoReturn:
    """Hand this process to Helm, with its streams, its signals and its exit code."""
    try:
        if sys.platform == "win32":
            import subprocess

            # Windows has no exec. It gives Ctrl-C to the whole console, so wait for Helm's answer to it.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call([program, *arguments]))
        # Python ignores these, and a program would inherit that.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, signal.SIG_DFL)
        os.execv(program, [program, *arguments])
    except OSError as error:
        raise HelmError(f"cannot start {program}: {error.strerror}", "Set HELM_BIN to Helm.") from error


def _programs(name: str) -> list[str]:
    found = (shutil.which(name, path=folder or os.curdir) for folder in os.get_exec_path())
    return list(dict.fromkeys(filter(None, found)))


def _is_stand_in(program: Path) -> bool:
    if program.stat().st_size > _LARGEST_STAND_IN or not os.access(program, os.R_OK):
        return False
    content = program.read_bytes()
    return any(mark in content for mark in _STAND_IN_MARKS)
