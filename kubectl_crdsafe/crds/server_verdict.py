"""Dry-runs a plan's writes, since only the server knows what its CEL compiler and admission will refuse."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently
from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.steps import Step, require_permissions
from kubectl_crdsafe.crds.apply import ApplyCrd
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.migrate import MigrateObjects
from kubectl_crdsafe.crds.migration_rehearsal import REWRITE_REFUSED, is_by_schema
from kubectl_crdsafe.crds.retirement import STORED_VERSION_MISSING, missing_version_findings
from kubectl_crdsafe.crds.rewrite import RewriteObjects
from kubectl_crdsafe.crds.shape import unknown_keys
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, ObjectName, Resource
from kubectl_crdsafe.words import counted

_LONGEST_MESSAGE = 1200
CORRECT_THE_CRD = "Correct the CRD, or leave it out with --exclude."


def with_server_verdict(invocation: Invocation, plan: Plan) -> Plan:
    """Dry-run the whole set, so that it is never left half applied."""
    plan = _with_missing_versions(invocation, plan)
    applies = [step for step in plan.steps if isinstance(step, ApplyCrd)]
    if not applies or invocation.cluster.is_foreseen:
        return plan
    # First, so that a refusal below is never merely a missing permission.
    asked = [*applies, *(step for step in plan.steps if isinstance(step, RewriteObjects))]
    require_permissions(invocation.cluster, asked if invocation.dry_run else plan.steps)
    invocation.console.progress("Asking the server for its verdict")
    refused = list(_refused_crds(invocation.cluster, plan.steps))
    refused += _denied_rewrites(invocation.cluster, plan.steps)
    return replace(plan, findings=(*refused, *plan.findings))


def asking_server(replan: Replan) -> Replan:
    return lambda invocation, flags: with_server_verdict(invocation, replan(invocation, flags))


def _with_missing_versions(invocation: Invocation, plan: Plan) -> Plan:
    """Says how to fix the kinds that do not list for want of a version, unless this plan brings it back."""
    settled = {(f.crd, f.version) for f in plan.findings if f.rule is STORED_VERSION_MISSING}
    applies = (step for step in plan.steps if isinstance(step, ApplyCrd))
    settled |= {(step.target, version) for step in applies for version in step.crd.versions}
    found = missing_version_findings(plan.unchecked, invocation.suggest)
    return replace(plan, findings=(*plan.findings, *(f for f in found if (f.crd, f.version) not in settled)))


SERVER_REFUSES = rule(
    "server-refuses",
    Severity.BLOCK,
    "The server refuses the CRD",
    """Typical causes are an unknown key, a CEL rule that does not compile or is too costly, a default that
    does not fit its schema, and an admission policy. Nothing is applied, so the set is never left half done.
    `diff` names what is certain without asking, and with `--dry-run=server` the server decides. An unknown
    key only warns where the deployer lets the server drop it.""",
    waivable=False,
)


def _refused_crds(cluster: Cluster, steps: Iterable[Step]) -> Iterator[Finding]:
    applies, migrated = [], set()
    for step in steps:
        if isinstance(step, MigrateObjects):
            migrated.add(step.target)
        elif isinstance(step, ApplyCrd) and step.target not in migrated:
            # What follows a migration is refused until that has run, and is a subset of what precedes it.
            applies.append(step)
    answers = concurrently(lambda step: dry_run_refusal(cluster, step.crd, step.live, step.manager), applies)
    yield from {found.crd: found for found in answers if found}.values()


def refused_later(cluster: Cluster, steps: Iterable[Step]) -> Iterator[Finding]:
    """For the steps of a plan that follows others, whose CRDs may be no valid update of today's.

    The server validates a CRD that is to be created before it looks for the name. That is stricter than an
    update, so it counts only where the live CRD passes.
    """

    def refusal(crd: Crd | None) -> str:
        try:
            if crd:
                manifest = crd.manifest | {"metadata": {"name": crd.name, "annotations": crd.annotations}}
                cluster.create(CRDS, manifest, dry_run=True)
        except ApiError as error:
            if error.is_outage:
                raise
            return error.message if error.status == 422 else ""
        return ""

    crds = list({step.target: step.crd for step in steps if isinstance(step, ApplyCrd)}.values())
    for crd, words in zip(crds, concurrently(refusal, crds), strict=True):
        if words and not refusal(cluster.crd(crd.name)):
            yield _refused(crd, words)


def dry_run_refusal(cluster: Cluster, desired: Crd, live: Crd | None, manager: str) -> Finding | None:
    """What the server says to a forced server-side apply. A missing permission is a refusal too."""
    words = _refusal(cluster, desired, live, manager)
    return _refused(desired, words) if words else None


def _refused(desired: Crd, words: str) -> Finding:
    half = _LONGEST_MESSAGE // 2
    message = words if len(words) <= _LONGEST_MESSAGE else f"{words[:half]} ... {words[-half:]}"
    return Finding(SERVER_REFUSES, Severity.BLOCK, desired.name, message, CORRECT_THE_CRD)


def _refusal(cluster: Cluster, desired: Crd, live: Crd | None, manager: str) -> str | None:
    name = ObjectName("", desired.name)
    try:
        if live and live.conversion_webhook is not None:
            # Until ownership is folded, which is a write, an apply would leave the old webhook behind.
            values = {
                "/spec": desired.spec,
                "/metadata/labels": live.labels | desired.labels,
                "/metadata/annotations": live.annotations | desired.annotations,
            }
            patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
            cluster.patch(CRDS, name, Patch.JSON, patch, dry_run=True)
            if any(unknown_keys(desired.manifest)):
                # A patch drops them, where the apply fails.
                cluster.patch(CRDS, name, Patch.APPLY, desired.manifest, manager=manager, dry_run=True)
        else:
            cluster.patch(CRDS, name, Patch.APPLY, desired.manifest, manager=manager, dry_run=True)
    except ApiError as error:
        if error.status in (400, 403, 413, 422) or "failed to create typed" in error.message:
            return error.message
        raise
    return None


def _denied_rewrites(cluster: Cluster, steps: Sequence[Step]) -> Iterator[Finding]:
    """The present schema has no place for the results, so only admission can be asked."""
    for step in steps:
        if isinstance(step, RewriteObjects):
            denied: defaultdict[str, Tally] = defaultdict(Tally)
            answers = concurrently(partial(_denial, cluster, step.of.resource), step.of.names)
            for name, words in zip(step.of.names, answers, strict=True):
                if words:
                    denied[words].add(name)
            for words, tally in denied.items():
                message = f"the server would refuse to rewrite {counted(tally.count, 'object')}: {words}"
                remedy = "Lift what refuses them, then run the same command again."
                found = Finding(REWRITE_REFUSED, Severity.BLOCK, step.target, message, remedy)
                yield with_objects(found, tally)


def _denial(cluster: Cluster, resource: Resource, name: ObjectName) -> str:
    try:
        cluster.patch(resource, name, Patch.MERGE, {}, dry_run=True)
    except ApiError as error:
        if error.is_outage:
            raise
        if error.status not in (404, 409) and not is_by_schema(error) and "dry run" not in error.message:
            return error.message.rpartition(" is forbidden: ")[2]
    return ""
