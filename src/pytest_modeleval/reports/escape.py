"""Making text from models, data files and servers harmless where it is shown."""

import re

_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
# CI runners obey `::name` at the start of a line, and `##[name]` or `##vso[name]` anywhere in it.
_COMMAND = re.compile(r"(?<=^:):|(?<=\s:):|(?<=#)#(?=\w*\[)")
# An interval such as [1.5, 2.5] stays as it is, and is no link without a parenthesis after it.
_MARKUP = re.compile(r"[\\`*<>|~&$#]|\[(?![\d+-])|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])")
_OPENER = re.compile(r"^(\d+(?=[.)])|(?=[-+=\[]))(.)")
# GitHub makes links of these even in escaped text, though not in a code span.
_LINKED = re.compile(r"://|www\.|(?<!\w)@\w|@[\w-]+\.\w")


def plain(text: str) -> str:
    """One line that a terminal, JUnit XML and a CI log all take as text. It is safe to apply twice."""
    text = _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _COMMAND.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def inline(text: str, *, starts_line: bool = False) -> str:
    """Markdown that shows as `text`, in a paragraph, a heading or a table's cell."""
    marked = "".join(
        f"`{part}`" if _LINKED.search(part) else _MARKUP.sub(r"\\\g<0>", part)
        for part in re.split(r"([ `|\\])", plain(text))
    )
    return _OPENER.sub(r"\1\\\2", marked.lstrip(" ")) if starts_line else marked


def block(text: str) -> str:
    """A fenced Markdown block that `text` cannot close."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return "\n".join([f"{fence}text", *map(plain, text.expandtabs(4).split("\n")), fence])
