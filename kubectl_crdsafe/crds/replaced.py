"""Finds the CRDs that an upgrade abandons or cannot keep, and the objects that must then go elsewhere."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.core.read.admission_guard import read_guard
from kubectl_crdsafe.crds.decide.crd_plan import Survey
from kubectl_crdsafe.crds.decide.release_guard import installed_crds
from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.crds.read.chart_files import chart_words
from kubectl_crdsafe.crds.read.live_crds import readable_crds
from kubectl_crdsafe.crds.read.render import crds_folder_of
from kubectl_crdsafe.crds.rules.definition import IMMUTABLE_CHANGED
from kubectl_crdsafe.crds.rules.deletion import HELM_DELETES_CRD
from kubectl_crdsafe.crds.rules.provenance import NAME_CONFLICT
from kubectl_crdsafe.crds.rules.replaced import dropped_finding, stranded_finding, with_replacement
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.crd import Crd, crd_names, instances
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import ObjectName

_DOTTED_NAME = re.compile(rb"""name["']?\s*:\s*["']?([\w-]+\.[\w.-]+)""")


def abandoned_findings(invocation: Invocation, survey: Survey, release: ReleaseTarget) -> Iterator[Finding]:
    cluster, source = invocation.cluster, survey.source
    # In these cases the source does not show `crds/`.
    if source.going_back or release.options.skip_crds:
        return
    names = (n for n in _dropped(release, source) if not invocation.policy.excludes(n))
    stranded = []
    for old in readable_crds(cluster, names):
        if invocation.policy.allows(HELM_DELETES_CRD, old.name) and old.name in installed_crds(release):
            continue
        new = _successor(old, survey)
        objects = _objects(cluster, old, _looked_after(cluster, old, new, source, release))
        if objects and not objects.count:
            continue
        if new:
            stranded.append((old, new, objects))
        elif old.name not in installed_crds(release):
            yield dropped_finding(old, objects)
    absent = any("uid" not in new.metadata for _, new, _ in stranded)
    chart = ("--chart", *chart_words(source)) if absent else ()
    for old, new, objects in stranded:
        several = sum((o.group, n.group) == (old.group, new.group) for o, n, _ in stranded) > 1
        ends = (old.group, new.group) if several else (old.name, new.name)
        move = invocation.command("move", *ends, *chart)
        yield stranded_finding(old, new, objects, move, runs_helm=release.runs_helm)


def _dropped(release: ReleaseTarget, source: Source) -> set[str]:
    staying = {crd.name for crd in source.crds}

    def may_hold_another(text: bytes) -> bool:
        """Parsing megabytes of CRDs would slow every routine upgrade."""
        return not staying.issuperset(name.decode() for name in _DOTTED_NAME.findall(text))

    in_folder = crds_folder_of(release.record, may_hold_another) if release.record else ()
    return {*installed_crds(release), *crd_names(in_folder)} - staying


def _successor(old: Crd, survey: Survey) -> Crd | None:
    """The same kind in another group, as it is live if it is."""
    incoming = (a.comparison.live or a.comparison.desired for a in survey.assessments)
    namesakes = (crd for crd in incoming if crd.kind == old.kind and crd.group != old.group)
    return max(namesakes, key=lambda crd: SequenceMatcher(a=old.name, b=crd.name).ratio(), default=None)


def _looked_after(
    cluster: Cluster, old: Crd, new: Crd | None, source: Source, release: ReleaseTarget
) -> set[ObjectName]:
    """The objects that Helm removes, and the twins that exist or that Helm creates."""
    going = [d for d in instances(release.installed, old) if not is_kept(d.manifest)]
    coming = instances(source.objects, new) if new else []
    names = {ObjectName.of(d.manifest, release.default_namespace) for d in (*going, *coming)}
    if new and "uid" in new.metadata:
        names.update(_names(cluster, new) or ())
    namespaced = all(crd.resource("").namespaced for crd in (old, new) if crd)
    return names if namespaced else {ObjectName("", found.name) for found in names}


def _objects(cluster: Cluster, crd: Crd, but: Collection[ObjectName] = ()) -> Tally | None:
    if (names := _names(cluster, crd)) is None:
        return None
    tally = Tally()
    for name in names:
        if name not in but and ObjectName("", name.name) not in but:
            tally.add(name)
    return tally


def _names(cluster: Cluster, crd: Crd) -> list[ObjectName] | None:
    """None where the objects cannot be listed."""
    try:
        version = crd.readable_version or crd.storage_version
        return list(map(ObjectName.of, cluster.list(crd.resource(version), metadata_only=True)))
    except ClusterError:
        return None


def with_replacements(invocation: Invocation, plan: Plan, survey: Survey) -> Plan:
    """Says how to replace each CRD whose scope, kind or plural changes."""
    comparisons = {a.comparison.name: a.comparison for a in survey.assessments}
    flags = ("--backup-dir", str(invocation.backup_dir)) if invocation.backup_dir else ()

    def replaced(finding: Finding) -> Crd | None:
        if finding.rule.id not in (IMMUTABLE_CHANGED.id, NAME_CONFLICT.id):
            return None
        live, desired = comparisons[finding.crd].live, comparisons[finding.crd].desired
        if finding.rule is IMMUTABLE_CHANGED:
            return live
        holders = (h for h in survey.served if (h.group, h.kind) == (desired.group, desired.kind))
        names = {h.name if isinstance(h, Crd) else h.qualified_name for h in holders} - comparisons.keys()
        return next(iter(readable_crds(invocation.cluster, names)), None) if names and not live else None

    def completed(finding: Finding) -> Finding:
        if (old := replaced(finding)) is None:
            return finding
        cluster = invocation.cluster if survey.server_minor else None
        objects = _objects(cluster, old) if cluster else None
        guarded = cluster is not None and read_guard(cluster).refuses(old.manifest)
        return with_replacement(finding, old.name, objects, invocation.suggest, flags, guarded=guarded)

    return replace(plan, findings=tuple(map(completed, plan.findings)))
