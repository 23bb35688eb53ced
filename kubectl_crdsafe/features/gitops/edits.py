"""What the text of an edit shows by itself, for a release that cannot be rendered or fully read.

An edit is plain if it adds or alters only objects that are no CRD, no Namespace and no release, and that no
release takes values from. Whatever the rest of the release holds, such an edit deletes nothing.
"""

import re
from collections.abc import Iterable, Iterator

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.checkout import Checkout, MissingError, name_of
from kubectl_crdsafe.features.gitops.declarations import (
    GROUPS,
    REFERRED,
    RESOURCE_SET,
    declares,
    is_referred,
    object_key,
    type_of,
)
from kubectl_crdsafe.features.gitops.deployment import Deployer, Deployment, DeploymentChange
from kubectl_crdsafe.features.gitops.fields import Fields
from kubectl_crdsafe.features.gitops.folders import (
    KUSTOMIZATION_NAMES,
    MANIFEST_SUFFIXES,
    manifests_in,
    parse_kustomization,
)
from kubectl_crdsafe.features.gitops.loose import chart_above
from kubectl_crdsafe.kube.objects import CRDS, Document, ObjectName, dig

_PROSE = re.compile(
    r"(?i).*\.(md|rst|adoc|png|jpe?g|svg|gif)|(LICENSE|NOTICE|CODEOWNERS|README)(\.txt)?|\.git\w+"
)
_WEIGHTY = re.compile(rb"CustomResourceDefinition|toolkit\.fluxcd\.io/v|argoproj\.io/v")
_REMOTE_DEPENDENCY = re.compile(rb"""repository["']?\s*:\s*["']?(https?:|oci:|@|alias:)""")
_GENERATORS = ("configMapGenerator", "secretGenerator")


def is_prose(file: str) -> bool:
    return bool(_PROSE.fullmatch(name_of(file)))


def is_weightless(deployment: Deployment) -> bool:
    """Whether all of it is in the checkout, and none of that names a CRD, a Namespace or a release."""
    if deployment.failure or deployment.reach or any(f.reaches_out for f in deployment.folders):
        return False
    for files in (chart.address.files for chart in deployment.charts):
        listings = (
            data for name, data in files.items() if name.endswith(("Chart.yaml", "requirements.yaml"))
        )
        if (
            not files
            or any(name.endswith(".tgz") for name in files)
            or any(map(_REMOTE_DEPENDENCY.search, listings))
        ):
            return False
    # With no deployer, nothing is known to delete a Namespace.
    text, is_pruned = deployment.text(), deployment.deployer is not Deployer.UNKNOWN
    return not (_WEIGHTY.search(text) or (is_pruned and re.search(rb"kind\W+Namespace\b", text)))


def cannot_matter(change: DeploymentChange) -> bool:
    """Of a change that could not be rendered."""
    before, after = change.before, change.after
    if before and after and isinstance(after.failure, MissingError) and not change.is_redeclared:
        return is_weightless(before)
    # What a chart gives depends on more than its text, once a deployer gives it values.
    is_literal = change.latest.deployer is Deployer.UNKNOWN or not change.latest.charts
    return change.is_plain or (is_literal and all(map(is_weightless, filter(None, (before, after)))))


class Edit:
    def __init__(self, change: DeploymentChange, old: Checkout, new: Checkout) -> None:
        self._change, self._old, self._new = change, old, new

    def is_plain(self) -> bool:
        change, before, after = self._change, self._change.before, self._change.after
        if (
            not (before and after)
            or change.teardown
            or change.is_redeclared
            or not _has_same_settings(before, after)
        ):
            return False
        # A file that is listed anew comes in whole.
        added, dropped = after.inputs - before.inputs, before.inputs - after.inputs
        old: dict[object, Document] = {}
        new: dict[object, Document] = {}
        try:
            for file in change.edited | added | dropped:
                was = self._old.peek(file) if file in self._old.files and file not in added else b""
                now = self._new.peek(file) if file in self._new.files and file not in dropped else b""
                if name_of(file) in KUSTOMIZATION_NAMES:
                    is_plain = _only_lists_files(was, now, file) and self._has_plain_generators(
                        was, now, file
                    )
                elif generators := list(self._generators_of(file)):
                    is_plain = self._are_idle(generators)
                else:
                    sides = [
                        (known, manifests_in(data, file)) for known, data in ((old, was), (new, now)) if data
                    ]
                    is_plain = all(found for _, found in sides) and not (
                        self._is_template(file) or self._is_aimed(file)
                    )
                    for known, found in sides:
                        known |= {object_key(d): d for d in found}
                if not (is_plain or is_prose(file)):
                    return False
        except InputError:
            return False
        altered = (d for key, d in new.items() if key not in old or old[key].manifest != d.manifest)
        return old.keys() <= new.keys() and all(map(self._is_plain_object, altered))

    def _is_template(self, file: str) -> bool:
        return "/templates/" in f"/{file}" and bool(chart_above(self._new, file))

    def _is_aimed(self, file: str) -> bool:
        """A patch with a target changes that, whatever kind it says itself."""
        for patch in self._listed("patches", "patchesJson6902"):
            if dig(patch, "target") and name_of(str(dig(patch, "path"))) == name_of(file):
                kind = str(dig(patch, "target", "kind") or "")
                return not kind.isalnum() or kind in (
                    CRDS.kind,
                    "Namespace",
                    RESOURCE_SET,
                    *GROUPS,
                    *REFERRED,
                )
        return False

    def _is_copied_from(self, kind: str) -> bool:
        """By Kustomize's `replacements` or `vars`."""
        source = rb"(?s)\b(source|objref)\W.{0,200}?kind\W+%s\b" % re.escape(kind).encode()
        return bool(re.search(source, self._change.latest.text()))

    def _listed(self, *keys: str) -> Iterator[object]:
        kustomizations = (
            each for folder in self._change.latest.folders for each in folder.kustomizations.values()
        )
        lists = (each.get(key) for each in kustomizations for key in keys)
        return (entry for entries in lists if isinstance(entries, list) for entry in entries)

    def _is_plain_object(self, document: Document) -> bool:
        (group, kind), name = type_of(document.manifest), ObjectName.of(document.manifest).name
        if self._is_copied_from(kind):
            return False
        if is_referred(document.manifest):
            return not (REFERRED[kind] or self._gives_values(name))
        # A Kustomize plugin's settings, or a patch that deletes.
        steers = "config.kubernetes.io/" in str(document.manifest) or (
            group == "" and "builtin" in str(document.manifest.get("apiVersion"))
        )
        is_weighty = group == CRDS.group or kind == "Namespace" or declares(document)
        return not (is_weighty or steers or "$patch" in document.manifest)

    def _has_plain_generators(self, was: bytes, now: bytes, file: str) -> bool:
        def by_name(data: bytes) -> dict[tuple[str, str], object]:
            whole = Fields(parse_kustomization(data, file))
            return {(key, each.text("name")): each.data for key in _GENERATORS for each in whole.each(key)}

        old, new = by_name(was), by_name(now)
        return old.keys() <= new.keys() and self._are_idle(
            name for key, name in new if old.get((key, name)) != new[key, name]
        )

    def _are_idle(self, generators: Iterable[str]) -> bool:
        """Whether what they make steers nothing."""
        return not any(
            self._gives_values(n) or any(map(self._is_copied_from, ("ConfigMap", "Secret")))
            for n in generators
        )

    def _generators_of(self, file: str) -> Iterator[str]:
        """The names of the ConfigMaps and Secrets that are made from it."""
        for generator in self._listed(*_GENERATORS):
            if name_of(file) in str([dig(generator, key) for key in ("files", "envs", "env")]):
                yield str(dig(generator, "name"))

    def _gives_values(self, name: str) -> bool:
        reference = re.compile(rb"(?s)(values|substitute)From.{0,600}?name\W+%s" % re.escape(name).encode())
        texts = (self._new.text(file) for file in self._new.files if file.endswith(MANIFEST_SUFFIXES))
        return any(b"From" in text and reference.search(text) for text in texts)


def _has_same_settings(before: Deployment, after: Deployment) -> bool:
    for old, new in zip(before.folders, after.folders, strict=False):
        was, now = old.variables or {}, new.variables or {}
        if old.brought_in != new.brought_in or any(
            was[name] != now[name] for name in was.keys() & now.keys()
        ):
            return False
    return before.charts == after.charts and bool(before.failure) == bool(after.failure)


def _only_lists_files(was: bytes, now: bytes, file: str) -> bool:
    """Of a kustomization: whether only images, replicas, generators or local resources differ."""
    old, new = (
        parse_kustomization(data, file) | dict.fromkeys(("images", "replicas", *_GENERATORS))
        for data in (was, now)
    )
    lists = [each.pop("resources", None) or [] for each in (old, new)]
    if not (was and now and old == new and all(isinstance(each, list) for each in lists)):
        return False
    return not any(
        re.search(r":|^github\.com/", entry) for entry in {*map(str, lists[0])} ^ {*map(str, lists[1])}
    )
