"""Expands an ApplicationSet into its Applications."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.decide.values import merged
from kubectl_crdsafe.features.gitops.model.fields import Fields
from kubectl_crdsafe.kube.objects import Json

# Given a Git generator, every folder of its repository.
ListFolders = Callable[[Fields], list[str]]

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_ACTION = re.compile(r"\{\{-?\s*(.*?)\s*-?\}\}", re.DOTALL)
_INSTEAD = "Run `argocd appset generate` into a file, and check that file with --gitops."


def applications(manifest: Json, list_folders: ListFolders) -> Iterator[Json]:
    whole = Fields(manifest)
    spec = whole["spec"]
    if spec.has("templatePatch"):
        raise InputError("a templatePatch is not supported", _INSTEAD)
    metadata: Json = {"namespace": whole["metadata"].text("namespace")}
    if not spec["syncPolicy"].flag("preserveResourcesOnDeletion"):
        metadata["finalizers"] = [FINALIZER]
    for generator in spec.each("generators"):
        template = spec["template"].data
        for kind in generator.data:
            template = merged(template, _without_blanks(generator[kind]["template"].data))
        for parameters in _generated(generator, list_folders):
            filled = _filled(template, parameters, spec.flag("goTemplate"))
            yield merged(
                {"apiVersion": manifest["apiVersion"], "kind": "Application", "metadata": metadata}, filled
            )


def _without_blanks(template: Json) -> Json:
    """A generator's template must have some keys, and leaves those empty that it does not override."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in template.items() if v}


def _generated(generator: Fields, list_folders: ListFolders) -> list[Json]:
    match list(generator.data):
        case ["list"] if not generator["list"].has("elementsYaml"):
            return [element.data for element in generator["list"].each("elements")]
        case ["git"] if not generator["git"].has("files"):
            return list(_directories(generator["git"], list_folders))
        case ["matrix"] if len(pair := generator["matrix"].each("generators")) == 2:
            if "{{" not in str(pair[1].data):
                firsts, seconds = (_generated(each, list_folders) for each in pair)
                return [merged(second, first) for first in firsts for second in seconds]
    raise InputError(
        f"{generator.path} ({', '.join(generator.data)}) is not supported: "
        "only list elements, Git directories and a plain matrix of those are",
        _INSTEAD,
    )


def _directories(git: Fields, list_folders: ListFolders) -> Iterator[Json]:
    def matches(path: PurePosixPath, rule: Fields) -> bool:
        pattern = PurePosixPath(rule.required("path")).parts
        return len(pattern) == len(path.parts) and all(map(fnmatchcase, path.parts, pattern))

    for path in map(PurePosixPath, list_folders(git)):
        excluded = [rule.flag("exclude") for rule in git.each("directories") if matches(path, rule)]
        if excluded and not any(excluded):
            normalized = re.sub(r"[^-a-z0-9.]", "-", path.name.lower()).strip("-.")
            about = {"path": str(path), "basename": path.name, "basenameNormalized": normalized}
            parameters: Json = {"path": about | {"segments": list(path.parts)}}
            parameters = {prefix: parameters} if (prefix := git.text("pathParamPrefix")) else parameters
            yield parameters | {
                "values": _filled(git["values"].data, parameters, "{{." in str(git.data).replace(" ", ""))
            }


def _filled(template: Any, parameters: Json, is_go: bool) -> Any:
    if isinstance(template, dict):
        return {_filled(k, parameters, is_go): _filled(v, parameters, is_go) for k, v in template.items()}
    if isinstance(template, list):
        return [_filled(item, parameters, is_go) for item in template]
    if not isinstance(template, str):
        return template
    known = dict(_flattened(parameters, ""))

    def value(action: re.Match[str]) -> str:
        if not is_go:
            # `path` stands for `path.path`, and `path[0]` for its first segment. Unknown names stay.
            spellings = action[1], f"{action[1]}.path", re.sub(r"\[(\d+)\]$", r".segments.\1", action[1])
            return next((known[name] for name in spellings if name in known), action[0])
        name = re.sub(r'^index\s+(\S+)\s+"?([\w.-]+)"?$', r"\1.\2", action[1]).lstrip("$.")
        if name not in known:
            raise InputError(
                f"the template's {action[0]} is not supported: only plain parameters are", _INSTEAD
            )
        return known[name]

    return _ACTION.sub(value, template)


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}")
    else:
        yield path[1:], str(value).lower() if isinstance(value, bool) else str(value)
