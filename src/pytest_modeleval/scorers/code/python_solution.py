"""Takes the solution out of a reply in Python, and keeps what stands beside it from failing it."""

import ast
import re
import textwrap
import warnings
from contextlib import suppress

from pytest_modeleval.scorers.text.markdown import code_blocks

LANGUAGES = ("python", "python3", "py")
MAX_PROSE_LINES = 40

_TAG = re.compile(
    r"^[ \t]*\[PYTHON\]|\[/PYTHON\]|^[ \t]*<(?:python|code)>|</(?:python|code)>", re.MULTILINE | re.IGNORECASE
)
_SOLUTION = re.compile(r"\A\s*?^[ \t]+\S|^[ \t]*(?:async def|def|class) ", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import [\w, ]+(?:#.*)?$", re.MULTILINE)
_SENTENCE = re.compile(
    r"(?:[ \t]*(?:[-*]|\d+\.) |[*`]*+(?=[A-Z`]|[^\x00-\x7f]))(?![\w.\[\], ]*+[-+*/]?=)(?![\w.]++\()"
)
_NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)


def code_to_run(reply: str, prefix: str) -> str | None:
    """What to run: `prefix`, then the reply's code. None if it has none."""
    blocks = _blocks(reply, prefix)
    first = next((at for at, block in enumerate(blocks) if _SOLUTION.search(block)), len(blocks))
    code = "\n".join(
        block if at <= first or _SOLUTION.search(block) else _usage(block) for at, block in enumerate(blocks)
    )
    if not code.strip():
        return None
    whole = prefix + code
    # These must come first, and the prefix or another block may stand there.
    if futures := _FUTURE.findall(whole):
        whole = "\n".join([*futures, _FUTURE.sub("", whole)])
    with suppress(*_NOT_PYTHON):
        body = _parsed(whole).body
        defined = [
            at
            for at, node in enumerate(body, 1)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        ]
        if defined and (after := body[defined[-1] :]):
            return ast.unparse(ast.Module(body[: defined[-1]] + _excused(after, "NameError"), []))
    return whole


def _blocks(reply: str, prefix: str) -> list[str]:
    """The blocks marked as Python, else the unmarked ones, else what is in tags, else the bare reply."""
    fenced = code_blocks(reply)
    chosen = [b for b in fenced if b.language in LANGUAGES] or [b for b in fenced if not b.language]
    blocks = [block.code for block in chosen if not block.code.lstrip().startswith(">>>")]
    if not chosen:
        if _error_line(prefix + reply) is None:
            return [reply]
        if not (tags := list(_TAG.finditer(reply))):
            return [_without_prose(reply, prefix)]
        # The prompt may have opened the first tag.
        starts = [0] * ("/" in tags[0][0]) + [tag.end() for tag in tags if "/" not in tag[0]]
        blocks = [
            reply[start : end.start() if (end := _TAG.search(reply, start)) else None] for start in starts
        ]
    return ["", *blocks] if prefix and blocks else blocks


def _without_prose(reply: str, prefix: str) -> str:
    """`reply` without its sentences, if Python is left. Broken code stays as it is."""
    lines = reply.split("\n")
    for _ in range(MAX_PROSE_LINES):
        if (line := _error_line(prefix + "\n".join(lines))) is None:
            return "\n".join(lines)
        at = line - 1 - prefix.count("\n")
        if not 0 <= at < len(lines) or not _SENTENCE.match(lines[at]):
            break
        lines[at] = ""
    return reply


def _usage(block: str) -> str:
    """A block that follows the solution and defines no function or class. It may bind names, but not fail."""
    try:
        return ast.unparse(ast.Module(_excused(_parsed(textwrap.dedent(block)).body, "Exception"), []))
    except _NOT_PYTHON:
        return ""


def _excused(statements: list[ast.stmt], error: str) -> list[ast.stmt]:
    handler = ast.ExceptHandler(ast.Name(error), None, [ast.Pass()])
    return [ast.Try([statement], [handler], [], []) for statement in statements]


def _parsed(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def _error_line(code: str) -> int | None:
    try:
        _parsed(code)
    except _NOT_PYTHON as error:
        return getattr(error, "lineno", None) or 0
    return None
