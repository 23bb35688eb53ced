"""What a backup could not hold."""

from kubectl_crdsafe.core.model.findings import Severity
from kubectl_crdsafe.core.rules.registry import rule

OBJECTS_NOT_SAVED = rule(
    "objects-not-saved",
    Severity.WARN,
    "The backup holds the CRD but not all its objects",
    "They cannot be read, so whatever the change erases from them cannot be restored.",
)
