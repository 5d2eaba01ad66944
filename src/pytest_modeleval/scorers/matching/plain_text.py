"""Scorers that compare the reply's text with a string or a pattern."""

import builtins
import re

from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected, listed_values
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.unicode import normalized


@scorer(version=2)
def exact(text: str, answer: AnswerKey) -> Score:
    """The reply equals the answer once both are trimmed. Case counts."""
    # Checked again once trimmed, since a key of only spaces is then empty.
    keys = accepted([key.strip() for key in accepted(answer)])
    given = without_reasoning(text).strip()
    if given in keys:
        return Score(True, excerpt(given), "equals the answer")
    return Score(False, excerpt(given), expected(keys))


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

    def comparable(part: str) -> str:
        return normalized("NFC", part.casefold() if ignore_case else part)

    required = [] if all is None else listed_values(all, "option `all`")
    if any is not None:
        alternatives = listed_values(any, "option `any`")
    elif required:
        alternatives = []
    else:
        alternatives = accepted(answer, "answer (or option `any` or `all`)")

    given = comparable(without_reasoning(text))
    present = [part for part in dict.fromkeys(required + alternatives) if comparable(part) in given]
    extracted = excerpt(", ".join(present)) or None
    missing = [part for part in required if part not in present]
    if missing:
        return Score(False, extracted, f"lacks {some(map(brief, missing))}")
    if alternatives and not builtins.any(part in present for part in alternatives):
        return Score(False, extracted, f"has none of {some(map(brief, alternatives))}")
    return Score(True, extracted, f"contains {some(map(brief, present))}")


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


def _compile(source: str) -> re.Pattern[str]:
    try:
        return re.compile(source)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{brief(source)} is not a regular expression: {error}. Put a backslash before literal symbols."
        ) from None
