"""Argo CD's Application, read as its repository server reads it.

Argo CD renders a chart with `helm template` and keeps no Helm release. A plugin is never run: a folder that
one renders is checked as Argo CD would render it without, and that is said.
"""

import posixpath
import re
from copy import deepcopy
from typing import Any

from kubectl_crdsafe.clients.kubeconfig import without_password
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops import folders, globs
from kubectl_crdsafe.features.gitops.chart_store import is_chart, local_chart, remote_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, MissingError, from_top, joined, parent_of
from kubectl_crdsafe.features.gitops.declarations import Reading, citation
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Chart,
    ChartAddress,
    Citation,
    Deployer,
    Deployment,
    Folder,
    Gap,
    Matters,
)
from kubectl_crdsafe.features.gitops.fields import Declared, Fields
from kubectl_crdsafe.features.gitops.marks import SYNC_OPTIONS, has_argo_finalizer
from kubectl_crdsafe.features.gitops.unknown import has_unknown, stand_in
from kubectl_crdsafe.kube.markers import is_argos_own_cluster, options_in
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.kube.release import with_commas_escaped
from kubectl_crdsafe.releases.values import escaped, merged, parse_values

_TOOLS = ("helm", "kustomize", "directory", "plugin")
_IMPORT = re.compile(r"""\bimport(?:str|bin)?\s*["']([^"']+)""")
_PLUGIN = "it is rendered by a plugin, which is never run"
_HARMLESS_IN_SOURCE = """
    name helm.passCredentials helm.version kustomize.images kustomize.replicas kustomize.version
    kustomize.label* kustomize.forceCommon*
"""
_HARMLESS = " ".join(
    (
        "info revisionHistoryLimit syncPolicy.retry syncPolicy.automated.selfHeal",
        *(f"source{s}.{key}" for s in ("", "s") for key in _HARMLESS_IN_SOURCE.split()),
    )
)


class ApplicationReader:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._document = reading, reading.declaration.document
        stated = Fields(self._document.manifest)["spec"]
        self._options = options_in(stated["syncPolicy"].texts("syncOptions"))
        # As a mapping, so that an option which is not known is a key which was not read.
        by_name = merged(stated.data, {"syncPolicy": {"syncOptions": self._options}})
        self._spec = reading.spec_of(self._document, _HARMLESS, by_name)
        self._name = reading.declaration.identity.name
        self._namespace = self._spec["destination"].text("namespace")
        self._sources = self._spec.each("sources") or [self._spec["source"]]

    def deployment(self) -> Deployment:
        spec, options = self._spec, self._options
        if spec.has("sourceHydrator"):
            raise InputError("a sourceHydrator is not supported", USE_RENDERED)
        for source in self._sources:
            source.accept("repoURL", "targetRevision", "ref", "path")
        # A source with a ref and nothing else only lends its files to the others.
        sources = [s for s in self._sources if s.text("chart") or s.text("path") or not s.text("ref")]
        parts = tuple(map(self._part, sources))
        policy, destination = spec["syncPolicy"], spec["destination"]
        cluster = max(destination.text("server").rstrip("/"), destination.text("name"), key=len)
        automated, is_automated = policy["automated"], policy.has("automated")
        # These can only make a sync write or delete less. `source` is unused beside `sources`.
        spec.accept("project", "ignoreDifferences", *["source"] * bool(spec.each("sources")))
        policy.accept("managedNamespaceMetadata")
        policy["syncOptions"].accept(*SYNC_OPTIONS)
        automated.accept("allowEmpty")
        return Deployment(
            self._reading.declaration.identity,
            Deployer.ARGO,
            parts,
            namespace=self._namespace,
            # Whoever syncs by hand may prune.
            prunes=automated.flag("prune") | (not (automated.flag("enabled", True) and is_automated)),
            deletes_on_removal=has_argo_finalizer(self._document.manifest),
            client_side="true" not in (options.get("ServerSideApply"), options.get("Replace")),
            sync_options=options,
            destination="" if is_argos_own_cluster(cluster) else cluster,
            pin=citation(self._document, "targetRevision"),
        )

    def _part(self, source: Fields) -> Chart | Folder:
        url, revision = source.required("repoURL"), source.text("targetRevision")
        if has_unknown((url, revision, source.text("path"), source["helm"].texts("valueFiles"))):
            raise InputError(f"{source.path} depends on a value that is not known here", USE_RENDERED)
        tool = self._stated_tool(source, is_normalised=not self._spec.each("sources"))
        if source.text("chart") or url.startswith("oci://"):
            if tool not in ("", "helm") or (
                not source.text("chart") and from_top(source.text("path")) != "."
            ):
                raise InputError(_PLUGIN if tool == "plugin" else "its artifact is not a chart", USE_RENDERED)
            # Argo CD's own OCI sources give the chart in the URL, and its older ones leave out the scheme.
            name = "" if url.startswith("oci://") else source.text("chart")
            address = remote_chart(name, url if "://" in url else f"oci://{url}", revision)
            return self._chart(source, address, None)
        path = from_top(source.required("path"))
        checkout = self._reading.serving(url, revision, path)
        if not checkout.is_folder(path):
            raise MissingError(
                f"its path {path} is no folder of the checkout", f"Correct {source.path}.path."
            )
        source, tool = self._overridden(source, tool, checkout, path)
        found = "kustomize" if folders.kustomization_in(checkout, path) else "helm" * is_chart(checkout, path)
        if tool == "plugin":
            source.accept("plugin")
            self._reading.has_plugin = True
            if not (found and self._reading.repository.before):
                raise InputError(_PLUGIN, USE_RENDERED)
            self._reading.reach.append(path)
            problem = f"{_PLUGIN}, so it was checked as {found} alone renders it"
            self._reading.gaps.append(Gap(problem, USE_RENDERED, Matters.WITH_CRDS, f"{source.path}.plugin"))
        tool = found if tool in ("", "plugin") else tool
        if tool == "helm":
            return self._chart(source, local_chart(checkout, path), checkout)
        if tool != "kustomize":
            return _directory(checkout, path, source["directory"])
        if found != tool:
            raise InputError(
                f"its path {path} has no kustomization", f"Add one, or drop {source.path}.{tool}."
            )
        return self._kustomized(source, checkout, path)

    def _stated_tool(self, source: Fields, *, is_normalised: bool) -> str:
        """Argo CD drops a block that holds only defaults, but not in `sources` or from an override."""
        idle = [tool for tool in _TOOLS[:-1] if is_normalised and _holds_only_defaults(source.data.get(tool))]
        source.accept(*idle)
        stated = [tool for tool in _TOOLS if source.has(tool) and tool not in idle]
        if len(stated) > 1:
            raise InputError(f"{source.path} has both {stated[0]} and {stated[1]}", "Keep one of them.")
        return "".join(stated)

    def _overridden(self, source: Fields, tool: str, checkout: Checkout, path: str) -> tuple[Fields, str]:
        suffixes = "", f"-{self._name.name}", f"-{self._name.namespace}_{self._name.name}"
        for file in filter(checkout.is_file, (joined(path, f".argocd-source{s}.yaml") for s in suffixes)):
            stated = parse_values(checkout.read(file), file)
            given = {key: value for key, value in stated.items() if key in _TOOLS and value is not None}
            own = {key: value for key, value in source.data.items() if key not in _TOOLS or key == tool}
            source.whole()
            source = Fields(merged(own, given))
            source.accept(*own.keys() - _TOOLS)
            self._reading.declared.append(Declared(file, source, _HARMLESS_IN_SOURCE))
            self._reading.cited.append(Citation(file))
            tool = self._stated_tool(source, is_normalised=False)
        return source, tool

    def _kustomized(self, source: Fields, checkout: Checkout, path: str) -> Folder:
        options = source["kustomize"]
        components = options.texts("components")
        if options.flag("ignoreMissingComponents"):
            components = [name for name in components if checkout.is_folder(joined(path, name))]
        labels, annotations = options["commonLabels"].strings(), options["commonAnnotations"].strings()
        if options.flag("commonAnnotationsEnvsubst"):
            annotations = {key: self._expanded(text, source) for key, text in annotations.items()}
        additions = {
            **{key: options.text(key) for key in ("namespace", "namePrefix", "nameSuffix")},
            "commonLabels": {key: self._expanded(text, source) for key, text in labels.items()},
            "commonAnnotations": annotations,
            "patches": [each.whole() for each in options.each("patches")],
            "components": components,
        }
        return folders.kustomized_folder(checkout, path, additions)

    def _chart(self, source: Fields, address: ChartAddress, checkout: Checkout | None) -> Chart:
        helm = source["helm"]
        lenient = helm.flag("ignoreMissingValueFiles")
        layers: list[Json | str] = []
        unread = [name for name in helm.texts("valueFiles") if "://" in name]
        named = [
            self._file(source, name, checkout) for name in helm.texts("valueFiles") if name not in unread
        ]
        for holder, path in named:
            if not holder:
                layers.append(path)
                continue
            for file in _matching(holder, path, {each for _, each in named}):
                if holder.is_file(file) or not lenient:
                    layers.append(parse_values(holder.read(file), file))
                    self._reading.cited.append(Citation(file))
        inline, text = deepcopy(helm["valuesObject"].whole()), helm.text("values")
        values = inline if helm.has("valuesObject") else parse_values(text, f"{helm.path}.values")
        settings = []
        for each in helm.each("parameters"):
            name, text = each.required("name"), self._expanded(each.text("value"), source)
            settings.append((name, with_commas_escaped(text), each.flag("forceString")))
        # Helm applies every --set before any --set-string.
        settings.sort(key=lambda setting: setting[2])
        for each in helm.each("fileParameters"):
            holder, path = self._file(source, each.required("path"), checkout)
            if not holder:
                raise InputError("fileParameters from a remote chart are not supported", USE_RENDERED)
            name, text = each.required("name"), holder.read(path).decode(errors="replace")
            settings.append((name, escaped(text), True))
        flags = [f"--api-versions={version}" for version in helm.texts("apiVersions")]
        flags += [f"--kube-version={helm.text('kubeVersion')}"] if helm.text("kubeVersion") else []
        flags += ["--skip-schema-validation"] if helm.flag("skipSchemaValidation") else []
        flags += ["--skip-tests"] if helm.flag("skipTests") else []
        return Chart(
            address,
            ObjectName(helm.text("namespace", self._namespace), helm.text("releaseName", self._name.name)),
            values | {self._fingerprint(source, name, checkout): None for name in unread},
            tuple(flags),
            tuple(layers),
            ignores_missing_files=lenient,
            settings=tuple(settings),
            inlines_crds=not helm.flag("skipCrds"),
            missing_values=f"the values file {without_password(unread[0]).partition('?')[0]} is not read"
            if unread
            else "",
            values_remedy=USE_RENDERED,
        )

    def _fingerprint(self, source: Fields, name: str, checkout: Checkout | None) -> str:
        """It changes with a values file's URL, or with the file that helm-secrets decrypts."""
        if not name.startswith("secrets"):
            return stand_in(name)
        holder, path = self._file(source, re.split(r"://|\?", name)[-1], checkout)
        self._reading.cited.append(Citation(path))
        return stand_in(name, holder and holder.is_file(path) and holder.read(path))

    def _file(self, source: Fields, name: str, checkout: Checkout | None) -> tuple[Checkout | None, str]:
        """Where a values file is: in a checkout, or with None, in the remote chart."""
        if "://" in name:
            raise InputError(f"{name.partition('?')[0]} is outside the checkout", "Commit it.")
        ref, _, path = name.partition("/")
        if lender := next((s for s in self._sources if s.text("ref") and f"${s.text('ref')}" == ref), None):
            url, path = lender.required("repoURL"), from_top(self._expanded(path, source))
            return self._reading.serving(url, lender.text("targetRevision"), path), path
        name = self._expanded(name, source)
        is_relative = checkout and not name.startswith("/")
        return checkout, from_top(joined(source.text("path"), name) if is_relative else name)

    def _expanded(self, text: str, source: Fields) -> str:
        known = {
            "NAME": self._name.name,
            "NAMESPACE": self._namespace,
            "PROJECT_NAME": self._spec.text("project"),
            "SOURCE_PATH": source.text("path"),
            "SOURCE_REPO_URL": source.text("repoURL"),
            "SOURCE_TARGET_REVISION": source.text("targetRevision"),
            **{f"REVISION{form}": stand_in(form) for form in ("", "_SHORT", "_SHORT_8")},
        }
        values = {f"ARGOCD_APP_{name}": value for name, value in known.items()} | {None: "$"}
        return re.sub(r"\$\$|\$(\{)?(\w+)(?(1)\})", lambda found: values.get(found[2], ""), text)


def _holds_only_defaults(block: Any) -> bool:
    if not isinstance(block, dict):
        return not block
    return block.get("valuesObject") is None and all(map(_holds_only_defaults, block.values()))


def _matching(checkout: Checkout, pattern: str, named: set[str]) -> list[str]:
    """A pattern that matches no file stands for itself. A file that is named keeps its own place."""
    files = checkout.files_under(globs.top_of(pattern)) if re.search(r"[*?\[]", pattern) else []
    found = [file for file in files if globs.matches(file, pattern)]
    return [file for file in found if file not in named] if found else [pattern]


def _directory(checkout: Checkout, path: str, options: Fields) -> Folder:
    include, exclude = options.text("include", "*"), options.text("exclude")

    def is_read(file: str) -> bool:
        name = posixpath.relpath(file, path)
        included, excluded = (globs.matches(name, each, crosses_slashes=True) for each in (include, exclude))
        return included and not excluded and b"+argocd:skip-file-rendering" not in checkout.peek(file)

    entries = (checkout.walk if options.flag("recurse") else checkout.children)(path)
    # It follows a link to a file, but none to a folder.
    behind_links = tuple(f"{link}/" for link in checkout.links if not f"{path}/".startswith(f"{link}/"))
    files = [file for file, is_folder in entries if not (is_folder or file.startswith(behind_links))]
    suffixes = (*folders.MANIFEST_SUFFIXES, ".jsonnet")
    read = [file for file in files if file.endswith(suffixes) and is_read(file)]
    libraries = Fields(options["jsonnet"].whole(), options["jsonnet"].path).texts("libs")
    if not any(file.endswith(".jsonnet") for file in read):
        return folders.plain_folder(checkout, path, read)
    return _with_jsonnet(checkout, path, read, [from_top(library) for library in libraries])


def _with_jsonnet(checkout: Checkout, path: str, files: list[str], libraries: list[str]) -> Folder:
    """With all that they import, so that an edit to a library touches it."""
    reaches_out = False
    for file in files:
        for name in _IMPORT.findall(checkout.text(file).decode(errors="replace")):
            places = (joined(folder, name) for folder in (parent_of(file), path, *libraries))
            found = next((place for place in places if place in checkout.files), None)
            files += [found] if found and found not in files else []
            reaches_out |= not found
    scripts = {file: checkout.read(file) for file in files}
    return Folder(path, scripts, refusal="it has Jsonnet, which is not supported", reaches_out=reaches_out)
