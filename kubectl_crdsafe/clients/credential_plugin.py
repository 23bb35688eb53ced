"""Runs a kubeconfig's `exec` plugin, if kubectl's preferences file (kuberc) allows it.

The Kubernetes client's own runner does not read that file, waits for the plugin for ever, and goes on
anonymously if it fails.
"""

import base64
import os
import shutil
import subprocess
import sys
from pathlib import Path

import orjson
import yaml

from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json, dig

# Long enough to log in through a browser.
TIMEOUT = 300.0
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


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
    check_allowed(command)
    interactive = bool(sys.stdin) and sys.stdin.isatty() and plugin.get("interactiveMode") != "Never"
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise ValueError(f"{command} needs a terminal, and standard input is not one")
    log.debug("running the credential plugin %s", command)
    env = os.environ | {str(dig(item, "name")): str(dig(item, "value")) for item in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            # Only `which` finds a script such as gcloud.cmd on Windows.
            [shutil.which(command) or command, *map(str, plugin.get("args") or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            # Its stderr is ours, terminal or not: it may hold a code that someone must enter.
            stdout=subprocess.PIPE,
            env=env | {"KUBERNETES_EXEC_INFO": _exec_info(target, interactive)},
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise ValueError(f"{command} gave no answer in {TIMEOUT:g}s") from error
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot start {command}: {error.strerror}\n{hint}".strip()) from error
    if done.returncode:
        raise ValueError(f"{command} exited with {done.returncode}")
    return done.stdout


def check_allowed(command: str) -> None:
    named = os.environ.get("KUBERC", "")
    path = Path(named) if named else Path.home() / ".kube" / "kuberc"
    turned_off = named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false"
    if turned_off or not (named or path.exists()):
        return
    try:
        documents = list(yaml.load_all(path.read_bytes(), Loader=yaml.CSafeLoader))
    except (OSError, yaml.YAMLError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not valid YAML"
        raise InputError(f"cannot read {path}: {cause}", "Correct it, or set KUBERC=off.") from error
    preferences = next((document for document in documents if dig(document, "kind") == "Preference"), None)
    policy, allowlist = (dig(preferences, f"credentialPlugin{key}") for key in ("Policy", "Allowlist"))
    if policy in (None, "", "AllowAll") and allowlist is None:
        return
    if policy == "Allowlist" and isinstance(allowlist, list):
        allowed = (dig(entry, "command") or dig(entry, "name") for entry in allowlist)
        if _program(command) in (_program(str(name)) for name in allowed if name):
            return
    raise InputError(
        f"{path} does not allow the credential plugin {command}",
        "If you trust it, set credentialPluginPolicy to Allowlist and add it to credentialPluginAllowlist.",
    )


def _program(command: str) -> str:
    return os.path.normpath(shutil.which(command) or command)


def _exec_info(target: Target, interactive: bool) -> str:
    plugin, cluster = target.user["exec"], target.cluster
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: value for key, value in cluster.items() if key in _CLUSTER_INFO}
        if authority := cluster.get("certificate-authority"):
            pem = Path(authority).read_bytes()
            spec["cluster"].setdefault("certificate-authority-data", base64.b64encode(pem).decode())
        for extension in cluster.get("extensions") or ():
            if dig(extension, "name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = dig(extension, "extension")
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    return orjson.dumps(info).decode()
