"""Joins a reply's code blocks into one Rust source file.

A reply often spreads its code over several blocks: a draft, a corrected version, then a few lines that show
how to call it. Pasted together they would not compile. So each block is cut into its top-level pieces, and:

1. a definition in a later block replaces one of the same name in an earlier block;
2. an import that another block already makes is dropped;
3. statements outside any function move into a `main`, or into `example` if there is a `main` already.

    block 1                block 2                 program
    fn one() -> u8 { 0 }   fn one() -> u8 { 1 }    fn one() -> u8 { 1 }
                           dbg!(one());            fn main() {
                                                   dbg!(one());
                                                   }

Each line keeps its number in the reply, so that errors can point there.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tree_sitter import Node

from pytest_modeleval import files
from pytest_modeleval.rust import syntax
from pytest_modeleval.scorers.text.markdown import Block, code_blocks

RUST_LANGUAGE = re.compile(r"(rust|rs)\b")
LOOKS_LIKE_RUST = re.compile(
    r"^[ \t]*(pub\b\S* )?("  # a line that starts, perhaps after `pub` or `pub(crate)`, with
    r"(async |const |unsafe )*fn \w+\s*[(<]"  # a function,
    r"|(struct|enum|trait) \w+.*[{;(]"  # a type,
    r"|impl\b.*\{"  # an impl block,
    r"|use \w+::|macro_rules!|let mut )",  # an import, a macro or a mutable variable
    re.MULTILINE,
)
STATEMENT_MACROS = re.compile(r"(e?print(ln)?|(debug_)?assert\w*|dbg|panic|write(ln)?|vec|format)\s*!")
"""Macros whose call belongs inside a function. Others, such as `thread_local!`, may declare something."""
REST_OF_LINE = re.compile(rb"(\s*;)?([ \t]*(//(?![/!]).*)?\n)?")
"""What follows a piece and belongs to it: a semicolon, then the line's end with any ordinary comment."""

_MAIN = "function_item main"
"""What `_definitions` gives for `fn main`."""


@dataclass(frozen=True)
class Program:
    """Rust source that knows where in the reply each of its lines came from."""

    code: str
    reply_lines: tuple[int | None, ...]
    """For each line of the code, its number in the reply. None for a line of the prefix, or one we added."""
    prefix_ranges: tuple[range, ...] = ()
    """The bytes of the code that are the suite's prefix. It may end in the middle of a line."""

    @cached_property
    def tree(self) -> Node:
        return syntax.parse(self.code)

    def reply_line(self, line: int | None) -> int | None:
        """The number in the reply of this line of the code. None if the reply did not write it."""
        if not line or line > len(self.reply_lines):
            return None
        return self.reply_lines[line - 1]

    def in_prefix(self, offset: int | None) -> bool:
        """Whether the byte at this offset in the code is the suite's own."""
        return offset is not None and any(offset in part for part in self.prefix_ranges)

    def reply_line_of(self, node: Node) -> int | None:
        """The line of the reply on which `node` starts. None if the reply did not write its start."""
        if self.in_prefix(node.start_byte):
            return None
        return self.reply_line(syntax.line(node))


def program_of(text: str, prefix: str = "") -> Program | None:
    """The reply's Rust as one program, or None if it has none. `prefix` is code that the reply continues."""
    sources = [source_of(block) for block in rust_blocks(text)]
    if not prefix:
        return assemble(sources)
    if sources:
        return assemble(_with_prefix(prefix, sources))
    if not text.strip():
        return None
    # A completion has no fences: all of its text is code.
    return assemble([_continue(prefix, _numbered(text, first_line=1))])


def rust_blocks(text: str) -> list[Block]:
    """The code blocks that are marked as Rust or that the prompt opened, and others that look like it."""
    return [block for block in code_blocks(text) if _is_rust(block)]


def _is_rust(block: Block) -> bool:
    if block.language:
        return bool(RUST_LANGUAGE.match(block.language))
    return block.is_unopened or bool(LOOKS_LIKE_RUST.search(block.code))


def source_of(block: Block) -> Program:
    """One block's code, exactly as it was written."""
    return _numbered(block.code.removesuffix("\n"), block.line)


def _numbered(code: str, first_line: int) -> Program:
    return Program(code, tuple(range(first_line, first_line + _line_count(code))))


def _line_count(code: str) -> int:
    return code.count("\n") + 1


def _continue(prefix: str, source: Program) -> Program:
    """The prefix, with `source` starting on its last line."""
    prefix_lines = (None,) * prefix.count("\n")
    return Program(prefix + source.code, prefix_lines + source.reply_lines, (_bytes_of(prefix),))


def _bytes_of(prefix: str) -> range:
    return range(len(files.encode(prefix)))


def _with_prefix(prefix: str, sources: list[Program]) -> list[Program]:
    """Join the prefix to the first block if that completes it. Otherwise make it a block of its own."""
    continued = _continue(prefix, sources[0])
    if syntax.parse(prefix).has_error and not continued.tree.has_error:
        return [continued, *sources[1:]]
    # The reply has written the function out again. Closing the prefix's lets the reply's replace it.
    if prefix.rstrip().endswith("{"):
        prefix += "}"
    return [Program(prefix, (None,) * _line_count(prefix), (_bytes_of(prefix),)), *sources]


_Kind = Literal["declaration", "import", "statement", "comment"]


@dataclass(frozen=True)
class _Piece:
    """A top-level declaration or statement, with the comments and attributes before it."""

    code: str
    reply_lines: tuple[int | None, ...]
    kind: _Kind = "declaration"
    definitions: frozenset[str] = frozenset()
    prefix_bytes: int = 0
    """How many of its first bytes are the prefix's."""


def assemble(sources: Sequence[Program]) -> Program | None:
    """Join blocks by the three rules above. None if they hold nothing but comments."""
    blocks = [list(_pieces(source)) for source in sources]
    pieces = _without_repeated_imports(_without_replaced(blocks))
    if all(piece.kind == "comment" for piece in pieces):
        return None
    pieces = _with_statements_in_function(pieces)

    reply_lines: list[int | None] = []
    prefix_ranges = []
    offset = 0
    for piece in pieces:
        reply_lines += piece.reply_lines
        if piece.prefix_bytes:
            prefix_ranges.append(range(offset, offset + piece.prefix_bytes))
        offset += len(files.encode(piece.code + "\n"))
    return Program("\n".join(piece.code for piece in pieces), tuple(reply_lines), tuple(prefix_ranges))


def _without_replaced(blocks: list[list[_Piece]]) -> list[list[_Piece]]:
    """Each block without the pieces that a later block defines again."""
    kept_blocks: list[list[_Piece]] = []
    defined_later: set[str] = set()
    for block in reversed(blocks):
        kept = [piece for piece in block if not _is_replaced(piece, defined_later)]
        kept_blocks.append(kept)
        for piece in kept:
            defined_later |= piece.definitions
    return kept_blocks[::-1]


def _is_replaced(piece: _Piece, defined_later: set[str]) -> bool:
    # One `use` may import several names, and is needed as long as any of them is.
    if piece.kind == "import":
        return piece.definitions <= defined_later
    return not defined_later.isdisjoint(piece.definitions)


def _without_repeated_imports(blocks: list[list[_Piece]]) -> list[_Piece]:
    """The pieces of all blocks, without each `use` that adds nothing to those of earlier blocks."""
    pieces = []
    defined_earlier: set[str] = set()
    for block in blocks:
        for piece in block:
            if not (piece.kind == "import" and piece.definitions <= defined_earlier):
                pieces.append(piece)
        for piece in block:
            defined_earlier |= piece.definitions
    return pieces


def _with_statements_in_function(pieces: list[_Piece]) -> list[_Piece]:
    statements = [piece for piece in pieces if piece.kind == "statement"]
    if not statements:
        return pieces
    others = [piece for piece in pieces if piece.kind != "statement"]
    has_main = any(_MAIN in piece.definitions for piece in pieces)
    name = "example" if has_main else "main"
    return [*others, _Piece(f"fn {name}() {{", (None,)), *statements, _Piece("}", (None,))]


def _pieces(source: Program) -> Iterator[_Piece]:
    """Cut a block into its top-level pieces. A block that does not parse stays in one piece."""
    # In a single block, the prefix can only be at the start.
    prefix_end = source.prefix_ranges[0].stop if source.prefix_ranges else 0
    if source.tree.has_error:
        # A snippet may end in an expression, which parses once it has a semicolon.
        ended = replace(source, code=source.code.rstrip() + ";")
        if ended.tree.has_error or not _is_statement(ended.tree.children[-1]):
            yield _Piece(source.code, source.reply_lines, prefix_bytes=prefix_end)
            return
        source = ended

    code = files.encode(source.code)
    has_main = syntax.has_main(source.tree)
    start_byte = start_line = 0

    def next_piece(piece_code: str, kind: _Kind, definitions: frozenset[str]) -> _Piece:
        reply_lines = source.reply_lines[start_line : start_line + _line_count(piece_code)]
        prefix_left = max(prefix_end - start_byte, 0)
        prefix_bytes = min(prefix_left, len(files.encode(piece_code)))
        return _Piece(piece_code, reply_lines, kind, definitions, prefix_bytes)

    for node in source.tree.children:
        # A preamble goes with the next piece, and the last piece has already taken its own semicolon.
        is_taken = node.type == "empty_statement" and node.end_byte <= start_byte
        if node.type in syntax.PREAMBLE or is_taken:
            continue
        rest_of_line = REST_OF_LINE.match(code, node.end_byte)
        end_byte = rest_of_line.end() if rest_of_line else node.end_byte
        chunk = code[start_byte:end_byte].decode()
        yield next_piece(chunk.removesuffix("\n"), _kind(node, has_main), _definitions(node))
        start_byte = end_byte
        start_line += chunk.count("\n")

    tail = code[start_byte:].decode()
    if tail.strip():
        yield next_piece(tail, "comment", frozenset())


def _kind(node: Node, block_has_main: bool) -> _Kind:
    if node.type == "use_declaration":
        return "import"
    # A block with a `main` is a whole program, so a stray statement in it is an error to leave in place.
    if _is_statement(node) and not block_has_main:
        return "statement"
    return "declaration"


def _is_statement(node: Node) -> bool:
    inner = node.children[0] if node.type == "expression_statement" else node
    if inner.type == "macro_invocation":
        return bool(STATEMENT_MACROS.match(syntax.text(inner)))
    return node.type in ("let_declaration", "expression_statement")


def _definitions(node: Node) -> frozenset[str]:
    """A label for each thing that a piece defines. Two pieces that share a label define the same thing."""
    if node.type == "use_declaration":
        return frozenset(f"use {path} as {name}" for name, path in syntax.imports(node))
    if node.type == "impl_item":
        return _impl_definitions(node)
    if node.type in syntax.NAMED_DECLARATIONS:
        # A function or a macro may share its name with a type or a module.
        namespace = node.type if node.type in ("function_item", "macro_definition") else "item"
        return frozenset([f"{namespace} {syntax.field(node, 'name')}"])
    return frozenset()


def _impl_definitions(impl: Node) -> frozenset[str]:
    """`Display for Point` for a trait's impl. For a type's own, `Point::new` and its other members."""
    owner = syntax.field(impl, "type")
    trait = syntax.field(impl, "trait")
    if trait:
        return frozenset([f"{trait.removeprefix('std::').removeprefix('fmt::')} for {owner}"])
    body = impl.child_by_field_name("body")
    if body is None:
        return frozenset()
    names = [syntax.field(member, "name") for member in body.named_children]
    return frozenset(f"{owner}::{name}" for name in names if name)
