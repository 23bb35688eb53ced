"""Runs a kubeconfig's `exec` plugin. The Kubernetes client's own runner would wait for it for ever."""

import base64
import os
import shutil
import subprocess
import sys

import orjson

from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.model.objects import Json, dig

# Long enough to log in through a browser.
TIMEOUT = 300.0


def plugin_credentials(target: Target) -> Json:
    """As the fields of a kubeconfig's user. A `ValueError` says why there are none."""
    try:
        status = dig(orjson.loads(_output(target)), "status")
    except orjson.JSONDecodeError:
        status = None
    credentials = {"token": token} if (token := dig(status, "token")) else {}
    for key, field in ("client-certificate", "clientCertificateData"), ("client-key", "clientKeyData"):
        if pem := dig(status, field):
            credentials[f"{key}-data"] = base64.b64encode(str(pem).encode()).decode()
    if not credentials:
        raise ValueError("its credential plugin printed no token and no certificate")
    return credentials


def _output(target: Target) -> bytes:
    plugin = target.user["exec"]
    command = str(dig(plugin, "command") or "")
    if not command:
        raise ValueError("its credential plugin has no command")
    on_terminal = bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
    interactive = on_terminal and plugin.get("interactiveMode") != "Never"
    env = os.environ | {str(dig(item, "name")): str(dig(item, "value")) for item in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            # Only `which` finds a script such as gcloud.cmd on Windows.
            [shutil.which(command) or command, *map(str, plugin.get("args") or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else subprocess.PIPE,
            env=env | {"KUBERNETES_EXEC_INFO": _exec_info(target, interactive)},
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise ValueError(f"{command} gave no answer in {TIMEOUT:g}s") from error
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot start {command}: {error.strerror}\n{hint}".strip()) from error
    if done.returncode:
        said = (done.stderr or b"").decode(errors="replace")
        raise ValueError(f"{command} exited with {done.returncode}\n{said}".strip())
    return done.stdout


def _exec_info(target: Target, interactive: bool) -> str:
    plugin, cluster = target.user["exec"], target.cluster
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: value for key, value in cluster.items() if key != "extensions"}
        for extension in cluster.get("extensions") or ():
            if dig(extension, "name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = dig(extension, "extension")
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    return orjson.dumps(info).decode()
