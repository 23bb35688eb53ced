"""A user's terminal: real kubectl and Helm, the plugins on PATH, a private home, one control plane."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import binaries, reports
from tests.support.fired_rules import record
from tests.support.plane import CRDS, wait_for

PROJECT = Path(__file__).parents[2]


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def findings(self, severity=None):
        """The JSON report's findings by rule ID."""
        return {f["rule"]: f for f in self.json()["findings"] if severity in (None, f["severity"])}


class Shell:
    def __init__(self, plane, home, helm_version=binaries.HELM_VERSIONS[-1]):
        self.plane = plane
        self.home = home
        self.helm_version = helm_version
        self.tools = home / "bin"
        self.tools.mkdir(parents=True)
        (self.tools / "kubectl").symlink_to(binaries.kubectl())
        (self.tools / "helm").symlink_to(binaries.helm(helm_version))
        self.env = {
            "PATH": os.pathsep.join([str(self.tools), str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(home),
            "KUBECONFIG": str(plane.kubeconfig),
            "LANG": "C.UTF-8",
            **record.environment(),
        }
        if limit := os.environ.get("GOMEMLIMIT"):
            # Helm and kubectl spend up to a third of their short lives on collecting garbage.
            self.env |= {"GOGC": "off", "GOMEMLIMIT": limit}

    def run(self, *command, stdin="", env=None, expect=0):
        """Run a command and check its exit code, unless `expect` is None. A report must be well formed."""
        done = subprocess.run(
            [str(word) for word in command],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.home,
            env={**self.env, **(env or {})},
            timeout=600,
        )
        said = f"{command} exited {done.returncode}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
        assert expect in (None, done.returncode), said
        assert "Traceback (most recent call last)" not in done.stderr, said
        if reports.is_report(done.stdout):
            reports.check_json(json.loads(done.stdout))
        reports.check_next_steps(done.stdout, done.stderr)
        return Result(done.returncode, done.stdout, done.stderr)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def helm(self, *arguments, **options):
        return self.run("helm", *arguments, **options)

    def crdsafe(self, *arguments, **options):
        return self.run("kubectl", "crdsafe", *arguments, **options)

    def helm_crdsafe(self, *arguments, **options):
        if not (self.home / "helm-crdsafe").exists():
            self.install_helm_plugin()
        return self.helm("crdsafe", *arguments, **options)

    def install_helm_plugin(self):
        """Install the real plugin.yaml, laid out like a release archive whose program is this checkout."""
        folder = self.home / "helm-crdsafe"
        (folder / "bin").mkdir(parents=True)
        for name in "plugin.yaml", "completion.yaml", "plugin.complete":
            shutil.copy(PROJECT / name, folder)
        (folder / "bin" / "helm-crdsafe").symlink_to(Path(sys.executable).with_name("helm-crdsafe"))
        # All that `helm plugin install` does with such a folder. The tests of distribution run the real one.
        plugins = self.home / ".local" / "share" / "helm" / "plugins"
        plugins.mkdir(parents=True, exist_ok=True)
        (plugins / folder.name).symlink_to(folder)

    def write(self, name, *manifests):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n---\n".join(m if isinstance(m, str) else json.dumps(m) for m in manifests))
        return path

    def use_contexts(self, **configs):
        """Take a kubeconfig with a context for each of these one-cluster kubeconfigs."""
        merged = {"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}
        for name, config in configs.items():
            merged["clusters"].append({**config["clusters"][0], "name": name})
            merged["users"].append({**config["users"][0], "name": name})
            merged["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        self.env["KUBECONFIG"] = str(self.write("contexts.json", merged))

    def apply(self, *manifests):
        """Apply with kubectl, and wait until any CRD among the manifests is established."""
        items = {"apiVersion": "v1", "kind": "List", "items": list(manifests)}
        flags = ["--server-side", "--force-conflicts", "--validate=false"]
        self.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(items))
        for manifest in manifests:
            if manifest["kind"] == "CustomResourceDefinition":
                self.wait_established(manifest["metadata"]["name"])
                self.plane.backdate(manifest["metadata"]["name"])

    def crd(self, name):
        """The live CRD, or None."""
        response = self.plane.request("GET", f"{CRDS}/{name}")
        assert response.status in (200, 404), response.data
        return response.json() if response.status == 200 else None

    def wait_established(self, name):
        def established():
            conditions = self.crd(name)["status"]["conditions"] or []
            return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

        wait_for(established, f"{name} to be established")
