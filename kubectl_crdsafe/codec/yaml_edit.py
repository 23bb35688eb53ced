"""Spells a changed value in the text that held the old one, and leaves all else as it is.

A renamed key is edited where it stands, and a moved value takes its own text and comments along. What is new
is written in the style of its neighbours. Aliases and merge keys are never edited, so the result may not mean
what was wanted: `editable.py` reads it again to find out.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any

import orjson

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_marks import Span, outline
from kubectl_crdsafe.kube.objects import ObjectPath
from kubectl_crdsafe.kube.values import ABSENT, same_json, value_at

_BREAK = re.compile(r"\r\n|\n|\r")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_UP_TO_DASH = re.compile(r"(?:\s|#[^\r\n]*[\r\n]|[&!]\S*\s)*(?=-)")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_TAG = re.compile(r"(?<!\S)!\S*\s+")
_COMMENT = re.compile(r"[ \t]+#[^\r\n]*")
# A key, then any comments, then the key's own margin.
_OPENING = r"^( *)[^\s#-].*:(?:[ \t\r]*(?:#.*)?\n)+\1"
_INDENT = re.compile(_OPENING + r"( +)[^\s#-]|[{\[]\r?\n([ \t]+)", re.MULTILINE)
_INDENTED_LIST = re.compile(_OPENING + " +- ", re.MULTILINE)
_SAFE_IN_FLOW = re.compile(r"[\w./][\w./-]*")


@dataclass(eq=False)
class _Member:
    """A key with its value, or an item. In a block, it owns the comments just above it and after it."""

    path: ObjectPath
    key: Span | None
    span: Span
    value: Any
    is_flow: bool
    # Where those comments start, where its key or dash does, and where it ends.
    head: int
    start: int
    stop: int


# A member of the new collection: the old one that it continues, if any, then its key or index and its value.
# The value of an old member that has no successor is ABSENT.
_Slot = tuple[_Member | None, str | int, Any]


def respelled(text: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    """`old` is what the documents in `text` mean, and `new` what they are to mean."""
    for span, was, now in reversed(list(zip(outline(text), old, new, strict=True))):
        if not same_json(was, now):
            editor = _Editor(text)
            # One pass finds what goes, the next where it turns up, and the last takes its comments along.
            for _ in range(3):
                start, end, spelled = editor.in_place(span, (), was, now)
            text = text[:start] + spelled + text[end:]
    return text


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._break = found[0] if (found := _BREAK.search(text)) else "\n"
        indents = _INDENT.search(text)
        self._indent = (indents[2] or indents[3]) if indents else "  "
        self._has_indented_lists = bool(_INDENTED_LIST.search(text))
        # The members that leave their place, and those of them that have turned up elsewhere.
        self._gone: dict[ObjectPath, _Member] = {}
        self._moved: set[ObjectPath] = set()
        # Those whose value alone has, as an item for a key or the other way round.
        self._recast: set[ObjectPath] = set()

    def in_place(self, span: Span, path: ObjectPath, old: Any, new: Any) -> tuple[int, int, str]:
        """The stretch of text to replace, and with what."""
        if span.kind is None or same_json(old, new):
            return span.start, span.start, ""
        if not _keeps_form(span, new):
            spelled = self._inline(path, new, span, self._margin(span.start))
            return span.start, span.end, self._properties(span, old, new) + spelled
        members = self._members(span, path, old)
        slots = _paired_keys(members, old, new) if span.kind is dict else _paired_items(members, new)
        self._lose(member for member, _, value in slots if member and value is ABSENT)
        join = self._flow if span.is_flow else self._block
        return members[0].head, members[-1].stop, join(members, path, slots)

    def _properties(self, span: Span, old: Any, new: Any) -> str:
        """Its anchor, and its tag unless that would give the new value the old type."""
        own = _matched(_PROPERTIES, self._text, span.start, span.end)
        return own if type(old) is type(new) else _TAG.sub("", own)

    def _members(self, span: Span, path: ObjectPath, value: Any) -> list[_Member]:
        members: list[_Member] = []
        is_mapping, floor = span.kind is dict, span.start
        for index, child in enumerate(span.children[1::2] if is_mapping else span.children):
            key = span.children[2 * index] if is_mapping else None
            start = head = key.start if key else child.start
            stop = child.end
            if not span.is_flow:
                start = start if key else floor + len(_matched(_UP_TO_DASH, self._text, floor))
                head = self._first_comment(start, floor if members else 0)
                floor = stop = stop + len(_matched(_REST_OF_LINE, self._text, stop))
            # Only under a key that a later one overwrites can the text have more than the value.
            own = value_at(value, (key.name if key else index,), None)
            members.append(
                _Member((*path, key.name if key else index), key, child, own, span.is_flow, head, start, stop)
            )
        return members

    def _lose(self, members: Iterable[_Member]) -> None:
        for member in members:
            self._gone[member.path] = member
            if member.span.kind is type(member.value):
                self._lose(self._members(member.span, member.path, member.value))

    def _source(self, path: ObjectPath, value: Any) -> _Member | None:
        """The member that this new one has come from, if it seems to have."""

        def likeness(member: _Member) -> tuple[bool, bool, int]:
            shared = sum(one == other for one, other in zip(member.path, path, strict=False))
            return same_json(member.value, value), member.path[-1] == path[-1], shared

        fitting = (
            member
            for member in self._gone.values()
            if member.span.kind and isinstance(path[-1], str) == bool(member.key)
            if same_json(member.value, value)
            or (member.key and member.path[-1] == path[-1] and _are_alike(member.value, value))
        )
        if found := max(fitting, key=likeness, default=None):
            self._moved.add(found.path)
        return found

    def _block(self, members: list[_Member], path: ObjectPath, slots: list[_Slot]) -> str:
        text, margin = self._text, " " * self._column(members[0].start)
        gaps = {after: text[before.stop : after.head] for before, after in pairwise(members)}
        joint, spelled = self._break + margin, ""
        for member, name, value in slots:
            gap = gaps.get(member, joint) if member else joint
            if member is None:
                spelled += gap + self._new_member((*path, name), value, margin)
            elif value is not ABSENT:
                spelled += gap + self._continued(member, name, value)
            else:
                # A comment above a deleted line may be about more than that line.
                stays = gap + ("" if member.path in self._moved else text[member.head : member.start])
                spelled += stays[: max(found.start() for found in _BREAK.finditer(stays))]
        return spelled.lstrip()

    def _flow(self, members: list[_Member], path: ObjectPath, slots: list[_Slot]) -> str:
        text, first = self._text, members[0]
        margin, is_tall = self._margin(first.start), self._opens_line(first.start)
        gaps = {before: text[before.stop : after.start] for before, after in pairwise(members)}
        joint = f",{self._break}{margin}" if is_tall else ", "
        spelled, gap = "", ""
        for member, name, value in slots:
            if value is not ABSENT:
                new = (*path, name), value, margin, is_tall
                spelled += gap + (self._continued(member, name, value) if member else self._new_in_flow(*new))
                gap = gaps.get(member, joint) if member else joint
        # The comment after what is now the last member needs its line break.
        return spelled + gap if "#" in gap else spelled

    def _continued(self, member: _Member, name: str | int, value: Any) -> str:
        """The member's own text, with this key and value."""
        text, key, span = self._text, member.key, member.span
        opened = key.end if key else member.start + (not member.is_flow)
        opening = text[member.head : opened]
        if key and name != key.name:
            opening = text[member.head : key.start] + self._properties(key, key.name, name)
            opening += self._scalar(name, key, in_flow=member.is_flow)
        path = (*member.path[:-1], name)
        if span.kind is None or same_json(member.value, value):
            return opening + text[opened : member.stop]
        keeps_form = _keeps_form(span, value)
        if not keeps_form and (member.value or value) and not _are_alike(member.value, value):
            self._lose([member])
        if span.style == "|" and isinstance(value, str) and (lines := self._literal(span, value)):
            return opening + text[opened : span.start] + lines
        is_one_line = span.start < span.end and span.style not in ("|", ">") and not _is_filled(value)
        if (
            keeps_form
            or member.is_flow
            or (span.is_flow and span.children)
            or (is_one_line and not span.children)
        ):
            start, end, spelled = self.in_place(
                span, path if not keeps_form else member.path, member.value, value
            )
            return opening + text[opened:start] + spelled + text[end : member.stop]
        below = self._new_value(path, value, " " * self._column(member.start))
        comment = _COMMENT.search(
            _matched(_REST_OF_LINE, text, opened if span.children or span.style in ("|", ">") else span.end)
        )
        first = _matched(_REST_OF_LINE, below, 0)
        kept = (
            comment[0]
            if comment and member.path not in self._moved | self._recast and not (span.children and not key)
            else ""
        )
        return opening + (":" if key else "") + first + kept + below[len(first) :]

    def _new_member(self, path: ObjectPath, value: Any, margin: str) -> str:
        name, source = path[-1], self._source(path, value)
        if source and not source.is_flow:
            return self._shifted(
                self._as_moved(source, name, value), len(margin) - self._column(source.start)
            )
        opening = f"{self._scalar(name)}:" if isinstance(name, str) else "-"
        if source and source.span.start < source.span.end and same_json(source.value, value):
            own = self._text[source.span.start : source.span.end]
            return f"{opening} {self._shifted(own, len(margin) - len(self._margin(source.start)))}"
        return opening + self._new_value(path, value, margin)

    def _as_moved(self, source: _Member, name: str | int, value: Any) -> str:
        """Nothing within it can come from the member itself."""
        del self._gone[source.path]
        spelled = self._continued(source, name, value)
        self._gone[source.path] = source
        return spelled

    def _new_value(self, path: ObjectPath, value: Any, margin: str) -> str:
        """What follows the colon or the dash, in a block."""
        if not _is_filled(value):
            return f" {self._as_recast(path, value) or self._scalar(value)}"
        is_item = isinstance(path[-1], int)
        is_flush = isinstance(value, list) and not self._has_indented_lists
        margin += "  " if is_item else "" if is_flush else " " * len(self._indent)
        joint = self._break + margin
        lines = (self._new_member((*path, name), each, margin) for name, each in _entries(value))
        return (" " if is_item else joint) + joint.join(lines)

    def _as_recast(self, path: ObjectPath, value: Any) -> str:
        """The text and comment of a scalar that has gone into a list, or come out of one."""
        for member in self._gone.values():
            is_recast = isinstance(path[-1], str) != bool(member.key) and member.path not in self._moved
            if is_recast and member.span.kind and not member.is_flow and same_json(member.value, value):
                own = self._text[member.span.start : member.stop]
                if member.span.start < member.span.end and not _BREAK.search(own):
                    self._recast.add(member.path)
                    return own
        return ""

    def _new_in_flow(self, path: ObjectPath, value: Any, margin: str, is_tall: bool) -> str:
        name, source = path[-1], self._source(path, value)
        if source and source.is_flow:
            return self._shifted(
                self._as_moved(source, name, value), len(margin) - len(self._margin(source.start)), margin
            )
        opening = f"{self._scalar(name, in_flow=True)}: " if isinstance(name, str) else ""
        return opening + self._inline(path, value, None, margin, is_tall=is_tall)

    def _inline(
        self, path: ObjectPath, value: Any, like: Span | None, margin: str, *, is_tall: bool = False
    ) -> str:
        if not _is_filled(value):
            in_flow = like is None or not self._ends_line(like.end) or self._is_json
            return self._scalar(value, like, in_flow=in_flow or bool(re.search(r"[][{},?]", str(value))))
        is_tall = is_tall or bool(like and self._is_json and margin)
        inner = margin + self._indent if is_tall else margin
        members = [self._new_in_flow((*path, name), each, inner, is_tall) for name, each in _entries(value)]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        if not is_tall:
            return opening + ", ".join(members) + closing
        return (
            opening
            + ",".join(self._break + inner + each for each in members)
            + self._break
            + margin
            + closing
        )

    def _scalar(self, value: Any, like: Span | None = None, *, in_flow: bool = False) -> str:
        """On one line, and in the quotes of `like`."""
        if not isinstance(value, str):
            return json.dumps(value)
        style = like.style if like else ""
        if not value.isprintable() or style == '"' or self._is_json:
            return json.dumps(value, ensure_ascii=not value.isprintable() and max(value) <= "\uffff")
        if style == "'":
            return "'" + value.replace("'", "''") + "'"
        if in_flow and not _SAFE_IN_FLOW.fullmatch(value):
            return json.dumps(value, ensure_ascii=False)
        return dump_documents([{"k": value}]).removeprefix("k: ").removesuffix("\n")

    def _literal(self, span: Span, value: str) -> str:
        """A `|` block with other lines, or nothing if its header would have to change."""
        header, *lines = _BREAK.split(
            self._text[span.start : span.end + len(_matched(_REST_OF_LINE, self._text, span.end))]
        )
        body, old = value.rstrip("\n"), span.says.rstrip("\n")
        spellings = dict(zip(old.split("\n"), lines, strict=False))
        margins = [line.removesuffix(says) for says, line in spellings.items() if says]
        if not (margins and body[:1].strip() and value[len(body) :] == span.says[len(old) :]):
            return ""
        new = (spellings.get(line, line and margins[0] + line) for line in body.split("\n"))
        return self._break.join((header, *new))

    def _shifted(self, text: str, by: int, margin: str = " ") -> str:
        """All but the first line."""
        if by >= 0:
            return re.sub(r"(?<=[\r\n])(?=[^\r\n])", (margin[:1] or " ") * by, text)
        return re.sub(rf"(?<=[\r\n])[ \t]{{1,{-by}}}", "", text)

    @cached_property
    def _is_json(self) -> bool:
        return bool(re.match(r'(?:---.*\n)?\s*[{\[][\s{]*"', self._text))

    def _column(self, at: int) -> int:
        newline = self._text.rfind("\n", 0, at)
        return at - 1 - max(newline, self._text.rfind("\r", newline + 1, at))

    def _margin(self, at: int) -> str:
        line = self._text[at - self._column(at) : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _opens_line(self, at: int) -> bool:
        return len(self._margin(at)) == self._column(at)

    def _ends_line(self, at: int) -> bool:
        return _matched(_REST_OF_LINE, self._text, at).lstrip()[:1] in ("", "#")

    def _first_comment(self, start: int, floor: int) -> int:
        """Of those that stand just above `start`, in its column."""
        column = self._column(start)
        while self._opens_line(start) and start > column:
            end = start - column - (2 if self._text.endswith("\r\n", 0, start - column) else 1)
            above = end - self._column(end) + column
            if not (floor <= above < end and self._text[above] == "#" and self._opens_line(above)):
                break
            start = above
        return start


def _paired_keys(members: list[_Member], old: dict[str, Any], new: dict[str, Any]) -> list[_Slot]:
    last = {member.path[-1]: member for member in members}
    leaving = [member for name, member in last.items() if name in old and name not in new]
    # A key that a merge brings is spelled out only to give it another value.
    coming = [name for name in new if name not in last and not same_json(old.get(name, ABSENT), new[name])]
    renamed: dict[_Member, str] = {}
    for name in list(coming):
        if twin := next((member for member in leaving if same_json(member.value, new[name])), None):
            renamed[twin] = name
            leaving.remove(twin)
            coming.remove(name)
    if len(leaving) == len(coming) == 1 and _are_alike(leaving[0].value, new[coming[0]]):
        renamed[leaving.pop()] = coming.pop()
    slots: list[_Slot] = []
    for member in members:
        key = renamed.get(member) or str(member.path[-1])
        # A merge key stays as it is, and so does a key that a later one overwrites.
        stays = member.path[-1] not in old or (last[member.path[-1]] is not member and key in new)
        slots.append((member, key, member.value if stays else new.get(key, ABSENT)))
        if leaving and member is leaving[0]:
            slots += [(None, name, new[name]) for name in coming]
    return slots if leaving else [*slots, *((None, name, new[name]) for name in coming)]


def _paired_items(members: list[_Member], new: list[Any]) -> list[_Slot]:
    sides = [member.value for member in members], new
    was, now = ([orjson.dumps(item, option=orjson.OPT_SORT_KEYS) for item in side] for side in sides)
    slots: list[_Slot] = []
    for _, start, end, new_start, new_end in SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        for member, index in zip_longest(members[start:end], range(new_start, new_end)):
            slots.append((member, 0, ABSENT) if index is None else (member, index, new[index]))
    return slots


def _are_alike(one: Any, other: Any) -> bool:
    """Whether one could be the other after an edit."""
    if isinstance(one, dict) and isinstance(other, dict):
        return not one.keys().isdisjoint(other)
    return type(one) is type(other) or not (isinstance(one, dict | list) or isinstance(other, dict | list))


def _keeps_form(span: Span, value: Any) -> bool:
    """Whether the collection can be edited member by member."""
    return bool(span.children and value) and span.kind is type(value)


def _is_filled(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _entries(value: Any) -> Iterator[tuple[str | int, Any]]:
    yield from value.items() if isinstance(value, dict) else enumerate(value)


def _matched(pattern: re.Pattern[str], text: str, start: int, end: int = sys.maxsize) -> str:
    return found[0] if (found := pattern.match(text, start, end)) else ""
