"""Where temporary files go. A container may have no /tmp, or a read-only one."""

import tempfile

from kubectl_crdsafe.errors import InputError


def temporary_root() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError as error:
        problem = "there is no folder that temporary files can be written to"
        raise InputError(problem, "Set TMPDIR to a writable folder, then run the command again.") from error
