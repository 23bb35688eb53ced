"""What a plan says of a `--rewrite`: what it fixes, what it drops, and what stops it."""

from collections.abc import Iterator, Mapping, Sequence

from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.accounting import DropKind, field_name, wording_of
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.evidence import Evidence, Tally, with_objects
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewrite import rewrite_failed, value_dropped
from kubectl_crdsafe.crds.rewriter import PlannedRewrite, Rewriter
from kubectl_crdsafe.kube.markers import BOTH_SHAPES
from kubectl_crdsafe.schema.both_shapes import with_both_shapes
from kubectl_crdsafe.words import counted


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
    helms = replacements.new_shapes(comparison.live)
    return PlannedRewrite(both, rewriter, evidence.rewritten.count, names, helms)


REWRITE_PLANNED = rule(
    "rewrite-planned",
    Severity.INFO,
    "A `--rewrite` fixes objects that the change would hurt",
    "They are saved first, and keep their uid, status and owners.",
)
SOURCE_OUTDATED = rule(
    "source-outdated",
    Severity.WARN,
    "The source of a rewritten or moved object still has it as it was",
    "Its next apply will fail, or bring the old shape back. Change the chart or the manifests too.",
)


def rewrite_findings(assessment: Assessment, rendered: str = "") -> Iterator[Finding]:
    """`rendered` names a source whose next manifests are known, and are checked as they are."""
    if (evidence := assessment.evidence) is None:
        return
    name = assessment.comparison.name
    for fault, tally in evidence.rewrite_faults.items():
        yield rewrite_failed(name, fault, tally)
    if (tally := evidence.rewritten).count:
        message = f"the rewrite fixes {counted(tally.count, 'object')}"
        yield with_objects(Finding(REWRITE_PLANNED, Severity.INFO, name, message), tally)
    for source, tally in evidence.outdated_sources.items():
        if source != rendered:
            message = f"{source} may still have the old shape of {counted(tally.count, 'object')}"
            found = Finding(SOURCE_OUTDATED, Severity.WARN, name, message, "Make the same change there.")
            yield with_objects(found, tally)
    if (tally := evidence.outdated_files).count:
        message = f"the rewrite fixes {counted(tally.count, 'manifest')}"
        remedy = "Replace them with the copies that --output-dir DIR writes."
        yield with_objects(Finding(SOURCE_OUTDATED, Severity.WARN, name, message, remedy), tally)


def drop_findings(assessment: Assessment, policy: Policy) -> Iterator[Finding]:
    dropped = assessment.evidence.dropped if assessment.evidence else {}
    return judged_drops(assessment.comparison.name, dropped, assessment.programs, policy)


def judged_drops(
    name: str, dropped: Mapping[DropKind, Tally], programs: Sequence[str], policy: Policy
) -> Iterator[Finding]:
    given = [rewrite.jq for rewrite in policy.rewrites if rewrite.one_off and rewrite.crd == name]
    has_standing = not set(given).issuperset(programs)
    for kind, tally in dropped.items():
        asked_for = any(field_name(kind[0]) in wording_of(program).deleted for program in given)
        yield value_dropped(name, kind, tally, standing=has_standing and not asked_for)
