"""Compares one incoming CRD with the live one, and decides whether to write it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.plan import Action
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.crds.decide.desired import desired_crd
from kubectl_crdsafe.crds.model.assessment import Comparison
from kubectl_crdsafe.crds.model.changes import Change
from kubectl_crdsafe.crds.model.source import ChartVersion
from kubectl_crdsafe.crds.rules import constraints, fields, provenance  # noqa: F401 (they register keywords)
from kubectl_crdsafe.crds.rules.classify import RELAXED, classify
from kubectl_crdsafe.crds.rules.definition import VERSION_ADDED, definition_changes, metadata_changes
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import MANAGED_BY
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.schema.crossings import crossings
from kubectl_crdsafe.schema.diff import diff_schemas
from kubectl_crdsafe.words import counted, some_of


@dataclass(frozen=True)
class CompareOptions:
    policy: Policy
    owners: provenance.KnownReleases
    # The chart that the live CRDs came with and the incoming one, where known.
    charts: tuple[ChartVersion | None, ChartVersion | None]
    going_back: bool
    # Whether Helm replaces templates outright, as under `--force`.
    replacing: bool = False


def compare(copies: Sequence[Crd], live: Crd | None, given: CompareOptions) -> Comparison:
    source = provenance.winning_copy(copies)
    adopter = given.owners.own if source.placement is Placement.TEMPLATE else None
    desired = desired_crd(source, live, adopter)
    if given.replacing and adopter and "conversion" in desired.carried:
        # Helm will wipe the conversion that a controller wrote, so that is the change to judge.
        carried = tuple(key for key in desired.carried if key != "conversion")
        desired = replace(desired.with_spec(conversion=None), carried=carried)
    differing = [copy for copy in copies if copy is not source and any(spec_changes(copy, source))]
    duplicate = provenance.duplicate(source, differing)
    if live is None:
        comparison = Comparison(desired, None, Action.CREATE)
    else:
        comparison = _against_live(source, desired, live, given)
    if given.policy.excludes(source.name):
        return replace(
            comparison, action=Action.SKIP, findings=(), note="excluded", withheld=comparison.writes
        )
    return replace(comparison, findings=_present(*comparison.findings, duplicate))


def _against_live(source: Crd, desired: Crd, live: Crd, given: CompareOptions) -> Comparison:
    changes, descriptions = spec_changes(live, desired)
    differs = bool(changes or descriptions)
    adopts = source.placement is Placement.TEMPLATE and _needs_adoption(live, given.owners.own)
    older = None if given.going_back else provenance.downgrade(live, desired, given.charts)
    foreign = provenance.foreign_owner(live, source, given.owners)
    relabelled = list(metadata_changes(live, desired))
    deleting = provenance.terminating(live)
    # Labels alone are no reason to touch a newer copy, or someone else's.
    if not (differs or adopts or (relabelled and not (older or foreign))):
        return Comparison(desired, live, Action.UNCHANGED, findings=_present(deleting))
    objections = _present(older if differs else None, foreign)
    standing = [found for found in objections if not given.policy.allows(found.rule, live.name)]
    if standing and source.placement is Placement.CRDS_FOLDER:
        skipped = tuple(_skipped(found, changes) for found in standing)
        return Comparison(desired, live, Action.SKIP, findings=_present(*skipped, deleting), note="skipped")
    findings = _present(deleting, *objections, provenance.channel_switch(live, desired))
    note = f"adopted by release {given.owners.own}" if adopts and not standing else ""
    return Comparison(desired, live, Action.UPDATE, (*changes, *relabelled), descriptions, findings, note)


def _needs_adoption(live: Crd, release: ObjectName | None) -> bool:
    """Helm's labels are not enough: while kubectl still owns the versions, Helm 4 conflicts with it."""
    shared = any(manager.startswith("kubectl") for manager in live.managers_of("versions"))
    labelled = owning_release(live.manifest) == release and live.labels.get(MANAGED_BY) == "Helm"
    return release is not None and (shared or not labelled)


def spec_changes(old: Crd, new: Crd) -> tuple[list[Change], int]:
    """The classified changes, and how many places differ in wording only."""
    changes = list(definition_changes(old, new))
    reworded = set()
    for name in new.versions:
        for difference in diff_schemas(old.schema(name), new.schema(name)) if name in old.versions else ():
            if found := classify(difference, name):
                changes += found
            else:
                reworded.add(difference.path)
    known = {_subject(change) for change in changes if change.needs_evidence}
    changes += (c for c in _across_versions(old, new) if c.needs_evidence and _subject(c) not in known)
    return changes, len(reworded)


def _subject(change: Change) -> tuple[object, ...]:
    return change.version, change.schema_path, change.keyword, change.cel


def _across_versions(old: Crd, new: Crd) -> Iterable[Change]:
    """Without a webhook, objects keep their shape when they pass through another version, and must fit it."""
    for name, baseline in sorted(crossings(old, new, old.storage_version).items()):
        # Otherwise nothing would say why a version that stores no object can hurt one.
        by_default = name == new.preferred_version != old.preferred_version and name != new.storage_version
        role = "which kubectl will now write at" if by_default else ""
        for difference in diff_schemas(old.schema(baseline), new.schema(name)) if name != baseline else ():
            yield from (change.with_version_named(role) for change in classify(difference, name))


def _skipped(objection: Finding, changes: list[Change]) -> Finding:
    versions = [change.version for change in changes if change.rule is VERSION_ADDED]
    paths = list(dict.fromkeys(change.path for change in changes if change.rule is fields.FIELD_ADDED))
    lacking = some_of([*versions, *paths]) if versions or paths else "no version or field"
    stricter = sum(change.rule is RELAXED for change in changes)
    message = f"{objection.message}; the live copy lacks {lacking} of the chart's"
    message += f", and is stricter in {counted(stricter, 'place')}" if stricter else ""
    remedy = f"Left as it is. To apply the chart's copy: --allow {objection.rule.id}:{objection.crd}"
    # The waiver would apply the copy, which is more than this warning asks anyone to accept.
    accept_with = f"--exclude {objection.crd}"
    return replace(objection, severity=Severity.WARN, message=message, remedy=remedy, accept_with=accept_with)


def _present(*findings: Finding | None) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding)
