"""`make demo`: crdsafe at work on a throwaway control plane. Every command and all output is real."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.support.guides import prepare
from tests.support.plane import ControlPlane
from tests.support.shell import PROJECT, Shell

RENAME = "widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)"
# What to say, then each command with the exit code that it must give.
SCENES = {
    "Plain Helm installs a chart, and a team creates three Widgets.": [
        ("helm install widgets examples/widgets-1.0.0", 0),
        ("kubectl apply -f examples/objects.yaml", 0),
    ],
    "Version 2.0.0 drops a field that two of them use, so the upgrade is blocked.": [
        ("helm crdsafe upgrade widgets examples/widgets-2.0.0", 3),
    ],
    "Version 1.1.0 only adds a field. Plain Helm leaves the CRD stale, which the audit finds.": [
        ("helm upgrade widgets examples/widgets-1.1.0", 0),
        ("kubectl crdsafe status --fail-on warn", 3),
        ("kubectl crdsafe apply --release widgets --yes", 0),
    ],
    "Accept the loss after all, and then regret it.": [
        ("kubectl crdsafe apply examples/widgets-2.0.0 --allow field-removed --yes", 0),
        ("kubectl label widget cart -n shop written=again", 0),
        ("kubectl crdsafe restore latest --yes", 0),
        ("kubectl get widgets -n shop -o custom-columns=NAME:.metadata.name,OLD:.spec.legacyPort", 0),
    ],
    "The field was only renamed, so a rewrite carries the values over.": [
        (f"helm crdsafe upgrade widgets examples/widgets-2.0.0 --rewrite '{RENAME}'", 0),
        ("kubectl get widgets -n shop -o custom-columns=NAME:.metadata.name,NEW:.spec.port", 0),
    ],
    "No controller is left to clear a finalizer, so the namespace hangs until it is unstuck.": [
        ("kubectl delete namespace shop --timeout 8s", 1),
        ("kubectl crdsafe unstick namespace/shop --yes --min-age 0", 0),
        ("kubectl crdsafe status", 0),
    ],
}


def main():
    click.echo("Starting a control plane on loopback. The first run downloads Kubernetes and Helm.")
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as home:
        sh = Shell(plane, Path(home))
        prepare(sh)
        for story, commands in SCENES.items():
            click.secho(f"\n# {story}", fg="cyan")
            for command, expected in commands:
                click.secho(f"\n$ {command}", bold=True)
                if (code := subprocess.call(shlex.split(command), cwd=PROJECT, env=sh.env)) != expected:
                    sys.exit(f"The demo expected exit code {expected}, and got {code}.")
    click.echo("\nThe control plane is gone again.")


if __name__ == "__main__":
    main()
