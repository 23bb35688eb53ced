"""Writes block YAML that kubectl, and other YAML readers too, read back exactly."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import yaml

from kubectl_crdsafe.codec.scalars import resolve_plain
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.log_commands import defused

# YAML 1.1 counts these as line breaks and later versions do not, so they are safe only as escapes.
_ODD_BREAK = re.compile("[\x85\u2028\u2029]")
_UNFOLDED = 2**31 - 1


def dump_documents(documents: Iterable[Json]) -> str:
    """Whatever would command a CI runner is in double quotes, where its escape means the same."""
    return defused("---\n".join(map(_dump, documents)))


def _dump(document: Json) -> str:
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    _add_events(document, events)
    events += [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=_UNFOLDED)
    # The emitter closes a document with `...` after a block that keeps its blank lines.
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def _add_events(value: Any, events: list[yaml.Event]) -> None:
    if isinstance(value, str):
        events.append(_string_event(str(value)))
    elif isinstance(value, dict):
        events.append(yaml.MappingStartEvent(None, None, True, flow_style=False))
        for key, item in value.items():
            events.append(_string_event(str(key)))
            _add_events(item, events)
        events.append(yaml.MappingEndEvent())
    elif isinstance(value, list | tuple):
        events.append(yaml.SequenceStartEvent(None, None, True, flow_style=False))
        for item in value:
            _add_events(item, events)
        events.append(yaml.SequenceEndEvent())
    else:
        text = yaml.representer.SafeRepresenter().represent_data(value).value
        events.append(yaml.ScalarEvent(None, None, (True, False), text))


@lru_cache(maxsize=4096)
def _string_event(text: str) -> yaml.ScalarEvent:
    """The emitter falls back to quotes by itself where the syntax rules out a plain or literal scalar."""
    style = "|" if "\n" in text else None
    if _ODD_BREAK.search(text) or _has_another_meaning(text) or defused(text) != text:
        style = '"'
    return yaml.ScalarEvent(None, None, (True, True), text, style=style)


def _has_another_meaning(text: str) -> bool:
    """Without quotes, to kubectl (`y`, `1e3`) or to a reader of standard YAML 1.1 (`=`, `1:30`, a date)."""
    standard = yaml.resolver.Resolver.yaml_implicit_resolvers.get(text[:1], ())
    return resolve_plain(text) != text or any(pattern.fullmatch(text) for _, pattern in standard)
