"""The program that a plugin runs under, and the log that it prints on stderr.

kubectl and Helm differ only in the plugin's name and in how a cluster is chosen. Under both, the server's
warnings are always printed, and the rest of the log with `--debug`.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TextIO

import click

from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.durations import parse_duration

ERASE_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Host:
    program: str
    connection_options: tuple[click.Option, ...]
    # Takes the values of those options.
    connect: Callable[[dict[str, Any]], Connection]


def host_of(context: click.Context) -> Host:
    host: Host = context.find_root().obj
    return host


def _kubectl_connection(values: dict[str, Any]) -> Connection:
    settings = {**values, "request_timeout": parse_duration(values["request_timeout"] or "0")}
    settings.pop("debug", None)
    context, *others = settings.pop("contexts") or [""]
    if others:
        raise click.UsageError(
            "This command acts on one cluster. Only diff and status take several --context."
        )
    return Connection(**settings, context=context)


def text_option(*names: str, metavar: str, help: str) -> click.Option:
    return click.Option(names, default="", metavar=metavar, help=help)


KUBECTL = Host(
    "kubectl crdsafe",
    (
        text_option("--kubeconfig", metavar="FILE", help="The kubeconfig file."),
        click.Option(
            ["--context", "contexts"],
            multiple=True,
            metavar="NAME",
            help="The kubeconfig context. diff and status take several.",
        ),
        text_option("--cluster", metavar="NAME", help="The kubeconfig cluster."),
        text_option("--user", metavar="NAME", help="The kubeconfig user."),
        text_option("-n", "--namespace", metavar="NAME", help="The namespace."),
        text_option("-s", "--server", metavar="URL", help="The address of the API server."),
        text_option("--token", metavar="TOKEN", help="A bearer token."),
        text_option("--as", "as_user", metavar="USER", help="A user to impersonate."),
        text_option("--as-uid", metavar="UID", help="A uid to impersonate."),
        click.Option(
            ["--as-group", "as_groups"], multiple=True, metavar="GROUP", help="A group to impersonate."
        ),
        text_option("--certificate-authority", metavar="FILE", help="The cluster's CA certificate."),
        text_option("--client-certificate", metavar="FILE", help="A client certificate."),
        text_option("--client-key", metavar="FILE", help="Its key."),
        text_option(
            "--tls-server-name", metavar="NAME", help="The name to expect in the server's certificate."
        ),
        click.Option(["--insecure-skip-tls-verify"], is_flag=True, help="Do not verify the server."),
        text_option("--request-timeout", metavar="DURATION", help="The limit for one request (default 60s)."),
        click.Option(
            ["--debug"],
            is_flag=True,
            callback=lambda _context, _option, wanted: show_debug() if wanted else None,
            help="Log each request, retry and Helm command on stderr.",
        ),
    ),
    _kubectl_connection,
)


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
    return ERASE_LINE if can_draw(sys.stderr) else ""


def can_draw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
