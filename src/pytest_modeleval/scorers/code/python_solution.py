"""Takes the Python to run out of a reply.

A chat model surrounds its solution with prose, and often follows it with an example of its use. Neither
should fail a solution that is right. So the prose is dropped, and the examples are wrapped in `try`. They are
still run, since they may set a name that the solution needs.

`prefix` is the code that the reply continues, such as a function's signature and docstring.
"""

import ast
import re
import textwrap
import warnings

from pytest_modeleval.scorers.text.markdown import code_blocks

LANGUAGES = ("python", "python3", "py")
MAX_PROSE_LINES = 40

_NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
"""What parsing may raise."""
# A block that starts indented, and so continues the prefix; or one that defines a function or a class.
_SOLUTION = re.compile(r"\A\s*?^[ \t]+\S|^[ \t]*(?:async def|def|class) ", re.MULTILINE)
_FUTURE_IMPORT = re.compile(r"^from __future__ import [\w, ]+(?:#.*)?$", re.MULTILINE)


def code_to_run(reply: str, prefix: str) -> str | None:
    """`prefix`, and then the reply's code. None if the reply has none."""
    pieces = []
    has_solution = False
    for block in _blocks(reply, prefix):
        if _SOLUTION.search(block):
            has_solution = True
            pieces.append(block)
        elif has_solution:
            pieces.append(_as_harmless_example(block))
        else:
            pieces.append(block)
    code = "\n".join(pieces)
    if not code.strip():
        return None
    return _with_trailing_statements_excused(_with_future_imports_first(prefix + code))


def _blocks(reply: str, prefix: str) -> list[str]:
    """The blocks marked as Python, else the unmarked ones, else what is in tags, else the bare reply.

    A block that the prompt opened counts as marked.
    """
    all_fenced = code_blocks(reply)
    fenced = [block for block in all_fenced if block.language in LANGUAGES or block.is_unopened]
    if not fenced:
        fenced = [block for block in all_fenced if not block.language]

    if fenced:
        # A block that starts with >>> shows a session, and cannot be run.
        blocks = [block.code for block in fenced if not block.code.lstrip().startswith(">>>")]
    elif _error_line(prefix + reply) is None:
        return [reply]
    elif _TAG.search(reply):
        blocks = _tagged_blocks(reply)
    else:
        return [_without_prose(reply, prefix)]

    if prefix and blocks:
        if fenced and fenced[0].is_unopened and _error_line(prefix + blocks[0]) is None:
            return blocks
        # Unlike a bare reply, a block starts on a new line after the prefix.
        return ["", *blocks]
    return blocks


# [PYTHON], <python> or <code> at the start of a line, or the closing form anywhere.
_TAG = re.compile(
    r"^[ \t]*\[PYTHON\]|\[/PYTHON\]|^[ \t]*<(?:python|code)>|</(?:python|code)>", re.MULTILINE | re.IGNORECASE
)


def _tagged_blocks(reply: str) -> list[str]:
    """What lies between each opening tag and the next tag of any kind."""
    tags = list(_TAG.finditer(reply))
    starts = [tag.end() for tag in tags if "/" not in tag[0]]
    if "/" in tags[0][0]:
        # The prompt opened the first block.
        starts.insert(0, 0)
    blocks = []
    for start in starts:
        next_tag = _TAG.search(reply, start)
        blocks.append(reply[start : next_tag.start()] if next_tag else reply[start:])
    return blocks


# The start of a line of prose: a bullet, a capital, a backtick or a letter outside ASCII. Not if an
# assignment or a call follows.
_PROSE_LINE = re.compile(
    r"(?:[ \t]*(?:[-*]|\d+\.) |[*`]*+(?=[A-Z`]|[^\x00-\x7f]))(?![\w.\[\], ]*+[-+*/]?=)(?![\w.]++\()"
)


def _without_prose(reply: str, prefix: str) -> str:
    """Blank the line that the parser stops at, for as long as that is prose, until the reply parses.

    If the parser stops at anything else, the code itself is broken, and the reply is given back as it was.
    """
    lines = reply.split("\n")
    for _ in range(MAX_PROSE_LINES):
        error_line = _error_line(prefix + "\n".join(lines))
        if error_line is None:
            return "\n".join(lines)
        index = error_line - 1 - prefix.count("\n")
        if not 0 <= index < len(lines) or not _PROSE_LINE.match(lines[index]):
            break
        lines[index] = ""
    return reply


def _as_harmless_example(block: str) -> str:
    """The block, rewritten so that no statement of it can fail. One that is not Python is dropped."""
    try:
        statements = _parse(textwrap.dedent(block)).body
        return ast.unparse(ast.Module(_excused(statements, "Exception"), []))
    except _NOT_PYTHON:
        return ""


def _with_future_imports_first(code: str) -> str:
    """Python wants them at the top, where the prefix or another block may stand."""
    imports = _FUTURE_IMPORT.findall(code)
    if not imports:
        return code
    return "\n".join([*imports, _FUTURE_IMPORT.sub("", code)])


def _with_trailing_statements_excused(code: str) -> str:
    """Let the statements after the last definition raise NameError, as examples with made-up inputs do."""
    try:
        body = _parse(code).body
        definitions_end = 0
        for number, statement in enumerate(body, 1):
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                definitions_end = number
        if definitions_end in (0, len(body)):
            return code
        trailing = _excused(body[definitions_end:], "NameError")
        return ast.unparse(ast.Module(body[:definitions_end] + trailing, []))
    except _NOT_PYTHON:
        return code


def _excused(statements: list[ast.stmt], error: str) -> list[ast.stmt]:
    """Each statement in a `try` of its own that ignores `error`."""
    handler = ast.ExceptHandler(ast.Name(error), None, [ast.Pass()])
    return [ast.Try([statement], [handler], [], []) for statement in statements]


def _parse(code: str) -> ast.Module:
    # The reply's invalid escapes and the like are not for our user to be warned of.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def _error_line(code: str) -> int | None:
    """None if `code` parses. Otherwise the line of the error, from 1, or 0 if it has none."""
    try:
        _parse(code)
    except _NOT_PYTHON as error:
        return getattr(error, "lineno", None) or 0
    return None
