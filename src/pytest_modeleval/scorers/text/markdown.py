"""Tells a reply's code from its prose.

A real Markdown parser decides, so that fences inside lists and quotations are found. There are two
departures from Markdown. Models often open a fence at the end of a sentence ("Here it is: ```rust"), and that
counts too. And where the prompt opened a block, the reply has only its closing fence.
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
_BARE_FENCE = re.compile(r"(`{3,}+)\s*+")
# A line that is indented and no entry of a list, that ends as a statement does, or that opens as one.
_CODE_LINE = re.compile(
    r"[ \t]++(?![-*+] |\d+[.)] )\S|.*[{};]\s*+$"
    r"|[A-Za-z_][\w.]*+(?: = |\(.*\)\s*+$)|(?:def|class|import|return|assert) |from \S+ import |#\["
)
# A sentence that leads to the code: "Here is the function:"
_LEAD_IN = re.compile(r"[A-Z][a-z']*+[,!]? [^=]*[.:!]\s*+$|[A-Z][a-z]++[:!]\s*+$")


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block of code. One that never closes runs to the end of the reply."""

    language: str
    """The first word after the opening fence, in lower case: `rust` for "Rust,no_run". May be empty."""
    code: str
    line: int
    """The number of its first line of code in the reply, from 1."""
    is_unopened: bool = False
    """It has only a closing fence, so it goes on from the prompt, in the language that was asked for."""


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
            first_line_of_code = parsed.first_line if parsed.is_unopened else parsed.first_line + 1
            blocks.append(Block(language, parsed.token.content, first_line_of_code + 1, parsed.is_unopened))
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
    is_unopened: bool = False


def _parse(text: str) -> list[_ParsedCode]:
    if not _MAY_HOLD_CODE.search(text):
        return []
    lines = _LINE_END.split(text)
    missing = _missing_fence(lines)
    if missing is None:
        return _parse_lines(lines)

    # The parser is shown the missing fence as one more line, which the numbers of later lines must not count.
    start, marks = missing
    code = []
    for parsed in _parse_lines([*lines[:start], marks, *lines[start:]]):
        first_line = max(parsed.first_line - 1, start)
        is_unopened = parsed.first_line == start
        code.append(_ParsedCode(parsed.token, first_line, parsed.column, parsed.end_line - 1, is_unopened))
    return code


def _missing_fence(lines: list[str]) -> tuple[int, str] | None:
    """If the first fence closes a block, the line on which that block starts, and the fence's marks.

    It does if it is bare, follows a line of code, and has no partner: either the fences are odd in number, or
    the next one names a language, and so opens a block too.
    """
    fences = [number for number, line in enumerate(lines) if _FENCE.match(line) or _LATE_FENCE.match(line)]
    if not fences or not (first := _BARE_FENCE.fullmatch(lines[fences[0]])):
        return None
    if len(fences) % 2 == 0 and not lines[fences[1]].rstrip()[-1].isalnum():
        return None
    before = lines[: fences[0]]
    statements = [line for line in before if line.strip() and not line.startswith(("# ", "//"))]
    if not statements or not _CODE_LINE.match(statements[-1]):
        return None
    start = 0
    for number, line in enumerate(before):
        if _LEAD_IN.match(line):
            start = number + 1
        elif line.strip():
            break
    return start, first[1]


def _parse_lines(lines: list[str]) -> list[_ParsedCode]:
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
