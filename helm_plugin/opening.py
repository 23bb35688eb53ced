"""What a Helm command line says of the cluster and the chart, which is all that a render needs.

Importing the planner takes as long as Helm's dry run. So this module imports little, and the two overlap.
"""

import click

from helm_plugin.arguments import OWN, POST_RENDERER, PULL, REPOSITORIES, Arguments
from helm_plugin.host import CONNECTION_FLAGS, helm_connection
from kubectl_crdsafe.clients.pair import Clients
from kubectl_crdsafe.releases.chart_request import ChartRequest, dry_run_arguments, prepared

# The planning run sets its own dry run and output, and needs the Secrets in the render.
_NOT_FOR_PLANNING = {*OWN, *PULL, *POST_RENDERER, "--dry-run", "--output", "--hide-secret", "--debug", "--v"}


def clients_of(arguments: Arguments) -> Clients:
    values: dict[str, object] = {field: arguments.last(flag) for flag, (field, _) in CONNECTION_FLAGS.items()}
    values["as_groups"] = arguments.values("--kube-as-group")
    values["insecure"] = arguments.on("--kube-insecure-skip-tls-verify")
    return Clients(helm_connection(values))


class Opening:
    def __init__(self, verb: str, arguments: Arguments, *implied: str) -> None:
        """`implied` flags are added to the planning run."""
        *name, reference = arguments.positionals or [""]
        unnamed = verb == "install" and (arguments.on("--generate-name") or arguments.last("--name-template"))
        if not reference or len(name) != (0 if unnamed else 1):
            raise click.UsageError("Give the release's name and the chart, as you would to Helm.")
        flags = arguments.flags
        for_pull = tuple(str(flag) for flag in flags if flag.name in {*PULL, *REPOSITORIES})
        for_planning = (*implied, *(str(flag) for flag in flags if flag.name not in _NOT_FOR_PLANNING))
        post_renderer = tuple(str(flag) for flag in flags if flag.name in POST_RENDERER)
        self.clients = clients_of(arguments)
        self.chart = ChartRequest(reference, for_pull, for_planning, post_renderer)
        # What comes before the chart, such as `("upgrade", "shop")`.
        self.head = verb, *name

    def begin_render(self) -> None:
        """Set Helm to work on the very dry run that the plan will ask for."""
        helm = self.clients.helm
        self.chart = prepared(helm, self.chart)
        helm.begin([*dry_run_arguments(self.chart, self.head), *self.chart.post_renderer_flags])
