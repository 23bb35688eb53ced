"""Makes an object of one CRD into an object of another, and checks it against that one's schema."""

from collections.abc import Iterable
from dataclasses import replace

from kubectl_crdsafe.crds.decide.accounting import Account
from kubectl_crdsafe.crds.decide.rewriter import harmful, result_of, without_new_nulls
from kubectl_crdsafe.crds.model.drops import Drop, Program
from kubectl_crdsafe.features.restore.model.move import Copy
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import Json, Resource
from kubectl_crdsafe.kube.values import ABSENT, contains, content, values_of, with_value
from kubectl_crdsafe.schema.engine.node import Node
from kubectl_crdsafe.schema.engine.replay import Admission
from kubectl_crdsafe.schema.engine.version import Version
from kubectl_crdsafe.schema.hits import Effect, Hit


class Copier:
    def __init__(
        self,
        old_schema: Json,
        new: Crd,
        target: Resource,
        program: Program | None,
        namespace: str,
        server_minor: int,
    ) -> None:
        """`namespace` is for objects that have had none."""
        self._new, self._target, self._program = new, target, program
        self._namespace, self._minor = namespace, server_minor
        self._old, self._admission = Node(old_schema), Admission(new)
        # Without a webhook, the storage version prunes too.
        names = [target.version, *([new.storage_version] if new.conversion_webhook is None else [])]
        self._versions = [Version(new, name) for name in dict.fromkeys(names)]

    def __call__(self, original: Json) -> Copy:
        target, was = self._target, original["metadata"]
        metadata = {key: was[key] for key in ("name", "namespace", "labels", "annotations") if key in was}
        if target.namespaced:
            metadata.setdefault("namespace", self._namespace)
        head: Json = {"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata}
        manifest: Json = head | {key: value for key, value in content(original).items() if key != "status"}
        dropped: tuple[Drop, ...] = ()
        if self._program:
            # A change of scope can make names collide, and leaves open where an object belongs.
            free = ("name", "namespace") if target.namespaced != ("namespace" in was) else ()
            result = result_of(self._program, manifest, free)
            if isinstance(result, str):
                return Copy(manifest, fault=result)
            account = Account(self._program, manifest, result, self._old, self._versions[0].root)
            hurts = self._checked(manifest).hits
            if fault := account.null_fault(hurts):
                return Copy(manifest, fault=fault)
            manifest, dropped = without_new_nulls(manifest, result), account.drops(hurts)
        if not target.namespaced:
            manifest["metadata"].pop("namespace", None)
        return replace(self._checked(manifest), dropped=dropped)

    def _checked(self, manifest: Json) -> Copy:
        prediction = self._admission.predict(manifest)
        hits: list[Hit] = [hit for hit in prediction.hits if hit.effect is Effect.INVALID]
        for version in self._versions:
            manifest, losses, _, _ = version.decode(manifest)
            hits += (version.lost(loss, expendable=loss.value is None) for loss in losses)
        pruned = {**manifest, "apiVersion": self._target.api_version}
        return Copy(pruned, tuple(harmful(hits, self._new, self._minor)), prediction.undecided)


def has_its_marks(twin: Json, copy: Copy) -> bool:
    """Labels and annotations, such as an external ID."""
    marks = values_of(copy.manifest)["metadata"]
    return contains(values_of(twin)["metadata"], with_value(marks, ("annotations", LAST_APPLIED), ABSENT))


def predecessor(new: Crd, candidates: Iterable[Crd]) -> Crd | None:
    """The CRD that `new` has replaced: by another scope or kind, else by another plural, else group."""

    def closeness(old: Crd) -> int:
        if old.name == new.name:
            return 3 if (old.kind, old.spec["scope"]) != (new.kind, new.spec["scope"]) else 0
        return (old.kind == new.kind) * (1 + (old.group == new.group))

    return max(filter(closeness, candidates), key=closeness, default=None)
