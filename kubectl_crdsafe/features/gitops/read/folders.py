"""Gathers the files that a folder of manifests needs, without building it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.model.deployment import Folder
from kubectl_crdsafe.features.gitops.read.checkout import Checkout, joined
from kubectl_crdsafe.kube.objects import Json

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# The keys under which a kustomization, or the settings of one of its built-in plugins, name a file.
_PLUGIN_KEYS = {"generators", "transformers", "validators"}
_PATH_KEYS = {
    *("resources", "bases", "components", "crds", "configurations", "patchesstrategicmerge"),
    *("path", "paths", "files", "envs", "env", "targetfilepath", *_PLUGIN_KEYS),
}
# Under these, `path` is a path into an object, or any key is the user's own.
_NO_FILES_UNDER = re.compile(r".*(fieldspecs|labels|annotations)|fields|replicas|metadata")
_FLUX_RELEASE = re.compile(rb"apiVersion\W+(helm|kustomize)\.toolkit\.fluxcd\.io/")
# Both, since Argo CD's own CRD has the kind, and a Workflow the group.
_ARGO_RELEASE = re.compile(rb"(?=.*apiVersion\W+argoproj\.io/).*kind\W+Application(Set)?\b", re.DOTALL)
_REMOTE = re.compile(r".*(://|::|\?)|[\w.-]+@|github\.com[:/]", re.IGNORECASE)


def kustomization_in(checkout: Checkout, folder: str) -> str | None:
    return next(filter(checkout.is_file, (joined(folder, name) for name in KUSTOMIZATION_NAMES)), None)


def is_chart(checkout: Checkout, folder: str) -> bool:
    return checkout.is_file(joined(folder, "Chart.yaml"))


def is_only_a_chart(checkout: Checkout, path: str) -> bool:
    return is_chart(checkout, path) and not kustomization_in(checkout, path)


def templates_releases(checkout: Checkout, chart: str) -> bool:
    files = (path for path, is_folder in checkout.walk(chart) if not is_folder and "templates/" in path)
    return any(_FLUX_RELEASE.search(text) or _ARGO_RELEASE.match(text) for text in map(checkout.read, files))


def entries_under(checkout: Checkout, folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The files of manifests, and the topmost folders that have a kustomization or a chart."""
    for path, is_folder in checkout.children(folder):
        if posixpath.basename(path).startswith("."):
            continue
        if is_folder and not (kustomization_in(checkout, path) or is_chart(checkout, path)):
            yield from entries_under(checkout, path, suffixes)
        elif is_folder or path.endswith(suffixes):
            yield path


def plain_folder(checkout: Checkout, path: str, files: Sequence[str]) -> Folder:
    return Folder(path, {file: checkout.read(file) for file in files})


def kustomized_folder(checkout: Checkout, path: str, additions: Json) -> Folder:
    """`additions` are the deployer's: lists are appended, and the rest replaces. With no kustomization in
    the folder, it gets one as Flux would write it."""
    if file := kustomization_in(checkout, path):
        own = parse_kustomization(checkout.read(file), file)
    else:
        entries = [e for e in entries_under(checkout, path, (".yaml", ".yml")) if _is_resource(checkout, e)]
        if not entries or not (any(additions.values()) or any(map(checkout.is_folder, entries))):
            return plain_folder(checkout, path, entries)
        own = {"resources": [f"./{posixpath.relpath(entry, path)}" for entry in entries]}
    kustomization = dict(own)
    for key, value in additions.items():
        if value:
            both_lists = isinstance(value, list) and isinstance(own.get(key), list)
            kustomization[key] = own[key] + value if both_lists else value
    inputs = _Inputs(checkout, {file: checkout.read(file)} if file else {})
    inputs.add_named_in(kustomization, path)
    return Folder(path, inputs.files, kustomization, refusal=next(iter(inputs.refusals), ""))


@lru_cache(maxsize=1024)
def parse_kustomization(data: bytes, origin: str) -> Json:
    content: object = next(iter(load_documents(data, origin)), {})
    if not isinstance(content, dict):
        raise InputError(f"{origin} is not a kustomization", "Correct it.")
    return content


def _is_resource(checkout: Checkout, entry: str) -> bool:
    if checkout.is_folder(entry):
        return not is_only_a_chart(checkout, entry)
    return b"apiVersion" in checkout.read(entry).replace(b"\0", b"")


class _Inputs:
    """Every file that Kustomize would load. What it must not load or run is noted, and the search goes on."""

    def __init__(self, checkout: Checkout, files: dict[str, bytes]) -> None:
        self._checkout = checkout
        self.files = files
        self.refusals: list[str] = []

    def add_named_in(self, settings: Any, folder: str, key: str = "") -> None:
        if isinstance(settings, dict):
            for name, value in settings.items():
                # Kustomize matches keys in any case.
                if not _NO_FILES_UNDER.fullmatch(name.casefold()):
                    self.add_named_in(value, folder, name.casefold())
        elif isinstance(settings, list):
            for item in settings:
                self.add_named_in(item, folder, key)
        elif isinstance(settings, str) and settings and key in _PATH_KEYS:
            try:
                self._add(settings.split("=", 1)[-1] if key == "files" else settings, folder, key)
            except InputError as error:
                self.refusals.append(error.problem)

    def _add(self, name: str, folder: str, key: str) -> None:
        if re.search(r"""kind["']?\s*:""", name) and key in (*_PLUGIN_KEYS, "patchesstrategicmerge", "paths"):
            self._add_plugins(name.encode(), folder, key, inline=True)
            return
        if _REMOTE.match(name):
            raise InputError(
                f"{folder} loads {re.sub(r'//[^/]*@', '//', name)}, which is outside the checkout"
            )
        path = joined(folder, name)
        if not self._checkout.is_folder(path):
            self.files[path] = self._checkout.read(path)
            self._add_plugins(self.files[path], folder, key)
        elif key in _PLUGIN_KEYS:
            raise InputError(f"{folder} takes {key} from a folder, which is not supported")
        elif not (file := kustomization_in(self._checkout, path)):
            raise InputError(f"{folder} names the folder {path}, which has no kustomization")
        elif file not in self.files:
            self.files[file] = self._checkout.read(file)
            self.add_named_in(parse_kustomization(self.files[file], file), path)

    def _add_plugins(self, data: bytes, folder: str, key: str, *, inline: bool = False) -> None:
        origin = f"the {key} of {folder}"
        for plugin in load_documents(data, origin) if inline or key in _PLUGIN_KEYS else ():
            if not isinstance(plugin, dict):
                raise InputError(f"{origin} hold text that is no manifest")
            if key in _PLUGIN_KEYS:
                if plugin.get("apiVersion") != "builtin":
                    raise InputError(f"{origin} name a Kustomize plugin, which is never run")
                self.add_named_in(plugin, folder)
