"""The real Argo CD repository server and application controller, from conda-forge.

The controller serves its metrics on every address, and has no flag against that. So it runs only in a network
namespace that has nothing but loopback.
"""

import os
import socket
import subprocess
import sys

from tests.support import binaries
from tests.support.builders import crd
from tests.support.plane import free_port, tied, wait_for
from tests.support.shell import PROJECT

_OUTER = "CRDSAFE_OUTER_NETWORK"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications"


def _network():
    return str(os.stat("/proc/self/ns/net").st_ino)  # noqa: PTH116


def _programs():
    return (
        binaries.from_conda_forge("argocd-cli", "3.4", "argocd"),
        binaries.from_conda_forge("redis-server", "8", "redis-server"),
        binaries.from_conda_forge("kustomize", "5", "kustomize"),
    )


def is_isolated():
    return os.environ.get(_OUTER, _network()) != _network()


def python_isolated(*arguments, **options):
    """Runs Python in such a namespace, where nothing can be installed."""
    _programs(), binaries.etcd(), binaries.server("kube-apiserver"), binaries.kubectl()
    for version in binaries.HELM_VERSIONS:
        binaries.helm(version)
    isolate = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"
    env = {**os.environ, _OUTER: _network()}
    return subprocess.run(tied(*isolate, sys.executable, *arguments), cwd=PROJECT, env=env, **options)


def run_isolated(test):
    """Runs a test again in such a namespace."""
    pytest = "-m", "pytest", "-q", "--tb=short", test
    done = python_isolated(*pytest, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-9000:] + done.stderr


class ArgoCd:
    def __init__(self, sh, tracking="annotation"):
        assert is_isolated()
        self.sh, self._tracking, self._processes = sh, tracking, []

    def __enter__(self):
        try:
            self._configure()
            self._start_programs()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def sync(self, application):
        """Applies the Application, syncs it once with pruning, and returns how that went."""
        self.sh.apply(application)
        path, plane = f"{APPLICATIONS}/{application['metadata']['name']}", self.sh.plane
        options = application["spec"].get("syncPolicy", {}).get("syncOptions", [])
        order = {
            "operation": {"sync": {"prune": True, "syncOptions": options}},
            "status": {"operationState": None},
        }
        plane.api("PATCH", path, order, "application/merge-patch+json")

        def ended():
            state = plane.api("GET", path).get("status", {}).get("operationState", {})
            return state.get("phase") in ("Succeeded", "Failed", "Error") and state

        return wait_for(ended, "Argo CD to sync", timeout=120)

    def _configure(self):
        sh = self.sh
        sh.kubectl("create", "namespace", "argocd")
        anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": anything}]
        sh.apply(
            *(crd("argoproj.io", kind=kind, versions=versions) for kind in ("Application", "AppProject"))
        )

        def part(api_version, kind, name, **body):
            metadata = {
                "name": name,
                "namespace": "argocd",
                "labels": {"app.kubernetes.io/part-of": "argocd"},
            }
            return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

        everything = {
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        }
        sh.apply(
            part("v1", "ConfigMap", "argocd-cm", data={"application.resourceTrackingMethod": self._tracking}),
            part("v1", "Secret", "argocd-secret", stringData={"server.secretkey": "test"}),
            part("argoproj.io/v1alpha1", "AppProject", "default", spec=everything),
        )

    def _start_programs(self):
        argocd, redis, kustomize = _programs()
        (self.sh.tools / "kustomize").symlink_to(kustomize)
        cache, repository = free_port(), free_port()
        self._start(redis, "redis", "--bind", "127.0.0.1", "--port", cache, "--save", "")
        addresses = "--address=127.0.0.1", "--metrics-address=127.0.0.1", f"--port={repository}"
        self._start(argocd, "argocd-repo-server", *addresses, f"--redis=127.0.0.1:{cache}")

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", repository)) == 0

        wait_for(listening, "Argo CD's repository server")
        peers = f"--repo-server=127.0.0.1:{repository}", f"--redis=127.0.0.1:{cache}"
        self._start(argocd, "argocd-application-controller", "--namespace=argocd", *peers)

    def _start(self, program, name, *arguments):
        own = {"ARGOCD_BINARY_NAME": name, "ARGOCD_FAKE_IN_CLUSTER": "true", "ARGOCD_GPG_ENABLED": "false"}
        env = {**self.sh.env, **own, "TMPDIR": str(self.sh.home)}
        with (self.sh.home / f"{name}.log").open("w") as log:
            command = tied(program, *arguments)
            self._processes.append(
                subprocess.Popen(command, env=env, cwd=self.sh.home, stdout=log, stderr=log)
            )
