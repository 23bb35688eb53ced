"""Flux's HelmRelease and Kustomization, read as its controllers read them.

Both refer to other objects: sources, ConfigMaps and Secrets. Without its source a deployment cannot be read,
whereas values that cannot be had get stand-ins, and the rest is still checked.
"""

import base64
import json
from copy import deepcopy
from dataclasses import replace

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.errors import CrdsafeError, InputError, UnreachableError
from kubectl_crdsafe.features.gitops import artifacts, unknown
from kubectl_crdsafe.features.gitops.chart_store import is_chart, local_chart, remote_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, MissingError, from_top, joined
from kubectl_crdsafe.features.gitops.declarations import GENERATOR, Reading, citation
from kubectl_crdsafe.features.gitops.deployment import (
    CLUSTER,
    USE_RENDERED,
    Chart,
    ChartAddress,
    Citation,
    CrdsPolicy,
    Deployer,
    Deployment,
    Folder,
    Gap,
    HelmAction,
    HelmHabits,
    Matters,
)
from kubectl_crdsafe.features.gitops.fields import Fields
from kubectl_crdsafe.features.gitops.folders import kustomized_folder
from kubectl_crdsafe.features.gitops.revisions import ElsewhereError
from kubectl_crdsafe.features.gitops.variables import names_in
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName
from kubectl_crdsafe.kube.release import flux_release_name
from kubectl_crdsafe.releases.values import assign, escaped, leaves, merged, parse_values

# Keys that can only delay or stop a deployment, or that say how to log in.
_HARMLESS = "interval retryInterval timeout dependsOn serviceAccountName healthCheck* *sourceRef.apiVersion"
_HARMLESS_IN_KUSTOMIZATION = f"{_HARMLESS} wait buildMetadata decryption images"
_HARMLESS_IN_RELEASE = f"""{_HARMLESS}
    maxHistory persistentClient waitStrategy test driftDetection chartRef.apiVersion chart.metadata
    chart.spec.interval chart.spec.verify *.timeout *.disableWait *.disableWaitForJobs
    *.disableOpenAPIValidation *.retryInterval *.ignoreTestFailures *.cleanupOnFail install.skipCRDs
    install.createNamespace install.replace rollback.recreate rollback.disableHooks rollback.serverSideApply
    uninstall.keepHistory uninstall.deletionPropagation uninstall.disableHooks
"""
_HARMLESS_IN_SOURCE = f"""{_HARMLESS}
    secretRef certSecretRef proxySecretRef provider verify passCredentials accessFrom type layerSelector
    gitImplementation recurseSubmodules commonMetadata artifacts.originRevision artifacts.revision
"""


@frozen
class _Data:
    """Of a ConfigMap or Secret."""

    texts: dict[str, str]
    # Whether they are from the cluster, and so must become stand-ins before they are used.
    is_private: bool = False
    # Why it could not be had. Any texts are stand-ins then.
    lack: str = ""


class FluxReader:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._name = reading, reading.declaration.identity.name
        self._pin: Citation | None = None

    def kustomization(self) -> Deployment:
        spec = self._reading.spec_of(self._reading.declaration.document, _HARMLESS_IN_KUSTOMIZATION)
        path = from_top(spec.text("path"))
        checkout = self._files(*self._referred(spec["sourceRef"]), path)
        if not checkout.is_folder(path):
            raise MissingError(f"its path {path} is no folder of the checkout", "Correct .spec.path.")
        components = spec.texts("components")
        if spec.flag("ignoreMissingComponents"):
            components = [name for name in components if checkout.is_folder(joined(path, name))]
        additions = {key: spec.text(key) for key in ("namePrefix", "nameSuffix")} | _patches(spec)
        targeted = {"namespace": spec.text("targetNamespace"), "components": components}
        folder = kustomized_folder(checkout, path, additions | targeted | _common_marks(spec))
        prunes, on_removal = spec.flag("prune"), spec.text("deletionPolicy", "MirrorPrune")
        deletes = prunes if on_removal == "MirrorPrune" else on_removal != "Orphan"
        # All is judged as written, which is what happens once the rule is gone.
        spec.accept("ignore")
        return replace(
            self._deployment(spec, self._with_variables(folder, spec["postBuild"])),
            prunes=prunes,
            deletes_on_removal=not spec.flag("suspend") and deletes,
            forces=spec.flag("force"),
        )

    def helm_release(self) -> Deployment:
        spec, own = (
            self._reading.spec_of(self._reading.declaration.document, _HARMLESS_IN_RELEASE),
            self._name,
        )
        target = spec.text("targetNamespace")
        name = flux_release_name(own.name, target, spec.text("releaseName"))
        release = ObjectName(target or own.namespace, name)
        renderers = [
            *(_patches(each["kustomize"]) for each in spec.each("postRenderers")),
            _common_marks(spec),
        ]
        install, upgrade = spec["install"], spec["upgrade"]
        lax = install.flag("disableSchemaValidation") | upgrade.flag("disableSchemaValidation")
        strategy = spec.text("postRenderStrategy")
        chart = replace(
            self._with_values(self._chart(spec, release), spec),
            flags=("--skip-schema-validation",) if lax else (),
            post_renderers=tuple(each for each in renderers if any(each.values())),
            post_renders_hooks=strategy != "nohooks" if strategy else None,
        )
        habits = HelmHabits(
            release,
            spec.text("storageNamespace", own.namespace),
            _action(install, upgrades=False),
            _action(upgrade, upgrades=True),
            ("--reuse-values" if upgrade.flag("preserveValues") else "--reset-values",),
            reinstalls_renamed_chart=upgrade.text("chartNameChangeStrategy") != "InPlaceUpdate",
        )
        stated = ObjectName.of(self._reading.declaration.document.manifest)
        # A rollback deletes by the marks that it finds, whether or not it replaces the rest.
        spec["rollback"].accept("force")
        return replace(
            self._deployment(spec, chart),
            helm=habits,
            has_unsure_name=not stated.namespace or unknown.has_unknown(habits),
            namespace=release.namespace,
            prunes=True,
            deletes_on_removal=not spec.flag("suspend"),
        )

    def _deployment(self, spec: Fields, part: Chart | Folder) -> Deployment:
        elsewhere = Fields(spec["kubeConfig"].whole(), ".spec.kubeConfig")
        holder = elsewhere["secretRef"].text("name") or elsewhere["configMapRef"].text("name")
        identity = self._reading.declaration.identity
        return Deployment(identity, Deployer.FLUX, (part,), destination=holder, pin=self._pin)

    def _chart(self, own: Fields, release: ObjectName) -> Chart:
        document, keys, namespace = self._reading.declaration.document, ("chart", "version"), ""
        if own.has("chartRef"):
            kind, name = self._referred(own["chartRef"])
            if kind == "ExternalArtifact":
                return Chart(_only_chart_in(self._artifact(name), name), release)
            document, spec = self._source(kind, name)
            if kind == "OCIRepository":
                return Chart(self._oci_address(document, spec), release)
            keys, namespace = ("spec", "version"), name.namespace
        else:
            spec = own["chart"]["spec"]
        self._pin = citation(document, *keys)
        # Flux takes an edit to a chart in Git with its next version at the latest.
        spec.accept("reconcileStrategy")
        chart, version = spec.required("chart"), spec.text("version")
        names = [*filter(None, [spec.text("valuesFile")]), *spec.texts("valuesFiles")]
        lenient, (kind, name) = (
            spec.flag("ignoreMissingValuesFiles"),
            self._referred(spec["sourceRef"], namespace),
        )
        if kind == "HelmRepository":
            repository = self._source(kind, name)[1]
            plain_http = repository.flag("insecure")
            address = remote_chart(chart, repository.required("url"), version, plain_http=plain_http)
            return Chart(address, release, default_files=tuple(names), ignores_missing_files=lenient)
        checkout = self._files(kind, name, from_top(chart))
        address = local_chart(checkout, from_top(chart))
        paths = [path for path in map(from_top, names) if checkout.is_file(path) or not lenient]
        self._reading.cited += map(Citation, paths)
        return Chart(address, release, default_files=tuple(parse_values(checkout.read(p), p) for p in paths))

    def _oci_address(self, document: Document, spec: Fields) -> ChartAddress:
        url, wanted = spec.required("url"), Fields(spec["ref"].whole(), ".spec.ref")
        key = next((key for key in ("digest", "semver", "tag") if wanted.text(key)), "tag")
        self._pin = citation(document, "ref", key)
        if wanted.text("semverFilter") and key == "semver":
            problem = "a semverFilter is not supported, so the whole range was used"
            self._reading.gaps.append(Gap(problem, "Pin a tag.", Matters.WITH_CRDS))
        plain_http = spec.flag("insecure")
        if key == "digest":
            return ChartAddress(f"{url}@{wanted.text(key)}", plain_http=plain_http)
        if key == "tag":
            return ChartAddress(f"{url}:{wanted.text(key, 'latest')}", plain_http=plain_http)
        return ChartAddress(url, version=wanted.text(key), plain_http=plain_http)

    def _referred(self, reference: Fields, namespace: str = "") -> tuple[str, ObjectName]:
        namespace = reference.text("namespace", namespace or self._name.namespace)
        return reference.required("kind"), ObjectName(namespace, reference.required("name"))

    def _source(self, kind: str, name: ObjectName) -> tuple[Document, Fields]:
        if kind not in ("HelmRepository", "OCIRepository", "HelmChart"):
            raise InputError(f"a chart from {kind} {name} is not supported", USE_RENDERED)
        if not (found := self._reading.find(kind, name)):
            raise InputError(f"{kind} {name} was not found", "Give --gitops a folder that leads to it too.")
        return found, self._spec_of_source(found)

    def _spec_of_source(self, document: Document) -> Fields:
        spec = self._reading.spec_of(document, _HARMLESS_IN_SOURCE)
        # It is judged as it will be once it is resumed.
        spec.accept("suspend")
        return spec

    def _files(self, kind: str, name: ObjectName, path: str) -> Checkout:
        if kind == "ExternalArtifact":
            return self._artifact(name)
        found = self._reading.find(kind, name) if kind in ("GitRepository", "OCIRepository") else None
        spec = self._spec_of_source(found) if found else Fields({})
        if kind != "GitRepository":
            spec.accept("url", "ref", "ignore", "insecure")
            elsewhere = ElsewhereError(
                f"its files come from {kind} {name}, which is not fetched", USE_RENDERED
            )
            return self._reading.instead_of(elsewhere, path)
        # The one that bootstraps a cluster is often made outside Git.
        if not found and name.name != "flux-system":
            self._reading.assumed.add(f"{kind} {name}")
        wanted = Fields(spec["ref"].whole(), ".spec.ref")
        key = next(filter(wanted.text, ("commit", "name", "tag", "semver", "branch")), "branch")
        checkout = self._reading.serving(
            spec.text("url"), f"={wanted.text(key)}" if key == "semver" else wanted.text(key), path
        )
        if spec.each("include"):
            raise InputError(f"{kind} {name} has include, which is not supported", USE_RENDERED)
        return artifacts.archived(checkout, spec.text("ignore"), tuple(spec.texts("sparseCheckout")))

    def _artifact(self, name: ObjectName) -> Checkout:
        if not (found := self._reading.find(GENERATOR, name)):
            problem = f"no ArtifactGenerator in the checkout names the ExternalArtifact {name}"
            raise InputError(problem, USE_RENDERED)
        # Only its own entry, so that an edit to another artifact is no change to this one.
        whole = Fields(found.manifest)["spec"]
        own = [each.data for each in whole.each("artifacts") if each.text("name") == name.name]
        spec = self._reading.spec_of(found, _HARMLESS_IN_SOURCE, whole.data | {"artifacts": own[:1]})
        (artifact,), sources = spec.each("artifacts"), {}
        artifact.accept("name")
        paths = dict(artifacts.alias_in(copy, "from") for copy in artifact.each("copy"))
        for source in spec.each("sources"):
            alias, (kind, source_name) = source.required("alias"), self._referred(source, name.namespace)
            if alias in paths and kind != "ExternalArtifact":
                sources[alias] = self._files(kind, source_name, from_top(paths[alias].partition("/")[0]))
        if not paths or paths.keys() - sources.keys():
            raise InputError(f"the sources of the ExternalArtifact {name} cannot be followed", USE_RENDERED)
        return artifacts.generated(artifact.each("copy"), sources)

    def _data(self, reference: Fields) -> _Data:
        kind, name = reference.required("kind"), ObjectName(self._name.namespace, reference.required("name"))
        data = self._looked_up(kind, name, optional=reference.flag("optional"))
        if data.lack:
            self._reading.gaps.append(Gap(data.lack, matters=Matters.NEVER))
        return data

    def _looked_up(self, kind: str, name: ObjectName, *, optional: bool) -> _Data:
        try:
            found = self._reading.find(kind, name)
        except UnreachableError:
            raise
        except CrdsafeError as error:
            return _Data({}, lack=error.problem)
        if found is None:
            return _Data({}, lack="" if optional else f"{kind} {name} was not found")
        self._reading.cited.append(citation(found))
        fields = Fields(found.manifest, f"{kind} {name}: ")
        stated, plain = fields["data"].strings(), fields["stringData"].strings()
        try:
            if kind == "Secret" and "sops" not in found.manifest:
                stated = {
                    key: base64.b64decode(text).decode(errors="replace") for key, text in stated.items()
                }
        except ValueError:
            raise InputError(
                f"the data of Secret {name} is not base64", "Put plain text under stringData."
            ) from None
        texts = stated | plain
        # A generator may have taken in a file that is encrypted whole.
        if "sops" in found.manifest or any("ENC[AES256_GCM," in text for text in texts.values()):
            hidden = {key: unknown.stand_in(text) for key, text in texts.items()}
            return _Data(hidden, lack=f"{kind} {name} is encrypted in {found.origin}")
        return _Data(texts, is_private=found.origin == CLUSTER and not self._reading.is_trusted)

    def _with_variables(self, folder: Folder, post_build: Fields) -> Folder:
        variables: dict[str, str] = {}
        lacks = []
        for reference in post_build.each("substituteFrom"):
            data, origin = self._data(reference), reference.text("name")
            texts = {
                name: unknown.masked(text, f"{origin}/{name}") if data.is_private else text
                for name, text in data.texts.items()
            }
            if reference.text("kind") == "Secret" and not (data.lack or data.is_private):
                self._reading.secrets.update(texts.values())
            variables |= texts
            lacks += [origin] if data.lack and not data.texts else []
        variables |= post_build["substitute"].strings()
        if not (post_build.text("substituteStrategy") == "Always" or variables or lacks):
            return folder
        # Only those that it uses, so that an edit to another is no change to it.
        whole = Deployment(self._reading.declaration.identity, Deployer.FLUX, (folder,))
        used = names_in(whole.text()) | (variables.keys() if folder.brought_in else set())
        variables = {name: unknown.stand_in(lacks, name) for name in used if lacks} | variables
        return replace(folder, variables={n: variables[n].replace("\n", "") for n in used & variables.keys()})

    def _with_values(self, chart: Chart, spec: Fields) -> Chart:
        values: Json = {}
        inline, missing, hidden_keys = deepcopy(spec["values"].whole()), "", set()
        for reference in spec.each("valuesFrom"):
            key, data = reference.text("valuesKey", "values.yaml"), self._data(reference)
            path, is_literal = reference.text("targetPath"), reference.flag("literal")
            origin = f"{key} of {reference.text('kind')} {reference.text('name')}"
            text, lack = data.texts.get(key), data.lack
            if text is None and not (lack or reference.flag("optional")):
                lack = f"there is no {origin}"
            if path and (text is not None or lack):
                text = unknown.stand_in(origin) if text is None else text
                text = unknown.masked(text, origin) if data.is_private else text
                quoted = text[:1] == text[-1:] and text[:1] in ("'", '"') and not is_literal
                values = merged(values, inline)
                setting = escaped(text) if is_literal else text.strip("'\"") if quoted else text
                assign(values, path, setting, as_string=is_literal or quoted)
                given: object = text
            elif lack:
                # The stand-in changes with the ciphertext.
                missing, given = missing or lack, None
                values |= {text: None} if text else {}
            else:
                given = layer = parse_values(text or "", origin)
                if data.is_private:
                    hidden_keys |= {name for name, _ in unknown.entries(layer)}
                values = merged(values, unknown.masked(layer, origin) if data.is_private else layer)
            if reference.text("kind") == "Secret" and not (data.is_private or lack):
                self._reading.secrets.update(leaves(given))
        hidden_keys -= {name for name, _ in unknown.entries(inline)}
        whole = merged(values, inline)
        return replace(chart, values=whole, missing_values=missing, hidden_keys=frozenset(hidden_keys))


def _only_chart_in(artifact: Checkout, name: ObjectName) -> ChartAddress:
    """Helm takes the archive's one folder for the chart."""
    tops = [path for path, _ in artifact.children(".")]
    if len(tops) != 1 or not is_chart(artifact, tops[0]):
        raise InputError(f"the ExternalArtifact {name} is not one folder with a chart", "Correct its copies.")
    return local_chart(artifact, tops[0])


def _common_marks(spec: Fields) -> Json:
    """Only annotations and Flux's own labels can spare or force an object."""
    common = spec["commonMetadata"]
    labels = {key: value for key, value in common["labels"].strings().items() if ".fluxcd.io/" in key}
    return {
        "commonAnnotations": common["annotations"].strings(),
        "labels": [{"pairs": labels}] * bool(labels),
    }


def _patches(spec: Fields) -> Json:
    """With the two older spellings, which `patches` has replaced."""
    patches = [each.whole() for each in spec.each("patches")]
    patches += [{"patch": dump_documents([each.whole()])} for each in spec.each("patchesStrategicMerge")]
    patches += [
        each.whole() | {"patch": json.dumps(each.data.get("patch"))} for each in spec.each("patchesJson6902")
    ]
    # Flux takes no patch from a file, and so this must not either.
    inline = [{key: patch[key] for key in ("patch", "target") if key in patch} for patch in patches]
    return {"patches": inline, "images": [each.whole() for each in spec.each("images")]}


def _action(spec: Fields, *, upgrades: bool) -> HelmAction:
    policy = spec.text("crds", "Create")
    if policy not in list(CrdsPolicy):
        raise InputError(f"{spec.path}.crds cannot be {policy}", f"Give one of: {', '.join(CrdsPolicy)}.")
    remediation = spec["remediation"]
    remediates = bool(remediation.number("retries")) | remediation.flag("remediateLastFailure")
    undo = remediation.text("strategy", "rollback") if upgrades else "uninstall"
    retries_instead = spec["strategy"].text("name") == "RetryOnFailure"
    if upgrades:
        server_side = {"enabled": True, "disabled": False}.get(spec.text("serverSideApply"))
    else:
        server_side = spec.flag("serverSideApply", True)
    return HelmAction(
        CrdsPolicy(policy),
        takes_ownership=not spec.flag("disableTakeOwnership"),
        remediation=undo if remediates and not retries_instead else "",
        server_side=server_side,
        runs_hooks=not spec.flag("disableHooks"),
        force=upgrades and spec.flag("force"),
    )
