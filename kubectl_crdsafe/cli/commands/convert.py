"""`convert`, whose result is a diff on stdout that must keep the bytes of the user's files."""

import sys
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand
from kubectl_crdsafe.log_commands import defused

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.releases.request import SourceRequest

_EXAMPLES = """\
convert gitops/
convert gitops/ --chart repo/widgets --version 2.0.0 --write
convert gitops/ --rewrite 'widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)'"""


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--chart", metavar="CHART", help="Convert to what this chart wants, and use no cluster.")
@sources.chart_flags
@click.option("--from", "baseline", metavar="CHART|PATH", help="The CRDs that the files were written for.")
@click.option("--from-version", metavar="VERSION", help="The version of a remote --from chart.")
@options.rewrite
@options.policy_file
@options.allow
@options.exclude
@click.option("--write", is_flag=True, help="Edit the files in place.")
def convert(
    paths: tuple[str, ...],
    write: bool,
    baseline: "SourceRequest | None",
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Move the custom resources in files to the version, group and shape that is wanted."""
    from kubectl_crdsafe.features.convert import convert as workflow
    from kubectl_crdsafe.features.convert.files import shown, unified_diff, write_files
    from kubectl_crdsafe.features.convert.report import conversion_text

    chart = sources.optional_chart(click.get_current_context().params)
    conversion = workflow.convert(invocation, paths, chart, baseline)
    if write:
        write_files(conversion.files)
    terminal.progress("")
    for path, contents in conversion.files.items():
        if not _print_exactly(unified_diff(path, *contents)) and not write:
            terminal.note(
                f"The diff of {shown(path)} has escapes for what a CI runner would obey, "
                "and so does not apply. Use --write."
            )
    terminal.note(conversion_text(conversion, is_written=write))
    return conversion.exit_code


def _print_exactly(diff: bytes) -> bool:
    """Bytes go around the stream that keeps text from commanding a runner, so that is done here."""
    from kubectl_crdsafe.core.report.style import printable_lines

    text = diff.decode(errors="surrogateescape")
    if sys.stdout.isatty():
        click.echo(printable_lines(text.replace("\r\n", "\n")), nl=False)
        return True
    click.echo(defused(text).encode(errors="surrogateescape"), nl=False)
    return defused(text) == text
