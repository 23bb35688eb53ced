"""Turns what Helm rendered into a `Source`."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from kubectl_crdsafe.codec.yaml_load import ParseError, load_documents
from kubectl_crdsafe.crds.model.source import ChartVersion, HelmOptions, Source
from kubectl_crdsafe.crds.read.crd_manifests import as_crd
from kubectl_crdsafe.kube.crd import Placement, is_crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import CRDS, Document, annotations_of, dig, flattened
from kubectl_crdsafe.kube.release import Release

# Helm writes one such line per template document, but only one per file of `crds/`.
_SOURCE_LINE = re.compile(r"^---\r?\n# Source: (.+?)\r?$", re.MULTILINE)
_SEPARATOR = re.compile(r"^---\s*?\n", re.MULTILINE)
_API_GROUP = re.compile(r"""apiVersion["']?\s*:\s*["']?(?:([\w.-]+)/)?""")
_IN_CRDS_FOLDER = re.compile(r"[^/]+(/charts/[^/]+)*/crds/")


def documents_of(manifest: str, origin: str) -> tuple[Document, ...]:
    """The objects in a Helm manifest, each with the chart file that it came from where Helm says so."""
    pieces = [origin, *_SOURCE_LINE.split(manifest)]
    files = zip(pieces[::2], pieces[1::2], strict=True)
    return tuple(document for name, text in files for document in _rendered_documents(text, name))


def _rendered_documents(text: str, origin: str) -> list[Document]:
    """Helm's parser overlooks some faults, such as stray text. Built-in objects can go unread."""
    try:
        return file_documents(text, origin)
    except ParseError:
        pieces = _SEPARATOR.split(text)
        if len(pieces) > 1:
            return [document for piece in pieces for document in _rendered_documents(piece, origin)]
        groups = _API_GROUP.findall(text)
        if not groups or CRDS.group in groups or not all(map(is_built_in, groups)):
            raise
        return []


def file_documents(data: bytes | str, origin: str) -> list[Document]:
    return [
        Document(found, origin, None if found is top else annotations_of(top))
        for top in load_documents(data, origin)
        for found in flattened(top)
    ]


def hooks_of(release: Release) -> tuple[Document, ...]:
    return tuple(
        d for hook in release.hooks for d in documents_of(hook["manifest"], hook.get("path", "a hook"))
    )


def crds_folder_of(release: Release, wanted: Callable[[bytes], bool] = bool) -> list[Document]:
    """The chart's own `crds/`, or the files there whose text is `wanted`. A release holds no subchart's."""
    return [
        document
        for file in dig(release.record, "chart", "files") or ()
        if file["name"].startswith("crds/") and file["name"].lower().endswith((".yaml", ".yml", ".json"))
        if wanted(text := base64.b64decode(file.get("data") or ""))
        for document in file_documents(text, f"{release.chart_name}/{file['name']}")
    ]


def chart_of(release: Release) -> ChartVersion:
    return ChartVersion(release.chart_name, release.chart_version)


def source_of(documents: Iterable[Document], chart: ChartVersion | None) -> Source:
    crds = []
    objects: list[Document] = []
    extras: list[Document] = []
    for document in documents:
        in_folder = _IN_CRDS_FOLDER.match(document.origin)
        if not is_crd(document.manifest):
            (extras if in_folder else objects).append(document)
        elif in_folder:
            crds.append(as_crd(document, Placement.CRDS_FOLDER))
        elif events := document.helm_annotations.get(HELM_HOOK):
            in_list = document.list_annotations is not None
            crds.append(replace(as_crd(document, Placement.HOOK), hook_events=events, in_list=in_list))
        else:
            crds.append(as_crd(document, Placement.TEMPLATE))
    return Source(tuple(crds), chart, tuple(objects), tuple(extras))


def firing_hooks(release: Release, options: HelmOptions, verb: str) -> tuple[Document, ...]:
    return tuple(d for d in hooks_of(release) if options.fires(d.helm_annotations.get(HELM_HOOK, ""), verb))
