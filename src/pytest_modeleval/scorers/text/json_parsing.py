"""Parses JSON strictly, and finds JSON objects among prose."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from pytest_modeleval.errors import brief


def read_json(text: str) -> Any:
    """Parse JSON that every parser reads alike. NaN, infinity and a repeated key raise ValueError."""
    try:
        return json.loads(
            text, parse_constant=_finite_number, parse_float=_finite_number, object_pairs_hook=_unique_keys
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _finite_number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{brief(text)} is not a finite number")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object repeats a key")
    return fields


def json_option(value: Any, name: str) -> Any:
    """The option `name`, which may be given as a table, or as JSON text, since a CSV cell holds no more."""
    if not isinstance(value, str):
        return value
    try:
        return read_json(value)
    except ValueError as error:
        raise ValueError(
            f"`{name}` {brief(value)} is not JSON: {error}. Give a table or JSON text."
        ) from None


def canonical_json(value: Any) -> str:
    """The same text for values that are equal as JSON: 2.0 is 2 and a tuple is a list, but true is not 1."""

    def whole_if_possible(text: str) -> float:
        number = float(text)
        return int(number) if number.is_integer() else number

    plain = json.loads(json.dumps(value, default=str), parse_float=whole_if_possible)
    return json.dumps(plain, sort_keys=True)


QUOTED_STRING = r"""(?<!\\)(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
"""A string with its escapes, in double quotes or, on one line, in single ones."""

# A brace, a quoted name and a colon. Braces in LaTeX and in code do not start like that.
_OBJECT_START = re.compile(r"""\{\s*+(?:"[^"\n]*+"|'[^'\n]*+')\s*+:""")
# Strings are matched so that the braces in them do not count.
_STRING_OR_BRACE = re.compile(rf"{QUOTED_STRING}|[{{}}]|(?P<unclosed_string>\")", re.DOTALL)


def object_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each outermost stretch that opens as a JSON object does. It may be invalid."""
    end = 0
    while opening := _OBJECT_START.search(text, end):
        end = _end_of_object(text, opening.start())
        yield opening.start(), end


def _end_of_object(text: str, start: int) -> int:
    """The position after the brace that closes the one at `start`, or the end of the text if none does."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        if token["unclosed_string"]:
            break
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if depth == 0:
                return token.end()
    return len(text)
