"""Argo CD's ApplicationSet and the Flux Operator's ResourceSet: manifests made from a template.

Only plain parameters are filled in. In an ApplicationSet, anything else gets a stand-in, so that the folders
and charts which it deploys are still followed. Whatever depends on a stand-in then says so.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops import globs
from kubectl_crdsafe.features.gitops.checkout import folders_above, from_top, name_of, parent_of
from kubectl_crdsafe.features.gitops.declarations import Reading
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Deployer,
    Deployment,
    Gap,
    Matters,
    UnaccountedError,
)
from kubectl_crdsafe.features.gitops.fields import Fields
from kubectl_crdsafe.features.gitops.folders import well_formed
from kubectl_crdsafe.features.gitops.marks import ARGO_FINALIZER
from kubectl_crdsafe.features.gitops.unknown import STAND_IN, entries, has_unknown, stand_in
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig, flattened
from kubectl_crdsafe.releases.values import merged, parse_values

_ACTION = re.compile(r"\{\{-?\s*(.*?)\s*-?\}\}", re.DOTALL)
_OPERATORS_ACTION = re.compile(r"<<-?\s*(.*?)\s*-?>>", re.DOTALL)
_INSTEAD = "Run `argocd appset generate` into a file, and check that file with --gitops."
_HARMLESS = "strategy preservedFields goTemplateOptions applyNestedSelectors *.requeueAfterSeconds"
# Among parameters, it says that a generator gives others, which are not known.
_MORE = ""


def application_set(reading: Reading) -> Deployment:
    document = reading.declaration.document
    spec = reading.spec_of(document, _HARMLESS)
    # These can only leave out an Application, or an edit to one.
    spec.accept("ignoreApplicationDifferences")
    spec["syncPolicy"].accept("applicationsSync")
    made = tuple(Document(each, document.origin) for each in _ApplicationSet(reading, spec).applications())
    return Deployment(reading.declaration.identity, Deployer.ARGO, made, prunes=True, deletes_on_removal=True)


class _ApplicationSet:
    def __init__(self, reading: Reading, spec: Fields) -> None:
        self._reading, self._spec, self._is_go = reading, spec, spec.flag("goTemplate")
        # The stand-ins for parameters that only a generator which is not supported gives.
        self._open: set[str] = set()

    def applications(self) -> Iterator[Json]:
        spec, manifest = self._spec, self._reading.declaration.document.manifest
        preserves = spec["syncPolicy"].flag("preserveResourcesOnDeletion")
        patch, is_patch_known = Fields(spec.data, spec.path).text("templatePatch"), True
        for generator in spec.each("generators"):
            template = spec["template"].whole()
            for kind in generator.data.keys() - {"selector"}:
                template = merged(template, _without_blanks(generator[kind]["template"].whole()))
            for parameters in self._generated(generator):
                made = Fields(self._filled(template, parameters))
                metadata = made["metadata"].data | {
                    "namespace": self._reading.declaration.identity.name.namespace
                }
                if not (preserves or metadata.get("finalizers")):
                    metadata["finalizers"] = [ARGO_FINALIZER]
                own = {"apiVersion": manifest["apiVersion"], "kind": "Application", "metadata": metadata}
                filled = self._filled(patch, parameters)
                is_patch_known &= not has_unknown(filled)
                more = parse_values(filled, ".spec.templatePatch") if is_patch_known else {}
                if finalizers := Fields(more)["metadata"].texts("finalizers"):
                    more["metadata"]["finalizers"] = [*Fields(metadata).texts("finalizers"), *finalizers]
                yield from self._with_guesses(merged(made.data | own, more))
        # One that cannot be filled in stays a key that is not understood.
        spec.accept(*["templatePatch"] * is_patch_known)

    def _with_guesses(self, application: Json) -> Iterator[Json]:
        """Where an unknown parameter picks a folder or a values file, one for each that is here."""
        spec, text = Fields(application)["spec"], orjson.dumps(application).decode()
        for source in spec.each("sources") or [spec["source"]]:
            helm, folder = source["helm"], source.text("path")
            lenient = helm.flag("ignoreMissingValueFiles")
            files = (
                f.partition("/")[2] if f.startswith(("$", "/")) else f"{folder}/{f}"
                for f in helm.texts("valueFiles")
            )
            for path, may_lack in [(folder, False), *((file, lenient) for file in files)]:
                if (
                    (found := STAND_IN.search(path))
                    and found[0] in self._open
                    and not path.startswith(found[0])
                ):
                    guesses = self._names_at(from_top(path), found[0], may_lack=may_lack)
                    for guess in guesses:
                        one = orjson.loads(text.replace(found[0], guess))
                        if ObjectName.of(one) == ObjectName.of(application):
                            one["metadata"]["name"] = f"{ObjectName.of(one).name}-{guess}"
                        yield from self._with_guesses(one)
                    if guesses:
                        return
        yield application

    def _names_at(self, path: str, unknown: str, *, may_lack: bool) -> list[str]:
        """A file that may be missing can come or go while its Application stays."""
        repository, pattern = self._reading.repository, re.escape(path).replace(unknown, r"([\w.-]+)", 1)
        sides = filter(None, (repository.now, repository.before)) if may_lack else [self._reading.side]
        paths = (each for side in sides for each, _ in side.walk(globs.top_of(STAND_IN.sub("*", path))))
        matches = (re.fullmatch(STAND_IN.sub("[^/]+", pattern), each) for each in paths)
        return sorted({match[1] for match in matches if match} | ({"other"} if may_lack else set()))

    def _generated(self, generator: Fields) -> list[Json]:
        """Those that a selector would leave out are judged too."""
        generator.accept("selector")
        match [key for key in generator.data if key != "selector"]:
            case ["list"] if not generator["list"].has("elementsYaml"):
                return [element.whole() for element in generator["list"].each("elements")]
            case ["git"]:
                return list(self._from_git(generator["git"]))
            case ["matrix"] if len(pair := generator["matrix"].each("generators")) == 2:
                pair[1].whole()
                return [
                    merged(second, first)
                    for first in self._generated(pair[0])
                    for second in self._generated(self._with_outer(pair[1], first))
                ]
        generator.whole()
        problem = (
            f"{generator.path} ({', '.join(generator.data)}) is not supported, so its parameters are unknown"
        )
        self._reading.gaps.append(
            Gap(problem, _INSTEAD, Matters.WHEN_NEW, fingerprint=stand_in(generator.data))
        )
        rules = (rule for key, rule in entries(generator.data) if key in ("files", "directories"))
        self._reading.reach += (path for rule in rules if isinstance(path := dig(rule, "path"), str))
        return [{_MORE: generator.path}]

    def _with_outer(self, generator: Fields, outer: Json) -> Fields:
        """A matrix's second generator may use the first one's parameters, and in `values` its own too."""

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {k: v if k == "values" else filled(v) for k, v in value.items()}
            return [filled(item) for item in value] if isinstance(value, list) else self._filled(value, outer)

        return Fields(filled(generator.data), generator.path)

    def _from_git(self, git: Fields) -> Iterator[Json]:
        key = "directories" if git.each("directories") else "files"
        rules = [(rule.required("path"), rule.flag("exclude")) for rule in git.each(key)]
        prefix, values = git.text("pathParamPrefix"), git["values"].whole()
        if has_unknown(rules):
            raise InputError(f"{git.path}.{key} depends on a value that is not known here", _INSTEAD)
        tops = {globs.top_of(pattern) for pattern, _ in rules}
        served = self._reading.serving(git.text("repoURL"), git.text("revision"), min(tops, default="."))
        paths = {path for top in tops for path in served.files_under(top)}
        if key == "directories":
            paths = {folder for path in paths for folder in folders_above(path) if "/." not in f"/{folder}"}
        for path in sorted(paths):
            excluded = [exclude for pattern, exclude in rules if _selects(pattern, path, key)]
            if not excluded or any(excluded):
                continue
            folder = path if key == "directories" else parent_of(path)
            about = {"path": folder, "segments": folder.split("/"), **_names("basename", folder)}
            contents: list[Any] = [{}]
            if key == "files":
                about |= _names("filename", path)
                first = next(iter(load_documents(served.read(path), path)), None) or {}
                contents = first if isinstance(first, list) else [first]
            for content in Fields({"items": contents}, f"{path}: ").each("items"):
                parameters = content.data | ({prefix: {"path": about}} if prefix else {"path": about})
                yield merged(parameters, {"values": self._filled(values, parameters)})

    def _filled(self, template: Any, parameters: Json) -> Any:
        known = dict(_flattened(parameters, ""))

        def value(action: re.Match[str]) -> str:
            if self._is_go:
                spellings = [re.sub(r'^index\s+(\S+)\s+"?([\w.-]+)"?$', r"\1.\2", action[1]).lstrip("$.")]
            else:
                # `path` stands for `path.path`, and `path[0]` for its first segment.
                spellings = [
                    action[1],
                    f"{action[1]}.path",
                    re.sub(r"\[(\d+)\]$", r".segments.\1", action[1]),
                ]
            # Without Go templates, a name that no generator gives stays as it is.
            is_open = self._is_go or _MORE in known
            # It changes with what the action names, or else with all that it could reach.
            named = {
                key: text
                for key, text in known.items()
                if key.partition(".")[0] in re.findall(r"\w+", action[1])
            }
            otherwise = stand_in(action[1], named or known) if is_open else action[0]
            self._open.update([otherwise] if _MORE in known and not named else [])
            return next((known[name] for name in spellings if name in known), otherwise)

        return _each_text(template, lambda text: _ACTION.sub(value, text))


def _selects(pattern: str, path: str, key: str) -> bool:
    if key == "directories":
        return globs.matches(path, re.sub(r"\*+", "*", pattern))
    # Git's own matching, or with a flag of the controller's, that of a shell.
    by_git = globs.matches(path, pattern, crosses_slashes=True) or path.startswith(f"{pattern}/")
    return by_git or globs.matches(path, pattern)


def _names(key: str, path: str) -> dict[str, str]:
    normalized = re.sub(r"[^-a-z0-9.]", "-", name_of(path).lower()).strip("-.")
    return {key: name_of(path), f"{key}Normalized": normalized}


def _without_blanks(template: Json) -> Json:
    """A generator's template must have some keys, and leaves those empty that it does not override."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in template.items() if v}


def _each_text(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {edit(key): _each_text(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}")
    else:
        yield path[1:], str(value).lower() if isinstance(value, bool) else str(value)


def resource_set(reading: Reading) -> Deployment:
    document = reading.declaration.document
    spec = reading.spec_of(document, "dependsOn serviceAccountName wait")
    if spec.has("inputsFrom") or spec.has("steps") or spec.has("inputStrategy"):
        raise UnaccountedError("its inputsFrom, steps and inputStrategy are not followed", USE_RENDERED)
    templates = [
        *(dump_documents([each.whole()]) for each in spec.each("resources")),
        spec.text("resourcesTemplate"),
    ]
    made: dict[object, Json] = {}
    for inputs in [each.whole() for each in spec.each("inputs")] or [{}]:
        for text in (_with_inputs(template, inputs) for template in templates):
            for manifest in (
                each for top in load_documents(text, document.origin) for each in flattened(top)
            ):
                well_formed(Document(manifest, document.origin))
                made.setdefault((str(manifest.get("kind")), ObjectName.of(manifest)), manifest)
    switch = "metadata", "annotations", "fluxcd.controlplane.io/reconcile"
    parts = tuple(
        Document(each, document.origin) for each in made.values() if dig(each, *switch) != "disabled"
    )
    return Deployment(
        reading.declaration.identity, Deployer.FLUX, parts, prunes=True, deletes_on_removal=True
    )


def _with_inputs(template: str, inputs: Json) -> str:
    known = dict(_flattened({"inputs": inputs}, ""))

    def value(action: re.Match[str]) -> str:
        name, *functions = (word.strip() for word in action[1].split("|"))
        if name not in known or functions not in ([], ["quote"], ["int"]):
            raise UnaccountedError(f"its {action[0]} is not supported: only plain inputs are", USE_RENDERED)
        return f'"{known[name]}"' if functions == ["quote"] else known[name]

    return _OPERATORS_ACTION.sub(value, template)
