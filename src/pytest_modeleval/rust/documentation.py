"""Reads doc comments: which public items have one, and which code examples they hold."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tree_sitter import Node

from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.program import Program
from pytest_modeleval.scorers.text.markdown import Block, code_blocks

DOC_ATTRIBUTE = re.compile(r'doc=(?!"")')
"""`#[doc = ...]` with anything but empty text, as `Declaration.attributes` writes it."""
RUST_FENCE = re.compile(r"$|(rust|ignore|no_run|should_panic|compile_fail|edition\d+|test_harness)\b")
"""The labels of a fence that rustdoc takes for Rust. One of them is no label at all."""
HIDDEN_LINE_MARK = re.compile(r"^[ \t]*#( |$)", re.MULTILINE)
"""The `#` before a line of an example that rustdoc runs and does not show."""
LEADING_STAR = re.compile(r"^[ \t]*\*", re.MULTILINE)


@dataclass(frozen=True)
class PublicItem:
    name: str
    line: int
    """In the program."""
    documented: bool


def public_items(program: Program) -> list[PublicItem]:
    """The exported macros and the items marked `pub` that the reply wrote.

    Fields, re-exports and items marked `pub(crate)` do not count.
    """
    items = []
    for declaration in syntax.declarations(program.tree, *syntax.NAMED_DECLARATIONS):
        if program.reply_line_of(declaration.node) and _is_public(declaration):
            line = syntax.line(declaration.node)
            items.append(PublicItem(declaration.name, line, _is_documented(declaration)))
    return items


def _is_public(declaration: syntax.Declaration) -> bool:
    return syntax.text(declaration.node.children[0]) == "pub" or "macro_export" in declaration.attributes


def _is_documented(declaration: syntax.Declaration) -> bool:
    if any(DOC_ATTRIBUTE.match(attribute) for attribute in declaration.attributes):
        return True
    if any(_is_doc_comment(node, "outer") for node in declaration.preamble):
        return True
    body = declaration.node.child_by_field_name("body")
    if declaration.node.type == "mod_item" and body:
        return any(_is_doc_comment(node, "inner") for node in body.children)
    return False


def _is_doc_comment(node: Node, style: Literal["outer", "inner"]) -> bool:
    """Whether it is a doc comment with some text. `///` is the outer style, and `//!` the inner."""
    if node.type not in syntax.COMMENTS or node.child_by_field_name(style) is None:
        return False
    return bool(syntax.field(node, "doc").strip())


def examples(program: Program) -> list[Block]:
    """The Rust examples in doc comments, hidden lines included. A block's `line` is in the program."""
    blocks = []
    for doc in _docs(program):
        for block in code_blocks(doc.markdown):
            if RUST_FENCE.match(block.language):
                code = HIDDEN_LINE_MARK.sub("", block.code)
                blocks.append(Block("rust", code, doc.first_line + block.line - 1))
    return blocks


class _Doc(NamedTuple):
    first_line: int
    markdown: str


def _docs(program: Program) -> Iterator[_Doc]:
    """The text of the doc comments. Those on consecutive lines are one document."""
    first_line = 0
    lines: list[str] = []
    for comment in syntax.find(program.tree, *syntax.COMMENTS):
        if comment.child_by_field_name("doc") is None:
            continue
        if syntax.line(comment) != first_line + len(lines):
            yield _Doc(first_line, textwrap.dedent("\n".join(lines)))
            first_line, lines = syntax.line(comment), []
        text = syntax.field(comment, "doc").removesuffix("\n")
        if comment.type == "block_comment":
            text = LEADING_STAR.sub("", text)
        lines += text.split("\n")
    yield _Doc(first_line, textwrap.dedent("\n".join(lines)))
