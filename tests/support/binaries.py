"""Real Kubernetes and Helm binaries, installed once from conda-forge into a cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crdsafe-test"
KUBERNETES, OLD_KUBERNETES = "1.34", "1.29"
HELM_VERSIONS = ("3.19", "4.2")


def cached(name, fill):
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            fill(folder)
            (folder / ".complete").touch()
    return folder


def from_conda_forge(package, version, program):
    prefix = cached(f"{package}-{version}", lambda folder: install([f"{package}={version}"], folder))
    return prefix / "bin" / program


def install(specs, prefix, platform=None):
    """`platform` is conda's name for one other than this machine's."""
    import rattler

    target = rattler.Platform(platform) if platform else rattler.Platform.current()

    async def solve_and_install():
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], specs, platforms=[target, "noarch"], virtual_packages=system
        )
        await rattler.install(records, target_prefix=prefix, platform=target, show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:
        raise RuntimeError(
            f"cannot install {' and '.join(specs)} from conda-forge: {error}\n"
            "Offline, point KUBEBUILDER_ASSETS at a folder with etcd, kube-apiserver, "
            "kube-controller-manager and kubectl, and put Helm 3 and 4 on PATH."
        ) from error


def _supplied(names, version_arguments, prefix):
    """The first program in KUBEBUILDER_ASSETS or on PATH that reports the wanted version."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if not assets:
        return None
    for folder in [assets, *os.get_exec_path()]:
        for program in filter(None, (shutil.which(name, path=folder) for name in names)):
            environment = {**os.environ, "KUBECONFIG": os.devnull}
            said = subprocess.run([program, *version_arguments], capture_output=True, env=environment)
            if prefix in said.stdout.decode():
                return Path(program).absolute()
    return None


@cache
def etcd():
    return _supplied(["etcd"], ["--version"], "Version: 3.") or from_conda_forge("etcd", "3.4", "etcd")


@cache
def server(program, version=KUBERNETES):
    supplied = _supplied([program], ["--version"], f"v{version}.")
    return supplied or from_conda_forge("kubernetes-server", version, program)


@cache
def kubectl():
    supplied = _supplied(["kubectl"], ["version", "--client"], "Client Version")
    return supplied or from_conda_forge("kubernetes-client", KUBERNETES, "kubectl")


@cache
def helm(version=HELM_VERSIONS[-1]):
    supplied = _supplied(["helm", f"helm{version[0]}"], ["version", "--short"], f"v{version[0]}.")
    return supplied or from_conda_forge("kubernetes-helm", version, "helm")


def common(program, package, version):
    """A program that most machines have, and conda-forge's where this one does not."""
    return Path(shutil.which(program) or from_conda_forge(package, version, program))
