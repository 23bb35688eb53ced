"""Turns a folder into manifests. Kustomize gets a copy of the vetted files, and never the checkout."""

import hashlib
import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.programs import kustomize
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.crds.read.manifests import parse_manifests
from kubectl_crdsafe.crds.read.render import file_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.decide.substitution import substituted
from kubectl_crdsafe.features.gitops.model.deployment import Files, Folder
from kubectl_crdsafe.features.gitops.model.fields import Fields
from kubectl_crdsafe.features.gitops.read.checkout import joined
from kubectl_crdsafe.features.gitops.read.folders import KUSTOMIZATION_NAMES, parse_kustomization
from kubectl_crdsafe.features.gitops.read.once import Once
from kubectl_crdsafe.kube.objects import Document, Json, dig

_ORIGIN = "config.kubernetes.io/origin"


class Builder:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._built: Once[list[Document]] = Once()

    def build(self, folder: Folder) -> list[Document]:
        contents = {name: hashlib.sha256(data).hexdigest() for name, data in folder.files.items()}
        key = repr(replace(folder, files={})), repr(contents)
        return self._built.get(
            key, lambda: [substituted(d, folder.variables) for d in self._documents(folder)]
        )

    def patched(self, documents: Sequence[Document], kustomization: Json) -> list[Document]:
        """A chart's render, after one of Flux's post-renderers."""
        origins = {f"{number}.yaml": document.origin for number, document in enumerate(documents)}
        files = {
            name: dump_documents([d.manifest]).encode() for name, d in zip(origins, documents, strict=True)
        }
        built = self._kustomized(
            Folder(".", files, kustomization | {"resources": list(files)}), "run its postRenderers"
        )
        return [replace(document, origin=origins.get(document.origin, "the chart")) for document in built]

    def _documents(self, folder: Folder) -> list[Document]:
        if folder.refusal:
            raise InputError(
                folder.refusal,
                "Commit plain files in its place, or check the output of a build with --gitops.",
            )
        if folder.kustomization is None:
            documents = [d for name, data in folder.files.items() for d in _manifests_in(data, name)]
        else:
            documents = self._kustomized(folder, f"build {folder.path}")
        return list(map(well_formed, documents))

    def _kustomized(self, folder: Folder, doing: str) -> list[Document]:
        # Rewritten as they were parsed, so that Kustomize cannot read more into them than was vetted.
        parsed = {
            name: parse_kustomization(data, name)
            for name, data in folder.files.items()
            if posixpath.basename(name) in KUSTOMIZATION_NAMES
        }
        own = next((name for name in parsed if joined(name, "..") == folder.path), None)
        parsed[own or joined(folder.path, KUSTOMIZATION_NAMES[0])] = {
            **(folder.kustomization or {}),
            "buildMetadata": ["originAnnotations"],
        }
        copy = staged(
            {**folder.files, **{name: orjson.dumps(k) for name, k in parsed.items()}}, self._scratch
        )
        try:
            output = kustomize(copy / folder.path, doing)
        except InputError as error:
            raise InputError(error.problem.replace(f"{copy}/", ""), error.next_step) from None
        return [_with_origin(d, folder) for d in file_documents(output, f"the build of {folder.path}")]


def staged(files: Files, scratch: Path) -> Path:
    copy = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    for name, data in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(data)
    return copy


def well_formed(document: Document) -> Document:
    try:
        metadata = Fields(document.manifest)["metadata"]
        metadata.text("name"), metadata.text("namespace"), metadata["labels"], metadata["annotations"]
    except InputError as error:
        raise InputError(f"{document.origin}: {error.problem}", error.next_step) from None
    return document


def _manifests_in(data: bytes, origin: str) -> list[Document]:
    """A repository also holds values and other tools' settings, which are no concern here."""
    text = data.replace(b"\0", b"")
    if not (b"metadata" in text and b"kind" in text):
        return []
    try:
        documents = parse_manifests(data, origin)
    except InputError:
        if any(dig(top, "kind") and dig(top, "metadata") for top in load_documents(data, origin)):
            raise
        return []
    return [replace(document, origin=origin) for document in documents]


def _with_origin(document: Document, folder: Folder) -> Document:
    annotations = dig(document.manifest, "metadata", "annotations") or {}
    told = next(iter(load_documents(annotations.pop(_ORIGIN, ""), document.origin)), None)
    if not annotations:
        document.manifest["metadata"].pop("annotations", None)
    path = dig(told, "path") or dig(told, "configuredIn") or KUSTOMIZATION_NAMES[0]
    return replace(document, origin=joined(folder.path, str(path)))
