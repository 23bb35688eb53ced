"""What a `--rewrite` does, and what keeps it from being carried out."""

from collections.abc import Iterator

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.drops import DropKind, Intent, NullFault, field_name, wording_of
from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.crds.rules.harm import with_objects
from kubectl_crdsafe.kube.paths import format_path
from kubectl_crdsafe.words import counted

REWRITE_PLANNED = rule(
    "rewrite-planned",
    Severity.INFO,
    "A `--rewrite` mends objects that the change would hurt",
    "They are saved first, and keep their uid, status and owners.",
)
REWRITE_FAILED = rule(
    "rewrite-failed",
    Severity.BLOCK,
    "The program of a `--rewrite` gives a result that cannot be used",
    """It must give one object that fits the new CRD, with the same identity and status. Of the metadata it
    may change only labels and annotations. To drop a value it must use `del`, not null. A null in a new place
    beside a value that is not carried over means that it read the wrong field.""",
    waivable=False,
)
REWRITE_DROPS_VALUE = rule(
    "rewrite-drops-value",
    Severity.BLOCK,
    "The program of a `--rewrite` removes or overwrites a value, and does not carry it over",
    """It only warns where a program on the command line plainly deletes or sets that field, and where the
    value is the old default, or is refused and gets a replacement. A program in a policy file outlives the
    change that it was written for, so it needs the waiver to drop any other value.""",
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
        message = f"the rewrite mends {counted(tally.count, 'object')}"
        yield with_objects(Finding(REWRITE_PLANNED, Severity.INFO, name, message), tally)
    for source, tally in evidence.outdated_sources.items():
        if source != rendered:
            message = f"{source} may still have the old shape of {counted(tally.count, 'object')}"
            found = Finding(SOURCE_OUTDATED, Severity.WARN, name, message, "Make the same change there.")
            yield with_objects(found, tally)
    if (tally := evidence.outdated_files).count:
        message = f"the rewrite mends {counted(tally.count, 'manifest')}"
        remedy = "Replace them with the copies that --output-dir DIR writes."
        yield with_objects(Finding(SOURCE_OUTDATED, Severity.WARN, name, message, remedy), tally)


def drop_findings(assessment: Assessment, policy: Policy) -> Iterator[Finding]:
    name = assessment.comparison.name
    given = [rewrite.jq for rewrite in policy.rewrites if rewrite.one_off and rewrite.crd == name]
    has_standing = not set(given).issuperset(assessment.programs)
    for kind, tally in assessment.evidence.dropped.items() if assessment.evidence else ():
        asked_for = any(field_name(kind[0]) in wording_of(program).deleted for program in given)
        yield value_dropped(name, kind, tally, standing=has_standing and not asked_for)


def value_dropped(crd: str, kind: DropKind, tally: Tally, *, standing: bool = False) -> Finding:
    place, intent, unknown_name = kind
    path, severity, remedy = format_path(place), Severity.BLOCK, ""
    message = f"the rewrite drops the value of {path} from {counted(tally.count, 'object')}"
    if unknown_name:
        remedy = (
            f"The program names the field {unknown_name}, which neither schema has. Correct its spelling."
        )
    elif intent is Intent.DOUBTFUL:
        remedy = "Correct the program so that it carries the value over for those objects too."
    elif intent is Intent.STATED and standing:
        remedy = "The program is in the policy file. Remove it there if it was for an earlier upgrade."
    else:
        severity = Severity.WARN
    return with_objects(Finding(REWRITE_DROPS_VALUE, severity, crd, message, remedy, path=path), tally)


def rewrite_failed(crd: str, fault: str, tally: Tally) -> Finding:
    message = f"for {counted(tally.count, 'object')}, the program {fault}"
    remedy = "Correct the program."
    if isinstance(fault, NullFault):
        remedy = (
            "Check the spelling of the field that it reads, and copy that only where it is set: "
            "if .old != null then .new = .old | del(.old) end"
        )
    return with_objects(Finding(REWRITE_FAILED, Severity.BLOCK, crd, message, remedy), tally)
