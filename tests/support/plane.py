"""A throwaway control plane on loopback: etcd, kube-apiserver and kube-controller-manager.

There is no kubelet, so pods never run and a test sets their status itself.
"""

import json
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from tests.support import binaries
from tests.support.certificates import IS_CA, certificate_pem, key_pem, new_key

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def tied(*command):
    """The command, made to die with the thread that starts it, even if that is killed."""
    return ["setpriv", "--pdeathsig", "KILL", *map(str, command)]


def free_port():
    """Below the range that the system gives to clients, one of which could take it before the server does."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10000 + secrets.randbelow(20000)))
            return probe.getsockname()[1]


def wait_for(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


class ControlPlane:
    def __init__(self, version=binaries.KUBERNETES):
        self.version = version
        self.token = secrets.token_hex(16)
        self._processes = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="crdsafe-plane-"))
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.kubeconfig = self.folder / "kubeconfig"
        try:
            self._start_etcd()
            self._start_api_server()
            self._start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def request(self, method, path, body=None, content_type="application/json"):
        """One raw request as the administrator; the caller judges the status."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        return self._http.request(method, self.url + path, body=data, headers=headers)

    def api(self, method, path, body=None, content_type="application/json"):
        response = self.request(method, path, body, content_type)
        assert response.status < 300, f"{method} {path}: {response.status} {response.data.decode()}"
        return response.json()

    def backdate(self, crd_name):
        """The server stalls each create for 2 s while a CRD is less than 5 s old."""
        path, long_ago = f"{CRDS}/{crd_name}/status", {"lastTransitionTime": "2020-01-01T00:00:00Z"}
        live = self.api("GET", path)
        conditions = live["status"]["conditions"]
        if conditions != (backdated := [condition | long_ago for condition in conditions]):
            # If the server has changed a condition since, or its cache is late, a create is merely slow.
            unchanged = {"resourceVersion": live["metadata"]["resourceVersion"]}
            patch = {"metadata": unchanged, "status": {"conditions": backdated}}
            response = self.request("PATCH", path, patch, "application/merge-patch+json")
            assert response.status in (200, 409), response.data
            time.sleep(0.05)

    def kubeconfig_data(self, *, name="test", server=None, user=None):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token} if user is None else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }

    def restart_controllers(self):
        """The garbage collector learns of new and deleted kinds when it starts, and otherwise every 30 s."""
        running = self._processes["kube-controller-manager"]
        running.kill()
        running.wait()
        self._start_controllers()

    @contextmanager
    def controllers_paused(self):
        """For a test that plays the garbage collector, since the real one may join in at any time."""
        running = self._processes["kube-controller-manager"]
        running.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            running.send_signal(signal.SIGCONT)

    def _start(self, program, *arguments):
        with (self.folder / f"{program.name}.log").open("w") as log:
            self._processes[program.name] = subprocess.Popen(
                tied(program, *arguments), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _start_etcd(self):
        self.etcd_url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            binaries.etcd(),
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--quota-backend-bytes=8589934592",
            "--unsafe-no-fsync",
        )

    def _start_api_server(self):
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        key, tokens = self.folder / "service-accounts.key", self.folder / "tokens.csv"
        key.write_bytes(key_pem(new_key()))
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self.admin_certificate, self.admin_key = self.folder / "admin.crt", self.folder / "admin.key"
        admin, secret = "CN=admin,O=system:masters", new_key()
        self.admin_certificate.write_bytes(certificate_pem(admin, secret, admin, secret, IS_CA))
        self.admin_key.write_bytes(key_pem(secret))
        self._start(
            binaries.server("kube-apiserver", self.version),
            f"--etcd-servers={self.etcd_url}",
            f"--cert-dir={self.ca_file.parent}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self.admin_certificate}",
            "--authorization-mode=RBAC",
            # Service addresses on loopback keep webhook calls on this machine.
            "--service-cluster-ip-range=127.0.1.0/24",
        )
        self._http = urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=120, maxsize=16)
        wait_for(self._ready, "the API server", timeout=180)
        self.kubeconfig.write_text(json.dumps(self.kubeconfig_data()))
        self.kubeconfig.chmod(0o600)

    def _ready(self):
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _start_controllers(self):
        self._start(
            binaries.server("kube-controller-manager", self.version),
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=namespace,garbagecollector,serviceaccount",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
