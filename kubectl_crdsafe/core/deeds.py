"""What steps achieve, in the words of the line that closes a report.

A step that is only a means, such as a wait or a passing mark, has no deed.
"""

from enum import Enum

from kubectl_crdsafe.frozen import frozen


class Aim(Enum):
    """Each is a noun, what was done to it, and what is to be done. The main things come first."""

    INSTALL = "release", "installed", "install"
    UPGRADE = "release", "upgraded", "upgrade"
    ROLL_BACK = "release", "rolled back", "roll back"
    UNINSTALL = "release", "uninstalled", "uninstall"
    REPAIR = "release", "repaired", "repair"
    COPY = "object", "copied", "copy"
    DELETE_ORIGINAL = "original", "deleted", "delete"
    RESTORE = "object", "restored", "restore"
    REWRITE = "object", "rewritten", "rewrite"
    RELINK = "dependent", "re-linked", "re-link"
    DELETE_CRD = "CRD", "deleted", "delete"
    CREATE_CRD = "CRD", "created", "create"
    UPDATE_CRD = "CRD", "updated", "update"
    CHANGE_STORAGE = "storage version", "changed", "change"
    MIGRATE = "CRD", "migrated", "migrate"
    PROTECT = "CRD", "protected", "protect"
    RELEASE_FROM_GUARD = "CRD", "released from the guard", "release from the guard"
    GUARD_ON = "", "the guard turned on", "turn the guard on"
    GUARD_WARN = "", "the guard set to warn", "set the guard to warn"
    GUARD_OFF = "", "the guard turned off", "turn the guard off"
    BACK_UP = "CRD", "backed up", "back up"


@frozen
class Deed:
    """Equal deeds count once, as when two passes of a restore write one object."""

    aim: Aim
    subject: str
    count: int = 1
