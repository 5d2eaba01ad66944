import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_modeleval.reports.escape import block, inline, plain

PIECES = [
    *"\\`*_[]()<>|!#&~$:@.-+=1a \n\r\t\x1b\x00\u202e\ud83d",
    "```",
    "&amp;",
    "http://a.b",
    "[1]",
    "##[",
    "::",
]
hostile = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(hostile | st.text())
def test_plain_text_is_one_line_that_xml_and_ci_logs_accept(text):
    safe = plain(text)
    element = ElementTree.Element("failure", message=safe)
    assert ElementTree.fromstring(ElementTree.tostring(element, encoding="utf-8")).get("message") == safe
    assert len(safe.splitlines()) <= 1
    assert not re.search(r"^\s*::|##\w*\[|[\x1b\u202e]", safe)
    assert plain(safe) == safe


@pytest.mark.parametrize("text", ["quiz::correct", "naïve 数学 👩‍💻", "C:\\runs", "#### 7"])
def test_plain_leaves_ordinary_text(text):
    assert plain(text) == text


@settings(max_examples=400)
@given(hostile)
@example("![1](http://a.b)")
@example("[1]: x")
@example("1. a")
@example("---")
def test_inline_markdown_shows_as_its_text(text):
    text = f"{text}.".strip(" ")
    for source in (f"| a |\n| --- |\n| {inline(text)} |", f"- {inline(text, starts_line=True)}"):
        tokens = MARKDOWN.parse(source)
        children = [token for token in tokens if token.type == "inline"][-1].children
        assert {child.type for child in children} <= {"text", "code_inline"}
        assert "".join(child.content for child in children) == plain(text)


@given(hostile)
def test_text_cannot_close_its_block(text):
    assert [token.type for token in MARKDOWN.parse(block(text))] == ["fence"]
