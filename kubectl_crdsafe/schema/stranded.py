"""Values that only an older stored version can show.

Without a webhook, an object keeps the shape that it was stored in. If the storage version has moved on to a
schema without some field, the value is still there at the old version, until the object's next write.
"""

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.kube.paths import ObjectPath
from kubectl_crdsafe.schema.engine.node import Node
from kubectl_crdsafe.schema.engine.pruning import prune


class Stranded:
    def __init__(self, crd: Crd) -> None:
        usual = crd.readable_version or crd.storage_version
        self._usual = Node(crd.schema(usual))
        prunes = crd.conversion_webhook is None and not crd.spec.get("preserveUnknownFields")
        older = (name for name in crd.stored_versions if prunes and name in crd.served_versions)
        # The versions at which an object may show more than at the one that it is usually read at.
        self.versions = [name for name in older if crd.schema(name) != crd.schema(usual)]

    def paths(self, manifest: Json) -> set[ObjectPath]:
        return {loss.path for loss in prune(self._usual, manifest)[1]}
