"""Tells a reply's code from its prose.

A real Markdown parser decides, so that fences inside lists and quotations are found. There is one departure
from Markdown: models often open a fence at the end of a sentence ("Here it is: ```rust"), and that counts
too.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_QUOTE_WORK = 1_000_000
"""The parser may look through every line from each quoted one. Past this many looks, `>` is plain text."""

_LINE_END = re.compile(r"\r\n?|\n")
_MAY_HOLD_CODE = re.compile(r"```|~~~|    |\t")
# A fence, after any marks of a list or a quotation, and the rest of its line.
_FENCE = re.compile(r"[-+*>.)\d \t]*+(?P<marks>`{3,}+(?!.*`)|~{3,}+)(?P<rest>.*)")
# Text, and then a fence that names a language. Not on a line that is indented or starts with a slash, which
# may be a doc comment in bare code.
_LATE_FENCE = re.compile(r"(?![\s/])(?:[^`]|`(?!``))++(?P<marks>`{3,}+)[A-Za-z][\w+#,-]*+\s*+$")


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block of code. One that never closes runs to the end of the reply."""

    language: str
    """The first word after the opening fence, in lower case: `rust` for "Rust,no_run". May be empty."""
    code: str
    line: int
    """The number of its first line of code in the reply, from 1."""


class Stretch(NamedTuple):
    start: int
    end: int
    is_code: bool


def code_blocks(text: str) -> list[Block]:
    """The fenced blocks, in order. Indentation alone makes no block, since bare code is full of it."""
    blocks = []
    for parsed in _parse(text):
        if parsed.token.type == "fence":
            info = parsed.token.info.strip("{.} \t").lower()
            language = re.split(r"[\s,]", info)[0]
            # One more to pass the fence, and one more to count from 1.
            blocks.append(Block(language, parsed.token.content, parsed.first_line + 2))
    return blocks


def stretches(text: str) -> list[Stretch]:
    """All of `text`, cut into prose and code. Here code is fenced or indented, and includes its fences."""
    line_starts = [0, *(match.end() for match in _LINE_END.finditer(text)), len(text)]
    pieces = []
    prose_start = 0
    for parsed in _parse(text):
        code_start = line_starts[parsed.first_line] + parsed.column
        code_end = line_starts[parsed.end_line]
        pieces.append(Stretch(prose_start, code_start, is_code=False))
        pieces.append(Stretch(code_start, code_end, is_code=True))
        prose_start = code_end
    pieces.append(Stretch(prose_start, len(text), is_code=False))
    return [piece for piece in pieces if piece.start < piece.end]


def prose(text: str) -> str:
    """What lies outside fenced and indented code. Inline code is kept."""
    return "\n".join(text[start:end] for start, end, is_code in stretches(text) if not is_code)


class _ParsedCode(NamedTuple):
    """A fenced or indented block. Lines count from 0."""

    token: "Token"
    first_line: int
    column: int
    end_line: int
    """The line after its last."""


def _parse(text: str) -> list[_ParsedCode]:
    if not _MAY_HOLD_CODE.search(text):
        return []
    lines = _LINE_END.split(text)
    # The parser is shown a late fence without the sentence before it.
    columns = _late_fences(lines)
    source = "\n".join(line[columns.get(number, 0) :] for number, line in enumerate(lines))
    quoted_lines = sum(line.lstrip(" \t-+*.)0123456789").startswith(">") for line in lines)

    code = []
    for token in _parser(with_quotes=quoted_lines * len(lines) <= MAX_QUOTE_WORK).parse(source):
        if token.type in ("fence", "code_block") and token.map:
            first_line, end_line = token.map
            code.append(_ParsedCode(token, first_line, columns.get(first_line, 0), end_line))
    return code


def _late_fences(lines: list[str]) -> dict[int, int]:
    """By line, the column of each fence that opens after a sentence."""
    columns = {}
    open_marks = ""  # Those of the block that we are in, if any.
    for number, line in enumerate(lines):
        fence = _FENCE.match(line)
        if open_marks:
            if fence and fence["marks"].startswith(open_marks) and not fence["rest"].strip():
                open_marks = ""
        elif fence:
            open_marks = fence["marks"]
        elif late := _LATE_FENCE.match(line):
            open_marks = late["marks"]
            columns[number] = late.start("marks")
    return columns


@cache
def _parser(with_quotes: bool) -> "MarkdownIt":
    """A parser with only the rules that decide where code is: the others can take quadratic time."""
    from markdown_it import MarkdownIt

    rules = ["code", "fence", "heading", "hr", "list"]
    if with_quotes:
        rules.append("blockquote")
    return MarkdownIt("zero", {"maxNesting": 40}).enable(rules).disable(["inline", "text_join"])
