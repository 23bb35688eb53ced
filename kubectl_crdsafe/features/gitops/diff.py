"""`diff --gitops` and `diff --terraform-plan`: find what changes, render it, and judge it all together.

One release may bring the CRD whose objects another holds, so none is judged until all are rendered. One that
cannot be read becomes a finding, and the others are still checked.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.carry_out import reviewed
from kubectl_crdsafe.core.findings import Finding, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.errors import CrdsafeError, HelmRefusalError, InputError, UnreachableError
from kubectl_crdsafe.features.gitops.changes import changed_deployments, every_deployment
from kubectl_crdsafe.features.gitops.checkout import git_top, open_checkout
from kubectl_crdsafe.features.gitops.deployment import Deployment, DeploymentChange, Folder, Rendered
from kubectl_crdsafe.features.gitops.fields import HELM_RELEASE, declares
from kubectl_crdsafe.features.gitops.folders import Once
from kubectl_crdsafe.features.gitops.forecast import DeployedCrds, Forecast, unreadable
from kubectl_crdsafe.features.gitops.judge import Judge
from kubectl_crdsafe.features.gitops.places import Places
from kubectl_crdsafe.features.gitops.rendered import (
    Renderer,
    custom_resources,
    deleted_objects,
    leaves_all_behind,
)
from kubectl_crdsafe.features.gitops.report import ReleasePlan, ReleasesPlan
from kubectl_crdsafe.features.gitops.terraform import TerraformPlan
from kubectl_crdsafe.features.gitops.tree import Tree
from kubectl_crdsafe.features.gitops.values import scrubbed, without_helms_words
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.source import Source


@dataclass(frozen=True)
class ReleasesRequest:
    gitops: str | None = None
    terraform_plan: str | None = None
    # An earlier revision or checkout: only what differs from it is checked.
    base: str | None = None
    # The same, and it stands for the cluster.
    baseline: str | None = None


@dataclass(frozen=True)
class _Found:
    changes: list[DeploymentChange]
    places: Places
    # Where the paths of its files start.
    root: Path = Path()
    tree: Tree | None = None


def diff_releases(
    invocation: Invocation, request: ReleasesRequest, objects: Sequence[str] = ()
) -> ReleasesPlan:
    if (request.gitops is None) == (request.terraform_plan is None):
        raise InputError("cannot tell which releases to check", "Give either --gitops or --terraform-plan.")
    if request.gitops is None and (request.base is not None or request.baseline is not None):
        raise InputError("a Terraform plan says itself what changes", "Leave out --base and --from.")
    if "" in (request.base, request.baseline):
        raise InputError("the revision to compare with is empty", "Give a Git revision or a folder.")
    given = tuple(read_manifests(objects)) if objects else None
    # No deployer runs a rewrite.
    judging = replace(invocation, policy=replace(invocation.policy, rewrites=()))
    heading = Heading() if request.baseline else invocation.heading()
    with closing(Helm(None)) as helm:
        cluster, connected = (None, None) if request.baseline else (invocation.cluster, invocation.helm)
        renderer = Renderer(helm, cluster, connected)
        invocation.console.progress("Looking for releases")
        if request.terraform_plan is None:
            found = _in_checkout(request, renderer)
        else:
            found = _Found(list(TerraformPlan(request.terraform_plan).changes()), Places(_read_configuration))
        invocation.console.progress("Rendering the releases")
        releases = _judged(judging, found, renderer, given, heading)
    plans = [release.plan for release in releases]
    findings = sorted((f for plan in plans for f in plan.findings), key=lambda f: (f.severity.rank, f.waived))
    crds = tuple(crd for plan in plans for crd in plan.crds)
    unchecked = tuple(dict.fromkeys(gap for plan in plans for gap in plan.unchecked))
    whole = ReleasesPlan(heading, crds, tuple(findings), unchecked, releases=releases)
    return cast(ReleasesPlan, reviewed(whole, invocation.policy))


def _read_configuration(file: str) -> bytes:
    return Path(file).read_bytes() if file.endswith(".tf") and Path(file).is_file() else b""


def _in_checkout(request: ReleasesRequest, renderer: Renderer) -> _Found:
    path, base = str(request.gitops), request.baseline or request.base
    checkout, start = open_checkout(path, renderer.scratch)
    earlier = checkout.earlier(base, start) if base else None

    new = old = Tree(checkout, renderer, None)
    if earlier:
        discovery: Once[Tree] = Once()

        def discovered(tree: Tree) -> Tree:
            return discovery.get(tree, lambda: tree.discover(start))

        old = Tree(earlier, renderer, lambda: old)
        new = Tree(checkout, renderer, lambda: discovered(old))
        concurrently(discovered, (new, old))
        changes = changed_deployments(old, new)
    else:
        changes = every_deployment(new.discover(start))
    declared = ((tree, each) for tree in (new, old) for each in tree.declarations)
    if not any(b"apiVersion" in tree.text(each) or tree.deployment(each).failure for tree, each in declared):
        raise InputError(f"{path} holds no manifests", "Give the folder that Flux or Argo CD reads.")
    return _Found(changes, Places(checkout.read, earlier.read if earlier else None), checkout.root, new)


def _judged(
    invocation: Invocation,
    found: _Found,
    renderer: Renderer,
    given: tuple[Document, ...] | None,
    heading: Heading,
) -> tuple[ReleasePlan, ...]:
    renders = concurrently(lambda change: _rendered_or_failure(renderer, change), found.changes)
    readable = [each for each in renders if isinstance(each, Rendered)]
    resting = _Resting(found, renderer)
    deployed = DeployedCrds(renderer, readable, () if renderer.cluster else resting.crds())
    invocation.console.progress("Checking the releases")
    forecasts = concurrently(lambda rendered: Forecast(invocation, rendered, deployed), readable)
    judge, pending = Judge(invocation, deployed, forecasts, resting.objects, given), iter(forecasts)
    # One release's secret can turn up in the findings of another.
    secrets = {s for c in found.changes for side in (c.before, c.after) if side for s in side.secrets}

    def release(job: tuple[DeploymentChange, Forecast | CrdsafeError]) -> ReleasePlan:
        change, forecast = job
        deployment, place = change.latest, found.places.of_change(change)
        if isinstance(forecast, CrdsafeError):
            error = without_helms_words(forecast) if deployment.secrets else forecast
            advice = error.advice if isinstance(error, HelmRefusalError) else error.next_step
            problem = unreadable(deployment, error.problem, advice)
            gap = Unchecked(problem.crd, "it could not be read")
            plan, rendered = Plan(heading, (), invocation.policy.judge([problem]), (gap,)), None
        else:
            rendered = forecast.rendered
            plan = judge.plan(forecast, _heading(heading, rendered))
            unfollowed = invocation.policy.judge(_unfollowed(rendered, found))
            plan = replace(plan, findings=(*unfollowed, *plan.findings))
            destination = deployment.destination
            if destination and renderer.cluster and destination != renderer.cluster.target.server:
                elsewhere = f"it deploys to {destination}, and was checked against {heading.context}"
                plan = replace(plan, unchecked=(*plan.unchecked, Unchecked("", elsewhere)))

        def placed(finding: Finding) -> Finding:
            file, line = (rendered and found.places.of_finding(finding, rendered)) or place
            return replace(finding, file=_shown(found.root, file), line=line)

        plan = scrubbed(replace(plan, findings=tuple(map(placed, plan.findings))), secrets)
        identity, file = deployment.identity, _shown(found.root, place[0])
        return ReleasePlan(identity.kind, str(identity.name), deployment.deployer, file, place[1], plan)

    outcomes = [next(pending) if isinstance(each, Rendered) else each for each in renders]
    return tuple(concurrently(release, zip(found.changes, outcomes, strict=True), workers=4))


def _rendered_or_failure(renderer: Renderer, change: DeploymentChange) -> Rendered | CrdsafeError:
    try:
        return renderer.rendered(change)
    except UnreachableError:
        raise
    except CrdsafeError as error:
        return error


def _heading(heading: Heading, rendered: Rendered) -> Heading:
    old, new, helm = rendered.installed_chart, rendered.source.chart, rendered.deployment.helm
    pinned = rendered.change.before.versions if rendered.change.before else []
    before = old.version if old else next(iter(pinned), "")
    after = new.version if new else "" if rendered.change.after else "removed"
    return replace(heading, release=str(helm.name) if helm else "", before=before, after=after)


def _unfollowed(rendered: Rendered, found: _Found) -> Iterator[Finding]:
    """A chart from a repository, or Terraform, may bring or delete further releases."""
    followed = [change.latest.identity for change in found.changes]
    followed += (d.identity for d in found.tree.declarations) if found.tree else ()
    known = {(identity.kind, identity.name.name) for identity in followed}
    before = [document.manifest for document in rendered.installed or ()]
    coming = (d for d in rendered.source.objects if d.manifest not in before)
    going = (d for d in deleted_objects(rendered) if not leaves_all_behind(d.manifest))
    for verb, documents, remedy in (
        ("deploys", coming, "Save that manifest in a checkout, and check it with --gitops."),
        ("deletes", going, "See which CRDs would go with it: `kubectl crdsafe status -v`"),
    ):
        for document in filter(declares, documents):
            kind, name = document.manifest["kind"], ObjectName.of(document.manifest).name
            if (kind, name) not in known:
                yield unreadable(
                    rendered.deployment, f"it {verb} {kind} {name}, which was not followed", remedy
                )


def _shown(root: Path, file: str) -> str:
    """From the top of its Git checkout, as a pull request has it, or else from here."""
    path = (root / file).absolute()
    return Path(os.path.relpath(path, git_top(path.parent) or Path())).as_posix()


class _Resting:
    """What the folders that do not change hold. They are built only where their text shows a need."""

    def __init__(self, found: _Found, renderer: Renderer) -> None:
        self._tree, self._renderer = found.tree, renderer
        self._changed = {change.latest.identity for change in found.changes}

    def objects(self, crd: Crd) -> list[Document]:
        sources = self._sources(f"{crd.group}/".encode())
        held = (custom_resources(source.objects, deployment) for deployment, source in sources)
        return [document for documents in held for document in instances(documents, crd)]

    def crds(self) -> list[Crd]:
        return [crd for _, source in self._sources(b"openAPIV3Schema") for crd in source.crds]

    def _sources(self, sign: bytes) -> Sequence[tuple[Deployment, Source]]:
        if not (tree := self._tree):
            return []
        unchanged = [d for d in tree.declarations if d.identity not in self._changed]
        holders = [
            d
            for d in unchanged
            if d.identity.kind != HELM_RELEASE
            and sign in tree.text(d)
            and all(isinstance(p, Folder) for p in tree.deployment(d).parts)
        ]
        tree.open(holders)
        return [(d, self._renderer.source(d)) for d in map(tree.deployment, holders) if not d.failure]
