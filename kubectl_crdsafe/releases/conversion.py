"""Conversion webhooks: objects must not lose their converter, or come to depend on one that is not there.

Helm applies a templated CRD before the controller that converts for it, and may write over that controller's
CA. To make it apply anything other than the chart takes Helm's one post-renderer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.webhooks import MissingService
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, rule
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.compare import Comparison, has_injected_ca
from kubectl_crdsafe.crds.evidence import Evidence, Harm
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.retirement import STORED_VERSION_REMOVED
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import Json, dig
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, installed_crds
from kubectl_crdsafe.releases.webhook_service import has_port_of, rendered_services
from kubectl_crdsafe.shell import NOTHING

IN_TWO_STEPS = (
    "Upgrade in two steps: first with this CRD turned off in the chart's values, which crdsafe then keeps as "
    "it is, and once the new controller runs, with the CRD on again."
)


def needs_stand_in(assessment: Assessment, release: ReleaseTarget, *, migrate: bool) -> bool:
    """Whether Helm must apply a templated CRD with its old storage version, for the rest to follow."""
    comparison = assessment.comparison
    templated = comparison.desired.placement is Placement.TEMPLATE
    migrates = migrate and comparison.dropped_stored
    # Storage moves only once the webhook is known to lose nothing, and Helm may bring a new one.
    can_wait = can_hold_converter_back(assessment) or not comparison.changes_converter
    converts = assessment.relies_on_webhook and (migrates or can_wait)
    return bool(converts and templated and release.can_post_render)


def can_hold_converter_back(assessment: Assessment) -> bool:
    """New versions wait with a new webhook, so the chart's own objects must not need one."""
    return assessment.comparison.changes_converter and not needed_early(assessment)


def needed_early(assessment: Assessment) -> set[str]:
    """The versions that the chart's own objects have, and that are not served yet."""
    live = assessment.comparison.live
    used = {check.version for check in assessment.manifests if not check.from_files}
    return used - set(live.served_versions if live else ())


CONVERSION_DISABLED = rule(
    "conversion-disabled",
    Severity.BLOCK,
    "Webhook conversion is switched off while objects still need it",
    """The server would only relabel objects from then on, and prune what does not fit the other version.
    Nothing is reported where the objects fit every version that stays in use, and the webhook shows them
    alike at each. Several stored versions must also have the same schema; otherwise run `migrate` first.""",
)
WEBHOOK_MISSING = rule(
    "conversion-webhook-missing",
    Severity.BLOCK,
    "Existing objects would depend on a conversion webhook that is not there yet",
    """Until it answers, lists fail, and with them garbage collection and namespace deletion. An upgrade
    through the Helm plugin instead holds the switch back until Helm has deployed the webhook. For a
    templated CRD that takes Helm's one post-renderer, so it cannot be done beside yours. A webhook's
    URL is tried from your machine, so waive this if only the API server can reach it.""",
)


def with_conversion_cause(
    findings: Iterable[Finding],
    assessment: Assessment,
    release: ReleaseTarget | None,
    policy: Policy,
    suggest: Suggest,
) -> Iterator[Finding]:
    """Adds why a webhook cannot be switched off, in place of the blocks that only follow from that."""
    live, evidence = assessment.comparison.live, assessment.evidence
    if not (live and evidence and evidence.may_have_objects and assessment.comparison.drops_converter):
        yield from findings
    elif evidence.relabelling.unlike_stored:
        yield from _stored_unlike(findings, live, evidence, policy, suggest)
    else:
        yield from _still_needed(live, assessment.comparison.desired, evidence, release)
        yield from findings


def _stored_unlike(
    findings: Iterable[Finding], live: Crd, evidence: Evidence, policy: Policy, suggest: Suggest
) -> Iterator[Finding]:
    def with_cure(finding: Finding) -> Finding:
        if live.storage_version not in live.served_versions:
            return replace(finding, remedy=f"First serve {live.storage_version}, so that it can be read.")
        advice = "Migrate first, while the webhook still converts the objects"
        return replace(finding, go_on_with=NOTHING).fixed_by(advice, suggest("crdsafe", "migrate", live.name))

    message = f"webhook conversion is switched off, but {evidence.gap}"
    yield with_cure(Finding(CONVERSION_DISABLED, Severity.BLOCK, live.name, message))
    for finding in findings:
        if finding.rule is STORED_VERSION_REMOVED and finding.version != live.storage_version:
            yield with_cure(finding)
        elif not (finding.blocks and finding.for_lack_of_evidence):
            yield finding
        elif policy.allows(CONVERSION_DISABLED, live.name):
            # That accepts the relabelling, and not every change that it keeps from being checked.
            yield with_cure(finding)


def _still_needed(
    live: Crd, desired: Crd, evidence: Evidence, release: ReleaseTarget | None
) -> Iterator[Finding]:
    if len({*desired.served_versions, desired.storage_version, *live.stored_versions}) == 1:
        return
    if not evidence.listed:
        harm, remedy = "its objects could not be checked at the other versions", evidence.gap_remedy
    elif needs := _misfits(live, evidence) | evidence.relabelling.reshaped:
        version = desired.storage_version if desired.storage_version in needs else min(needs)
        harm = f"objects need it at {version}: {needs[version]}"
        if version == desired.storage_version:
            remedy = (
                f"First go to a release of the CRD that stores {version} and converts, and migrate there."
            )
        else:
            remedy = f"Go to a release that no longer serves {version}, or first move every client off it."
    else:
        return
    if release and release.options.force and desired.placement is Placement.TEMPLATE:
        remedy = "If a controller wrote the conversion block, leave out --force, which wipes it."
    message = f"webhook conversion is switched off, but {harm}"
    yield Finding(CONVERSION_DISABLED, Severity.BLOCK, live.name, message, remedy)


def _misfits(live: Crd, evidence: Evidence) -> dict[str, str]:
    """By version, a value that does not fit. If it fails where it was read too, no webhook would help."""
    hurting = [change for change, harm in evidence.tallies if harm is Harm.HURT]
    anyway = {change.path for change in hurting if change.version == live.readable_version}
    return {c.version: f"{c.path} does not fit that version" for c in hurting if c.path not in anyway}


def missing_webhook_findings(
    assessment: Assessment, source: Source, release: ReleaseTarget | None, *, migrate: bool
) -> Iterator[Finding]:
    if problem := _why_not_now(assessment, source, release, migrate):
        message = f"objects would depend on a conversion webhook, but {problem[0]}"
        yield Finding(WEBHOOK_MISSING, Severity.BLOCK, assessment.comparison.name, message, problem[1])


def _why_not_now(
    assessment: Assessment, source: Source, release: ReleaseTarget | None, migrate: bool
) -> tuple[str, str] | None:
    absence, desired = assessment.webhook_absence, assessment.comparison.desired
    if not absence:
        return None
    if not (release and release.runs_helm):
        return absence, "Deploy the webhook first, or let `helm crdsafe upgrade` put the two in order."
    by_helm = desired.placement in (Placement.TEMPLATE, Placement.HOOK)
    early = needed_early(assessment)
    if by_helm and not (early or needs_stand_in(assessment, release, migrate=migrate)):
        return f"{absence}, and Helm applies a templated CRD before the controller", IN_TWO_STEPS
    if (wanted := desired.webhook_service) and isinstance(absence, MissingService):
        services = rendered_services(source.objects, release.name.namespace)
        if wanted not in services or not has_port_of(desired, services[wanted]):
            remedy = (
                f"Turn the webhook on in the chart's values, on port {desired.webhook_port}. "
                f"If the chart has none, first install what provides Service {wanted}."
            )
            if any(has_port_of(desired, service) for service in services.values()):
                remedy = f"Give the chart the namespace and values with which it creates Service {wanted}."
            return f"{absence}, and the chart does not create it", remedy
    if early:
        remedy = "Upgrade in two steps: first without those objects, then with them."
        return f"{absence}, and the chart's own objects need {min(early)} before it can be up", remedy
    return None


def contested_cas(
    comparisons: Iterable[Comparison], source: Source, release: ReleaseTarget
) -> dict[str, str]:
    """By templated CRD, the CA that a controller wrote and that Helm would write over."""
    templates = {crd.name: crd for crd in source.crds if crd.placement is Placement.TEMPLATE}
    installed, contested = installed_crds(release), {}
    for comparison in comparisons:
        live, template = comparison.live, templates.get(comparison.name)
        if live and template and template.conversion_webhook is not None and has_injected_ca(live):
            in_use, stated = _ca_of(live.manifest), _ca_of(template.manifest)
            # A server-side apply speaks for all that it states, and a patch for what the chart changes.
            previous = _ca_of(installed.get(live.name))
            written = stated is not None if release.server_side else stated != previous
            if in_use and stated != in_use and (written or release.options.force):
                contested[live.name] = in_use
    return contested


def _ca_of(crd: Json | None) -> str | None:
    bundle: str | None = dig(crd, "spec", "conversion", "webhook", "clientConfig", "caBundle")
    return bundle


CA_OVERWRITTEN = rule(
    "ca-overwritten",
    Severity.BLOCK,
    "Helm would replace the CA that a controller wrote into the CRD",
    """Conversion would then fail, or Helm 4 would stop on a conflict. An upgrade gives Helm the live CA
    instead. That takes Helm's one post-renderer, so it cannot be done beside yours, or in a rollback.""",
)


def ca_findings(contested: Iterable[str]) -> Iterator[Finding]:
    message = "a controller wrote its caBundle, and Helm would put the chart's in its place"
    remedy = "Give the chart the live CA as a value, or have it leave caBundle out and do without --force."
    return (Finding(CA_OVERWRITTEN, Severity.BLOCK, name, message, remedy) for name in contested)
