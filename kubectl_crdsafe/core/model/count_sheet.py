"""The count so far. It holds names and numbers, never objects."""

from collections import defaultdict
from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.findings import MAX_LISTED_OBJECTS, AffectedObject
from kubectl_crdsafe.kube.objects import ObjectName, Resource
from kubectl_crdsafe.kube.paths import ObjectPath, SchemaPath, format_path, place_of
from kubectl_crdsafe.schema.hits import Effect


@dataclass
class Losers:
    count: int = 0
    objects: list[AffectedObject] = field(default_factory=list)


@dataclass
class CountSheet:
    objects: int = 0
    changed_by_others: int = 0
    # By kind and path. The path of a whole object is empty.
    losses: defaultdict[tuple[str, str], Losers] = field(default_factory=lambda: defaultdict(Losers))
    hurt: set[int] = field(default_factory=set)
    # The kinds whose values were compared at a version before that stopped being served.
    compared: set[Resource] = field(default_factory=set)

    def note_loss(self, kind: str, name: ObjectName, paths: list[ObjectPath]) -> None:
        """The empty path stands for the whole object."""
        self.hurt.add(hash((kind, name)))
        firsts = {_spelled(place_of(p)): p for p in paths[::-1]}
        for place, path in firsts.items():
            losers = self.losses[kind, place]
            loser = AffectedObject(name, _spelled(path), Effect.LOSES_DATA)
            if loser not in losers.objects:
                losers.count += 1
                losers.objects += [loser][: MAX_LISTED_OBJECTS - len(losers.objects)]


def _spelled(path: SchemaPath | ObjectPath) -> str:
    return format_path(path) if path else ""
