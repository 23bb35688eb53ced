"""The changed files that feed no known release.

A chart or manifests are judged by themselves. A helmfile or a values file cannot be, and blocks. The rest is
read by no deployer, and is only named where it looks as if it were meant for one.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops import folders, globs, loose
from kubectl_crdsafe.features.gitops.changes import Changes
from kubectl_crdsafe.features.gitops.chart_store import changed_charts
from kubectl_crdsafe.features.gitops.checkout import (
    Checkout,
    folders_above,
    is_within,
    joined,
    name_of,
    parent_of,
)
from kubectl_crdsafe.features.gitops.declarations import CHART, FILE, MANIFESTS
from kubectl_crdsafe.features.gitops.deployment import (
    Citation,
    Deployer,
    Deployment,
    DeploymentChange,
    Identity,
    UnaccountedError,
)
from kubectl_crdsafe.features.gitops.edits import is_prose
from kubectl_crdsafe.features.gitops.revisions import Repository
from kubectl_crdsafe.features.gitops.tree import Tree, names
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.words import some_of

_YAML = re.compile(r".*\.ya?ml(\.gotmpl)?|.*\.gotmpl")
_VALUES = re.compile(r"(?i)(.*/)?(values/.*|([^/]*(?:[-.]|helm_))?values[^/]*)")
_HELMFILE = re.compile(r"(.*/)?(helmfile[^/]*|helmfile\.d/.*|helmfile/.*\.gotmpl|fleet\.yaml)")
_ANY_HELMFILE_KEY = re.compile(rb"(?m)^(helmfiles|helmDefaults|releases|bases|templates|environments):")
_HELMFILE_KEY = re.compile(rb"(?m)^(helmfiles|helmDefaults):|^releases:(?s:.*)\bchart\W")
_MEANT_FOR_A_DEPLOYER = re.compile(
    rb"kind\W+CustomResourceDefinition|toolkit\.fluxcd\.io/v|argoproj\.io/v|helmCharts"
    # Terraform, Ansible or a script that runs Helm, or the settings of one.
    rb"|\bhelm_release\b|\.core\.helm\b|helm (upgrade|install)\b|://(helm|charts)\.|/helm-charts\b|chart_version"
)
_CHECK_THE_RENDER = "Check what deploys it with --rendered, and waive this here."


@frozen
class Account:
    changes: list[DeploymentChange]
    # In words, the files that were passed over though they look like a deployer's.
    notes: list[str]


def account_for(
    repository: Repository, old: Tree, new: Tree, trees_of: Callable[[str], tuple[Tree, Tree]]
) -> Account:
    """`trees_of` gives both sides from another start."""
    start, changes = repository.start, Changes(old, new, repository.changed)
    found = changes.found()
    strays = _Strays(old, new, found, repository.changed)
    files = {
        f for f in strays.unread() if not any(is_within(f, path) for path in repository.moved_submodules)
    }
    outside = {file for file in files if not is_within(file, start)}
    passed_over = {file for file in outside if not strays.is_helms(file)}
    passed_over |= {file for file in files if loose.is_hidden(file, start) and not strays.chart_of(file)}
    if outside - passed_over:
        # It may be another cluster's.
        others = trees_of(".")
        whole = _Strays(*others, Changes(*others, repository.changed).found(), repository.changed)
        passed_over |= outside - whole.unread()
    roots, blocked, unlisted = strays.sorted_out(files - passed_over)
    charts = {path for kind, path in roots if kind == CHART}
    charts |= {c.latest.identity.name.name for c in found if c.latest.identity.kind == CHART}
    roots |= {(CHART, file) for chart in charts for file in strays.spare_values_of(chart)}
    for kind, path in sorted(roots):
        old.adopt(kind, path)
        new.adopt(kind, path)
    submodules = (
        _unaccounted(path, "it is a submodule whose commit changes")
        for path in repository.moved_submodules
        if strays.may_use(path)
    )
    reasons = (
        (passed_over, f"lead from nothing under {start}"),
        (unlisted, "nothing here deploys"),
    )
    named = (
        (sorted(f for f in paths if strays.looks_deployable(f) or new.may_lack(new.checkout.text(f))), why)
        for paths, why in reasons
    )
    notes = [f"changed files that {why}: {some_of(paths)}" for paths, why in named if paths]
    return Account([*(changes.found() if roots else found), *blocked, *submodules], notes)


class _Strays:
    def __init__(self, old: Tree, new: Tree, found: list[DeploymentChange], changed: frozenset[str]) -> None:
        self._sides, self._found, self._changed = (new.checkout, old.checkout), found, changed
        self._deployments = [*old.were_read(), *new.were_read()]
        self._inputs = old.inputs() | new.inputs()
        self._deployed = old.deployed_folders() | new.deployed_folders()

    def unread(self) -> set[str]:
        in_reach = {f for change in self._found if change.latest.reach for f in change.edited}
        files = {file for file in self._changed if not is_prose(file)} - in_reach
        return {file for file in files if file not in self._inputs or self._is_only_carried(file)}

    def _is_only_carried(self, file: str) -> bool:
        """A values file or a helmfile may lie in a chart or a folder that is deployed, and yet be unused."""
        if not (self._is_spare_values(file) or self._is_helmfile(file)):
            return False
        readers = [deployment for deployment in self._deployments if file in deployment.inputs]
        by_name = any(Citation(file) in d.cited or any(f.kustomizations for f in d.folders) for d in readers)
        return not by_name

    def may_use(self, submodule: str) -> bool:
        """Its files may not be checked out, so its name is sought in what would lead there."""
        if any(self.looks_deployable(file) for file in self._sides[0].files_under(submodule)):
            return True
        texts = (d.text() + repr(d.declared).encode() for d in self._deployments)
        is_named = any(names(text, [name_of(submodule)]) for text in texts)
        return is_named or bool(self._deployed & {*folders_above(submodule)})

    def is_helms(self, file: str) -> bool:
        return bool(self.chart_of(file) or self._is_helmfile(file) or self._is_values(file))

    def looks_deployable(self, file: str) -> bool:
        return self.is_helms(file) or any(
            _MEANT_FOR_A_DEPLOYER.search(side.text(file)) for side in self._sides
        )

    def sorted_out(self, files: set[str]) -> tuple[set[tuple[str, str]], list[DeploymentChange], set[str]]:
        """What can be judged by itself, what blocks, and the rest."""
        roots, rest = set(), set()
        blocked: list[DeploymentChange] = []
        for file in sorted(files):
            chart, is_in_deployed = (
                self.chart_of(file),
                self._deployed & {*folders_above(file)},
            )
            if self._is_helmfile(file):
                blocked += self._blocked(
                    file, "it is a helmfile or a Fleet bundle, which crdsafe does not follow"
                )
            elif chart and self._is_spare_values(file):
                roots.update([(CHART, file)] if self._sides[0].is_file(file) else [])
            elif chart and chart not in self._deployed:
                roots |= {(CHART, each) for each in self._charts_with(file)}
            elif not is_in_deployed and (root := self._root_of(file)):
                roots.add((MANIFESTS, root))
            elif not chart and self._is_values(file):
                blocked += self._blocked(file, "it holds values, and no release here names it")
            else:
                rest.add(file)
        return roots, blocked, rest

    def spare_values_of(self, chart: str) -> list[str]:
        return [
            f
            for f in self._sides[0].files_under(chart)
            if self.chart_of(f) == chart and self._is_spare_values(f)
        ]

    def chart_of(self, file: str) -> str | None:
        return next(filter(None, (loose.chart_above(side, file) for side in self._sides)), None)

    def _charts_with(self, file: str) -> set[str]:
        """Its own, and those that depend on that."""
        charts = changed_charts(*self._sides, [file])
        tops = {self.chart_of(joined(chart, "Chart.yaml")) or chart for chart in charts}
        return {chart for chart in tops if joined(chart, "Chart.yaml") not in self._inputs}

    def _root_of(self, file: str) -> str | None:
        """The topmost kustomization that takes it in, or the file itself if none is beside it."""
        for side in self._sides:
            for folder in reversed([f for f in folders_above(file) if folders.kustomization_in(side, f)]):
                with side.recording() as inputs, suppress(InputError):
                    folders.kustomized_folder(side, folder, {})
                if file in inputs:
                    return folder
        is_alone = not any(folders.kustomization_in(side, parent_of(file)) for side in self._sides)
        return (
            file
            if is_alone and file.endswith(folders.MANIFEST_SUFFIXES) and self._is_manifests(file)
            else None
        )

    def _is_manifests(self, file: str) -> bool:
        try:
            return any(
                folders.manifests_in(side.peek(file), file) for side in self._sides if side.is_file(file)
            )
        except InputError:
            return not _VALUES.fullmatch(file)

    def _is_helmfile(self, file: str) -> bool:
        is_named = _HELMFILE.fullmatch(file)
        keys = _ANY_HELMFILE_KEY if "helmfile" in file else _HELMFILE_KEY
        has_keys = any(keys.search(side.text(file)) for side in self._sides)
        is_chart_file = name_of(file) == "Chart.yaml" or (self.chart_of(file) and "/templates/" in f"/{file}")
        return bool(
            _YAML.fullmatch(file) and (is_named or has_keys) and not (is_chart_file or self._is_object(file))
        )

    def _is_object(self, file: str) -> bool:
        return any(re.search(rb"(?m)^apiVersion:", side.text(file)) for side in self._sides)

    def _is_values(self, file: str) -> bool:
        """By its name, by a helmfile's word, or by having only the keys of a chart that nothing deploys."""
        if not _YAML.fullmatch(file) or self._is_object(file):
            return False
        if _VALUES.fullmatch(file) or any(globs.matches(file, pattern) for pattern in self._in_helmfiles):
            return True
        new = self._sides[0]
        charts = (parent_of(f) for f in new.files if name_of(f) == "Chart.yaml" and f not in self._inputs)
        keys = _top_keys(new, file)
        return bool(keys) and any(keys <= _top_keys(new, joined(chart, "values.yaml")) for chart in charts)

    @cached_property
    def _in_helmfiles(self) -> list[str]:
        """The files that they name, as globs."""
        new, patterns = self._sides[0], list[str]()
        for helmfile in (f for f in new.files if "helmfile" in f and self._is_helmfile(f)):
            text = re.sub(r"\{\{(?:`[^`]*`|[^`\n])*?\}\}", "*", new.text(helmfile).decode(errors="replace"))
            patterns += (
                joined(parent_of(helmfile), path)
                for path in re.findall(r"[\w./*-]+\.(?:ya?ml|gotmpl)\b", text)
            )
        return patterns

    def _is_spare_values(self, file: str) -> bool:
        """In a chart, but not the chart's own, nor one of its tests'."""
        chart = self.chart_of(file)
        inside = file.removeprefix(f"{chart}/")
        is_own = inside == "values.yaml" or inside.startswith(
            ("templates/", "charts/", "crds/", "ci/", "tests/")
        )
        if not chart or is_own or not inside.endswith((".yaml", ".yml")) or name_of(file) == "Chart.yaml":
            return False
        own, defaults = (_top_keys(self._sides[0], each) for each in (file, joined(chart, "values.yaml")))
        return bool(_VALUES.fullmatch(inside) or (own & defaults and not self._is_object(file)))

    def _blocked(self, file: str, problem: str) -> Iterator[DeploymentChange]:
        """Neither its removal nor a new comment deploys anything."""
        now, was = (_content(side, file) for side in self._sides)
        if now is not None and now != was:
            yield _unaccounted(file, problem)


def _top_keys(checkout: Checkout, file: str) -> set[bytes]:
    return set(re.findall(rb"(?m)^(\w[\w-]*):", checkout.text(file)))


def holds_anything(checkout: Checkout, start: str) -> bool:
    """Whether there is a manifest, a kustomization, a chart or a helmfile."""
    files = (file for file, _, _ in loose.entries(checkout, start))
    if any(
        b"apiVersion" in checkout.text(file) or name_of(file) in folders.KUSTOMIZATION_NAMES for file in files
    ):
        return True
    return any(map(_HELMFILE.fullmatch, checkout.files_under(start)))


def _content(checkout: Checkout, file: str) -> object:
    if not checkout.is_file(file):
        return None
    try:
        # In a template, a comment can hold an action.
        return (
            checkout.peek(file)
            if b"{{" in checkout.text(file)
            else list(load_documents(checkout.peek(file), file))
        )
    except InputError:
        return checkout.peek(file)


def _unaccounted(file: str, problem: str) -> DeploymentChange:
    failure, identity = UnaccountedError(problem, _CHECK_THE_RENDER), Identity(FILE, ObjectName("", file))
    deployment = Deployment(identity, Deployer.UNKNOWN, failure=failure, cited=(Citation(file),))
    return DeploymentChange(None, deployment, edited=frozenset([file]))
