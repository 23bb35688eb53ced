"""The user's own git, and the Kustomize in the user's kubectl. Neither is given a cluster."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.errors import InputError

_TIMEOUT = 300


def git(
    repository: Path, *arguments: str, doing: str, env: Mapping[str, str] | None = None, stdin: str = ""
) -> str:
    output = _output(["git", "-C", str(repository), *arguments], doing, env or {}, stdin)
    return output.decode(errors="replace")


def kustomize(folder: Path, doing: str) -> bytes:
    """As Flux does, it lets a kustomization load files above its folder, so the caller must vet those."""
    flags = ["--load-restrictor=LoadRestrictionsNone", "--enable-alpha-plugins=false", "--enable-helm=false"]
    return _output(["kubectl", "kustomize", str(folder), *flags], doing, {"KUBECONFIG": os.devnull})


def _output(command: list[str], doing: str, env: Mapping[str, str], stdin: str = "") -> bytes:
    log.debug("running %s", " ".join(command))
    try:
        done = subprocess.run(
            command,
            input=stdin.encode(),
            capture_output=True,
            env={**os.environ, **env},
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot {doing}: {error}", f"Check that {command[0]} is on PATH.") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        cause = said[max(said.find("error: "), 0) :].removeprefix("error: ").removeprefix("fatal: ")
        raise InputError(f"cannot {doing}: {cause}", f"Fix what {command[0]} reports.")
    return done.stdout
