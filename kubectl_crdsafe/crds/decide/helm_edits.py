"""What Helm must apply differently from the chart, which takes its one post-renderer."""

from collections.abc import Iterable, Iterator

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.crds.decide.desired import has_injected_ca
from kubectl_crdsafe.crds.model.assessment import Comparison
from kubectl_crdsafe.crds.model.source import ReleaseTarget
from kubectl_crdsafe.crds.rules.deletion import CA_OVERWRITTEN
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import Json, dig


def contested_cas(
    comparisons: Iterable[Comparison],
    copies: Iterable[Crd],
    release: ReleaseTarget,
    installed: dict[str, Json],
) -> dict[str, str]:
    """By templated CRD, the CA that a controller wrote and that Helm would write over."""
    templates = {crd.name: crd for crd in copies if crd.placement is Placement.TEMPLATE}
    contested = {}
    for comparison in comparisons:
        live, template = comparison.live, templates.get(comparison.name)
        if live and template and template.conversion_webhook is not None and has_injected_ca(live):
            in_use, stated = _ca_of(live.manifest), _ca_of(template.manifest)
            # A server-side apply speaks for all that it states, and a patch for what the chart changes.
            written = (
                stated is not None if release.server_side else stated != _ca_of(installed.get(live.name))
            )
            if in_use and stated != in_use and (written or release.options.force):
                contested[live.name] = in_use
    return contested


def ca_findings(contested: Iterable[str]) -> Iterator[Finding]:
    message = "a controller wrote its caBundle, and Helm would put the chart's in its place"
    remedy = "Give the chart the live CA as a value, or have it leave caBundle out and do without --force."
    return (Finding(CA_OVERWRITTEN, Severity.BLOCK, name, message, remedy) for name in contested)


def _ca_of(crd: Json | None) -> str | None:
    bundle: str | None = dig(crd, "spec", "conversion", "webhook", "clientConfig", "caBundle")
    return bundle
