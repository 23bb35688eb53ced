"""Turns each change to a CRD, and what the objects said of it, into findings.

A change that could hurt an object blocks, unless every object was checked and none is hurt. Each effect is
traced to the change that causes it. What is wrong with a manifest whatever changes has rules of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace

from kubectl_crdsafe.core.findings import Finding, Rule, Severity, Unchecked, rule
from kubectl_crdsafe.core.plan import Action
from kubectl_crdsafe.crds.accounting import overlaps
from kubectl_crdsafe.crds.compare import Comparison, spec_changes
from kubectl_crdsafe.crds.evidence import (
    Evidence,
    EvidenceCollector,
    Harm,
    ManifestCheck,
    Tally,
    with_objects,
)
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewriter import PlannedRewrite
from kubectl_crdsafe.crds.rules.changes import Change, Risk, failed_check, shown
from kubectl_crdsafe.crds.rules.fields import PRUNING_KEYWORDS
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Document, Json, SchemaPath, format_path
from kubectl_crdsafe.kube.workloads import WorkloadName
from kubectl_crdsafe.schema.consequences import consequence
from kubectl_crdsafe.schema.hits import Effect, Hit, Undecided
from kubectl_crdsafe.words import counted

# Changes whose effects show up under another keyword, or further down.
_FAR_REACHING = (*PRUNING_KEYWORDS, "nullable", "default")
_OUTCOMES = {
    Harm.EXPENDABLE: "would lose only status, a null or the old default",
    Harm.DEFAULTED: "would gain a value",
    Harm.REPLACED: "would be hurt, but {by} replaces {them}",
    Harm.CONVERTED: "would lose only the webhook's view of a field that goes from the storage version too",
}
_NAME = ("metadata", "name")
# What one finding on manifests is about: its rule, severity, version, path and wording.
_Fault = tuple[Rule, Severity, str, str, str]


@frozen
class Writers:
    """A controller that writes whole objects back erases every field that its own types lack."""

    # The workloads that Helm replaces and that may be one, each with the labels of its pods.
    replaced: Mapping[WorkloadName, Mapping[str, str]] = field(default_factory=dict)
    # Those that it does not replace, in words.
    staying: tuple[str, ...] = ()
    # Whether the objects themselves show that there is one, and whether one is taken to be running.
    seen: bool = False
    running: bool = False
    gaps: tuple[str, ...] = ()


@frozen
class Assessment:
    comparison: Comparison
    # None where the change cannot matter to objects.
    evidence: Evidence | None = None
    manifests: tuple[ManifestCheck, ...] = ()
    # Why the incoming conversion webhook cannot answer, where it is new and was looked for.
    webhook_absence: str | None = None
    # Under `--rewrite`: the programs, what they are to do if any object needs it, and the fixed files.
    programs: tuple[str, ...] = ()
    rewrite: PlannedRewrite | None = None
    fixed: tuple[Document, ...] = ()
    # The objects that name an owner at a retiring version, and the kinds in which that could not be seen.
    dependents: tuple[LiveObject, ...] = ()
    unlisted_dependents: tuple[str, ...] = ()
    # What would go with those, and the kinds among them that this account may not patch.
    below_dependents: tuple[LiveObject, ...] = ()
    unpatchable_kinds: tuple[str, ...] = ()
    # Under `--rewrite`: who writes the objects back, and so would erase the new shape.
    writers: Writers = field(default_factory=Writers)

    @property
    def may_hurt(self) -> bool:
        """Whether the objects must be saved. Of those that cannot be read, only a block says so."""
        if not (self.comparison.needs_evidence and self.evidence):
            return False
        narrows = any(change.risk in (Risk.NARROWS, Risk.OPAQUE) for change in self.comparison.changes)
        return self.evidence.listed or narrows or self.relies_on_webhook

    @property
    def may_have_objects(self) -> bool:
        return bool(self.evidence and self.evidence.may_have_objects)

    @property
    def rewrites_objects(self) -> bool:
        """A rewrite that only finishes an interrupted one may have none left to change."""
        return bool(self.rewrite and self.rewrite.count)

    @property
    def relies_on_webhook(self) -> bool:
        """Whether existing objects will need a conversion that nobody has seen work."""
        comparison = self.comparison
        desired = comparison.desired
        several = len({*desired.versions, *comparison.dropped_stored}) > 1
        untried = comparison.changes_converter or comparison.moves_storage
        return self.may_have_objects and desired.conversion_webhook is not None and several and untried

    @property
    def conversion_is_unknown(self) -> bool:
        return self.relies_on_webhook or (self.may_have_objects and self.comparison.prefers_untried_version)


CHECK_UNEVALUATED = rule(
    "check-unevaluated",
    Severity.BLOCK,
    "A new or changed check reaches objects and cannot be evaluated",
    "crdsafe lacks something that the CEL rule or pattern uses, and what is unchecked never counts as safe.",
)
CONVERSION_UNCHECKED = rule(
    "conversion-unchecked",
    Severity.BLOCK,
    "A webhook will convert objects that cannot be read",
    """The webhook is new or the storage version moves. What it drops cannot be predicted, and objects that
    cannot be read are in no backup.""",
)


def harm_findings(assessment: Assessment, server_minor: int | None) -> Iterator[Finding]:
    comparison, evidence = assessment.comparison, assessment.evidence or Evidence()
    if not comparison.writes:
        return
    hit = {change for change, harm in evidence.tallies if harm is Harm.HURT or not evidence.gap}
    unevaluated = {(check.version, check.schema_path, check.keyword) for check in evidence.undecided}
    unhit = [
        change
        for change in comparison.changes
        if change not in hit and (change.version, change.schema_path, change.keyword) not in unevaluated
    ]
    uneven = _uneven_paths(evidence, unhit)
    for (change, harm), tally in evidence.tallies.items():
        worded = change.with_version_named() if change.path in uneven else change
        yield _hit(worded, harm, tally, comparison.desired, server_minor, evidence.replaced_by)
    for change in unhit:
        yield _unhit(change, comparison.name, evidence, uneven=bool(change.keyword) and change.path in uneven)
    if assessment.relies_on_webhook and server_minor is not None and not evidence.listed:
        message = "a webhook will convert its objects, which could not be read, so none would be saved"
        yield Finding(CONVERSION_UNCHECKED, Severity.BLOCK, comparison.name, message, evidence.gap_remedy)
    for check, tally in evidence.undecided.items():
        path = format_path(check.schema_path)
        message = f"{_unevaluated(check)} at {path}, and it reaches {counted(tally.count, 'object')}"
        remedy = "Try the new CRD on a test cluster with those objects."
        found = Finding(
            CHECK_UNEVALUATED, Severity.BLOCK, comparison.name, message, remedy, check.version, path
        )
        yield with_objects(found, tally)


def _uneven_paths(evidence: Evidence, unhit: list[Change]) -> set[str]:
    """The paths whose findings do not read alike at every version, so that each must name its own."""
    outcomes: defaultdict[str, dict[str, frozenset[object]]] = defaultdict(dict)
    for (change, harm), tally in evidence.tallies.items():
        so_far = outcomes[change.path].get(change.version, frozenset())
        outcomes[change.path][change.version] = so_far | {(harm, tally.count, change.names_version)}
    for change in unhit:
        if change.needs_evidence and change.keyword and change.path in outcomes:
            outcomes[change.path].setdefault(change.version, frozenset())
    return {path for path, by_version in outcomes.items() if len(set(by_version.values())) > 1}


def _hit(change: Change, harm: Harm, tally: Tally, crd: Crd, server_minor: int | None, by: str) -> Finding:
    severity, remedy = Severity.WARN, ""
    if harm is not Harm.HURT:
        outcome = _OUTCOMES[harm].format(by=by, them="it" if tally.count == 1 else "them")
    elif invalid := tally.samples.get(Effect.INVALID):
        severity, outcome = Severity.BLOCK, "would become invalid"
        if Effect.LOSES_DATA in tally.samples:
            each_has_both = set(tally.effects.values()) == {tally.count}
            both = "would lose a value and become invalid"
            outcome = both if each_has_both else f"{outcome} or lose a value"
        remedy = f"{_correction(invalid, crd)} first; otherwise {consequence(invalid, crd, server_minor)}."
    else:
        severity, outcome, remedy = Severity.BLOCK, "would lose a value", "Move the value first."
        # It still blocks, since an empty `storageClassName` or a `false` can mean something.
        outcome += ", though only one that is empty, zero or false" if tally.is_blank else ""
    message = f"{change.message}, and {counted(tally.count, 'object')} {outcome}"
    found = Finding(change.rule, severity, crd.name, message, remedy, change.version, change.path)
    return with_objects(found, tally)


def _correction(hit: Hit, crd: Crd) -> str:
    if hit.path[:1] == ("status",):
        flag = " with `kubectl edit --subresource=status`" if crd.has_status_subresource(hit.version) else ""
        return f"Have the controller write the status anew, or correct it{flag},"
    return "Re-create the objects under other names" if hit.path == _NAME else "Correct the objects"


def with_missing_converter(findings: Iterable[Finding], assessment: Assessment) -> Iterator[Finding]:
    """Names the cause where objects would be fine as they are stored, and do not fit where storage moves."""
    comparison, tallies = assessment.comparison, (assessment.evidence or Evidence()).tallies
    live, storage = comparison.live, comparison.desired.storage_version
    converts = comparison.changes_converter or comparison.desired.conversion_webhook is not None
    if converts or not (live and comparison.moves_storage):
        yield from findings
        return
    old = live.storage_version
    anyway = {change.path for change, harm in tallies if harm is Harm.HURT and change.version == old}
    for found in findings:
        if found.blocks and found.objects and found.version == storage and found.path not in anyway:
            message = f"{found.message}, as no conversion webhook converts from {old}"
            advice = "If the project has a conversion webhook, turn it on, or first go to a release with it."
            yield replace(found, message=message, remedy=f"{advice}\n{found.remedy}")
        else:
            yield found


def _unhit(change: Change, crd: str, evidence: Evidence, *, uneven: bool) -> Finding:
    subject = (change.with_version_named() if uneven else change).message
    severity, suffix, remedy = Severity.WARN, "", ""
    is_only_stricter = change.risk is Risk.NARROWS and change.keyword not in ("", *PRUNING_KEYWORDS)
    if change.risk is Risk.HARMLESS or (change.risk is Risk.DEFAULTS and not evidence.gap):
        severity = Severity.INFO
    elif change.risk is Risk.NOTABLE:
        severity = change.rule.severity
    elif evidence.gap and evidence.is_lenient and is_only_stricter:
        message = f"{subject}; no object in the checkout fails it"
        return Finding(change.rule, severity, crd, message, "", change.version, change.path)
    elif evidence.gap:
        message, remedy = f"{subject}; the objects could not be checked", evidence.gap_remedy
        severity = Severity.WARN if change.risk is Risk.DEFAULTS else Severity.BLOCK
        found = Finding(change.rule, severity, crd, message, remedy, change.version, change.path)
        return replace(found, for_lack_of_evidence=True)
    elif change.risk is Risk.OPAQUE and evidence.object_count:
        suffix = f"; its effect on {counted(evidence.object_count, 'object')} cannot be predicted"
        severity, remedy = Severity.BLOCK, "Try the new CRD on a test cluster."
    elif change.schema_path and any(overlaps(path, change.schema_path) for path, _, _ in evidence.dropped):
        # Objects that fit only because a rewrite drops their values are affected all the same.
        subject, suffix = change.message, ", and the rewrite drops values there"
    else:
        message = f"{subject}; no object is affected" + (" at that version" if uneven else "")
        return Finding(change.rule, severity, crd, message, "", change.version, change.path, cleared=True)
    return Finding(change.rule, severity, crd, subject + suffix, remedy, change.version, change.path)


def unchecked(assessment: Assessment) -> Iterator[Unchecked]:
    name, evidence = assessment.comparison.name, assessment.evidence or Evidence()
    if evidence.gap:
        yield Unchecked(name, evidence.gap)
    for check in dict.fromkeys((*evidence.undecided, *evidence.unevaluable)):
        yield Unchecked(name, _unevaluated(check), check.version, format_path(check.schema_path))
    for version in evidence.relabelling.unseen:
        reason = f"the conversion webhook did not show the objects at {version}, so only its schema was used"
        yield Unchecked(name, reason, version)
    if assessment.conversion_is_unknown:
        yield Unchecked(name, "what the conversion webhook makes of the objects could not be predicted")


def _unevaluated(check: Undecided) -> str:
    return f"cannot evaluate {shown(check.rule)} ({check.reason})"


class Blame:
    """Traces what happens to an object back to the schema change that causes it."""

    def __init__(self, changes: Iterable[Change]) -> None:
        self._suspects: defaultdict[str, list[Change]] = defaultdict(list)
        for change in changes:
            if change.keyword and change.risk is not Risk.HARMLESS:
                self._suspects[change.version].append(change)
        self._known: dict[tuple[str, SchemaPath, str, str], Change] = {}

    def __call__(self, hit: Hit) -> Change:
        key = (hit.version, hit.schema_path, hit.keyword, hit.rule)
        if key not in self._known:
            ranked = [(rank, c) for c in self._suspects[hit.version] if (rank := _closeness(c, hit))]
            self._known[key] = max(ranked, key=lambda pair: pair[0])[1] if ranked else _unexplained(hit)
        return self._known[key]


def _closeness(change: Change, hit: Hit) -> tuple[int, int] | None:
    at, depth = change.schema_path, len(change.schema_path)
    if at == hit.schema_path and change.keyword == hit.keyword and change.cel == hit.rule:
        return 3, depth
    lacks_key = hit.keyword == "required" and hit.schema_path[:-2] == at
    if change.keyword == "x-kubernetes-list-type" and lacks_key:
        return 1, depth
    if change.keyword not in _FAR_REACHING:
        return None
    if hit.schema_path[:depth] == at:
        return 2, depth
    # An unchanged CEL rule or combinator can fail because a field below it was pruned or defaulted.
    if at[: len(hit.schema_path)] == hit.schema_path and (not hit.rule or str(at[-1]) in hit.rule):
        return 0, -depth
    return None


OBJECT_HURT = rule(
    "object-hurt",
    Severity.BLOCK,
    "An object is hurt, and no single change explains it",
    "Changes can combine, as when the storage version prunes a field that another version requires.",
)


def _unexplained(hit: Hit) -> Change:
    path = format_path(hit.schema_path)
    message = f"{hit.version} now treats {path} differently (`{hit.keyword}`)"
    change = Change(OBJECT_HURT, Risk.NARROWS, message, hit.version, path, hit.schema_path, hit.keyword)
    return replace(change, names_version=True)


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


MANIFEST_INVALID = rule(
    "manifest-invalid",
    Severity.BLOCK,
    "The server would refuse a manifest",
    """It comes from `--objects` or from the chart's render. It only warns where an upgrade is not at fault:
    a file that the CRD being replaced refuses too, or an object that the release already holds unchanged.""",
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
    tallies: defaultdict[_Fault, Tally] = defaultdict(Tally)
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


def _key(hit: Hit, check: ManifestCheck, upgraded: bool, server_side: bool) -> _Fault:
    path = format_path(hit.schema_path)
    if hit.effect is Effect.INVALID:
        named, what = MANIFEST_INVALID, f"{path} fails {failed_check(hit)}"
    else:
        named, what = UNKNOWN_FIELD, f"the CRD does not know {path}"
    excused = upgraded if check.from_files else check.settled or (named is UNKNOWN_FIELD and not server_side)
    return named, Severity.WARN if excused else Severity.BLOCK, hit.version, path, what
