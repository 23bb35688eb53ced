"""Folders of manifests: gathering the files that one needs, and building it.

Gathering builds nothing, so folders are cheap to compare. A kustomization can fetch URLs and run plugins, so
Kustomize gets a copy of the vetted files, and never the checkout. Its charts and URLs are brought in for it.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from kubectl_crdsafe.clients.programs import kustomize
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.crds.manifests import parse_manifests
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.chart_store import is_chart, local_chart, remote_chart, staged
from kubectl_crdsafe.features.gitops.checkout import Checkout, MissingError, joined, parent_of
from kubectl_crdsafe.features.gitops.deployment import Chart, Deployment, Folder
from kubectl_crdsafe.features.gitops.fields import Declared, Fields
from kubectl_crdsafe.features.gitops.once import Once
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, annotations_of, dig
from kubectl_crdsafe.releases.render import file_documents
from kubectl_crdsafe.releases.values import parse_values

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
_PLUGIN_KEYS = {"generators", "transformers", "validators"}
_INLINE_KEYS = {*_PLUGIN_KEYS, "patchesstrategicmerge", "paths"}
# The keys under which a kustomization, or the settings of one of its built-in plugins, name a file.
_PATH_KEYS = {
    *("resources", "bases", "components", "crds", "configurations", "patchesstrategicmerge"),
    *("path", "paths", "files", "envs", "env", "targetfilepath", *_PLUGIN_KEYS),
}
# Under these, `path` is a path into an object, or any key is the user's own.
_NO_FILES_UNDER = re.compile(r".*(fieldspecs|labels|annotations)|fields|replicas|metadata")
_REMOTE = re.compile(r"://|::|\?|^[\w.-]+@|^(?i:github\.com)[:/]")
# Any other address is a Git repository.
_REMOTE_FILE = re.compile(r"https?://[^?#]+\.(ya?ml|json)(\?(?!ref=|version=).*)?")
_HELM_SWITCHES = {"skipHooks": "--no-hooks", "skipTests": "--skip-tests"}
_MANY_FILES = 100
_ORIGIN = "config.kubernetes.io/origin"


def kustomization_in(checkout: Checkout, folder: str) -> str | None:
    prefix = "" if folder == "." else f"{folder}/"
    return next(filter(checkout.is_file, (prefix + name for name in KUSTOMIZATION_NAMES)), None)


def is_only_a_chart(checkout: Checkout, path: str) -> bool:
    return is_chart(checkout, path) and not kustomization_in(checkout, path)


def entries_under(checkout: Checkout, folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The files with one of the suffixes, and the topmost folders that have a kustomization or a chart."""
    for path, is_folder in checkout.children(folder):
        if is_folder and not (kustomization_in(checkout, path) or is_chart(checkout, path)):
            yield from entries_under(checkout, path, suffixes)
        elif is_folder or path.endswith(suffixes):
            yield path


def holds_manifests(checkout: Checkout, file: str) -> bool:
    """A repository also holds values and other tools' settings."""
    text = checkout.text(file)
    return b"kind" in text and b"apiVersion" in text


def plain_folder(checkout: Checkout, path: str, files: Sequence[str]) -> Folder:
    read = {file: checkout.read(file) for file in files if holds_manifests(checkout, file)}
    return Folder(path, read, resources=frozenset(read), real_paths=_real_paths(checkout, read))


def kustomized_folder(checkout: Checkout, path: str, additions: Json) -> Folder:
    """`additions` are the deployer's. With no kustomization in the folder, it gets one as Flux writes it."""
    inputs = _Inputs(checkout)
    if file := kustomization_in(checkout, path):
        own = inputs.parsed(file)
    else:
        # Flux's archives have no links.
        found = (e for e in entries_under(checkout, path, (".yaml", ".yml")) if e not in checkout.links)
        entries = [entry for entry in found if _is_resource(checkout, entry)]
        if not entries or not (any(additions.values()) or any(map(checkout.is_folder, entries))):
            return plain_folder(checkout, path, entries)
        own = {"resources": [f"./{posixpath.relpath(entry, path)}" for entry in entries]}
    inputs.add_kustomization(file or joined(path, KUSTOMIZATION_NAMES[0]), _with_additions(own, additions))
    return Folder(
        path,
        inputs.files,
        inputs.kustomizations,
        inputs.brought_in,
        refusal=next((error.problem for error in inputs.refusals), ""),
        reaches_out=bool(inputs.brought_in) or not all(isinstance(e, MissingError) for e in inputs.refusals),
        resources=frozenset(inputs.resources),
        real_paths=_real_paths(checkout, inputs.files),
    )


def _with_additions(own: Json, additions: Json) -> Json:
    whole = dict(own)
    for key, value in additions.items():
        if isinstance(value, list) and isinstance(own.get(key), list):
            whole[key] = own[key] + value
        elif isinstance(value, dict) and isinstance(own.get(key), dict):
            whole[key] = own[key] | value
        elif value:
            whole[key] = value
    return whole


def _real_paths(checkout: Checkout, files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: real for name in files if (real := checkout.files[name].path) != name}


@lru_cache(maxsize=4096)
def parse_kustomization(data: bytes, origin: str) -> Json:
    content: object = next(iter(load_documents(data, origin)), {})
    if not isinstance(content, dict):
        raise InputError(f"{origin} is not a kustomization", "Correct it.")
    return content


def _is_resource(checkout: Checkout, entry: str) -> bool:
    if checkout.is_folder(entry):
        return not is_only_a_chart(checkout, entry)
    return holds_manifests(checkout, entry)


class _Inputs:
    """Every file that Kustomize would load. What it must not load or run is noted, and the search goes on."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self.files: dict[str, bytes] = {}
        self.kustomizations: dict[str, Json] = {}
        self.brought_in: dict[str, Chart | str] = {}
        self.resources: set[str] = set()
        self.refusals: list[InputError] = []

    def parsed(self, file: str) -> Json:
        self.files[file] = self._checkout.read(file)
        return parse_kustomization(self.files[file], file)

    def add_kustomization(self, file: str, kustomization: Json) -> None:
        folder, fields = parent_of(file), Fields(kustomization, f"{file}: ")
        local = {
            key: value for key, value in kustomization.items() if key not in ("helmCharts", "helmGlobals")
        }
        self.kustomizations[file] = local
        try:
            if "helmCharts" in kustomization or "://" in str(kustomization.get("resources")):
                urls = list(filter(_REMOTE_FILE.fullmatch, fields.texts("resources")))
                home = joined(folder, fields["helmGlobals"].text("chartHome", "charts"))
                charts = (self._chart(each, folder, home) for each in fields.each("helmCharts"))
                wanted: list[Chart | str] = [*urls, *charts]
                brought = {f"brought-in-{n}.yaml": each for n, each in enumerate(wanted)}
                self.brought_in |= {joined(folder, name): each for name, each in brought.items()}
                local["resources"] = [*(r for r in fields.texts("resources") if r not in urls), *brought]
        except InputError as error:
            self.refusals.append(error)
        self._add_named_in(local, folder)

    def _chart(self, entry: Fields, folder: str, home: str) -> Chart:
        checkout, name, repository = self._checkout, entry.required("name"), entry.text("repo")
        version = entry.text("version", ">0.0.0-0" if entry.flag("devel") else "")
        path = joined(home, f"{name}-{version}/{name}" if repository and version else name)
        is_local = is_chart(checkout, path) or not repository
        address = local_chart(checkout, path) if is_local else remote_chart(name, repository, version)

        def values_in(file: str) -> Json:
            if _REMOTE.search(file):
                raise InputError(f"{folder} takes values from a URL, which is outside the checkout")
            return parse_values(checkout.read(joined(folder, file)), joined(folder, file))

        inline, own = entry["valuesInline"].whole(), entry.text("valuesFile")
        given: Json | str = values_in(own) if own else "values.yaml"
        orders = {"merge": [inline, given], "replace": [inline or given]}
        layers = orders.get(entry.text("valuesMerge"), [given, inline] if own else [inline])
        layers += map(values_in, entry.texts("additionalValuesFiles"))
        flags = [f"--api-versions={each}" for each in entry.texts("apiVersions")]
        flags += [f"--kube-version={entry.text('kubeVersion')}"] if entry.text("kubeVersion") else []
        flags += [flag for key, flag in _HELM_SWITCHES.items() if entry.flag(key)]
        release = ObjectName(entry.text("namespace"), entry.text("releaseName", "release-name"))
        crds = entry.flag("includeCRDs")
        if unread := Declared(name, entry, "debug").unread():
            raise InputError(f"{min(unread)} is not understood")
        return Chart(
            address, release, {}, (*flags,), (*layers,), ignores_missing_files=True, inlines_crds=crds
        )

    def _add_named_in(self, settings: Any, folder: str, key: str = "") -> None:
        if isinstance(settings, dict):
            for name, value in settings.items():
                # Kustomize matches keys in any case.
                if not _NO_FILES_UNDER.fullmatch(name.casefold()):
                    self._add_named_in(value, folder, name.casefold())
        elif isinstance(settings, list):
            for item in settings:
                self._add_named_in(item, folder, key)
        elif isinstance(settings, str) and settings and key in _PATH_KEYS:
            try:
                self._add(settings.split("=", 1)[-1] if key == "files" else settings, folder, key)
            except InputError as error:
                self.refusals.append(error)

    def _add(self, name: str, folder: str, key: str) -> None:
        if key in _INLINE_KEYS and re.search(r"""kind["']?\s*:""", name):
            self._add_plugins(name.encode(), folder, key)
            return
        if _REMOTE.search(name):
            raise InputError(
                f"{folder} loads {re.sub(r'//[^/]*@', '//', name)}, which is outside the checkout"
            )
        if (path := joined(folder, name)) in self.brought_in:
            return
        if path in self._checkout.files or not self._checkout.is_folder(path):
            self.files[path] = self._checkout.read(path)
            if key == "resources":
                self.resources.add(path)
            elif key in _PLUGIN_KEYS:
                self._add_plugins(self.files[path], folder, key)
        elif key in _PLUGIN_KEYS:
            raise InputError(f"{folder} takes {key} from a folder, which is not supported")
        elif not (file := kustomization_in(self._checkout, path)):
            raise MissingError(f"{folder} names the folder {path}, which has no kustomization")
        elif file not in self.kustomizations:
            self.add_kustomization(file, self.parsed(file))

    def _add_plugins(self, data: bytes, folder: str, key: str) -> None:
        origin = f"the {key} of {folder}"
        for plugin in load_documents(data, origin):
            if not isinstance(plugin, dict):
                raise InputError(f"{origin} hold text that is no manifest")
            if key in _PLUGIN_KEYS:
                if plugin.get("apiVersion") != "builtin":
                    raise InputError(f"{origin} name a Kustomize plugin, which is never run")
                self._add_named_in(plugin, folder)


class Builder:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._built: Once[list[Document]] = Once()

    def build(self, folder: Folder, brought_in: Mapping[str, list[Document]]) -> list[Document]:
        """Before any substitution."""
        if folder.kustomizations and not _is_long_list(folder):
            files = {
                name: dump_documents(d.manifest for d in each).encode() for name, each in brought_in.items()
            }
            whole = replace(folder, files={**folder.files, **files})
            key = folder.path, tuple(whole.files.items()), repr(folder.kustomizations)
            documents = self._built.get(key, lambda: self._kustomized(whole, f"build {folder.path}"))
        else:
            listed = (name for name in folder.files if name not in folder.kustomizations)
            documents = [d for name in listed for d in manifests_in(folder.files[name], name)]
        moved = folder.real_paths
        return [replace(d, origin=moved[d.origin]) if d.origin in moved else d for d in documents]

    def patched(self, documents: Sequence[Document], kustomization: Json) -> list[Document]:
        """A chart's render, after one of Flux's post-renderers."""
        origins = {f"{n}.yaml": d.origin for n, d in enumerate(documents)}
        files = {f"{n}.yaml": dump_documents([d.manifest]).encode() for n, d in enumerate(documents)}
        folder = Folder(".", files, {KUSTOMIZATION_NAMES[0]: kustomization | {"resources": list(files)}})
        built = self._kustomized(folder, "run its postRenderers")
        return [replace(document, origin=origins.get(document.origin, "the chart")) for document in built]

    def _kustomized(self, folder: Folder, doing: str) -> list[Document]:
        # Rewritten as they were parsed, so that Kustomize cannot read more into them than was vetted.
        traced = {"buildMetadata": ["originAnnotations"]}
        rewritten = {
            name: orjson.dumps(kustomization | traced if parent_of(name) == folder.path else kustomization)
            for name, kustomization in folder.kustomizations.items()
        }
        copy = staged({**folder.files, **rewritten}, self._scratch)
        try:
            output = kustomize(copy / folder.path, doing)
        except InputError as error:
            raise InputError(error.problem.replace(f"{copy}/", ""), error.next_step) from None
        built = file_documents(output, f"the build of {folder.path}")
        return [well_formed(_with_origin(document, folder)) for document in built]


def own_manifests(deployment: Deployment) -> list[Document]:
    """What its folders' files hold, with no patch applied, for where they cannot be built."""
    found: list[Document] = []
    for folder in deployment.folders:
        for file in sorted(folder.resources):
            with suppress(InputError):
                found += manifests_in(folder.files[file], file)
    return found


def _is_long_list(folder: Folder) -> bool:
    """Kustomize is slow on many files. Where it would only join them, they are read as they are."""
    only_lists = all(
        each.keys() <= {"apiVersion", "kind", "resources"} for each in folder.kustomizations.values()
    )
    if len(folder.files) < _MANY_FILES or folder.brought_in or not only_lists:
        return False
    # It drops what is marked as local, and must say what is wrong with a file that is no manifest.
    listed = ((name, data) for name, data in folder.files.items() if name not in folder.kustomizations)
    return all(b"config.kubernetes.io/" not in data and manifests_in(data, name) for name, data in listed)


def well_formed(document: Document) -> Document:
    try:
        metadata = Fields(document.manifest)["metadata"]
        metadata.text("name"), metadata.text("namespace"), metadata["labels"], metadata["annotations"]
    except InputError as error:
        raise InputError(f"{document.origin}: {error.problem}", error.next_step) from None
    return document


@lru_cache(maxsize=4096)
def manifests_in(data: bytes, origin: str) -> tuple[Document, ...]:
    """None, if the file is another tool's."""
    try:
        documents = parse_manifests(data, origin)
    except InputError:
        is_meant = b"metadata" in data.replace(b"\0", b"")
        if is_meant and any(
            dig(top, "kind") and dig(top, "metadata") for top in load_documents(data, origin)
        ):
            raise
        return ()
    return tuple(well_formed(replace(d, origin=origin)) for d in documents if "metadata" in d.manifest)


def _with_origin(document: Document, folder: Folder) -> Document:
    annotations = annotations_of(document.manifest)
    told = next(iter(load_documents(annotations.pop(_ORIGIN, ""), document.origin)), None)
    if not annotations:
        document.manifest["metadata"].pop("annotations", None)
    path = dig(told, "path") or dig(told, "configuredIn") or KUSTOMIZATION_NAMES[0]
    return replace(document, origin=joined(folder.path, str(path)))
