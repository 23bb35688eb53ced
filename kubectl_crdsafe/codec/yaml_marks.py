"""Where each value stands in a text of YAML or JSON that `yaml_load` has read.

Loading keeps no positions, since that would slow every CRD. The few texts that need them are parsed again.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from kubectl_crdsafe.codec import scalars
from kubectl_crdsafe.kube.objects import ObjectPath

_SEPARATOR = re.compile(r"^---.*\n?", re.MULTILINE)
_SPACE = re.compile(r"\s*")


@dataclass(eq=False)
class Span:
    """A value, with its anchor and tag. Positions count characters."""

    start: int
    end: int
    # `dict` or `list` for a collection, `str` for any scalar, and None for an alias.
    kind: type | None
    # A scalar's quote, `|` or `>`, and what it says.
    style: str = ""
    says: str = ""
    is_flow: bool = False
    # In a mapping, keys and values take turns.
    children: list["Span"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What it means as a key."""
        return (
            self.says
            if self.style
            else scalars.json_key(scalars.resolve_plain(self.says) if self.says else "")
        )

    def nearest(self, path: ObjectPath) -> int:
        """Where the key or item at `path` starts, or the last one on the way there that is spelled out."""
        span, start = self, self.start
        for step in path:
            keys = span.children[::2] if span.kind is dict else []
            if at := [2 * index for index, key in enumerate(keys) if key.name == step]:
                span, start = span.children[at[-1] + 1], span.children[at[-1]].start
            elif span.kind is list and isinstance(step, int) and step < len(span.children):
                span = span.children[step]
                start = span.start
            else:
                break
        return start


def outline(text: str) -> list[Span]:
    """One for each document that `load_documents` gives. The text has no byte order mark."""
    cuts = [0, *(at for found in _SEPARATOR.finditer(text) for at in found.span()), len(text)]
    parts = (
        each for start, end in zip(cuts[::2], cuts[1::2], strict=True) for each in _parts(text, start, end)
    )
    spans = (span for start, part in parts for span in _documents(part, start))
    return [s for s in spans if s.kind is not str or s.style or scalars.resolve_plain(s.says) is not None]


class Lines:
    def __init__(self, text: str) -> None:
        self._breaks = [found.start() for found in re.finditer("\n", text)]
        try:
            self._spans = outline(text)
        except yaml.YAMLError:
            # A little of JSON is not YAML, such as a line break before a colon.
            self._spans = []

    def of(self, place: ObjectPath) -> int:
        """A place is a document's index and a path in it. 0 where the line cannot be told."""
        if not self._spans:
            return 0
        return bisect_left(self._breaks, self._spans[int(place[0])].nearest(place[1:])) + 1


def _parts(text: str, start: int, end: int) -> list[tuple[int, str]]:
    """JSON values may follow each other with nothing between them, which YAML does not allow."""
    values, at = [], start
    try:
        while (space := _SPACE.match(text, at, end)) and (at := space.end()) < end:
            stop = json.JSONDecoder().raw_decode(text, at)[1]
            values.append((at, text[at:stop]))
            at = stop
    except ValueError:
        return [(start, text[start:end])]
    return values


def _events(part: str) -> list[Any]:
    """Escapes that only JSON or Go allow are blanked, which moves nothing."""
    while True:
        try:
            return list(yaml.parse(part, Loader=yaml.CBaseLoader))
        except yaml.MarkedYAMLError as error:
            if "escape" not in str(error.problem) or not error.problem_mark:
                raise
            at = part.rindex("\\", 0, error.problem_mark.index + 1)
            part = f"{part[:at]}_{part[at + 1 :]}"


def _documents(part: str, offset: int) -> Iterator[Span]:
    open_spans: list[Span] = []
    for event in _events(part):
        start, end = offset + event.start_mark.index, offset + event.end_mark.index
        if isinstance(event, yaml.CollectionStartEvent):
            kind = dict if isinstance(event, yaml.MappingStartEvent) else list
            open_spans.append(Span(start, end, kind, is_flow=bool(event.flow_style)))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            span = open_spans.pop()
            # The parser ends a block where the next thing starts, which is after any comments.
            span.end = end if span.is_flow else span.children[-1].end
        elif isinstance(event, yaml.ScalarEvent):
            if event.style in ("|", ">"):
                end = start + len(part[start - offset : end - offset].rstrip())
            span = Span(start, end, str, event.style or "", event.value)
        elif isinstance(event, yaml.AliasEvent):
            span = Span(start, end, None)
        else:
            continue
        if open_spans:
            open_spans[-1].children.append(span)
        else:
            yield span
