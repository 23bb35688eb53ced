"""`protect`: mark CRDs so that Helm, Argo CD and Flux spare them, on the cluster or in manifests.

Each deployer has its own annotation. Helm's uninstall ignores the live CRD's and goes by the release's stored
manifest, so `--release` marks that too.
"""

from collections.abc import Iterator, Mapping, Sequence

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_use, record_resource
from kubectl_crdsafe.codec.stored_manifest import sparing
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.live import named_crds
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.crds.rules.state import TERMINATING
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, is_crd
from kubectl_crdsafe.kube.live_object import domain_of, is_built_in, is_kubernetes_own
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, annotations_of, dig, group_version_of
from kubectl_crdsafe.releases import records
from kubectl_crdsafe.releases.records import Releases
from kubectl_crdsafe.releases.steps import EditRelease
from kubectl_crdsafe.words import some_of

# Their server-side apply is not forced, so it fails once anyone else changes a value that it sets.
_UNFORCED_APPLIERS = ("helm", "kubectl")
_LIMITS = (
    "These marks do not stop kubectl delete; `guard on` does. Helm's uninstall goes by the stored manifest,\n"
    "which --release marks until the next upgrade. --force (--force-replace in Helm 4) wipes the live marks."
)
_LIVE_MARKS_STAY = (
    "The undo takes back only the edit to the stored manifest. No restore takes a protecting mark off a CRD."
)
_CONTESTED = (
    "not marked for Argo CD, since the manifest sets sync options and the next server-side apply would "
    "conflict.\nMark the manifest instead, with: kubectl crdsafe protect -f"
)


def protect(invocation: Invocation, names: Sequence[str], release: str) -> Outcome:
    cluster, owner = invocation.cluster, ObjectName(invocation.namespace, release)
    found = records.release_crds(cluster, owner) if release else named_crds(cluster, names)
    crds = [crd for crd in found if not invocation.policy.excludes(crd.name)]
    if not crds:
        problem = "--exclude leaves no CRD" if found else f"release {owner} has no CRD on the cluster"
        raise InputError(problem, "Name the CRDs to protect.")
    releases = Releases(cluster, crds)
    edits = list(_record_edits(cluster, owner, crds)) if release else []
    marked = {edit.release.stored_as for edit in edits}
    findings = []
    for crd in crds:
        for place in releases.templated[crd.name]:
            if not place.kept and place.stored_as not in marked:
                harm = f"even so, {records.uninstall_harm(place)}"
                command = records.protect_command(place, invocation.suggest)
                remedy = f"To mark its stored manifest too: {command}"
                findings.append(Finding(records.UNINSTALL_DELETES, Severity.WARN, crd.name, harm, remedy))
    too_late = "it is already being deleted, which no mark can stop"
    findings += (Finding(TERMINATING, Severity.WARN, crd.name, too_late) for crd in crds if crd.terminating)
    heading = invocation.heading(str(owner) if release else "")
    gaps = tuple(Unchecked("", problem) for problem in releases.unread)
    marking = (
        AnnotateCrd(crd, _marks(crd), "protect", deeds=_protecting([crd])) for crd in crds if _marks(crd)
    )
    steps = (*marking, *edits)
    plan = Plan(heading, tuple(map(_entry, crds)), tuple(findings), gaps, steps)
    outcome = carry_out(plan, invocation)
    if contested := [crd.name for crd in crds if _contested_options(crd)]:
        invocation.console.note(f"{some_of(contested)}: {_CONTESTED}")
    if outcome.backups:
        invocation.console.note(_LIVE_MARKS_STAY)
    invocation.console.note(_LIMITS)
    return outcome


def _record_edits(cluster: Cluster, release: ObjectName, crds: Sequence[Crd]) -> Iterator[EditRelease]:
    """Uninstall goes by the last revision's manifest alone."""
    store = ReleaseStore(cluster)
    for revision in in_use(store.history(store.stored_as(release)))[-1:]:
        record = store.read(revision.release, revision.number)
        if (manifest := sparing(record.manifest, [crd.name for crd in crds])) != record.manifest:
            yield EditRelease(
                record, manifest, "mark the CRDs to be kept", record_resource(), deeds=_protecting(crds)
            )


def _protecting(crds: Sequence[Crd]) -> tuple[Deed, ...]:
    return tuple(Deed(Aim.PROTECT, crd.name) for crd in crds)


def _entry(crd: Crd) -> CrdEntry:
    if _marks(crd):
        deployers = "Helm and Flux" if _contested_options(crd) else "Helm, Argo CD and Flux"
        return CrdEntry(crd.name, Action.UPDATE, note=f"keep from {deployers}")
    return CrdEntry(crd.name, Action.UNCHANGED)


def _marks(crd: Crd) -> dict[str, str | None]:
    """A keep that crdsafe had set unasked now becomes the user's own."""
    marks: dict[str, str | None] = {**_missing_guards(crd.annotations)}
    if _contested_options(crd):
        del marks[markers.ARGO_SYNC_OPTIONS]
    if markers.KEPT_BY_DEFAULT in crd.annotations:
        marks[markers.KEPT_BY_DEFAULT] = None
    return marks


def _missing_guards(annotations: Mapping[str, str]) -> dict[str, str]:
    options = markers.with_sync_options(annotations, *markers.ARGO_GUARDS)
    guards = {**markers.KEEP, markers.ARGO_SYNC_OPTIONS: options, markers.FLUX_PRUNE: "disabled"}
    return {key: value for key, value in guards.items() if annotations.get(key) != value}


def _contested_options(crd: Crd) -> bool:
    """Whether adding Argo CD's guards to the live CRD would make its next upgrade conflict."""
    path = ("fieldsV1", "f:metadata", "f:annotations", f"f:{markers.ARGO_SYNC_OPTIONS}")
    return markers.ARGO_SYNC_OPTIONS in _missing_guards(crd.annotations) and any(
        entry.get("manager") in _UNFORCED_APPLIERS
        and entry.get("operation") == "Apply"
        and dig(entry, *path) is not None
        for entry in crd.metadata.get("managedFields") or []
    )


def protect_manifests(paths: Sequence[str]) -> str:
    return dump_documents(protected(read_manifests(paths)))


def protected(documents: Sequence[Document]) -> list[Json]:
    """The same manifests in the same order, with the CRDs marked and Argo CD's deletions put in order.

    Argo CD deletes later waves first. So the custom resource goes while the objects that its controller
    needs are still there, and the controller then removes those itself.
    """
    for document in documents:
        _check(document)
    held = [document for document in documents if _foreign_finalizers(document.manifest)]
    manifests = []
    for document in documents:
        manifest = _out_of_its_list(document)
        annotations = _annotations(manifest)
        added = {}
        if is_crd(manifest):
            added = _missing_guards(annotations)
        elif _foreign_finalizers(manifest):
            added = {markers.ARGO_SYNC_OPTIONS: markers.with_sync_options(annotations, "Delete=false")}
        elif waves := [_wave(other) for other in held if _goes_before(manifest, other.manifest, documents)]:
            added = {markers.ARGO_SYNC_WAVE: str(max(waves) + 1)} if _wave(document) <= max(waves) else {}
        manifests.append(_annotated(manifest, added) if added else manifest)
    return manifests


def _check(document: Document) -> None:
    metadata = document.manifest.get("metadata")
    finalizers = dig(metadata, "finalizers") or []
    are_names = isinstance(finalizers, list) and all(isinstance(name, str) for name in finalizers)
    flaws = {
        "metadata is not a mapping": not isinstance(metadata, dict | None),
        "metadata.annotations is not a mapping": not isinstance(dig(metadata, "annotations"), dict | None),
        "metadata.finalizers is not a list of names": not are_names,
    }
    for flaw, found in flaws.items():
        if found:
            raise InputError(f"{document.origin}: {flaw}", "Correct it and run again.")


def _out_of_its_list(document: Document) -> Json:
    """A `List` is printed as its items, which must then carry what it told Helm, such as to keep them."""
    told = {k: v for k, v in (document.list_annotations or {}).items() if k.startswith("helm.sh/")}
    return _annotated(document.manifest, told) if told else document.manifest


def _annotations(manifest: Json) -> dict[str, str]:
    return {key: "" if value is None else str(value) for key, value in annotations_of(manifest).items()}


def _annotated(manifest: Json, added: dict[str, str]) -> Json:
    metadata = manifest.get("metadata") or {}
    return manifest | {"metadata": metadata | {"annotations": annotations_of(manifest) | added}}


def _foreign_finalizers(manifest: Json) -> list[str]:
    """Those of a controller that serves some other object. No one else would delete its own resource."""
    if _is_custom(manifest) or is_crd(manifest):
        return []
    return [name for name in dig(manifest, "metadata", "finalizers") or [] if not is_kubernetes_own(name)]


def _goes_before(manifest: Json, held: Json, documents: Sequence[Document]) -> bool:
    """The custom resources of the finalizer's project do, or all of them if its name matches none."""

    def related(other: Json) -> bool:
        return _is_custom(other) and any(_same_project(other, name) for name in _foreign_finalizers(held))

    return related(manifest) or (_is_custom(manifest) and not any(related(d.manifest) for d in documents))


def _is_custom(manifest: Json) -> bool:
    return not is_built_in(group_version_of(manifest)[0])


def _same_project(manifest: Json, finalizer: str) -> bool:
    return group_version_of(manifest)[0].split(".")[-2:] == domain_of(finalizer).split(".")[-2:]


def _wave(document: Document) -> int:
    wave = _annotations(document.manifest).get(markers.ARGO_SYNC_WAVE) or "0"
    try:
        return int(wave)
    except ValueError:
        problem = f"{document.origin}: {markers.ARGO_SYNC_WAVE} is {wave!r}"
        raise InputError(problem, "Make it a whole number.") from None
