"""Parses Rust with tree-sitter, and answers questions about the tree. Nothing here runs the code.

A node's kind, such as `function_item`, and its fields, such as `name`, are those of the tree-sitter-rust
grammar. Broken code still gets a tree, whose root has `has_error` set.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from pytest_modeleval import files

RUST = Language(tree_sitter_rust.language())

COMMENTS = ("line_comment", "block_comment")
PREAMBLE = ("attribute_item", *COMMENTS)
"""The kinds of node that belong to the declaration after them, though the grammar makes them its siblings."""
NAMED_DECLARATIONS = (
    "const_item",
    "enum_item",
    "function_item",
    "function_signature_item",
    "macro_definition",
    "mod_item",
    "static_item",
    "struct_item",
    "trait_item",
    "type_item",
    "union_item",
)

TEST_ATTRIBUTE = re.compile(r"#\[\s*(?:\w+::)*(?P<name>\w*test\w*|cfg_attr\([^]]*\btest\b)")
"""An attribute that may make a test of a function.

`name` is `test` for `#[test]` and `#[tokio::test]`. It is something else for a framework's attribute, such as
`#[rstest]` or `#[test_case]`, and for a `#[cfg_attr(...)]` that mentions `test`.
"""


def parse(code: str) -> Node:
    return Parser(RUST).parse(files.encode(code)).root_node


def text(node: Node | None) -> str:
    if node is None or not node.text:
        return ""
    return node.text.decode(errors="replace")


def field(node: Node, name: str) -> str:
    """The text of the child in this field, or "" if there is none."""
    return text(node.child_by_field_name(name))


def line(node: Node) -> int:
    """The line that `node` starts on, from 1."""
    return node.start_point[0] + 1


def find(root: Node, *kinds: str) -> Iterator[Node]:
    """Every node of these kinds, in the order of the text. With no kinds, every node."""
    pending = [root]
    while pending:
        node = pending.pop()
        if not kinds or node.type in kinds:
            yield node
        pending.extend(reversed(node.children))


def tokens(root: Node) -> list[Node]:
    """The leaves of the tree. A macro's arguments are not parsed, so they can be searched only as tokens."""
    return [node for node in find(root) if not node.child_count and node.end_byte > node.start_byte]


def last_name(path: str) -> str:
    """A path's last segment without its generics: `Error` for `std::error::Error` and for `Error<T>`."""
    return path.split("<")[0].rsplit("::", 1)[-1].strip()


@dataclass(frozen=True)
class Declaration:
    """What Rust calls an item: a function, a struct, a module and so on."""

    node: Node
    preamble: list[Node]
    """The attributes and comments that stand before it."""

    @property
    def name(self) -> str:
        return field(self.node, "name")

    @property
    def attributes(self) -> list[str]:
        """Each attribute without its brackets and spaces, such as `cfg(test)`."""
        written = [text(node) for node in self.preamble if node.type == "attribute_item"]
        return [re.sub(r"\s", "", attribute)[2:-1] for attribute in written]

    @property
    def test_attributes(self) -> list[str]:
        """The `name` of each attribute that matches `TEST_ATTRIBUTE`."""
        matches = [TEST_ATTRIBUTE.match(f"#[{attribute}]") for attribute in self.attributes]
        return [match["name"] for match in matches if match]

    @property
    def is_test(self) -> bool:
        """Whether it is marked `#[test]`, or the same under a path, as `#[tokio::test]` is."""
        return "test" in self.test_attributes


def declarations(root: Node, *kinds: str) -> list[Declaration]:
    """Every declaration of these kinds, at any depth, in the order of the text."""
    matching = []
    for parent in find(root):
        preamble: list[Node] = []
        for node in parent.children:
            if node.type in PREAMBLE:
                preamble.append(node)
                continue
            if node.type in kinds:
                matching.append(Declaration(node, preamble))
            preamble = []
    return sorted(matching, key=lambda declaration: declaration.node.start_byte)


def has_tests(root: Node) -> bool:
    return any(function.is_test for function in declarations(root, "function_item"))


def has_main(root: Node) -> bool:
    return any(node.type == "function_item" and field(node, "name") == "main" for node in root.children)


class Import(NamedTuple):
    name: str
    """The name that it brings into scope, or `*` for a glob."""
    path: str
    """The full path. For a glob, that of the module."""


def imports(root: Node) -> Iterator[Import]:
    """Everything that `use` declarations import, in the order of the text.

    `use std::{fmt, io::Read as R};` gives `fmt` for `std::fmt`, and `R` for `std::io::Read`.
    """
    for declaration in find(root, "use_declaration"):
        # Each entry is a part of the declaration, and the path that the braces around it have put before it.
        pending = [(declaration.child_by_field_name("argument"), "")]
        while pending:
            node, prefix = pending.pop()
            if node is None or node.type in COMMENTS:
                continue
            if node.type == "use_list":
                pending += [(child, prefix) for child in reversed(node.named_children)]
            elif node.type == "scoped_use_list":
                pending.append((node.child_by_field_name("list"), f"{prefix}{field(node, 'path')}::"))
            else:
                yield _single_import(node, prefix)


def _single_import(node: Node, prefix: str) -> Import:
    written = field(node, "path") if node.type == "use_as_clause" else text(node)
    path = re.sub(r"\s", "", prefix + written).removeprefix("::").removesuffix("::self")
    return Import(field(node, "alias") or last_name(path), path.removesuffix("::*"))


def macro_calls(root: Node) -> Iterator[str]:
    """The name of each macro that is called without a path, also inside another macro's arguments."""
    # The root only fills the place before the first token.
    leaves = [root, *tokens(root)]
    for before, name, bang, bracket in zip(leaves, leaves[1:], leaves[2:], leaves[3:], strict=False):
        is_called = bang.type == "!" and bracket.type in ("(", "[", "{") and name.end_byte == bang.start_byte
        if is_called and name.type == "identifier" and before.type not in ("::", "$"):
            yield text(name)
