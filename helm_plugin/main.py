"""`helm crdsafe`."""

import os
import sys

import click

from helm_plugin.arguments import TRUE, is_valued
from helm_plugin.commands import diff, install, rollback, uninstall, upgrade
from helm_plugin.host import HELM
from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli.commands.crds import apply_installed
from kubectl_crdsafe.cli.commands.protect import protect
from kubectl_crdsafe.cli.host import HELP_SETTINGS, run_plugin, show_debug
from kubectl_crdsafe.cli.main import SHARED_COMMANDS
from kubectl_crdsafe.clients import interrupts

_UNINSTALL_ALIASES = ("del", "delete", "un")


class HelmVerbs(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, "uninstall" if cmd_name in _UNINSTALL_ALIASES else cmd_name)


@click.group(
    cls=HelmVerbs,
    commands=[upgrade, install, rollback, uninstall, diff, apply_installed, protect, *SHARED_COMMANDS],
    context_settings=HELP_SETTINGS,
)
@click.version_option(__version__, message="crdsafe %(version)s")
def commands() -> None:
    """Helm's upgrade, install, rollback and uninstall, with CRDs handled safely."""


def main() -> None:
    if sys.argv[1:2] == ["__complete"]:
        from kubectl_crdsafe.cli.complete import completions

        print(*completions(sys.argv[2:], commands, HELM), sep="\n")
        return
    if "HELM_PLUGIN_DIR" in os.environ:
        interrupts.stop_with_parent()
    if _wants_debug(sys.argv[1:]):
        show_debug()
    run_plugin(commands, HELM, verb_first(sys.argv[1:]))


def verb_first(words: list[str]) -> list[str]:
    """Helm takes flags before the verb too, and leaves some of them there for a plugin."""
    for position, word in enumerate(words):
        is_value = position > 0 and is_valued(words[position - 1])
        if word in (*commands.commands, *_UNINSTALL_ALIASES) and not is_value:
            return [word, *words[:position], *words[position + 1 :]]
    return words


def _wants_debug(words: list[str]) -> bool:
    """Helm turns its flag into HELM_DEBUG for a plugin, but `crdsafe-helm` gets the flag itself."""
    flags = [word.partition("=")[2] or "true" for word in words if word.partition("=")[0] == "--debug"]
    return [os.environ.get("HELM_DEBUG"), *flags][-1] in TRUE
