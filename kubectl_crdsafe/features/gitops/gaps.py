"""What the gate could not read or understand of a release that the change touches, and whether that blocks.

It blocks if it could matter: where the change writes or deletes a CRD, or deletes a Namespace. Otherwise it
is only named, since a block that can protect nothing teaches people to waive the rule.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked, rule
from kubectl_crdsafe.errors import CrdsafeError, HelmRefusalError
from kubectl_crdsafe.features.gitops import marks
from kubectl_crdsafe.features.gitops.charts import NEEDS_VALUES
from kubectl_crdsafe.features.gitops.declarations import CHART, REVISION
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Deployment,
    DeploymentChange,
    Gap,
    Matters,
    UnaccountedError,
)
from kubectl_crdsafe.features.gitops.edits import cannot_matter
from kubectl_crdsafe.features.gitops.rendered import Rendered, namespaces
from kubectl_crdsafe.features.gitops.templates import reads
from kubectl_crdsafe.features.gitops.unknown import ValuePath, has_unknown, leaves_of
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Placement, is_crd
from kubectl_crdsafe.kube.objects import Document, Json
from kubectl_crdsafe.releases.values import without_helms_words
from kubectl_crdsafe.shell import NOTHING, spell
from kubectl_crdsafe.words import some_of

RELEASE_UNREADABLE = rule(
    "release-unreadable",
    Severity.BLOCK,
    "A release that the change touches could not be fetched, rendered or fully understood",
    """So nothing says that it is safe. Where only a part is out of reach, such as a value, a key that crdsafe
    does not know or another cluster, the rest is checked, and it blocks only if CRDs could depend on that
    part. The waiver names the release.""",
)
CHANGE_UNACCOUNTED = rule(
    "change-unaccounted",
    Severity.BLOCK,
    "A changed file could deploy CRDs, and no deployer that crdsafe follows accounts for it",
    """It is a helmfile, a values file that no release names, a chart that cannot be judged by itself, a
    release inside another object, or a manifest whose kind is nearly a release's. Check its render with
    `--rendered`. The waiver names the file or the object.""",
)
_VALUES = re.compile(r"(.*\.helm|\.spec|)\.(values|valuesObject|parameters|set|set_list|set_sensitive)\b")
# A stand-in under one of these keys is followed to where it ends up.
_PASSED_ON = re.compile(
    r"(?i)values|parameters|postBuild|common|destination|project|images|patch|template|generators"
)


def unreadable(deployment: Deployment, problem: str, remedy: str, path: str = "") -> Finding:
    subject = deployment.identity.subject
    named = CHANGE_UNACCOUNTED if deployment.identity.kind == CHART else RELEASE_UNREADABLE
    narrow = spell("--allow", f"{named.id}:{subject}:{path}") if path else NOTHING
    return Finding(named, Severity.BLOCK, subject, problem, remedy, path=path, accept_with=narrow)


def of_failure(change: DeploymentChange, error: CrdsafeError) -> tuple[list[Finding], list[Unchecked]]:
    deployment = change.latest
    error = without_helms_words(error) if deployment.secrets else error
    if cannot_matter(change):
        return [], [
            Unchecked("", f"the edit can change no CRD, and the rest could not be read: {error.problem}")
        ]
    advice = error.advice if isinstance(error, HelmRefusalError) else error.next_step
    if has_unknown(deployment.declared) and NEEDS_VALUES not in advice:
        advice += f" Some of its values are stand-ins. {NEEDS_VALUES}"
    found = unreadable(deployment, error.problem, advice)
    found = replace(found, rule=CHANGE_UNACCOUNTED) if isinstance(error, UnaccountedError) else found
    return [found], [Unchecked(deployment.identity.subject, "it could not be read")]


def of_render(rendered: Rendered, cluster: Cluster | None) -> Iterator[Finding | Unchecked]:
    change, at_stake = rendered.change, _is_at_stake(rendered)
    rendered_before = rendered.earlier.gaps if rendered.earlier else ()
    # What the earlier render lacks may be just what leaves.
    gaps = [
        *change.latest.gaps,
        *rendered.source.gaps,
        *(gap for gap in rendered_before if gap.actions and rendered.deletes),
    ]
    gaps += (*_not_understood(change), *_assumptions(change), *_unseen_files(change))
    if at_stake:
        gaps += (*_inherited(change), *_unknown_marks(rendered), *_elsewhere(change.latest, cluster))
    old_news = {*rendered_before, *(change.before.gaps if change.before else ())}
    for gap in dict.fromkeys(gaps):
        if _blocks(gap, change, at_stake=at_stake):
            yield unreadable(change.latest, gap.problem, gap.remedy, gap.path)
        elif at_stake or gap.matters is not Matters.NEVER or gap not in old_news:
            yield Unchecked("", gap.problem)


def _blocks(gap: Gap, change: DeploymentChange, *, at_stake: bool) -> bool:
    if change.is_plain:
        return False
    if gap.matters is Matters.WITH_TEMPLATES:
        return reads(gap.actions, _edited_values(change))
    conditions = {
        Matters.ALWAYS: True,
        Matters.WITH_CRDS: at_stake,
        Matters.WHEN_NEW: not (change.before and gap in change.before.gaps),
        Matters.WHEN_REDECLARED: change.is_redeclared,
    }
    return conditions.get(gap.matters, False)


def _edited_values(change: DeploymentChange) -> set[ValuePath]:
    """The empty path, if more changes than values."""

    def rest(deployment: Deployment) -> object:
        bare = (
            replace(c, values={}, value_files=(), default_files=(), settings=(), hidden_keys=frozenset())
            for c in deployment.charts
        )
        return list(bare), deployment.helm

    def leaves(deployment: Deployment) -> dict[ValuePath, list[object]]:
        found = defaultdict(list)
        for chart in deployment.charts:
            for path, leaf in leaves_of([*chart.default_files, *chart.value_files, chart.values]):
                found[path].append(leaf)
            for name, text, _ in chart.settings:
                found[tuple(re.findall(r"[^.\[\]\\]+", name))].append(text)
        return found

    before, after = change.before, change.after
    if not (before and after) or change.teardown or rest(before) != rest(after):
        return {()}
    old, new = leaves(before), leaves(after)
    paths = {
        path for path in {*old, *new} if old[path] != new[path] and (path or any((*old[path], *new[path])))
    }
    # A file that is encrypted whole has a stand-in for its key.
    return {()} if has_unknown(paths) else paths


def _is_at_stake(rendered: Rendered) -> bool:
    change, crds, earlier = rendered.change, rendered.source.crds, rendered.earlier
    if earlier:
        objects, old, new = (
            earlier.objects,
            [crd.manifest for crd in earlier.crds],
            [crd.manifest for crd in crds],
        )
    elif rendered.installed is None:
        return bool(crds or change.before)
    else:
        # A release's record has no crds/, but that changes only with the chart.
        objects, old = rendered.installed, [d.manifest for d in rendered.installed if is_crd(d.manifest)]
        new = [crd.manifest for crd in crds if crd.placement is Placement.TEMPLATE]
    each_sync = any(markers.is_argo_hook(crd.manifest) for crd in crds)
    is_reshaped = _is_reshaped(change) or (not earlier and () in _edited_values(change))
    stirred = is_reshaped or change.teardown or old != new or each_sync
    return bool(((old or crds) and stirred) or _namespaces_go(objects, rendered))


def _is_reshaped(change: DeploymentChange) -> bool:
    """Whether more of its declarations changes than values, whose effect shows in the render."""

    def settings(deployment: Deployment) -> list[Json]:
        meant = (declared.meant() for declared in deployment.declared)
        return [{path: value for path, value in each.items() if not _VALUES.match(path)} for each in meant]

    return not (change.before and change.after) or settings(change.before) != settings(change.after)


def _namespaces_go(before: tuple[Document, ...], rendered: Rendered) -> bool:
    return bool(
        namespaces(before) - (set() if rendered.change.teardown else namespaces(rendered.source.objects))
    )


def _unread(deployment: Deployment | None) -> dict[tuple[str, str], object]:
    readable = deployment.declared if deployment and not deployment.failure else ()
    return {(each.title, path): value for each in readable for path, value in each.unread().items()}


def _not_understood(change: DeploymentChange) -> Iterator[Gap]:
    """A key that is not known may decide what is rendered at all, so a change to one always matters."""
    old, new = _unread(change.before), _unread(change.after)
    for key in sorted(old.keys() | new.keys()):
        is_edited = change.before and change.after and old.get(key) != new.get(key)
        yield _unknown_key(*key, Matters.ALWAYS if is_edited else Matters.WITH_CRDS)
    for declared in change.latest.declared:
        for path, value in declared.meant().items():
            if has_unknown(value) and not _PASSED_ON.search(path):
                yield Gap(
                    f"{path} of {declared.title} is not known here", NEEDS_VALUES, Matters.WITH_CRDS, path
                )


def _inherited(change: DeploymentChange) -> Iterator[Gap]:
    """What deploys its manifest may have altered that."""
    for above in change.above:
        yield from (_unknown_key(*key, Matters.WITH_CRDS) for key in _unread(above))


def _unknown_key(title: str, path: str, matters: Matters) -> Gap:
    problem = f"{title} has {path}, which crdsafe does not understand, so it was checked without that"
    return Gap(problem, "Check the spelling, and whether it bears on CRDs.", matters, path)


def _unknown_marks(rendered: Rendered) -> Iterator[Gap]:
    deployment = rendered.deployment
    for crd in () if deployment.helm else rendered.source.crds:
        for key in marks.unknown_marks(crd.manifest, deployment.deployer):
            yield _unknown_key(crd.name, f".metadata.annotations.{key}", Matters.WITH_CRDS)


def _assumptions(change: DeploymentChange) -> Iterator[Gap]:
    """One that holds on both sides at worst has an edit judged that is not deployed."""
    for what in sorted(change.latest.assumed):
        problem = f"nothing here says where {what} leads, so this checkout was read in its place"
        if change.before and what not in change.before.assumed:
            yield Gap(
                problem, "Commit the source, or give --base the name of the branch that this is merged into."
            )
        elif not what.startswith(REVISION):
            yield Gap(problem, matters=Matters.NEVER)


def _elsewhere(deployment: Deployment, cluster: Cluster | None) -> Iterator[Gap]:
    where = deployment.destination
    if where and cluster:
        known = cluster.target.server.rstrip("/"), cluster.target.name
        if where not in known and where.removesuffix("-kubeconfig") not in known:
            remedy = (
                "Run this with a --context that has that name or address. If this is that cluster, waive it."
            )
            yield Gap(
                f"it deploys to {where}, and was checked against {known[1]}", remedy, path=".destination"
            )


def _unseen_files(change: DeploymentChange) -> Iterator[Gap]:
    """Such as those in a plugin's folder."""
    read = [side.inputs for side in (change.before, change.after) if side]
    if unseen := sorted(change.edited.difference(*read)):
        yield Gap(f"it may read {some_of(unseen)}, and what it makes of that is not known", USE_RENDERED)
