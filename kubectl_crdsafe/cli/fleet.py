"""`--context` several times, and `--all-contexts`, for the commands that only read."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.frozen import frozen

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.fleet import Answer, ClusterReport
    from kubectl_crdsafe.core.invocation import Invocation

# Each would aim every context at one cluster, or hand one cluster's credentials to all the others.
_OF_ONE_CLUSTER = ("server", "cluster", "user", "token", "client_certificate", "tls_server_name")


@frozen
class Fleet:
    """The contexts that a command line names. `values` are those of all its options."""

    values: Mapping[str, Any]
    # For no context yet. It is made once, since a piped policy file can be read only once.
    invocation: "Invocation"
    terminal: "Terminal"

    def ask(
        self,
        prepare: Callable[[], Callable[["Invocation"], "Answer"]],
        report: Callable[["Answer"], "ClusterReport"],
        exit_code: Callable[["Answer"], int],
    ) -> int:
        """`prepare` reads once what every cluster needs, and returns the question to put to each."""
        from kubectl_crdsafe.core.fleet import FleetReport, ask_each, every_context, worst_exit_code

        named, invocation = self.values.get("contexts", ()), self.invocation
        if self.values["all_contexts"] and (named or invocation.connection.context):
            raise click.UsageError("Give --all-contexts or name the contexts, but not both.")
        if not all(named):
            raise click.UsageError("A --context is empty.")
        for setting in _OF_ONE_CLUSTER:
            if getattr(invocation.connection, setting):
                name = setting.replace("_", " ")
                raise click.UsageError(f"With several contexts, each takes its {name} from the kubeconfig.")
        answers = ask_each(invocation, named or every_context(invocation), prepare())
        whole = FleetReport(answers, report)
        self.terminal.show(whole.text, whole.data, whole.page)
        return worst_exit_code(answers, exit_code)


def is_fleet(values: Mapping[str, Any]) -> bool:
    """The flags decide the report's shape, however many contexts there prove to be."""
    return "all_contexts" in values and (values["all_contexts"] or len(values.get("contexts", ())) > 1)
