"""The console of both plugins: results on stdout, progress and errors on stderr."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import TextIO

import click

from kubectl_crdsafe.cli.host import ERASE_LINE, can_draw
from kubectl_crdsafe.core.console import EarlyResult, Progress
from kubectl_crdsafe.core.plan import Outcome, Plan
from kubectl_crdsafe.core.report.data import annotations, outcome_data
from kubectl_crdsafe.core.report.markdown import Page, outcome_page
from kubectl_crdsafe.core.report.style import Style, printable, printable_lines
from kubectl_crdsafe.core.report.text import error_text, outcome_text, plan_text
from kubectl_crdsafe.kube.objects import Json

_BAR_WIDTH = 20
# How long a log may stay silent while work goes on.
_QUIET_SECONDS = 20


class Terminal:
    def __init__(
        self,
        output: str = "text",
        *,
        verbose: bool = False,
        results: TextIO | None = None,
        command_line: str = "",
    ) -> None:
        self._command_line = command_line
        self._said_early: set[str] = set()
        self._output = output
        self._verbose = verbose
        self._results = results or sys.stdout
        self._progress_shown = False
        self._written_at = time.monotonic()
        # Several clusters report their progress at once.
        self._writing = RLock()
        # A preview that went elsewhere than the screen, kept for the next question.
        self._unseen: Callable[[Style], str] | None = None

    @property
    def interactive(self) -> bool:
        return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()

    def show_plan(self, plan: Plan) -> None:
        self.preview(lambda style: plan_text(plan, style, before_outcome=True))

    def show_outcome(self, outcome: Outcome) -> None:
        if outcome.error:
            # After a failure the way back must be in sight.
            self._said_early.clear()
        self.show(
            lambda style: outcome_text(outcome, style, self._command_line),
            lambda: outcome_data(outcome),
            lambda style: outcome_page(outcome, style),
        )
        if outcome.error:
            self._write(sys.stderr, error_text(outcome.error))

    def preview(self, text: Callable[[Style], str]) -> None:
        """What a person must see before being asked. Other formats give one document, at the end."""
        if self._output == "text":
            self._write(self._results, text(self._style(self._results)))
        if self.interactive and not (self._output == "text" and self._results.isatty()):
            self._unseen = text

    def show(
        self, text: Callable[[Style], str], data: Callable[[], Json], page: Callable[[Style], Page]
    ) -> None:
        """A command's result, in the format that was asked for."""
        if self._output == "json":
            # All in ASCII: orjson would leave the controls above it, and those that reorder text, unescaped.
            self._write(self._results, json.dumps(data(), indent=2) + "\n")
        elif self._output == "github":
            self._write(self._results, annotations(data()))
        elif self._output == "markdown":
            self._write(self._results, page(Style(verbose=self._verbose)).render())
        else:
            lines = text(self._style(self._results)).splitlines(keepends=True)
            self._write(self._results, "".join(line for line in lines if line not in self._said_early))

    def ask(self, question: str) -> bool:
        unseen, self._unseen = self._unseen, None
        self._write(sys.stderr, unseen(self._style(sys.stderr)) if unseen else "")
        return click.confirm(printable(question), err=True)

    def note(self, message: str) -> None:
        text, stream = printable_lines(message) + "\n", sys.stderr
        if isinstance(message, EarlyResult) and self._output == "text":
            self._said_early.add(text)
            stream = self._results
        # Ctrl-C also ends a `tee` that reads this, and the clean-up must go on regardless.
        with suppress(OSError):
            self._write(stream, text)

    def progress(self, message: str) -> None:
        with self._writing:
            if can_draw(sys.stderr):
                line = _bar(message) + printable(message)
                self._write(sys.stderr, line[: shutil.get_terminal_size().columns - 1])
                self._progress_shown = bool(message)
            elif message and time.monotonic() - self._written_at >= _QUIET_SECONDS:
                self.note(printable(message))

    def _style(self, stream: TextIO) -> Style:
        return Style(colour=can_draw(stream) and not os.environ.get("NO_COLOR"), verbose=self._verbose)

    def _write(self, stream: TextIO, text: str) -> None:
        with self._writing:
            if self._progress_shown:
                self._progress_shown = False
                print(ERASE_LINE, end="", file=sys.stderr, flush=True)
            print(text, end="", file=stream, flush=True)
            self._written_at = time.monotonic()


def _bar(message: str) -> str:
    if not (isinstance(message, Progress) and message.total > 1):
        return ""
    filled = _BAR_WIDTH * min(message.done, message.total) // message.total
    return f"{'#' * filled:-<{_BAR_WIDTH}} "
