"""Hooks that are CRDs, and hook Jobs that install CRDs which the render does not show.

A hook is no part of the release's manifest, and Helm touches it only when its event fires.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.live import visible_crd_metadata
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, annotations_of, dig, group_version_of
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.source import HelmOptions, Source

_MENTIONS_CRDS = re.compile(r"(?<![a-z])crds?(?![a-z])|customresourcedefinition", re.IGNORECASE)
_WRITES = re.compile(r"apply|create|replace|install|upgrade", re.IGNORECASE)


def as_helm_treats_it(source: Source, options: HelmOptions, event: str) -> Source:
    def placed(crd: Crd) -> Crd:
        # Helm will not touch a hook that does not fire, just as it does not touch crds/.
        is_idle = crd.placement is Placement.HOOK and not options.fires(crd.hook_events, event)
        return replace(crd, placement=Placement.CRDS_FOLDER) if is_idle else crd

    def applied(document: Document) -> bool:
        events = document.helm_annotations.get(HELM_HOOK)
        return not events or options.fires(events, event)

    crds = tuple(map(placed, source.crds))
    return replace(source, crds=crds, objects=tuple(filter(applied, source.objects)))


HOOK_CRD_EXISTS = rule(
    "hook-crd-exists",
    Severity.BLOCK,
    "A CRD that is a hook exists already",
    """Helm 3 can only create a hook, and never deletes a CRD to make room, so it would fail. Helm 4 updates
    it.""",
)


def existing_hook_finding(crd: str) -> Finding:
    message = "it is a hook and exists already, so Helm 3 would fail"
    remedy = "Turn that hook off, or use --no-hooks or Helm 4."
    return Finding(HOOK_CRD_EXISTS, Severity.BLOCK, crd, message, remedy)


def list_hook_finding(crd: str) -> Finding:
    message = "it has objects, and Helm deletes a hook that is a List before it creates it again"
    remedy = "Turn that hook off, or add --no-hooks."
    return Finding(HELM_DELETES_CRD, Severity.BLOCK, crd, message, remedy, loses_all=True)


CRDS_FROM_JOB = rule(
    "crds-from-job",
    Severity.WARN,
    "A hook Job seems to install CRDs that the render does not show",
    """They are not checked, and the Job applies them whatever crdsafe finds. Supply them with `--crds PATH`,
    and they are checked and applied first like those in `crds/`. `--crds` also takes a chart, as a path or
    as REPO/NAME:VERSION, and renders it with its default values.""",
)


def hook_job_findings(source: Source) -> Iterator[Finding]:
    if any(crd.placement is Placement.FILE for crd in source.crds):
        return
    for document in source.objects:
        if _installs_crds(document.manifest):
            message = f"hook Job {ObjectName.of(document.manifest).name} seems to install CRDs unseen"
            remedy = "Supply them with --crds PATH to have them checked."
            yield Finding(CRDS_FROM_JOB, Severity.WARN, "", message, remedy)


def _installs_crds(manifest: Json) -> bool:
    events = annotations_of(manifest).get(HELM_HOOK) or ""
    if manifest.get("kind") != "Job" or not ("install" in events or "upgrade" in events):
        return False
    pod = dig(manifest, "spec", "template", "spec") or {}
    containers = [*(pod.get("initContainers") or ()), *(pod.get("containers") or ())]
    words = [ObjectName.of(manifest).name]
    words += (dig(container, key) for container in containers for key in ("name", "command", "args"))
    return bool(_MENTIONS_CRDS.search(str(words)) and _WRITES.search(str(words)))


def open_to_hook_jobs(invocation: Invocation, source: Source) -> set[str]:
    """A Job that installs CRDs unseen may write any in the chart's own API groups, or if it has none, any."""
    if not any(hook_job_findings(source)):
        return set()
    groups = {crd.group for crd in source.crds} | {group_version_of(d.manifest)[0] for d in source.objects}
    visible = visible_crd_metadata(invocation.cluster)
    names = {name for name in visible if not invocation.policy.excludes(name)}
    related = {name for name in names if name.partition(".")[2] in groups}
    return related if source.crds else names
