"""What `status` reads about each CRD, and the result that its reports are drawn from.

A kind may have very many objects, so each is listed once, and only counts, names and a few samples are kept.
A list that fails is a fact too: its error tells a dead webhook from a stored version that is missing.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.core.controllers import Controller, Surroundings, judge, read_surroundings
from kubectl_crdsafe.core.findings import Finding, Rule, Unchecked
from kubectl_crdsafe.core.listing import is_conversion_failure, missing_version
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.crds.evidence import Tally
from kubectl_crdsafe.crds.old_entries import (
    RefusedApplies,
    refused_applies,
    unserved_versions,
    versions_named,
)
from kubectl_crdsafe.crds.rules.changes import failed_check
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.admission_guard import AdmissionGuard
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, format_path
from kubectl_crdsafe.releases.records import Releases, Templated
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import some_of

_SAMPLES = 5
_WORKERS = 16
# What is lost or broken already, then what the next command will trip over, then what only a mistake would.
WORST_FIRST = (
    *("terminating", "stored-version-missing", "unlistable", "dead-webhook", "not-established"),
    *("stale-crd", "values-pruned", "crd-abandoned", "release-wedged", "release-unfinished"),
    *("managed-fields-stale", "object-invalid", "rule-lifted", "bypass-left", "controller-absent"),
    *("upgrade-deletes", "uninstall-deletes", "stale-stored-versions", "release-gone"),
)
_RANKS = {rule_id: position for position, rule_id in enumerate(WORST_FIRST)}


def worst_first(risks: Iterable[Finding]) -> list[Finding]:
    return sorted(risks, key=lambda risk: _RANKS.get(risk.rule.id, len(_RANKS)))


@frozen
class AuditOptions:
    release: str = ""
    check_objects: bool = False
    # Installed charts that are in no Helm repository.
    charts: tuple[str, ...] = ()


@dataclass(frozen=True)
class CrdStatus:
    name: str
    owner: str
    served: tuple[str, ...]
    stored: tuple[str, ...]
    objects: int | None
    # The remedy of each is the command that fixes it.
    risks: tuple[Finding, ...]


@frozen
class RiskEntry:
    """The risks of one rule that one command serves."""

    rule: Rule
    subjects: tuple[Finding, ...]
    # Theirs, or where those differ, the rule's summary.
    message: str
    command: str


@dataclass(frozen=True)
class Status:
    heading: Heading
    crds: tuple[CrdStatus, ...]
    unchecked: tuple[Unchecked, ...] = ()
    # The risks that are about no live CRD: a CRD that is missing, or the state of a release.
    other_risks: tuple[Finding, ...] = ()
    guard: AdmissionGuard = field(default_factory=AdmissionGuard)
    # How many risks waivers have taken out.
    accepted: int = 0
    # Every risk is in one of these, and those of a rule follow each other, worst first.
    entries: tuple[RiskEntry, ...] = ()

    @property
    def risks(self) -> list[Finding]:
        """All of them, worst first."""
        return worst_first((*(risk for crd in self.crds for risk in crd.risks), *self.other_risks))


@dataclass
class HeldObjects:
    """The objects of one kind that one finalizer holds in one namespace."""

    tally: Tally = field(default_factory=Tally)
    # Enough of them to judge the controller by.
    samples: list[LiveObject] = field(default_factory=list)
    any_deleting: bool = False


@frozen
class CrdFacts:
    crd: Crd
    # None where they could not be listed.
    objects: int | None
    templated: tuple[Templated, ...] = ()
    # Whether the release that its annotations name is known not to exist.
    release_gone: bool = False
    # Why its conversion webhook does not answer.
    webhook_fault: str | None = None
    # A version that etcd holds objects at, and that the CRD lacks.
    missing_version: str | None = None
    # What the server says to a list that fails for another reason.
    list_fault: str | None = None
    # By finalizer whose controller is absent.
    abandoned: dict[str, list[HeldObjects]] = field(default_factory=dict)
    # The objects that fail their own CRD, by the check and what follows from that.
    invalid: dict[str, Tally] = field(default_factory=dict)
    refused: RefusedApplies | None = None
    # The versions that its objects' `managedFields` name.
    written_at: frozenset[str] = frozenset()

    @property
    def needs_no_migration(self) -> bool:
        """Whether `migrate` is sure to find nothing to do."""
        crd = self.crd
        is_due = self.refused or unserved_versions(crd, self.written_at)
        return self.objects is not None and crd.stored_versions == [crd.storage_version] and not is_due


class ObjectCensus:
    def __init__(self, crd: Crd) -> None:
        self._crd = crd
        # None until every object has been read, which also shows that the server can decode them all.
        self.count: int | None = None
        self.first: ObjectName | None = None
        # By finalizer and namespace.
        self.held: dict[tuple[str, str], HeldObjects] = defaultdict(HeldObjects)
        self.invalid: dict[str, Tally] = defaultdict(Tally)
        # Why some checks could not be evaluated.
        self.undecided: set[str] = set()
        self.written_at: set[str] = set()
        self.refused: RefusedApplies | None = None

    def take(self, cluster: Cluster, *, validate: bool) -> None:
        crd = self._crd
        if crd.readable_version is None or crd.condition("Established").get("status") != "True":
            return
        resource, count = crd.resource(crd.readable_version), 0
        check = self._validator(cluster.minor) if validate else None
        for item in cluster.list(resource, metadata_only=not validate):
            count += 1
            self.first = self.first or ObjectName.of(item)
            self.written_at |= versions_named(item)
            if item["metadata"].get("finalizers"):
                self._note_finalizers(resource, item)
            if check:
                check(item)
        self.count = count
        self.refused = refused_applies(cluster, crd, self.written_at)

    def _note_finalizers(self, resource: Resource, item: Json) -> None:
        found = LiveObject.of(resource, item)
        for finalizer in found.add_on_finalizers:
            held = self.held[finalizer, found.name.namespace]
            held.tally.add(found.name)
            if len(held.samples) < _SAMPLES:
                held.samples.append(found)
            held.any_deleting |= found.deleting

    def _validator(self, server_minor: int) -> Callable[[Json], None]:
        # Imported late: the engine takes longer to load than most runs of `status` take.
        from kubectl_crdsafe.schema.consequences import consequence, is_enforced
        from kubectl_crdsafe.schema.replay import Admission

        crd = self._crd
        admission = cache(lambda: Admission(crd))

        def check(item: Json) -> None:
            prediction, failed = admission().predict(item), {}
            for hit in prediction.hits:
                if hit.effect is Effect.INVALID and is_enforced(hit, crd, server_minor):
                    test = failed_check(hit)
                    what = f"{format_path(hit.schema_path)} fails {test}"
                    failed[f"{what}, so {consequence(hit, crd, server_minor)}"] = hit
            for message, hit in failed.items():
                self.invalid[message].add(ObjectName.of(item), hit)
            self.undecided.update(f"{format_path(c.schema_path)}: {c.reason}" for c in prediction.undecided)

        return check


def crd_facts(
    cluster: Cluster, crds: Sequence[Crd], releases: Releases, *, check_objects: bool
) -> tuple[list[CrdFacts], list[Unchecked]]:
    unchecked = [Unchecked("", problem) for problem in releases.unread]
    censuses = {crd.name: ObjectCensus(crd) for crd in crds}

    def facts(crd: Crd) -> CrdFacts:
        census, fault, missing, list_fault = censuses[crd.name], None, None, None
        try:
            census.take(cluster, validate=check_objects)
            fault = _webhook_fault(cluster, crd, census.first)
        except ApiError as error:
            if is_conversion_failure(error):
                fault = error.message
            elif missing := missing_version(error.message):
                pass
            elif census.count is None and error.status not in (401, 403, 404):
                list_fault = error.message
            else:
                unchecked.append(Unchecked(crd.name, "forbidden" if error.status == 403 else error.problem))
        unchecked.extend(Unchecked(crd.name, reason) for reason in sorted(census.undecided))
        place = tuple(releases.templated[crd.name]), releases.is_gone(crd)
        found = CrdFacts(crd, census.count, *place, fault, missing, list_fault, invalid=census.invalid)
        return replace(found, refused=census.refused, written_at=frozenset(census.written_at))

    found = concurrently(facts, crds, _WORKERS)
    if samples := [s for census in censuses.values() for held in census.held.values() for s in held.samples]:
        around = read_surroundings(cluster, samples, time.time())
        if around.unread:
            reason = f"whether their finalizers have a controller: cannot read {some_of(around.unread)}"
            unchecked += (Unchecked(name, reason) for name, census in censuses.items() if census.held)
        found = [replace(each, abandoned=_abandoned(censuses[each.crd.name], around)) for each in found]
    return found, sorted(unchecked, key=lambda entry: entry.crd)


def _abandoned(census: ObjectCensus, around: Surroundings) -> dict[str, list[HeldObjects]]:
    abandoned = defaultdict(list)
    for (finalizer, _), held in sorted(census.held.items()):
        if judge(finalizer, held.samples, around).controller is Controller.ABSENT:
            abandoned[finalizer].append(held)
    return abandoned


def _webhook_fault(cluster: Cluster, crd: Crd, sample: ObjectName | None) -> str | None:
    if crd.conversion_webhook is None:
        return None
    if sample is None or len(crd.served_versions) < 2:
        return why_absent(cluster, crd.conversion_webhook)
    # An object is stored in one version, so one of these reads has the server call the webhook.
    for version in crd.served_versions[:2]:
        cluster.get(crd.resource(version), sample.name, sample.namespace)
    return None
