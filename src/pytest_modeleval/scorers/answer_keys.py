"""Checks answer keys, and the options that are like them in being one value or several.

A key that cannot be used raises ValueError, so that a mistake in the data is never scored as the model's.
"""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Item, from_cell

AnswerKey = str | int | float | Sequence[str | int | float]

Choices = dict[str, str]
"""The text of each of an item's options, by its capital letter. Empty if the item lists none."""

_MAX_KEYS_QUOTED = 5
# B, b, (B), B. or B:
_LETTER_KEY = re.compile(r"[(\[]?([A-Za-z])[)\]]?[.:]?")


def accepted(key: AnswerKey | None, what: str = "answer") -> list[str]:
    """Each value of `key`, as text. `what` names it in errors.

    A missing or empty value is refused, since it would pass replies that say nothing.
    """
    if key is None:
        raise ValueError(f"there is no {what}. Give one in the row or the suite.")
    values = list(key) if isinstance(key, list | tuple) else [key]
    if not values or any(value is None or value == "" for value in values):
        raise ValueError(f"the {what} {brief(key)} is or holds an empty value. Fill it in, or remove it.")
    return [str(value) for value in values]


def listed_values(option: AnswerKey | None, what: str) -> list[str]:
    """As `accepted`, for an option that a spreadsheet's cell may hold as a JSON list of strings."""
    # Other text in brackets, such as "[1]", is a value in its own right.
    if isinstance(option, str) and option.lstrip().startswith(('["', "[]")):
        option = from_cell(option)
    return accepted(option, what)


def expected(keys: Sequence[str]) -> str:
    """The explanation of a wrong answer: "expected 'A' or 'C'"."""
    quoted = [brief(key) for key in keys[:_MAX_KEYS_QUOTED]]
    if len(keys) > _MAX_KEYS_QUOTED:
        quoted.append("others")
    return "expected " + " or ".join(quoted)


def options_of(item: Item | None) -> Choices:
    if item is None or not item.choices:
        return {}
    return dict(zip(ascii_uppercase, item.choices, strict=False))


def key_letters(answer: AnswerKey, options: Choices) -> list[str]:
    """The accepted answers of a multiple-choice item, as capitals."""
    letters = []
    for key in accepted(answer):
        match = _LETTER_KEY.fullmatch(key.strip())
        if match is None:
            raise ValueError(
                f"the answer {brief(key)} is not one letter. Give one, or give the row `choices`. "
                'Where several must all be given, use scorer = "all_choices".'
            )
        letter = match[1].upper()
        if options and letter not in options:
            raise ValueError(f"the answer {brief(key)} is not an option. Give one of {', '.join(options)}.")
        letters.append(letter)
    return letters
