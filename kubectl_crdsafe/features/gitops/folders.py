"""Folders of manifests: gathering the files that one needs, building it, and Flux's `${variable}` after that.

Gathering builds nothing, so folders are cheap to compare. A kustomization can fetch URLs and run plugins, so
Kustomize gets a copy of the vetted files, and never the checkout.
"""

import hashlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar

import orjson

from kubectl_crdsafe.clients.programs import kustomize
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import ParseError, load_documents
from kubectl_crdsafe.crds.manifests import parse_manifests
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.checkout import Checkout, joined
from kubectl_crdsafe.features.gitops.deployment import Files, Folder
from kubectl_crdsafe.features.gitops.fields import Fields
from kubectl_crdsafe.kube.objects import Document, Json, annotations_of, dig, labels_of
from kubectl_crdsafe.releases.render import file_documents

_Result = TypeVar("_Result")
_KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PLUGIN_KEYS = {"generators", "transformers", "validators"}
# The keys under which a kustomization, or the settings of one of its built-in plugins, name a file.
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
_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
# An escaped dollar, or an expression, which may hold others.
_EXPRESSION = re.compile(r"\$\$|\$\{((?:\$\{[^}]*\}|[^}])*)\}")
_PARTS = re.compile(r"(\w+)(:[-=+?]|=|:|\^\^?|,,?|##?|%%?|/[/#%]?|)(.*)", re.DOTALL)
_ORIGIN = "config.kubernetes.io/origin"


class Once(Generic[_Result]):
    """Work that is done once for each key, however many threads ask for it."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, Lock] = {}
        self._results: dict[Hashable, _Result | CrdsafeError] = {}

    def get(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """A failure is remembered too."""
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                try:
                    self._results[key] = work()
                except CrdsafeError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], CrdsafeError):
            raise result
        return result


def kustomization_in(checkout: Checkout, folder: str) -> str | None:
    return next(filter(checkout.is_file, (joined(folder, name) for name in _KUSTOMIZATION_NAMES)), None)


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
        own = _parse_kustomization(checkout.read(file), file)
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
def _parse_kustomization(data: bytes, origin: str) -> Json:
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
            self.add_named_in(_parse_kustomization(self.files[file], file), path)

    def _add_plugins(self, data: bytes, folder: str, key: str, *, inline: bool = False) -> None:
        origin = f"the {key} of {folder}"
        for plugin in load_documents(data, origin) if inline or key in _PLUGIN_KEYS else ():
            if not isinstance(plugin, dict):
                raise InputError(f"{origin} hold text that is no manifest")
            if key in _PLUGIN_KEYS:
                if plugin.get("apiVersion") != "builtin":
                    raise InputError(f"{origin} name a Kustomize plugin, which is never run")
                self.add_named_in(plugin, folder)


class Builder:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._built: Once[list[Document]] = Once()

    def build(self, folder: Folder) -> list[Document]:
        contents = {name: hashlib.sha256(data).hexdigest() for name, data in folder.files.items()}
        key = repr(replace(folder, files={})), repr(contents)
        return self._built.get(key, lambda: [_substituted(d, folder.variables) for d in self._read(folder)])

    def patched(self, documents: Sequence[Document], kustomization: Json) -> list[Document]:
        """A chart's render, after one of Flux's post-renderers."""
        origins = {f"{n}.yaml": d.origin for n, d in enumerate(documents)}
        files = {f"{n}.yaml": dump_documents([d.manifest]).encode() for n, d in enumerate(documents)}
        folder = Folder(".", files, kustomization | {"resources": list(files)})
        built = self._kustomized(folder, "run its postRenderers")
        return [replace(document, origin=origins.get(document.origin, "the chart")) for document in built]

    def _read(self, folder: Folder) -> list[Document]:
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
            name: _parse_kustomization(data, name)
            for name, data in folder.files.items()
            if posixpath.basename(name) in _KUSTOMIZATION_NAMES
        }
        own = next((name for name in parsed if joined(name, "..") == folder.path), None)
        top = {**(folder.kustomization or {}), "buildMetadata": ["originAnnotations"]}
        parsed[own or joined(folder.path, _KUSTOMIZATION_NAMES[0])] = top
        rewritten = {name: orjson.dumps(kustomization) for name, kustomization in parsed.items()}
        copy = staged({**folder.files, **rewritten}, self._scratch)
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
    annotations = annotations_of(document.manifest)
    told = next(iter(load_documents(annotations.pop(_ORIGIN, ""), document.origin)), None)
    if not annotations:
        document.manifest["metadata"].pop("annotations", None)
    path = dig(told, "path") or dig(told, "configuredIn") or _KUSTOMIZATION_NAMES[0]
    return replace(document, origin=joined(folder.path, str(path)))


def _substituted(document: Document, variables: Mapping[str, str]) -> Document:
    manifest = document.manifest
    off = "disabled" in (labels_of(manifest).get(_SWITCH), annotations_of(manifest).get(_SWITCH))
    if off or not variables or "$" not in str(manifest):
        return document
    try:
        # On the text, since `replicas: ${count}` is to become a number.
        (result,) = load_documents(_expanded(dump_documents([manifest]), variables), document.origin)
    except (ValueError, ParseError):
        raise InputError(
            f"cannot substitute the variables in a {manifest['kind']} of {document.origin}",
            f"Write a dollar sign as $$, or annotate it with {_SWITCH}: disabled.",
        ) from None
    return replace(document, manifest=result)


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return _EXPRESSION.sub(lambda found: "$" if found[1] is None else _value(found[1], variables), text)


def _value(expression: str, variables: Mapping[str, str]) -> str:
    if expression.startswith("#"):
        return str(len(variables.get(expression[1:], "")))
    if not (parts := _PARTS.fullmatch(expression)) or (parts[3] and not parts[2]):
        raise ValueError(expression)
    value, operator, argument = variables.get(parts[1], ""), parts[2], _expanded(parts[3], variables)
    if operator == ":":
        start, _, length = argument.partition(":")
        return value[int(start) :][: int(length) if length else None]
    if operator.startswith(("^", ",")):
        end = 1 if len(operator) == 1 else len(value)
        return (value[:end].upper() if "^" in operator else value[:end].lower()) + value[end:]
    if operator.startswith(("#", "%")):
        return _trimmed(value, operator, argument)
    if operator.startswith("/"):
        old, _, new = argument.partition("/")
        pattern = {"/#": "^{}", "/%": "{}$"}.get(operator, "{}").format(re.escape(old))
        return re.sub(pattern, lambda _: new, value, count=0 if operator == "//" else 1)
    return value or argument


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Without the shortest start or end that matches, or under a doubled operator the longest."""
    cuts = [(value[:n], value[n:]) for n in range(len(value) + 1)]
    cuts = cuts if "#" in operator else [(end, start) for start, end in reversed(cuts)]
    rests = [rest for cut, rest in cuts if fnmatchcase(cut, pattern)]
    return rests[0 if len(operator) == 1 else -1] if rests else value
