"""Doc comments: which public items have one, and the examples in them."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.program import Program
from pytest_modeleval.scorers.text.markdown import Block, code_blocks

RUST_FENCE = re.compile(r"$|(rust|ignore|no_run|should_panic|compile_fail|edition\d+|test_harness)\b")


@dataclass(frozen=True)
class PublicItem:
    name: str
    row: int
    documented: bool


def public_items(program: Program) -> list[PublicItem]:
    """Items marked `pub` (not `pub(crate)`), and exported macros. Fields and re-exports are not items."""
    return [
        PublicItem(syntax.field(item, "name"), syntax.row(item), _is_documented(item, before))
        for item, before in syntax.items(program.tree, *syntax.NAMED_ITEMS)
        if program.line(syntax.row(item))
        and (syntax.text(item.children[0]) == "pub" or "macro_export" in syntax.attributes(before))
    ]


def _is_documented(item: Node, before: list[Node]) -> bool:
    body = item.child_by_field_name("body")
    inside = body.children if body and item.type == "mod_item" else []
    return any(re.match(r'doc=(?!"")', attribute) for attribute in syntax.attributes(before)) or any(
        node.type in syntax.COMMENTS and node.child_by_field_name(side) and syntax.field(node, "doc").strip()
        for side, nodes in (("outer", before), ("inner", inside))
        for node in nodes
    )


def examples(program: Program) -> list[Block]:
    """The Rust in doc comments, hidden lines included. Lines are the program's."""
    return [
        Block("rust", re.sub(r"^[ \t]*#( |$)", "", block.code, flags=re.MULTILINE), row + block.line - 1)
        for row, text in _doc_texts(program)
        for block in code_blocks(text)
        if RUST_FENCE.match(block.language)
    ]


def _doc_texts(program: Program) -> Iterator[tuple[int, str]]:
    """Each run of doc comments as Markdown, with its first line."""
    first = 0
    lines: list[str] = []
    for comment in syntax.find(program.tree, *syntax.COMMENTS):
        if comment.child_by_field_name("doc") is None:
            continue
        if syntax.row(comment) != first + len(lines):
            yield first, textwrap.dedent("\n".join(lines))
            first, lines = syntax.row(comment), []
        text = syntax.field(comment, "doc").removesuffix("\n")
        if comment.type == "block_comment":
            text = re.sub(r"^[ \t]*\*", "", text, flags=re.MULTILINE)
        lines += text.split("\n")
    yield first, textwrap.dedent("\n".join(lines))
