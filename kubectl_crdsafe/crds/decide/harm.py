"""What one CRD in place of another does to some objects, where no plan has looked at them."""

from collections.abc import Iterable
from dataclasses import replace

from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.plan import Action
from kubectl_crdsafe.crds.decide.blame import Blame
from kubectl_crdsafe.crds.decide.compare import spec_changes
from kubectl_crdsafe.crds.decide.evidence import EvidenceCollector
from kubectl_crdsafe.crds.decide.replacements import Replacements
from kubectl_crdsafe.crds.model.assessment import Assessment, Comparison
from kubectl_crdsafe.crds.rules.harm import harm_findings
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json


def harm_to(objects: Iterable[Json] | None, old: Crd, new: Crd, server_minor: int) -> list[Finding]:
    """The findings that block or that name objects. None stands for objects that cannot be seen."""
    comparison = Comparison(new, old, Action.UPDATE, tuple(spec_changes(old, new)[0]))
    collector = EvidenceCollector(comparison, Blame(comparison.changes), Replacements(new), server_minor)
    if objects is None:
        collector.evidence.gap = "its objects were not saved"
    else:
        collector.replay_objects(old, [objects])
    findings = harm_findings(Assessment(comparison, collector.evidence), server_minor)
    return [replace(finding, remedy="") for finding in findings if finding.blocks or finding.objects]
