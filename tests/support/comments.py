"""Markdown as a pull request would show it."""

import re
from html.parser import HTMLParser

import cmarkgfm

COMMENT_LIMIT = 65_536
_OWN_TAGS = {"h3", "h4", "p", "ul", "li", "br", "strong", "code", "pre", "details", "summary"}
_OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
# What GitHub or GitLab turns into a mention, a reference, a link, an emoji or a formula after parsing.
_LIVE_TEXT = re.compile(r"[@#!$~%&<>\[\]/*_\\`]|:\w|GH-\d|[0-9a-f]{7}|www\.")


class Comment(HTMLParser):
    """Markdown as GitHub's parser renders it, with no HTML filtered out. Anything but inert text fails."""

    def __init__(self, markdown):
        super().__init__()
        assert len(markdown.encode()) < COMMENT_LIMIT
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", markdown)
        self.text = self.unfolded = ""
        self.code, self.rows, self._open = [], [], []
        options = cmarkgfm.Options.CMARK_OPT_UNSAFE
        extensions = ["table", "autolink", "strikethrough", "tasklist"]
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
