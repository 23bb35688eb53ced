"""`status`: the audit of one cluster's CRDs and Helm releases. It writes nothing and prints nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.guard import read_guard
from kubectl_crdsafe.crds.live import named_crds
from kubectl_crdsafe.errors import ExitCode, InputError
from kubectl_crdsafe.features.audit.risks import release_risks, status_of
from kubectl_crdsafe.features.audit.state import AuditOptions, Status, crd_facts
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.objects import CRDS, ObjectName
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.records import InstalledRelease, Releases
from kubectl_crdsafe.releases.stale import ShippedCrds


def read_status(
    invocation: Invocation, names: Sequence[str] = (), options: AuditOptions | None = None
) -> Status:
    cluster, policy, options = invocation.cluster, invocation.policy, options or AuditOptions()
    if names and options.release:
        raise InputError("CRD names and a release do not go together", "Give one of the two.")
    only = ObjectName(invocation.namespace, options.release) if options.release else None

    def is_wanted(name: str) -> bool:
        return not policy.excludes(name) and (not names or name in names)

    # In small pages, since a single CRD can run to megabytes.
    lives = named_crds(cluster, names) if names else map(Crd, cluster.list(CRDS, page_size=50))
    crds = [crd for crd in lives if is_wanted(crd.name)]
    releases = Releases(cluster, crds, only)
    installed = releases.installed
    shipped = ShippedCrds(cluster, invocation.helm, installed, options.charts, is_wanted)
    if only:
        crds = [crd for crd in crds if crd.name in shipped.names or any(_uses(r, crd) for r in installed)]
    guard = read_guard(cluster)
    guarded = {crd.name for crd in crds if guard.refuses(crd.manifest)}
    facts, unchecked = crd_facts(cluster, crds, releases, check_objects=options.check_objects)
    statuses = [status_of(each, invocation.suggest, guarded=each.crd.name in guarded) for each in facts]
    risks, gaps = release_risks(invocation, installed, shipped, crds, options.charts, guarded)
    risks = [risk for risk in risks if (is_wanted(risk.crd) if risk.crd else not names)]
    risks += (risk for crd in statuses for risk in crd.risks)
    by_crd: dict[str, list[Finding]] = defaultdict(list)
    for risk in risks:
        if not policy.allows(risk.rule, risk.crd, risk.path):
            by_crd[risk.crd].append(risk)
    accepted = len(risks) - sum(map(len, by_crd.values()))
    listed = tuple(replace(crd, risks=tuple(by_crd.pop(crd.name, ()))) for crd in statuses)
    others = tuple(risk for found in by_crd.values() for risk in found)
    heading = invocation.heading(str(only or ""))
    return Status(heading, listed, tuple(dict.fromkeys((*unchecked, *gaps))), others, guard, accepted)


def _uses(release: InstalledRelease, crd: Crd) -> bool:
    return owning_release(crd.manifest) == release.record.name or bool(instances(release.documents, crd))


def exit_code_of(status: Status, fail_on: Severity) -> int:
    return ExitCode.BLOCKED if fail_on is Severity.WARN and status.risks else ExitCode.OK
