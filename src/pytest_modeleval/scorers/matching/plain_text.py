"""Scorers that compare the reply's text as it stands."""

import builtins
import re
from typing import Any

from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected, several
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.strict_json import read_json, validator
from pytest_modeleval.scorers.text.unicode import normalized


@scorer(version=2)
def exact(text: str, answer: AnswerKey) -> Score:
    """The reply equals the answer once both are trimmed. Case counts."""
    keys = accepted([key.strip() for key in accepted(answer)])
    given = without_reasoning(text).strip()
    right = given in keys
    return Score(right, excerpt(given), "equals the answer" if right else expected(keys))


@scorer(version=2)
def contains(
    text: str,
    answer: AnswerKey | None = None,
    *,
    any: list[str] | str | None = None,
    all: list[str] | str | None = None,
    ignore_case: bool = False,
) -> Score:
    """The reply holds one of `any` and each of `all`; with neither option, one of the accepted answers."""

    def fold(part: str) -> str:
        return normalized("NFC", part.casefold() if ignore_case else part)

    each = [] if all is None else several(all, "option `all`")
    if any is None:
        one_of = [] if each else accepted(answer, "answer (or option `any` or `all`)")
    else:
        one_of = several(any, "option `any`")
    given = fold(without_reasoning(text))
    found = [part for part in dict.fromkeys(each + one_of) if fold(part) in given]
    extracted = excerpt(", ".join(found)) or None
    if missing := [part for part in each if part not in found]:
        return Score(False, extracted, f"lacks {some(map(brief, missing))}")
    if one_of and not builtins.any(part in found for part in one_of):
        return Score(False, extracted, f"has none of {some(map(brief, one_of))}")
    return Score(True, extracted, f"contains {some(map(brief, found))}")


@scorer(version=2)
def regex(text: str, answer: AnswerKey | None = None, *, pattern: list[str] | str | None = None) -> Score:
    """`pattern`, or else the answer, matches somewhere in the trimmed reply."""
    sources = accepted(answer if pattern is None else pattern, "`pattern` (or answer)")
    patterns = [_compile(source) for source in sources]
    given = without_reasoning(text).strip()
    for compiled in patterns:
        if match := compiled.search(given):
            return Score(True, excerpt(match[0]), f"matches {brief(compiled.pattern)}")
    return Score(False, None, f"does not match {some(map(brief, sources))}")


@scorer(version=2)
def json_schema(text: str, answer: Any = None, *, schema: dict[str, Any] | str | None = None) -> Score:
    """The whole reply is JSON that `schema`, or else the answer, accepts."""
    source = answer if schema is None else schema
    if source is None or source == []:
        raise ValueError("there is no schema. Give the option or column `schema`; {} accepts any JSON.")
    validators = [validator(one) for one in (source if isinstance(source, list) else [source])]
    given = without_reasoning(text).strip()
    try:
        value = read_json(given)
    except ValueError as error:
        return Score(False, excerpt(given), f"not JSON: {error}", unread=True)
    try:
        faults = [fault for one in validators if (fault := next(one.iter_errors(value), None))]
    except (RecursionError, OverflowError):
        return Score(False, excerpt(given), "too deeply nested, or too large a number, to check")
    if len(faults) < len(validators):
        return Score(True, excerpt(given), "fits the schema")
    return Score(False, excerpt(given), f"at {excerpt(faults[0].json_path)}: {excerpt(faults[0].message)}")


def _compile(source: str) -> re.Pattern[str]:
    try:
        return re.compile(source)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{brief(source)} is not a regular expression: {error}. Put a backslash before literal symbols."
        ) from None
