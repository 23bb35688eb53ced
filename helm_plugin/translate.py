"""Turns a parsed Helm command line into the core's own terms."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import click

from helm_plugin.arguments import Arguments
from helm_plugin.host import HELM
from helm_plugin.opening import Opening
from kubectl_crdsafe.cli.options import backup_scope, expect_plan, policy, policy_from, rewrite
from kubectl_crdsafe.cli.rehearsal import rehearse
from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.clients.pair import Clients
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.features.helm.commands import ReleaseCommand
from kubectl_crdsafe.kube.durations import parse_duration
from kubectl_crdsafe.releases.chart_request import buffered_flag
from kubectl_crdsafe.releases.source import HelmOptions
from kubectl_crdsafe.releases.upgrade import UpgradeCommand


def invocation_of(verb: str, arguments: Arguments, terminal: Terminal, clients: Clients) -> Invocation:
    backup_dir = arguments.last("--backup-dir")
    return Invocation(
        HELM.program,
        verb,
        clients.connection,
        terminal,
        policy_from(_policy_values(arguments)),
        Path(backup_dir) if backup_dir else None,
        dry_run=options_of(arguments).dry_run,
        # A drop-in does not ask.
        yes=True,
        rehearse=partial(rehearse, click.get_current_context().find_root()),
        clients=clients,
    )


@click.command()
@policy
@expect_plan
@backup_scope
@rewrite
def _policy_flags() -> None:
    """Never run. It has click read these flags just as it does under kubectl."""


def _policy_values(arguments: Arguments) -> Mapping[str, object]:
    names = {name for option in _policy_flags.params for name in option.opts}
    try:
        return _policy_flags.make_context("", [str(f) for f in arguments.flags if f.name in names]).params
    except click.UsageError as error:
        # Raised anew, so that the usage shown is that of the real command.
        raise click.UsageError(error.format_message()) from error


def choice(arguments: Arguments, name: str, *choices: str) -> str:
    """The first choice is the default."""
    if (value := arguments.last(name, choices[0])) not in choices:
        raise click.UsageError(f"{name} takes one of {', '.join(choices)}, not {value!r}.")
    return value


def options_of(arguments: Arguments) -> HelmOptions:
    dry_runs = [flag.value for flag in arguments.flags if flag.name == "--dry-run"]
    return HelmOptions(
        dry_run=bool(dry_runs) and dry_runs[-1] not in ("", "none", "0", "f", "F", "false", "False", "FALSE"),
        atomic=arguments.on("--atomic", "--rollback-on-failure"),
        force=arguments.on("--force", "--force-replace"),
        force_conflicts=arguments.on("--force-conflicts"),
        replace=arguments.on("--replace"),
        skip_crds=arguments.on("--skip-crds"),
        no_hooks=arguments.on("--no-hooks"),
        cascade=choice(arguments, "--cascade", "background", "foreground", "orphan"),
        timeout=parse_duration(arguments.last("--timeout", "5m")),
    )


def release_command(verb: str, arguments: Arguments, invocation: Invocation) -> ReleaseCommand:
    real, rehearsal = (
        (verb, *arguments.spelled(added=[_namespace_flag(invocation), *more])) for more in ((), ("--help",))
    )
    return ReleaseCommand(real, rehearsal, options_of(arguments))


def upgrade_command(arguments: Arguments, invocation: Invocation, opening: Opening) -> UpgradeCommand:
    reference = arguments.positionals[-1]

    def spelled(
        chart: str, release: str, added: tuple[str, ...], without: tuple[str, ...]
    ) -> tuple[str, ...]:
        # A generated name would come out differently a second time, and a pulled chart needs no repository.
        dropped = ["--generate-name", "--name-template", *(["--repo"] if chart != reference else [])]
        scratch = invocation.helm.scratch
        words = arguments.spelled(
            positionals=[release, chart],
            without=(*dropped, *without),
            rewrite=lambda flag: buffered_flag(flag, scratch),
            added=(_namespace_flag(invocation), *added),
        )
        return opening.head[0], *words

    crd_files, migrate = tuple(arguments.values("--crds")), arguments.on("--migrate")
    return UpgradeCommand(opening.head, opening.chart, options_of(arguments), spelled, crd_files, migrate)


def _namespace_flag(invocation: Invocation) -> str:
    """Helm misreads the `n` in `-ojson` as `-n`. The user's own `-n` fixed that, but Helm strips it."""
    return f"--namespace={invocation.namespace}"
