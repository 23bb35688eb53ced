"""`--context` several times, and `--all-contexts`, for the commands that only read."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import click

from kubectl_crdsafe.cli.invocation import invocation_from

if TYPE_CHECKING:
    from kubectl_crdsafe.core.fleet import Answer, ClusterReport
    from kubectl_crdsafe.core.invocation import Invocation

# Each would aim every context at one cluster, or hand one cluster's credentials to all the others.
_OF_ONE_CLUSTER = ("server", "cluster", "user", "token", "client_certificate", "tls_server_name")

all_contexts = click.option("--all-contexts", is_flag=True, help="Every context of the kubeconfig, at once.")


class AskFleet(Protocol):
    """`run`, for the contexts that the command line names."""

    def __call__(
        self,
        prepare: Callable[[], Callable[["Invocation"], "Answer"]],
        report: Callable[["Answer"], "ClusterReport"],
        exit_code: Callable[["Answer"], int],
    ) -> int: ...


def is_wanted(values: Mapping[str, Any]) -> bool:
    """The flags decide the report's shape, however many contexts the kubeconfig turns out to have."""
    return "all_contexts" in values and (values["all_contexts"] or len(values.get("contexts", ())) > 1)


def run(
    values: Mapping[str, Any],
    prepare: Callable[[], Callable[["Invocation"], "Answer"]],
    report: Callable[["Answer"], "ClusterReport"],
    exit_code: Callable[["Answer"], int],
) -> int:
    """`prepare` reads once what every cluster needs, and returns the question to put to each."""
    from kubectl_crdsafe.core.fleet import FleetReport, ask_each, every_context, worst_exit_code

    named = values.get("contexts", ())
    invocation, terminal = invocation_from({**values, "contexts": ()})
    if values["all_contexts"] and (named or invocation.connection.context):
        raise click.UsageError("Give --all-contexts or name the contexts, but not both.")
    if not all(named):
        raise click.UsageError("A --context is empty.")
    for setting in _OF_ONE_CLUSTER:
        if getattr(invocation.connection, setting):
            name = setting.replace("_", " ")
            raise click.UsageError(f"With several contexts, each takes its {name} from the kubeconfig.")
    answers = ask_each(invocation, named or every_context(invocation), prepare())
    fleet = FleetReport(answers, report)
    terminal.show(fleet.text, fleet.data, fleet.page)
    return worst_exit_code(answers, exit_code)
