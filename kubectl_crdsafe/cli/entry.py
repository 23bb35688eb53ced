"""Runs a plugin as a process: every ending becomes an exit code, and every error one message."""

import atexit
import gc
import io
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import click

from kubectl_crdsafe.cli.host import Host, erase_progress, show_log
from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.client_library import import_sparingly
from kubectl_crdsafe.errors import CrdsafeError, ExitCode

HELP_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
_ALLOCATIONS_PER_COLLECTION = 200_000


def run_plugin(commands: click.Command, host: Host, arguments: Sequence[str]) -> NoReturn:
    # Parsed manifests are large and free of cycles: the default rate would scan them again and again.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    interrupts.catch()
    import_sparingly()
    show_log()
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = commands.main(list(arguments), prog_name=host.program, obj=host, standalone_mode=False)
    except click.ClickException as error:
        # click would exit 2, which here means "there are changes".
        error.show()
        code = ExitCode.ERROR
    except (click.Abort, KeyboardInterrupt):
        code = _fail(CrdsafeError("interrupted"))
    except CrdsafeError as error:
        code = _fail(error)
    except OSError as error:
        # Such as a report that is redirected to a full disk, which Python's exit would try again.
        check = "Check the free space and permissions of what it writes to, then run the command again."
        _exit_at_once(_fail(CrdsafeError(f"cannot go on: {error}", check)))
    # Outside the bundle, a caller may want to catch SystemExit and go on.
    if getattr(sys, "frozen", False) or (code and threading.active_count() > 1):
        _exit_at_once(int(code or 0))
    # Spares a last scan of everything on the way out.
    gc.freeze()
    sys.exit(int(code or 0))


def _exit_at_once(code: int) -> NoReturn:
    """Python's own exit takes everything apart first, which is slow.

    It also waits for other threads, which may hang, or go on writing after the report of a stop.
    """
    try:
        atexit._run_exitfuncs()
        for stream in sys.stdout, sys.stderr:
            stream.flush()
    except OSError:
        code = code or ExitCode.ERROR
    finally:
        os._exit(code)


def _fail(error: CrdsafeError) -> int:
    from kubectl_crdsafe.core.report.text import error_text

    sys.stderr.write(erase_progress() + error_text(error))
    return error.exit_code
