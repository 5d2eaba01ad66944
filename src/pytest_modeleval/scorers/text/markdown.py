"""Tells a reply's code from its prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# The parser may look through all later lines from each quoted one. Past this many looks, `>` is text.
MAX_QUOTE_LOOKS = 1_000_000

_LINE_END = re.compile(r"\r\n?|\n")
_FENCE = re.compile(r"[-+*>.)\d \t]*+(`{3,}+(?!.*`)|~{3,}+)(.*)")
# Not on an indented line, which may be a doc comment in bare code.
_LATE_FENCE = re.compile(r"(?![\s/])(?:[^`]|`(?!``))++(`{3,}+)[A-Za-z][\w+#,-]*+\s*+$")
_MAY_HOLD_CODE = re.compile(r"```|~~~|    |\t")


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block of code. One that never closes runs to the end of the reply."""

    language: str
    """The first word after the opening fence, in lower case: `rust` for "Rust,no_run". May be empty."""
    code: str
    line: int
    """Of the first line of code, from 1."""


def code_blocks(text: str) -> list[Block]:
    """The fenced blocks, in order. Indentation alone makes no block, since bare code is full of it."""
    return [
        Block(re.split(r"[\s,]", token.info.strip("{.} \t").lower())[0], token.content, token.map[0] + 2)
        for token in _code_tokens(text)
        if token.type == "fence" and token.map
    ]


def stretches(text: str) -> list[tuple[int, int, bool]]:
    """All of `text` as (start, end, is it code). Code is fenced or indented, fences included."""
    lines = [0, *(match.end() for match in _LINE_END.finditer(text)), len(text)]
    found, start = [], 0
    for (first, after), column in ((t.map, t.meta["column"]) for t in _code_tokens(text) if t.map):
        found += [(start, lines[first] + column, False), (lines[first] + column, lines[after], True)]
        start = lines[after]
    return [stretch for stretch in [*found, (start, len(text), False)] if stretch[0] < stretch[1]]


def prose(text: str) -> str:
    """What lies outside fenced and indented code. Inline code is kept."""
    return "\n".join(text[start:end] for start, end, code in stretches(text) if not code)


def _code_tokens(text: str) -> list["Token"]:
    if not _MAY_HOLD_CODE.search(text):
        return []
    lines = _LINE_END.split(text)
    quotes = sum(">" in line.lstrip(" \t-+*.)0123456789")[:1] for line in lines)
    columns = dict(_late_fences(lines))
    source = "\n".join(line[columns.get(number, 0) :] for number, line in enumerate(lines))
    tokens = _parser(quotes * len(lines) <= MAX_QUOTE_LOOKS).parse(source)
    code = [token for token in tokens if token.type in ("fence", "code_block")]
    for token in code:
        token.meta["column"] = columns.get(token.map[0], 0) if token.map else 0
    return code


def _late_fences(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The line and column of each fence that opens after a sentence, which Markdown takes for text."""
    opened = ""
    for number, line in enumerate(lines):
        fence = _FENCE.match(line)
        if opened:
            if fence and fence[1].startswith(opened) and not fence[2].strip():
                opened = ""
        elif fence:
            opened = fence[1]
        elif late := _LATE_FENCE.match(line):
            opened = late[1]
            yield number, late.start(1)


@cache
def _parser(quotes: bool) -> "MarkdownIt":
    """A parser with only the rules that decide where code is: the others can take quadratic time."""
    from markdown_it import MarkdownIt

    rules = ["code", "fence", "heading", "hr", "list", *(["blockquote"] if quotes else [])]
    return MarkdownIt("zero", {"maxNesting": 40}).enable(rules).disable(["inline", "text_join"])
