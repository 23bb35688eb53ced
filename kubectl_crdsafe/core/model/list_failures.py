"""Why the server cannot list a custom kind. Only its own words tell."""

import json
import re

from kubectl_crdsafe.core.model.suggestions import Suggest
from kubectl_crdsafe.errors import ApiError, ClusterError

# "to an invalid group/version" is another matter: a `managedFields` entry names a version that is gone.
_MISSING_VERSION = re.compile(r"(?:from an|has) invalid group/version: [\w.-]+/([a-z0-9-]+)")


def is_conversion_failure(error: ClusterError) -> bool:
    return isinstance(error, ApiError) and "conversion webhook for" in error.message


def missing_version(words: str) -> str | None:
    """The version that etcd holds an object at, although the CRD does not have it."""
    found = _MISSING_VERSION.search(words)
    return found[1] if found else None


def missing_version_harm(version: str) -> str:
    return f"etcd holds objects at {version}, which the CRD lacks, so lists fail"


def put_version_back(crd: str, version: str, suggest: Suggest) -> str:
    """A command. The version's own schema is lost, so it gets one that prunes nothing, and is not served."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    entry = {"name": version, "served": False, "storage": False, "schema": schema}
    patch = json.dumps([{"op": "add", "path": "/spec/versions/-", "value": entry}], separators=(",", ":"))
    return suggest("kubectl", "patch", "crd", crd, "--type=json", "-p", patch)


def missing_version_advice(crd: str, version: str, suggest: Suggest) -> str:
    return (
        f"Put {version} back with: {put_version_back(crd, version, suggest)}\n"
        f"Before you remove it again, run: {suggest('crdsafe', 'migrate', crd, '--always')}"
    )
