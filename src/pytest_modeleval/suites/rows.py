"""What the readers of all file formats share: a row with its place, its values as text, and common checks.

A value is never retyped on its way from a file to a prompt or an answer. The cell `007` stays "007", and the
JSON number `1.10` is a float that still prints as "1.10".
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Row, column_name

MAX_ROW_CHARACTERS = 32_000_000

# A line that opens or closes a Markdown code block: ```csv or ~~~
MARKDOWN_FENCE = re.compile(r"\s*(?P<marks>`{3,}|~{3,})[\w -]*")


class Located(NamedTuple):
    """A row of data, and where it was read."""

    place: str
    """The file and line, for messages."""
    row: Row
    typed: bool = True
    """False for a row of a CSV or TSV file, where every cell is text, even one that holds a list."""


class Written(float):
    """A number that prints as the file wrote it: 1.10 stays 1.10."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def as_text(value: Any) -> str:
    """A row's value as text. Text and floats stand as they were written, and anything else becomes JSON."""
    if isinstance(value, str | float):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def check_size(place: str, size: int) -> None:
    """Refuse a row of more than `MAX_ROW_CHARACTERS`."""
    if size > MAX_ROW_CHARACTERS:
        raise Misuse(
            f"{place}: the row has {size:,} characters; the limit is {MAX_ROW_CHARACTERS:,}. Shorten it."
        )


def column_names(place: str, written: Sequence[str]) -> list[str]:
    """The `column_name` of each heading. Refuses two that come to the same name, unless both are blank."""
    names = [column_name(heading) for heading in written]
    if len(set(names)) == len(names):
        return names

    heading_by_name: dict[str, str] = {}
    for name, heading in zip(names, written, strict=True):
        if name and name in heading_by_name:
            raise Misuse(
                f"{place}: the columns {heading_by_name[name]!r} and {heading!r} have the same name "
                "(case and spacing do not count). Rename one."
            )
        heading_by_name[name] = heading
    return names
