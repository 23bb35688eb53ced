"""The console of both plugins: results on stdout, progress and errors on stderr."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import TextIO

import click

from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.report.data import outcome_data
from kubectl_crdsafe.report.markdown import Page
from kubectl_crdsafe.report.markdown_plan import outcome_page
from kubectl_crdsafe.report.style import Style, printable, printable_lines
from kubectl_crdsafe.report.text import error_text, outcome_text, plan_text

_ERASE_LINE = "\r\x1b[K"


class Terminal:
    def __init__(self, output: str = "text", *, verbose: bool = False, results: TextIO | None = None) -> None:
        self.output = output
        self._verbose = verbose
        self._results = results or sys.stdout
        self._progress_shown = False
        # Several clusters report their progress at once.
        self._writing = RLock()
        # A preview that went elsewhere than the screen, kept for the next question.
        self._unseen: Callable[[Style], str] | None = None

    @property
    def interactive(self) -> bool:
        return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()

    def show_plan(self, plan: Plan) -> None:
        self.preview(lambda style: plan_text(plan, style))

    def show_outcome(self, outcome: Outcome) -> None:
        self.show(
            lambda style: outcome_text(outcome, style),
            lambda: outcome_data(outcome),
            lambda style: outcome_page(outcome, style),
        )
        if outcome.error:
            self._write(sys.stderr, error_text(outcome.error))

    def preview(self, text: Callable[[Style], str]) -> None:
        """What a person must see before being asked. Other formats give one document, at the end."""
        if self.output == "text":
            self._write(self._results, text(self._style(self._results)))
        if self.interactive and not (self.output == "text" and self._results.isatty()):
            self._unseen = text

    def show(
        self, text: Callable[[Style], str], data: Callable[[], Json], page: Callable[[Style], Page]
    ) -> None:
        """A command's result, in the format that was asked for."""
        if self.output == "json":
            # All in ASCII: orjson would leave the controls above it, and those that reorder text, unescaped.
            self._write(self._results, json.dumps(data(), indent=2) + "\n")
        elif self.output == "markdown":
            self._write(self._results, page(Style(verbose=self._verbose)).render())
        else:
            self._write(self._results, text(self._style(self._results)))

    def ask(self, question: str) -> bool:
        unseen, self._unseen = self._unseen, None
        self._write(sys.stderr, unseen(self._style(sys.stderr)) if unseen else "")
        return click.confirm(printable(question), err=True)

    def note(self, message: str) -> None:
        # Ctrl-C also ends a `tee` that reads this, and the clean-up must go on regardless.
        with suppress(OSError):
            self._write(sys.stderr, printable_lines(message) + "\n")

    def progress(self, message: str) -> None:
        if _draws(sys.stderr):
            with self._writing:
                self._write(sys.stderr, printable(message)[: shutil.get_terminal_size().columns - 1])
                self._progress_shown = bool(message)

    def _style(self, stream: TextIO) -> Style:
        return Style(colour=_draws(stream) and not os.environ.get("NO_COLOR"), verbose=self._verbose)

    def _write(self, stream: TextIO, text: str) -> None:
        with self._writing:
            if self._progress_shown:
                self._progress_shown = False
                print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
            print(text, end="", file=stream, flush=True)


def _draws(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
