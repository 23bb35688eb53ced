"""Argo CD's Application and ApplicationSet, read as its repository server and its generators read them.

Argo CD renders a chart with `helm template` and keeps no Helm release. What cannot be worked out from the
checkout, such as a plugin or a cluster generator, is refused and not guessed.
"""

import posixpath
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops import folders
from kubectl_crdsafe.features.gitops.chart_store import local_chart, remote_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, from_top, joined
from kubectl_crdsafe.features.gitops.deployment import (
    Chart,
    ChartAddress,
    Citation,
    Deployer,
    Deployment,
    Folder,
)
from kubectl_crdsafe.features.gitops.fields import Declaration, Fields, citation
from kubectl_crdsafe.features.gitops.values import escaped, merged, parse_values
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_ACTION = re.compile(r"\{\{-?\s*(.*?)\s*-?\}\}", re.DOTALL)
_INSTEAD = "Run `argocd appset generate` into a file, and check that file with --gitops."
_OWN_CLUSTER = ("https://kubernetes.default.svc", "in-cluster")
_CHECK_THE_OUTPUT = "Render it yourself, and check the output with `diff -f`."


class ApplicationReader:
    def __init__(self, declaration: Declaration, checkout: Checkout) -> None:
        self._declaration, self._checkout, self._spec = declaration, checkout, declaration.spec
        self._name = declaration.identity.name.name
        self._namespace = self._spec["destination"].text("namespace")
        self._sources = self._spec.each("sources") or [self._spec["source"]]
        self._cited = [citation(declaration.document)]

    def deployment(self) -> Deployment:
        # A source with a ref and nothing else only lends its files to the others.
        sources = [s for s in self._sources if s.text("chart") or s.text("path") or not s.text("ref")]
        parts = tuple(map(self._part, sources))
        policy, destination = self._spec["syncPolicy"], self._spec["destination"]
        cluster = destination.text("server").rstrip("/") or destination.text("name")
        finalizers = Fields(self._declaration.document.manifest)["metadata"].texts("finalizers")
        options = set(policy.texts("syncOptions"))
        return Deployment(
            self._declaration.identity,
            Deployer.ARGO,
            parts,
            namespace=self._namespace,
            # Whoever syncs by hand may prune.
            prunes=(policy["automated"].flag("prune") or not policy.has("automated"))
            and "Prune=false" not in options,
            deletes_on_removal=any(name.startswith(FINALIZER) for name in finalizers),
            client_side=not options & {"ServerSideApply=true", "Replace=true"},
            destination="" if cluster in _OWN_CLUSTER else cluster,
            cited=tuple(self._cited),
            pin=citation(self._declaration.document, "targetRevision"),
        )

    def _part(self, source: Fields) -> Chart | Folder:
        url, revision = source.required("repoURL"), source.text("targetRevision")
        if source.has("plugin"):
            raise InputError("it is rendered by a plugin, which is never run", _CHECK_THE_OUTPUT)
        if source.text("chart") or url.startswith("oci://"):
            # Argo CD's own OCI sources give the chart in the URL, and its older ones leave out the scheme.
            name = "" if url.startswith("oci://") else source.text("chart")
            address = remote_chart(name, url if "://" in url else f"oci://{url}", revision)
            return self._chart(source, address, None)
        path = from_top(source.required("path"))
        checkout = self._checkout.serving(url, revision, path)
        if not checkout.is_folder(path):
            raise InputError(f"its path {path} is no folder of the checkout", f"Correct {source.path}.path.")
        for file in (joined(path, f".argocd-source{suffix}.yaml") for suffix in ("", f"-{self._name}")):
            if checkout.is_file(file):
                source = Fields(merged(source.data, parse_values(checkout.read(file), file)), source.path)
                self._cited.append(Citation(file))
        stated = next((kind for kind in ("helm", "kustomize", "directory") if source.has(kind)), None)
        if stated == "helm" or (not stated and folders.is_chart(checkout, path)):
            return self._chart(source, local_chart(checkout, path), checkout)
        if stated != "directory" and folders.kustomization_in(checkout, path):
            return folders.kustomized_folder(checkout, path, _kustomize_options(source["kustomize"]))
        return _directory(checkout, path, source["directory"])

    def _chart(self, source: Fields, address: ChartAddress, checkout: Checkout | None) -> Chart:
        helm = source["helm"]
        lenient = helm.flag("ignoreMissingValueFiles")
        layers: list[Json | str] = []
        for name in helm.texts("valueFiles"):
            holder, path = self._file(source, name, checkout)
            if not holder:
                layers.append(path)
                continue
            for file in _matching(holder, path):
                if holder.is_file(file) or not lenient:
                    layers.append(parse_values(holder.read(file), file))
                    self._cited.append(Citation(file))
        inline = deepcopy(helm["valuesObject"].data)
        values = inline or parse_values(helm.text("values"), f"{helm.path}.values")
        settings = []
        for each in helm.each("parameters"):
            name, text = each.required("name"), self._expanded(each.text("value"), source)
            settings.append((name, _with_commas_escaped(text), each.flag("forceString")))
        for each in helm.each("fileParameters"):
            holder, path = self._file(source, each.required("path"), checkout)
            if not holder:
                raise InputError("fileParameters from a remote chart are not supported", _CHECK_THE_OUTPUT)
            name, text = each.required("name"), holder.read(path).decode(errors="replace")
            settings.append((name, escaped(text), True))
        flags = [f"--api-versions={version}" for version in helm.texts("apiVersions")]
        flags += [f"--kube-version={helm.text('kubeVersion')}"] if helm.text("kubeVersion") else []
        flags += ["--skip-schema-validation"] if helm.flag("skipSchemaValidation") else []
        return Chart(
            address,
            ObjectName(helm.text("namespace", self._namespace), helm.text("releaseName", self._name)),
            values,
            tuple(flags),
            tuple(layers),
            ignores_missing_files=lenient,
            settings=tuple(settings),
            inlines_crds=not helm.flag("skipCrds"),
        )

    def _file(self, source: Fields, name: str, checkout: Checkout | None) -> tuple[Checkout | None, str]:
        """Where a values file is: in a checkout, or with None, in the remote chart."""
        name = self._expanded(name, source)
        if "://" in name:
            raise InputError(
                f"the values file {name.partition('?')[0]} is outside the checkout", "Commit it."
            )
        if name.startswith("$"):
            ref, _, path = name[1:].partition("/")
            if not (lender := next((s for s in self._sources if s.text("ref") == ref), None)):
                raise InputError(
                    f"no source has the ref {ref}", f"Add `ref: {ref}` to the source that holds {path}."
                )
            url, revision = lender.required("repoURL"), lender.text("targetRevision")
            return self._checkout.serving(url, revision, from_top(path)), from_top(path)
        is_relative = checkout and not name.startswith("/")
        return checkout, from_top(joined(source.text("path"), name) if is_relative else name)

    def _expanded(self, text: str, source: Fields) -> str:
        known = {
            "NAME": self._name,
            "NAMESPACE": self._namespace,
            "PROJECT_NAME": self._spec.text("project"),
            "SOURCE_PATH": source.text("path"),
            "SOURCE_REPO_URL": source.text("repoURL"),
            "SOURCE_TARGET_REVISION": source.text("targetRevision"),
        }
        variable = r"\$\$|\$(\{)?ARGOCD_APP_(\w+)(?(1)\})"
        return re.sub(variable, lambda found: known.get(found[2], "") if found[2] else "$", text)


def _with_commas_escaped(value: str) -> str:
    return value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)


def _matching(checkout: Checkout, pattern: str) -> list[str]:
    """A pattern that matches no file stands for itself."""
    top = _top_of(pattern)
    if top == pattern or not checkout.is_folder(top):
        return [pattern]
    files = (path for path, is_folder in checkout.walk(top) if not is_folder)
    in_reach = (file for file in files if "**" in pattern or file.count("/") == pattern.count("/"))
    return [file for file in in_reach if fnmatchcase(file, pattern.replace("**/", "*"))] or [pattern]


def _kustomize_options(options: Fields) -> Json:
    return {
        **{key: options.text(key) for key in ("namespace", "namePrefix", "nameSuffix")},
        **{key: options[key].strings() for key in ("commonAnnotations", "commonLabels")},
        "patches": [each.data for each in options.each("patches")],
        "components": options.texts("components"),
    }


def _directory(checkout: Checkout, path: str, options: Fields) -> Folder:
    def matches(file: str, patterns: str) -> bool:
        before, choices, after = re.fullmatch(r"([^{]*)(?:\{(.*?)\})?(.*)", patterns, re.DOTALL).groups("")  # type: ignore[union-attr]
        return any(
            fnmatchcase(posixpath.relpath(file, path), before + c.strip() + after) for c in choices.split(",")
        )

    files = [
        file
        for file, is_folder in (checkout.walk if options.flag("recurse") else checkout.children)(path)
        if not is_folder
        and matches(file, options.text("include", "*"))
        and not matches(file, options.text("exclude"))
    ]
    manifests = [file for file in files if file.endswith((".yaml", ".yml", ".json", "sonnet"))]
    folder = folders.plain_folder(checkout, path, manifests)
    scripts = [file for file in files if file.endswith(".jsonnet")]
    return replace(folder, refusal=f"{scripts[0]} is Jsonnet, which is not supported") if scripts else folder


def application_set(declaration: Declaration, checkout: Checkout) -> Deployment:
    document = declaration.document
    made = tuple(Document(each, document.origin) for each in _applications(document.manifest, checkout))
    cited = (citation(document),)
    return Deployment(
        declaration.identity, Deployer.ARGO, made, prunes=True, deletes_on_removal=True, cited=cited
    )


def _applications(manifest: Json, checkout: Checkout) -> Iterator[Json]:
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
        for parameters in _generated(generator, checkout):
            filled = _filled(template, parameters, spec.flag("goTemplate"))
            yield merged(
                {"apiVersion": manifest["apiVersion"], "kind": "Application", "metadata": metadata}, filled
            )


def _without_blanks(template: Json) -> Json:
    """A generator's template must have some keys, and leaves those empty that it does not override."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in template.items() if v}


def _generated(generator: Fields, checkout: Checkout) -> list[Json]:
    match list(generator.data):
        case ["list"] if not generator["list"].has("elementsYaml"):
            return [element.data for element in generator["list"].each("elements")]
        case ["git"] if not generator["git"].has("files"):
            return list(_directories(generator["git"], checkout))
        case ["matrix"] if len(pair := generator["matrix"].each("generators")) == 2:
            if "{{" not in str(pair[1].data):
                firsts, seconds = (_generated(each, checkout) for each in pair)
                return [merged(second, first) for first in firsts for second in seconds]
    raise InputError(
        f"{generator.path} ({', '.join(generator.data)}) is not supported: "
        "only list elements, Git directories and a plain matrix of those are",
        _INSTEAD,
    )


def _directories(git: Fields, checkout: Checkout) -> Iterator[Json]:
    def matches(path: PurePosixPath, rule: Fields) -> bool:
        pattern = PurePosixPath(rule.required("path")).parts
        return len(pattern) == len(path.parts) and all(map(fnmatchcase, path.parts, pattern))

    for path in map(PurePosixPath, _folders(git, checkout)):
        excluded = [rule.flag("exclude") for rule in git.each("directories") if matches(path, rule)]
        if excluded and not any(excluded):
            normalized = re.sub(r"[^-a-z0-9.]", "-", path.name.lower()).strip("-.")
            about = {"path": str(path), "basename": path.name, "basenameNormalized": normalized}
            parameters: Json = {"path": about | {"segments": list(path.parts)}}
            parameters = {prefix: parameters} if (prefix := git.text("pathParamPrefix")) else parameters
            is_go = "{{." in str(git.data).replace(" ", "")
            yield parameters | {"values": _filled(git["values"].data, parameters, is_go)}


def _folders(git: Fields, checkout: Checkout) -> list[str]:
    """Those of a Git generator's repository that its patterns could match."""
    tops = {_top_of(rule.required("path")) for rule in git.each("directories")}
    served = checkout.serving(git.text("repoURL"), git.text("revision"), min(tops, default="."))
    present = list(filter(served.is_folder, tops))
    below = (path for top in present for path, is_folder in served.walk(top) if is_folder)
    return sorted(path for path in {*below, *present} if "/." not in f"/{path}")


def _top_of(pattern: str) -> str:
    """The part of a glob before the first name that has a wildcard."""
    return re.sub(r"/?[^/]*[*?\[].*", "", pattern) or "."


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
