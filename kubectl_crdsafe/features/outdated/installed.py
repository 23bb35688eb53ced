"""The charts that a cluster has installed: by Helm, by a Flux HelmRelease or by an Argo CD Application.

Flux keeps Helm's records, so its HelmRelease only adds where the chart comes from. Argo CD keeps none.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.kube.crd import crd_names
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, dig
from kubectl_crdsafe.kube.release import Release, flux_release_name, with_commas_escaped
from kubectl_crdsafe.releases.records import Releases, shipped
from kubectl_crdsafe.words import some_of

_FLUX_SOURCES = "source.toolkit.fluxcd.io"
_THIS_CLUSTER = ("https://kubernetes.default.svc", "in-cluster")


class Deployer(StrEnum):
    HELM = "helm"
    FLUX = "flux"
    ARGO = "argocd"


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Installed:
    name: ObjectName
    chart: str
    version: str
    deployer: Deployer = Deployer.HELM
    record: Release | None = field(default=None, repr=False)
    # None where only the chart can tell, as a record holds no subchart's `crds/`.
    ships_crds: bool | None = None
    # Of a deployer: the field that pins the version, and its chart or why that cannot be pulled.
    pin: str = ""
    address: Address | str = ""
    # Its values, as documents and then as Helm's flags, and what is missing from them.
    values: tuple[object, ...] = field(default=(), repr=False)
    flags: tuple[str, ...] = field(default=(), repr=False)
    missing_values: str = ""
    # Whether the deployer installs the chart's `crds/` at all.
    takes_crds_folder: bool = True


class Inventory:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._served = cluster, discover(cluster).preferred
        releases = Releases(cluster, ())
        self.unchecked = [Unchecked("", problem) for problem in releases.unread]
        # By the namespace of the records and the name.
        self.manifests: dict[ObjectName, tuple[Document, ...]] = {
            each.record.stored_as: each.documents for each in releases.installed
        }
        found = {each.record.stored_as: _of_record(each.record) for each in releases.installed}
        for manifest in self._list("helm.toolkit.fluxcd.io", "HelmRelease"):
            found |= self._of_flux(manifest, found)
        applications = self._list("argoproj.io", "Application")
        self.installed = [*found.values(), *(each for app in applications for each in self._of_argo(app))]

    def _list(self, group: str, kind: str) -> list[Json]:
        resource = next((r for r in self._served if (r.group, r.kind) == (group, kind)), None)
        try:
            return list(self._cluster.list(resource)) if resource else []
        except ApiError as error:
            self.unchecked.append(Unchecked("", error.problem))
            return []

    def _of_flux(self, manifest: Json, known: dict[ObjectName, Installed]) -> dict[ObjectName, Installed]:
        own, spec = ObjectName.of(manifest), manifest.get("spec") or {}
        declared_by, target = f"HelmRelease {own}", spec.get("targetNamespace") or ""
        if spec.get("kubeConfig"):
            self.unchecked.append(Unchecked(declared_by, "it deploys to another cluster"))
            return {}
        name = flux_release_name(own.name, target, spec.get("releaseName") or "")
        stored_as = ObjectName(spec.get("storageNamespace") or own.namespace, name)
        if not (base := known.get(stored_as)):
            last = (dig(manifest, "status", "history") or [{}])[0]
            wanted = dig(spec, "chart", "spec") or {}
            chart, version = (
                last.get("chartName") or wanted.get("chart"),
                last.get("chartVersion") or wanted.get("version"),
            )
            base = Installed(ObjectName(target or own.namespace, name), str(chart or ""), str(version or ""))
            missing = "its valuesFrom" if spec.get("valuesFrom") else ""
            base = replace(base, values=(spec.get("values") or {},), missing_values=missing)
        try:
            pin, address = self._flux_source(own, spec)
        except ApiError as error:
            pin, address = f"the version of {declared_by}", error.problem
        skips = dig(spec, "install", "crds") == "Skip" and dig(spec, "upgrade", "crds") in (None, "Skip")
        declared = replace(base, deployer=Deployer.FLUX, pin=pin, address=address)
        return {stored_as: replace(declared, takes_crds_folder=not skips)}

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
        ships_crds = any(each.get("kind") == CRDS.kind for each in resources) if resources else None
        sources = spec.get("sources") or [spec.get("source") or {}]
        # The revisions of the last sync. The spec may have moved on, or may hold a range.
        synced = (status.get("history") or [status.get("sync") or {}])[-1]
        revisions = synced.get("revisions") or [synced.get("revision")]
        types = status.get("sourceTypes") or [status.get("sourceType")]
        for position, source in enumerate(sources):
            is_known_chart = "helm" in source or types[position : position + 1] == ["Helm"]
            if not (source.get("chart") or is_known_chart):
                continue
            if (
                destination.get("server") or destination.get("name") or _THIS_CLUSTER[0]
            ) not in _THIS_CLUSTER:
                if ships_crds is not False:
                    self.unchecked.append(Unchecked(f"Application {own}", "it deploys to another cluster"))
                return
            revision = revisions[position] if len(revisions) == len(sources) and source.get("chart") else ""
            place = f".spec.sources[{position}]" if spec.get("sources") else ".spec.source"
            name = dig(source, "helm", "releaseName") or own.name
            found = Installed(
                ObjectName(destination.get("namespace") or own.namespace, name),
                source.get("chart") or str(source.get("path") or "").rstrip("/").rpartition("/")[2],
                str(revision or source.get("targetRevision") or ""),
                Deployer.ARGO,
                # With several sources, the CRDs may be another's.
                ships_crds=ships_crds if len(sources) == 1 else ships_crds and None,
                pin=f"{place}.targetRevision of Application {own}",
                address=_argo_address(source),
            )
            yield _with_argo_values(found, source.get("helm") or {})


def _of_record(record: Release) -> Installed:
    try:
        ships_crds = bool(crd_names(shipped(record))) or (None if record.has_subcharts else False)
    except (InputError, ValueError):
        ships_crds = None
    # Flux adds the digest of an OCI artifact to the version.
    version = re.sub(r"\+[0-9a-f]{12}$", "", record.chart_version)
    return Installed(
        record.name, record.chart_name, version, Deployer.HELM, record, ships_crds, values=(record.values,)
    )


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
    files = [
        *(helm.get("valueFiles") or ()),
        *(each.get("path") for each in helm.get("fileParameters") or ()),
    ]
    return replace(
        found,
        values=(helm.get("valuesObject") or helm.get("values") or {},),
        flags=tuple(flags),
        missing_values=f"the values in {some_of(files)}" if files else "",
        takes_crds_folder=not helm.get("skipCrds"),
    )
