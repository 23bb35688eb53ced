"""What could go wrong with a CRD as it stands, and the command that mends it."""

from collections.abc import Callable, Iterator

from kubectl_crdsafe.model.findings import Finding, Rule, Severity
from kubectl_crdsafe.model.markers import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE, is_kept
from kubectl_crdsafe.model.owners import managing_tool
from kubectl_crdsafe.model.release import owning_release
from kubectl_crdsafe.model.status import CrdFacts, CrdStatus, Templated
from kubectl_crdsafe.model.unstick_steps import BYPASS_MARK
from kubectl_crdsafe.plan.rules.obstacles import BYPASS_LEFT, DEAD_WEBHOOK
from kubectl_crdsafe.plan.rules.registry import rule

UPGRADE_DELETES = rule(
    "upgrade-deletes",
    Severity.WARN,
    "A Helm upgrade or rollback that drops a CRD would delete it",
    """The CRD is in a release's manifest, and the live CRD lacks helm.sh/resource-policy: keep. If a later
    chart or value leaves it out, Helm deletes it with all its objects. `protect` adds the annotation.""",
)
UNINSTALL_DELETES = rule(
    "uninstall-deletes",
    Severity.WARN,
    "A plain helm uninstall would delete a CRD",
    """Uninstall reads helm.sh/resource-policy from the release's manifest and ignores the live CRD.
    Uninstall through `helm crdsafe`, or have the chart carry the annotation: `protect -f` can add it.""",
)
STALE_STORED_VERSIONS = rule(
    "stale-stored-versions",
    Severity.WARN,
    "Objects may still be stored in an old version",
    "The server refuses any CRD that drops a version listed in status.storedVersions. `migrate` clears it.",
)
TERMINATING = rule(
    "terminating",
    Severity.WARN,
    "A CRD is being deleted",
    "No object of it can be created, and it cannot be reinstalled until it has gone. `unstick` says why.",
)
NOT_ESTABLISHED = rule(
    "not-established",
    Severity.WARN,
    "The server does not serve a CRD",
    "Usually one of its names belongs to another CRD of the same group.",
)
RELEASE_GONE = rule(
    "release-gone",
    Severity.WARN,
    "A CRD is marked as part of a Helm release that no longer exists",
    "Helm refuses to install it from a release with another name or namespace while those marks stay.",
)

# Gives a whole command line, for the same cluster, from a program and its arguments.
Suggest = Callable[..., str]


def status_of(facts: CrdFacts, suggest: Suggest) -> CrdStatus:
    crd = facts.crd
    releases = [*(place.release for place in facts.templated), owning_release(crd.manifest)]
    helm = ", ".join(f"Helm {release}" for release in dict.fromkeys(releases) if release)
    owner = helm or managing_tool(crd) or crd.labels.get(MANAGED_BY, "")
    risks = tuple(
        Finding(risk, Severity.WARN, crd.name, message, command)
        for risk, message, command in (*_state(facts, suggest), *_ownership(facts, suggest))
    )
    return CrdStatus(
        crd.name, owner, tuple(crd.served_versions), tuple(crd.stored_versions), facts.objects, risks
    )


def _state(facts: CrdFacts, suggest: Suggest) -> Iterator[tuple[Rule, str, str]]:
    crd = facts.crd
    unstick = suggest("crdsafe", "unstick", f"crd/{crd.name}")
    if crd.terminating:
        yield TERMINATING, f"it has been deleting since {crd.metadata['deletionTimestamp']}", unstick
    if BYPASS_MARK in crd.labels:
        yield BYPASS_LEFT, "unstick is bypassing its conversion webhook, or was killed doing so", unstick
    if crd.condition("Established").get("status") != "True":
        why = crd.condition("NamesAccepted").get("message") or "the server has not said why"
        yield NOT_ESTABLISHED, f"it is not served: {why}", suggest("kubectl", "describe", "crd", crd.name)
    if facts.webhook_fault:
        look: tuple[str, ...] = ("get", "crd", crd.name, "-o", "jsonpath={.spec.conversion}")
        if service := (crd.conversion_webhook or {}).get("service"):
            look = ("describe", "service", service["name"], "-n", service["namespace"])
        message = f"its conversion webhook does not answer: {facts.webhook_fault}"
        yield DEAD_WEBHOOK, message, suggest("kubectl", *look)
    if stale := [version for version in crd.stored_versions if version != crd.storage_version]:
        message = f"an upgrade that drops {', '.join(stale)} will be refused"
        yield STALE_STORED_VERSIONS, message, suggest("crdsafe", "migrate", crd.name)


def _ownership(facts: CrdFacts, suggest: Suggest) -> Iterator[tuple[Rule, str, str]]:
    crd = facts.crd
    for place in facts.templated:
        release = place.release
        if not is_kept(crd.manifest):
            message = f"an upgrade of {release} that drops it deletes it, with its objects"
            protect = suggest("crdsafe", "protect", "--release", release.name, "-n", release.namespace)
            yield UPGRADE_DELETES, message, protect
        if not place.kept:
            yield UNINSTALL_DELETES, uninstall_harm(place), safe_uninstall(place, suggest)
    if facts.release_gone:
        unmark = suggest("kubectl", "annotate", "crd", crd.name, f"{RELEASE_NAME}-", f"{RELEASE_NAMESPACE}-")
        yield RELEASE_GONE, f"release {owning_release(crd.manifest)} no longer exists", unmark


def uninstall_harm(place: Templated) -> str:
    return f"a plain helm uninstall of {place.release} deletes it, with its objects"


def safe_uninstall(place: Templated, suggest: Suggest) -> str:
    return suggest("helm", "crdsafe", "uninstall", place.release.name, "-n", place.release.namespace)
