"""Finds items of a list, and paths among many, without comparing each with every other.

One object can hold tens of thousands of items, and a change can touch them all.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from kubectl_crdsafe.kube.objects import ObjectPath, SchemaPath

# A set of positions in a list, as the bits of a number, which makes even large ones quick to intersect.
Positions = int
ANYWHERE: Positions = -1
# The positions of a rarer trait are quick to work out again, and there are too many such traits to keep.
_COMMON = 8


class Catalog:
    """The items of a list, by their traits."""

    def __init__(self, traits_of_each: Iterable[Iterable[Hashable]]) -> None:
        self._holders = defaultdict[Hashable, set[int]](set)
        self._common: dict[Hashable, Positions] = {}
        for position, traits in enumerate(traits_of_each):
            for trait in traits:
                self._holders[trait].add(position)

    def having(self, trait: Hashable) -> Positions:
        if (found := self._common.get(trait)) is None:
            holders = self._holders.get(trait, ())
            found = sum(1 << position for position in holders)
            if len(holders) >= _COMMON:
                self._common[trait] = found
        return found

    def having_all(self, traits: Iterable[Hashable], among: Positions = ANYWHERE) -> Positions:
        for trait in traits:
            if not (among := among & self.having(trait)):
                break
        return among


def each_position(positions: Positions) -> Iterator[int]:
    """From the lowest."""
    while positions:
        rest = positions & (positions - 1)
        yield (positions ^ rest).bit_length() - 1
        positions = rest


class PathSet:
    """A path counts as below itself, and as above itself."""

    def __init__(self, paths: Iterable[ObjectPath | SchemaPath]) -> None:
        self._paths = set(paths)

    @cached_property
    def _tops(self) -> set[ObjectPath | SchemaPath]:
        return {path[:end] for path in self._paths for end in range(len(path) + 1)}

    def has_above(self, path: ObjectPath | SchemaPath) -> bool:
        return bool(self._paths) and any(path[:end] in self._paths for end in range(len(path) + 1))

    def has_below(self, path: ObjectPath | SchemaPath) -> bool:
        return path in self._tops

    def touches(self, path: ObjectPath | SchemaPath) -> bool:
        return self.has_below(path) or self.has_above(path)
