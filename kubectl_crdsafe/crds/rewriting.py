"""Sets up `--rewrite` for a survey, and asks the server beforehand whether it would take the writes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently
from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.steps import Step
from kubectl_crdsafe.crds.decide.replacements import Replacements
from kubectl_crdsafe.crds.decide.rewriter import PlannedRewrite, Rewriter
from kubectl_crdsafe.crds.model.assessment import Comparison
from kubectl_crdsafe.crds.model.evidence import Evidence, Tally
from kubectl_crdsafe.crds.model.rewrite import RewriteObjects
from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.crds.rules.harm import with_objects
from kubectl_crdsafe.crds.rules.migration import REWRITE_REFUSED
from kubectl_crdsafe.crds.write.migration_rehearsal import is_by_schema
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import BOTH_SHAPES
from kubectl_crdsafe.kube.objects import ObjectName, Resource
from kubectl_crdsafe.schema.both_shapes import with_both_shapes
from kubectl_crdsafe.words import counted


def require_rewritten_crds(policy: Policy, source: Source) -> None:
    """A policy file may serve many charts, but a flag that matches nothing is a slip."""
    names = [crd.name for crd in source.crds]
    for rewrite in policy.rewrites:
        if rewrite.one_off and rewrite.crd not in names:
            close = get_close_matches(rewrite.crd, names, cutoff=0.4)
            raise InputError(
                f"--rewrite names {rewrite.crd}, and the source has no such CRD",
                f"Did you mean {close[0]}?" if close else "Give the CRD's full name before the first =.",
            )


def programs_for(policy: Policy, source: Source, crd: Crd) -> tuple[str, ...]:
    due = (rewrite for rewrite in policy.rewrites if rewrite.one_off or not source.going_back)
    return tuple(dict.fromkeys(rewrite.jq for rewrite in due if rewrite.crd == crd.name))


def rewriter_for(
    comparison: Comparison, programs: Sequence[str], server_minor: int | None, replacements: Replacements
) -> Rewriter | None:
    if not programs:
        return None
    old = comparison.live or comparison.desired
    new = comparison.desired if comparison.writes else old
    return Rewriter(JqProgram(programs, new.name), old, new, server_minor, replacements)


def planned_rewrite(
    comparison: Comparison, evidence: Evidence, rewriter: Rewriter, replacements: Replacements
) -> PlannedRewrite | None:
    if not (comparison.live and (evidence.rewritten.count or BOTH_SHAPES in comparison.live.annotations)):
        return None
    names = tuple(found.name for found in evidence.rewritten.objects)
    both = with_both_shapes(comparison.live, comparison.desired)
    return PlannedRewrite(
        both,
        rewriter,
        evidence.rewritten.count,
        names,
        helms=replacements.new_shapes(comparison.live),
    )


def denied_rewrites(cluster: Cluster, steps: Sequence[Step]) -> Iterator[Finding]:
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
                yield with_objects(
                    Finding(REWRITE_REFUSED, Severity.BLOCK, step.target, message, remedy), tally
                )


def _denial(cluster: Cluster, resource: Resource, name: ObjectName) -> str:
    try:
        cluster.patch(resource, name, Patch.MERGE, {}, dry_run=True)
    except ApiError as error:
        if error.is_outage:
            raise
        if error.status not in (404, 409) and not is_by_schema(error) and "dry run" not in error.message:
            return error.message.rpartition(" is forbidden: ")[2]
    return ""
