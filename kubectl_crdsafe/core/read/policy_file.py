"""Reads what `--policy` names."""

from datetime import UTC, date, datetime
from pathlib import Path

import jsonschema_rs

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.core.model.findings import Severity
from kubectl_crdsafe.core.model.policy import Policy, Rewrite, Waiver
from kubectl_crdsafe.core.model.policy_schema import POLICY_SCHEMA
from kubectl_crdsafe.core.rules.registry import checked_waiver
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.paths import format_path

_FORM = (
    "A policy has failOn, exclude, allow (a list of rule, crd, path, reason, and expires as YYYY-MM-DD) "
    "and rewrites (a list of crd and jq)."
)


def read_policy(path: Path) -> Policy:
    document = _document(path)
    return Policy(
        tuple(_waiver(entry, f"{path}: .allow[{n}]") for n, entry in enumerate(document.get("allow") or ())),
        tuple(document.get("exclude") or ()),
        Severity(document.get("failOn", "block")),
        rewrites=tuple(Rewrite(**entry) for entry in document.get("rewrites") or ()),
    )


def _document(path: Path) -> Json:
    try:
        documents = load_documents(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"cannot read the policy {path}: {error.strerror}", "Check --policy, or CRDSAFE_POLICY."
        ) from None
    if len(documents) != 1:
        raise InputError(f"{path} holds {len(documents)} YAML documents, and a policy is one", _FORM)
    validator = jsonschema_rs.Draft202012Validator(POLICY_SCHEMA, validate_formats=True, mask="it")
    for fault in validator.iter_errors(documents[0]):
        place = format_path(tuple(fault.instance_path))
        raise InputError(f"{path} is not a valid policy: at {place}, {fault.message}", _FORM)
    document: Json = documents[0]
    return document


def _waiver(entry: Json, origin: str) -> Waiver:
    expires = date.fromisoformat(entry["expires"]) if "expires" in entry else None
    expired = bool(expires and expires < datetime.now(UTC).date())
    try:
        return checked_waiver(
            Waiver(entry["rule"], entry.get("crd"), entry.get("path"), entry["reason"], expires, expired)
        )
    except InputError as error:
        raise InputError(f"{origin}: {error.problem}", error.next_step) from None
