"""Makes text from models, data files and servers harmless where it is shown."""

import re

_UNSAFE_CHARACTER = re.compile(
    "["
    "\x00-\x1f\x7f-\x9f"  # Control characters, which include line breaks and a terminal's escape.
    "\u2028\u2029"  # Unicode's own line breaks.
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # These change the direction of the text around them.
    "\ud800-\udfff"  # Halves of surrogate pairs, which UTF-8 cannot encode.
    "\ufeff\ufffe\uffff"  # The byte order mark, and two characters that XML forbids.
    "]"
)

# CI runners obey commands that they find in a job's log. This matches the second character of each.
_CI_COMMAND = re.compile(
    r"""
      (?<=^:): | (?<=\s:):    # `::name`, at the start of the line or after a space
    | (?<=\#)\#(?=\w*\[)      # `##[name]` or `##vso[name]`, anywhere
    """,
    re.VERBOSE,
)

_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*<>|~&$\#]
    | \[(?![\d+-])                # A bracket, unless it opens an interval such as [1.5, 2.5],
    | (?<=\])\(                   # which is no link without a parenthesis after it.
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore, unless it has a letter or digit on both sides.
    """,
    re.VERBOSE,
)

# What opens a list, underlines a heading or defines a link, at the start of a line: `1.`, `1)`, `-`, `+`,
# `=` or `[`. The first group has the digits, if any, and the second the character to escape.
_BLOCK_OPENER = re.compile(r"^(\d+(?=[.)])|(?=[-+=\[]))(.)")

# Web addresses, @mentions and email addresses. GitHub links them even in escaped text, but not in code.
_AUTOLINK = re.compile(r"://|www\.|(?<!\w)@\w|@[\w-]+\.\w")

# A space, and the characters that would break a code span in a table. Splitting by it keeps them.
_WORD_BREAK = re.compile(r"([ `|\\])")

SHORTEST_FENCE = 3


def plain(text: str) -> str:
    """One line that a terminal, JUnit XML and a CI log all take as text. It is safe to apply twice."""
    text = _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _CI_COMMAND.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def inline(text: str, *, starts_line: bool = False) -> str:
    """Markdown that shows as `text`, in a paragraph, a heading or a table's cell."""
    pieces = []
    for piece in _WORD_BREAK.split(plain(text)):
        if _AUTOLINK.search(piece):
            pieces.append(f"`{piece}`")
        else:
            pieces.append(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", piece))
    escaped = "".join(pieces)
    if starts_line:
        return _BLOCK_OPENER.sub(r"\1\\\2", escaped.lstrip(" "))
    return escaped


def block(text: str) -> str:
    """A fenced Markdown block that `text` cannot close."""
    most_backticks = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(SHORTEST_FENCE, most_backticks + 1)
    lines = [plain(line) for line in text.expandtabs(4).split("\n")]
    return "\n".join([f"{fence}text", *lines, fence])
