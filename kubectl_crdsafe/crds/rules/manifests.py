"""Manifests that the incoming CRD would refuse or trim, where no change to the CRD is the cause."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_crdsafe.core.model.findings import Finding, Rule, Severity
from kubectl_crdsafe.core.model.plan import Action
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.evidence import ManifestCheck, Tally
from kubectl_crdsafe.crds.rules.classify import shown
from kubectl_crdsafe.crds.rules.harm import with_objects
from kubectl_crdsafe.kube.paths import format_path
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.words import counted

MANIFEST_INVALID = rule(
    "manifest-invalid",
    Severity.BLOCK,
    "The server would refuse a manifest",
    """It comes from `--objects` or from the chart's render. It only warns where an upgrade is not at fault:
    a file that the CRD being replaced refuses too, or an object that the release already holds unchanged.""",
)
FORCE_ERASES = rule(
    "force-erases-values",
    Severity.BLOCK,
    "Under `--force`, Helm replaces a custom resource that holds values which the chart never stated",
    """People or controllers have set them, and a merge would keep them. Helm 4 calls the flag
    `--force-replace`. Under the waiver they are saved, and the undo brings them back.""",
)
HELM_OVERWRITES_EDIT = rule(
    "helm-overwrites-edit",
    Severity.BLOCK,
    "Helm changes a value that someone else has set in one of the chart's own custom resources",
    """The chart has the last word on what it states, so this only warns, unless a `--rewrite` was to carry
    that value. The object is saved, and the undo brings the edit back.""",
)
UNKNOWN_FIELD = rule(
    "unknown-field",
    Severity.BLOCK,
    "A manifest sets a field that the CRD does not know",
    """kubectl and server-side apply refuse it, and other clients drop it silently. It only warns for a file
    that the CRD being replaced trims too, and for a chart's object that Helm does not apply
    server-side.""",
)
VERSION_NOT_SERVED = rule(
    "manifest-version-unserved",
    Severity.BLOCK,
    "A manifest uses a version that the CRD will not serve",
    "Applying it would fail with `no matches for kind`.",
)


def manifest_findings(assessment: Assessment, *, server_side: bool) -> Iterator[Finding]:
    comparison = assessment.comparison
    upgraded = comparison.action is Action.UPDATE
    tallies: defaultdict[tuple[Rule, Severity, str, str, str], Tally] = defaultdict(Tally)
    for check in assessment.manifests:
        if not check.served:
            key = (VERSION_NOT_SERVED, Severity.BLOCK, check.version, "", f"{check.version} is not served")
            tallies[key].add(check.name, origin=check.origin)
        keyed = {_key(hit, check, upgraded, server_side): hit for hit in check.standing if not hit.expendable}
        for key, hit in keyed.items():
            tallies[key].add(check.name, hit, check.origin)
    for (named, severity, version, path, what), tally in tallies.items():
        message = f"{what}, in {counted(tally.count, 'manifest')}"
        remedy = "Correct the manifests, or the values that render them."
        yield with_objects(Finding(named, severity, comparison.name, message, remedy, version, path), tally)


def _key(
    hit: Hit, check: ManifestCheck, upgraded: bool, server_side: bool
) -> tuple[Rule, Severity, str, str, str]:
    path = format_path(hit.schema_path)
    if hit.effect is Effect.INVALID:
        named, what = MANIFEST_INVALID, f"{path} fails {shown(hit.rule) if hit.rule else f'`{hit.keyword}`'}"
    else:
        named, what = UNKNOWN_FIELD, f"the CRD does not know {path}"
    excused = upgraded if check.from_files else check.settled or (named is UNKNOWN_FIELD and not server_side)
    return named, Severity.WARN if excused else Severity.BLOCK, hit.version, path, what
