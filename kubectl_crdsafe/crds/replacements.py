"""What a Helm upgrade leaves of the custom resources that the chart itself states.

A change does not hurt an object that the same upgrade fixes or removes, but Helm may take away values that
others have set in it. Throughout, `before` and `after` are the manifests of the two revisions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field

from kubectl_crdsafe.core.steps import Edit
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.field_owners import as_applied, as_helm_leaves_it, is_set_by_others
from kubectl_crdsafe.kube.markers import BOTH_SHAPES, HELM_HOOK, is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, ObjectPath, group_version_of
from kubectl_crdsafe.kube.values import (
    ABSENT,
    contains,
    content,
    is_blank,
    missing_values,
    same_json,
    value_at,
)
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.replay import Replay


@frozen
class Redeployment:
    """The manifests that a deployer goes from and to, along with the CRDs."""

    before: tuple[Document, ...] = ()
    after: tuple[Document, ...] = ()
    # For a manifest that names none.
    namespace: str = ""
    server_side: bool = False
    # Where the manifests are applied without Helm: the field managers that the deployer stands for.
    applies_as: tuple[str, ...] = ()
    # By CRD, where other steps edit its objects: a live object as they leave it.
    edits: Mapping[str, Edit] = field(default_factory=dict)
    # What a message calls it.
    called: str = ""


class Replacements:
    """The objects of one CRD that a redeployment rewrites or removes."""

    def __init__(self, crd: Crd, redeployment: Redeployment | None = None) -> None:
        self._namespaced = crd.resource("").namespaced
        self._how = redeployment or Redeployment()
        self.called = self._how.called
        self._before = self._by_name(instances(self._how.before, crd))
        self._after = self._by_name(instances(self._how.after, crd))

    def _by_name(self, documents: list[Document]) -> dict[ObjectName, Json]:
        manifests = (d.manifest for d in documents if HELM_HOOK not in d.helm_annotations)
        return {self.name_of(manifest): manifest for manifest in manifests}

    def name_of(self, manifest: Json, from_files: bool = False) -> ObjectName:
        name = ObjectName.of(manifest, "" if from_files else self._how.namespace)
        return name if self._namespaced else ObjectName("", name.name)

    def applies(self, live: Json) -> bool:
        return ObjectName.of(live) in self._after

    def holds(self, manifest: Json) -> bool:
        return self._before.get(self.name_of(manifest)) == manifest

    def new_shapes(self, live: Crd) -> dict[ObjectName, dict[ObjectPath, object]]:
        """The values that the next manifests state, and that the installed ones lack."""
        shapes = {}
        for name, after in self._after.items():
            before = self._before.get(name, {})
            # After a first try the two are alike, and the CRD's mark is all that tells of it.
            known = {} if BOTH_SHAPES in live.annotations else content(before)
            if live.conversion_webhook is None or group_version_of(after)[1] == live.readable_version:
                new = missing_values(content(after), {key: {} for key in content(after)} | known)
                shapes[name] = {
                    path: value for path, value, there in new if there is ABSENT and not is_blank(value)
                }
        return shapes

    def fixed(self, live: Json, hits: Sequence[Hit], replay: Replay) -> list[Hit]:
        """The hits that are gone once Helm has written the object."""
        name = ObjectName.of(live)
        if name not in self._before:
            return []
        if name not in self._after:
            return [] if is_kept(live) else list(hits)
        if self._how.server_side and any(map(_stops_server_side_apply, hits)):
            return []
        before, after = self._before[name], self._after[name]
        if self._how.applies_as:
            afterwards = as_applied(live, before, after, self._how.applies_as)
        else:
            afterwards = as_helm_leaves_it(live, before, after, server_side=self._how.server_side)
        remaining = {(hit.effect, hit.path) for hit in replay.predict(afterwards).hits}
        # The chart gives up its own value, and not one that someone has set in its place.
        edits = (hit.path for hit in hits if is_edited(live, before, hit.path))
        overridden = (path for path in edits if not is_taken_up(value_at(live, path), before, after))
        remaining |= {(Effect.LOSES_DATA, path) for path in overridden}
        return [hit for hit in hits if (hit.effect, hit.path) not in remaining]


def _stops_server_side_apply(hit: Hit) -> bool:
    """The server must first parse the stored object by the new schema, and a wrong type stops that."""
    return hit.effect is Effect.INVALID and hit.keyword == "type"


def is_edited(live: Json, before: Json, path: ObjectPath) -> bool:
    value, stated = value_at(live, path), value_at(before, path)
    is_filler = stated is ABSENT and is_blank(value)
    # The journal's copies do not say who has set what.
    is_theirs = "managedFields" not in live["metadata"] or is_set_by_others(live, path)
    return is_theirs and not (is_filler or contains(value, stated))


def is_taken_up(value: object, before: Json, after: Json) -> bool:
    """Whether the chart now states that value itself, perhaps under another name."""
    return any(same_json(value, new) for _, new, _ in missing_values(content(after), content(before)))
