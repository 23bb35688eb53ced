"""The server's own verdict."""

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule

SERVER_REFUSES = rule(
    "server-refuses",
    Severity.BLOCK,
    "The server refused a dry run of the CRD",
    """Typical causes are a CEL rule that this Kubernetes version cannot compile or finds too costly, a
    default that does not fit its schema, and an admission policy. Nothing is applied, so the set is never
    left half done.""",
    waivable=False,
)
_LONGEST = 1200


def server_refuses(crd: str, words: str) -> Finding:
    message = words if len(words) <= _LONGEST else f"{words[: _LONGEST // 2]} ... {words[-_LONGEST // 2 :]}"
    return Finding(
        SERVER_REFUSES, Severity.BLOCK, crd, message, "Correct the CRD, or leave it out with --exclude."
    )
