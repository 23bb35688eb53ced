"""Which credential plugins kubectl's preferences file lets run. The Kubernetes client does not read it."""

import os
import shutil
from pathlib import Path

import yaml

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import dig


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
