"""Makes one Rust source file of a reply's code blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from pytest_modeleval import files
from pytest_modeleval.rust import syntax
from pytest_modeleval.scorers.text.markdown import Block, code_blocks

LOOKS_LIKE_RUST = re.compile(
    r"^[ \t]*(pub\b\S* )?((async |const |unsafe )*fn \w+\s*[(<]|(struct|enum|trait) \w+.*[{;(]|impl\b.*\{"
    r"|use \w+::|macro_rules!|let mut )",
    re.MULTILINE,
)
STATEMENT_MACROS = re.compile(r"(e?print(ln)?|(debug_)?assert\w*|dbg|panic|write(ln)?|vec|format)\s*!")


@dataclass(frozen=True)
class Program:
    code: str
    lines: tuple[int | None, ...]
    """For each line of the code, its line in the reply. None where the reply did not write it."""

    @cached_property
    def tree(self) -> Node:
        return syntax.parse(self.code)

    def line(self, row: int | None) -> int | None:
        return self.lines[row - 1] if row and row <= len(self.lines) else None


@dataclass(frozen=True)
class _Piece:
    """A top-level item or statement, with the comments and attributes before it."""

    code: str
    lines: tuple[int | None, ...]
    kind: str = ""
    defines: frozenset[str] = frozenset()


def rust_blocks(text: str) -> list[Block]:
    """The blocks marked as Rust, and the unmarked ones that look like it."""
    return [
        block
        for block in code_blocks(text)
        if re.match(r"(rust|rs)\b", block.language)
        or (not block.language and LOOKS_LIKE_RUST.search(block.code))
    ]


def program_of(text: str, prefix: str = "") -> Program | None:
    """The reply's Rust as one program, if it has any. A reply without blocks continues the prefix."""
    sources = [source_of(block) for block in rust_blocks(text)]
    if prefix and (sources or text.strip()):
        first, *rest = sources or [Program(text, tuple(range(1, text.count("\n") + 2)))]
        given = (None,) * prefix.count("\n")
        continued = Program(prefix + first.code, given + first.lines)
        if not sources or (syntax.parse(prefix).has_error and not continued.tree.has_error):
            sources = [continued, *rest]
        else:
            # The reply is whole, so a function that the prefix opens is closed for the reply to replace.
            closed = prefix + "}" * prefix.rstrip().endswith("{")
            sources.insert(0, Program(closed, (*given, None)))
    return assemble(sources)


def source_of(block: Block) -> Program:
    code = block.code.removesuffix("\n")
    return Program(code, tuple(range(block.line, block.line + code.count("\n") + 1)))


def assemble(sources: Sequence[Program]) -> Program | None:
    """Join blocks. A later definition replaces an earlier one, and loose statements go into a function."""
    kept: list[list[_Piece]] = []
    later: set[str] = set()
    for source in reversed(sources):
        kept.append([piece for piece in _pieces(source) if not _is_replaced(piece, later)])
        later.update(name for piece in kept[-1] for name in piece.defines)
    pieces, used = [], set[str]()
    for block in reversed(kept):
        pieces += [piece for piece in block if not (piece.kind == "use" and piece.defines <= used)]
        used.update(name for piece in block for name in piece.defines)
    if all(piece.kind == "comment" for piece in pieces):
        return None
    statements = [piece for piece in pieces if piece.kind == "statement"]
    if statements:
        name = "example" if any("function_item main" in piece.defines for piece in pieces) else "main"
        pieces = [piece for piece in pieces if piece.kind != "statement"]
        pieces += [_Piece(f"fn {name}() {{", (None,)), *statements, _Piece("}", (None,))]
    return Program("\n".join(p.code for p in pieces), tuple(line for p in pieces for line in p.lines))


def _is_replaced(piece: _Piece, later: set[str]) -> bool:
    return piece.defines <= later if piece.kind == "use" else not later.isdisjoint(piece.defines)


def _pieces(source: Program) -> Iterator[_Piece]:
    if source.tree.has_error:
        # A snippet may end in an expression.
        ended = Program(source.code.rstrip() + ";", source.lines)
        if ended.tree.has_error or not _is_statement(ended.tree.children[-1]):
            yield _Piece(source.code, source.lines)
            return
        source = ended
    data, start, row = files.encode(source.code), 0, 0
    whole = syntax.has_main(source.tree)
    nodes = [node for node in source.tree.children if node.type not in syntax.ATTACHED]
    for node in nodes:
        if node.type == "empty_statement" and node.end_byte <= start:
            continue
        rest = re.compile(rb"(\s*;)?([ \t]*(//(?![/!]).*)?\n)?").match(data, node.end_byte)
        end = rest.end() if rest else node.end_byte
        chunk = data[start:end].decode()
        code = chunk.removesuffix("\n")
        kind = "statement" if _is_statement(node) and not whole else "use" * (node.type == "use_declaration")
        yield _Piece(code, source.lines[row : row + code.count("\n") + 1], kind, _defines(node))
        start, row = end, row + chunk.count("\n")
    if (tail := data[start:].decode()).strip():
        yield _Piece(tail, source.lines[row : row + tail.count("\n") + 1], "comment")


def _is_statement(node: Node) -> bool:
    inner = node.children[0] if node.type == "expression_statement" else node
    if inner.type == "macro_invocation":
        return bool(STATEMENT_MACROS.match(syntax.text(inner)))
    return node.type in ("let_declaration", "expression_statement")


def _defines(node: Node) -> frozenset[str]:
    if node.type == "use_declaration":
        return frozenset(f"use {path} as {name}" for name, path, _ in syntax.imports(node))
    if node.type == "impl_item":
        owner, body = syntax.field(node, "type"), node.child_by_field_name("body")
        if trait := syntax.field(node, "trait"):
            return frozenset([f"{trait.removeprefix('std::').removeprefix('fmt::')} for {owner}"])
        names = [syntax.field(member, "name") for member in (body.named_children if body else [])]
        return frozenset(f"{owner}::{name}" for name in names if name)
    if node.type in syntax.NAMED_ITEMS:
        space = node.type if node.type in ("function_item", "macro_definition") else "item"
        return frozenset([f"{space} {syntax.field(node, 'name')}"])
    return frozenset()
