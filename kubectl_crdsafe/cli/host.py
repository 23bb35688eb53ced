"""What differs between running under kubectl and under Helm: the name, and how a cluster is chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from kubectl_crdsafe.cli.log_output import show_debug
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.durations import parse_duration


@dataclass(frozen=True)
class Host:
    program: str
    connection_options: tuple[click.Option, ...]
    # Takes the values of those options.
    connect: Callable[[dict[str, Any]], Connection]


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


DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    callback=lambda _context, _option, wanted: show_debug() if wanted else None,
    help="Log each request, retry and Helm command on stderr.",
)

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
        DEBUG,
    ),
    _kubectl_connection,
)
