"""`export`: the CRDs that `apply` would choose from a source, with no cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import orjson

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.crds.decide.compare import CompareOptions, compare
from kubectl_crdsafe.crds.model.assessment import Comparison
from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.crds.rules.hook_jobs import hook_job_findings
from kubectl_crdsafe.crds.rules.provenance import KnownReleases
from kubectl_crdsafe.crds.sources import SourceRequest, load_offline, read_once
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.decide.marks import exported, has_ca_injector
from kubectl_crdsafe.features.gitops.write.crd_files import write_files
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.words import counted, some_of

# Rendered in place of a name that was not given, so that a CRD which needs the real one shows it.
_NO_RELEASE, _NO_NAMESPACE = "unnamed-rel", "unnamed-ns"


@dataclass(frozen=True)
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
    others = write_files(manifests, folder)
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
        name: exported(copy.desired, again.get(name, copy).desired, request.tool)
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
        if "service" in webhook and not (webhook.get("caBundle") or has_ca_injector(copy.desired)):
            yield f"{name}: its conversion webhook has no lasting CA, so something must inject a caBundle"
    yield from (f"{finding.message}. {finding.remedy}" for finding in hook_job_findings(source))
    if extras := [f"{d.manifest.get('kind')} {ObjectName.of(d.manifest)}" for d in source.extras]:
        yield f"in the chart's crds/, but no CRD and so left out: {some_of(extras)}"
