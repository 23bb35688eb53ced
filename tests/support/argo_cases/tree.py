"""The files of one case's repository, as data that an edit can change.

`cluster/` is what someone applies by hand, and what the gate is given. A parent Application deploys `apps/`.
"""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from posixpath import relpath

import yaml

from tests.support.builders import STRING, crd, obj, widget
from tests.support.charts import config_map, when

CRD, NAMESPACE, WIDGET = "CustomResourceDefinition", "Namespace", "Widget"
OPTIONS = "argocd.argoproj.io/sync-options"
FINALIZER = "resources-finalizer.argocd.argoproj.io"
# Each switches a template off, or for `legacy` that field of a templated CRD.
VALUES = {"crd": True, "namespace": True, "legacy": True}
_SWITCHES = {CRD: "crd", NAMESPACE: "namespace"}


@dataclass
class Tree:
    name: str
    url: str
    files: dict = field(default_factory=dict)
    # The files of other branches and of tags, by full ref name.
    refs: dict = field(default_factory=dict)
    app_file: str = "cluster/shop.yaml"

    @property
    def group(self):
        return f"{self.name}.example.com"

    @property
    def home(self):
        """The destination, which no Application manages."""
        return f"{self.name}-home"

    @property
    def team(self):
        """The Namespace that may be in Git."""
        return f"{self.name}-team"

    @property
    def app(self):
        return self.files.get(self.app_file)

    @property
    def parent(self):
        return self.files.get("cluster/root.yaml")

    @property
    def sources(self):
        spec = self.app["spec"]
        return spec.get("sources") or [spec["source"]]

    @property
    def source(self):
        return self.sources[0]

    @property
    def folder(self):
        return self.source["path"]

    def has(self, name):
        return f"{self.folder}/{name}" in self.files

    def put(self, name, content):
        self.files[f"{self.folder}/{name}"] = content

    def paths(self, kind, under=""):
        return [p for p, content in self.files.items() if content.get("kind") == kind and p.startswith(under)]

    def applications(self, under=""):
        return {self.files[p]["metadata"]["name"]: self.files[p] for p in self.paths("Application", under)}

    def remove(self, path):
        """Takes the file out of any kustomization too, and returns its content."""
        for holder in self.paths("Kustomization"):
            listed, entry = self.files[holder]["resources"], relpath(path, holder.rpartition("/")[0])
            listed[:] = [each for each in listed if each != entry]
        return self.files.pop(path)

    def new_source(self, path):
        return {"repoURL": self.url, "path": path, "targetRevision": "main"}

    def new_crd(self, without=None):
        names = "size", "colour", "legacy", "spare"
        return crd(self.group, obj(**{name: dict(STRING) for name in names if name != without}))

    def new_namespace(self):
        return {"apiVersion": "v1", "kind": NAMESPACE, "metadata": {"name": self.team}}

    def new_widget(self):
        return widget(self.group, "declared", {"size": "s", "colour": "red"}, namespace=self.home)

    def new_config_map(self, name):
        return config_map(name, namespace=self.home)

    def new_chart(self):
        self.put("Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": "1.0.0"})
        self.put("values.yaml", dict(VALUES))
        self.put("templates/settings.yaml", self.new_config_map("settings"))

    def new_kustomization(self, resources, name="kustomization.yaml"):
        kind = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
        self.put(name, kind | {"resources": resources})

    def tracking_mark(self, manifest, how):
        """What Argo CD puts on all else, and on a CRD only if Git has it."""
        owner, metadata = self.app["metadata"]["name"], manifest["metadata"]
        if how == "label":
            metadata["labels"] = {"app.kubernetes.io/instance": owner}
        else:
            mark = f"{owner}:apiextensions.k8s.io/{CRD}:{self.home}/{metadata['name']}"
            annotate(manifest, {"argocd.argoproj.io/tracking-id": mark})


def annotate(manifest, annotations):
    manifest["metadata"].setdefault("annotations", {}).update(annotations)


def spec_schema(definition):
    return definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]


def text(path, content):
    switch = _SWITCHES.get(content.get("kind"))
    if "/templates/" not in path or not switch:
        # Through JSON, so that no anchors are written.
        return yaml.safe_dump(json.loads(json.dumps(content)), sort_keys=False)
    if switch != "crd":
        return when(f".Values.{switch}", content)
    lean = deepcopy(content)
    spec_schema(lean)["properties"].pop("legacy", None)
    return when("and .Values.crd .Values.legacy", content) + when(
        "and .Values.crd (not .Values.legacy)", lean
    )
