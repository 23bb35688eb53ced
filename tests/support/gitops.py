"""A GitOps repository in Git, and the manifests that go in it."""

import os
from contextlib import chdir
from unittest import mock

import kubectl_crdsafe
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.plane import CRDS
from tests.support.stored import Objects

URL = "https://git.example.com/team/fleet"
OWN_SOURCE = {"kind": "GitRepository", "name": "flux-system"}
SCHEMAS = {
    "1.0.0": obj(size=INTEGER, legacy=STRING),
    "1.1.0": obj(size=INTEGER, legacy=STRING, colour=STRING),
    "2.0.0": obj(size=INTEGER),
}
OLD, WIDER, NARROWER = SCHEMAS


def manifest(api_version, kind, name, namespace, **body):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def helm_repository(url, namespace, name="charts"):
    return manifest("source.toolkit.fluxcd.io/v1", "HelmRepository", name, namespace, spec={"url": url})


def helm_release(namespace, version="1.0.0", name="shop", chart="shop", source=None, **spec):
    wanted = {"chart": chart, "version": version}
    wanted["sourceRef"] = source or {"kind": "HelmRepository", "name": "charts"}
    spec = {"interval": "1h", "chart": {"spec": wanted}, **spec}
    return manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace, spec=spec)


def flux_kustomization(name, path, **spec):
    source = {"kind": "GitRepository", "name": "flux-system"}
    spec = {"interval": "1h", "path": path, "prune": True, "sourceRef": source, **spec}
    return manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "flux-system", spec=spec)


def application(namespace, *sources, name="shop", **spec):
    spec |= {"source": sources[0]} if len(sources) == 1 else {"sources": list(sources)}
    spec |= {"project": "default"}
    spec["destination"] = {"server": "https://kubernetes.default.svc", "namespace": namespace}
    return manifest("argoproj.io/v1alpha1", "Application", name, "argocd", spec=spec)


def local_release(name, chart=None, namespace="default", **spec):
    """Of a chart in this checkout."""
    return helm_release(namespace, "", name, chart or f"charts/{name}", OWN_SOURCE, **spec)


def local_application(name, source=None, **spec):
    """Of the folder with its name."""
    return application("default", {"repoURL": URL, "path": name, **(source or {})}, name=name, **spec)


def git_source(name, namespace="flux-system", **spec):
    spec = {"url": URL, **spec}
    return manifest("source.toolkit.fluxcd.io/v1", "GitRepository", name, namespace, spec=spec)


def note(name="note", text="one", namespace="default"):
    return manifest("v1", "ConfigMap", name, namespace, data={"text": text})


def with_metadata(content, **metadata):
    return content | {"metadata": content["metadata"] | metadata}


def crd_for(case, version=OLD, group="example.com", **metadata):
    """A kind for each case, so that one run of the gate can judge many."""
    return crd(group, SCHEMAS[version], kind=case.capitalize(), metadata=metadata)


def put_in_use(sh, namespace, *crds):
    """Create each CRD, and an object with the field that 2.0.0 removes."""
    for each in crds:
        sh.plane.api("POST", CRDS, each)
    for each in crds:
        sh.wait_established(each["metadata"]["name"])
        objects = Objects(sh.plane, each["spec"]["group"], namespace, each["spec"]["names"]["kind"])
        objects.apply("cart", {"size": 1, "legacy": "x"})


def diff_here(sh, **keywords):
    """The Python API with the shell's tools and cluster, which saves starting a process."""
    with mock.patch.dict(os.environ, sh.env, clear=True), chdir(sh.home):
        return kubectl_crdsafe.diff(kubeconfig=sh.env["KUBECONFIG"], **keywords)


def _short_name(release):
    is_path = release.kind in ("File", "Chart", "Manifests")
    return release.name if is_path else release.name.rpartition("/")[2]


def plans(plan):
    """Each release's own plan, by its path, or its name without the namespace."""
    return {_short_name(release): release.plan for release in plan.releases}


def blocks(plan):
    """The rules that block, for each release that is blocked."""
    rules = {name: {finding.rule.id for finding in own.blockers} for name, own in plans(plan).items()}
    return {name: " ".join(sorted(found)) for name, found in rules.items() if found}


def not_checked(plan):
    return "\n".join(gap.reason for gap in plan.unchecked)


class Repository:
    def __init__(self, sh, name="fleet"):
        self.sh, self.folder = sh, sh.home / name
        self.folder.mkdir()
        self.git("init", "--initial-branch=main")
        self.git("remote", "add", "origin", f"{URL}.git")

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        return self.sh.run("git", *identity, "-C", self.folder, *arguments)

    def write(self, name, *manifests):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(manifests[0] if isinstance(manifests[0], str) else dump_documents(manifests))
        return path

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=change")

    def gate(self, *arguments, expect=0, output="json", start="."):
        path = self.folder / start
        return self.sh.crdsafe("diff", "--gitops", path, *arguments, "-o", output, expect=expect)

    def judge(self, start="cluster", **keywords):
        """Against the cluster and `main`."""
        return diff_here(self.sh, gitops=self.folder / start, **{"base": "main", **keywords})

    def judge_offline(self, start="cluster", **keywords):
        return diff_here(self.sh, gitops=self.folder / start, **{"baseline": "main", **keywords})

    def remove(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def line(self, finding):
        """The text of the line that a finding points to."""
        return (self.folder / finding["file"]).read_text().splitlines()[finding["line"] - 1].strip()


def publish_widgets(charts, group, place, *versions):
    """1.1.0 adds a field, and 2.0.0 removes one. It returns the first chart's folder."""
    folders = [charts.create(version, **{place: [crd(group, SCHEMAS[version])]}) for version in versions]
    return folders[0]
