"""Users' machines, without the checkout's programs on PATH, and the job they install crdsafe for."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

from tests.support import binaries
from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.charts import own, write_chart
from tests.support.shell import PROJECT, Shell

DOWNLOAD_URL = "https://example.com/releases/"
FIRST, WIDER, NARROWER = obj(size=INTEGER), obj(size=INTEGER, colour=STRING), obj(colour=STRING)
# A release of a small library that constraints.txt does not name.
OTHER_PIN = "durationpy==0.11"
_HOOK_TOOLS = ("sh", "grep", "ldd", "printenv")


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([_git(), *identity, *arguments], cwd=folder, check=True, capture_output=True)


def _git():
    return binaries.common("git", "git", "2")


def without_python(plane, home, helm_version=binaries.HELM_VERSIONS[-1]):
    sh = Shell(plane, home, helm_version)
    for tool in _HOOK_TOOLS:
        (sh.tools / tool).symlink_to(shutil.which(tool))
    sh.env["PATH"] = str(sh.tools)
    return sh


def with_python(plane, home, helm_version=binaries.HELM_VERSIONS[-1]):
    """Has git and a bare `python3`, and finds packages in a local folder."""
    sh = Shell(plane, home, helm_version)
    sh.env.pop("PYTHONPATH", None)
    (sh.tools / "python3").symlink_to(Path(sys.executable).resolve())
    sh.env["PATH"] = os.pathsep.join([str(sh.tools), str(_git().parent), os.defpath])
    sh.env |= pip_settings()
    return sh


@cache
def pip_settings():
    """Points pip at wheels that are downloaded once: reading the index takes longer than installing."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    constraints = PROJECT / "constraints.txt"
    key = hashlib.sha256(repr((wanted, constraints.read_text(), sys.version)).encode()).hexdigest()[:12]

    def download(folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
        subprocess.run([*pip, "--constraint", constraints, *wanted], check=True)
        subprocess.run([*pip, "--no-deps", OTHER_PIN], check=True)

    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(binaries.cached(f"wheels-{key}", download))}


def script(sh, name, body):
    path = sh.tools / name
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def chart(sh, group, spec, version):
    return write_chart(sh.home / version, version, crds=[crd(group, spec)])


def fields(sh, group):
    [served] = sh.crd(f"widgets.{group}")["spec"]["versions"]
    return set(served["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])


def revision(sh, namespace):
    return json.loads(sh.helm("status", "shop", "-n", namespace, "-o", "json").out)["version"]


def check_helm_upgrade(sh, group, namespace):
    """The second chart has an object of a kind that it adds, which takes crdsafe's own post-renderer."""
    sh.helm("install", "shop", chart(sh, group, FIRST, "1.0.0"), "-n", namespace)
    crds = [crd(group, WIDER), crd(group, kind="Gadget")]
    wider = write_chart(sh.home / "wider", "2.0.0", crds=crds, templates=[own(widget(group, kind="Gadget"))])

    sh.helm("crdsafe", "upgrade", "shop", wider, "-n", namespace)

    assert fields(sh, group) == {"size", "colour"}
    assert revision(sh, namespace) == 2
    sh.plane.api("GET", f"/apis/{group}/v1/namespaces/{namespace}/gadgets/cart")


def check_diff_and_apply(sh, group, namespace):
    sh.apply(crd(group, FIRST))
    sh.apply(widget(group, "cart", {"size": 9}, namespace=namespace))
    sh.apply(widget(group, "search", {"size": 1}, namespace=namespace))
    capped = {**FIRST, "x-kubernetes-validations": [{"rule": "string(self.size).upperAscii() != '9'"}]}

    report = sh.crdsafe("diff", "-f", sh.write("capped.yaml", crd(group, capped)), "-o", "json", expect=3)
    [finding] = report.findings("block").values()
    assert [(hurt["name"], hurt["effect"]) for hurt in finding["objects"]] == [("cart", "invalid")]
    assert report.json()["unchecked"] == []

    sh.crdsafe("apply", "-f", sh.write("wider.yaml", crd(group, WIDER)), "--yes")
    assert fields(sh, group) == {"size", "colour"}
