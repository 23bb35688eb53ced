"""A plugin as a process under its host: every ending becomes an exit code, and every error one message.

kubectl and Helm differ only in the plugin's name and in how a cluster is chosen. Under both, the server's
warnings are always printed on stderr, and the rest of the log with `--debug`.
"""

import atexit
import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

import click

from kubectl_crdsafe.clients import interrupts, windows
from kubectl_crdsafe.clients.client_library import import_sparingly
from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.errors import CrdsafeError, ExitCode
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.durations import parse_duration
from kubectl_crdsafe.log_commands import OwnCommands, defused

ERASE_LINE = "\r\x1b[K"
HELP_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
_ALLOCATIONS_PER_COLLECTION = 200_000


@frozen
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
        problem = "This command acts on one cluster. Only diff, status and outdated take several --context."
        raise click.UsageError(problem)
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
            help="The kubeconfig context. diff, status and outdated take several.",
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
            print(_erase_progress() + line, end="", file=sys.stderr, flush=True)


_HANDLER = _ToStderr()


def _show_log() -> None:
    log.addHandler(_HANDLER)


def show_debug() -> None:
    log.setLevel(logging.DEBUG)


def _erase_progress() -> str:
    return ERASE_LINE if can_draw(sys.stderr) else ""


def can_draw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb" and windows.obeys_escape_codes(stream)


class _DefusedStream:
    """Stands in for stdout or stderr, so that no report, error or traceback can command a CI runner.

    Bytes go around it, so whatever writes them must defuse them itself, as the YAML dumper does.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(text if isinstance(text, OwnCommands) else defused(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def run_plugin(commands: click.Command, host: Host, arguments: Sequence[str]) -> NoReturn:
    # Parsed manifests are large and free of cycles: the default rate would scan them again and again.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    interrupts.catch()
    if windows.is_windows():
        windows.prepare_process()
    import_sparingly()
    _show_log()
    for name in "stdout", "stderr":
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            setattr(sys, name, _DefusedStream(stream))
    try:
        code = commands.main(list(arguments), prog_name=host.program, obj=host, standalone_mode=False)
    except click.ClickException as error:
        # Left to choose, click may write to the bytes beneath the stream.
        error.show(sys.stderr)
        # click would exit 2, which here means "there are changes".
        code = ExitCode.ERROR
    except (click.Abort, KeyboardInterrupt):
        code = _fail(CrdsafeError("interrupted"))
    except CrdsafeError as error:
        code = _fail(error)
    except OSError as error:
        # Such as a report that is redirected to a full disk, which Python's exit would try again.
        check = "Check the free space and permissions of what it writes to, then run the command again."
        _exit_at_once(_fail(CrdsafeError(f"cannot go on: {error}", check)))
    # Unless it is the bundle or Helm has started it, a caller may want to catch SystemExit and go on.
    is_own_process = getattr(sys, "frozen", False) or "HELM_PLUGIN_DIR" in os.environ
    if is_own_process or (code and threading.active_count() > 1):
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

    sys.stderr.write(_erase_progress() + error_text(error))
    return error.exit_code
