"""What stands in the way of copying objects to another CRD, and of deleting the originals.

A copy holds only what its original shows at the version that is read. A conversion webhook may hide values
there, so the other versions are looked at too.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from kubectl_crdsafe.clients.cluster import OBJECTS_AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.clients.lists import PAGE_SIZE
from kubectl_crdsafe.core.findings import Finding, Rule, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.harm import CHECK_UNEVALUATED
from kubectl_crdsafe.crds.rewrite import rewrite_failed, value_dropped
from kubectl_crdsafe.crds.rewrite_check import SOURCE_OUTDATED
from kubectl_crdsafe.crds.rewrite_offers import carrying_over, rewrite_flag
from kubectl_crdsafe.crds.round_trip import (
    CONVERSION_LOSES_VALUES,
    RoundTrips,
    converted_from,
    round_trip_findings,
    round_trips,
)
from kubectl_crdsafe.crds.rules.changes import shown
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.features.restore.findings import OWNER_MISSING
from kubectl_crdsafe.features.restore.twins import NAME_TAKEN, MovedKind, MoveSurvey
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, SchemaPath, format_path
from kubectl_crdsafe.schema.hits import Hit
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.shell import NOTHING
from kubectl_crdsafe.words import counted

_NAMED_APART = '.metadata.name = .metadata.namespace + "-" + .metadata.name'


def conversion_losses(invocation: Invocation, kind: MovedKind, rate: float) -> Iterator[Finding]:
    old, source = kind.old, kind.source.version
    if old.conversion_webhook is None:
        return
    others = [version for version in old.served_versions if version != source]
    older = [version for version in converted_from(old, old) if version in others]
    trips = round_trips(invocation.cluster, old, older, rate, invocation.console.progress)
    if old.storage_version in others:
        # No request takes an object from the storage version to another and back.
        for name, hits in _unseen(invocation.cluster, kind):
            for place, hit in {hit.schema_path: hit for hit in hits}.items():
                trips.lost[old.storage_version, place].add(name, hit)
    for (version, place), tally in trips.lost.items():
        if place[0] != "status":
            yield _lost_in_conversion(kind, version, place, tally)
    undecided = RoundTrips(untried=trips.untried, gaps=trips.gaps)
    yield from round_trip_findings(old, undecided, migrates=kind.replaces)


def _unseen(cluster: Cluster, kind: MovedKind) -> Iterator[tuple[ObjectName, list[Hit]]]:
    storage = kind.old.resource(kind.old.storage_version)
    trip, listed = RoundTrip(kind.old, storage.version), cluster.list(storage)

    def compare(stored: Json) -> tuple[ObjectName, list[Hit]]:
        name = ObjectName.of(stored)
        view = cluster.get(kind.source, name.name, name.namespace)
        if view and written_at(view) != written_at(stored):
            stored = cluster.get(storage, name.name, name.namespace) or stored
        return name, trip.unseen(stored, view) if view else []

    while batch := list(islice(listed, PAGE_SIZE)):
        yield from concurrently(compare, batch, OBJECTS_AT_ONCE)


def _lost_in_conversion(kind: MovedKind, version: str, place: SchemaPath, tally: Tally) -> Finding:
    path = format_path(place)
    message = (
        f"the originals are read as {kind.source.version}, where the conversion webhook does not show {path} "
        f"of {version}, so the copies of {counted(tally.count, 'object')} would lack it"
    )
    remedy = "Deploy a webhook that keeps the value, or move the value. Then run the same command again."
    found = Finding(CONVERSION_LOSES_VALUES, Severity.BLOCK, kind.old.name, message, remedy, version, path)
    return with_objects(found, tally)


TWIN_DIFFERS = rule(
    "twin-differs",
    Severity.BLOCK,
    "The new CRD already has a different object of the same name",
    "It is never overwritten. With a waiver both stay as they are, and the other objects are moved.",
)
COPY_REFUSED = rule(
    "copy-refused",
    Severity.BLOCK,
    "The new CRD would not take the copy of an object",
    "It is invalid there, a webhook denies it or drops a value, or a change of scope gives two one name.",
    waivable=False,
)
OWNERSHIP_SPLIT = rule(
    "ownership-split",
    Severity.WARN,
    "A move parts objects from their owners",
    """What a deleted original owned stays, without that owner. A copy whose owner stays in the old group is
    garbage-collected when that owner goes.""",
)


def move_findings(survey: MoveSurvey) -> Iterator[Finding]:
    kind = survey.kind
    old, new = kind.old.name, kind.new.name

    def finding(broken: Rule, tally: Tally, message: str, remedy: str = "", path: str = "") -> Finding:
        worded = message.replace("{}", counted(tally.count, "object"), 1)
        return with_objects(Finding(broken, broken.severity, old, worded, remedy, path=path), tally)

    for fault, tally in survey.faults.items():
        yield rewrite_failed(old, fault, tally)
    for drop, tally in survey.dropped.items():
        yield value_dropped(old, drop, tally)
    for path, tally in survey.lost.items():
        schemas = kind.old.schema(kind.source.version), kind.new.schema(kind.target.version)
        remedy, program = carrying_over(path, *schemas)
        message = f"{{}} would lose {format_path(path)}, which {new} does not have"
        found = finding(FIELD_REMOVED, tally, message, remedy, path=format_path(path))
        yield replace(found, rewrite=program, go_on_with=rewrite_flag(program) if program else NOTHING)
    for why, tally in survey.refused.items():
        remedy = "Correct the originals, or have a jq program change the copies with --rewrite JQ."
        if why == NAME_TAKEN:
            remedy = f"Tell them apart with: {rewrite_flag(_NAMED_APART)}"
        yield finding(COPY_REFUSED, tally, f"{{}} cannot be copied to {new}: {why}", remedy)
    for check, tally in survey.undecided.items():
        message = f"{{}} must pass {shown(check.rule)}, which cannot be evaluated ({check.reason})"
        remedy = f"Apply {new} first, so that the server can be asked."
        yield finding(CHECK_UNEVALUATED, tally, message, remedy)
    if survey.differing.count:
        remedy = "Make each pair alike, or delete the one that you do not want."
        yield finding(TWIN_DIFFERS, survey.differing, f"{new} has a different twin of {{}}", remedy)
    if survey.without_owner.count:
        message = "{} to copy without an owner that is gone or out of reach"
        yield finding(OWNER_MISSING, survey.without_owner, message)
    if survey.owner_left_behind.count:
        message = f"the copies of {{}} keep an owner in {kind.old.group}, and go when that is deleted"
        yield finding(OWNERSHIP_SPLIT, survey.owner_left_behind, message, "Move the owners first.")
    for source, tally in survey.sources.items():
        remedy = f"Write them for the new CRD there, at {kind.target.api_version}."
        yield finding(SOURCE_OUTDATED, tally, f"{source} may still have {{}} as before", remedy)


ORIGINAL_FINALIZED = rule(
    "original-has-finalizers",
    Severity.BLOCK,
    "`--delete-source` would run the finalizers of an original",
    "Their controller may then delete what the object stands for, such as a volume or a cloud resource.",
)
STATUS_DROPPED = rule(
    "status-dropped",
    Severity.WARN,
    "`--delete-source` deletes the status of an original",
    "A status describes one object, so no copy gets it. It is saved, and the undo brings it back.",
)


def deletion_findings(survey: MoveSurvey, owning: frozenset[str]) -> Iterator[Finding]:
    """`owning` are the uids of the originals that own objects which stay."""
    held, owners = Tally(), Tally()
    for metadata in survey.with_twin:
        name = ObjectName.of({"metadata": metadata})
        if metadata.get("finalizers"):
            held.add(name)
        if metadata["uid"] in owning:
            owners.add(name)
    crd = survey.kind.old.name
    if (tally := survey.with_status).count:
        message = f"the status of {counted(tally.count, 'original')} is not copied, and goes with it"
        remedy = "Check that the new controller can work it out again."
        found = Finding(STATUS_DROPPED, Severity.WARN, crd, message, remedy, path=".status", loses_all=True)
        yield with_objects(found, tally)
    if held.count:
        originals = counted(held.count, "original")
        message = f"deleting {originals} runs finalizers, which may destroy real resources"
        remedy = "Leave out --delete-source, or stop the old controller and remove the finalizers first."
        yield with_objects(Finding(ORIGINAL_FINALIZED, Severity.BLOCK, crd, message, remedy), held)
    if owners.count:
        message = f"what is owned by {counted(owners.count, 'original')} stays, without that owner"
        yield with_objects(Finding(OWNERSHIP_SPLIT, Severity.WARN, crd, message), owners)
