"""CRDs that an upgrade abandons or cannot keep, and the objects that must then go to another one.

A CRD's group, scope, kind and plural cannot change. A chart that changes one brings a new CRD, and the
objects do not follow by themselves.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation, is_repeatable
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.guard import read_guard
from kubectl_crdsafe.crds.live import readable_crds
from kubectl_crdsafe.crds.rules.definition import IMMUTABLE_CHANGED
from kubectl_crdsafe.crds.rules.provenance import NAME_CONFLICT
from kubectl_crdsafe.errors import ClusterError, HelmError
from kubectl_crdsafe.kube.crd import Crd, crd_names, instances
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.render import crds_folder_of
from kubectl_crdsafe.releases.request import SourceRequest, load_source
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, installed_crds
from kubectl_crdsafe.releases.survey import Survey
from kubectl_crdsafe.words import counted, numbered

_DOTTED_NAME = re.compile(rb"""name["']?\s*:\s*["']?([\w-]+\.[\w.-]+)""")
_FILL_IN = "--values", "FILE"

CRD_DROPPED = rule(
    "crd-dropped",
    Severity.WARN,
    "The `--from` source has a CRD that the new one lacks, or the installed chart has one with objects",
    "crdsafe keeps it. Plain Helm deletes a templated one, and Argo CD and Flux may prune it.",
)


def left_behind(baseline: Source, source: Source, policy: Policy) -> Iterator[Finding]:
    for name in sorted({crd.name for crd in baseline.crds} - {crd.name for crd in source.crds}):
        if not policy.excludes(name):
            yield Finding(CRD_DROPPED, Severity.WARN, name, "the new source no longer has it")


def abandoned_findings(
    invocation: Invocation, survey: Survey, release: ReleaseTarget, dropped: Collection[str] | None = None
) -> Iterator[Finding]:
    """`dropped` takes the place of the CRDs that the release's record shows to be dropped."""
    cluster, source = invocation.cluster, survey.source
    # Such a source does not show `crds/`.
    if source.going_back:
        return
    dropped = dropped_names(release, source) if dropped is None else dropped
    names = (name for name in dropped if not invocation.policy.excludes(name))
    stranded = []
    for old in readable_crds(cluster, names):
        if invocation.policy.allows(HELM_DELETES_CRD, old.name) and old.name in installed_crds(release):
            continue
        new = _successor(old, survey)
        objects = _tally_of(cluster, old, _looked_after(cluster, old, new, source, release))
        if objects and not objects.count:
            continue
        if new:
            stranded.append((old, new, objects))
        elif old.name not in installed_crds(release):
            message = f"the new chart no longer has it, so nothing may look after {_objects(objects)}"
            yield with_objects(Finding(CRD_DROPPED, Severity.WARN, old.name, message), objects or Tally())
    absent = {new.name for _, new, _ in stranded if "uid" not in new.metadata}
    values = _for_its_values(invocation, source, release, absent) if absent else ()
    chart = ("--chart", *chart_words(source), *(_FILL_IN if values is None else values)) if absent else ()
    when = (
        "first, then run the same command again" if release.runs_helm else "before Helm upgrades the release"
    )
    for old, new, objects in stranded:
        several = sum((o.group, n.group) == (old.group, new.group) for o, n, _ in stranded) > 1
        ends = (old.group, new.group) if several else (old.name, new.name)
        move = invocation.command("move", *ends, *chart)
        found = _stranded_finding(old, new, objects, runs_helm=release.runs_helm)
        if values is None:
            # As plain text, since it cannot be planned without that file.
            yield found.fixed_by(f"With all the upgrade's values in a FILE, copy them {when}", str(move))
        else:
            yield found.fixed_by(f"Copy them {when}", move)


def _for_its_values(
    invocation: Invocation, source: Source, release: ReleaseTarget, wanted: set[str]
) -> tuple[str, ...] | None:
    """Templated CRDs are often behind a value. None if the flags that can be printed do not render them."""
    if not (source.written_by_helm and source.request):
        return ()
    given, home = source.request.render_flags, release.stored_as
    printable = (flag for flag in given if is_repeatable(flag) and str(invocation.helm.scratch) not in flag)
    flags = tuple(flag for flag in printable if flag.startswith("--values="))
    # A render for a release has `lookup`, which a deployer's chart must not get.
    name = home.name if release.coming and release.record and release.record.values else ""
    if flags != given:
        there = invocation.on(ForeseenCluster.of(invocation.cluster).in_namespace(home.namespace))
        request = SourceRequest(replace(source.request, render_flags=flags), release=name)
        try:
            if not wanted <= {crd.name for crd in load_source(there, request)[0].crds}:
                return None
        except HelmError:
            return None
    return *(("--release", name, "-n", home.namespace) if name else ()), *flags


OBJECTS_STRANDED = rule(
    "objects-stranded",
    Severity.BLOCK,
    "The chart moves a kind to another API group, and objects exist only in the old one",
    """The new controller would not see them. `move` copies them. It only warns where crdsafe does not run
    Helm.""",
)


def _stranded_finding(old: Crd, new: Crd, objects: Tally | None, *, runs_helm: bool) -> Finding:
    message = f"the new chart has {new.kind} in {new.group} only, which would strand {_objects(objects)}"
    severity = Severity.BLOCK if runs_helm else Severity.WARN
    return with_objects(Finding(OBJECTS_STRANDED, severity, old.name, message), objects or Tally())


def _objects(objects: Tally | None) -> str:
    return counted(objects.count, "object") if objects else "its objects (which were not counted)"


def dropped_names(release: ReleaseTarget, source: Source) -> set[str]:
    staying = {crd.name for crd in source.crds}

    def may_hold_another(text: bytes) -> bool:
        """Parsing megabytes of CRDs would slow every routine upgrade."""
        return not staying.issuperset(name.decode() for name in _DOTTED_NAME.findall(text))

    record = None if release.options.skip_crds else release.record
    in_folder = crds_folder_of(record, may_hold_another) if record else ()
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
    going = [d for d in instances(release.installed, old) if not release.spares(d.manifest)]
    coming = instances(source.objects, new) if new else []
    names = {ObjectName.of(d.manifest, release.default_namespace) for d in (*going, *coming)}
    if new and "uid" in new.metadata:
        names.update(_names(cluster, new) or ())
    namespaced = all(crd.resource("").namespaced for crd in (old, new) if crd)
    return names if namespaced else {ObjectName("", found.name) for found in names}


def _tally_of(cluster: Cluster, crd: Crd, but: Collection[ObjectName] = ()) -> Tally | None:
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
        old = replaced(finding)
        return _with_replacement(invocation, survey, finding, old) if old else finding

    return replace(plan, findings=tuple(map(completed, plan.findings)))


def _with_replacement(invocation: Invocation, survey: Survey, finding: Finding, old: Crd) -> Finding:
    """For a CRD that cannot exist beside `old`, the one that it replaces."""
    cluster, suggest = invocation.cluster if survey.server_minor else None, invocation.suggest
    objects = _tally_of(cluster, old) if cluster else None
    replacing = [suggest("kubectl", "delete", "crd", old.name), "Run the same command again."]
    if cluster and read_guard(cluster).refuses(old.manifest):
        replacing.insert(0, suggest("crdsafe", "guard", "allow", old.name))
    if objects and not objects.count:
        remedy = f"Replace the CRD.\n{numbered(replacing)}"
        return replace(finding, message=f"{finding.message}; {old.name} has no objects", remedy=remedy)
    flags = ("--backup-dir", str(invocation.backup_dir)) if invocation.backup_dir else ()
    backup = suggest("crdsafe", "backup", old.name, "--dependents", *flags)
    steps = [backup, *replacing, suggest("crdsafe", "restore", "latest", "--into", finding.crd, *flags)]
    remedy = (
        "Replace the CRD and bring the objects over. Deleting them runs their finalizers and removes what "
        f"they own, so stop their controller first.\n{numbered(steps)}"
    )
    message = f"{finding.message}, so {_objects(objects)} must be created anew"
    return with_objects(replace(finding, message=message, remedy=remedy), objects or Tally())
