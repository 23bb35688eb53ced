"""Prints the log on stderr: the server's warnings always, and the rest with `--debug`."""

import logging
import os
import sys
from contextlib import suppress

from kubectl_crdsafe.clients.log import log


class _ToStderr(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        # Several clusters may give the same warning.
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from kubectl_crdsafe.core.report.style import printable

        line = f"{record.levelname.capitalize()}: {printable(record.getMessage())}\n"
        if line in self._warnings:
            return
        if record.levelno >= logging.WARNING:
            self._warnings.add(line)
        # A closed pipe must not stop a write half way.
        with suppress(OSError):
            print(erase_progress() + line, end="", file=sys.stderr, flush=True)


_HANDLER = _ToStderr()


def show_log() -> None:
    log.addHandler(_HANDLER)


def show_debug() -> None:
    log.setLevel(logging.DEBUG)


def erase_progress() -> str:
    return "\r\x1b[K" if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else ""
