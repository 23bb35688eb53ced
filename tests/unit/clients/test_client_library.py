"""The Kubernetes client is slow to import, so each command takes only what it needs of it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubectl_crdsafe import __version__
from tests.support.shell import PROJECT

SMOKE = PROJECT / "distribution" / "smoke"


def run(program, *arguments):
    """Its stdout, and the packages that it imported."""
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        env={"PYTHONPROFILEIMPORTTIME": "1", "KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout, {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize(
    "command",
    [
        ["kubectl-crdsafe", "--help"],
        ["helm-crdsafe", "upgrade", "--help"],
        ["kubectl-crdsafe", "explain"],
        ["kubectl-crdsafe", "diff", "-f", SMOKE / "old.yaml", "--from", SMOKE / "old.yaml"],
    ],
)
def test_help_and_offline_commands_do_not_import_it(command):
    _, imported = run(*command)

    assert "click" in imported
    assert "kubernetes" not in imported


@pytest.mark.parametrize("program", ["kubectl-crdsafe", "helm-crdsafe"])
def test_version_needs_no_cluster(program):
    said, imported = run(program, "version")

    assert said == f"crdsafe {__version__}\n"
    assert "kubernetes" not in imported


def test_the_rest_of_the_package_still_loads_on_demand():
    script = """
import sys
from kubectl_crdsafe.clients.client_library import import_sparingly, importing_client
import_sparingly()
with importing_client():
    import kubernetes.client.configuration, kubernetes.client.rest
print("pydantic" in sys.modules)
import kubernetes
print(kubernetes.config.load_kube_config.__name__, kubernetes.utils.parse_quantity("1k"))
print(kubernetes.watch.Watch.__name__)
"""
    assert run("python", "-c", script)[0].split() == ["False", "load_kube_config", "1000", "Watch"]


def test_a_render_can_begin_before_the_planner_and_the_http_stack_load():
    script = "import sys, helm_plugin.main, helm_plugin.opening; print(*sys.modules)"

    loaded = set(run("python", "-c", script)[0].split())

    assert "kubectl_crdsafe.clients.helm" in loaded
    assert not loaded & {"urllib3", "kubectl_crdsafe.core", "kubectl_crdsafe.crds"}
