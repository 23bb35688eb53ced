"""Runs the planner with no cluster, with manifests standing in for the live objects."""

from kubectl_crdsafe.gather.evidence import Witness
from kubectl_crdsafe.gather.replacements import Replacements
from kubectl_crdsafe.model.assessment import Assessment
from kubectl_crdsafe.model.crd import Crd, Placement
from kubectl_crdsafe.model.plan import Heading
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.source import Source
from kubectl_crdsafe.plan.blame import Blame
from kubectl_crdsafe.plan.compare import Circumstances, compare
from kubectl_crdsafe.plan.crd_plan import HelmPart, Survey, crd_plan
from kubectl_crdsafe.plan.rules.provenance import Owners


def compared(old, *new, placement=Placement.FILE, policy=None, owners=None, charts=(None, None)):
    given = Circumstances(policy or Policy(), owners or Owners(), charts, going_back=False)
    copies = [copy if isinstance(copy, Crd) else Crd(copy, placement, "new.yaml") for copy in new]
    return compare(copies, old and Crd(old), given)


def planned(old, new, objects=(), *, policy=None, migrate=False, **options):
    comparison = compared(old, new, policy=policy, **options)
    source = Source((comparison.desired,))
    witness = Witness(
        comparison, Blame(comparison.changes), Replacements(comparison.desired, source, None), 34
    )
    witness.hear_objects(comparison.live, [objects])
    survey = Survey(source, None, (Assessment(comparison, witness.evidence),), server_minor=34)
    return crd_plan(Heading("prod", "1.34"), survey, policy or Policy(), HelmPart(), migrate=migrate)
