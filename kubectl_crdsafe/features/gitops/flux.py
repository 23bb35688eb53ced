"""Flux's HelmRelease and Kustomization, read as its controllers read them.

Both refer to other objects: sources, ConfigMaps and Secrets. Without its source a deployment cannot be read,
whereas values that cannot be had are noted as a gap, and the rest is still checked.
"""

import base64
import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.chart_store import local_chart, remote_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, FluxFiles, from_top, joined
from kubectl_crdsafe.features.gitops.deployment import (
    Chart,
    ChartAddress,
    Citation,
    CrdsPolicy,
    Deployer,
    Deployment,
    Folder,
    HelmAction,
    HelmHabits,
)
from kubectl_crdsafe.features.gitops.fields import Declaration, EncryptedError, Fields, citation
from kubectl_crdsafe.features.gitops.folders import kustomized_folder
from kubectl_crdsafe.features.gitops.values import assign, escaped, leaves, merged, parse_values
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName

# Finds an object by its kind and name: in the checkout, or else on the cluster.
Find = Callable[[str, ObjectName], Document | None]
_LONGEST_NAME = 53


class FluxReader:
    """Reads one declaration, and keeps track of what that refers to."""

    def __init__(self, declaration: Declaration, checkout: Checkout, find: Find) -> None:
        self._declaration, self._checkout, self._find = declaration, checkout, find
        self._spec, self._name = declaration.spec, declaration.identity.name
        self._cited = [citation(declaration.document)]
        self._pin: Citation | None = None
        self._gaps: list[str] = []
        self._secrets: set[str] = set()
        self._encrypted: set[str] = set()

    def kustomization(self) -> Deployment:
        spec = self._spec
        path = from_top(spec.text("path"))
        checkout = self._repository(spec["sourceRef"], path)
        if not checkout.is_folder(path):
            raise InputError(f"its path {path} is no folder of the checkout", "Correct .spec.path.")
        components = spec.texts("components")
        if spec.flag("ignoreMissingComponents"):
            components = [name for name in components if checkout.is_folder(joined(path, name))]
        additions = {key: spec.text(key) for key in ("namePrefix", "nameSuffix")} | _patches(spec)
        targeted = {"namespace": spec.text("targetNamespace"), "components": components}
        folder = kustomized_folder(checkout, path, additions | targeted)
        prunes, on_removal = spec.flag("prune"), spec.text("deletionPolicy", "MirrorPrune")
        deletes = prunes if on_removal == "MirrorPrune" else on_removal != "Orphan"
        return replace(
            self._deployment(replace(folder, variables=self._variables())),
            prunes=prunes,
            deletes_on_removal=deletes and not spec.flag("suspend"),
        )

    def helm_release(self) -> Deployment:
        spec, own = self._spec, self._name
        target = spec.text("targetNamespace")
        name = spec.text("releaseName", f"{target}-{own.name}" if target else own.name)
        if len(name) > _LONGEST_NAME:
            name = f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        release = ObjectName(target or own.namespace, name)
        renderers = [_patches(each["kustomize"]) for each in spec.each("postRenderers")]
        if annotations := spec["commonMetadata"]["annotations"].strings():
            renderers.append({"commonAnnotations": annotations})
        lax = any(spec[action].flag("disableSchemaValidation") for action in ("install", "upgrade"))
        chart = replace(
            self._chart(release),
            values=self._values(),
            flags=("--skip-schema-validation",) if lax else (),
            post_renderers=tuple(each for each in renderers if any(each.values())),
            post_renders_hooks=spec.text("postRenderStrategy") in ("combined", "separate"),
        )
        upgrade = spec["upgrade"]
        habits = HelmHabits(
            release,
            spec.text("storageNamespace", own.namespace),
            _action(spec["install"], upgrades=False),
            _action(upgrade, upgrades=True),
            ("--reuse-values" if upgrade.flag("preserveValues") else "--reset-values",),
            reinstalls_renamed_chart=upgrade.text("chartNameChangeStrategy") != "InPlaceUpdate",
        )
        return replace(
            self._deployment(chart),
            helm=habits,
            namespace=release.namespace,
            prunes=True,
            deletes_on_removal=not spec.flag("suspend"),
        )

    def _deployment(self, part: Chart | Folder) -> Deployment:
        elsewhere = self._spec["kubeConfig"]
        holder = elsewhere["secretRef"].text("name") or elsewhere["configMapRef"].text("name")
        return Deployment(
            self._declaration.identity,
            Deployer.FLUX,
            (part,),
            destination=holder and f"the cluster of {holder}",
            gaps=tuple(self._gaps),
            encrypted=frozenset(self._encrypted),
            cited=tuple(self._cited),
            pin=self._pin,
            secrets=frozenset(self._secrets),
        )

    def _chart(self, release: ObjectName) -> Chart:
        document, spec, keys = self._declaration.document, self._spec["chart"]["spec"], ("chart", "version")
        if reference := self._spec["chartRef"]:
            document = self._source(reference)
            spec, keys = Fields(document.manifest)["spec"], ("spec", "version")
            if reference.text("kind") == "OCIRepository":
                return Chart(self._oci_address(document), release)
        self._pin = citation(document, *keys)
        name, source = spec.required("chart"), spec["sourceRef"]
        files: list[Json | str] = list(spec.texts("valuesFiles"))
        lenient = spec.flag("ignoreMissingValuesFiles")
        if source.text("kind") == "HelmRepository":
            found = self._source(source, ObjectName.of(document.manifest).namespace)
            repository = Fields(found.manifest)["spec"]
            version, plain_http = spec.text("version"), repository.flag("insecure")
            address = remote_chart(name, repository.required("url"), version, plain_http=plain_http)
        else:
            checkout = self._repository(source, from_top(name))
            address = local_chart(checkout, from_top(name))
            named = map(from_top, spec.texts("valuesFiles"))
            paths = [path for path in named if checkout.is_file(path) or not lenient]
            files = [parse_values(checkout.read(path), path) for path in paths]
            self._cited += map(Citation, paths)
        return Chart(address, release, default_files=tuple(files), ignores_missing_files=lenient)

    def _oci_address(self, document: Document) -> ChartAddress:
        spec = Fields(document.manifest)["spec"]
        url, wanted = spec.required("url"), spec["ref"]
        key = next((key for key in ("digest", "semver", "tag") if wanted.text(key)), "tag")
        self._pin = citation(document, "ref", key)
        if wanted.text("semverFilter") and key == "semver":
            self._gaps.append("a semverFilter is not supported, so the whole range was used")
        plain_http = spec.flag("insecure")
        if key == "digest":
            return ChartAddress(f"{url}@{wanted.text(key)}", plain_http=plain_http)
        if key == "tag":
            return ChartAddress(f"{url}:{wanted.text(key, 'latest')}", plain_http=plain_http)
        return ChartAddress(url, version=wanted.text(key), plain_http=plain_http)

    def _referred(self, reference: Fields, namespace: str = "") -> tuple[str, ObjectName]:
        namespace = reference.text("namespace", namespace or self._name.namespace)
        return reference.required("kind"), ObjectName(namespace, reference.required("name"))

    def _source(self, reference: Fields, namespace: str = "") -> Document:
        kind, name = self._referred(reference, namespace)
        if kind not in ("HelmRepository", "OCIRepository", "HelmChart"):
            raise InputError(
                f"a chart from {kind} {name} is not supported", "Check the chart with `diff CHART`."
            )
        if not (found := self._find(kind, name)):
            raise InputError(f"{kind} {name} was not found", "Give --gitops a folder that leads to it too.")
        self._cited.append(citation(found))
        return found

    def _repository(self, reference: Fields, path: str) -> Checkout:
        kind, name = self._referred(reference)
        if kind != "GitRepository":
            raise InputError(
                f"its files come from {kind} {name}, and only a GitRepository can be followed",
                "Give --gitops the folder that those files are made from.",
            )
        # The one that bootstraps a cluster is often made outside Git.
        found = self._find(kind, name)
        spec = Fields(found.manifest if found else {})["spec"]
        revision = next(filter(None, map(spec["ref"].text, ("commit", "name", "semver", "tag"))), "")
        if spec.each("include") or (revision and revision == spec["ref"].text("semver")):
            raise InputError(
                f"{kind} {name} has include or ref.semver, which are not supported",
                "Give --gitops a checkout of those files.",
            )
        return FluxFiles(self._checkout.serving(spec.text("url"), revision, path), spec.text("ignore"))

    def _data(self, reference: Fields) -> dict[str, str] | None:
        """Of a ConfigMap or Secret. What cannot be had is noted as a gap."""
        kind, name = self._referred(reference)
        try:
            found = self._find(kind, name)
        except CrdsafeError as error:
            self._gaps.append(error.problem)
            if isinstance(error, EncryptedError):
                self._encrypted.add(error.problem)
            return None
        if found is None:
            if not reference.flag("optional"):
                self._gaps.append(f"{kind} {name} was not found")
            return None
        self._cited.append(citation(found))
        fields = Fields(found.manifest, f"{kind} {name}: ")
        data = fields["data"].strings()
        if kind != "Secret":
            return data
        try:
            decoded = {key: base64.b64decode(text).decode(errors="replace") for key, text in data.items()}
        except ValueError:
            raise InputError(
                f"the data of Secret {name} is not base64", "Put plain text under stringData."
            ) from None
        return decoded | fields["stringData"].strings()

    def _variables(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for reference in self._spec["postBuild"].each("substituteFrom"):
            data = self._data(reference) or {}
            self._secrets.update(data.values() if reference.text("kind") == "Secret" else ())
            variables |= data
        variables |= self._spec["postBuild"]["substitute"].strings()
        return {name: value.replace("\n", "") for name, value in variables.items()}

    def _values(self) -> Json:
        values: Json = {}
        inline = deepcopy(self._spec["values"].data)
        for reference in self._spec.each("valuesFrom"):
            key, data = reference.text("valuesKey", "values.yaml"), self._data(reference)
            origin = f"{key} of {reference.text('kind')} {reference.text('name')}"
            if data is None or key not in data:
                if data is not None and not reference.flag("optional"):
                    self._gaps.append(f"there is no {origin}")
                continue
            path, text = reference.text("targetPath"), data[key]
            given = text if path else parse_values(text, origin)
            self._secrets.update(leaves(given) if reference.text("kind") == "Secret" else ())
            values = merged(values, given if isinstance(given, dict) else inline)
            if reference.flag("literal") and path:
                assign(values, path, escaped(text), as_string=True)
            elif path:
                quoted = text[:1] == text[-1:] and text[:1] in ("'", '"')
                assign(values, path, text.strip("'\"") if quoted else text, as_string=quoted)
        return merged(values, inline)


def _patches(spec: Fields) -> Json:
    """With the two older spellings, which `patches` has replaced."""
    patches = [each.data for each in spec.each("patches")]
    patches += [{"patch": dump_documents([each.data])} for each in spec.each("patchesStrategicMerge")]
    patches += [
        each.data | {"patch": json.dumps(each.data.get("patch"))} for each in spec.each("patchesJson6902")
    ]
    # Flux takes no patch from a file, and so this must not either.
    inline = [{key: patch[key] for key in ("patch", "target") if key in patch} for patch in patches]
    return {"patches": inline, "images": [each.data for each in spec.each("images")]}


def _action(spec: Fields, *, upgrades: bool) -> HelmAction:
    policy = spec.text("crds", "Skip" if spec.flag("skipCRDs") else "Create")
    if policy not in list(CrdsPolicy):
        raise InputError(f"{spec.path}.crds cannot be {policy}", f"Give one of: {', '.join(CrdsPolicy)}.")
    remediation = spec["remediation"]
    remediates = remediation.number("retries") != 0 or remediation.flag("remediateLastFailure")
    undo = ""
    if remediates and spec["strategy"].text("name") != "RetryOnFailure":
        undo = remediation.text("strategy", "rollback") if upgrades else "uninstall"
    if upgrades:
        server_side = {"enabled": True, "disabled": False}.get(spec.text("serverSideApply"))
    else:
        server_side = spec.flag("serverSideApply", True)
    return HelmAction(
        CrdsPolicy(policy),
        takes_ownership=not spec.flag("disableTakeOwnership"),
        remediation=undo,
        server_side=server_side,
        runs_hooks=not spec.flag("disableHooks"),
        force=upgrades and spec.flag("force"),
    )
