"""`make demo`: crdsafe at work on a throwaway control plane. Every command and all output is real."""

import json
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tests.support.chart_repository import ChartRepository
from tests.support.guides import prepare
from tests.support.plane import ControlPlane, wait_for
from tests.support.proxy import Proxy
from tests.support.shell import PROJECT, Shell


@dataclass
class Command:
    line: str
    exit_code: int = 0
    # What someone else runs just as Helm makes its first write.
    meanwhile: str = ""


RENAME = "widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)"
OLD_PORTS = Command("kubectl get widgets -n shop -o custom-columns=NAME:.metadata.name,OLD:.spec.legacyPort")
SCENES = {
    "Plain Helm installs two charts. A team creates three Widgets, and a Key as Flux would.": [
        Command("helm install widgets acme/widgets --version 1.0.0"),
        Command("helm install keys acme/keys --version 1.0.0"),
        Command("kubectl apply -f examples/objects.yaml"),
        Command("kubectl apply --server-side --field-manager kustomize-controller -f gitops"),
    ],
    "What would each upgrade do to these objects?": [
        Command("kubectl crdsafe outdated --objects gitops"),
    ],
    "Version 2.0.0 drops a field that two Widgets use, so the upgrade is blocked.": [
        Command("helm crdsafe upgrade widgets examples/widgets-2.0.0", 3),
    ],
    "Version 1.1.0 is safe, but another pipeline applies the 2.0.0 CRD meanwhile. The count sees it.": [
        Command(
            "helm crdsafe upgrade widgets examples/widgets-1.1.0",
            1,
            meanwhile="kubectl apply --server-side --force-conflicts -f examples/widgets-2.0.0/crds",
        ),
        Command("helm crdsafe restore latest --rollback --yes"),
        OLD_PORTS,
    ],
    "Plain Helm leaves the CRD stale, which the audit finds. After the fix, every value is counted.": [
        Command("helm upgrade widgets examples/widgets-1.1.0"),
        Command("kubectl crdsafe status --fail-on warn", 3),
        Command("kubectl crdsafe apply --release widgets --yes"),
    ],
    "Accept the loss after all, and then regret it.": [
        Command("kubectl crdsafe apply examples/widgets-2.0.0 --allow field-removed --yes"),
        Command("kubectl label widget cart -n shop written=again"),
        Command("kubectl crdsafe restore latest --yes"),
        OLD_PORTS,
    ],
    "The field was only renamed, so a rewrite carries the values over.": [
        Command(f"helm crdsafe upgrade widgets examples/widgets-2.0.0 --rewrite '{RENAME}'"),
        Command("kubectl get widgets -n shop -o custom-columns=NAME:.metadata.name,NEW:.spec.port"),
    ],
    "No controller is left to clear a finalizer, so the namespace hangs until it is unstuck.": [
        Command("kubectl delete namespace shop --timeout 8s", 1),
        Command("kubectl crdsafe unstick namespace/shop --yes --min-age 0"),
        Command("kubectl crdsafe status"),
    ],
}


def main():
    click.echo("Starting a control plane on loopback. The first run downloads Kubernetes and Helm.")
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as home:
        sh = Shell(plane, Path(home))
        prepare(sh)
        sh.write("gitops/key.yaml", (PROJECT / "examples" / "key.yaml").read_text())
        with ChartRepository(sh) as charts:
            charts.publish(*(chart.parent for chart in PROJECT.glob("examples/*/Chart.yaml")), name="acme")
            for story, commands in SCENES.items():
                click.secho(f"\n# {story}", fg="cyan")
                for command in commands:
                    play(command, sh)
    click.echo("\nThe control plane is gone again.")


def play(command, sh):
    click.secho(f"\n$ {command.line}", bold=True)
    with ExitStack() as stack:
        env = stack.enter_context(cutting_in(command.meanwhile, sh)) if command.meanwhile else {}
        code = subprocess.call(shlex.split(command.line), cwd=sh.home, env=sh.env | env)
    if code != command.exit_code:
        sys.exit(f"The demo expected exit code {command.exit_code}, and got {code}.")


@contextmanager
def cutting_in(line, sh):
    """An environment that holds Helm at its first write, so that it always loses the race."""
    due = [line]

    def has_taken_effect():
        return (
            "legacyPort"
            not in sh.plane.api("GET", "/apis/example.com/v1/namespaces/shop/widgets/cart")["spec"]
        )

    def hold(request, forward):
        if due and request.writes and not request.by_crdsafe:
            click.secho(f"(meanwhile, elsewhere) $ {line}", fg="yellow")
            sh.run(*shlex.split(due.pop()))
            wait_for(has_taken_effect, "the server to take up the CRD")
        return forward()

    with Proxy(sh.plane, hold) as proxy:
        env = proxy.env(sh.home)
        config = json.loads(Path(env["KUBECONFIG"]).read_text())
        config["current-context"] = config["contexts"][0]["name"] = "demo"
        Path(env["KUBECONFIG"]).write_text(json.dumps(config))
        yield env


if __name__ == "__main__":
    main()
