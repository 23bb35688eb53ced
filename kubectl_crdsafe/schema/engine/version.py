"""One version of a CRD, and the steps that the API server takes an object through at that version."""

from functools import cached_property

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.hits import Effect, Hit, Undecided
from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.schema.engine.node import Node
from kubectl_crdsafe.schema.engine.openapi import Failure, OpenApi, unreadable_patterns
from kubectl_crdsafe.schema.engine.pruning import Loss, prune


class Version:
    def __init__(self, crd: Crd, name: str) -> None:
        self.name = name
        self.root = Node(crd.schema(name))
        self.openapi = OpenApi(self.root)
        self._api_version = f"{crd.group}/{name}"
        # CRDs that were born as v1beta1 can still have pruning switched off, and no schema.
        self.prunes = not crd.spec.get("preserveUnknownFields")

    def receive(self, manifest: Json) -> tuple[Json, list[Loss]]:
        """The object converted to this version without a webhook: re-labelled, then pruned."""
        if manifest.get("apiVersion") != self._api_version:
            manifest = {**manifest, "apiVersion": self._api_version}
        return prune(self.root, manifest) if self.prunes else (manifest, [])

    def invalid(self, failure: Failure) -> Hit:
        return Hit(
            Effect.INVALID, self.name, failure.path, failure.schema_path, failure.keyword, failure.rule
        )

    def lost(self, loss: Loss, *, expendable: bool) -> Hit:
        return Hit(Effect.LOSES_DATA, self.name, loss.path, loss.schema_path, loss.keyword, "", expendable)

    def undecided(self, failure: Failure) -> Undecided:
        return Undecided(self.name, failure.schema_path, failure.keyword, failure.rule, failure.doubt)

    @cached_property
    def unevaluable(self) -> list[Undecided]:
        return [
            Undecided(self.name, node.path, *pattern)
            for node in self.root.walk()
            for pattern in unreadable_patterns(node.schema)
        ]
