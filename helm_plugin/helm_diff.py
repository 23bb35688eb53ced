"""`crdsafe-helm diff upgrade`, as helmfile calls it: the CRD plan, then the helm-diff plugin's own diff."""

import sys
from dataclasses import replace

import click

from helm_plugin.arguments import OWN, POST_RENDERER, PULL, REPOSITORIES, Arguments, parse
from helm_plugin.host import CONNECTION_FLAGS
from helm_plugin.opening import Opening
from helm_plugin.translate import invocation_of, upgrade_command
from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.plan import Outcome
from kubectl_crdsafe.errors import ExitCode
from kubectl_crdsafe.features.helm import upgrade as helm_upgrade
from kubectl_crdsafe.releases.chart_request import buffered_flag

# The flags that mean the same to helm-diff and to an upgrade. Its `--no-hooks` only hides them from the diff.
_FOR_THE_PLAN = {
    *(*OWN, *PULL, *REPOSITORIES, *POST_RENDERER),
    *(*CONNECTION_FLAGS, "--kube-as-group", "--kube-insecure-skip-tls-verify"),
    *("--values", "--set", "--set-file", "--set-json", "--set-literal", "--set-string"),
    *("--reset-values", "--reuse-values", "--reset-then-reuse-values"),
    *("--disable-openapi-validation", "--skip-schema-validation", "--enable-dns", "--take-ownership"),
}


class _DiffUpgrade(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def plugins_help() -> str:
            return Helm(None).output(["diff", "upgrade", "--help"], "read the flags of helm diff").decode()

        ctx.params = {"arguments": parse(args, plugins_help)}
        return []


@click.command(cls=_DiffUpgrade)
def diff_upgrade(arguments: Arguments) -> int:
    """helm-diff never sees `crds/`, so by itself it would have `helmfile apply` skip a change to them."""
    if arguments.on("--help"):
        return Helm(None).run(["diff", "upgrade", "--help"])
    kept = (replace(t, flags=tuple(f for f in t.flags if f.name in _FOR_THE_PLAN)) for t in arguments.tokens)
    planned = Arguments(tuple(token for token in kept if token.positional or token.flags))
    for_people = arguments.last("--output", "diff") in ("diff", "simple", "dyff")
    terminal = Terminal(verbose=arguments.on("--verbose"), results=sys.stdout if for_people else sys.stderr)
    opening = Opening("upgrade", planned, "--install")
    invocation = invocation_of("diff", planned, terminal, opening.clients)
    helm, detailed = invocation.helm, arguments.on("--detailed-exitcode")
    command = upgrade_command(planned, invocation, opening)
    outcome = Outcome(helm_upgrade.diff(invocation, command, ask_server=False))
    if outcome.plan.crds or outcome.plan.findings:
        terminal.show_plan(outcome.plan)
        terminal.show_outcome(outcome)
    added = ["--detailed-exitcode"] if detailed else []
    words = arguments.spelled(rewrite=lambda flag: buffered_flag(flag, helm.scratch), added=added)
    theirs, ours = helm.run(["diff", "upgrade", *words]), outcome.exit_code(detailed=detailed)
    return ours if ours == ExitCode.BLOCKED else theirs or ours
