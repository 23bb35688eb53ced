"""`repair`: fixes the records of a release that Helm can no longer upgrade, roll back or uninstall.

Helm must be able to look up every stored object, so each gets a served apiVersion, or is dropped if its kind
is gone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_use, record_resource
from kubectl_crdsafe.codec.stored_manifest import with_api_versions
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Outcome, Plan
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.crds.migrate import FixManagedFields
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import ObjectName, Resource, dig
from kubectl_crdsafe.kube.release import Release, Revision, record_name
from kubectl_crdsafe.releases.render import documents_of, hooks_of
from kubectl_crdsafe.releases.steps import EditRelease
from kubectl_crdsafe.releases.wedged import RELEASE_WEDGED, ServedKinds, UnservedKind, unfinished, wedged
from kubectl_crdsafe.words import counted, some_of


@frozen
class RepairRequest:
    release: str
    mark_failed: bool = False
    # An earlier revision to fix as well, so that a rollback can go to it.
    revision: int | None = None
    # The apiVersions to leave although they are still served.
    away_from: tuple[str, ...] = ()


def repair(invocation: Invocation, request: RepairRequest) -> Outcome:
    for api_version in request.away_from:
        if api_version.count("/") != 1 or not all(api_version.split("/")):
            raise InputError(f"{api_version!r} is not GROUP/VERSION", "Write it like example.com/v1beta1.")
    return carry_out(_plan(invocation, request), invocation, lambda tried, _: _plan(tried, request))


def _plan(invocation: Invocation, request: RepairRequest) -> Plan:
    store, suggest = ReleaseStore(invocation.cluster), invocation.suggest
    revisions = in_use(store.existing_history(ObjectName(invocation.namespace, request.release)))
    name = revisions[0].release
    numbers = dict.fromkeys(filter(None, (*(revision.number for revision in revisions), request.revision)))
    records = {number: store.read(name, number) for number in numbers}
    served = ServedKinds(invocation.cluster, request.away_from)
    findings: list[Finding] = []
    steps: list[Step] = []
    stale_crds: dict[str, Crd] = {}
    for number, record in records.items():
        unserved = served.unserved((*documents_of(record.manifest, f"revision {number}"), *hooks_of(record)))
        for kind in unserved:
            if kind.served_as or kind.is_gone:
                findings.append(_fixing_finding(kind))
            else:
                found = wedged(kind, name, suggest)
                findings.append(replace(found, remedy=f"Serve one again with: {found.remedy}"))
        if unserved:
            steps.append(_fixing(record, unserved))
        for crd in _named_in_managed_fields(invocation.cluster, record, unserved):
            stale_crds[crd.name] = crd
    if (last := revisions[-1]).is_unfinished and request.mark_failed:
        steps.append(MarkFailed(last, record_resource()))
    elif last.is_pending or (last.is_unfinished and not steps):
        found = unfinished(last, suggest)
        findings.append(replace(found, remedy=f"If no Helm is at work on it, run: {found.remedy}"))
    plan = Plan(invocation.heading(str(name)), findings=invocation.policy.judge(dict.fromkeys(findings)))
    # The objects come first: once the record is fixed, a second try would not know to look at them.
    due = (*map(FixManagedFields, stale_crds.values()), *steps)
    return replace(plan, steps=due) if steps else plan


def _fixing(record: Release, unserved: Sequence[UnservedKind]) -> EditRelease:
    moves = {
        (kind.api_version, kind.kind): kind.served_as.api_version if kind.served_as else None
        for kind in unserved
    }
    hooks = [hook | {"manifest": with_api_versions(hook["manifest"], moves)} for hook in record.hooks]
    count = sum(len(kind.objects) for kind in unserved)
    purpose = f"fix {counted(count, 'object')} of revision {record.revision}"
    new_hooks = [hook for hook in hooks if hook["manifest"]] if hooks != record.hooks else None
    manifest = with_api_versions(record.manifest, moves)
    deeds = (Deed(Aim.REPAIR, str(record.stored_as)),)
    return EditRelease(record, manifest, purpose, record_resource(), new_hooks, deeds=deeds)


def _fixing_finding(unserved: UnservedKind) -> Finding:
    what = f"{unserved.kind} {some_of(unserved.objects)}"
    if unserved.served_as:
        served = unserved.served_as.api_version
        message = f"{what} will be recorded as {served}, in place of {unserved.api_version}"
        remedy = f"Only the apiVersion changes. The next upgrade needs a chart that renders {served}."
    else:
        message = f"{what} will be dropped from the record, as the cluster no longer has that kind"
        remedy = ""
    return Finding(RELEASE_WEDGED, Severity.WARN, unserved.crd.name if unserved.crd else "", message, remedy)


def _named_in_managed_fields(
    cluster: Cluster, record: Release, unserved: Sequence[UnservedKind]
) -> Iterator[Crd]:
    """Helm's server-side apply fails on an object whose `managedFields` name a version that the CRD lacks."""
    for kind in unserved if record.server_side else ():
        crd, resource = kind.crd, kind.served_as
        if crd and resource and kind.api_version.rpartition("/")[2] not in crd.versions:
            home = record.name.namespace
            objects = (cluster.get(resource, o.name, o.namespace or home) for o in kind.objects)
            entries = (entry for found in objects for entry in dig(found, "metadata", "managedFields") or ())
            if any(entry["apiVersion"] == kind.api_version for entry in entries):
                yield crd


@frozen
class MarkFailed(Step):
    """End a revision that Helm left unfinished, unless its status has changed since."""

    action = "mark-failed"
    revision: Revision
    holder: Resource

    @property
    def target(self) -> str:
        return str(self.revision.release)

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return (Deed(Aim.REPAIR, self.target),)

    def describe(self) -> str:
        return f"mark revision {self.revision.number} of release {self.target} as failed"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch", self.holder, self.revision.release.namespace),)

    @property
    def scope(self) -> Scope:
        record = record_name(self.revision.release, self.revision.number)
        return Scope(replaced=(LiveObject.named(self.holder, record),))


@perform.register
def _mark_failed(step: MarkFailed, run: Run) -> None:
    description = f"left {step.revision.status}, and marked as failed by crdsafe repair"
    ReleaseStore(run.cluster).mark_failed(step.revision, description)
