import tempfile
from pathlib import Path

import click

from benchmarks.cases import CASES
from distribution.bundle import build_bundle
from tests.support.plane import ControlPlane
from tests.support.shell import Shell


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--corpus", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Real CRDs.")
@click.option("--runs", default=5, show_default=True, type=click.IntRange(1))
@click.option("--source", is_flag=True, help="Measure this checkout, and not a bundle built from it.")
def main(names, corpus, runs, source):
    """Print each case's median against its baseline's, as a Markdown table."""
    bundle = None if source else build_bundle()
    print("| Work | Baseline | crdsafe | Baseline | Ratio | Target | |\n|---|---|--:|--:|--:|--:|---|")
    for name in names or CASES:
        with ControlPlane() as plane, tempfile.TemporaryDirectory() as home:
            sh = Shell(plane, Path(home))
            sh.install_helm_plugin()
            if bundle:
                (sh.tools / "kubectl-crdsafe").symlink_to(bundle / "kubectl-crdsafe")
                plugin = sh.home / "helm-crdsafe" / "bin" / "helm-crdsafe"
                plugin.unlink()
                plugin.symlink_to(bundle / "helm-crdsafe")
            for row in CASES[name](sh, corpus, runs):
                ratio, digits = row.ours / row.theirs, 2 if row.unit == "s" else 0
                costs = (f"{cost:.{digits}f} {row.unit}" for cost in (row.ours, row.theirs))
                target = (source and row.target_from_source) or row.target
                verdict = f"{ratio:.2f}", f"{target:.2f}", "met" if ratio <= target else "**missed**"
                print("| " + " | ".join((row.work, row.baseline, *costs, *verdict)) + " |", flush=True)


main()
