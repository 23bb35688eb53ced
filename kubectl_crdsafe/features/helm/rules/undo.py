"""An undo that would take back more than its own command."""

from collections.abc import Sequence

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.words import some_of

UNDO_EXCEEDS = rule(
    "undo-exceeds-command",
    Severity.BLOCK,
    "`restore --rollback` would take back more than the command did",
    """The release has been deployed again or uninstalled since, or Helm would overwrite edits to its
    objects, or delete objects that the command only adopted or never got to create.""",
)


def moved_on(release: ObjectName) -> Finding:
    message = f"release {release} has been deployed again since, or uninstalled, and that would be undone too"
    remedy = "Undo the later commands first, or leave out --rollback."
    return Finding(UNDO_EXCEEDS, Severity.BLOCK, "", message, remedy)


def overwrites_edits(release: ObjectName, edited: Sequence[LiveObject]) -> Finding:
    names = some_of(sorted(edited, key=str))
    message = f"Helm would overwrite later edits to what release {release} holds: {names}"
    return Finding(
        UNDO_EXCEEDS,
        Severity.BLOCK,
        "",
        message,
        "Leave out --rollback, or accept it: the objects are saved first.",
    )


def deletes_adopted(release: ObjectName, adopted: Sequence[LiveObject]) -> Finding:
    names = some_of(sorted(adopted, key=str))
    message = f"Helm would delete what release {release} only adopted, or never created: {names}"
    remedy = "Leave out --rollback, and take the release back in a way that keeps them."
    return Finding(UNDO_EXCEEDS, Severity.BLOCK, "", message, remedy)
