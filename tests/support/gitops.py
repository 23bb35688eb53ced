"""A GitOps repository in Git, and the manifests that go in it."""

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from tests.support.builders import INTEGER, STRING, crd, obj

URL = "https://git.example.com/team/fleet"
SCHEMAS = {
    "1.0.0": obj(size=INTEGER, legacy=STRING),
    "1.1.0": obj(size=INTEGER, legacy=STRING, colour=STRING),
    "2.0.0": obj(size=INTEGER),
}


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

    def line(self, finding):
        """The text of the line that a finding points to."""
        return (self.folder / finding["file"]).read_text().splitlines()[finding["line"] - 1].strip()


def publish_widgets(charts, group, place, *versions):
    """1.1.0 adds a field, and 2.0.0 removes one. It returns the first chart's folder."""
    folders = [charts.create(version, **{place: [crd(group, SCHEMAS[version])]}) for version in versions]
    return folders[0]
