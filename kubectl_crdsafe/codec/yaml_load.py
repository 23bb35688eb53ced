"""Reads a stream of YAML or JSON documents as kubectl does.

A part that opens with a brace is tried as JSON first, which is far quicker and may be several values in a
row. What is not JSON goes to the YAML parser.
"""

import codecs
import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from yaml import MarkedYAMLError
from yaml.reader import ReaderError

from kubectl_crdsafe.codec import yaml_tree
from kubectl_crdsafe.codec.scalars import json_value
from kubectl_crdsafe.errors import InputError

_VALUE_START = re.compile(r"\S")
_SEPARATOR = re.compile(rb"\n---(.*)")
_PREAMBLE = re.compile(rb"(?:[ \t\r]*(?:#.*)?\n)+")
_OPENS_WITH_BRACE = re.compile(rb"\s*\{")
_OPENS_LIKE_JSON = re.compile(rb'\s*\{\s*["/]')
_AFTER_LINE_BREAK = re.compile(r"(?<=[\n\x85\u2028\u2029])|(?<=\r)(?!\n)")
# Slips of copying and editing, of which the parser's own words give no hint.
_SLIPS = {
    rb"^ *\t": "a tab in the indentation, where only spaces may be",
    rb"(^ *|:|-)\xc2\xa0": "a no-break space where a plain space must be",
    rb"^```": "a Markdown code fence",
    rb"^(<{7}|>{7}) ": "a merge conflict marker",
}


class ParseError(InputError):
    """Text that is neither YAML nor JSON. The fault is in `lines`, counted from 1."""

    def __init__(self, origin: str, cause: str, lines: range, language: str = "YAML") -> None:
        where = f"line {lines[-1]}" if len(lines) == 1 else f"lines {lines[0]}-{lines[-1]}"
        super().__init__(f"{origin}, {where}: not valid {language}: {cause}", "Correct it and run again.")
        self.lines = lines
        self.language = language


def load_documents(data: bytes | str, origin: str) -> list[Any]:
    """The documents that are not empty, as JSON trees that share nothing. Errors name `origin`."""
    return [document for _, document in load_numbered(data, origin)]


def load_numbered(data: bytes | str, origin: str) -> list[tuple[int, Any]]:
    """The same, each after the first line since its `---` that is neither blank nor a comment."""
    text = to_utf8(data, origin)
    builder = yaml_tree.TreeBuilder()
    documents = []
    try:
        with _collector_paused():
            for first_line, part in _split(text, origin):
                preamble = _PREAMBLE.match(part)
                line = first_line + (preamble[0].count(b"\n") if preamble else 0)
                documents += [(line, found) for found in _load_part(part, builder, origin, first_line)]
    except yaml_tree.LimitError as error:
        raise InputError(f"cannot read {origin}: {error}", "Check that it is the file you meant.") from None
    except MemoryError:
        raise InputError(f"cannot read {origin}: out of memory", "Split it into several files.") from None
    return [(line, document) for line, document in documents if document is not None]


def to_utf8(data: bytes | str, origin: str) -> bytes:
    """The text as UTF-8, without a byte order mark."""
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")
    if len(data) > yaml_tree.MAX_BYTES:
        raise InputError(
            f"cannot read {origin}: it is larger than the limit of {yaml_tree.MAX_BYTES >> 20} MiB",
            "Split it into several files.",
        )
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
        return text.encode() if encoding == "utf-16" else data.removeprefix(codecs.BOM_UTF8)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{origin}, line {line}: not {encoding.upper()} text", "Save it as UTF-8.") from None


def _split(text: bytes, origin: str) -> Iterator[tuple[int, bytes]]:
    """kubectl cuts at every line that starts with `---` before it parses, and ends the last line."""
    text = b"".join([b"\n", text, b"" if text.endswith(b"\n") else b"\n"])
    start, line = 1, 1
    if text.count(b"\n---") > yaml_tree.MAX_DOCUMENTS:
        raise yaml_tree.LimitError(f"it has more than the limit of {yaml_tree.MAX_DOCUMENTS:,} documents")
    for separator in _SEPARATOR.finditer(text):
        part = text[start : separator.start() + 1]
        yield line, part
        line += part.count(b"\n")
        if separator[1].strip()[:1] not in (b"", b"#"):
            raise ParseError(origin, "only a comment may follow --- on its line", range(line, line + 1))
        start, line = separator.end() + 1, line + 1
    yield line, text[start:]


def _load_part(part: bytes, builder: yaml_tree.TreeBuilder, origin: str, first_line: int) -> list[Any]:
    def fault(language: str, cause: str, first: int, last: int) -> ParseError:
        # A fault at the very end is on the last line, not after it.
        first, last = (first_line + min(line, part.count(b"\n") - 1) for line in (first, last))
        return ParseError(origin, cause, range(first, last + 1), language)

    json_fault = None
    if _OPENS_WITH_BRACE.match(part):
        builder.count_elements(sum(map(part.count, (b",", b"[", b"{"))))
        try:
            return _json_documents(part)
        except json.JSONDecodeError as error:
            # It may still be YAML in flow style.
            if _OPENS_LIKE_JSON.match(part):
                json_fault = fault("JSON", error.msg.removesuffix(" at"), error.lineno - 1, error.lineno - 1)
    try:
        return _yaml_documents(part, builder)
    except (MarkedYAMLError, ReaderError) as error:
        # Some builds of libyaml have a limit of their own, which their lookahead meets first.
        if "maximum nesting depth" in str(error):
            raise yaml_tree.TooDeepError from None
        raise json_fault or fault("YAML", *_describe(error, part)) from None


def _json_documents(text: bytes) -> list[Any]:
    """Raises `json.JSONDecodeError` if the text is not JSON."""
    try:
        documents = [orjson.loads(text)]
    except orjson.JSONDecodeError:
        documents = list(_each_value(text.decode()))
    _settle(documents, 0)
    return documents


def _each_value(text: str) -> Iterator[Any]:
    """Only the standard decoder says where a value ends, but it also accepts NaN and half characters."""
    decoder = json.JSONDecoder(parse_int=str)
    end = 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        try:
            end = decoder.raw_decode(text, start)[1]
            yield orjson.loads(text[start:end])
        except orjson.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, start + error.pos) from None
        except RecursionError:
            raise yaml_tree.TooDeepError from None


def _settle(collection: Any, depth: int) -> None:
    """Checks the nesting, and gives numbers the type that they have in the cluster."""
    yaml_tree.check_depth(depth)
    for key, value in collection.items() if type(collection) is dict else enumerate(collection):
        kind = type(value)
        if kind is dict or kind is list:
            _settle(value, depth + 1)
        elif kind is float or kind is int:
            collection[key] = json_value(value)


def _yaml_documents(part: bytes, builder: yaml_tree.TreeBuilder) -> list[Any]:
    """Go also takes `\\'` between double quotes. Only the parser knows which ones are in such a place."""
    while True:
        try:
            return builder.documents(part)
        except MarkedYAMLError as error:
            if "unknown escape" not in str(error.problem) or not (mark := error.problem_mark):
                raise
            lines = _AFTER_LINE_BREAK.split(part.decode())
            before, after = lines[mark.line][: mark.column], lines[mark.line][mark.column :]
            if not after.startswith("\\'"):
                raise
            lines[mark.line] = before + after[1:]
            part = "".join(lines).encode()


def _describe(error: Any, part: bytes) -> tuple[str, int, int]:
    """The cause, and the first and last line where it may be, counted from 0."""
    if isinstance(error, ReaderError):
        line = part.count(b"\n", 0, error.position)
        return error.reason, line, line
    last = error.problem_mark.line
    # A block's start says little about a fault within it, but an open quote or bracket says much.
    first = error.context_mark.line if error.context and "parsing a block" not in error.context else last
    if part.startswith(b"//"):
        return "a // comment, which neither YAML nor JSON has", 0, 0
    lines = part.split(b"\n", last + 1)[: last + 1]
    # The parser may notice a slip only on the next line.
    for number in (number for number in (last, last - 1, first) if 0 <= number < len(lines)):
        for pattern, slip in _SLIPS.items():
            if re.search(pattern, lines[number]):
                return slip, number, number
    return " ".join(filter(None, [error.problem, error.context])), first, last


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Trees hold no cycles, so the collector would scan them again and again for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
