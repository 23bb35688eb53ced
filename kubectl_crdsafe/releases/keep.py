"""Keeps Helm from deleting or rewriting a CRD behind the user's back, in an upgrade, install or rollback.

Every CRD of the release is marked to be kept, whatever the plan expects Helm to do with it. Where a mark
cannot hold, or a hook or `--atomic` writes another copy, the harm is judged beforehand.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from kubectl_crdsafe.core.cascade import cascade_gaps, naming_objects
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Permission, Scope, Step, denied
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.compare import CompareOptions, Comparison, compare
from kubectl_crdsafe.crds.guard import passing_the_guard
from kubectl_crdsafe.crds.harm import Assessment, harm_findings
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.rules.provenance import KnownReleases
from kubectl_crdsafe.kube.crd import Crd, Placement, crd_names
from kubectl_crdsafe.kube.markers import (
    DEFAULT_KEEP,
    HELM_HOOK,
    KEEP,
    RESOURCE_POLICY,
    is_kept,
    is_kept_on_purpose,
    refuses_keep,
)
from kubectl_crdsafe.kube.objects import CRDS
from kubectl_crdsafe.releases.conversion import ca_findings, contested_cas
from kubectl_crdsafe.releases.deletions import (
    HELM_DELETES_CRD,
    ROLLBACK_HURTS,
    WITHOUT_ATOMIC,
    DeleteCrds,
    deletion_findings,
    failure_deletes,
    helm_deletions,
)
from kubectl_crdsafe.releases.hooks import existing_hook_finding, list_hook_finding, open_to_hook_jobs
from kubectl_crdsafe.releases.own_objects import OwnObjects
from kubectl_crdsafe.releases.recheck import RecheckRender
from kubectl_crdsafe.releases.records import marked_names
from kubectl_crdsafe.releases.render import source_of
from kubectl_crdsafe.releases.source import (
    ReleaseTarget,
    Source,
    installed_crds,
    leaving_names,
    templated_crds,
)
from kubectl_crdsafe.releases.steps import RevertRelease, RunHelm
from kubectl_crdsafe.releases.survey import HelmPart, Survey, assess_crd
from kubectl_crdsafe.releases.verify import VerifyCrds
from kubectl_crdsafe.schema.diff import same_spec


class CrdKeeper:
    """`helm` is the steps that run Helm. Without them the plan is only shown."""

    def __init__(
        self, invocation: Invocation, survey: Survey, release: ReleaseTarget, helm: tuple[Step, ...]
    ) -> None:
        cluster, source = invocation.cluster, survey.source
        self._invocation, self._release, self._source, self._helm = invocation, release, source, helm
        self._policy, self._runs = invocation.policy, any(step.deploys for step in helm)
        self._assessments = survey.assessments
        self._comparisons = [assessment.comparison for assessment in survey.assessments]
        # The live CRDs that leave the release's manifest.
        leaving = cluster.crds(leaving_names(release, source)).values()
        self._leaving = [crd for crd in leaving if not crd.terminating]
        known = {crd.name: crd for crd in (*(c.live for c in self._comparisons if c.live), *self._leaving)}
        marked = marked_names(cluster, release.name) if release.marked is None else release.marked
        names = crd_names(release.after_failure) | marked
        names -= {crd.name for crd in self._leaving}
        known |= {crd.name: crd for crd in readable_crds(cluster, names - known.keys())}
        # Its other live CRDs: those of another revision, and those with its ownership marks.
        self._others = tuple(crd for name, crd in known.items() if name in names)
        self._rewritten = source_of(release.after_failure, release.chart).crds

    def part(self) -> HelmPart:
        cluster, release, runs, helm = self._invocation.cluster, self._release, self._runs, self._helm
        exposed = [self._lives[name] for name in sorted(self._exposed - self._in_list_hooks)]
        undone = [crd for crd in exposed if crd not in self._released]
        certain, possible = helm_deletions(cluster, release, self._source, self._released, undone)
        # The CRDs that go with an owner, and those that Helm itself is to delete.
        collected = {found.name.name for found in certain.going if found.is_crd}
        left_to_helm = self._in_list_hooks if release.runs_helm else {crd.name for crd in self._released}
        own = OwnObjects(cluster, release, self._source, self._assessments)
        acts = runs or bool(self._leaving or self._released or self._writes)
        marks = [keep_mark(crd) for crd in self._unmarked] if acts else []
        # Without a run of Helm to follow, the user's own Helm is left to delete them.
        marks += [_unkeep(crd) for crd in self._released if not release.runs_helm and is_kept(crd.manifest)]
        if not (self._writes or (marks and self._source.looks_up_crds)):
            helm = tuple(step for step in helm if not isinstance(step, RecheckRender))
        known = {comparison.name for comparison in self._comparisons}
        dropped = {crd.name: crd for crd in (*self._leaving, *self._released) if crd.name not in known}
        entries = tuple(_leaving_entry(crd, crd in self._released) for crd in dropped.values())
        findings = [naming_objects(finding, certain) for finding in self._findings()]
        findings += (*deletion_findings(release, certain, possible), *own.findings())
        scope = Scope.of([self._scope(), Scope(deletions=(certain, possible)), own.scope])
        early = [step for step in marks if step.target in self._lives]
        opening = (*early, *passing_the_guard(cluster, collected | left_to_helm))
        helm = (*(step for step in marks if step.target not in self._lives), *map(self._with_edits, helm))
        closing = tuple(self._closing(collected)) if runs else ()
        return HelmPart(entries, tuple(findings), scope, opening, helm, closing, tuple(cascade_gaps(certain)))

    @cached_property
    def _unprotectable(self) -> dict[str, str]:
        return {c.name: why for c in self._comparisons if (why := _why_unprotectable(c, self._release))}

    @cached_property
    def _exposed(self) -> set[str]:
        """The CRDs that cannot be kept from Helm, and that have objects or may have."""
        copies = (*self._source.written_by_helm, *self._rewritten)
        at_risk = set(self._unprotectable) | {crd.name for crd in copies if crd.is_hook_in_list}
        lives = (self._lives[name] for name in at_risk & self._lives.keys())
        return {crd.name for crd in lives if may_have_objects(self._invocation.cluster, crd)}

    @cached_property
    def _copy_harm(self) -> list[Finding]:
        """What further copies of a CRD, which Helm writes as well, would do to objects."""
        copies = (crd for crd in self._source.written_by_helm if crd.name in self._lives)
        # A copy of today's CRD is harmless, except to objects that are rewritten.
        rewritten = {a.comparison.name for a in self._assessments if a.rewrite}
        known = [crd for name, crd in self._lives.items() if name not in rewritten]
        known += (comparison.desired for comparison in self._comparisons)
        return list(harm_of_copies(self._invocation, copies, known, self._assessments))

    @cached_property
    def _rollback_harm(self) -> dict[str, Finding]:
        """By CRD, what the automatic rollback's older schema would do to today's objects."""
        copies = (crd for crd in self._rewritten if crd.name in self._lives)
        return {found.crd: found for found in harm_of_copies(self._invocation, copies, self._lives.values())}

    @cached_property
    def _bystanders(self) -> list[Crd]:
        """Live CRDs that are not the release's, and that one of its hooks may write."""
        names = open_to_hook_jobs(self._invocation, self._source) if self._runs else set()
        return readable_crds(self._invocation.cluster, names - self._lives.keys())

    @cached_property
    def _out_of_reach(self) -> set[str]:
        """An account that cannot delete a CRD needs no mark on it, and so no right to set one."""
        unmarked = {name for name, crd in self._lives.items() if self._runs and not is_kept(crd.manifest)}
        for verb in "patch", "delete":
            asked = {Permission.to(verb, CRDS, name=name) for name in unmarked}
            unmarked = {permission.name for permission in denied(self._invocation.cluster, asked)}
        return unmarked

    @cached_property
    def _lives(self) -> dict[str, Crd]:
        lives = (*self._others, *self._leaving, *(c.live for c in self._comparisons if c.live))
        return {crd.name: crd for crd in lives}

    @cached_property
    def _templates(self) -> dict[str, Crd]:
        return {c.name: c.desired for c in self._comparisons if c.desired.placement is Placement.TEMPLATE}

    @cached_property
    def _own(self) -> dict[str, Crd]:
        """Every CRD that Helm could delete, as it is now or as it will be created."""
        names = {*self._templates, *(crd.name for crd in (*self._leaving, *self._others))}
        return {name: crd for name, crd in sorted((self._writes | self._lives).items()) if name in names}

    @cached_property
    def _released(self) -> list[Crd]:
        """Those that a waiver lets go. One that left in an interrupted run is known by its marks."""
        installed, shipped = installed_crds(self._release), {crd.name for crd in self._source.crds}
        unshipped = (crd for crd in self._others if crd.name not in shipped)
        left = (crd for crd in unshipped if not is_kept_on_purpose(crd.manifest))
        going = (*self._leaving, *(left if self._release.runs_helm else ()))
        waived = (crd for crd in going if self._policy.allows(HELM_DELETES_CRD, crd.name))
        return [crd for crd in waived if not is_kept_on_purpose(installed.get(crd.name, {}))]

    @property
    def _unmarked(self) -> Iterator[Crd]:
        for name, crd in self._own.items():
            # Helm writes a template's own policy over the live one, or on Helm 4 fails on the conflict.
            stated = name in self._templates and refuses_keep(self._templates[name].manifest)
            left_to_helm = crd in self._released and not self._release.runs_helm
            if not (is_kept(crd.manifest) or stated or left_to_helm or name in self._out_of_reach):
                yield crd

    @cached_property
    def _writes(self) -> dict[str, Crd]:
        """The CRDs that the plan creates or updates, as they will be."""
        return {c.name: c.desired for c in self._comparisons if c.writes}

    @property
    def _keeps_in_manifest(self) -> bool:
        """Helm can wipe or ignore a live mark where it writes a CRD and then, in the same run, drops it."""
        entering = self._templates.keys() - templated_crds(self._release.after_failure).keys()
        hooks = {crd.name for crd in self._source.crds if crd.placement is Placement.HOOK}
        undone = self._release.options.atomic and bool(self._writes or entering)
        return self._release.can_post_render and (undone or any(crd.name in hooks for crd in self._leaving))

    @cached_property
    def _contested_cas(self) -> dict[str, str]:
        return contested_cas(self._comparisons, self._source, self._release)

    def _with_edits(self, step: Step) -> Step:
        if not (isinstance(step, RunHelm) and self._release.can_post_render):
            return step
        if not (self._keeps_in_manifest or self._contested_cas):
            return step
        ca_bundles = tuple(self._contested_cas.items())
        return replace(step, keeps_crds=self._keeps_in_manifest, ca_bundles=ca_bundles)

    def _scope(self) -> Scope:
        runs = self._runs
        at_stake = {*self._exposed, *self._rollback_harm, *(finding.crd for finding in self._copy_harm)}
        documents = (*self._source.objects, *self._release.after_failure)
        hooks = [d.origin for d in documents if HELM_HOOK in d.helm_annotations]
        hooks += (crd.origin for crd in self._source.crds if crd.placement is Placement.HOOK)
        if hooks:
            writable = [*self._lives.values(), *self._bystanders]
        elif self._writes or self._leaving:
            writable = [crd for name, crd in self._lives.items() if name in self._own]
        else:
            writable = []
        return Scope(
            written=tuple(crd.name for crd in writable if runs and not self._policy.excludes(crd.name)),
            at_risk=tuple(name for name in self._lives if name in at_stake),
            releases=(self._release.before,) if runs and self._release.before else (),
            hooks=tuple(hooks) if runs else (),
        )

    def _closing(self, collected: set[str]) -> Iterator[Step]:
        if self._keeps_in_manifest:
            yield RevertRelease(self._release.stored_as)
        watched = self._writes | {crd.name: crd for crd in self._bystanders} | self._lives
        going = {*collected, *(crd.name for crd in self._released), *self._in_list_hooks}
        if staying := tuple(crd for name, crd in watched.items() if name not in going):
            yield VerifyCrds(staying, tuple(self._writes.values()))
        if self._released:
            yield DeleteCrds(tuple(self._released), frozenset(crd.name for crd in self._released))

    @property
    def _in_list_hooks(self) -> set[str]:
        return {crd.name for crd in self._source.crds if crd.is_hook_in_list}

    def _findings(self) -> Iterator[Finding]:
        for crd in self._released:
            message = "it leaves the release, and will be deleted with all its objects"
            yield Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, loses_all=True)
        for crd in self._leaving:
            if crd not in self._released and not is_kept_on_purpose(crd.manifest):
                yield _kept_instead(crd.name, self._policy)
            if self._release.options.atomic and self._invocation.helm.version.rollback_refuses_kept_objects:
                yield _rollback_warning(crd.name, "Helm 3 cannot take a kept CRD back")
        for name in sorted(self._exposed):
            if name in self._unprotectable:
                message = f"it has objects, and {self._unprotectable[name]}"
                yield Finding(HELM_DELETES_CRD, Severity.BLOCK, name, message, WITHOUT_ATOMIC, loses_all=True)
            else:
                yield list_hook_finding(name)
        for comparison in self._comparisons:
            yield from self._objections(comparison)
        yield from map(_rollback_hurts, self._rollback_harm.values())
        yield from self._copy_harm
        if self._release.runs_helm and not self._release.can_post_render:
            yield from ca_findings(self._contested_cas)

    def _objections(self, comparison: Comparison) -> Iterator[Finding]:
        placement = comparison.desired.placement
        if comparison.withheld and placement in (Placement.TEMPLATE, Placement.HOOK):
            yield _excluded_in_vain(comparison.name)
        lone_hook = placement is Placement.HOOK and not comparison.desired.is_hook_in_list
        if lone_hook and comparison.live and self._release.hooks_must_be_new:
            yield existing_hook_finding(comparison.name)
        if self._release.options.atomic and placement is Placement.TEMPLATE and comparison.moves_storage:
            yield _rollback_warning(comparison.name, "the storage version changes")


def _why_unprotectable(comparison: Comparison, release: ReleaseTarget) -> str | None:
    """Why `--atomic` could delete this CRD, where the user's post-renderer leaves only the live mark."""
    desired, options = comparison.desired, release.options
    undone = options.atomic and desired.name not in templated_crds(release.after_failure)
    if release.can_post_render or not (undone and desired.placement is Placement.TEMPLATE):
        return None
    # Where another policy is stated or carried, the live CRD gets no mark.
    live = desired.manifest if refuses_keep(desired.manifest) else {"metadata": {"annotations": KEEP}}
    if not failure_deletes(desired.as_stated, live, uninstalls=release.chart is None, forced=options.force):
        return None
    if release.chart is None:
        return (
            "if the install fails, --atomic uninstalls it, and that ignores a keep annotation on the live CRD"
        )
    culprit = "--force" if options.force else f"the chart's own {RESOURCE_POLICY}"
    return f"{culprit} wipes its keep annotation, so that the rollback of --atomic would delete it"


def harm_of_copies(
    invocation: Invocation, copies: Iterable[Crd], known: Iterable[Crd], planned: Iterable[Assessment] = ()
) -> Iterator[Finding]:
    """Nothing can check a hook or an automatic rollback as it happens, so each is checked beforehand.

    A copy meets the objects as the `planned` rewrites leave them. Harm that those plans name is not repeated.
    """
    cluster, checked, plans = invocation.cluster, list(known), {a.comparison.name: a for a in planned}
    said = {_harm(found) for plan in plans.values() for found in harm_findings(plan, cluster.minor)}
    # The copy is written whoever owns the CRD, and whether or not it is excluded.
    invocation = replace(invocation, policy=replace(invocation.policy, exclude=(), rewrites=()))
    given = CompareOptions(invocation.policy, KnownReleases(), (None, None), going_back=True)
    for copy in copies:
        if any(crd.name == copy.name and same_spec(crd, copy) for crd in checked):
            continue
        if copy.placement is Placement.HOOK and invocation.helm.version.hooks_must_be_new:
            continue
        rewrite = plans[copy.name].rewrite if copy.name in plans else None
        live = rewrite.crd if rewrite else cluster.crd(copy.name)
        comparison = compare([replace(copy, placement=Placement.FILE)], live, given)
        # With the live CA in place of its own, it may be a known one after all.
        is_known = any(crd.name == copy.name and same_spec(crd, comparison.desired) for crd in checked)
        checked.append(copy)
        # The server refuses a CRD that lacks a stored version, and then nothing is hurt.
        if is_known or comparison.dropped_stored:
            continue
        source = Source((copy,), going_back=True, pending_edits={copy.name: rewrite} if rewrite else {})
        assessment = assess_crd(invocation, cluster, comparison, source, None, ())
        for found in harm_findings(assessment, cluster.minor):
            if found.blocks and _harm(found) not in said:
                said.add(_harm(found))
                yield replace(found, message=f"in {copy.origin}, {found.message}")


def _harm(finding: Finding) -> object:
    """Equal for two findings that one waiver accepts, and that are about the same values."""
    subject = finding.rule, finding.severity, finding.crd, finding.version, finding.path
    return subject, finding.object_count, frozenset(finding.objects)


def _leaving_entry(crd: Crd, released: bool) -> CrdEntry:
    if released:
        return CrdEntry(crd.name, Action.DELETE, note="leaves the release, and is deleted")
    return CrdEntry(crd.name, Action.SKIP, note="leaves the release, and is kept")


def keep_mark(crd: Crd) -> AnnotateCrd:
    return AnnotateCrd(crd, dict(DEFAULT_KEEP), "tell Helm to keep")


def _unkeep(crd: Crd) -> AnnotateCrd:
    return AnnotateCrd(crd, dict.fromkeys(DEFAULT_KEEP), "let Helm delete")


CRD_KEPT = rule(
    "crd-kept",
    Severity.WARN,
    "A CRD that Helm would have deleted stays",
    """It leaves the release, and crdsafe keeps it. Under `--fail-on warn` this takes the place of the warning
    of `helm-deletes-crd`, so that accepting it deletes nothing.""",
)


def _kept_instead(crd: str, policy: Policy) -> Finding:
    message = "it leaves the release, and Helm would delete it with all its objects; it is kept instead"
    if policy.fail_on is Severity.WARN:
        # The report will offer a waiver of this finding, which must not be the one that deletes.
        return Finding(CRD_KEPT, Severity.WARN, crd, message)
    remedy = f"To let it go: --allow {HELM_DELETES_CRD.id}:{crd}"
    return Finding(HELM_DELETES_CRD, Severity.WARN, crd, message, remedy)


HELM_WRITES_EXCLUDED = rule(
    "exclude-impossible",
    Severity.BLOCK,
    "An excluded CRD is a template, so Helm would write it anyway",
    "Only the chart's values can take a template out of a release. crdsafe then keeps the CRD.",
    waivable=False,
)


def _excluded_in_vain(crd: str) -> Finding:
    message = "it is excluded, but the chart templates it, so Helm would write it"
    remedy = "Turn it off in the chart's values, or drop --exclude."
    return Finding(HELM_WRITES_EXCLUDED, Severity.BLOCK, crd, message, remedy)


def _rollback_hurts(harm: Finding) -> Finding:
    message = f"if the upgrade fails, --atomic puts an earlier revision's CRD back: {harm.message}"
    return replace(harm, rule=ROLLBACK_HURTS, message=message, remedy=WITHOUT_ATOMIC)


ROLLBACK_WOULD_FAIL = rule(
    "rollback-would-fail",
    Severity.WARN,
    "If the upgrade fails, its automatic rollback will fail too",
    """The server refuses an old CRD that lacks the new storage version, and Helm 3 refuses to take back a
    CRD that left the release and still exists. No object is lost, and `helm crdsafe rollback` handles
    both.""",
)


def _rollback_warning(crd: str, why: str) -> Finding:
    message = f"{why}, so an automatic rollback would fail"
    return Finding(ROLLBACK_WOULD_FAIL, Severity.WARN, crd, message, "If it does, use helm crdsafe rollback.")
