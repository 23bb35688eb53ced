"""Compares one incoming CRD with the live one, and decides whether to write it.

What is compared, and later applied, is the source's CRD with what must survive from the live one: marks that
prevent its deletion or name its release, and a conversion webhook or CA that a controller has filled in.
"""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Action
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.rules import constraints, fields, provenance  # noqa: F401 (they register keywords)
from kubectl_crdsafe.crds.rules.changes import RELAXED, Change, classify
from kubectl_crdsafe.crds.rules.definition import VERSION_ADDED, definition_changes, metadata_changes
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import CRDS, ObjectName
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.schema.diff import diff_schemas
from kubectl_crdsafe.schema.replay import crossings
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted, some_of

_HELM_OWNERSHIP = (markers.RELEASE_NAME, markers.RELEASE_NAMESPACE)
# With any other value these protect nothing, and must not replace a value that does.
_GUARDS = {*markers.KEEP.items(), (markers.FLUX_PRUNE, "disabled")}
# The weakest first.
_ARGO_GUARDS = ("Prune=confirm", "Delete=confirm", *markers.ARGO_GUARDS)
# Field managers that apply manifests. Any other that writes a conversion block is taken for a controller.
_INSTALLERS = {
    *("helm", "kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "Terraform"),
    *("argocd-controller", "argocd-application-controller", "helm-controller", "kustomize-controller"),
}


@frozen
class Comparison:
    # The source's CRD, with what must survive from the live one.
    desired: Crd
    live: Crd | None
    action: Action
    changes: tuple[Change, ...] = ()
    descriptions_changed: int = 0
    # About the CRD as a whole: its owner, its version, its state.
    findings: tuple[Finding, ...] = ()
    note: str = ""
    # Excluded, and otherwise it would be written.
    withheld: bool = False

    @property
    def name(self) -> str:
        return self.desired.name

    @property
    def writes(self) -> bool:
        return self.action in (Action.CREATE, Action.UPDATE)

    @property
    def retiring(self) -> list[str]:
        """The versions that stop being served."""
        served = self.live.served_versions if self.live and self.writes else []
        return [version for version in served if version not in self.desired.served_versions]

    @property
    def removed(self) -> list[str]:
        """The versions that go, whether or not they are still served."""
        had = self.live.versions if self.live and self.writes else {}
        return [version for version in had if version not in self.desired.versions]

    @property
    def dropped_stored(self) -> list[str]:
        stored = self.live.stored_versions if self.live and self.writes else []
        return [version for version in stored if version not in self.desired.versions]

    @property
    def moves_storage(self) -> bool:
        return bool(self.writes and self.live and self.live.storage_version != self.desired.storage_version)

    @property
    def prefers_untried_version(self) -> bool:
        """Whether clients will default to a version that the webhook has not had to convert to so far."""
        live, desired = self.live, self.desired
        converted = self.writes and desired.conversion_webhook is not None
        return bool(converted and live and desired.preferred_version not in (None, *live.served_versions))

    @property
    def changes_converter(self) -> bool:
        """Whether a webhook starts or stops converting, or moves to another address."""
        return bool(self.writes and self.live and self.live.webhook_address != self.desired.webhook_address)

    @property
    def drops_converter(self) -> bool:
        return self.changes_converter and self.desired.conversion_webhook is None

    @property
    def repointing(self) -> str:
        """In words, where this write is the first to give the webhook another Service than the source."""
        is_first = self.changes_converter or self.action is Action.CREATE
        if not (is_first and self.desired.is_repointed):
            return ""
        return f"webhook pointed at the release's Service {self.desired.webhook_service}"

    @property
    def needs_evidence(self) -> bool:
        reshaped = (
            self.retiring
            or self.removed
            or self.dropped_stored
            or self.moves_storage
            or self.changes_converter
        )
        narrowed = self.writes and any(change.needs_evidence for change in self.changes)
        return bool(reshaped) or self.prefers_untried_version or narrowed


@frozen
class CompareOptions:
    policy: Policy
    owners: provenance.KnownReleases
    charts: provenance.Charts
    going_back: bool
    # Whether Helm replaces templates outright, as under `--force`.
    replacing: bool = False


def compare(copies: Sequence[Crd], live: Crd | None, given: CompareOptions) -> Comparison:
    source = provenance.winning_copy(copies)
    adopter = given.owners.own if source.placement is Placement.TEMPLATE else None
    desired = desired_crd(source, live, adopter)
    if given.replacing and adopter and "conversion" in desired.carried:
        # Helm will wipe the conversion that a controller wrote, so that is the change to judge.
        carried = tuple(key for key in desired.carried if key != "conversion")
        desired = replace(desired.with_spec(conversion=None), carried=carried)
    differing = [copy for copy in copies if copy is not source and any(spec_changes(copy, source))]
    duplicate = provenance.duplicate(source, differing)
    if live is None:
        comparison = Comparison(desired, None, Action.CREATE)
    else:
        comparison = _against_live(source, desired, live, given)
    if given.policy.excludes(source.name):
        return replace(
            comparison, action=Action.SKIP, findings=(), note="excluded", withheld=comparison.writes
        )
    return replace(comparison, findings=_present(*comparison.findings, duplicate))


def _against_live(source: Crd, desired: Crd, live: Crd, given: CompareOptions) -> Comparison:
    changes, descriptions = spec_changes(live, desired)
    differs = bool(changes or descriptions)
    adopts = source.placement is Placement.TEMPLATE and _needs_adoption(live, given.owners.own)
    older = None if given.going_back else provenance.downgrade(live, desired, given.charts)
    foreign = provenance.foreign_owner(live, source, given.owners)
    relabelled = list(metadata_changes(live, desired))
    deleting = provenance.terminating(live)
    # Labels alone are no reason to touch a newer copy, or someone else's.
    if not (differs or adopts or (relabelled and not (older or foreign))):
        return Comparison(desired, live, Action.UNCHANGED, findings=_present(deleting))
    objections = _present(older if differs else None, foreign)
    standing = [found for found in objections if not given.policy.allows(found.rule, live.name)]
    if standing and source.placement is Placement.CRDS_FOLDER:
        skipped = tuple(_skipped(found, changes) for found in standing)
        return Comparison(desired, live, Action.SKIP, findings=_present(*skipped, deleting), note="skipped")
    findings = _present(deleting, *objections, provenance.channel_switch(live, desired))
    note = f"adopted by release {given.owners.own}" if adopts and not standing else ""
    return Comparison(desired, live, Action.UPDATE, (*changes, *relabelled), descriptions, findings, note)


def _needs_adoption(live: Crd, release: ObjectName | None) -> bool:
    """Helm's labels are not enough: while kubectl still owns the versions, Helm 4 conflicts with it."""
    shared = any(manager.startswith("kubectl") for manager in live.managers_of("versions"))
    labelled = owning_release(live.manifest) == release and live.labels.get(markers.MANAGED_BY) == "Helm"
    return release is not None and (shared or not labelled)


def _skipped(objection: Finding, changes: list[Change]) -> Finding:
    versions = [change.version for change in changes if change.rule is VERSION_ADDED]
    paths = list(dict.fromkeys(change.path for change in changes if change.rule is fields.FIELD_ADDED))
    lacking = some_of([*versions, *paths]) if versions or paths else "no version or field"
    stricter = sum(change.rule is RELAXED for change in changes)
    message = f"{objection.message}; the live copy lacks {lacking} of the chart's"
    message += f", and is stricter in {counted(stricter, 'place')}" if stricter else ""
    remedy = f"Left as it is. To apply the chart's copy: --allow {objection.rule.id}:{objection.crd}"
    # The waiver would apply the copy, which is more than this warning asks anyone to accept.
    accept_with = spell("--exclude", objection.crd)
    return replace(objection, severity=Severity.WARN, message=message, remedy=remedy, accept_with=accept_with)


def _present(*findings: Finding | None) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding)


def spec_changes(old: Crd, new: Crd) -> tuple[list[Change], int]:
    """The classified changes, and how many places differ in wording only."""
    changes = list(definition_changes(old, new))
    reworded = set()
    for name in new.versions:
        for difference in diff_schemas(old.schema(name), new.schema(name)) if name in old.versions else ():
            if found := classify(difference, name):
                changes += found
            else:
                reworded.add(difference.path)
    known = {_subject(change) for change in changes if change.needs_evidence}
    changes += (c for c in _across_versions(old, new) if c.needs_evidence and _subject(c) not in known)
    return changes, len(reworded)


def _subject(change: Change) -> tuple[object, ...]:
    return change.version, change.schema_path, change.keyword, change.cel


def _across_versions(old: Crd, new: Crd) -> Iterable[Change]:
    """Without a webhook, objects keep their shape when they pass through another version, and must fit it."""
    for name, baseline in sorted(crossings(old, new, old.storage_version).items()):
        # Otherwise nothing would say why a version that stores no object can hurt one.
        by_default = name == new.preferred_version != old.preferred_version and name != new.storage_version
        role = "which kubectl will now write at" if by_default else ""
        for difference in diff_schemas(old.schema(baseline), new.schema(name)) if name != baseline else ():
            yield from (change.with_version_named(role) for change in classify(difference, name))


def desired_crd(source: Crd, live: Crd | None, release: ObjectName | None) -> Crd:
    """`release` is the Helm release that is to own the CRD, if any."""
    labels = {key: value or "" for key, value in source.labels.items()}
    annotations = {key: text or "" for key, text in source.annotations.items() if key != markers.LAST_APPLIED}
    if source.placement in (Placement.CRDS_FOLDER, Placement.HOOK) and markers.refuses_keep(source.manifest):
        # It means nothing there, and would overwrite the keep on a CRD that has just left the templates.
        del annotations[markers.RESOURCE_POLICY]
    if release:
        labels[markers.MANAGED_BY] = "Helm"
        annotations |= {markers.RELEASE_NAME: release.name, markers.RELEASE_NAMESPACE: release.namespace}
    stated = {*labels, *annotations}
    if live:
        _carry_guards(live, labels, annotations, adopted=release is not None)
    metadata = {"name": source.name, "labels": labels, "annotations": annotations}
    metadata["finalizers"] = [f for f in source.metadata.get("finalizers") or () if "apiextensions" not in f]
    manifest = {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": source.spec,
    }
    carried = tuple(key for key in (*labels, *annotations) if key not in stated)
    return _with_conversion(replace(source, manifest=manifest, carried=carried), live)


def _carry_guards(live: Crd, labels: dict[str, str], annotations: dict[str, str], *, adopted: bool) -> None:
    if adopted:
        # Helm writes a template's own policy over the live one, whatever is applied before.
        prevailing = {key: value for key, value in annotations.items() if key == markers.RESOURCE_POLICY}
    else:
        prevailing = {key: live.annotations[key] for key in _HELM_OWNERSHIP if key in live.annotations}
    annotations |= _guards(live.annotations) | prevailing
    labels |= _guards(live.labels)
    if live.labels.get(markers.MANAGED_BY) == "Helm":
        labels[markers.MANAGED_BY] = "Helm"
    live_options = markers.sync_options(live.annotations)
    stated = markers.sync_options(annotations)
    argo_guards = [option for option in _ARGO_GUARDS if option in live_options]
    if argo_guards and set(stated) <= set(live_options):
        annotations[markers.ARGO_SYNC_OPTIONS] = live.annotations[markers.ARGO_SYNC_OPTIONS]
    elif argo_guards:
        # Of two values for one option, the later prevails.
        in_force = (option for option in _ARGO_GUARDS if option in (*argo_guards, *stated))
        annotations[markers.ARGO_SYNC_OPTIONS] = markers.with_sync_options(annotations, *in_force)


def _guards(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if (key, value.lower()) in _GUARDS}


def _with_conversion(desired: Crd, live: Crd | None) -> Crd:
    running = live.conversion_webhook if live else None
    if live and running is not None and not desired.spec.get("conversion") and _injected(live, "strategy"):
        carried = (*desired.carried, "conversion")
        return replace(desired.with_spec(conversion=live.spec["conversion"]), carried=carried)
    if desired.conversion_webhook is None:
        return desired
    stated = desired.conversion_webhook.get("caBundle")
    bundle = stated if is_certificate(stated) else None
    in_use = (running or {}).get("caBundle")
    if live and in_use and (not bundle or has_injected_ca(live)):
        return replace(desired.with_ca_bundle(in_use), carried=(*desired.carried, "caBundle"))
    return desired.with_ca_bundle(bundle)


def has_arrived(desired: Crd, live: Crd) -> bool:
    """Whether the live spec is the desired one, but for where a controller has pointed its webhook."""
    is_pointed = any(_injected(live, "webhook", "clientConfig", key) for key in ("service", "url"))
    if is_pointed and None not in (desired.conversion_webhook, live.conversion_webhook):
        desired = desired.with_spec(conversion=live.spec["conversion"])
    return not spec_changes(live, desired)[0]


def has_injected_ca(live: Crd) -> bool:
    return _injected(live, "webhook", "clientConfig", "caBundle")


def _injected(live: Crd, *keys: str) -> bool:
    managers = live.managers_of("conversion", *keys)
    controllers = {name for name in managers - _INSTALLERS if not name.startswith("terraform-provider-")}
    return bool(controllers) or not live.metadata.get("managedFields")


def is_certificate(bundle: object) -> bool:
    """Charts ship placeholders such as `Cg==`, which the server refuses, or accepts and then fails on."""
    try:
        return b"-----BEGIN CERTIFICATE-----" in base64.b64decode(str(bundle))
    except ValueError:
        return False
