"""`status`: what could go wrong with a cluster's CRDs, and what plain Helm has done to its releases.

It writes nothing. Every risk is a warning, and its remedy is a whole command, unless that is blocked.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from kubectl_crdsafe.core.backup import serve_command
from kubectl_crdsafe.core.findings import (
    MAX_LISTED_OBJECTS,
    AffectedObject,
    Finding,
    Rule,
    Severity,
    Suggest,
    Unchecked,
    rule,
)
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import missing_version_harm, put_version_back
from kubectl_crdsafe.crds.evidence import with_objects
from kubectl_crdsafe.crds.guard import read_guard
from kubectl_crdsafe.crds.live import named_crds
from kubectl_crdsafe.crds.retirement import STORED_VERSION_MISSING
from kubectl_crdsafe.crds.rules import state as crd_state
from kubectl_crdsafe.errors import ExitCode, InputError
from kubectl_crdsafe.features.audit.abandoned import abandoned_crds, abandoned_risk
from kubectl_crdsafe.features.audit.entries import (
    Audited,
    catch_up_command,
    planned_remedies,
    risk_entries,
    unmark_command,
)
from kubectl_crdsafe.features.audit.state import AuditOptions, CrdFacts, CrdStatus, Status, crd_facts
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, crd_names, instances
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import CRDS, ObjectName, format_path
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.pruned_values import PutValuesBack, pruned_values
from kubectl_crdsafe.releases.records import (
    UNINSTALL_DELETES,
    InstalledRelease,
    Releases,
    Templated,
    protect_command,
    safe_uninstall,
    uninstall_harm,
)
from kubectl_crdsafe.releases.stale import STALE_CRD, ShippedCrd, ShippedCrds, Standing, given_chart
from kubectl_crdsafe.releases.wedged import ServedKinds, UnservedKind, unfinished, wedged
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import some_of


def _status_of(facts: CrdFacts, suggest: Suggest, *, guarded: bool) -> CrdStatus:
    """`guarded` says whether the guard refuses the CRD's deletion."""
    crd = facts.crd
    releases = [*(place.release for place in facts.templated), owning_release(crd.manifest)]
    helm = ", ".join(f"Helm {release}" for release in dict.fromkeys(releases) if release)
    owner = helm or managing_tool(crd) or crd.labels.get(markers.MANAGED_BY, "")
    faults = _faults(facts, suggest)
    warnings = (Finding(risk, Severity.WARN, crd.name, message, command) for risk, message, command in faults)
    risks = (
        *warnings,
        *_migrations(facts, suggest),
        *_objects(facts, suggest),
        *_ownership(facts, suggest, guarded),
    )
    served, stored = tuple(crd.served_versions), tuple(crd.stored_versions)
    return CrdStatus(crd.name, owner, served, stored, facts.objects, risks)


NOT_ESTABLISHED = rule(
    "not-established",
    Severity.WARN,
    "The server does not serve a CRD",
    "Usually one of its names belongs to another CRD of the same group.",
)

UNLISTABLE = rule(
    "unlistable",
    Severity.WARN,
    "The objects of a CRD cannot be listed",
    "They cannot be checked or backed up, and garbage collection and the deletion of namespaces may stall.",
)


def _faults(facts: CrdFacts, suggest: Suggest) -> Iterator[tuple[Rule, str, str]]:
    crd = facts.crd
    unstick = suggest("crdsafe", "unstick", f"crd/{crd.name}")
    if crd.terminating:
        message = f"it has been deleting since {crd.metadata['deletionTimestamp']}"
        yield crd_state.TERMINATING, message, unstick
    if markers.BYPASS_MARK in crd.labels:
        message = "unstick is bypassing its conversion webhook, or was killed doing so"
        yield crd_state.BYPASS_LEFT, message, unstick
    if backup := crd.annotations.get(markers.RULES_LIFTED):
        message = "a restore has lifted some of its checks, and is still running or was killed"
        yield crd_state.RULE_LIFTED, message, suggest("crdsafe", "restore", backup)
    if crd.condition("Established").get("status") != "True":
        why = crd.condition("NamesAccepted").get("message") or "the server has not said why"
        yield NOT_ESTABLISHED, f"it is not served: {why}", suggest("kubectl", "describe", "crd", crd.name)
    if facts.webhook_fault:
        look: tuple[str, ...] = ("get", "crd", crd.name, "-o", "jsonpath={.spec.conversion}")
        if service := (crd.conversion_webhook or {}).get("service"):
            look = ("describe", "service", service["name"], "-n", service["namespace"])
        message = f"its conversion webhook does not answer: {facts.webhook_fault}"
        yield crd_state.DEAD_WEBHOOK, message, suggest("kubectl", *look)
    if missing := facts.missing_version:
        put_back = put_version_back(crd.name, missing, suggest)
        yield STORED_VERSION_MISSING, missing_version_harm(missing), put_back
    if facts.list_fault:
        message = f"its objects cannot be listed: {facts.list_fault}"
        yield UNLISTABLE, message, suggest("kubectl", "get", crd.name, "--all-namespaces")
    if not crd.served_versions:
        serve = serve_command(crd, crd.storage_version, suggest)
        yield UNLISTABLE, "it serves no version, so any objects are out of reach", serve


STALE_STORED_VERSIONS = rule(
    "stale-stored-versions",
    Severity.WARN,
    "Objects may still be stored in an old version",
    "The server refuses any CRD that drops a version listed in status.storedVersions. `migrate` clears it.",
)

MANAGED_FIELDS_STALE = rule(
    "managed-fields-stale",
    Severity.WARN,
    "The managedFields of some objects make the server refuse a server-side apply",
    """An entry names a version that is gone, or that has no place for one of the object's values, such as a
    default of the storage version. `migrate` moves the entries to the storage version, with their owners.
    Whoever writes at the old version again brings the fault back, so move them on too.""",
)


def _migrations(facts: CrdFacts, suggest: Suggest) -> Iterator[Finding]:
    crd = facts.crd
    if crd.terminating:
        return
    command, first = suggest("crdsafe", "migrate", crd.name), ""
    if crd.storage_version not in crd.served_versions:
        command = serve_command(crd, crd.storage_version, suggest)
        first = f". To migrate, first serve {crd.storage_version}"
    if stale := [version for version in crd.stored_versions if version != crd.storage_version]:
        message = f"an upgrade that drops {', '.join(stale)} will be refused{first}"
        yield Finding(STALE_STORED_VERSIONS, Severity.WARN, crd.name, message, command)
    if refused := facts.refused:
        message = f"a server-side apply at {crd.readable_version} will be refused: {refused.cause}{first}"
        found = Finding(MANAGED_FIELDS_STALE, Severity.WARN, crd.name, message, command)
        yield with_objects(found, refused.tally)


CONTROLLER_ABSENT = rule(
    "controller-absent",
    Severity.WARN,
    "Objects hold a finalizer whose controller is absent",
    """Deleting them, their namespace or their CRD will hang. Install the controller again first, so that it
    can clean up. Once they are being deleted, `unstick` can remove the finalizer instead.""",
)

OBJECT_INVALID = rule(
    "object-invalid",
    Severity.WARN,
    "Objects are invalid under their own CRD",
    "The CRD was tightened after they were written. Only `status --check-objects` looks for this.",
)


def _objects(facts: CrdFacts, suggest: Suggest) -> Iterator[Finding]:
    crd = facts.crd.name
    for finalizer, places in facts.abandoned.items():
        count = sum(held.tally.count for held in places)
        named = tuple(found for held in places for found in held.tally.objects)[:MAX_LISTED_OBJECTS]
        message = f"the controller of the finalizer {finalizer} is absent, so deleting them "
        if any(held.any_deleting for held in places):
            message, command = message + "hangs", suggest("crdsafe", "unstick", "-A", "--dry-run")
        else:
            message += "will hang. Install it again, or save them now and use unstick when they are to go"
            command = suggest("crdsafe", "backup", crd)
        yield Finding(
            CONTROLLER_ABSENT, Severity.WARN, crd, message, command, object_count=count, objects=named
        )
    for message, tally in facts.invalid.items():
        first, named = tally.objects[0].name, tuple(tally.objects)
        where = ("-n", first.namespace) if first.namespace else ()
        edit = suggest("kubectl", "edit", crd, first.name, *where)
        yield Finding(
            OBJECT_INVALID, Severity.WARN, crd, message, edit, object_count=tally.count, objects=named
        )


UPGRADE_DELETES = rule(
    "upgrade-deletes",
    Severity.WARN,
    "A Helm upgrade or rollback that drops a CRD would delete it",
    """The CRD is in a release's manifest, and the live CRD lacks helm.sh/resource-policy: keep. If a later
    chart or value leaves it out, Helm deletes it with all its objects. `protect` adds the annotation.""",
)

RELEASE_GONE = rule(
    "release-gone",
    Severity.WARN,
    "A CRD is marked as part of a Helm release that no longer exists",
    "Helm refuses to install it from a release with another name or namespace while those marks stay.",
)


def _ownership(facts: CrdFacts, suggest: Suggest, guarded: bool) -> Iterator[Finding]:
    crd = facts.crd
    for place in () if guarded else facts.templated:
        protect, release = protect_command(place, suggest), str(place.stored_as)
        if not markers.is_kept(crd.manifest):
            message = f"an upgrade of {place.release} that drops it deletes it, with its objects"
            yield Finding(UPGRADE_DELETES, Severity.WARN, crd.name, message, protect, release=release)
        if not place.kept:
            message = uninstall_harm(place)
            yield Finding(UNINSTALL_DELETES, Severity.WARN, crd.name, message, protect, release=release)
    if facts.release_gone:
        message = f"release {owning_release(crd.manifest)} no longer exists"
        yield Finding(RELEASE_GONE, Severity.WARN, crd.name, message, unmark_command(suggest, crd.name))


def _release_risks(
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

    risks = [_stale_risk(each, command(each.release.stored_as, each.copy.name)) for each in stale]
    values, gaps = pruned_values(cluster, releases, lives, {each.copy.name: each.copy for each in stale})
    risks += _pruned_risks(values, command)
    # A release that names what a stale CRD lacks is fixed by that CRD, and not by editing its record.
    coming = {(f"{e.copy.group}/{name}", e.copy.kind) for e in stale for name in e.copy.served_versions}
    served = ServedKinds(cluster)
    for each in releases:
        same = each.documents is each.last_documents
        unserved = served.unserved(each.documents if same else (*each.documents, *each.last_documents))
        lasting = [kind for kind in unserved if (kind.api_version, kind.kind) not in coming]
        is_guarded = not crd_names(each.last_documents).isdisjoint(guarded)
        risks += _record_risks(each, lasting, suggest, guarded=is_guarded)
    return risks, [*shipped.gaps, *gaps]


def _stale_risk(shipped: ShippedCrd, command: str) -> Finding:
    release = shipped.release
    chart = f"chart {release.chart_name} {release.chart_version}"
    if shipped.standing is Standing.MISSING:
        message = f"the installed {chart} has it, and the cluster does not"
    else:
        message = f"the cluster's copy is older than that of the installed {chart}"
    stored_as = str(release.stored_as)
    return Finding(STALE_CRD, Severity.WARN, shipped.copy.name, message, command, release=stored_as)


VALUES_PRUNED = rule(
    "values-pruned",
    Severity.WARN,
    "A release's own object lacks values that its manifest sets",
    """Its CRD does not know them, or has changed since Helm wrote the object and nobody else has edited that.
    Helm 3 does not send an unchanged manifest again, so `apply --release NAME` puts them back once it has
    fixed the CRD.""",
)


def _pruned_risks(
    steps: Iterable[PutValuesBack], command: Callable[[ObjectName, str], str]
) -> Iterator[Finding]:
    """`command` is given a release and a CRD."""
    alike = defaultdict(list)
    for step in steps:
        alike[step.release.stored_as, step.resource.qualified_name].append(step)
    for (release, crd), found in alike.items():
        paths = list(dict.fromkeys(format_path(path) for step in found for path in step.paths))
        objects = (AffectedObject(s.name, format_path(s.paths[0]), Effect.LOSES_DATA) for s in found)
        yield Finding(
            VALUES_PRUNED,
            Severity.WARN,
            crd,
            f"the release sets {some_of(paths)}, which a stale CRD has pruned",
            command(release, crd),
            object_count=len(found),
            objects=tuple(objects)[:MAX_LISTED_OBJECTS],
            release=str(release),
        )


def _record_risks(
    release: InstalledRelease, unserved: Sequence[UnservedKind], suggest: Suggest, *, guarded: bool
) -> Iterator[Finding]:
    """`guarded` says whether the guard refuses the deletion of a CRD that the release templates."""
    name, last = release.record.stored_as, release.history[-1]
    flags = ("--mark-failed",) if last.is_pending else ()
    found = [wedged(kind, name, suggest, *flags) for kind in unserved]
    if last.status == "uninstalling" and guarded and not found:
        message = "the guard has stopped a plain helm uninstall. This finishes it, and keeps the CRDs"
        finish = safe_uninstall(Templated(name, False), suggest)
        found.append(replace(unfinished(last, suggest), message=message, remedy=finish))
    elif last.is_unfinished:
        found.append(unfinished(last, suggest))
    return (replace(finding, severity=Severity.WARN, release=str(name)) for finding in found)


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
    lives = named_crds(cluster, names) if names else list(map(Crd, cluster.list(CRDS, page_size=50)))
    crds = [crd for crd in lives if is_wanted(crd.name)]
    releases = Releases(cluster, crds, only)
    installed = releases.installed
    shipped = ShippedCrds(cluster, invocation.helm, installed, options.charts, is_wanted)

    @cache
    def every_release() -> tuple[Releases, ShippedCrds]:
        if not only:
            return releases, shipped
        every = Releases(cluster, lives)
        return every, ShippedCrds(cluster, invocation.helm, every.installed, options.charts, is_wanted)

    abandoned, uncounted = abandoned_crds(cluster, crds, shipped.shippers, every_release)
    if only:
        own = shipped.names | {each.old.name for each in abandoned}
        crds = [crd for crd in crds if crd.name in own or any(_uses(r, crd) for r in installed)]
    guard = read_guard(cluster)
    guarded = {crd.name for crd in crds if guard.refuses(crd.manifest)}
    facts, unchecked = crd_facts(cluster, crds, releases, check_objects=options.check_objects)
    statuses = [_status_of(each, invocation.suggest, guarded=each.crd.name in guarded) for each in facts]
    risks, gaps = _release_risks(invocation, installed, shipped, crds, options.charts, guarded)
    risks = [risk for risk in risks if (is_wanted(risk.crd) if risk.crd else not names)]
    risks += (risk for crd in statuses for risk in crd.risks)
    risks += (
        abandoned_risk(each, invocation.suggest, guarded=each.old.name in guarded) for each in abandoned
    )
    accepted = [risk for risk in risks if policy.allows(risk.rule, risk.crd, risk.path)]
    risks = [risk for risk in risks if not policy.allows(risk.rule, risk.crd, risk.path)]
    is_everything = not (names or only) and all(map(is_wanted, (*shipped.shippers, *(c.name for c in lives))))
    audited = Audited(facts, abandoned, is_everything, accepted, options.charts)
    risks, shared = planned_remedies(invocation, risks, audited)
    by_crd: dict[str, list[Finding]] = defaultdict(list)
    for risk in risks:
        by_crd[risk.crd].append(risk)
    listed = tuple(replace(crd, risks=tuple(by_crd.pop(crd.name, ()))) for crd in statuses)
    others = tuple(risk for found in by_crd.values() for risk in found)
    not_checked = tuple(dict.fromkeys((*unchecked, *gaps, *uncounted)))
    status = Status(invocation.heading(str(only or "")), listed, not_checked, others, guard, len(accepted))
    return replace(status, entries=risk_entries(status.risks, shared))


def _uses(release: InstalledRelease, crd: Crd) -> bool:
    return owning_release(crd.manifest) == release.record.name or bool(instances(release.documents, crd))


def exit_code_of(status: Status, fail_on: Severity) -> int:
    return ExitCode.BLOCKED if fail_on is Severity.WARN and status.risks else ExitCode.OK
