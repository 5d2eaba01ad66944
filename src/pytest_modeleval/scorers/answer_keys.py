"""Answer keys and options that may be one value or several."""

from collections.abc import Sequence

from pytest_modeleval.errors import brief
from pytest_modeleval.records import from_cell

AnswerKey = str | int | float | Sequence[str | int | float]


def accepted(key: AnswerKey | None, what: str = "answer") -> list[str]:
    """Each value of `key` as text. A missing or empty one would pass replies that say nothing."""
    values = list(key) if isinstance(key, list | tuple) else [key]
    if key is None:
        raise ValueError(f"there is no {what}. Give one in the row or the suite.")
    if not values or any(value is None or value == "" for value in values):
        raise ValueError(f"the {what} {brief(key)} is or holds an empty value. Fill it in, or remove it.")
    return [str(value) for value in values]


def several(option: AnswerKey | None, what: str) -> list[str]:
    """As `accepted`, for an option that a spreadsheet's cell may hold as a JSON list."""
    # Text such as "[1]" is a value in its own right.
    is_list = isinstance(option, str) and option.lstrip().startswith(('["', "[]"))
    return accepted(from_cell(option) if is_list else option, what)


def expected(keys: Sequence[str]) -> str:
    """The accepted answers, as a score's reason quotes them."""
    return "expected " + " or ".join(brief(key) for key in keys[:5]) + (" or others" if keys[5:] else "")
