"""`export`: the CRDs that `apply` would choose from a source, as they belong in Git. No cluster is asked.

They lose what ties them to one release or one render, and gain the marks that the deployer needs to apply
them first and never delete them.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson

from kubectl_crdsafe.clients.windows import moved
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.compare import CompareOptions, Comparison, compare
from kubectl_crdsafe.crds.rules.provenance import KnownReleases
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.admission_guard import DELETION_ALLOWED
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.releases.hooks import hook_job_findings
from kubectl_crdsafe.releases.request import SourceRequest, load_offline, read_once
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.words import counted, some_of

_EARLY_WAVE = -1
# Patterns over `key=value`: what says who installed one copy, or when Helm should.
_OF_ONE_INSTALLATION = (
    *(f"{markers.MANAGED_BY}=Helm", "app.kubernetes.io/instance=*", "heritage=Helm", "release=*"),
    *("meta.helm.sh/*", "helm.sh/hook*", "helm.toolkit.fluxcd.io/*", "kustomize.toolkit.fluxcd.io/name*"),
    *("argocd.argoproj.io/tracking-id=*", "argocd.argoproj.io/instance=*", f"{DELETION_ALLOWED}=*"),
)
_CA_INJECTORS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")
# What the server takes as a CRD's name. No path and no hidden file looks like this.
_CRD_NAME = re.compile(r"[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*){2,}")
# Rendered in place of a name that was not given, so that a CRD which needs the real one shows it.
_NO_RELEASE, _NO_NAMESPACE = "unnamed-rel", "unnamed-ns"


@frozen
class ExportRequest:
    source: SourceRequest
    policy: Policy
    namespace: str = ""
    # Helm's flags that describe the cluster which is not asked.
    capability_flags: tuple[str, ...] = ()
    tool: str | None = None


def export_stream(request: ExportRequest, note: Callable[[str], None]) -> str:
    return dump_documents(_manifests(request, note).values())


def export_files(request: ExportRequest, folder: Path, note: Callable[[str], None]) -> None:
    manifests = _manifests(request, note)
    others = _write_files(manifests, folder)
    note(f"Wrote {counted(len(manifests), 'CRD')} to {folder}")
    if others:
        note(f"warning: left in place, though not in this export: {some_of(others, limit=10)}")


def _manifests(request: ExportRequest, note: Callable[[str], None]) -> dict[str, Json]:
    wanted = _with_names(read_once(request.source), request)
    [source] = load_offline(wanted)
    chosen = _chosen(source, request.policy)
    if not chosen:
        # An empty export would have a GitOps controller prune what an earlier one held.
        raise InputError(
            "--exclude leaves no CRD to export" if source.crds else "the source has no CRD to export",
            "A chart may need a value to render its CRDs, such as --set crds.enabled=true.",
        )
    templated = any(crd.placement in (Placement.TEMPLATE, Placement.HOOK) for crd in source.crds)
    again = _chosen(load_offline(wanted)[0], request.policy) if templated else chosen
    manifests = {
        name: _exported(copy.desired, again.get(name, copy).desired, request.tool)
        for name, copy in chosen.items()
    }
    _require_names(manifests)
    for warning in _warnings(source, chosen):
        note(f"warning: {warning}")
    return manifests


def _with_names(source: SourceRequest, request: ExportRequest) -> SourceRequest:
    if source.chart is None:
        return source
    flags = (
        f"--name-template={source.release or _NO_RELEASE}",
        f"--namespace={request.namespace or _NO_NAMESPACE}",
        *request.capability_flags,
    )
    return replace(source, chart=replace(source.chart, render_flags=(*source.chart.render_flags, *flags)))


def _chosen(source: Source, policy: Policy) -> dict[str, Comparison]:
    """By name, and as `apply` would create them."""
    given = CompareOptions(policy, KnownReleases(), (None, source.chart), going_back=False)
    by_name = groupby(sorted(source.crds, key=lambda crd: crd.name), lambda crd: crd.name)
    return {name: compare(list(copies), None, given) for name, copies in by_name if not policy.excludes(name)}


def _exported(crd: Crd, rendered_again: Crd, tool: str | None) -> Json:
    """A label or annotation that differs in a second render is a time or a random value, and is left out."""
    if crd.conversion_webhook and _has_ca_injector(crd):
        crd = crd.with_ca_bundle(None)
    annotations = _lasting(crd.annotations, rendered_again.annotations)
    labels = _lasting(crd.labels, rendered_again.labels)
    if tool == "argocd":
        annotations |= _for_argo(annotations)
    elif tool == "flux":
        # Flux always applies on the server, and CRDs before all else.
        annotations[markers.FLUX_PRUNE] = "disabled"
        for marks in labels, annotations:
            # With it, Flux deletes a CRD whose change is refused, to create it again.
            marks.pop("kustomize.toolkit.fluxcd.io/force", None)
    metadata = crd.metadata | {"labels": labels, "annotations": annotations}
    manifest: Json = _ordered(crd.manifest | {"metadata": {k: v for k, v in metadata.items() if v}})
    return manifest


def _has_ca_injector(crd: Crd) -> bool:
    return any(key.startswith(_CA_INJECTORS) for key in crd.annotations)


def _lasting(marks: Mapping[str, str], again: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in marks.items()
        if again.get(key) == value and not any(fnmatchcase(f"{key}={value}", p) for p in _OF_ONE_INSTALLATION)
    }


def _for_argo(annotations: Mapping[str, str]) -> dict[str, str]:
    options = markers.with_sync_options(annotations, "ServerSideApply=true", *markers.ARGO_GUARDS).split(",")
    wave = annotations.get(markers.ARGO_SYNC_WAVE, "")
    is_early = wave.startswith("-") and wave[1:].isdecimal() and int(wave) <= _EARLY_WAVE
    return {
        # Replace wins over server-side apply, and Force deletes the CRD to re-create it.
        markers.ARGO_SYNC_OPTIONS: ",".join(o for o in options if not o.startswith(("Replace=", "Force="))),
        markers.ARGO_SYNC_WAVE: wave if is_early else str(_EARLY_WAVE),
    }


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def _require_names(manifests: dict[str, Json]) -> None:
    flags = {_NO_RELEASE: "--release NAME", _NO_NAMESPACE: "-n NAMESPACE"}
    texts = {name: orjson.dumps(manifest).decode() for name, manifest in manifests.items()}
    needs = [(name, flag) for name, text in texts.items() for word, flag in flags.items() if word in text]
    if needs:
        names, missing = (list(dict.fromkeys(column)) for column in zip(*needs, strict=True))
        raise InputError(
            f"the release's name or namespace is part of {some_of(names)}, as in a webhook's address",
            f"Say where the chart is installed, with {' '.join(missing)}",
        )


def _warnings(source: Source, chosen: dict[str, Comparison]) -> Iterator[str]:
    for name, copy in chosen.items():
        yield from (f"{name}: {finding.message}" for finding in copy.findings)
        webhook = copy.desired.conversion_webhook or {}
        if "service" in webhook and not (webhook.get("caBundle") or _has_ca_injector(copy.desired)):
            yield f"{name}: its conversion webhook has no lasting CA, so something must inject a caBundle"
    yield from (f"{finding.message}. {finding.remedy}" for finding in hook_job_findings(source))
    if extras := [f"{d.manifest.get('kind')} {ObjectName.of(d.manifest)}" for d in source.extras]:
        yield f"in the chart's crds/, but no CRD and so left out: {some_of(extras)}"


def _write_files(manifests: Mapping[str, Json], folder: Path) -> list[str]:
    """Returns the names of the CRD files that the folder holds besides. Nothing is deleted."""
    for name in manifests:
        if not _CRD_NAME.fullmatch(name):
            raise InputError(
                f"{name!r} is no valid name for a CRD, so nothing was written",
                "It must be PLURAL.GROUP, in lower-case letters, digits, hyphens and dots.",
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, manifest in manifests.items():
            _replace(folder / f"{name}.yaml", dump_documents([manifest]).encode())
        others = (path for path in folder.glob("*.yaml") if path.stem not in manifests)
        return sorted(path.name for path in others if _CRD_NAME.fullmatch(path.stem))
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {(error.strerror or str(error)).lower()}",
            "Check the folder's permissions and free space, then run the command again.",
        ) from error


def _replace(path: Path, content: bytes) -> None:
    """Whole or not at all, and never through a link that leads elsewhere."""
    partial = path.with_name(f".crdsafe-{os.getpid()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
        moved(partial, path)
    finally:
        partial.unlink(missing_ok=True)
