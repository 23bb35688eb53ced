"""`guard`: have the API server refuse the deletion of CRDs, whoever asks for it.

The guard is a ValidatingAdmissionPolicy and its binding. A server can store them without acting on them, so
turning it on or off is done only once dry-run deletions show the change.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, Patch, path_of
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.cascade import Deletion, cascade_gaps, deletion_of, foreseen_findings
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan
from kubectl_crdsafe.core.report.data import API_VERSION
from kubectl_crdsafe.core.report.markdown import Page, heading_block, paragraph, prose
from kubectl_crdsafe.core.report.style import Style, printable
from kubectl_crdsafe.core.report.text import heading_text
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.guard import releasing
from kubectl_crdsafe.crds.live import crd_metadata, named_crds
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.admission_guard import (
    BINDINGS,
    DELETION_ALLOWED,
    FIRST_MINOR,
    GUARD_NAME,
    POLICIES,
    AdmissionGuard,
    GuardMode,
    guard_of,
    is_guards_refusal,
    is_released,
)
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, Resource, annotations_of, dig
from kubectl_crdsafe.words import counted

_NAME = ObjectName("", GUARD_NAME)
_LOADING_TIME = 30


@frozen
class _GuardPartStep(Step):
    """A step on the policy or on its binding."""

    resource: Resource
    live: Json | None

    @property
    def target(self) -> str:
        return f"{self.resource.kind} {GUARD_NAME}"

    @property
    def scope(self) -> Scope:
        return Scope(replaced=(LiveObject.of(self.resource, self.live),) if self.live else ())


@frozen
class PutGuardPart(_GuardPartStep):
    action = "put-guard"
    manifest: Json

    def describe(self) -> str:
        return f"{'replace' if self.live else 'create'} {self.target}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("patch" if self.live else "create", self.resource, name=GUARD_NAME),)


@perform.register
def _put(step: PutGuardPart, run: Run) -> None:
    try:
        if step.live:
            run.cluster.patch(step.resource, _NAME, Patch.JSON, _replacing(step.live, step.manifest))
        else:
            run.cluster.create(step.resource, step.manifest)
    except ApiError as error:
        # After a lost reply, the conflict is with this very write.
        landed = error.resent and run.cluster.get(step.resource, GUARD_NAME)
        if dig(landed, "spec") != step.manifest["spec"]:
            raise


def _replacing(live: Json, manifest: Json) -> list[Json]:
    """An apply would keep what others have added to the spec."""
    metadata, annotations = live["metadata"], annotations_of(live) | annotations_of(manifest)
    return [
        *({"op": "test", "path": f"/metadata/{k}", "value": metadata[k]} for k in ("uid", "generation")),
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec", "value": manifest["spec"]},
    ]


@frozen
class RemoveGuardPart(_GuardPartStep):
    action = "remove-guard"
    live: Json

    def describe(self) -> str:
        return f"delete {self.target}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("delete", self.resource, name=GUARD_NAME),)

    @property
    def scope(self) -> Scope:
        found = (LiveObject.of(self.resource, self.live),)
        return Scope(patched=found, deletions=(Deletion(found),))


@perform.register
def _remove(step: RemoveGuardPart, run: Run) -> None:
    run.cluster.delete(step.resource, _NAME, step.live["metadata"]["uid"])


@frozen
class AwaitGuard(Step):
    """The server takes a moment to load a policy, so try deletions as dry runs until it has."""

    action = "wait"
    target = GUARD_NAME
    guard: AdmissionGuard
    # Each CRD to try, and whether its deletion is to be refused.
    trials: tuple[tuple[str, bool], ...]

    @property
    def deeds(self) -> tuple[Deed, ...]:
        aims = {GuardMode.ON: Aim.GUARD_ON, GuardMode.WARN: Aim.GUARD_WARN, GuardMode.OFF: Aim.GUARD_OFF}
        return (Deed(aims[self.guard.mode], GUARD_NAME),)

    def describe(self) -> str:
        return f"wait until the guard is {self.guard}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return tuple(Permission.to("delete", CRDS, name=name) for name, _ in self.trials)


@perform.register
def _await(step: AwaitGuard, run: Run) -> None:
    def pending() -> str | None:
        for name, to_refuse in step.trials:
            if _is_refused(run.cluster, name) != to_refuse:
                return f"the guard to {'refuse' if to_refuse else 'pass'} a dry-run deletion of {name}"
        return None

    advice = "Check that the API server runs the admission plugin ValidatingAdmissionPolicy, and try again."
    run.wait(pending, _LOADING_TIME, advice)


def _is_refused(cluster: Cluster, name: str) -> bool:
    path, doing = path_of(CRDS, name=name), f"try a dry-run deletion of {name}"
    try:
        # In both places: the server reads the query only if there is no body.
        cluster.request("DELETE", path, doing=doing, query={"dryRun": "All"}, body={"dryRun": ["All"]})
    except ApiError as error:
        if error.is_outage or error.status == 404:
            raise
        return is_guards_refusal(error.message)
    return False


def wanted_guard(exclude: Sequence[str], *, warn: bool) -> AdmissionGuard:
    for glob in exclude:
        if not re.fullmatch(r"[a-z0-9.*?-]+", glob):
            advice = "Use lower-case letters, digits, dots, hyphens, * and ?, as in '*.example.com'."
            raise InputError(f"--exclude {glob!r} is not a pattern for the names of CRDs", advice)
    return AdmissionGuard(GuardMode.WARN if warn else GuardMode.ON, tuple(sorted(set(exclude))))


def guard_manifests(wanted: AdmissionGuard) -> str:
    return dump_documents([wanted.policy(), wanted.binding()])


def turn_on(invocation: Invocation, wanted: AdmissionGuard) -> Outcome:
    cluster = invocation.cluster
    if cluster.minor < FIRST_MINOR:
        raise ClusterError(
            f"Kubernetes 1.{cluster.minor} has no admission policies, so the guard needs 1.{FIRST_MINOR}",
            f"Until then, keep deployers from deleting a CRD with: {invocation.command('protect', 'CRD')}",
        )
    policy, binding, crds = _read(invocation)
    current = guard_of(policy, binding)
    wait = _awaiting(current, wanted, crds)
    steps: tuple[Step, ...] = ()
    if current != wanted:
        put_policy = PutGuardPart(POLICIES, policy, wanted.policy())
        steps = put_policy, PutGuardPart(BINDINGS, binding, wanted.binding()), wait
    elif not invocation.dry_run:
        # An earlier try may have stopped short of this.
        _await(wait, invocation.start_run())
    untried = wanted.mode is GuardMode.ON and not any(map(wanted.refuses, crds))
    gaps = (Unchecked("", "no CRD is under the guard yet, so no deletion can be tried"),) if untried else ()
    return carry_out(Plan(invocation.heading(), unchecked=gaps, steps=steps), invocation)


def turn_off(invocation: Invocation) -> Outcome:
    policy, binding, crds = _read(invocation)
    parts = (BINDINGS, binding), (POLICIES, policy)
    writes: list[Step] = [RemoveGuardPart(resource, live) for resource, live in parts if live]
    # Left in place, a mark would release its CRD from the next guard too.
    marked = (Crd(crd) for crd in crds if DELETION_ALLOWED in annotations_of(crd))
    writes += (AnnotateCrd(crd, {DELETION_ALLOWED: None}, "take the guard's mark off") for crd in marked)
    wait = _awaiting(guard_of(policy, binding), AdmissionGuard(), crds)
    return carry_out(Plan(invocation.heading(), steps=(*writes, wait) if writes else ()), invocation)


def _awaiting(before: AdmissionGuard, wanted: AdmissionGuard, crds: Sequence[Json]) -> AwaitGuard:
    """Tries one CRD that comes under the guard, one that stays under it, and one that leaves it."""
    samples = {(before.refuses(crd), wanted.refuses(crd)): crd["metadata"]["name"] for crd in crds}
    return AwaitGuard(wanted, tuple((name, will) for (was, will), name in samples.items() if was or will))


def _read(invocation: Invocation) -> tuple[Json | None, Json | None, list[Json]]:
    """The policy, its binding, and the metadata of every CRD."""
    cluster = invocation.cluster
    crds = list(crd_metadata(cluster).values())
    return cluster.get(POLICIES, GUARD_NAME), cluster.get(BINDINGS, GUARD_NAME), crds


def allow(invocation: Invocation, names: Sequence[str]) -> Outcome:
    """Someone means to delete these CRDs, so all that would go with them is saved first."""
    crds = named_crds(invocation.cluster, names)
    due = tuple(crd for crd in crds if not is_released(crd.manifest))
    entries = tuple(
        CrdEntry(crd.name, Action.UPDATE if crd in due else Action.UNCHANGED, note="released from the guard")
        for crd in crds
    )
    deletion = deletion_of(invocation.cluster, crds)
    heading = invocation.heading()
    findings = invocation.policy.judge(foreseen_findings(deletion))
    gaps = tuple(cascade_gaps(deletion))
    steps = tuple(replace(releasing(crd), deeds=(Deed(Aim.RELEASE_FROM_GUARD, crd.name),)) for crd in due)
    plan = Plan(heading, entries, findings, gaps, steps, leads_to=Scope(deletions=(deletion,)))
    return carry_out(plan, invocation)


@frozen
class GuardStatus:
    heading: Heading
    guard: AdmissionGuard
    # The CRDs whose deletion it refuses, and those that `guard allow` has released.
    guarded: tuple[str, ...]
    released: tuple[str, ...]


def guard_status(invocation: Invocation) -> GuardStatus:
    policy, binding, crds = _read(invocation)
    guard = guard_of(policy, binding)
    guarded = tuple(crd["metadata"]["name"] for crd in crds if guard.refuses(crd))
    released = tuple(crd["metadata"]["name"] for crd in crds if is_released(crd))
    return GuardStatus(invocation.heading(), guard, guarded, released)


def guard_text(status: GuardStatus, turn_on: str, style: Style) -> str:
    lines = map(printable, _sentences(status, turn_on))
    return "\n".join([style.paint(heading_text(status.heading), "bold"), "", *lines, ""])


def guard_page(status: GuardStatus, turn_on: str) -> Page:
    blocks = [heading_block(status.heading), paragraph(*map(prose, _sentences(status, turn_on)))]
    return Page("The guard", blocks)


def guard_data(status: GuardStatus) -> Json:
    return {
        "apiVersion": API_VERSION,
        "context": status.heading.context,
        "kubernetes": status.heading.kubernetes,
        "mode": status.guard.mode,
        "exclude": status.guard.exclude,
        "guarded": status.guarded,
        "released": status.released,
    }


def _sentences(status: GuardStatus, turn_on: str) -> list[str]:
    refusing = f"It refuses the deletion of {counted(len(status.guarded), 'CRD')}."
    return [
        f"The guard is {status.guard}.",
        refusing if status.guard.mode is GuardMode.ON else f"To have it refuse deletions: {turn_on}",
        *(f"Released, so that it may be deleted: {name}" for name in status.released),
    ]
