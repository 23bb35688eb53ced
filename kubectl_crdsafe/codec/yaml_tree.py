"""Builds JSON trees from the events of PyYAML's C parser, within limits on memory and on the stack.

PyYAML's own loader recurses in C, so deep nesting crashes it, and it takes several times as long.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, compress, islice, repeat
from typing import Any

from yaml import CBaseLoader, MarkedYAMLError
from yaml.events import (
    AliasEvent,
    DocumentEndEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from kubectl_crdsafe.codec import scalars

MAX_BYTES = 128 * 2**20
# Recursive code downstream has 1,000 frames, and orjson writes at most 255 levels.
MAX_DEPTH = 128
_MAX_ALIASED_VALUES = 1_000_000
MAX_DOCUMENTS = 100_000
# Keys, values, and the starts and ends of collections.
_MAX_ELEMENTS = 5_000_000
# Where the next node goes, if not under a known key of the open mapping.
_KEY, _ITEM, _MERGE = object(), object(), object()
_MERGE_TAG = f"{scalars.STANDARD_TAG}merge"


class LimitError(Exception):
    """The input is past a limit, which the message names."""


class TooDeepError(LimitError):
    def __init__(self) -> None:
        super().__init__(f"it nests deeper than the limit of {MAX_DEPTH} levels")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise TooDeepError


class TreeBuilder:
    """Reads the documents of one input, which share its limits."""

    def __init__(self) -> None:
        self._anchors: dict[str, Any] = {}
        self._aliased_values = 0
        self._aliased_characters = 0
        self._allowance = _element_allowance()

    def count_elements(self, count: int) -> None:
        """For a part of the input that another parser reads."""
        next(islice(self._allowance, count, count), None)

    def documents(self, text: bytes) -> list[Any]:
        events: Iterator[Any] = compress(iter(CBaseLoader(text).get_event, None), self._allowance)
        return [self._document(events) for event in events if type(event) is DocumentStartEvent]

    def _document(self, events: Iterator[Any]) -> Any:
        self._anchors.clear()
        collection: Any = []
        slot: Any = _ITEM
        parents: list[tuple[Any, Any]] = []
        value: Any
        try:
            for event in events:
                kind = type(event)
                if kind is ScalarEvent and not (event.tag or event.anchor):
                    if slot is _KEY:
                        slot = event.value if event.style else _plain_key(event.value)
                        continue
                    value = event.value if event.style else _plain_value(event.value)
                elif kind is MappingStartEvent or kind is SequenceStartEvent:
                    parents.append((collection, slot))
                    check_depth(len(parents))
                    collection, slot = ({}, _KEY) if kind is MappingStartEvent else ([], _ITEM)
                    if event.anchor:
                        self._anchors[event.anchor] = collection
                    continue
                elif kind is MappingEndEvent or kind is SequenceEndEvent:
                    value = collection
                    collection, slot = parents.pop()
                elif kind is DocumentEndEvent:
                    break
                else:
                    value = self._rare_node(event, slot, [collection, *(parent for parent, _ in parents)])

                if type(slot) is str:
                    collection[slot] = value
                    slot = _KEY
                else:
                    slot = _place(value, collection, slot)
        except ValueError as error:
            raise MarkedYAMLError(problem=str(error), problem_mark=event.start_mark) from None
        return collection[0]

    def _rare_node(self, event: Any, slot: Any, open_collections: list[Any]) -> Any:
        """An alias, or a scalar with a tag or an anchor."""
        if type(event) is not AliasEvent:
            value = _resolve(event)
            if event.anchor:
                self._anchors[event.anchor] = value
            if slot is _KEY and value == "<<" and (event.implicit[0] or event.tag == _MERGE_TAG):
                return _MERGE
        elif event.anchor not in self._anchors:
            # Not by name, since it may be a password that starts with a star.
            raise ValueError("an alias has no anchor before it in this document; text with a * needs quotes")
        elif any(self._anchors[event.anchor] is collection for collection in open_collections):
            raise ValueError(f"&{event.anchor} contains itself")
        else:
            value = self._copy(self._anchors[event.anchor], len(open_collections))
        return value if slot is _KEY else scalars.json_value(value)

    def _copy(self, value: Any, depth: int) -> Any:
        self._aliased_values += 1
        self._aliased_characters += len(value) if type(value) is str else 0
        if self._aliased_values > _MAX_ALIASED_VALUES or self._aliased_characters > MAX_BYTES:
            limits = f"{_MAX_ALIASED_VALUES:,} values or {MAX_BYTES >> 20} MiB"
            raise LimitError(f"its aliases expand past the limit of {limits}")
        if type(value) is dict:
            check_depth(depth)
            return {self._copy(key, depth): self._copy(item, depth + 1) for key, item in value.items()}
        if type(value) is list:
            check_depth(depth)
            return [self._copy(item, depth + 1) for item in value]
        return value


def _element_allowance() -> Iterator[bool]:
    """True for each element that one input may have. An iterator, so that counting runs at the speed of C."""

    def refuse() -> bool:
        raise LimitError(f"it has more than the limit of {_MAX_ELEMENTS:,} keys, values and brackets")

    return chain(repeat(True, _MAX_ELEMENTS), iter(refuse, False))


def _resolve(event: Any) -> scalars.Scalar:
    if event.tag:
        return scalars.resolve_tagged(event.value, event.tag)
    return event.value if event.style else scalars.resolve_plain(event.value)


# The caches also make repeated words share one string.
@lru_cache(maxsize=4096)
def _plain_key(text: str) -> object:
    return _MERGE if text == "<<" else scalars.json_key(scalars.resolve_plain(text))


@lru_cache(maxsize=4096)
def _plain_value(text: str) -> scalars.Scalar:
    return scalars.json_value(scalars.resolve_plain(text))


def _place(value: Any, collection: Any, slot: Any) -> Any:
    """Takes an item, a key or mappings to merge, and returns the next slot."""
    if slot is _ITEM:
        collection.append(value)
        return _ITEM
    if slot is _KEY:
        return _MERGE if value is _MERGE else scalars.json_key(value)
    # Unlike in the YAML specification, a merge overwrites the keys that come before it.
    for mapping in reversed(value) if type(value) is list else [value]:
        if type(mapping) is not dict:
            raise ValueError("<< takes a mapping or a list of mappings")
        collection.update(mapping)
    return _KEY
