"""What an object that has become invalid can no longer do."""

import re

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.hits import Hit

# From this minor version on, the server overlooks a failure in a value that a write leaves unchanged.
_RATCHETING = 30


def consequence(hit: Hit, new: Crd, server_minor: int | None) -> str:
    """A short phrase for an invalid hit. An unknown server is taken to be a current one."""
    if re.search(r"\boldSelf\b", hit.rule):
        return "every write will fail, finalizer removal included"
    if server_minor is not None and server_minor < _RATCHETING:
        return "every write will fail, finalizer removal included, and so will re-creating it"
    return "edits to that value will fail, and so will re-creating it"
