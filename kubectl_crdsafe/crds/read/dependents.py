"""Finds the objects that name an owner at a version which is going."""

from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.dependents import names_owner_at


def with_dependents(cluster: Cluster, assessments: tuple[Assessment, ...]) -> tuple[Assessment, ...]:
    """A dependent can be of any kind, so this scans the cluster, but only if an owner could be affected."""
    if not any(map(_could_have_some, assessments)):
        return assessments
    scan = Scan(cluster)
    scan.everything()
    unlisted = tuple(sorted(kind for kind, _ in scan.failures))

    def completed(assessment: Assessment) -> Assessment:
        crd, retiring = assessment.comparison.desired, assessment.comparison.retiring
        dependents = (
            found
            for found in scan.objects.values()
            if any(names_owner_at(reference, crd, retiring) for reference in found.owners)
        )
        return replace(assessment, dependents=tuple(dependents), unlisted_dependents=unlisted)

    return tuple(completed(each) if _could_have_some(each) else each for each in assessments)


def _could_have_some(assessment: Assessment) -> bool:
    comparison = assessment.comparison
    return bool(comparison.retiring and comparison.desired.served_versions and assessment.may_have_objects)
