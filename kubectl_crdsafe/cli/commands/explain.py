"""`explain`."""

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import Command


@click.command(cls=Command, epilog="explain\nexplain field-removed")
@click.argument("rule", required=False)
@options.output
def explain(rule: str | None, output: str, verbose: bool) -> None:
    """Say what a rule means, or list the rules."""
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.report.rules import rules_data, rules_page, rules_text
    from kubectl_crdsafe.core.rules import all_rules, rule_named

    rules = [rule_named(rule)] if rule else all_rules()
    terminal = Terminal(output, verbose=verbose or bool(rule))
    terminal.show(
        lambda style: rules_text(rules, style),
        lambda: rules_data(rules),
        lambda style: rules_page(rules, style),
    )
