"""Runs the gate on each of a repository's last commits, with no cluster, no policy and no network.

Every chart and URL is answered by a stand-in. One whose address matches `--operators` has a templated CRD
with a field named after its version, so a bump that the gate follows blocks as `field-removed`.

    python -m benchmarks.replay CLONE URL --operators 'operator|cert-manager$|kube-prometheus-stack'

The figures in docs/gitops.md are from these repositories, up to these commits. Which charts are operators,
and so which commits are bumps, is model-labelled. Red counts the ordinary commits that blocked.

    Repository                                   Bumps  Ordinary  Red  Why
    bjw-s-labs/home-ops@e183e64                      4        26    1  New helmfiles
    onedr0p/home-ops@d9078e4                         3        27    2  A helmfile's list of CRDs
    billimek/k8s-gitops@ff56e25                      4        26    0
    xunholy/k8s-gitops@c56dc9d                       2        28    0
    fluxcd/flux2-kustomize-helm-example@4f1a5b1      0        30    0
    controlplaneio-fluxcd/d2-infra@4040325          20        10    1  Releases lose their namespace
    argoproj/argocd-example-apps@0d521c6             0        30    4  A fork, and a chart that fails
    khuedoan/homelab@cb046ac                         4        26    0
    vehagn/homelab@55b728b                           8        22    0
    mitchross/talos-argocd-proxmox@38e5c2f           2        28    1  A patch misfits the stand-in
    gruberdev/homelab@e26f28f                        1        29    2  Missing files; other repositories
"""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import click

from tests.support import binaries
from tests.support.builders import STRING, crd, obj
from tests.support.plane import tied
from tests.support.shell import PROJECT

_HELM = """#!/bin/sh
[ "$1" = pull ] && PYTHONPATH={project} exec {python} -c 'import benchmarks.replay as r; r.pull()' "$@"
exec {helm} "$@"
"""


def pull():
    reference, flags = sys.argv[2], dict(word.partition("=")[::2] for word in sys.argv[3:])
    name = re.split(r"[:@]", reference.rpartition("/")[2])[0]
    version = flags.get("--version", reference)
    field = "f" + hashlib.sha256(version.encode()).hexdigest()[:6]
    definition = json.dumps(crd(re.sub(r"\W|_", "-", name.lower()) + ".example.com", obj(**{field: STRING})))
    folder = Path(flags["--destination"])
    if re.search(r"\.(ya?ml|json)$", reference):
        # Another file of the same name must not give the same CRD.
        group = hashlib.sha256(re.sub(r"v?\d+(\.\d+)+", "", reference).encode()).hexdigest()[:8]
        (folder / name).write_text(json.dumps(crd(f"g{group}.example.com", obj(**{field: STRING}))))
        return
    number = re.search(r"\d+\.\d+\.\d+", version)
    files = {
        "Chart.yaml": json.dumps(
            {"apiVersion": "v2", "name": name, "version": number[0] if number else "0.0.0"}
        )
    }
    if re.search(os.environ["CRDSAFE_OPERATORS"], name):
        files["templates/crd.yaml"] = f"{{{{ if not .Values.withoutCrds }}}}\n{definition}\n{{{{ end }}}}"
    with tarfile.open(folder / f"{name}-{field}.tgz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


@click.command()
@click.argument("repository", type=click.Path(exists=True, file_okay=False))
@click.argument("url")
@click.option("--path", default=".", help="What --gitops gets.")
@click.option("--commits", default=30, show_default=True)
@click.option("--operators", required=True, help="A pattern for the names of the charts that have CRDs.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder for each commit's report.")
def main(repository, url, path, commits, operators, keep):
    """REPOSITORY is a local clone, which is left as it is, and URL what its manifests call it."""
    with tempfile.TemporaryDirectory() as folder:
        home, clone = Path(folder), Path(folder) / "clone"

        def git(*words):
            return subprocess.run(
                ["git", "-C", clone, *words], check=True, capture_output=True, text=True
            ).stdout

        subprocess.run(["git", "clone", "--quiet", "--shared", repository, clone], check=True)
        git("remote", "set-url", "origin", url)
        (home / "helm").write_text(_HELM.format(project=PROJECT, python=sys.executable, helm=binaries.helm()))
        (home / "helm").chmod(0o755)
        programs = os.pathsep.join((folder, str(binaries.kubectl().parent), os.environ["PATH"]))
        env = {"PATH": programs, "HOME": folder, "KUBECONFIG": os.devnull, "CRDSAFE_OPERATORS": operators}
        gate = (
            Path(sys.executable).with_name("kubectl-crdsafe"),
            "diff",
            "--gitops",
            path,
            "--from",
            "HEAD~1",
            "-o",
            "json",
        )
        for line in git("log", "--first-parent", f"-{commits}", "--format=%h %s").splitlines():
            commit, began = line.split()[0], time.monotonic()
            git("checkout", "--quiet", "--force", "--detach", commit)
            isolated = tied("unshare", "--map-root-user", "--net", *gate)
            done = subprocess.run(isolated, cwd=clone, env=env, capture_output=True, text=True)
            report = json.loads(done.stdout or "{}")
            blocks = sorted({f["rule"] for f in report.get("findings", ()) if f["severity"] == "block"})
            said = " ".join(blocks) or done.stderr.strip()[-200:]
            seconds, releases = time.monotonic() - began, len(report.get("releases", ()))
            print(f"exit {done.returncode}\t{seconds:.1f} s\t{releases} releases\t{said}\t{line}", flush=True)
            if keep:
                keep.mkdir(parents=True, exist_ok=True)
                (keep / commit).write_text(done.stdout or done.stderr)


if __name__ == "__main__":
    main()
