"""One pass over a kind's objects. It keeps counts, names and a few samples."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.crds.rules.classify import shown
from kubectl_crdsafe.features.audit.model.state import HeldObjects
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource
from kubectl_crdsafe.kube.paths import format_path
from kubectl_crdsafe.schema.hits import Effect

_SAMPLES = 5


class ObjectCensus:
    def __init__(self, crd: Crd) -> None:
        self._crd = crd
        # None until every object has been read, which also shows that the server can decode them all.
        self.count: int | None = None
        self.first: ObjectName | None = None
        # By finalizer and namespace.
        self.held: dict[tuple[str, str], HeldObjects] = defaultdict(HeldObjects)
        self.invalid: dict[str, Tally] = defaultdict(Tally)
        # Why some checks could not be evaluated.
        self.undecided: set[str] = set()

    def take(self, cluster: Cluster, *, validate: bool) -> None:
        crd = self._crd
        if crd.readable_version is None or crd.condition("Established").get("status") != "True":
            return
        resource, count = crd.resource(crd.readable_version), 0
        check = self._validator(cluster.minor) if validate else None
        for item in cluster.list(resource, metadata_only=not validate):
            count += 1
            self.first = self.first or ObjectName.of(item)
            if item["metadata"].get("finalizers"):
                self._note_finalizers(resource, item)
            if check:
                check(item)
        self.count = count

    def _note_finalizers(self, resource: Resource, item: Json) -> None:
        found = LiveObject.of(resource, item)
        for finalizer in found.add_on_finalizers:
            held = self.held[finalizer, found.name.namespace]
            held.tally.add(found.name)
            held.samples += [found] if len(held.samples) < _SAMPLES else []
            held.any_deleting |= found.deleting

    def _validator(self, server_minor: int) -> Callable[[Json], None]:
        # Imported late: the engine takes longer to load than most runs of `status` take.
        from kubectl_crdsafe.schema.engine.consequences import consequence, is_enforced
        from kubectl_crdsafe.schema.engine.replay import Admission

        crd = self._crd
        admission = cache(lambda: Admission(crd))

        def check(item: Json) -> None:
            prediction, failed = admission().predict(item), {}
            for hit in prediction.hits:
                if hit.effect is Effect.INVALID and is_enforced(hit, crd, server_minor):
                    test = shown(hit.rule) if hit.rule else f"`{hit.keyword}`"
                    what = f"{format_path(hit.schema_path)} fails {test}"
                    failed[f"{what}, so {consequence(hit, crd, server_minor)}"] = hit
            for message, hit in failed.items():
                self.invalid[message].add(ObjectName.of(item), hit)
            self.undecided.update(f"{format_path(c.schema_path)}: {c.reason}" for c in prediction.undecided)

        return check
