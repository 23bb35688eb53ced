"""Reads what `status` reports: each CRD's objects, its conversion webhook and its Helm release."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.core.decide.controllers import judge
from kubectl_crdsafe.core.model.controllers import Controller, Surroundings
from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.core.model.list_failures import is_conversion_failure, missing_version
from kubectl_crdsafe.core.read.controllers import read_surroundings
from kubectl_crdsafe.crds.read.all_releases import Releases
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.audit.model.state import CrdFacts, HeldObjects
from kubectl_crdsafe.features.audit.read.objects import ObjectCensus
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, ObjectName
from kubectl_crdsafe.words import some_of

_WORKERS = 16


def all_crds(cluster: Cluster) -> list[Crd]:
    # A single CRD can run to megabytes.
    return [Crd(item) for item in cluster.list(CRDS, page_size=50)]


def crd_facts(
    cluster: Cluster, crds: Sequence[Crd], releases: Releases | None = None, *, check_objects: bool = False
) -> tuple[list[CrdFacts], list[Unchecked]]:
    known = releases or Releases(cluster, crds)
    unchecked = [Unchecked("", problem) for problem in known.unread]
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
        place = tuple(known.templated[crd.name]), known.is_gone(crd)
        return CrdFacts(crd, census.count, *place, fault, missing, list_fault, invalid=census.invalid)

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
