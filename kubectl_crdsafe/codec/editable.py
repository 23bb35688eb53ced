"""A user's file, to change values in and keep every other byte.

It is read a document at a time, so that a template in it does not hide the manifests around it. No edit is
trusted until the loader has read it back as the value that was wanted.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from yaml import YAMLError

from kubectl_crdsafe.codec.yaml_edit import respelled
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.codec.yaml_marks import Lines, Span, outline
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import ObjectPath
from kubectl_crdsafe.kube.values import same_json, value_at, with_value

_BEFORE_SEPARATOR = re.compile(r"^(?=---)", re.MULTILINE)
_BYTE_ORDERS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
UNEDITABLE = (
    "its text cannot be edited to mean just that, as happens with aliases, merge keys and repeated keys"
)

# The wanted value at each place, which is a document's index and a path in it.
Changes = Mapping[ObjectPath, Any]


@dataclass(eq=False)
class Part:
    """The text from one `---` to the next."""

    text: str
    line: int
    # The index of its first document, and what its documents mean.
    index: int
    values: list[Any] = field(default_factory=list)
    is_readable: bool = False

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.text)

    @cached_property
    def _repeated(self) -> list[ObjectPath]:
        return [
            path for index, span in enumerate(outline(self.text)) for path in _repeated_in(span, (index,))
        ]

    def edited(self, changes: Changes) -> tuple[str, list[ObjectPath]]:
        """With as many of the changes as can be made. A try for each item of a long list would be slow."""
        text, made, refused = self.text, dict[ObjectPath, Any](), []
        batches = [list(changes)] if changes else []
        while batches:
            batch = batches.pop()
            wanted = made | {place: changes[place] for place in batch}
            if (tried := self._exactly(wanted)) is not None:
                text, made = tried, wanted
            elif half := len(batch) // 2:
                batches += batch[half:], batch[:half]
            else:
                refused += batch
        return text, refused

    def _exactly(self, changes: Changes) -> str | None:
        wanted = self.values
        for place, value in changes.items():
            wanted = with_value(wanted, (int(place[0]) - self.index, *place[1:]), value)
        with suppress(InputError, YAMLError):
            # Reading back cannot show what has become of an overwritten key's text and comments.
            if not all(same_json(value_at(self.values, at), value_at(wanted, at)) for at in self._repeated):
                return None
            text = respelled(self.text, self.values, wanted)
            if same_json(load_documents(text, ""), wanted):
                return text
        return None


def _repeated_in(span: Span, path: ObjectPath) -> Iterator[ObjectPath]:
    """The keys that a mapping has more than once."""
    values = span.children[1::2] if span.kind is dict else span.children
    seen = set[str | int]()
    for index, value in enumerate(values):
        step = span.children[2 * index].name if span.kind is dict else index
        yield from [(*path, step)] if step in seen else _repeated_in(value, (*path, step))
        seen.add(step)


class Editable:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._encoding = _BYTE_ORDERS.get(data[:2], "utf-8")
        try:
            text, self._is_text = data.decode(self._encoding), True
        except UnicodeDecodeError:
            text, self._is_text = data.decode(self._encoding, "replace"), False
        self.text = text.removeprefix("\ufeff")
        self._mark = text[: len(text) - len(self.text)]

    @cached_property
    def parts(self) -> list[Part]:
        parts, line, index = [], 1, 0
        for text in _BEFORE_SEPARATOR.split(self.text):
            parts.append(part := Part(text, line, index))
            if self._is_text:
                with suppress(InputError):
                    part.values, part.is_readable = load_documents(text, ""), True
            line, index = line + text.count("\n"), index + len(part.values)
        return parts

    @cached_property
    def values(self) -> list[Any]:
        return [value for part in self.parts for value in part.values]

    @cached_property
    def _holders(self) -> list[Part]:
        """The part of each document."""
        return [part for part in self.parts for _ in part.values]

    def line_of(self, place: ObjectPath) -> int:
        part = self._holders[int(place[0])]
        return part.line + max(part.lines.of((int(place[0]) - part.index, *place[1:])) - 1, 0)

    def edited(self, changes: Changes) -> tuple[bytes, list[ObjectPath]]:
        """The file with these changes, and the places of those that could not be made."""
        texts, refused = [self._mark], []
        by_part: dict[Part, dict[ObjectPath, Any]] = defaultdict(dict)
        for place, value in changes.items():
            by_part[self._holders[int(place[0])]][place] = value
        for part in self.parts:
            text, places = part.edited(by_part[part])
            refused += places
            texts.append(text)
        return "".join(texts).encode(self._encoding) if changes else self.data, refused
