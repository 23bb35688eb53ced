"""The custom resources that Helm will change, and the values that they lose by it.

Where a manifest moves a value to a field that the CRD lacks, Helm removes the old field and the server prunes
the new one. That is so in a rollback after `crds/` has moved on, and in the rollback of `--atomic`. Helm
also overwrites what others have set, and under `--force` erases whatever the chart does not state.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.cascade import live_objects
from kubectl_crdsafe.core.findings import Finding, Rule, Severity, rule
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.harm import UNKNOWN_FIELD, Assessment
from kubectl_crdsafe.crds.live import readable_crds
from kubectl_crdsafe.crds.replacements import is_edited, is_taken_up
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, crd_names, is_crd
from kubectl_crdsafe.kube.field_owners import (
    Owners,
    as_helm_leaves_it,
    as_replaced,
    is_set_by_others,
    others_values,
)
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK, LAST_APPLIED
from kubectl_crdsafe.kube.objects import (
    Document,
    Json,
    ObjectName,
    ObjectPath,
    format_path,
    group_version_of,
    place_of,
)
from kubectl_crdsafe.kube.values import (
    ABSENT,
    Draft,
    contains,
    content,
    is_blank,
    missing_values,
    same_json,
    value_at,
    values_of,
    without,
)
from kubectl_crdsafe.releases.deletions import ROLLBACK_HURTS, WITHOUT_ATOMIC
from kubectl_crdsafe.releases.pruned_values import as_stored_by
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.releases.writers import keeps_both_shapes
from kubectl_crdsafe.schema.defaulting import apply_defaults
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import Pruner
from kubectl_crdsafe.schema.replay import Admission
from kubectl_crdsafe.words import counted

FORCE_ERASES = rule(
    "force-erases-values",
    Severity.BLOCK,
    "Under `--force`, Helm replaces a custom resource that holds values which the chart never stated",
    """People or controllers have set them, and a merge would keep them. Helm 4 calls the flag
    `--force-replace`. Under the waiver they are saved, and the undo brings them back.""",
)
HELM_OVERWRITES_EDIT = rule(
    "helm-overwrites-edit",
    Severity.BLOCK,
    "Helm changes a value that someone else has set in one of the chart's own custom resources",
    """The chart has the last word on what it states, so this only warns, unless a `--rewrite` was to carry
    that value. The object is saved, and the undo brings the edit back.""",
)


def _never_stated(live: Json, before: Json, left: Json) -> Iterator[ObjectPath]:
    """The values that are gone from `left`, whoever or whatever put them there."""
    for path, value, there in missing_values(values_of(live), values_of(left)):
        is_stated = value_at(before, path) is not ABSENT
        if there is ABSENT and not is_stated and not is_blank(value) and path[-1] != LAST_APPLIED:
            yield path


def _overwritten(live: Json, before: Json, after: Json, left: Json) -> Iterator[ObjectPath]:
    """The values that others have set, and that `left` lacks or has otherwise."""
    for path, value, there in missing_values(values_of(live), values_of(left)):
        survives = _is_within(value, there) or (there is ABSENT and is_taken_up(value, before, after))
        if is_edited(live, before, path) and not survives and path[-1] != LAST_APPLIED:
            yield path


def _carried_in_vain(live: Json, before: Json, after: Json, rewritten: Json) -> Iterator[ObjectPath]:
    """The values that a rewrite moves, if the chart then states another value where it has put one."""
    new = missing_values(content(rewritten), content(live))
    if any(not same_json(value, value_at(after, path, value)) for path, value, _ in new):
        for theirs in others_values(live, rewritten):
            if not same_json(theirs.value, theirs.stated[0]) and is_edited(live, before, theirs.path):
                yield theirs.path


def _is_within(items: object, stated: object) -> bool:
    """Whether the chart has taken up all that someone added to a list."""
    if not (isinstance(items, list) and isinstance(stated, list)):
        return False
    return all(any(contains(item, other) for other in stated) for item in items)


@frozen
class _Harm:
    rule: Rule
    message: str
    remedy: str
    severity: Severity = Severity.BLOCK


_UNKNOWN = "the CRD does not know {path}, so {objects} would lose its value"
_NO_PLACE = _Harm(UNKNOWN_FIELD, _UNKNOWN, "Update the CRD first, or correct the manifests.")
_NO_PLACE_BACK = _Harm(
    UNKNOWN_FIELD,
    _UNKNOWN,
    "To take the CRD back too, run the `restore ID --rollback` that the upgrade printed.",
)
_NO_PLACE_IF_ATOMIC = _Harm(
    ROLLBACK_HURTS, f"if the upgrade fails, --atomic sends the old manifests: {_UNKNOWN}", WITHOUT_ATOMIC
)
_FORCED_OUT = _Harm(
    FORCE_ERASES,
    "Helm replaces objects whole, so {objects} would lose the value of {path}",
    "Leave out --force or --force-replace, or have the chart state the value.",
)
_OVERWRITTEN = _Harm(
    HELM_OVERWRITES_EDIT,
    "Helm overwrites what someone else has set in {path}, in {objects}",
    "To keep such a value, have the chart state it. The undo brings it back.",
    Severity.WARN,
)
_CARRIED_IN_VAIN = _Harm(
    HELM_OVERWRITES_EDIT,
    "the rewrite carries what someone else has set in {path} of {objects}, but the chart states another",
    "Set that value in the chart's values too.",
)


@frozen
class _Changed:
    found: LiveObject
    # Its manifest in the installed revision, in the next one, and in the one that a failure goes back to.
    before: Json
    after: Json
    undone: Json | None


@frozen
class _HelmsWrite:
    objects: "OwnObjects"
    # By uid.
    changed: Mapping[str, _Changed]
    # Whether Helm then fails, and takes its write back.
    is_undone: bool = False

    def leaves(self, live: Json) -> Json:
        if (each := self.changed.get(live["metadata"]["uid"])) is None:
            return live
        if not self.is_undone:
            return self.objects.as_left(each, live)
        if each.undone is None:
            return live
        back = replace(each, before=each.after, after=each.undone)
        return self.objects.as_left(back, self.objects.as_left(each, live))


class OwnObjects:
    def __init__(
        self, cluster: Cluster, release: ReleaseTarget, source: Source, assessments: Sequence[Assessment]
    ) -> None:
        self._cluster, self._release, self._going_back = cluster, release, source.going_back
        self._written = {a.comparison.name: a for a in assessments if a.comparison.writes}
        namespace, start = release.default_namespace, release.record
        # Whether the objects hold what `installed` states, which a failed revision leaves open.
        is_settled = start and start.is_deployed and release.before and release.before.last == start.revision
        self._is_settled = bool(is_settled)
        sides = release.installed, source.objects, release.after_failure
        before, after, undone = (by_identity(side, namespace) for side in sides)
        # Both flags make Helm overwrite what others have set, also where the manifest stays as it is.
        resets = release.options.force or (release.options.force_conflicts and release.server_side)
        due = {key: m for key, m in after.items() if not m == before.get(key) == undone.get(key, m)}
        # So does the undo of a server-side run that has failed on such a value, if there is anything to undo.
        if resets or (release.server_side and release.runs_helm and (due or self._written)):
            due = after
        # Most upgrades change no custom resource, and then cost no request here.
        lives = live_objects(Scan(cluster), due.values(), namespace) if due else []
        # The manifest of a cluster-scoped object may name any namespace.
        keys = {(*key[:2], ObjectName("", key[2].name)): key for key in due} | {key: key for key in due}
        pairs = ((found, keys[found.resource.group, found.resource.kind, found.name]) for found in lives)
        self._changed = [_Changed(obj, before.get(key, {}), due[key], undone.get(key)) for obj, key in pairs]
        kinds = {each.found.resource.qualified_name for each in self._changed}
        self._crds = {crd.name: crd for crd in readable_crds(cluster, kinds)}

    @property
    def scope(self) -> Scope:
        changed = {each.found.uid: each for each in self._changed if self._release.runs_helm}
        kinds = dict.fromkeys(each.found.resource.qualified_name for each in changed.values())
        edits = tuple((kind, _HelmsWrite(self, changed)) for kind in kinds)
        undone = tuple((kind, _HelmsWrite(self, changed, is_undone=True)) for kind in kinds)
        return Scope(patched=tuple(each.found for each in changed.values()), edits=edits, edits_undone=undone)

    def as_left(self, each: _Changed, live: Json) -> Json:
        crd = self._crds.get(each.found.resource.qualified_name)
        versions = {side["apiVersion"] for side in (live, each.before, each.after) if side}
        # A webhook may give the manifest another shape than the one that was saved.
        if len(versions) > 1 and not (crd and crd.conversion_webhook is None):
            return live
        if self._release.options.force:
            left = as_replaced(live, each.after)
            left = apply_defaults(Node(crd.schema(group_version_of(live)[1])), left)[0] if crd else left
        else:
            left = as_helm_leaves_it(live, each.before, each.after, server_side=self._release.server_side)
        return self._as_last_time(each, live, left)

    def _as_last_time(self, each: _Changed, live: Json, left: Json) -> Json:
        """What pruning or admission made of a stated value before, it makes of that value again."""
        name, version = each.found.resource.qualified_name, group_version_of(live)[1]
        if (crd := self._crds.get(name)) and (stated := Pruner(crd, version).paths(each.before)):
            coming = self._written[name].comparison.desired if name in self._written else crd
            places = set(map(place_of, stated))
            left = without(left, (p for p in Pruner(coming, version).paths(left) if place_of(p) in places))
        settled = Draft(left)
        for path, value, there in missing_values(content(live), left) if self._is_settled else ():
            is_restated = there is not ABSENT and same_json(there, value_at(each.before, path))
            if is_restated and isinstance(value, str | int | float) and not is_set_by_others(live, path):
                settled.set(path, value)
        return settled.value

    def _hand_edits(self, each: _Changed) -> dict[ObjectPath, _Harm]:
        found, release, options = each.found, self._release, self._release.options
        assessment = self._written.get(found.resource.qualified_name)
        rewrite = assessment and assessment.rewrite
        # Unforced, a server-side apply refuses instead.
        overwrites = release.runs_helm and (options.force_conflicts or not release.server_side)
        has_company = Owners.of({"metadata": found.metadata}).others
        if not (options.force or (has_company and (overwrites or rewrite))):
            return {}
        if (live := self._cluster.get(found.resource, found.name.name, found.name.namespace)) is None:
            return {}
        left = self.as_left(each, live) if live["metadata"]["uid"] == found.uid else live
        harms: dict[ObjectPath, _Harm] = {}
        if overwrites:
            harms |= dict.fromkeys(_overwritten(live, each.before, each.after, left), _OVERWRITTEN)
        if rewrite and rewrite.resource == found.resource:
            paths = _carried_in_vain(live, each.before, each.after, rewrite.leaves(live))
            harms |= dict.fromkeys(paths, _CARRIED_IN_VAIN)
        if options.force:
            harms |= dict.fromkeys(_never_stated(live, each.before, left), _FORCED_OUT)
        return harms

    def findings(self) -> Iterator[Finding]:
        restored = crd_names(self._release.after_failure)
        tallies: defaultdict[tuple[_Harm, str, str], Tally] = defaultdict(Tally)
        for each, edits in zip(self._changed, concurrently(self._hand_edits, self._changed), strict=True):
            name, version = each.found.resource.qualified_name, each.found.resource.version
            assessment = self._written.get(name)
            if not (crd := assessment.comparison.desired if assessment else self._crds.get(name)):
                continue
            lost = ((h, Hit(Effect.LOSES_DATA, version, p, place_of(p), "helm")) for p, h in edits.items())
            hits = {(harm, hit.schema_path): hit for harm, hit in lost}
            # A rewrite keeps both shapes until Helm is done, and a server-side apply is refused whole.
            has_both = assessment and assessment.rewrite and keeps_both_shapes(assessment, self._release)
            is_spared = name in restored or has_both or self._release.server_side
            moves = [(_NO_PLACE_BACK if self._going_back else _NO_PLACE, each.before, each.after)]
            moves += [(_NO_PLACE_IF_ATOMIC, each.after, each.undone)] if each.undone and not is_spared else []
            for harm, before, after in moves:
                hits |= {(harm, hit.schema_path): hit for hit in reversed(_moved_nowhere(crd, before, after))}
            for (harm, place), hit in hits.items():
                tallies[harm, name, format_path(place)].add(each.found.name, hit)
        for (harm, name, path), tally in tallies.items():
            message = harm.message.format(path=path, objects=counted(tally.count, "object"))
            finding = Finding(harm.rule, harm.severity, name, message, harm.remedy, path=path)
            yield with_objects(finding, tally)


def _moved_nowhere(crd: Crd, before: Json, after: Json) -> list[Hit]:
    """The new values that the CRD prunes, if the manifest gives up an old one that it stores."""
    version = group_version_of(after)[1]
    if not before or version not in crd.versions:
        return []
    is_known = group_version_of(before)[1] in crd.versions
    was, now = content(as_stored_by(crd, before) if is_known else before), content(after)
    if not any(there is ABSENT and not is_blank(value) for _, value, there in missing_values(was, now)):
        return []
    lost = (hit for hit in Admission(crd).predict(after).hits if hit.effect is Effect.LOSES_DATA)
    return [hit for hit in lost if not hit.expendable and value_at(before, hit.path) is ABSENT]


def by_identity(
    documents: Sequence[Document], namespace: str, *, built_ins: bool = False
) -> dict[tuple[str, str, ObjectName], Json]:
    templates = (d.manifest for d in documents if HELM_HOOK not in d.helm_annotations)
    manifests = (manifest for manifest in templates if not is_crd(manifest))
    return {
        (group, str(manifest.get("kind")), ObjectName.of(manifest, namespace)): manifest
        for manifest in manifests
        if not is_built_in(group := group_version_of(manifest)[0]) or built_ins
    }
