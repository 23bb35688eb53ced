"""Checks of what crdsafe prints: JSON against the published schema, and Markdown as GitHub parses it."""

import json
import re
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import cmarkgfm
import jsonschema_rs

SCHEMA = Path(__file__).parents[2] / "docs" / "report.schema.json"
COMMENT_LIMIT = 65_536
_SHAPES = {"clusters": "clusters", "rules": "rules", "unreadable": "backups", "steps": "plan"}
_OWN_TAGS = {"h3", "h4", "p", "ul", "li", "br", "strong", "code", "pre", "details", "summary"}
_OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
# What GitHub or GitLab turns into a mention, a reference, a link, an emoji or a formula after parsing.
_LIVE_TEXT = re.compile(r"[@#!$~%&<>\[\]/*_\\`]|:\w|GH-\d|[0-9a-f]{7}|www\.")


def is_report(text):
    return text.startswith('{\n  "apiVersion": "crdsafe/')


def check_json(report, *, closed=False):
    """The schema lets fields be added. With `closed`, one that it does not describe fails too."""
    shape = next((name for key, name in _SHAPES.items() if key in report), "status")
    faults = [f"{e.instance_path}: {e.message[:300]}" for e in _validator(shape, closed).iter_errors(report)]
    assert not faults, f"this report does not match {SCHEMA.name}: {faults[:5]}"
    assert _validator(None, closed).is_valid(report)


@cache
def _validator(shape, closed):
    """For one shape, so that a fault is named, or for the whole schema."""

    def close(node):
        return node | {"additionalProperties": False} if closed and "properties" in node else node

    schema = json.loads(SCHEMA.read_text(), object_hook=close)
    if shape:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{shape}"}
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


class Comment(HTMLParser):
    """Markdown as GitHub's parser renders it, with no HTML filtered out. Anything but inert text fails."""

    def __init__(self, markdown):
        super().__init__()
        assert len(markdown.encode()) < COMMENT_LIMIT
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", markdown)
        self.text = self.unfolded = ""
        self.code, self.rows, self._open = [], [], []
        options, extensions = (
            cmarkgfm.Options.CMARK_OPT_UNSAFE,
            ["table", "autolink", "strikethrough", "tasklist"],
        )
        self.feed(cmarkgfm.markdown_to_html_with_extensions(markdown, options, extensions))
        self.close()
        assert self._open == []
        self.title = self.text.partition("\n")[0]

    def handle_starttag(self, tag, attrs):
        assert tag in _OWN_TAGS
        assert attrs in ([], [("class", "language-text")])
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        if tag != "br":
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_comment(self, data):
        raise AssertionError(f"a comment hides {data!r}")

    def handle_data(self, data):
        self.text += data
        self.unfolded += "" if "details" in self._open else data
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data
        if "code" in self._open:
            self.code.append(data)
        else:
            assert not _LIVE_TEXT.search(data), data
