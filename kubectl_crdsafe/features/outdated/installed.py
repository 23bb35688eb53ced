"""The charts that a cluster has installed: by Helm, by a Flux HelmRelease or by an Argo CD Application.

Flux keeps Helm's records, so its HelmRelease only adds where the chart comes from. Argo CD keeps none.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field, replace
from enum import StrEnum

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.withholding import without_url_secrets
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.crds.rules.provenance import precedence
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import crd_names
from kubectl_crdsafe.kube.managing_tools import FLUX_HELM_RELEASE
from kubectl_crdsafe.kube.markers import is_argos_own_cluster, options_in
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, dig
from kubectl_crdsafe.kube.release import Release, flux_release_name, with_commas_escaped
from kubectl_crdsafe.releases.records import InstalledRelease, Releases, shipped
from kubectl_crdsafe.releases.values import merged
from kubectl_crdsafe.words import some_of

_FLUX_SOURCES = "source.toolkit.fluxcd.io"
_BESIDE_SPEC = {"apiVersion", "kind", "metadata"}
_NEVER_DEPLOYED = "nothing shows that it has been installed"


class Deployer(StrEnum):
    HELM = "helm"
    FLUX = "flux"
    ARGO = "argocd"


@frozen
class Address:
    """Where a chart comes from. `chart` is a name in `repository`, or without one a whole reference."""

    chart: str
    repository: str = ""
    plain_http: bool = False

    @classmethod
    def within(cls, repository: str, name: str, *, plain_http: bool = False) -> "Address":
        if repository.startswith("oci://"):
            return cls(f"{repository.rstrip('/')}/{name}", plain_http=plain_http)
        return cls(name, repository.rstrip("/"))


@frozen
class Installed:
    name: ObjectName
    chart: str
    version: str
    deployer: Deployer = Deployer.HELM
    # Helm's records of it. Those of an Application are left over from before Argo CD took it on.
    stored: InstalledRelease | None = field(default=None, repr=False)
    # None where only the chart can tell, as a record holds no subchart's `crds/`.
    ships_crds: bool | None = None
    # Why it is not known that `version` is what runs.
    doubt: str = ""
    # What went wrong with the last try to deploy it, and with which version if that was another.
    mishap: str = ""
    failed_at: str = ""
    # Of a deployer: its object, the field that pins the version, and its chart or why that cannot be pulled.
    declaration: ObjectName | None = None
    pin: str = ""
    address: Address | str = ""
    # Its values, as files in the chart, then as documents, then as Helm's flags, and what is missing.
    value_files: tuple[str, ...] = ()
    ignores_missing_files: bool = False
    values: tuple[object, ...] = field(default=(), repr=False)
    flags: tuple[str, ...] = field(default=(), repr=False)
    missing_values: str = ""
    # Whether the deployer installs the chart's `crds/` at all, and whether it may patch a CRD's spec.
    takes_crds_folder: bool = True
    patches_crds: bool = False
    # Whether it writes `crds/` over what exists, and whether it undoes what others write to its objects.
    replaces_crds: bool = False
    reverts_drift: bool = False
    # What Flux does after a failed upgrade: `rollback`, `uninstall` or nothing.
    remediation: str = ""
    # Whether Flux's upgrade applies server-side, and whether it has Helm replace objects whole.
    server_side: bool = False
    forces: bool = False
    sync_options: Mapping[str, str] = field(default_factory=dict)
    # The CRDs that an Application lists as its own, if it has a list, and whether another source may add any.
    tracked: frozenset[str] | None = None
    has_other_sources: bool = False

    @property
    def record(self) -> Release | None:
        return self.stored.record if self.stored and self.deployer is not Deployer.ARGO else None

    @property
    def declared_by(self) -> str:
        return f"{'HelmRelease' if self.deployer is Deployer.FLUX else 'Application'} {self.declaration}"

    @property
    def where_to_look(self) -> str:
        return f"Look at the status of {self.declared_by}."


class Inventory:
    def __init__(self, cluster: Cluster, wanted: ObjectName | None = None) -> None:
        """`wanted` says where to look, for an account that may not look everywhere."""
        self._cluster, self._served = cluster, discover(cluster).preferred
        self._home = wanted.namespace if wanted else ""
        releases = Releases(cluster, ())
        self.unchecked = [Unchecked("", problem) for problem in releases.unread]
        if wanted and releases.unread and not releases.installed:
            with suppress(InputError, ApiError):
                releases = Releases(cluster, (), wanted)
        # By the namespace of the records and the name.
        found = {each.record.stored_as: _of_record(each) for each in releases.installed}
        for manifest in self._list(*FLUX_HELM_RELEASE):
            found |= self._of_flux(manifest, found)
        applications = []
        for each in (e for app in self._list("argoproj.io", "Application") for e in self._of_argo(app)):
            is_adopted = each.name in found and found[each.name].deployer is Deployer.HELM
            applications.append(replace(each, stored=found.pop(each.name).stored) if is_adopted else each)
        self.installed = [*found.values(), *applications]
        self.manifests: dict[ObjectName, tuple[Document, ...]] = {
            name: each.stored.documents for name, each in found.items() if each.stored
        }

    def _list(self, group: str, kind: str) -> list[Json]:
        resource = next((r for r in self._served if (r.group, r.kind) == (group, kind)), None)
        for namespace in dict.fromkeys(("", self._home)):
            try:
                return list(self._cluster.list(resource, namespace)) if resource else []
            except ApiError as error:
                self.unchecked += [] if namespace else [Unchecked("", error.problem)]
        return []

    def _of_flux(self, manifest: Json, known: dict[ObjectName, Installed]) -> dict[ObjectName, Installed]:
        own, spec = ObjectName.of(manifest), manifest.get("spec") or {}
        declared_by, target = f"HelmRelease {own}", spec.get("targetNamespace") or ""
        if spec.get("kubeConfig"):
            self.unchecked.append(Unchecked(declared_by, "it deploys to another cluster"))
            return {}
        name = flux_release_name(own.name, target, spec.get("releaseName") or "")
        stored_as = ObjectName(spec.get("storageNamespace") or own.namespace, name)
        wanted, values = dig(spec, "chart", "spec") or {}, spec.get("values") or {}
        if (base := known.get(stored_as)) and (record := base.record):
            # The record has what `valuesFrom` gave. The spec may have moved on since, and so ship other CRDs.
            if spec.get("valuesFrom") or dig(spec, "upgrade", "preserveValues"):
                values = merged(record.values, values)
            if values != record.values:
                base = replace(base, values=(values,), ships_crds=base.ships_crds or None)
        else:
            last = (dig(manifest, "status", "history") or [{}])[0]
            base = Installed(
                ObjectName(target or own.namespace, name),
                str(last.get("chartName") or wanted.get("chart") or ""),
                str(last.get("chartVersion") or wanted.get("version") or ""),
                doubt="" if last.get("status", "deployed") == "deployed" and last else _NEVER_DEPLOYED,
                values=(values,),
                missing_values="its valuesFrom" if spec.get("valuesFrom") else "",
            )
        try:
            pin, address = self._flux_source(own, spec)
        except ApiError as error:
            pin, address = f"the version of {declared_by}", error.problem
        skips = dig(spec, "install", "crds") == "Skip" and dig(spec, "upgrade", "crds") in (None, "Skip")
        # By default an upgrade applies as the last revision was. Server-side, it ignores `force`.
        server_side = {"enabled": True, "disabled": False}.get(
            dig(spec, "upgrade", "serverSideApply"), bool(base.record and base.record.server_side)
        )
        declared = replace(
            base,
            deployer=Deployer.FLUX,
            declaration=own,
            pin=pin,
            address=address,
            value_files=tuple(wanted.get("valuesFiles") or ()),
            ignores_missing_files=bool(wanted.get("ignoreMissingValuesFiles")),
            takes_crds_folder=not skips,
            patches_crds=any(map(_may_patch_a_crd, _patches(spec))),
            replaces_crds=dig(spec, "upgrade", "crds") == "CreateReplace",
            reverts_drift=dig(spec, "driftDetection", "mode") == "enabled",
            remediation=_remediation(spec.get("upgrade") or {}),
            server_side=server_side,
            forces=bool(dig(spec, "upgrade", "force")) and not server_side,
        )
        if failed := _failed_version(manifest.get("status") or {}):
            declared = replace(declared, mishap=f"its upgrade to {failed} failed", failed_at=failed)
        return {stored_as: declared}

    def _flux_source(self, own: ObjectName, spec: Json) -> tuple[str, Address | str]:
        pin = f".spec.chart.spec.version of HelmRelease {own}"
        wanted, home = dig(spec, "chart", "spec") or {}, own.namespace
        if reference := spec.get("chartRef"):
            label, wanted = self._source(reference, home)
            if reference.get("kind") == "OCIRepository" and wanted.get("url"):
                return f".spec.ref of {label}", Address(
                    wanted["url"], plain_http=bool(wanted.get("insecure"))
                )
            pin, home = f".spec.version of {label}", reference.get("namespace") or home
            if not wanted.get("sourceRef"):
                return pin, f"its chart comes from {label}, which names no Helm repository"
        label, source = self._source(wanted.get("sourceRef") or {}, home)
        if dig(wanted, "sourceRef", "kind") != "HelmRepository" or not source.get("url"):
            return (
                pin,
                f"its chart comes from {label}, which {'is no Helm repository' if source else 'is missing'}",
            )
        return pin, Address.within(
            source["url"], wanted.get("chart", ""), plain_http=bool(source.get("insecure"))
        )

    def _source(self, reference: Json, namespace: str) -> tuple[str, Json]:
        """How to call the object that a reference names, and its spec."""
        name = ObjectName(reference.get("namespace") or namespace, reference.get("name") or "")
        kind = reference.get("kind")
        resource = next((r for r in self._served if (r.group, r.kind) == (_FLUX_SOURCES, kind)), None)
        found = self._cluster.get(resource, name.name, name.namespace) if resource and name.name else None
        return f"{kind} {name}", dig(found, "spec") or {}

    def _of_argo(self, manifest: Json) -> Iterator[Installed]:
        own, spec, status = ObjectName.of(manifest), manifest.get("spec") or {}, manifest.get("status") or {}
        resources, destination = status.get("resources"), spec.get("destination") or {}
        sources = spec.get("sources") or [spec.get("source") or {}]
        has_others = (
            sum(not source.get("ref") or "path" in source or "chart" in source for source in sources) > 1
        )
        crds = [each for each in resources or () if each.get("kind") == CRDS.kind]
        tracked = frozenset(each.get("name") or "" for each in crds if not each.get("requiresPruning"))
        # Hooks are not among the resources. Only the result of a whole sync shows that none is a CRD.
        operation = status.get("operationState") or {}
        synced = dig(operation, "syncResult", "resources") or ()
        has_hook_crds = any(each.get("kind") == CRDS.kind and each.get("hookType") for each in synced)
        has_crds = bool(crds) or has_hook_crds
        is_whole = operation.get("phase") == "Succeeded" and not dig(
            operation, "operation", "sync", "resources"
        )
        revisions, automated = _synced_revisions(status), dig(spec, "syncPolicy", "automated") or {}
        types = status.get("sourceTypes") or [status.get("sourceType")]
        for position, source in enumerate(sources):
            is_known_chart = "helm" in source or types[position : position + 1] == ["Helm"]
            if not (source.get("chart") or is_known_chart):
                continue
            cluster = destination.get("server") or destination.get("name")
            if cluster and not is_argos_own_cluster(cluster):
                if has_crds or not resources:
                    self.unchecked.append(Unchecked(f"Application {own}", "it deploys to another cluster"))
                return
            address, helm = _argo_address(source), source.get("helm") or {}
            ships_crds = True if (tracked or has_hook_crds) and not has_others else None
            if (
                resources
                and not has_crds
                and ((is_whole and not helm.get("skipCrds")) or isinstance(address, str))
            ):
                ships_crds = False
            revision = revisions[position] if len(revisions) == len(sources) and source.get("chart") else ""
            version = str(revision or source.get("targetRevision") or "")
            place = f".spec.sources[{position}]" if spec.get("sources") else ".spec.source"
            namespace = helm.get("namespace") or destination.get("namespace") or own.namespace
            found = Installed(
                ObjectName(namespace, helm.get("releaseName") or own.name),
                source.get("chart") or str(source.get("path") or "").rstrip("/").rpartition("/")[2],
                version,
                Deployer.ARGO,
                ships_crds=ships_crds,
                doubt=""
                if _is_one_version(version)
                else "nothing shows which version of its range is installed",
                mishap="its last sync failed" if operation.get("phase") in ("Failed", "Error") else "",
                declaration=own,
                replaces_crds=True,
                sync_options=options_in(dig(spec, "syncPolicy", "syncOptions") or ()),
                reverts_drift=bool(automated.get("selfHeal")) and automated.get("enabled") is not False,
                pin=f"{place}.targetRevision of Application {own}",
                address=address,
                tracked=tracked if resources else None,
                has_other_sources=has_others,
            )
            yield _with_argo_values(found, helm)


def _of_record(stored: InstalledRelease) -> Installed:
    record = stored.record
    try:
        ships_crds = bool(crd_names(shipped(record))) or (None if record.subcharts else False)
    except (InputError, ValueError):
        ships_crds = None
    # Flux adds the digest of an OCI artifact to the version.
    version = re.sub(r"\+[0-9a-f]{12}$", "", record.chart_version)
    last = stored.history[-1]
    mishap = "" if last.status == "deployed" else f"its revision {last.number} has the status {last.status}"
    return Installed(
        record.name,
        record.chart_name,
        version,
        Deployer.HELM,
        stored,
        ships_crds,
        mishap=mishap,
        values=(record.values,),
    )


def _remediation(upgrade: Json) -> str:
    stated = upgrade.get("remediation") or {}
    is_on = stated.get("retries") or stated.get("remediateLastFailure")
    retries_instead = dig(upgrade, "strategy", "name") == "RetryOnFailure"
    return str(stated.get("strategy") or "rollback") if is_on and not retries_instead else ""


def _failed_version(status: Json) -> str:
    """After Flux's rollback, Helm's last revision looks well."""
    conditions = status.get("conditions") or ()
    has_failed = any((each.get("type"), each.get("status")) == ("Released", "False") for each in conditions)
    return str(status.get("lastAttemptedRevision") or "") if has_failed else ""


def _patches(spec: Json) -> Iterator[Json]:
    for kustomize in (each.get("kustomize") or {} for each in spec.get("postRenderers") or ()):
        yield from (*(kustomize.get("patches") or ()), *(kustomize.get("patchesJson6902") or ()))
        yield from ({"patch": each} for each in kustomize.get("patchesStrategicMerge") or ())


def _may_patch_a_crd(patch: Json) -> bool:
    """Beyond its metadata. A target's kind and name are patterns, and every CRD has a dot in its name."""
    target, body = patch.get("target") or {}, patch.get("patch")
    try:
        if not re.fullmatch(target.get("kind") or ".*", CRDS.kind) or "." not in (target.get("name") or "."):
            return False
        documents = load_documents(body, "a patch") if isinstance(body, str) else [body]
    except (re.error, InputError):
        return True

    def reaches_spec(document: object) -> bool:
        if isinstance(document, list):
            return not all(str(dig(step, "path")).startswith("/metadata/") for step in document)
        is_aimed = bool(target) or dig(document, "kind") == CRDS.kind
        return is_aimed and not (isinstance(document, dict) and document.keys() <= _BESIDE_SPEC)

    return any(map(reaches_spec, documents))


def _synced_revisions(status: Json) -> list[str | None]:
    """`status.sync` has the revision that Argo CD compares with, which is installed only once synced."""
    sync = status.get("sync") or {}
    last = sync if sync.get("status") == "Synced" else (status.get("history") or [{}])[-1]
    return last.get("revisions") or [last.get("revision")]


def _is_one_version(version: str) -> bool:
    """Helm takes `1.2` for a range."""
    return precedence(version) is not None and version.partition("-")[0].count(".") > 1


def _argo_address(source: Json) -> Address | str:
    url, chart = str(source.get("repoURL") or ""), source.get("chart")
    if url.startswith("oci://") and not chart:
        return Address(url)
    if not chart:
        return "its chart is a folder in Git, which has no published versions"
    return Address.within(url if "://" in url else f"oci://{url}", chart)


def _with_argo_values(found: Installed, helm: Json) -> Installed:
    parameters = sorted(helm.get("parameters") or (), key=lambda each: bool(each.get("forceString")))
    flags = (
        f"--set{'-string' if each.get('forceString') else ''}={each.get('name')}="
        + with_commas_escaped(str(each.get("value") or ""))
        for each in parameters
    )
    files = list(helm.get("valueFiles") or ())
    unread = [name for name in files if re.search(r"\$|://|\.\./", name)]
    missing = [*unread, *(str(each.get("path")) for each in helm.get("fileParameters") or ())]
    return replace(
        found,
        value_files=tuple(name for name in files if name not in unread),
        ignores_missing_files=bool(helm.get("ignoreMissingValueFiles")),
        values=(helm.get("valuesObject") or helm.get("values") or {},),
        flags=(
            *flags,
            *(f"--api-versions={version}" for version in helm.get("apiVersions") or ()),
            *(["--skip-schema-validation"] if helm.get("skipSchemaValidation") else []),
        ),
        missing_values=f"the values in {some_of(list(map(without_url_secrets, missing)))}" if missing else "",
        takes_crds_folder=not helm.get("skipCrds"),
    )
