"""Helm as a host. It moves most global flags into the environment, but leaves some spellings in argv."""

import os
from typing import Any

import click

from helm_plugin.arguments import TRUE
from kubectl_crdsafe.cli.host import Host, text_option
from kubectl_crdsafe.kube.connection import Connection

# Helm's flag: the Connection field, and the variable that Helm sets for a plugin.
CONNECTION_FLAGS = {
    "--kubeconfig": ("kubeconfig", ""),
    "--kube-context": ("context", "HELM_KUBECONTEXT"),
    "--namespace": ("namespace", "HELM_NAMESPACE"),
    "--kube-apiserver": ("server", "HELM_KUBEAPISERVER"),
    "--kube-token": ("token", "HELM_KUBETOKEN"),
    "--kube-as-user": ("as_user", "HELM_KUBEASUSER"),
    "--kube-ca-file": ("certificate_authority", "HELM_KUBECAFILE"),
    "--kube-tls-server-name": ("tls_server_name", "HELM_KUBETLS_SERVER_NAME"),
}


def helm_connection(values: dict[str, Any]) -> Connection:
    """The connection that Helm will use, given the values of the flags that are still in argv."""
    texts: dict[str, Any] = {
        field: values.get(field) or os.environ.get(variable, "")
        for field, variable in CONNECTION_FLAGS.values()
    }
    # Helm parses its flags twice, so groups arrive doubled.
    groups = values.get("as_groups") or os.environ.get("HELM_KUBEASGROUPS", "").split(",")
    insecure = values.get("insecure") or os.environ.get("HELM_KUBEINSECURE_SKIP_TLS_VERIFY") in TRUE
    distinct_groups = tuple(dict.fromkeys(filter(None, groups)))
    return Connection(**texts, as_groups=distinct_groups, insecure_skip_tls_verify=insecure)


HELM = Host(
    "helm crdsafe",
    (
        text_option(
            "-n", "--namespace", metavar="NAME", help="The namespace. Helm's other global flags apply too."
        ),
        *(
            click.Option([flag, field], default="", hidden=True)
            for flag, (field, _) in CONNECTION_FLAGS.items()
            if field != "namespace"
        ),
        click.Option(["--kube-as-group", "as_groups"], multiple=True, hidden=True),
        click.Option(["--kube-insecure-skip-tls-verify", "insecure"], is_flag=True, hidden=True),
        click.Option(["--debug"], is_flag=True, hidden=True),
        *(click.Option([flag], hidden=True) for flag in ("--burst-limit", "--qps", "--color", "--colour")),
    ),
    helm_connection,
)
