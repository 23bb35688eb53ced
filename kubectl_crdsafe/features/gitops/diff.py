"""`diff --gitops`, `--rendered` and `--terraform-plan`: find what changes, render it, and judge it.

One release may bring the CRD whose objects another holds, so none is judged until all are rendered. One that
cannot be read becomes a finding, and the others are still checked.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import field, replace
from pathlib import Path
from typing import cast

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.carry_out import reviewed
from kubectl_crdsafe.core.findings import Finding, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.errors import CrdsafeError, InputError, UnreachableError
from kubectl_crdsafe.features.gitops.artifacts import IGNORE_FILE
from kubectl_crdsafe.features.gitops.changes import every_deployment
from kubectl_crdsafe.features.gitops.declarations import APPLICATION, declares
from kubectl_crdsafe.features.gitops.deployed import Deployed
from kubectl_crdsafe.features.gitops.deployment import USE_RENDERED, DeploymentChange
from kubectl_crdsafe.features.gitops.forecast import Forecast
from kubectl_crdsafe.features.gitops.gaps import of_failure, unreadable
from kubectl_crdsafe.features.gitops.judge import Judge
from kubectl_crdsafe.features.gitops.marks import has_argo_finalizer
from kubectl_crdsafe.features.gitops.places import Places
from kubectl_crdsafe.features.gitops.prerendered import DEPLOYERS, Renders, is_render_of
from kubectl_crdsafe.features.gitops.rendered import Rendered, Renderer, deleted_objects
from kubectl_crdsafe.features.gitops.report import FileCounts, ReleasePlan, ReleasesPlan
from kubectl_crdsafe.features.gitops.revisions import Repository, git_top
from kubectl_crdsafe.features.gitops.strays import account_for, holds_anything
from kubectl_crdsafe.features.gitops.terraform import TerraformPlan
from kubectl_crdsafe.features.gitops.tree import Tree
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.values import scrubbed


@frozen
class ReleasesRequest:
    gitops: str | None = None
    terraform_plan: str | None = None
    # An earlier revision, checkout or render: only what differs from it is checked.
    base: str | None = None
    # The same, and it stands for the cluster.
    baseline: str | None = None
    # A folder of renders, and the deployer that applies them.
    rendered: str | None = None
    deployer: str | None = None
    asks_server: bool = field(default=False, kw_only=True)
    # Whether the change's own files may read from the cluster.
    allows_lookup: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        bases = self.base, self.baseline
        if sum(source is not None for source in (self.gitops, self.terraform_plan, self.rendered)) != 1:
            raise InputError(
                "cannot tell which releases to check",
                "Give one of --gitops, --rendered and --terraform-plan.",
            )
        if self.terraform_plan is not None and bases != (None, None):
            raise InputError("a Terraform plan says itself what changes", "Leave out --base and --from.")
        if None not in bases:
            raise InputError(
                "--base and --from both name the earlier side",
                "Give --base with a cluster, or --from without.",
            )
        if "" in bases:
            raise InputError("the revision to compare with is empty", "Give a Git revision or a folder.")
        if self.deployer not in (DEPLOYERS if self.rendered is not None else [None]):
            raise InputError(
                "--rendered and --deployer go together", f"Give both, with one of: {', '.join(DEPLOYERS)}."
            )
        if self.rendered is not None and bases == (None, None):
            raise InputError(
                "a render does not show what leaves it", "Give the earlier one with --base or --from."
            )
        if self.baseline and (self.asks_server or self.allows_lookup):
            raise InputError(
                "--from uses no cluster", "Give --base, or leave out --dry-run=server and --allow-lookup."
            )


@frozen
class _Found:
    changes: list[DeploymentChange]
    places: Places
    # Where the paths of its files start.
    root: Path = Path()
    # What else is deployed from there.
    rest: Tree | Renders | None = None
    files: FileCounts | None = None
    notes: list[str] = field(default_factory=list)
    # The names of all the renders, whether or not they change.
    followed: set[str] = field(default_factory=set)


def diff_releases(
    invocation: Invocation, request: ReleasesRequest, objects: Sequence[str] = ()
) -> ReleasesPlan:
    given = tuple(read_manifests(objects)) if objects else None
    # No deployer runs a rewrite.
    judging = replace(invocation, policy=replace(invocation.policy, rewrites=()))
    heading = Heading() if request.baseline else invocation.heading()
    with closing(Helm(None)) as helm:
        cluster = None if request.baseline else invocation.cluster
        renderer = Renderer(helm, cluster, invocation.helm if request.allows_lookup else None)
        invocation.console.progress("Looking for releases")
        found = _find(request, renderer)
        invocation.console.progress("Rendering the releases")
        releases = _judged(judging, found, renderer, given, heading, asks_server=request.asks_server)
    plans = [release.plan for release in releases]
    findings = sorted((f for plan in plans for f in plan.findings), key=lambda f: (f.severity.rank, f.waived))
    crds = tuple(crd for plan in plans for crd in plan.crds)
    notes = (Unchecked("", note) for note in found.notes)
    unchecked = tuple(dict.fromkeys((*notes, *(gap for plan in plans for gap in plan.unchecked))))
    evidence = "cluster" if cluster else "checkout" if given is None else "checkout and --objects"
    whole = ReleasesPlan(
        heading, crds, tuple(findings), unchecked, releases=releases, files=found.files, evidence=evidence
    )
    return cast(ReleasesPlan, reviewed(whole, invocation.policy))


def _find(request: ReleasesRequest, renderer: Renderer) -> _Found:
    base = request.baseline or request.base
    if request.terraform_plan is not None:
        return _Found(list(TerraformPlan(request.terraform_plan).changes()), Places(_read_configuration))
    if request.rendered is None:
        return _in_checkout(str(request.gitops), base, renderer)
    deployer = DEPLOYERS[str(request.deployer)]
    new, old = Renders(request.rendered, deployer), Renders(str(base), deployer)
    places = Places(new.checkout.peek, old.checkout.peek)
    return _Found(list(new.changes_from(old)), places, new.root, new, followed=new.names | old.names)


def _read_configuration(file: str) -> bytes:
    return Path(file).read_bytes() if file.endswith(".tf") and Path(file).is_file() else b""


def _in_checkout(path: str, base: str | None, renderer: Renderer) -> _Found:
    repository = Repository(path, base, renderer.scratch)
    now, before, start = repository.now, repository.before, repository.start
    if not any(holds_anything(side, start) for side in (now, before) if side):
        raise InputError(f"{path} holds no manifests", "Give the folder that Flux or Argo CD reads.")
    if not before:
        tree = Tree(repository, now, renderer).discover(start)
        changes = every_deployment(tree, start)
        return _Found(changes, Places(now.peek), repository.root, tree)

    def trees_of(top: str) -> tuple[Tree, Tree]:
        old = Tree(repository, before, renderer).discover(top)
        return old, Tree(repository, now, renderer, old).discover(top)

    old, new = trees_of(start)
    account = account_for(repository, old, new, trees_of)
    judged = frozenset().union(*(change.edited for change in account.changes))
    if account.changes:
        judged |= {file for file in repository.changed if file.endswith(IGNORE_FILE)}
    files = FileCounts(len(repository.changed), len(judged & repository.changed))
    return _Found(account.changes, Places(now.peek, before.peek), repository.root, new, files, account.notes)


def _judged(
    invocation: Invocation,
    found: _Found,
    renderer: Renderer,
    given: tuple[Document, ...] | None,
    heading: Heading,
    *,
    asks_server: bool,
) -> tuple[ReleasePlan, ...]:
    renders = concurrently(lambda change: _rendered_or_failure(renderer, change), found.changes)
    readable = [each for each in renders if isinstance(each, Rendered)]
    deployed = Deployed(renderer, readable, found.rest, found.changes)
    invocation.console.progress("Checking the releases")
    forecasts = concurrently(lambda rendered: Forecast(invocation, rendered, deployed), readable)
    judge, pending = Judge(invocation, deployed, forecasts, given, asks_server=asks_server), iter(forecasts)
    # One release's secret can turn up in the findings of another.
    secrets = {s for c in found.changes for side in (c.before, c.after) if side for s in side.secrets}

    def release(job: tuple[DeploymentChange, Forecast | CrdsafeError]) -> ReleasePlan:
        change, forecast = job
        deployment, place = change.latest, found.places.of_change(change)
        if isinstance(forecast, CrdsafeError):
            plan, rendered = Plan(heading).adding(invocation.policy, *of_failure(change, forecast)), None
        else:
            rendered = forecast.rendered
            plan = judge.plan(forecast, _heading(heading, rendered))
            plan = plan.adding(invocation.policy, _unfollowed(rendered, found))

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
    change, old, new, helm = (
        rendered.change,
        rendered.installed_chart,
        rendered.source.chart,
        rendered.deployment.helm,
    )
    pins = zip(change.before.versions if change.before else [], change.latest.versions, strict=False)
    before, after = next((pair for pair in pins if pair[0] != pair[1]), ("", ""))
    before, after = (
        old.version if old else before,
        new.version if new else after if change.after else "removed",
    )
    return replace(heading, release=str(helm.name) if helm else "", before=before, after=after)


def _unfollowed(rendered: Rendered, found: _Found) -> Iterator[Finding]:
    """A HelmRelease, Terraform or a render may bring or delete further releases."""
    deployment = rendered.deployment
    if isinstance(found.rest, Tree) and not deployment.helm:
        return
    before = [document.manifest for document in rendered.installed or ()]
    coming = (d for d in rendered.source.objects if d.manifest not in before)
    # With no finalizer, Argo CD deletes nothing that an Application deployed.
    going = (
        d
        for d in deleted_objects(rendered)
        if d.manifest.get("kind") != APPLICATION or has_argo_finalizer(d.manifest)
    )
    for verb, documents, remedy in (
        ("deploys", coming, USE_RENDERED),
        ("deletes", going, "See which CRDs would go with it: `kubectl crdsafe status -v`"),
    ):
        for document in filter(declares, documents):
            kind, name = document.manifest["kind"], ObjectName.of(document.manifest).name
            others = found.followed - {deployment.identity.name.name}
            if not any(is_render_of(other, document.manifest) for other in others):
                yield unreadable(deployment, f"it {verb} {kind} {name}, which was not followed", remedy)


def _shown(root: Path, file: str) -> str:
    """From the top of its Git checkout, as a pull request has it, or else from here."""
    path = (root / file).absolute()
    start = git_top(path.parent) or Path.cwd()
    # On Windows, no relative path leads to another drive.
    return (Path(os.path.relpath(path, start)) if path.drive == start.drive else path).as_posix()
