"""Gathers the risks that belong to releases: stale CRDs, pruned values, and records that stop Helm."""

from collections.abc import Collection, Sequence

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding, Unchecked
from kubectl_crdsafe.crds.model.installed import InstalledRelease, Standing
from kubectl_crdsafe.crds.read.installed_charts import given_chart
from kubectl_crdsafe.crds.read.pruned_values import pruned_values
from kubectl_crdsafe.crds.read.shipped_crds import ShippedCrds
from kubectl_crdsafe.crds.read.unserved import ServedKinds
from kubectl_crdsafe.features.audit.rules.releases import (
    catch_up_command,
    pruned_risks,
    stale_risk,
    state_risks,
)
from kubectl_crdsafe.kube.crd import Crd, crd_names
from kubectl_crdsafe.kube.objects import ObjectName


def release_risks(
    invocation: Invocation,
    releases: Sequence[InstalledRelease],
    shipped: ShippedCrds,
    lives: Sequence[Crd],
    charts: Sequence[str],
    guarded: Collection[str],
) -> tuple[list[Finding], list[Unchecked]]:
    cluster, suggest = invocation.cluster, invocation.suggest
    records = {each.record.stored_as: each.record for each in releases}
    stale = [each for each in shipped.beside(lives) if each.standing in (Standing.MISSING, Standing.BEHIND)]

    def command(release: ObjectName, crd: str) -> str:
        shippers = {each.release.stored_as for each in stale if each.copy.name == crd}
        if shippers and release not in shippers:
            return catch_up_command(None, suggest, charts)
        return catch_up_command(release, suggest, filter(None, [given_chart(records[release], charts)]))

    risks = [stale_risk(each, command(each.release.stored_as, each.copy.name)) for each in stale]
    values, gaps = pruned_values(cluster, releases, lives, {each.copy.name: each.copy for each in stale})
    risks += pruned_risks(values, command)
    # A release that names what a stale CRD lacks is mended by that CRD, and not by editing its record.
    coming = {(f"{e.copy.group}/{name}", e.copy.kind) for e in stale for name in e.copy.served_versions}
    served = ServedKinds(cluster)
    for each in releases:
        unserved = served.unserved(
            each.documents
            if each.documents is each.last_documents
            else (*each.documents, *each.last_documents)
        )
        lasting = [kind for kind in unserved if (kind.api_version, kind.kind) not in coming]
        is_guarded = not crd_names(each.last_documents).isdisjoint(guarded)
        risks += state_risks(each, lasting, suggest, guarded=is_guarded)
    return risks, [*shipped.gaps, *gaps]
