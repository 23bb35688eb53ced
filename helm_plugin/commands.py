"""The commands that take Helm's own arguments. Their report goes to stderr, since stdout is Helm's."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from helm_plugin.arguments import OWN, Arguments, is_valued, parse
from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import Command
from kubectl_crdsafe.cli.invocation import repeatable

if TYPE_CHECKING:
    from kubectl_crdsafe.clients.pair import Clients
    from kubectl_crdsafe.core.invocation import Invocation

_verbose = click.option("--verbose", is_flag=True, help="List every finding and step.")
_guarded = options.together(
    options.policy, options.expect_plan, options.backup_dir, options.backup_scope, _verbose
)
_for_a_chart = options.together(_guarded, sources.migrate, options.rewrite, sources.crds)


class HelmCommand(Command):
    """Its options are declared for the help text and for completion. Helm's rules do the parsing."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        verb = "upgrade" if self.name == "diff" else str(self.name)
        # Helm's own -v takes a log level. Without one, it is ours.
        words = [
            "--verbose" if word == "-v" and not (is_valued(before) or after.isdigit()) else word
            for before, word, after in zip(["", *args], args, [*args[1:], ""], strict=False)
        ]
        arguments = parse(words, lambda: _helm_help(verb))
        if arguments.on("--help"):
            click.echo(ctx.get_help())
            ctx.exit()
        declared = {name for parameter in self.params for name in parameter.opts}
        if misplaced := {flag.name for flag in arguments.flags} & (OWN - declared):
            raise click.UsageError(f"{min(misplaced)} does not apply to {self.name}.", ctx)
        ctx.params = {"arguments": arguments}
        return []


def _helm_help(verb: str) -> str:
    from kubectl_crdsafe.clients.helm import Helm

    return Helm(None).output([verb, "--help"], "read Helm's flags").decode()


def _helm_command(usage: str, example: str) -> Callable[[Callable[..., int]], HelmCommand]:
    return click.command(cls=HelmCommand, options_metavar=f"{usage} [OPTIONS]", epilog=example)


@_helm_command("RELEASE CHART [HELM'S FLAGS]", "upgrade --install shop ./chart -n shop -f values.yaml --wait")
@_for_a_chart
@click.option("--follow-route", is_flag=True, help="Stop at each version that the objects need on the way.")
def upgrade(arguments: Arguments) -> int:
    """Check and apply the chart's CRDs, then run helm upgrade."""
    return _follow_route(arguments) if arguments.on("--follow-route") else _upgrade("upgrade", arguments)


@_helm_command("RELEASE CHART [HELM'S FLAGS]", "install shop ./chart -n shop --create-namespace")
@_for_a_chart
def install(arguments: Arguments) -> int:
    """Check and apply the chart's CRDs, then run helm install."""
    return _upgrade("install", arguments)


def _upgrade(verb: str, arguments: Arguments) -> int:
    """Each slow thing is set going as soon as its own modules are loaded, and the rest load meanwhile."""
    from helm_plugin.opening import Opening

    opening = Opening(verb, arguments)
    opening.begin_render()
    from kubectl_crdsafe.releases.standing import ReadAhead

    ahead = ReadAhead(opening.clients.cluster, verb, opening.head[-1])
    from helm_plugin.translate import upgrade_command
    from kubectl_crdsafe.features.helm import upgrade as helm_upgrade

    invocation = _invocation(verb, arguments, opening.clients)
    return helm_upgrade.upgrade(invocation, upgrade_command(arguments, invocation, opening), ahead)


def _follow_route(arguments: Arguments) -> int:
    from helm_plugin.opening import Opening
    from helm_plugin.translate import upgrade_command
    from kubectl_crdsafe.features.helm.follow import follow_route

    opening = Opening("upgrade", arguments)
    invocation = _invocation("upgrade", arguments, opening.clients)
    if invocation.policy.expected_plan:
        raise click.UsageError("--expect-plan approves one plan, so it cannot go with --follow-route.")
    if arguments.values("--rewrite"):
        # Given again to a later stop, it would change the same values a second time.
        raise click.UsageError(
            "--rewrite is for one change, so it cannot go with --follow-route. "
            "Leave it out, and add it to the command that is printed at the stop which needs it."
        )
    return follow_route(invocation, upgrade_command(arguments, invocation, opening))


@_helm_command("RELEASE CHART [UPGRADE'S FLAGS]", "diff shop ./chart -n shop -f values.yaml")
@_for_a_chart
@options.detailed_exitcode
@click.option("-o", "--output", type=click.Choice(options.FORMATS), help="The report's format.")
def diff(arguments: Arguments) -> int:
    """Show what an upgrade would do to CRDs and their objects, and write nothing."""
    from helm_plugin.opening import Opening

    opening = Opening("upgrade", arguments, "--install")
    opening.begin_render()
    from helm_plugin.translate import choice, invocation_of, upgrade_command
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.plan import Outcome
    from kubectl_crdsafe.features.helm import upgrade as helm_upgrade

    output = choice(arguments, "--output", *options.FORMATS)
    terminal = Terminal(output, verbose=arguments.on("--verbose"), command_line=_command_line())
    invocation = invocation_of("diff", arguments, terminal, opening.clients)
    command = upgrade_command(arguments, invocation, opening)
    plan = helm_upgrade.diff(invocation, command, ask_server=arguments.last("--dry-run") == "server")
    outcome = Outcome(plan, next_command="the same command with upgrade in place of diff")
    terminal.show_plan(plan)
    terminal.show_outcome(outcome)
    return outcome.exit_code(detailed=arguments.on("--detailed-exitcode"))


@_helm_command("RELEASE [REVISION] [HELM'S FLAGS]", "rollback shop 3 -n shop")
@_guarded
@sources.migrate
@options.rewrite
def rollback(arguments: Arguments) -> int:
    """Check the CRDs of an earlier revision against today's objects, then run helm rollback."""
    from helm_plugin.translate import release_command
    from kubectl_crdsafe.features.helm import rollback as helm_rollback

    name, revision = [*arguments.positionals, "0"][:2] if arguments.positionals else ("", "")
    if not revision.isdecimal():
        raise click.UsageError("Give the release's name, and a revision number if not the previous one.")
    invocation = _invocation("rollback", arguments)
    command = release_command("rollback", arguments, invocation)
    return helm_rollback.rollback(invocation, name, int(revision), command, migrate=arguments.on("--migrate"))


@_helm_command("RELEASE... [HELM'S FLAGS]", "uninstall shop -n shop --keep-crds")
@_guarded
@click.option("--keep-crds", is_flag=True, help="Leave the release's CRDs, and others' objects of them.")
def uninstall(arguments: Arguments) -> int:
    """Delete the release's custom resources while their controller runs, then run helm uninstall."""
    from helm_plugin.translate import release_command
    from kubectl_crdsafe.features.helm import uninstall as helm_uninstall

    if not arguments.positionals:
        raise click.UsageError("Give the release's name.")
    invocation = _invocation("uninstall", arguments)
    command, keep_crds = release_command("uninstall", arguments, invocation), arguments.on("--keep-crds")
    return helm_uninstall.uninstall(invocation, arguments.positionals, command, keep_crds=keep_crds)


def _invocation(verb: str, arguments: Arguments, clients: "Clients | None" = None) -> "Invocation":
    from helm_plugin.opening import clients_of
    from helm_plugin.translate import invocation_of
    from kubectl_crdsafe.cli.terminal import Terminal

    terminal = Terminal(verbose=arguments.on("--verbose"), results=sys.stderr, command_line=_command_line())
    return invocation_of(verb, arguments, terminal, clients or clients_of(arguments))


def _command_line() -> str:
    """The flags that a report adds to it are for going straight."""
    return repeatable(
        "helm crdsafe", [word for word in sys.argv[1:] if not word.startswith("--follow-route")]
    )
