"""Reads what `-f` names (files, folders, pipes and standard input), and finds the CRDs in it.

Other kinds are ignored, so a wrong input would pass for a safe one. Hence the many refusals and warnings:
for charts, templates, joined documents, and CRDs that the rest of the code could not safely walk.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from kubectl_crdsafe.codec.yaml_load import ParseError, load_numbered, to_utf8
from kubectl_crdsafe.codec.yaml_marks import Lines
from kubectl_crdsafe.codec.yaml_tree import MAX_BYTES
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.crds.shape import find_flaw
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import (
    CRDS,
    Document,
    Json,
    ObjectName,
    ObjectPath,
    annotations_of,
    dig,
    group_version_of,
    list_items,
)
from kubectl_crdsafe.schema.diff import canonical
from kubectl_crdsafe.words import counted, some_of

SUFFIXES = (".yaml", ".yml", ".json")
_LISTS_OF_CRDS = ("List", f"{CRDS.kind}List")
_KUSTOMIZE = "kustomize.config.k8s.io"
_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_TOP_LEVEL_LINE = re.compile(rb"""\n((?P<separator>---)|kind: +["']?(?P<kind>\w+)|(?P<body>spec|items):)""")
_SCHEMA_KEY = re.compile(rb"""openAPIV3Schema["']?\s*:""")
_PASS_THE_CHART = "Pass the chart itself, without -f, so that Helm renders it."
_HELM_ACTION = re.compile(r'\{\{[^{}]*?(\.(Values|Release|Chart|Capabilities)\b|\b(include|template) \\")')
_RELEASE_KINDS = {
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
}


def read_manifests(paths: Sequence[str]) -> list[Document]:
    """The manifests under `paths`, in order. `-` is standard input."""
    return [document for path in dict.fromkeys(paths) for document in _read_path(path)]


def parse_manifests(data: bytes | str, origin: str) -> list[Document]:
    """The manifests in a stream of YAML or JSON, with each list replaced by its items."""
    text = to_utf8(data, origin)
    try:
        values = load_numbered(text, origin)
    except ParseError as error:
        if error.language == "YAML":
            _refuse_template(text, origin, error.lines)
        raise
    documents: list[Document] = []
    for index, (line, value) in enumerate(values):
        found = _flatten(value, origin, [f"document {index + 1}"] if len(values) > 1 else [], (index,))
        documents += [replace(document, line=line) for document in found]
    _refuse_joined_documents(text, origin)
    # Only a second parse can tell the line of an item, or of one JSON value among several.
    has_own_lines = len({line for line, _ in values}) == len(values)
    if all(is_crd(each.manifest) or (has_own_lines and len(each.place) == 1) for each in documents):
        return documents
    lines = Lines(text.decode())
    return [replace(each, line=lines.of(each.place) or each.line) for each in documents]


def _read_path(path: str) -> list[Document]:
    if path == "-":
        return _parse_given(_read_stdin(), "standard input", "Check the command that feeds it.")
    if _URL.match(path):
        remedy = "Download it first, or pipe it to -f -. If it is a chart, pass it without -f."
        raise InputError(f"{path} is a URL, and -f reads only files, folders and standard input", remedy)
    if not path:
        raise InputError("the path of a manifest is empty", "Name a file or folder, or - for standard input.")
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where access is denied
        return _read_folder(Path(path))
    documents = _parse_given(read_file(Path(path)), path, "Check the command or download that wrote it.")
    return [replace(document, file=path) for document in documents]


def _parse_given(data: bytes, origin: str, if_empty: str) -> list[Document]:
    if data.startswith(_GZIP_MAGIC):
        remedy = "If it is a chart, pass it without -f. Otherwise unpack it first."
        raise InputError(f"{origin} is a compressed archive, not a manifest", remedy)
    text = to_utf8(data, origin)
    if not text or text.isspace():
        raise InputError(f"{origin} is empty", if_empty)
    return [replace(document, data=data) for document in parse_manifests(text, origin)]


def _read_stdin() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("nothing is piped to standard input", "Pipe manifests in, or name a file.")
    try:
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable("standard input", error) from None


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(str(path), error) from None


def unreadable(origin: str, error: OSError) -> InputError:
    next_step = "Check its permissions." if isinstance(error, PermissionError) else "Check the path."
    return InputError(f"cannot read {origin}: {(error.strerror or str(error)).lower()}", next_step)


def _read_folder(folder: Path) -> list[Document]:
    documents = []
    for path in _manifest_files(folder, set()):
        data = read_file(path)
        try:
            documents += [
                replace(each, file=str(path), data=data) for each in parse_manifests(data, str(path))
            ]
        except InputError:
            if not _belongs_to_another_tool(path.relative_to(folder)) or _holds_schema(data):
                raise
    documents = [document for document in documents if group_version_of(document.manifest)[0] != _KUSTOMIZE]
    if not documents:
        remedy = "Name a folder with manifests in .yaml, .yml or .json files."
        raise InputError(f"{folder} holds no manifests", remedy)
    return documents


def _manifest_files(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links to folders, each once."""
    visited.add(folder.resolve())
    try:
        entries = [(path, path.is_dir()) for path in sorted(folder.iterdir())]
    except OSError as error:
        raise unreadable(str(folder), error) from None
    if (folder / "Chart.yaml", False) in entries:
        raise InputError(f"{folder} is a Helm chart, not a folder of manifests", _PASS_THE_CHART)
    for path, is_folder in entries:
        if is_folder and path.resolve() not in visited:
            yield from _manifest_files(path, visited)
        elif not is_folder and path.suffix.lower() in SUFFIXES:
            yield path


def _belongs_to_another_tool(path: Path) -> bool:
    hidden = any(part.startswith(".") for part in path.parts)
    return hidden or path.stem in ("kustomization", "kustomizeconfig")


def _holds_schema(data: bytes) -> bool:
    """Every v1 CRD has one. Dropping the zero bytes finds it in UTF-16 too."""
    return bool(_SCHEMA_KEY.search(data.replace(b"\0", b"")))


def _flatten(value: Any, file: str, position: list[str], place: ObjectPath) -> Iterator[Document]:
    origin = f"{file} ({', '.join(position)})" if position else file
    manifest = _as_manifest(value, origin, whole_file=not position)
    kind, items = manifest["kind"], list_items(manifest)
    if items is None:
        # A custom kind may be called AccessList without being a list.
        if kind not in _LISTS_OF_CRDS and not (kind.endswith("List") and "items" in manifest):
            yield Document(manifest, origin, place=place)
        elif manifest.get("items", "missing") is not None:
            problem = f"{origin} is a {kind} without a list of items"
            raise InputError(problem, "Put the manifests under items.")
        return
    annotations = annotations_of(manifest)
    for number, item in enumerate(items, 1):
        for document in _flatten(item, file, [*position, f"item {number}"], (*place, "items", number - 1)):
            yield replace(document, list_annotations=annotations if isinstance(annotations, dict) else {})


def _as_manifest(value: Any, origin: str, *, whole_file: bool) -> Json:
    problem = f"{origin} is not a Kubernetes manifest"
    if isinstance(value, list):
        remedy = "Separate manifests with ---, or make them the items of a List."
        raise InputError(f"{problem}: it is a bare list", remedy)
    if not isinstance(value, dict):
        raise InputError(f"{problem}: it is plain text", "Check the command or download that wrote it.")
    missing = [key for key in ("apiVersion", "kind") if not (value.get(key) and isinstance(value[key], str))]
    if not missing:
        return value
    problem += f": it has no {' or '.join(missing)}"
    if missing == ["kind"] and value["apiVersion"] in ("v1", "v2") and {"name", "version"} <= value.keys():
        raise InputError(f"{origin} describes a Helm chart", "Pass the chart's folder, without -f.")
    if whole_file and not {"metadata", "spec"} <= value.keys():
        raise InputError(problem, "If it holds Helm values, pass it with --values, next to the chart.")
    raise InputError(problem, f"Add {' and '.join(missing)}, or remove it.")


def _refuse_template(text: bytes, origin: str, faulty_lines: range) -> None:
    """Descriptions may hold `{{ }}` too, so only braces where the YAML broke mark a template."""
    lines = text.split(b"\n", faulty_lines[-1])
    for number in (faulty_lines[0], faulty_lines[-1]):
        if b"{{" in lines[number - 1]:
            problem = f"{origin}, line {number}: not valid YAML: it looks like an unrendered Helm template"
            raise InputError(problem, _PASS_THE_CHART)


def _refuse_joined_documents(text: bytes, origin: str) -> None:
    """Of two manifests with no `---` between them, the keys of the second overwrite the first."""
    kind, bodies = "", 0
    for found in _TOP_LEVEL_LINE.finditer(b"\n" + text):
        if found["separator"]:
            kind, bodies = "", 0
            continue
        earlier, kind = kind, found["kind"].decode() if found["kind"] else kind
        bodies += bool(found["body"])
        if earlier in (CRDS.kind, *_LISTS_OF_CRDS) and (kind != earlier or bodies > 1):
            line = text.count(b"\n", 0, found.start()) + 1
            problem = f"{origin}, line {line}: this key would overwrite the {earlier} above it"
            raise InputError(problem, "Put a line of --- between manifests.")


def as_crd(document: Document, placement: Placement) -> Crd:
    manifest = document.manifest
    name = dig(manifest, "metadata", "name")
    subject = f"{document.origin}: {f'CRD {name}' if name and isinstance(name, str) else 'a CRD'}"
    api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
    if api_version == f"{CRDS.group}/v1beta1":
        problem = f"{subject} is {api_version}, which Kubernetes has not served since 1.22"
        raise InputError(problem, f"Use a newer release of it, or convert it to {CRDS.api_version}.")
    if (api_version, kind) != (CRDS.api_version, CRDS.kind):
        problem = f"{subject} has apiVersion {api_version} and kind {kind}"
        raise InputError(problem, f"Make them {CRDS.api_version} and {CRDS.kind}.")
    if flaw := find_flaw(manifest):
        raise InputError(f"{subject} is malformed: {flaw}", "Correct it and run again.")
    return Crd(
        _with_null_labels_empty(manifest),
        placement,
        document.origin,
        list_annotations=document.list_annotations,
    )


def _with_null_labels_empty(manifest: Json) -> Json:
    """The server stores a null label or annotation as an empty string."""
    metadata = dict(manifest["metadata"])
    for section in ("labels", "annotations"):
        if metadata.get(section):
            metadata[section] = {key: value or "" for key, value in metadata[section].items()}
    return manifest | {"metadata": metadata}


def crds_in_files(documents: Sequence[Document]) -> list[Crd]:
    """The CRDs among `documents`, each once."""
    crds: dict[str, Crd] = {}
    for document in documents:
        if not _meant_as_crd(document.manifest):
            continue
        _refuse_quoted_template(document)
        crd = as_crd(document, Placement.FILE)
        first = crds.setdefault(crd.name, crd)
        # Unlike `==`, this tells `true` from `1`.
        if first is not crd and canonical(first.manifest) != canonical(crd.manifest):
            problem = f"two different CRDs are named {crd.name}: in {first.origin} and in {crd.origin}"
            raise InputError(problem, "Pass only the one that you want.")
    return list(crds.values())


def _meant_as_crd(manifest: Json) -> bool:
    """Other kinds are ignored, so a typo in the kind or the group must not make a CRD one of them."""
    kind = str(manifest.get("kind"))
    return kind.lower() == CRDS.kind.lower() or group_version_of(manifest)[0] == CRDS.group


def _refuse_quoted_template(document: Document) -> None:
    """A template whose actions are all in quotes is valid YAML. Schemas may hold braces of their own."""
    metadata, spec = document.manifest.get("metadata"), document.manifest.get("spec")
    annotations = dig(metadata, "annotations")
    parts = [dig(metadata, "name"), dig(metadata, "labels"), dig(spec, "group"), dig(spec, "conversion")]
    if isinstance(annotations, dict):
        parts += [value for key, value in annotations.items() if key != LAST_APPLIED]
    if _HELM_ACTION.search(orjson.dumps(parts).decode()):
        raise InputError(f"{document.origin}: an unrendered Helm template", _PASS_THE_CHART)


NO_CRDS = rule(
    "no-crds",
    Severity.WARN,
    "The manifests hold no CRD",
    "Other kinds are ignored, so nothing was checked. The path may be wrong.",
)
RELEASE_NOT_RENDERED = rule(
    "release-not-rendered",
    Severity.WARN,
    "The manifests hold a Flux or Argo CD release, which `-f` does not render",
    "The CRDs of its chart were not checked. `diff --gitops` renders each release as its deployer would.",
)


def input_findings(documents: Sequence[Document]) -> Iterator[Finding]:
    manifests = [document.manifest for document in documents]
    if not any(map(is_crd, manifests)):
        message = f"there is no CRD in {counted(len(manifests), 'manifest')}, so nothing was checked"
        yield Finding(NO_CRDS, Severity.WARN, "", message)
    releases = [m for m in manifests if (group_version_of(m)[0], m["kind"]) in _RELEASE_KINDS]
    if names := [f"{release['kind']} {ObjectName.of(release)}" for release in releases]:
        remedy = "To render and check what Flux and Argo CD deploy, use diff with --gitops in place of -f."
        yield Finding(RELEASE_NOT_RENDERED, Severity.WARN, "", f"not checked: {some_of(names)}", remedy)
