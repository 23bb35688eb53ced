"""Runs the planner with no cluster, with manifests standing in for the live objects."""

from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.compare import CompareOptions, compare
from kubectl_crdsafe.crds.evidence import EvidenceCollector
from kubectl_crdsafe.crds.harm import Assessment, Blame
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rules.provenance import KnownReleases
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import HelmPart, Survey, crd_plan


def compared(old, *new, placement=Placement.FILE, policy=None, owners=None, charts=(None, None)):
    given = CompareOptions(policy or Policy(), owners or KnownReleases(), charts, going_back=False)
    copies = [copy if isinstance(copy, Crd) else Crd(copy, placement, "new.yaml") for copy in new]
    return compare(copies, old and Crd(old), given)


def planned(old, new, objects=(), *, policy=None, migrate=False, minor=34, **options):
    comparison = compared(old, new, policy=policy, **options)
    source = Source((comparison.desired,))
    collector = EvidenceCollector(
        comparison, Blame(comparison.changes), Replacements(comparison.desired), minor
    )
    collector.replay_objects(comparison.live, [objects])
    assessments = (Assessment(comparison, collector.evidence),)
    survey = Survey(source, None, assessments, server_minor=minor, dry_run_follows=True)
    return crd_plan(Heading("prod", "1.34"), survey, policy or Policy(), HelmPart(), migrate=migrate)
